"""Where the data of a round comes from."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.learning.identification import check_identification
from koopmanrl.learning.learner import Episode
from koopmanrl.learning.settings import RoundSettings
from koopmanrl.learning.world import Act, World
from koopmanrl.models.forecast import ForecastModel
from koopmanrl.policies.base import Policy
from koopmanrl.tasks.cost import Cost, learn_cost, warn_if_poor

_PROBE_STEPS = 100  # a round's steps while the model is accurate
_LONGEST_PATH = 250


class Source(ABC):
    low: Array
    high: Array
    episode_steps: int
    counted = True  # its transitions are simulator steps

    @abstractmethod
    def first_data(self) -> tuple[Transitions, Array]:
        """Transitions to begin with, and first states of episodes."""

    @abstractmethod
    def cost(self, data: Transitions) -> Cost: ...

    def more_data(self, policy: Policy, used: int, number: int, accurate: bool) -> Transitions | None:
        """The transitions of round `number`, after `used` steps."""
        return None

    def monitor(self, policy: Policy, step: int) -> list[Episode]:
        return []

    def deliver(self, policy: Policy) -> Policy:
        """The policy as its user meets it."""
        return policy

    def model(self, tensor: KoopmanTensor) -> ForecastModel | None:
        return None

    def review(self, world: World, act: Act) -> None:
        """Warn of whatever makes the final policy doubtful."""
        warn_if_poor(world.cost)

    def facts(self) -> dict[str, Any]:
        return {}

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        pass


class SimulatorSource(Source):
    def __init__(self, settings: RoundSettings, simulator: Simulator) -> None:
        self._settings, self._simulator = settings, simulator
        self.low, self.high, self.episode_steps = simulator.low, simulator.high, simulator.episode_steps
        self._steps = min(settings.num_steps_per_path, settings.total_timesteps)
        self._paths = min(settings.num_paths, settings.total_timesteps // self._steps)
        try:
            check_identification(settings, simulator.state_size, simulator.action_size, self._paths * self._steps)
        except InputError as error:
            capped = self._paths * self._steps < settings.num_paths * settings.num_steps_per_path
            raise InputError(str(error) + " The paths are capped by total_timesteps." * capped) from None

    def first_data(self) -> tuple[Transitions, Array]:
        seed, simulator = self._settings.seed, self._simulator
        data = simulator.random_paths(self._paths, self._steps, stream(seed, "identification"))
        return data, np.vstack(
            [
                data.x[data.first],
                simulator.starts(self._settings.num_starts, stream(seed, "starts")).reshape(-1, simulator.state_size),
            ]
        )

    def cost(self, data: Transitions) -> Cost:
        return learn_cost(self._simulator, data)

    def more_data(self, policy: Policy, used: int, number: int, accurate: bool) -> Transitions | None:
        settings, simulator, rng = self._settings, self._simulator, stream(self._settings.seed, "collection", number)
        share = -((used - settings.total_timesteps) // (settings.num_rounds - number))
        budget = min(share, _PROBE_STEPS) if accurate else share
        if budget <= 0:
            return None
        paths = -(-budget // min(self.episode_steps, _LONGEST_PATH))
        if not settings.on_policy_data:
            steps = min(self._steps, budget)
            return simulator.random_paths(budget // steps, steps, rng)
        reach = np.zeros((1, 1))

        def exploring(x: Array, step: int) -> Array:
            # Without noise the action would be a function of the state, and its effect could not be told apart.
            nonlocal reach
            if step == 0:
                reach = rng.uniform(0.05, 0.25, (len(x), 1)) * (self.high - self.low)
            return policy.action(x, None) + reach * rng.uniform(-1, 1, reach.shape)

        return simulator.collect(exploring, paths, budget // paths, rng)

    def monitor(self, policy: Policy, step: int) -> list[Episode]:
        """One episode of the deterministic policy, always from the same start. Nothing is learnt or chosen from it."""
        run = self._simulator.episodes(policy.controller(), 1, stream(self._settings.seed, "monitoring"))
        return [Episode(step, episodic_return, length) for length, episodic_return in run.episodes()]

    def facts(self) -> dict[str, Any]:
        return {"extra_resets": self._settings.num_starts}
