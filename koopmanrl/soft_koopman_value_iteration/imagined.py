"""The default SKVI: policy iteration on imagined returns, with the policy taken from c(x, u) + β·wᵀKᵘφ(x)."""

import math
from typing import Annotated, Any

import numpy as np

from koopmanrl.agents.base import Round
from koopmanrl.agents.policy_iteration import PolicyIteration, annealed
from koopmanrl.agents.value_fit import quadratic_value, refit_value, value_dictionary, value_weights
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.core.linearising import differentiate
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.imagination.start_states import POOL_SIZE
from koopmanrl.koopman_tensor import Dictionary, Monomials
from koopmanrl.models.equilibrium import Regulator
from koopmanrl.policies.action_search import minimise_quadratic
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.policies.value import ValuePolicy
from koopmanrl.soft_koopman_value_iteration.settings import SkviSettings
from koopmanrl.tasks.environment_cost import POOR_FIT
from koopmanrl.tasks.quadratic import QuadraticCost, quadratic_in_action

_FIRST_STEP = 0.7  # how far the value moves towards each new fit
_LAST_STEP = 0.15
# Of the actions' half range: how far apart the few actions are that the value's tensor is fitted on. They span nearly
# all of it, since a quadratic through near ones misses an actuator that saturates.
_PROBE = 0.9
_FULL_PROBES = 15  # with more such actions, the states are thinned...
_THINNEST = 3  # ...up to so many times
_TENSOR_DAMPING = 1e-7
_NUDGE = 1e-3
_COST_PROBE = 0.3  # of the half range too, for the actions around the policy's own on which their cost is fitted
_ACTION_TOLERANCE = 1e-3  # of the range, for imagined actions


def value_tensor(env: ModelEnv, dictionary: Dictionary, z: Array) -> Array:
    """K for the value's features and quadratics of the action, regressed on steps imagined from z (n, batch).

    Every state takes the same few actions, so the regression on ψ(a) ⊗ φ(z) separates into one on each.
    """
    m = env.m
    axes = np.eye(env.m)
    offsets = np.vstack([np.zeros(m), axes, -axes, *(axes[i] + axes[j] for i in range(m) for j in range(i))])
    actions = env.equilibrium[env.n :].clip(_PROBE - 1, 1 - _PROBE) + _PROBE * offsets
    z = np.ascontiguousarray(z[:, :: min(math.ceil(len(actions) / _FULL_PROBES), _THINNEST)])
    x = env.states.undo(z.T)
    weight = env.importance(z)
    features = dictionary(x)
    design = features.T * weight
    moments = []
    for u in env.actions.undo(actions):
        x_next = env.model.step(x, np.tile(u, (len(x), 1)))
        moments.append(design * weight @ (dictionary(x_next) - features))
    size = len(design)
    changes = value_weights(design, np.hstack(moments), env.n, _TENSOR_DAMPING).reshape(size, -1, size)
    tensor = changes.transpose(2, 0, 1) @ np.linalg.inv(Monomials(2)(actions)).T
    tensor[:, :, 0] += np.eye(size)
    tensor[:, 0, 1 : 1 + m] += _missed_gradient(env, dictionary, tensor)
    return np.ascontiguousarray(tensor)


def _missed_gradient(env: ModelEnv, dictionary: Dictionary, tensor: Array) -> Array:
    """(|φ|, m): of the next features by the action, at the equilibrium. Where an action's effect is curved, a quadratic
    through distant actions misses it, and the policy would hold the plant beside its setpoint.
    """
    x = env.states.undo(env.equilibrium[None, : env.n])

    def misses(a: Array) -> Array:
        x_next = env.model.step(x.repeat(len(a), axis=0), env.actions.undo(a))
        return dictionary(x_next) - Monomials(2)(a) @ (dictionary(x)[0] @ tensor).T

    return differentiate(misses, env.equilibrium[env.n :], np.full(env.m, _NUDGE))


def stored_cost(env: ModelEnv, z: Array, a: Array, rng: np.random.Generator) -> QuadraticCost:
    """What a policy can carry and minimise at once: the cost, or its fit about the actions a at the states z."""
    if isinstance(env.task.cost, QuadraticCost):
        return env.task.cost
    usual = np.broadcast_to(a, (env.m, z.shape[1])).T
    others = (usual + _COST_PROBE * rng.uniform(-1, 1, usual.shape)).clip(-1, 1)
    return quadratic_in_action(env.task.cost, env.states.undo(z.T), *map(env.actions.undo, (others, usual)))


