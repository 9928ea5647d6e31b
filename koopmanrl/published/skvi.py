"""SKVI as published: one-step soft backups on random identification states, then episodes that are only logged."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import discount
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
from koopmanrl.koopman_tensor.least_squares import RowSubsets
from koopmanrl.policies.base import Value
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.policies.value import ValuePolicy, row_blocks
from koopmanrl.published.settings import ValueIterationSettings
from koopmanrl.tasks.environment_cost import fitted_environment_cost, warn_if_poor
from koopmanrl.tasks.quadratic import QuadraticCost
from koopmanrl.training.identification import agent_dictionaries, identify
from koopmanrl.training.learner import Learner, Report, log_episodes

_NEGLIGIBLE_EXPONENT = -50.0  # exp of less is lost in a sum whose largest term is 1


def soft_minimum(coefficients: Array, table: Array, alpha: float) -> Array:
    """−α·log Σ_u exp(−Q/α) for Q = coefficients·table: (states, |ψ|) and (|ψ|, actions) -> (states,)."""
    result = np.empty(len(coefficients))
    table = np.ascontiguousarray(table.T / -alpha)
    for rows in row_blocks(len(coefficients), len(table)):
        logits = table @ coefficients[rows].T
        peak = logits.max(axis=0)
        logits -= peak
        # Most actions are far from the best, and exp is the slowest part of an epoch.
        near = logits.max(axis=1) > _NEGLIGIBLE_EXPONENT
        logits = np.maximum(logits[near], _NEGLIGIBLE_EXPONENT)
        result[rows] = -alpha * (peak + np.log(np.exp(logits, out=logits).sum(axis=0)))
    return result


@dataclass
class ValueIteration:
    """w ← least squares of the soft minimum of c(x, u) + β·wᵀKᵘφ(x) on φ(x), over the states x."""

    settings: ValueIterationSettings
    simulator: Simulator
    tensor: KoopmanTensor
    cost: QuadraticCost
    x: Array
    alive: Array  # False where the step from x terminated

    def __post_init__(self) -> None:
        gamma = self.settings.gamma
        self._discount = discount(gamma and gamma**self.simulator.dt, self.simulator.episode_steps)
        self._features = np.ascontiguousarray(self.tensor.state_dictionary(self.x))
        self._idle_cost = self.cost(self.x, np.zeros((len(self.x), self.simulator.action_size)))
        self._least_squares = RowSubsets(self._features, self.settings.lstsq_driver)
        self.weights = np.zeros(self._features.shape[1])
        self._myopic = self.policy()  # with w = 0, its Q is the cost alone

    def policy(self) -> ValuePolicy:
        settings = self.settings
        simulator = self.simulator
        tensor = self.tensor
        return ValuePolicy(
            simulator.state_size,
            simulator.low,
            simulator.high,
            Value(tensor.state_dictionary, self.weights),
            tensor.action_dictionary,  # type: ignore[arg-type]
            self._discount * np.tensordot(self.weights, tensor.K, 1),
            self.cost,
            settings.alpha,
            settings.num_actions,
            settings.refine_actions,
            self._discount * tensor.K,
        )

    def epoch(self, rows: Array) -> float:
        """One backup on these states. Returns the mean squared Bellman error that the weights had before it."""
        features = self._features[rows]
        backup = self.policy().backup
        coefficients = features @ self._myopic.gain
        coefficients[:, 0] = self._idle_cost[rows]
        coefficients[:, : backup.shape[1]] += self.alive[rows, None] * (features @ backup)
        targets = soft_minimum(coefficients, self._myopic.table, self.settings.alpha)
        error = float(np.mean((features @ self.weights - targets) ** 2))
        require_finite("the Bellman error", error)
        self.weights = self._least_squares.solve(rows, targets)
        require_finite("the value weights", self.weights)
        return error


@checkpointed
class PublishedSkvi(Learner):
    tensor: KoopmanTensor | None = None
    _x: Array  # the states of the identification
    _alive: Array
    _policy: StoredPolicy
    _epochs: int = 0
    _logged: int = 0

    unit = "epochs"

    def __init__(self, settings: ValueIterationSettings, simulator: Simulator, dictionary: Dictionary | None) -> None:
        size = agent_dictionaries(settings, simulator, dictionary)[0].size(simulator.state_size)
        if settings.batch_size < size:
            raise InputError(f"batch_size is {settings.batch_size}, fewer states than the value's {size} unknowns.")
        self._settings = settings
        self._simulator = simulator
        self._dictionary = dictionary
        self.total = settings.num_training_epochs + 1  # the logged episodes are the last piece

    @cached_property
    def _iteration(self) -> ValueIteration:
        assert self.tensor is not None and isinstance(self._policy, ValuePolicy)
        iteration = ValueIteration(
            self._settings, self._simulator, self.tensor, self._policy.cost, self._x, self._alive
        )
        iteration.weights = self._policy.value.weights
        return iteration

    def advance(self) -> Report:
        settings = self._settings
        if self.tensor is None:
            self.tensor, data = identify(settings, self._simulator, settings.seed, self._dictionary)
            cost = fitted_environment_cost(self._simulator, data)
            self.env_steps = len(data)
            warn_if_poor(cost)
            self._x = data.x
            self._alive = ~data.terminated
            self._iteration = ValueIteration(settings, self._simulator, self.tensor, cost, self._x, self._alive)
        if self.done < settings.num_training_epochs:
            return self._train()
        episodes, self._logged = log_episodes(
            self._simulator, self.policy(), settings.seed, self._logged, settings.total_timesteps
        )
        if self._logged == settings.total_timesteps:
            self.done += 1
        return Report(self._logged, episodes)

    def _train(self) -> Report:
        settings = self._settings
        iteration = self._iteration
        states = len(self._x)
        before = iteration.weights
        rng = stream(settings.seed, "epoch", self.done)
        error = iteration.epoch(np.sort(rng.choice(states, min(states, settings.batch_size), replace=False)))
        report = Report(self.done, losses={"bellman_error": error})
        if self.done and error <= settings.bellman_tolerance:
            iteration.weights = before
            self.done = settings.num_training_epochs
        else:
            self.done = self._epochs = self.done + 1
        self._policy = iteration.policy()
        return report

    def policy(self) -> ValuePolicy:
        return self._iteration.policy()

    def fitted_tensor(self) -> KoopmanTensor | None:
        return self.tensor

    def facts(self) -> dict[str, Any]:
        return {"epochs": self._epochs, "cost": self._iteration.cost.describe()}
