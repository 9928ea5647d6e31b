"""A simulator with many states and a quadratic cost, as the source of transitions for a reduced linear model."""

from dataclasses import astuple, replace
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Standardiser
from koopmanrl.core.seeds import stream
from koopmanrl.data.exploration import coloured
from koopmanrl.data.transitions import Transitions
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.held_out import ACCURATE
from koopmanrl.models.model import Model
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.models.reduced import LOST_VARIANCE
from koopmanrl.models.settings import Hints
from koopmanrl.policies.base import Policy
from koopmanrl.tasks.diagonal import diagonal_cost, projected_cost
from koopmanrl.tasks.environment_cost import OFFERED, offered_function
from koopmanrl.tasks.task import Task
from koopmanrl.training.loop import Shortfall
from koopmanrl.training.rounds.simulator_source import PROBE_STEPS, SimulatorSource

ROWS_PER_VARIABLE = 6  # of the first round
_FIRST_SHARE = 0.1  # its least share of the budget
_FIRST_PATH_STEPS = 20
_LATER_SHARE = 0.6  # of an even share of the budget, for each later round. More steps gain nothing.
_PATH_STEPS = 200  # long enough for most of a path to lie near the setpoint
_NOISES = (0.01, 0.3)  # the range of the noise on a path, over the actions' half range
_NOISE_MEMORY = 10  # steps
_FLAT = 1e-8  # of the largest curvature: the cost does not see a weaker direction


class ManyStateSource(SimulatorSource):
    """The model is linear on purpose and holds only near the setpoint, so no error of its own is a shortfall."""

    def begin(self) -> None:
        replay = self.replay
        simulator = self.simulator
        rows = max(ROWS_PER_VARIABLE * (simulator.state_size + simulator.action_size), _FIRST_SHARE * replay.budget)
        replay.collect_random(round(rows), _FIRST_PATH_STEPS, stream(self.settings.seed, "round", 0))
        self.starts = replay.starts

    def collect(self, policy: Policy, number: int, accurate: bool) -> None:
        replay = self.replay
        simulator = self.simulator
        rng = stream(self.settings.seed, "collection", number)
        share = round(_LATER_SHARE * replay.budget / self.settings.num_rounds)
        until = replay.rows + (PROBE_STEPS if accurate else share)
        while (steps := min(until - replay.rows, replay.left, _PATH_STEPS)) > 0:
            amplitude = np.exp(rng.uniform(*np.log(_NOISES)))
            noise = amplitude * coloured(steps, simulator.action_size, _NOISE_MEMORY, rng)
            replay.collect(simulator.following(noise, policy.controller()), steps, rng)

    def task(self) -> Task:
        data = self.data
        simulator = self.simulator
        components = PrincipalComponents.leading(data, LOST_VARIANCE)
        centre, projection, back = astuple(components)
        cost = diagonal_cost(data, on_arrival=False)
        if cost.error >= ACCURATE:
            cost = diagonal_cost(data, on_arrival=True)
        if cost.error >= ACCURATE:
            cost = projected_cost(data, centre, projection) or cost
        cost = replace(cost, source=OFFERED if offered_function(simulator, data) else "rewards")
        # The setpoint is the cheapest state among the components. Off them, the data says nothing of the cost.
        n = len(centre)
        form = cost.matrix_in(Standardiser(centre, np.ones(n)), Standardiser.of_box(simulator.low, simulator.high))
        curvature = back @ form[1 : 1 + n, 1 : 1 + n] @ back.T
        setpoint = components.undo(-np.linalg.lstsq(curvature, back @ form[1 : 1 + n, 0], _FLAT)[0])
        return Task(cost, self.starts, simulator.low, simulator.high, self.episode_steps, target=setpoint)

    def task_shortfall(self, task: Task) -> Shortfall:
        if self.data.terminated.any():
            return "episodes terminate"
        return "the cost is not quadratic" if task.cost.error >= ACCURATE else None

    def relevant(self, task: Task) -> Transitions:
        return self.data

    def fit(self, data: Transitions, units: Standardiser, previous: DynamicsModel | None) -> DynamicsModel:
        actions = Standardiser.of_box(self.simulator.low, self.simulator.high)
        return fit_model(data, hints=Hints(states=units, actions=actions, reduced=True))

    def model_shortfall(self, env: ModelEnv, number: int) -> Shortfall:
        return None

    def describe(self, model: DynamicsModel) -> dict[str, Any]:
        assert isinstance(model, Model)
        return {"noisy": self.simulator.draws_noise, "held_out": False, "directions": len(model.tensor.K) - 1}

    def received(self, policy: Policy) -> Policy | None:
        """The model cannot rank policies."""
        return None