class ImaginedSkvi(PolicyIteration):
    settings: SkviSettings
    latest: Annotated[ValuePolicy, policy_from_state]

    def __init__(self, settings: SkviSettings) -> None:
        super().__init__(settings, settings.gamma)

    def improve(self, env: ModelEnv, policy: Policy | None, round_: Round) -> Policy:
        policy = super().improve(env, policy, round_)
        assert isinstance(policy, ValuePolicy)
        cost = env.task.cost
        self._cost_facts = cost.describe()
        if not isinstance(cost, QuadraticCost):
            error = policy.cost.error
            self._cost_facts |= {"form": "as given, but a quadratic in the action when acting", "relative_error": error}
            if round_.last and error > POOR_FIT >= cost.error:
                warn(
                    "SKVI chooses its actions by a quadratic fit of what they cost, and that fit is off by "
                    f"{error:.0%} of its standard deviation. SAKC needs no such fit."
                )
        return policy

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"cost": self._cost_facts}

    def _draw(self, env: ModelEnv, count: int, rng: np.random.Generator) -> Array:
        """A greedy policy finds a better route only if the value is fitted there. A log's starts cover its data."""
        return self.starts.draw(env, count, rng, recorded=not env.task.logged)

    def _policy_of(
        self, env: ModelEnv, value: Value, tensor: Array, cost: QuadraticCost, progress: float
    ) -> ValuePolicy:
        settings = self.settings
        transition = env.discount * tensor
        return ValuePolicy(
            env.n,
            env.task.low,
            env.task.high,
            value,
            Monomials(2, **vars(env.actions)),
            np.tensordot(value.weights, transition, 1),
            cost,
            annealed(settings.alpha, progress) * env.objective.scale,
            settings.num_actions,
            settings.refine_actions,
            transition,
        )

    def initial(self, env: ModelEnv, regulator: Regulator | None, rng: np.random.Generator) -> Policy:
        value = quadratic_value(env, regulator)
        if regulator is not None:  # so that the greedy policy is the regulator's, whatever the round's discount
            value = Value(value.dictionary, value.weights * regulator.discount / env.discount)
        z = self._draw(env, POOL_SIZE, rng)
        cost = stored_cost(env, z, env.equilibrium[env.n :, None], rng)
        return self._policy_of(env, value, value_tensor(env, value.dictionary, z), cost, 0)

    def in_model(self, env: ModelEnv, policy: Policy, rng: np.random.Generator | None = None) -> Act:
        """With `rng`, actions are sampled, and the two halves of the batch share their draws."""
        assert isinstance(policy, ValuePolicy)
        m = env.m
        scale = env.objective.scale
        lift = policy.value.dictionary.batch_last(env.states, env.dtype)
        gain = np.ascontiguousarray(policy.gain.T / scale, env.dtype)
        cell = 2 / (self.settings.num_actions - 1)
        squares = np.flatnonzero(Monomials(2).exponents(m).max(axis=1) == 2)

        def act(z: Array, a: Array, _: int) -> None:
            q = gain @ lift(z)
            if rng is not None:
                # For a quadratic Q, exp(−Q/α) is a Gaussian, and this much noise on Q's slope draws from it.
                noise = np.tile(rng.standard_normal((m, z.shape[1] // 2), env.dtype), 2)
                q[1 : 1 + m] += np.sqrt(2 * policy.alpha / scale * np.abs(q[squares])) * noise
            a[:] = minimise_quadratic(q, [-1.0] * m, [1.0] * m, tolerance=_ACTION_TOLERANCE)
            if not self.settings.refine_actions:
                a[:] = np.round((a + 1) / cell) * cell - 1

        return act

    def iterate(self, env: ModelEnv, rng: np.random.Generator, schedule: Array) -> dict[str, float]:
        settings = self.settings
        z = self._draw(env, POOL_SIZE, rng)
        dictionary = value_dictionary(settings, env, z, rng)
        tensor = value_tensor(env, dictionary, z)
        cost = stored_cost(env, z, env.dynamics.rollout(self.in_model(env, self.latest), z, 1, rng).actions[0], rng)
        for progress in schedule.tolist():
            step = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** progress
            starts = self._draw(env, settings.batch_size // 2, rng)
            act = self.in_model(env, self.latest, rng)
            value, paths = refit_value(settings, env, act, self.latest.value, dictionary, starts, step, rng)
            self.latest = self._policy_of(env, value, tensor, cost, progress)
            self.starts.follow(paths, rng)
        return {"alpha": self.latest.alpha}
