"""A predictive controller for an environment's own cost, from rounds of gathering data and refitting."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.identification import is_small
from koopmanrl.learning.learner import Learner, Report
from koopmanrl.learning.log_goal import per_column
from koopmanrl.learning.settings import RoundSettings, TensorSettings, UserCode
from koopmanrl.learning.sources import SimulatorSource
from koopmanrl.learning.units import state_units
from koopmanrl.learning.world import World
from koopmanrl.models.held_out import ACCURATE
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.region import trusted_box
from koopmanrl.mpc.estimation import steps_to_answer
from koopmanrl.mpc.limits import safe_action, scaled_limits
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.policies.predictive.design import Design, spread_knots
from koopmanrl.policies.predictive.loop import Loop
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.tasks.cost import joint_units
from koopmanrl.tasks.environment_cost import warn_if_poor

_DISCOUNT = 0.9999  # of the regulator that prices the last state
_HORIZONS = (12, 36, 108, 324)  # tried in turn, for as long as that gains...
_GAIN = 0.003  # ...this share of the cost
_STARTS, _STEPS = 6, 500  # of the episodes that are imagined for that
_DIVERGED = 100.0  # units, at which an imagined state is held
_BIAS, _NOISY_BIAS = 0.05, 0.002  # the share of a surprise that is taken for a lasting load


class SimulatorMpc(Learner):
    unit = "rounds"
    _policy: Policy
    _data: Transitions

    def __init__(self, settings: MpcSettings, simulator: Simulator, code: UserCode) -> None:
        n, m = simulator.state_size, simulator.action_size
        if not is_small(n, m):
            raise InputError(f"mpc is for a few states and actions, not {n} and {m}. sakc and skvi take many.")
        shared = (
            "seed",
            "total_timesteps",
            "num_rounds",
            "num_starts",
            "eval_episodes",
            *(field.name for field in fields(TensorSettings)),
        )
        rounds = RoundSettings(**{name: getattr(settings, name) for name in shared}, prune_terms=True)
        self._settings, self._simulator = settings, simulator
        self._source = SimulatorSource(rounds, simulator, code)
        self._names = [*(f"x{i}" for i in range(n)), *(f"u{i}" for i in range(m))]
        self._moves = per_column(settings, "move_weights", self._names[n:], 0.0)
        self._limits(Standardiser(np.zeros(n + m), np.ones(n + m)))  # so that a mistake costs no steps
        self._safe_action = safe_action(settings, self._names[n:], np.array([simulator.low, simulator.high]))
        self.total, self._accurate = settings.num_rounds, False
        self._model: Model | None = None
        self._facts: dict[str, Any] = {}

    def _limits(self, units: Standardiser) -> tuple[Array, Array]:
        n, bounds = self._simulator.state_size, np.array([self._simulator.low, self._simulator.high])
        return scaled_limits(self._settings, self._names[:n], self._names[n:], bounds, units)

    def advance(self) -> Report:
        source, before = self._source, self.env_steps
        if self._model is None:
            self._data, self._starts = source.first_data()
        elif new := source.more_data(self._policy, self.env_steps, self.done, self._accurate):
            self._data = Transitions.join([self._data, new])
        task = source.task(self._data, self._starts)
        data = source.relevant(self._data, task)
        units = state_units(task, data, scaled=True)
        model = self._model = source.fit(data, units, self._model)
        accurate = max(model.error or 0.0, task.cost.error) < ACCURATE
        last = (accurate and self._accurate) or source.steps(self._data) >= self._settings.total_timesteps
        self.done, self._accurate = self.total if last else self.done + 1, accurate
        self.env_steps, self.tensor = source.steps(self._data), model.tensor

        world = World(model, task, data, units, _DISCOUNT, "float64")
        policy = self._policy = self._best(world, data, final=self.done == self.total)
        about = {"dictionary": model.dictionaries, "relative_error": model.error, "noisy": source.noisy(model)}
        plan = {"horizon": policy.design.horizon, "moves": len(policy.design.knots)}
        self._facts = {"model": about, "cost": task.cost.describe(), "mpc": plan, **source.facts()}
        if self.done == self.total:
            warn_if_poor(task.cost)
        episodes = source.monitor(policy, self.env_steps, self.done == self.total) if self.env_steps > before else []
        return Report(self.env_steps, episodes, {"model_error": model.error or 0.0})

    def _best(self, world: World, data: Transitions, final: bool) -> PredictivePolicy:
        """The shortest horizon that is about as good as any, in the model."""
        given = self._settings.horizon
        best = self._planning(world, data, given or _HORIZONS[0])
        if given or not final:
            return best
        least = _imagined_cost(world, best)
        for horizon in _HORIZONS[1:]:
            policy = self._planning(world, data, horizon)
            if (cost := _imagined_cost(world, policy)) >= least - _GAIN * abs(least):
                break
            best, least = policy, cost
        return best

    def _planning(self, world: World, data: Transitions, horizon: int) -> PredictivePolicy:
        n, m, regulator, simulator = world.n, world.m, world.regulator, self._simulator
        units, bounds = joint_units(world.states, world.actions), np.array([simulator.low, simulator.high])
        seen = world.states(trusted_box(np.vstack([data.x, data.x_next, world.task.starts])))
        predictor = Predictor(
            replace(world.model, noise=None), np.zeros(m, int), units, np.hstack([seen, world.actions(bounds)])
        )
        curvature = world.cost_curvature()
        moving = np.diag(np.sqrt(self._moves / world.objective.scale) * world.actions.scale)
        stage = np.block([[_root(curvature), np.zeros((n + m, m))], [np.zeros((m, n)), moving, -moving]])
        bias = _NOISY_BIAS if world.model.noise else _BIAS
        design = Design(
            world.rest,
            *self._limits(units),
            noise=np.zeros(n),
            stage=stage[stage.any(axis=1)],
            final=_root(regulator.curvature if regulator else curvature[:n, :n]),
            horizon=horizon,
            knots=spread_knots(self._settings.moves, horizon - 1),
            correction=np.array([np.eye(n), bias * np.eye(n)]),
            safe_action=None if self._safe_action is None else world.actions(self._safe_action),
        )
        design = replace(design, patience=np.array([np.full(n, np.inf), steps_to_answer(predictor, design)]))
        return PredictivePolicy(n, simulator.low, simulator.high, None, predictor, design, self._names)

    def policy(self) -> Policy:
        return self._policy

    def runners_up(self) -> list[Policy]:
        return [policy] if (policy := self._source.best_monitored) else []

    def facts(self) -> dict[str, Any]:
        return self._facts

    def state(self) -> State:
        assert self._model is not None
        parts = {"policy": self._policy.to_state(), "model": self._model.to_state(), "data": vars(self._data)}
        plain = {
            "starts": self._starts,
            "accurate": self._accurate,
            "facts": self._facts,
            "source": self._source.state(),
        }
        return super().state() | parts | plain

    def restore(self, state: State) -> None:
        super().restore(state)
        self._source.restore(state["source"])
        self._policy, self._model = policy_from_state(state["policy"]), Model.from_state(state["model"])
        self._data, self._starts = Transitions(**state["data"]), state["starts"]
        self._accurate, self._facts = state["accurate"], state["facts"]


def _root(matrix: Array) -> Array:
    """R with RᵀR = the matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.sqrt(values.clip(0))).T)


def _imagined_cost(world: World, policy: PredictivePolicy) -> float:
    """Over the cost of resting, without noise, from a few starts."""
    z = world.starts[:, :_STARTS].T
    loops, total = [Loop(policy.predictor, policy.program) for _ in z], 0.0
    for _ in range(min(world.task.episode_steps, _STEPS)):
        rows = np.hstack([z, [loop.step(state) for loop, state in zip(loops, z, strict=True)]])
        total += float((world.price(rows) - world.price(world.rest[None])).sum())
        z = policy.predictor.step(rows.T).T.clip(-_DIVERGED, _DIVERGED)
    return total
