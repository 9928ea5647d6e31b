"""The default SKVI: policy iteration on imagined returns, with the policy taken from c(x, u) + β·wᵀKᵘφ(x)."""

import math
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.core.linearising import differentiate
from koopmanrl.koopman_tensor import Dictionary, Monomials
from koopmanrl.learning.pool import POOL_SIZE
from koopmanrl.learning.rounds import RoundLearner, annealed
from koopmanrl.learning.sources import Source
from koopmanrl.learning.value_fit import quadratic_value, refit_value, value_dictionary, value_weights
from koopmanrl.learning.world import Act, World
from koopmanrl.models.resting import Regulator
from koopmanrl.policies.action_search import minimise_quadratic
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.value import ValuePolicy
from koopmanrl.soft_koopman_value_iteration.settings import SkviSettings
from koopmanrl.tasks.environment_cost import POOR_FIT
from koopmanrl.tasks.quadratic import QuadraticCost, quadratic_in_action

_FIRST_STEP, _LAST_STEP = 0.7, 0.15  # how far the value moves towards each new fit
# Of the actions' half range: how far apart the few actions are that the value's tensor is fitted on. They span nearly
# all of it, since a quadratic through near ones misses an actuator that saturates.
_PROBE = 0.9
_FULL_PROBES, _THINNEST = 15, 3  # with more such actions, the states are thinned, up to so many times
_TENSOR_DAMPING, _NUDGE = 1e-7, 1e-3
_COST_PROBE = 0.3  # of the half range too, for the actions around the policy's own on which their cost is fitted
_ACTION_TOLERANCE = 1e-3  # of the range, for imagined actions


def value_tensor(world: World, dictionary: Dictionary, z: Array) -> Array:
    """K for the value's features and quadratics of the action, regressed on steps imagined from z (n, batch).

    Every state takes the same few actions, so the regression on ψ(a) ⊗ φ(z) separates into one on each.
    """
    m, axes = world.m, np.eye(world.m)
    offsets = np.vstack([np.zeros(m), axes, -axes, *(axes[i] + axes[j] for i in range(m) for j in range(i))])
    actions = world.rest[world.n :].clip(_PROBE - 1, 1 - _PROBE) + _PROBE * offsets
    z = np.ascontiguousarray(z[:, :: min(math.ceil(len(actions) / _FULL_PROBES), _THINNEST)])
    x, weight = world.states.undo(z.T), world.importance(z)
    features = dictionary(x)
    design, moments = features.T * weight, []
    for u in world.actions.undo(actions):
        x_next = world.model.step(x, np.tile(u, (len(x), 1)))
        moments.append(design * weight @ (dictionary(x_next) - features))
    size = len(design)
    changes = value_weights(design, np.hstack(moments), world.n, _TENSOR_DAMPING).reshape(size, -1, size)
    tensor = changes.transpose(2, 0, 1) @ np.linalg.inv(Monomials(2)(actions)).T
    tensor[:, :, 0] += np.eye(size)
    tensor[:, 0, 1 : 1 + m] += _missed_slope(world, dictionary, tensor)
    return np.ascontiguousarray(tensor)


def _missed_slope(world: World, dictionary: Dictionary, tensor: Array) -> Array:
    """(|φ|, m): of the next features by the action, at the equilibrium. Where an action's effect is curved, a quadratic
    through distant actions misses it, and the policy would hold the plant beside its setpoint.
    """
    x = world.states.undo(world.rest[None, : world.n])

    def misses(a: Array) -> Array:
        x_next = world.model.step(x.repeat(len(a), axis=0), world.actions.undo(a))
        return np.asarray(dictionary(x_next) - Monomials(2)(a) @ (dictionary(x)[0] @ tensor).T)

    return differentiate(misses, world.rest[world.n :], np.full(world.m, _NUDGE))


def stored_cost(world: World, z: Array, a: Array, rng: np.random.Generator) -> QuadraticCost:
    """What a policy can carry and minimise at once: the cost, or its fit about the actions a at the states z."""
    if isinstance(world.task.cost, QuadraticCost):
        return world.task.cost
    usual = np.broadcast_to(a, (world.m, z.shape[1])).T
    others = (usual + _COST_PROBE * rng.uniform(-1, 1, usual.shape)).clip(-1, 1)
    return quadratic_in_action(world.task.cost, world.states.undo(z.T), *map(world.actions.undo, (others, usual)))


