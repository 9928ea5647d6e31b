"""A predictive controller for an environment's own cost, from rounds of gathering data and refitting."""

from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.agents.base import REGULATOR_DISCOUNT, Agent, Round
from koopmanrl.agents.settings import RoundSettings, TensorSettings
from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import fields_of
from koopmanrl.data.simulator import Simulator
from koopmanrl.imagination.evaluation import expected_cost
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.models.model import Model
from koopmanrl.models.predictor import Predictor
from koopmanrl.models.region import trusted_box
from koopmanrl.mpc.estimation import steps_to_answer
from koopmanrl.mpc.limits import safe_action, scaled_limits, sensor_intervals
from koopmanrl.mpc.settings import MpcSettings
from koopmanrl.policies.base import Policy
from koopmanrl.policies.predictive.design import USUAL_MOVES, Design, spread_knots
from koopmanrl.policies.predictive.loop import Loop
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.tasks.cost import joint_units
from koopmanrl.training.choosing import loop_on_simulator
from koopmanrl.training.identification import is_small
from koopmanrl.training.learner import Learner
from koopmanrl.training.log_goal import per_column
from koopmanrl.training.user_code import UserCode

_HORIZONS = (12, 36, 108, 324)  # tried in turn, for as long as that gains...
_GAIN = 0.003  # ...this share of the cost
_STARTS = 6  # of the episodes that are imagined for that
_STEPS = 500
_BIAS = 0.05  # the share of an innovation that is taken for a constant disturbance
_NOISY_BIAS = 0.002


def mpc_loop(settings: MpcSettings, simulator: Simulator, code: UserCode) -> Learner:
    n = simulator.state_size
    m = simulator.action_size
    if not is_small(n, m):
        raise InputError(f"mpc is for a few states and actions, not {n} and {m}. sakc and skvi take many.")
    shared = ("seed", "total_timesteps", "num_rounds", "num_starts", "eval_episodes", *fields_of(TensorSettings))
    rounds = RoundSettings(**{name: getattr(settings, name) for name in shared}, prune_terms=True)
    return loop_on_simulator(rounds, simulator, code, Planner(settings, simulator))


class Planner(Agent):
    """It designs a controller afresh in each round's model. The terminal cost is that of the model's regulator."""

    gamma = REGULATOR_DISCOUNT

    def __init__(self, settings: MpcSettings, simulator: Simulator) -> None:
        n = simulator.state_size
        m = simulator.action_size
        self._settings = settings
        self._simulator = simulator
        self._names = [*(f"x{i}" for i in range(n)), *(f"u{i}" for i in range(m))]
        self._moves = per_column(settings, "move_weights", self._names[n:], 0.0)
        self._limits(Standardiser(np.zeros(n + m), np.ones(n + m)))  # so that a mistake costs no steps
        self._intervals = sensor_intervals(settings, self._names[:n])
        self._safe_action = safe_action(settings, self._names[n:], np.array([simulator.low, simulator.high]))

    def _limits(self, units: Standardiser) -> tuple[Array, Array]:
        n = self._simulator.state_size
        bounds = np.array([self._simulator.low, self._simulator.high])
        return scaled_limits(self._settings, self._names[:n], self._names[n:], bounds, units)

    def improve(self, env: ModelEnv, policy: Policy | None, round_: Round) -> Policy:
        best = self._best(env, round_.last)
        self._design = best.design
        return best

    def facts(self) -> dict[str, Any]:
        return {"mpc": {"horizon": self._design.horizon, "moves": len(self._design.knots)}}

    def _best(self, env: ModelEnv, final: bool) -> PredictivePolicy:
        """The shortest horizon that is about as good as any, in the model."""
        given = self._settings.horizon
        best = self._planning(env, given or _HORIZONS[0])
        if given or not final:
            return best
        least = _imagined_cost(env, best)
        for horizon in _HORIZONS[1:]:
            policy = self._planning(env, horizon)
            if (cost := _imagined_cost(env, policy)) >= least - _GAIN * abs(least):
                break
            best = policy
            least = cost
        return best

    def _planning(self, env: ModelEnv, horizon: int) -> PredictivePolicy:
        n = env.n
        m = env.m
        regulator = env.regulator
        simulator = self._simulator
        units = joint_units(env.states, env.actions)
        bounds = np.array([simulator.low, simulator.high])
        seen = env.states(trusted_box(np.vstack([env.data.x, env.data.x_next, env.task.starts])))
        assert isinstance(env.model, Model)
        predictor = Predictor(
            replace(env.model, noise=None), np.zeros(m, int), units, np.hstack([seen, env.actions(bounds)])
        )
        curvature = env.cost_curvature()
        moving = np.diag(np.sqrt(self._moves / env.objective.scale) * env.actions.scale)
        stage = np.block([[_root(curvature), np.zeros((n + m, m))], [np.zeros((m, n)), moving, -moving]])
        bias = _NOISY_BIAS if env.model.noise else _BIAS
        design = Design(
            env.equilibrium,
            *self._limits(units),
            noise=np.zeros(n),
            stage=stage[stage.any(axis=1)],
            final=_root(regulator.curvature if regulator else curvature[:n, :n]),
            horizon=horizon,
            knots=spread_knots(self._settings.moves or USUAL_MOVES, horizon - 1),
            correction=np.array([np.eye(n), bias * np.eye(n)]),
            intervals=self._intervals,
            safe_action=None if self._safe_action is None else env.actions(self._safe_action),
        )
        design = replace(design, patience=np.array([np.full(n, np.inf), steps_to_answer(predictor, design)]))
        return PredictivePolicy(n, simulator.low, simulator.high, None, predictor, design, self._names)


def _root(matrix: Array) -> Array:
    """R with RᵀR = the matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.sqrt(values.clip(0))).T)


def _imagined_cost(env: ModelEnv, policy: PredictivePolicy) -> float:
    """Over the cost of resting, from a few starts."""
    starts = env.starts[:, :_STARTS]
    steps = min(env.task.episode_steps, _STEPS)
    loops = [Loop(policy.program) for _ in starts.T]

    def act(z: Array, a: Array, _: int) -> None:
        a.T[:] = [loop.step(state) for loop, state in zip(loops, z.T, strict=True)]

    cost = expected_cost(env.dynamics, env.objective, act, starts, steps, discount=1.0, whole=True)
    return cost / env.objective.scale - steps * env.objective.offset
