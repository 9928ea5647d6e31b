"""A cost-to-go that is linear in features, solved for from imagined returns."""

import numpy as np

from koopmanrl.agents.settings import ImaginationSettings
from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.koopman_tensor import Dictionary, Gaussians, Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import monomial_coefficients
from koopmanrl.koopman_tensor.dictionaries.centres import k_means, spacing
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.models.equilibrium import Regulator
from koopmanrl.policies.base import Value

_GAPS = (0.05, 0.2)  # the least and the greatest distance between twins, in the states' scaled units
_ROW_TIMES = np.array([0, 0.06, 0.15, 0.3])  # of a rollout: later states serve too, with the shorter returns left
# The automatic length of a return, in episodes and within these steps. Over much of an episode twins part ways, and
# their difference says nothing of the slope.
_RETURN_SHARE = 0.15
_RETURN_STEPS = (20, 100)
_CELLS = 8  # along a unit of each state
_STATES_PER_CENTRE = 3
_DAMPING = 1e-4  # of the Gaussians' weights
_REWEIGHTINGS = 2
# Residuals beyond so many medians lose weight, for levels and for slopes. Twins on either side of a switch in the
# policy differ wildly, and would otherwise decide the whole fit.
_OUTLYING = np.array([[30.0], [2.0]])


class ScaledValue:
    """A `Value` over the env's units of state and cost, evaluated batch last."""

    def __init__(self, env: ModelEnv, value: Value) -> None:
        self.value = value
        self._lift = value.dictionary.batch_last(env.states, env.dtype)
        self.weights = (value.weights / env.objective.scale).astype(env.dtype)

    def __call__(self, z: Array) -> Array:
        return self.weights @ self._lift(z)

    def with_gradient(self, z: Array) -> tuple[Array, Array]:
        features = self._lift(z)
        gradient = np.zeros_like(z)
        self._lift.backward(z, features, np.repeat(self.weights[:, None], z.shape[1], axis=1), gradient)
        return self.weights @ features, gradient


def quadratic_value(env: ModelEnv, regulator: Regulator | None) -> Value:
    """The regulator's cost-to-go, or zero."""
    n = env.n
    dictionary = Monomials(2, **vars(env.states))
    form = np.zeros((n + 1, n + 1))
    shift = np.eye(n + 1)
    if regulator is not None:
        form[0, 1:] = form[1:, 0] = regulator.gradient / 2
        form[1:, 1:] = regulator.curvature
        shift[1:, 0] = -env.equilibrium[:n]
    return Value(dictionary, monomial_coefficients(shift.T @ form @ shift) * env.objective.scale)


def value_dictionary(settings: ImaginationSettings, env: ModelEnv, z: Array, rng: np.random.Generator) -> Dictionary:
    """Quadratics, and Gaussians where the states z (n, batch) are."""
    units = vars(env.states)
    points = z.T.astype(np.float64)
    # States that have come to rest would draw most of the centres to one spot, so each small cell counts once.
    points = points[np.unique(np.round(_CELLS * points), axis=0, return_index=True)[1]]
    count = min(settings.local_features, _CELLS**env.n, len(points) // _STATES_PER_CENTRE)
    if count < 2:
        return Monomials(2, **units)
    centres = k_means(points, count, rng)
    return Monomials(2, **units) + Gaussians(count, settings.local_width * spacing(centres), centres=centres, **units)


def value_weights(design: Array, moments: Array, n: int, damping: float) -> Array:
    """Least squares for a design (features, rows) of a value's dictionary, in which only the Gaussians are damped."""
    gram = design @ design.T
    quadratics = Monomials(2).size(n)
    require_finite("the imagined returns or states", gram, moments)
    penalty = np.zeros(len(gram))
    if len(gram) > quadratics:
        penalty[quadratics:] = damping * gram.diagonal()[quadratics:].mean()
    return ridge_solve(gram, moments, 1e-10, penalty)


def return_steps(settings: ImaginationSettings, env: ModelEnv) -> int:
    return settings.return_steps or int(np.clip(_RETURN_SHARE * env.task.episode_steps, *_RETURN_STEPS))


def _twins(z: Array, rng: np.random.Generator) -> Array:
    """(n, 2·batch): two states close to each of z."""
    direction = rng.standard_normal(z.shape)
    gap = np.exp(rng.uniform(np.log(_GAPS[0]), np.log(_GAPS[1]), z.shape[1]))
    nudge = (gap / 2 * direction / np.linalg.norm(direction, axis=0)).astype(z.dtype)
    return np.hstack([z + nudge, z - nudge])


def refit_value(
    settings: ImaginationSettings,
    env: ModelEnv,
    act: Act,
    old: Value,
    dictionary: Dictionary,
    starts: Array,
    step: float,
    rng: np.random.Generator,
) -> tuple[Value, Array]:
    """Move the value by `step` towards the returns of `act` from `starts`. Also gives the imagined paths.

    A policy depends on the value's slope, which a fit to the returns themselves gets only roughly. So every start
    becomes twins that meet the same noise, and the differences between twins are fitted too.
    """
    steps = return_steps(settings, env)
    tape = env.dynamics.rollout(act, _twins(starts, rng), steps, rng, copies=2)
    before = ScaledValue(env, old)
    objective = env.objective
    costs = objective.costs(tape.states[:-1], tape.actions)
    returns = objective.returns(tape.states, costs, before(tape.states[-1]), env.discount)

    times = np.unique((_ROW_TIMES * steps).astype(int))
    first, second = (np.hstack(list(half)) for half in np.split(tape.states[times], 2, axis=2))
    level = env.importance(first).astype(np.float64)
    slope = settings.slope_weight * level / np.maximum(np.linalg.norm(first - second, axis=0), _GAPS[0])

    def rows(one: Array, other: Array) -> Array:
        return np.concatenate([one * level, (one - other) * slope], axis=-1)

    lift = dictionary.batch_last(env.states, env.dtype)
    design = rows(lift(first), lift(second))
    known = rows(before(first), before(second))
    targets = rows(*(half.ravel() for half in np.split(returns[times], 2, axis=1)))
    fitted = known
    for _ in range(_REWEIGHTINGS):
        residual = np.abs(targets - fitted).reshape(2, -1) + 1e-300
        trust = np.minimum(1, _OUTLYING * np.median(residual, axis=1, keepdims=True) / residual).ravel()
        moments = design @ (np.array([targets, known]) * trust).T
        # The old value is fitted too, since its features may have been others.
        new, kept = value_weights(design * np.sqrt(trust), moments, env.n, _DAMPING).T
        fitted = new @ design
    return Value(dictionary, (step * new + (1 - step) * kept) * objective.scale), tape.states