class ImaginedSkvi(RoundLearner):
    _settings: SkviSettings
    _latest: ValuePolicy
    _best: ValuePolicy
    _checks = 2  # policy iteration does not improve steadily

    def __init__(self, settings: SkviSettings, source: Source) -> None:
        super().__init__(settings, source, settings.gamma)

    def _describe(self, world: World) -> dict[str, Any]:
        facts = super()._describe(world)
        if not isinstance(world.task.cost, QuadraticCost):
            facts["cost"] |= {
                "form": "as given, but a quadratic in the action when acting",
                "relative_error": self._best.cost.error,
            }
        return facts

    def _review(self, world: World) -> None:
        super()._review(world)
        if self._best.cost.error > POOR_FIT >= world.task.cost.error:
            warn(
                "SKVI chooses its actions by a quadratic fit of what they cost, and that fit is off by "
                f"{self._best.cost.error:.0%} of its spread. SAKC needs no such fit."
            )

    def _policy_of(
        self, world: World, value: Value, tensor: Array, cost: QuadraticCost, progress: float
    ) -> ValuePolicy:
        settings, transition = self._settings, world.discount * tensor
        return ValuePolicy(
            world.n,
            world.task.low,
            world.task.high,
            value,
            Monomials(2, **vars(world.actions)),
            np.tensordot(value.weights, transition, 1),
            cost,
            annealed(settings.alpha, progress) * world.objective.scale,
            settings.num_actions,
            settings.refine_actions,
            transition,
        )

    def _start(self, world: World, regulator: Regulator | None, rng: np.random.Generator) -> Policy:
        value = quadratic_value(world, regulator)
        if regulator is not None:  # so that the greedy policy is the regulator's, whatever the round's discount
            value = Value(value.dictionary, value.weights * regulator.discount / world.discount)
        z = self._pool.draw(world, POOL_SIZE, rng)
        cost = stored_cost(world, z, world.rest[world.n :, None], rng)
        return self._policy_of(world, value, value_tensor(world, value.dictionary, z), cost, 0)

    def _imagined(self, world: World, policy: Policy, rng: np.random.Generator | None = None) -> Act:
        """With `rng`, actions are sampled, and the two halves of the batch share their draws."""
        assert isinstance(policy, ValuePolicy)
        m, scale = world.m, world.objective.scale
        lift = policy.value.dictionary.batch_last(world.states, world.dtype)
        gain = np.ascontiguousarray(policy.gain.T / scale, world.dtype)
        cell = 2 / (self._settings.num_actions - 1)
        squares = np.flatnonzero(Monomials(2).exponents(m).max(axis=1) == 2)

        def act(z: Array, a: Array, _: int) -> None:
            q = gain @ lift(z)
            if rng is not None:
                # For a quadratic Q, exp(−Q/α) is a Gaussian, and this much noise on Q's slope draws from it.
                noise = np.tile(rng.standard_normal((m, z.shape[1] // 2), world.dtype), 2)
                q[1 : 1 + m] += np.sqrt(2 * policy.alpha / scale * np.abs(q[squares])) * noise
            a[:] = minimise_quadratic(q, [-1.0] * m, [1.0] * m, tolerance=_ACTION_TOLERANCE)
            if not self._settings.refine_actions:
                a[:] = np.round((a + 1) / cell) * cell - 1

        return act

    def _improve(self, world: World, rng: np.random.Generator, schedule: Array) -> dict[str, float]:
        settings, z = self._settings, self._pool.draw(world, POOL_SIZE, rng)
        dictionary = value_dictionary(settings, world, z, rng)
        tensor = value_tensor(world, dictionary, z)
        cost = stored_cost(world, z, world.roll(self._imagined(world, self._latest), z, 1, rng).actions[0], rng)
        for progress in schedule.tolist():
            step = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** progress
            starts = self._pool.draw(world, settings.batch_size // 2, rng)
            act = self._imagined(world, self._latest, rng)
            value, paths = refit_value(settings, world, act, self._latest.value, dictionary, starts, step, rng)
            self._latest = self._policy_of(world, value, tensor, cost, progress)
            self._pool.follow(paths, rng)
        return {"alpha": self._latest.alpha}
