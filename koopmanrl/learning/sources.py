"""Where the data, the task and the model of a round come from."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.errors import DivergedError, InputError
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.offer import UnpricedState
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.evaluation import allowance
from koopmanrl.learning.heritage import Heritage
from koopmanrl.learning.identification import ONE_STEP_HINTS, check_identification, model_settings
from koopmanrl.learning.learner import Episode
from koopmanrl.learning.outgrowing import beyond_a_fitted_cost, stays_far_from_the_goal
from koopmanrl.learning.settings import MOST_STARTS, RoundSettings, UserCode
from koopmanrl.learning.world import Act, World
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.model import Model
from koopmanrl.models.region import FEWEST_ROWS, off_the_walls, walls, within_reach
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.tasks.environment_cost import environment_cost, warn_if_poor
from koopmanrl.tasks.task import Task
from koopmanrl.tasks.termination import Termination

_PROBE_STEPS = 100  # a round's steps while the model is accurate
_LONGEST_PATH = 250  # a policy that has come to rest shows nothing new
_EXPLORATION = (0.05, 0.25)  # of the actions' range: the least and the greatest amplitude of the noise on a path
_FAILED = 0.1  # of a step: a model with a larger error has failed, unless that is noise
_WORTH_TRIALS = 500  # steps that must be left for them
_STARTS = 200
_REACH = 16  # states dearer than so many times the dearest start are left out of the fit


class Outgrown(Exception):
    """The task needs more than fixed features and a policy that the model chooses. The message says why."""


def extra_resets(settings: RoundSettings, simulator: Simulator) -> int:
    """Those that only show where episodes begin. A benchmark's cost nothing."""
    if settings.num_starts is not None:
        return settings.num_starts
    return MOST_STARTS if simulator.system else min(settings.total_timesteps // 10, _STARTS)


class Source(ABC):
    low: Array
    high: Array
    episode_steps: int
    counted = True  # its transitions are simulator steps
    heritage: Heritage | None = None
    best_monitored: Policy | None = None

    @abstractmethod
    def first_data(self) -> tuple[Transitions, Array]:
        """Transitions to begin with, and first states of episodes."""

    def more_data(self, policy: Policy, used: int, number: int, accurate: bool) -> Transitions | None:
        """The transitions of round `number`, after `used` steps."""
        return None

    @abstractmethod
    def task(self, data: Transitions, starts: Array) -> Task: ...

    def relevant(self, data: Transitions, task: Task) -> Transitions:
        """The part of the data that the model is for."""
        return data

    @abstractmethod
    def fit(self, data: Transitions, units: Standardiser, previous: Model | None) -> Model:
        """The model of the relevant data. `units` are those in which it will be asked about states."""

    def vet_model(self, world: World, used: int, number: int) -> None:  # noqa: B027
        """Raise Outgrown if this round's model will not do, and there is a better way."""

    def vet_result(self, world: World, act: Act, used: int) -> None:  # noqa: B027
        """Likewise, for a policy that has converged."""

    def noisy(self, model: Model) -> bool:
        """Whether the model's error may be noise."""
        return model.noise is not None

    def steps(self, data: Transitions) -> int:
        """The simulator steps that went into all this data."""
        return 0

    def monitor(self, policy: Policy, step: int, last: bool) -> list[Episode]:
        return []

    def stored(self, model: Model) -> Model | None:
        """The model to keep beside the policy, if any."""
        return None

    def deliver(self, policy: Policy) -> Policy:
        """The policy as its user meets it."""
        return policy

    def received(self, policy: Policy) -> Policy | None:
        """The reverse, for another run's: one that reads this model's states and has no memory."""
        return None if isinstance(policy, LoggedPolicy | PredictivePolicy) else policy

    @abstractmethod
    def review(self, world: World, act: Act) -> None:
        """Warn of whatever makes the final policy doubtful."""

    @abstractmethod
    def facts(self) -> dict[str, Any]: ...

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        pass


class SimulatorSource(Source):
    def __init__(self, settings: RoundSettings, simulator: Simulator, code: UserCode) -> None:
        dictionary, self.heritage = code.state_dictionary, code.heritage
        self._settings, self._simulator, self._dictionary = settings, simulator, dictionary
        self.low, self.high, self.episode_steps = simulator.low, simulator.high, simulator.episode_steps
        self._resets, self._monitored = extra_resets(settings, simulator), 0
        self._least_cost = np.inf
        self._steps = min(settings.num_steps_per_path, settings.total_timesteps)
        self._paths = min(settings.num_paths, settings.total_timesteps // self._steps)
        transitions = self._paths * self._steps + simulator.inherited
        try:
            check_identification(settings, simulator.state_size, simulator.action_size, transitions, dictionary)
        except InputError as error:
            if transitions < settings.num_paths * settings.num_steps_per_path:
                raise InputError(f"{error} The paths are capped by total_timesteps.") from None
            raise

    def first_data(self) -> tuple[Transitions, Array]:
        seed, simulator = self._settings.seed, self._simulator
        if (heritage := self.heritage) and heritage.data and heritage.starts is not None:
            accurate = heritage.learner.get("accurate", False)
            new = heritage.same_cost and self.more_data(heritage.policy, self.steps(heritage.data), 0, accurate)
            return Transitions.join([heritage.data, new]) if new else heritage.data, heritage.starts
        parts = [simulator.probe] if simulator.probe else []
        left = self._settings.total_timesteps - sum(map(len, parts)) - simulator.wasted
        if paths := max(0, min(self._paths, left // self._steps)):
            parts.insert(0, simulator.random_paths(paths, self._steps, stream(seed, "identification")))
        data = Transitions.join(parts)
        return data, np.vstack([data.x[data.first], simulator.starts(self._resets, stream(seed, "starts"))])

    def steps(self, data: Transitions) -> int:
        return self._simulator.spent(len(data))

    def more_data(self, policy: Policy, used: int, number: int, accurate: bool) -> Transitions | None:
        settings, simulator, rng = self._settings, self._simulator, stream(self._settings.seed, "collection", number)
        share = math.ceil((settings.total_timesteps - used) / (settings.num_rounds - number))
        budget = min(share, _PROBE_STEPS) if accurate else share
        if budget <= 0:
            return None
        if not settings.on_policy_data:
            steps = min(self._steps, budget)
            return simulator.random_paths(budget // steps, steps, rng)
        paths = math.ceil(budget / min(self.episode_steps, _LONGEST_PATH))
        amplitude, controller = np.zeros((1, 1)), policy.controller()

        def exploring(x: Array, step: int) -> Array:
            # Without noise the action would be a function of the state, and its effect could not be told apart.
            nonlocal amplitude
            if step == 0:
                amplitude = rng.uniform(*_EXPLORATION, (len(x), 1)) * (self.high - self.low)
            return controller(x, step) + amplitude * rng.uniform(-1, 1, amplitude.shape)

        return simulator.collect(exploring, paths, budget // paths, rng)

    def task(self, data: Transitions, starts: Array) -> Task:
        cost = environment_cost(self._simulator, data)
        if self._may_go_on(len(data) - self._simulator.inherited) and (
            reason := beyond_a_fitted_cost(cost, data, starts)
        ):
            raise Outgrown(reason)
        return Task(cost, starts, self.low, self.high, self.episode_steps, Termination.fit(data, cost))

    def _may_go_on(self, used: int) -> bool:
        return self._settings.trials is None and self._settings.total_timesteps - used >= _WORTH_TRIALS

    def vet_model(self, world: World, used: int, number: int) -> None:
        settings, cost = self._settings, world.task.cost
        asked_for = (self._dictionary, settings.state_order, settings.action_order, settings.regressor_setting)
        # The first random paths are few, so a known cost gets the benefit of the doubt until there are more.
        doubtful = (world.model.error or 0.0) > _FAILED and (number > 0 or not cost.exact)
        explained = any(each is not None for each in asked_for) or (self.noisy(world.model) and cost.exact)
        if self._may_go_on(used) and doubtful and not explained:
            raise Outgrown("fixed features do not predict the steps")

    def vet_result(self, world: World, act: Act, used: int) -> None:
        if self._may_go_on(used) and stays_far_from_the_goal(world, act):
            raise Outgrown("the goal lies beyond the data")

    def noisy(self, model: Model) -> bool:
        return model.noise is not None and self._simulator.draws_noise

    def relevant(self, data: Transitions, task: Task) -> Transitions:
        return data[within_reach(task.cost, data.x, task.starts, data.u.mean(axis=0), _REACH) | data.terminated]

    def fit(self, data: Transitions, units: Standardiser, previous: Model | None) -> Model:
        hints = replace(
            ONE_STEP_HINTS,
            dictionary=self._dictionary,
            states=units,
            actions=Standardiser.of_box(self.low, self.high),
            prune_terms=self._settings.prune_terms,
        )
        # One clipped row is enough to bend an exact model, so where rows can be spared, no extreme one is trusted.
        limits = walls(data.x_next, hits=1 if len(data) >= FEWEST_ROWS else 2)
        free = data[off_the_walls(data.x_next, limits)]
        return fit_model(free, model_settings(self._settings, history=1, horizon=1), previous, hints)

    def monitor(self, policy: Policy, step: int, last: bool) -> list[Episode]:
        """One episode of the deterministic policy, always from the same start. Nothing is learnt from it."""
        simulator, needed = self._simulator, self.episode_steps + (0 if last else self._monitored)
        if self._settings.eval_episodes == 0 or (simulator.system is None and needed > allowance(step)):
            return []
        try:
            run = simulator.episodes(policy.controller(), 1, stream(self._settings.seed, "monitoring"))
        except (DivergedError, UnpricedState):  # the final evaluation says so, if it lasts
            return []
        self._monitored += len(run)
        if (cost := float(run.cost.sum())) < self._least_cost:
            self.best_monitored, self._least_cost = policy, cost
        return [Episode(step, episodic_return, length) for length, episodic_return in run.episodes()]

    def review(self, world: World, act: Act) -> None:
        warn_if_poor(world.task.cost)

    def facts(self) -> dict[str, Any]:
        return {"extra_resets": self._resets}

    def state(self) -> State:
        best = self.best_monitored and {"policy": self.best_monitored.to_state(), "cost": self._least_cost}
        return {"monitored": self._monitored, "best_monitored": best}

    def restore(self, state: State) -> None:
        self._monitored = state.get("monitored", 0)
        if best := state.get("best_monitored"):
            self.best_monitored, self._least_cost = policy_from_state(best["policy"]), best["cost"]
