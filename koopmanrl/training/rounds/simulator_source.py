"""A simulator as the source of transitions for fixed features, and the signs that they will not do."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.agents.settings import MOST_STARTS, RoundSettings
from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import DivergedError
from koopmanrl.core.seeds import stream
from koopmanrl.data.offer import UnpricedState
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.hidden_state import needed_history
from koopmanrl.models.region import FEWEST_ROWS, saturation_limits, unsaturated, within_reach
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.tasks.environment_cost import environment_cost, warn_if_poor
from koopmanrl.tasks.task import Task
from koopmanrl.tasks.termination import Termination
from koopmanrl.training.evaluation import allowance
from koopmanrl.training.identification import ONE_STEP_HINTS, model_settings, names_the_model
from koopmanrl.training.learner import Episode
from koopmanrl.training.loop import Shortfall
from koopmanrl.training.replay import Replay
from koopmanrl.training.rounds.sources import Source
from koopmanrl.training.shortfalls import beyond_a_fitted_cost, gains_nothing, stays_far_from_the_goal
from koopmanrl.training.user_code import UserCode

PROBE_STEPS = 100  # a round's steps while the model is accurate
_LONGEST_PATH = 250  # a policy that has come to rest shows nothing new
_EXPLORATION = (0.05, 0.25)  # of the actions' range: the least and the greatest amplitude of the noise on a path
_FAILED = 0.1  # of a step: a model with a larger error has failed, unless that is noise
_WORTH_TRIALS = 500  # steps that must be left for them
_STARTS = 200
_REACH = 16  # states costlier than so many times the costliest start are left out of the fit


def first_paths(settings: RoundSettings) -> tuple[int, int]:
    """How many random paths the first round takes, and of how many steps."""
    steps = min(settings.num_steps_per_path, settings.total_timesteps)
    return min(settings.num_paths, settings.total_timesteps // steps), steps


@checkpointed
class SimulatorSource(Source):
    _monitored: int = 0  # steps
    _best_monitored: StoredPolicy | None = None
    _least_cost: float = np.inf  # of its episode

    counted = True

    def __init__(self, settings: RoundSettings, replay: Replay, code: UserCode) -> None:
        super().__init__(replay.simulator.episode_steps, code.warm_start)
        self.settings = settings
        self.replay = replay
        self.simulator = replay.simulator
        self._code = code
        self._own: Transitions | None = None  # this round's steps under the policy

    @property
    def data(self) -> Transitions:
        return self.replay.data

    @property
    def steps(self) -> int:
        return self.replay.spent

    @property
    def exhausted(self) -> bool:
        return not self.replay.left

    def begin(self) -> None:
        settings = self.settings
        replay = self.replay
        simulator = self.simulator
        earlier = self.warm_start
        if earlier and earlier.data and earlier.starts is not None:
            self.starts = earlier.starts
            if earlier.same_cost:
                self.collect(earlier.policy, 0, earlier.learner.get("accurate", False))
            return
        left = replay.left - len(simulator.probe or ())
        most, steps = first_paths(settings)
        if paths := max(0, min(most, left // steps)):
            replay.add(simulator.random_paths(paths, steps, stream(settings.seed, "identification")))
        if simulator.probe:
            replay.add(simulator.probe)
        # A benchmark's resets cost nothing.
        usual = MOST_STARTS if simulator.system else min(settings.total_timesteps // 10, _STARTS)
        replay.extra_resets = usual if settings.num_starts is None else settings.num_starts
        self.starts = np.vstack([replay.starts, simulator.starts(replay.extra_resets, stream(settings.seed, "starts"))])

    def collect(self, policy: Policy, number: int, accurate: bool) -> None:
        settings = self.settings
        simulator = self.simulator
        rng = stream(settings.seed, "collection", number)
        share = math.ceil(self.replay.left / (settings.num_rounds - number))
        budget = min(share, PROBE_STEPS) if accurate else share
        if budget == 0:
            return
        if not settings.on_policy_data:
            steps = min(settings.num_steps_per_path, budget)
            return self.replay.add(simulator.random_paths(budget // steps, steps, rng))
        paths = math.ceil(budget / min(self.episode_steps, _LONGEST_PATH))
        amplitude = np.zeros((1, 1))
        controller = policy.controller()

        def exploring(x: Array, step: int) -> Array:
            # Without noise the action would be a function of the state, and its effect could not be told apart.
            nonlocal amplitude
            if step == 0:
                amplitude = rng.uniform(*_EXPLORATION, (len(x), 1)) * (simulator.high - simulator.low)
            return controller(x, step) + amplitude * rng.uniform(-1, 1, amplitude.shape)

        own = simulator.collect(exploring, paths, budget // paths, rng)
        self.replay.add(own)
        # The first policy knew only the random paths, and a few steps are no test of one.
        self._own = own if number > 1 and not accurate and len(own) else None

    def task(self) -> Task:
        simulator = self.simulator
        cost = environment_cost(self.simulator, self.data)
        return Task(
            cost, self.starts, simulator.low, simulator.high, self.episode_steps, Termination.fit(self.data, cost)
        )

    @property
    def _may_go_online(self) -> bool:
        return self.settings.trials is None and self.replay.left >= _WORTH_TRIALS

    def task_shortfall(self, task: Task) -> Shortfall:
        if not self._may_go_online:
            return None
        if not task.cost.exact and self._own and gains_nothing(self._own, self.data):
            return "the policy gains nothing on real steps"
        return beyond_a_fitted_cost(task.cost, self.data, self.starts)

    def model_shortfall(self, env: ModelEnv, number: int) -> Shortfall:
        cost = env.task.cost
        # The first random paths are few, so a known cost gets the benefit of the doubt until there are more.
        doubtful = (env.model.error or 0.0) > _FAILED and (number > 0 or not cost.exact)
        if not (self._may_go_online and doubtful) or names_the_model(self.settings, self._code):
            return None
        if not (self.describe(env.model)["noisy"] and cost.exact):
            return "fixed features do not predict the steps"
        hidden = self.settings.history is None and needed_history(self.data, self.simulator.coding) > 1
        return "the observation hides part of the state" if hidden else None

    def policy_shortfall(self, env: ModelEnv, act: Act) -> Shortfall:
        return "the goal lies beyond the data" if self._may_go_online and stays_far_from_the_goal(env, act) else None

    def describe(self, model: DynamicsModel) -> dict[str, Any]:
        return {"noisy": model.noise is not None and self.simulator.draws_noise}

    def relevant(self, task: Task) -> Transitions:
        data = self.data
        return data[within_reach(task.cost, data.x, task.starts, data.u.mean(axis=0), _REACH) | data.terminated]

    def fit(self, data: Transitions, units: Standardiser, previous: DynamicsModel | None) -> DynamicsModel:
        hints = replace(
            ONE_STEP_HINTS,
            dictionary=self._code.state_dictionary,
            model=self._code.model,
            states=units,
            actions=Standardiser.of_box(self.simulator.low, self.simulator.high),
            prune_terms=self.settings.prune_terms,
        )
        # One clipped row is enough to bend an exact model, so where rows can be spared, no extreme one is trusted.
        limits = saturation_limits(data.x_next, hits=1 if len(data) >= FEWEST_ROWS else 2)
        free = data[unsaturated(data.x_next, limits)]
        return fit_model(free, model_settings(self.settings, history=1, horizon=1), previous, hints)

    def monitor(self, policy: Policy, last: bool) -> list[Episode]:
        """One episode of the deterministic policy, always from the same start. Nothing is learnt from it."""
        simulator = self.simulator
        needed = self.episode_steps + (0 if last else self._monitored)
        if self.settings.eval_episodes == 0 or (simulator.system is None and needed > allowance(self.steps)):
            return []
        try:
            run = simulator.episodes(policy.controller(), 1, stream(self.settings.seed, "monitoring"))
        except (DivergedError, UnpricedState):  # the final evaluation says so, if it lasts
            return []
        self._monitored += len(run)
        if (cost := float(run.cost.sum())) < self._least_cost:
            self._best_monitored = policy
            self._least_cost = cost
        return [Episode(self.steps, episodic_return, length) for length, episodic_return in run.episodes()]

    def review(self, env: ModelEnv, act: Act) -> None:
        warn_if_poor(env.task.cost)

    def runners_up(self) -> list[Policy]:
        return [self._best_monitored] if self._best_monitored else []
