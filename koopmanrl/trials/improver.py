"""What the two agents share when they improve a policy of learnt features: rollouts, and the value's returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.core.storage import State
from koopmanrl.learning.world import Act
from koopmanrl.models.dynamics import Tape
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Passes
from koopmanrl.trials.dream import DTYPE, NEGLIGIBLE, Dream, Outcome
from koopmanrl.trials.value import HIDDEN, LearntValue

STEPS, BATCH = 16, 64  # of a rollout
LAMBDA = 0.95
_RATE, _LAST_RATE = 3e-3, 0.2  # of the networks, and its share at the end of the run
_DEVIATIONS = (0.4, 0.1)  # of the policy's noise before the squashing, at the start and the end of the run
_FROM_STARTS = 4  # rollouts of a batch. The others begin at states of the data...
_GOING_ON = 0.3  # ...or, with this chance, where they last ended, which the value would otherwise never be fitted on


def deviation(progress: float) -> float:
    return float(_DEVIATIONS[0] * (_DEVIATIONS[1] / _DEVIATIONS[0]) ** progress)


@dataclass(frozen=True)
class Rollout:
    """Each array is by step, and batch last."""

    tape: Tape
    outcome: Outcome
    unsquashed: Array  # the policy's outputs, without their noise
    value_slopes: Array
    carried: Array  # the factor on what follows a step: the discount, the survival and the trust
    to_go: Array  # what follows a step if it is survived, discounted


class Improver(ABC):
    def __init__(self, n: int, m: int, rng: np.random.Generator) -> None:
        self.actor, self.value = Network(n, HIDDEN, m, rng), LearntValue(n, STEPS, BATCH, rng)
        self._passes = Passes(self.actor.weights, STEPS, BATCH)

    @abstractmethod
    def _improve_actor(self, dream: Dream, rollout: Rollout, update: int, rate: float) -> None:
        """`_passes` holds the actor's forward pass of this rollout."""

    def improve(
        self, dream: Dream, chances: Array, discount: float, updates: int, progress: float, rng: np.random.Generator
    ) -> None:
        """`chances` says how often each state of the data begins a rollout, and `progress` runs from 0 to 1."""
        tape, value = Tape(dream.dynamics, STEPS, BATCH, keep=True), self.value
        usual, bounds = dream.usual_cost(np.inf, discount), dream.cost_bounds(discount)
        if not value.scale:
            value.centre, value.scale = usual, (dream.prices.scale or abs(usual) or 1.0) / (1 - discount) ** 0.5
        rate, going_on = _RATE * (1 - (1 - _LAST_RATE) * progress), np.zeros(BATCH, bool)
        unsquashed, noise = np.empty_like(tape.actions), np.empty_like(tape.actions)

        def act(z: Array, a: Array, t: int) -> None:
            self._passes.inputs[t] = z
            unsquashed[t] = self._passes.forward(slice(t, t + 1))
            np.tanh(unsquashed[t] + noise[t], out=a)

        for update, rows in enumerate(rng.choice(len(chances), (updates, BATCH), p=chances)):
            z = dream.data.x[rows]
            z[:_FROM_STARTS] = dream.starts[rng.integers(len(dream.starts), size=_FROM_STARTS)]
            tape.states[0] = np.where(going_on, tape.states[-1], z.T)
            noise[:] = deviation(progress) * rng.standard_normal(noise.shape, DTYPE)
            outcome = dream.roll(tape, act, rng)
            values, slopes = value(tape.states)
            returns, to_go = _returns(outcome, values.clip(*bounds), usual, discount)
            believed = outcome.survival * outcome.trust
            self._improve_actor(
                dream, Rollout(tape, outcome, unsquashed, slopes, discount * believed, to_go), update, rate
            )
            reached = chained(believed)
            value.learn(values, returns, reached[:-1], rate)
            going_on = rng.random(BATCH) < _GOING_ON * reached[-1]
        require_finite("the policy or its value", *self.actor.weights, *value.network.weights)

    def imagined(self) -> Act:
        """The deterministic policy."""

        def act(z: Array, a: Array, _: int) -> None:
            np.tanh(self.actor(z.T).T, out=a)

        return act

    def state(self) -> State:
        return {"actor": self.actor.state(), "value": self.value.state()}

    def restore(self, state: State) -> None:
        self.actor.restore(state["actor"])
        self.value.restore(state["value"])


def chained(factors: Array) -> Array:
    """(steps + 1, batch): 1, and then the products of the factors so far."""
    products = np.vstack([np.ones_like(factors[0]), factors]).cumprod(axis=0, dtype=np.float64)
    return np.where(products > NEGLIGIBLE, products, 0).astype(DTYPE)


def _returns(outcome: Outcome, values: Array, usual: float, discount: float) -> tuple[Array, Array]:
    """The λ-return from each step, and what follows the step if it is survived."""
    costs, survival, trust = outcome
    returns, to_go, following = np.empty_like(costs), np.empty_like(costs), values[-1]
    unknown = np.maximum(values[1:], usual)  # or the unknown would be a way out of every bad state
    known, weight = discount * (trust * (1 - LAMBDA) * values[1:] + (1 - trust) * unknown), discount * LAMBDA * trust
    for t in reversed(range(len(costs))):
        to_go[t] = known[t] + weight[t] * following
        following = returns[t] = costs[t] + survival[t] * to_go[t]
    return returns, to_go
