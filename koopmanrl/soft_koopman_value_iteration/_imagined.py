"""The default SKVI: policy iteration on imagined returns, with the policy greedy for c(x, u) + β·wᵀKᵘφ(x)."""

import numpy as np
import scipy.linalg

from koopmanrl._core.arrays import Array
from koopmanrl.control._action_search import minimise_quadratic
from koopmanrl.control._policy import Policy, Value
from koopmanrl.control._value_policy import ValuePolicy
from koopmanrl.control.imagination._lift import Lift
from koopmanrl.control.imagination._resting import Regulator
from koopmanrl.control.imagination._rounds import RoundLearner
from koopmanrl.control.imagination._pool import POOL_SIZE
from koopmanrl.control.imagination._sources import Source
from koopmanrl.control.imagination._value_fit import P, quadratic_value, refit_value, solver, value_dictionary
from koopmanrl.control.imagination._world import Act, World
from koopmanrl.koopman_tensor import Dictionary, Monomials
from koopmanrl.soft_koopman_value_iteration._settings import SkviSettings


def value_tensor(world: World, dictionary: Dictionary, z: Array, centre: Array) -> Array:
    """K for the value's features and quadratics of the action, regressed on steps imagined from z (n, batch).

    Every state takes the same few actions, so the regression on ψ(a) ⊗ φ(z) separates into one on each.
    """
    m, x = world.m, world.states.undo(z.T)
    reach = P("REACH", 0.5)
    pairs = [np.eye(m)[i] + np.eye(m)[j] for i in range(m) for j in range(i)]
    stencil = centre + reach * np.vstack([np.zeros(m), np.eye(m), -np.eye(m), *pairs])
    weight = (world.excess(z) + P("KEPS", 0.02)) ** -P("KPOW", 0.5)
    features = dictionary(x)
    design, factor = solver(features.T * weight, Monomials(2).size(world.n), P("KDAMP", 1e-7))
    moments = []
    for a in stencil:
        x_next = x + world.states.scale * world.dynamics.increment(x, np.tile(world.actions.undo(a), (len(x), 1)))
        moments.append(design * weight @ (dictionary(x_next) - features))
    by_action = np.array([scipy.linalg.cho_solve(factor, moment).T for moment in moments])
    tensor = np.einsum("zs,sij->ijz", np.linalg.inv(Monomials(2)(stencil)), by_action)
    tensor[:, :, 0] += np.eye(len(tensor))
    return tensor


class ImaginedSkvi(RoundLearner):
    _settings: SkviSettings
    _latest: ValuePolicy

    def __init__(self, settings: SkviSettings, source: Source) -> None:
        super().__init__(settings, source, settings.gamma)

    def _greedy(self, world: World, value: Value, tensor: Array) -> ValuePolicy:
        settings, source, transition = self._settings, self._source, world.discount * tensor
        psi, backup = Monomials(2, **vars(world.actions)), np.tensordot(value.weights, transition, 1)
        choice = (settings.alpha * world.objective.scale, settings.num_actions, settings.refine_actions)
        return ValuePolicy(world.n, source.low, source.high, value, psi, backup, world.cost, *choice, transition)

    def _tensor_for(self, world: World, dictionary: Dictionary, z: Array) -> Array:
        return value_tensor(world, dictionary, z, world.rest[world.n :].clip(-0.5, 0.5))

    def _start(self, world: World, regulator: Regulator | None, rng: np.random.Generator) -> Policy:
        value = quadratic_value(world, regulator)
        value = Value(value.dictionary, value.weights / world.discount)  # the regulator hardly discounts
        z = self._pool.draw(world, POOL_SIZE // 2, rng)
        near = (world.rest[: world.n, None] + 0.1 * (z - world.rest[: world.n, None])).astype(world.dtype)
        return self._greedy(world, value, self._tensor_for(world, value.dictionary, np.hstack([z, near])))

    def _imagined(self, world: World, policy: Policy) -> Act:
        assert isinstance(policy, ValuePolicy)
        lift = Lift(policy._value.dictionary, world.n, world.dtype)
        gain = np.ascontiguousarray(policy._gain.T / world.objective.scale, world.dtype)
        box, cell = ([-1.0] * world.m, [1.0] * world.m), 2 / (self._settings.num_actions - 1)

        def act(z: Array, a: Array, _: int) -> None:
            a[:] = minimise_quadratic(gain @ lift(z), *box, tolerance=1e-3)
            if not self._settings.refine_actions:
                a[:] = np.round((a + 1) / cell) * cell - 1

        return act

    def _improve(self, world: World, rng: np.random.Generator, schedule: Array) -> dict[str, float]:
        settings = self._settings
        z = self._pool.draw(world, POOL_SIZE, rng)
        dictionary = value_dictionary(settings, world, z, rng)
        tensor = self._tensor_for(world, dictionary, z)
        for progress in schedule.tolist():
            step = P("S0", 0.7) * (P("S1", 0.15) / P("S0", 0.7)) ** progress
            starts = self._pool.draw(world, settings.batch_size // 2, rng)
            act = self._imagined(world, self._latest)
            value, paths = refit_value(settings, world, act, self._latest._value, dictionary, starts, step, rng)
            self._latest = self._greedy(world, value, tensor)
            self._pool.follow(paths, rng)
        return {}
