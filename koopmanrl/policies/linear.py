"""The linear-quadratic regulator."""

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array, as_floats, require_finite
from koopmanrl.core.errors import InputError
from koopmanrl.core.linearising import differentiate, half_hessian, riccati
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import monomial_coefficients
from koopmanrl.policies.base import Policy, Value


class LinearPolicy(Policy):
    """u = action − gain·(x − target), clipped to the bounds `low` and `high`. `value` may be None."""

    kind = "linear"

    def __init__(
        self, state_size: int, low: Array, high: Array, value: Value | None, gain: Array, target: Array, action: Array
    ) -> None:
        super().__init__(state_size, low, high, value)
        self.gain = gain
        self._target = target
        self._action = action

    def raw_action(self, x: Array, rng: np.random.Generator | None) -> Array:
        return self._action - (x - self._target) @ self.gain.T

    def arguments(self) -> State:
        return {"gain": self.gain, "target": self._target, "action": self._action}


def lqr_on_true_model(simulator: Simulator, linearize_at: tuple[float, ...] | None = None) -> LinearPolicy:
    """Undiscounted LQR about the reference point, on the noise-free step's Jacobians there or at `linearize_at`."""
    n = simulator.state_size
    m = simulator.action_size
    reference = simulator.attribute("reference_point")
    target = np.zeros(n) if reference is None else as_floats("the environment's reference_point", reference).ravel()
    point = target if linearize_at is None else np.array(linearize_at)
    for name, state in (("the environment's reference_point", target), ("linearize_at", point)):
        if len(state) != n:
            raise InputError(f"{name} has {len(state)} coordinates, but the state has {n}.")

    def step(rows: Array) -> Array:
        return np.array([_true_step(simulator, row[:n], row[n:])[0] for row in rows])

    def cost(rows: Array) -> Array:
        if offer := simulator.offer:
            if not offer.hidden:
                return offer.cost(rows[:, :n], rows[:, n:])
            offer.warn_if_unread()
        return np.array([_true_step(simulator, row[:n], row[n:])[1] for row in rows])

    # Steps wide enough for float32 observations; and a steady action, where the target needs one to stay put.
    width = 1e-5 if simulator.env.observation_space.dtype == np.float64 else 1e-2
    steps = np.concatenate([np.maximum(1, np.abs(point) / 100), (simulator.high - simulator.low) / 2])
    margin = 0.03 * steps[n:]
    interior = (simulator.low + margin, simulator.high - margin)  # where no difference reaches past a bound
    action = np.zeros(m).clip(*interior)
    for _ in range(5):
        equilibrium = np.concatenate([target, action])
        input_matrix = differentiate(step, equilibrium, width * steps)[:, n:]
        correction = np.linalg.lstsq(input_matrix, target - step(equilibrium[None])[0])[0]
        action = (action + correction).clip(simulator.low, simulator.high)
    inside = action.clip(*interior)
    jacobian = differentiate(step, np.concatenate([point, inside]), width * steps)
    try:
        gain, p = riccati(jacobian, half_hessian(cost, np.concatenate([target, inside]), 0.01 * steps))
    except (np.linalg.LinAlgError, ValueError) as error:
        raise InputError(f"LQR has no stabilising solution at {point.tolist()} ({error}). Try linearize_at.") from None
    value = Value(Monomials(2, centre=target), monomial_coefficients(scipy.linalg.block_diag(0, p)))
    return LinearPolicy(n, simulator.low, simulator.high, value, gain, target, action)


def _true_step(simulator: Simulator, x: Array, u: Array) -> tuple[Array, float]:
    if simulator.system is not None:
        return simulator.system.dynamics(x, u), float(simulator.system.cost(x, u))
    answer = None
    while answer is None:
        # The same seed each time, so that noise cancels in the differences.
        if not np.allclose(simulator.link.reset(0, x), x, rtol=1e-6, atol=1e-9):
            raise InputError(
                "LQR needs the true model: the environment must start where it is told, by "
                "reset(options={'state': x}). SKVI and SAKC learn from data and need no such thing."
            )
        answer = simulator.link.step(u)
    require_finite("the environment's state or reward", answer.x_next, answer.reward)
    return answer.x_next, -answer.reward
