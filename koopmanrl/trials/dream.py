"""The imagined environment of a round of trials, in scaled units and float32."""

from functools import cache
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.world import Act
from koopmanrl.models.dynamics import Dynamics, Tape
from koopmanrl.models.model import Model
from koopmanrl.models.region import trusted_box
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Passes
from koopmanrl.tasks.cost import PathCost
from koopmanrl.trials.payoff import Payoff, Prices

DTYPE = np.dtype(np.float32)
NEGLIGIBLE = 1e-6  # a smaller chance is none: its powers would be denormal numbers, which are slow
_MARGIN = 0.1  # of the data's range: how far beyond it imagined states may go
_FAMILIAR = 0.9  # this share of the data is trusted fully
_LEVERAGE_ROWS, _LEVERAGE_PENALTY = 4000, 1e-4
_CAUTION = 0.25  # the odds against a step, for each unit of the median error and of leverage beyond the familiar
_WARINESS = 0.3  # the trust that a certain blunder loses
_SURE = 16  # a logit
_CHUNK = 20  # steps that are imagined between looks at whether any episode goes on


class Outcome(NamedTuple):
    """Of each step of a tape: (steps, batch)."""

    costs: Array  # with the expected cost of an ending
    survival: Array  # the chance that the episode goes on
    trust: Array  # the chance that the model is right about the step


class Doubts(NamedTuple):
    median_error: float  # of the model on new data, relative to a step
    blunders: Network | None  # of (z, a): the logit of a wild miss


class Dream:
    """A policy that is improved in a model finds its errors, and they lie where there is no data.

    So a step from unfamiliar features is believed only in part, the less the more the model is in doubt, and so is one
    where the model blunders. What is not believed goes on as the data did on average.
    """

    def __init__(
        self,
        model: Model,
        doubts: Doubts,
        payoff: Payoff,
        prices: Prices,
        given: PathCost | None,
        data: Transitions,
        units: tuple[Standardiser, Standardiser],
        starts: Array,
        episode_steps: int,
    ) -> None:
        """`data` and the rows `starts` are scaled already. A `given` cost takes the place of the payoff's."""
        self.data, self.starts, self.episode_steps, self.prices = data, starts.astype(DTYPE), episode_steps, prices
        self.model, (self.states, self.actions) = model, units
        self.n, self.m, self._doubts, self._given = data.x.shape[1], data.u.shape[1], doubts, given
        seen = np.vstack([data.x, data.x_next, starts])
        self.dynamics = Dynamics(model, *units, trusted_box(seen, _MARGIN), DTYPE)
        self._cost, self._ending, self._blunders = (
            cache(lambda steps, batch, network=network: Passes(network.weights, steps, batch))
            for network in (payoff.cost, payoff.ending, doubts.blunders)
        )
        self._rate, self._hazard = float(data.cost.mean()), float(data.terminated.mean())

        features = self.dynamics.phi(np.ascontiguousarray(data.thinned(_LEVERAGE_ROWS).x.T)).astype(np.float64)
        gram = features @ features.T
        gram += _LEVERAGE_PENALTY * gram.diagonal().mean() * np.eye(len(gram))
        whitening = np.linalg.inv(np.linalg.cholesky(gram))
        familiar = np.quantile(np.square(whitening @ features).sum(axis=0), _FAMILIAR)
        self._whitening = (whitening / np.sqrt(familiar)).astype(DTYPE)

    def usual_cost(self, steps: float, discount: float = 1.0) -> float:
        """Of so many more steps, at the data's mean cost and rate of terminations."""
        factor = discount * (1 - self._hazard)
        return self._rate * (steps if factor == 1 else (1 - factor**steps) / (1 - factor))

    def cost_bounds(self, discount: float) -> tuple[float, float]:
        """The least and the greatest cost-to-go, were every step to cost as some step of the data did."""
        ordinary = self.data.cost[~self.data.terminated] if self._hazard < 1 else self.data.cost
        bounds = np.array([ordinary.min(), ordinary.max()]) / (1 - discount)
        if (ending := self.prices.ending) is not None:
            bounds = np.r_[bounds, bounds + ending, ending]
        return float(bounds.min()), float(bounds.max())

    def roll(self, tape: Tape, act: Act, rng: np.random.Generator, copies: int = 1) -> Outcome:
        """Fill the tape from its first states. The batch's `copies` equal parts meet the same noise."""
        self.dynamics.draw_noise(tape, rng, copies)
        for t in range(len(tape.actions)):
            act(tape.states[t], tape.actions[t], t)
            self.dynamics.step(tape, t)
        shape, prices = (len(tape.actions), tape.actions.shape[2]), self.prices
        if self._given:
            costs = self._given(np.concatenate([tape.states[:-1], tape.actions], axis=1), False)[0]
        else:
            np.concatenate([tape.states[:-1], tape.actions, tape.states[1:]], axis=1, out=self._cost(*shape).inputs)
            costs = prices.centre + prices.scale * self._cost(*shape).forward()[:, 0]
        survival = np.ones_like(costs)
        if prices.ending is not None:
            self._ending(*shape).inputs[:] = tape.states[1:]
            survival /= 1 + np.exp(self._ending(*shape).forward()[:, 0].clip(-_SURE, _SURE))
            costs += (1 - survival) * prices.ending
        whitened = self._whitening @ tape.phi
        leverage = np.einsum("tib,tib->tb", whitened, whitened)
        trust = 1 / (1 + _CAUTION * self._doubts.median_error * np.maximum(leverage - 1, 0))
        if self._doubts.blunders:
            np.concatenate([tape.states[:-1], tape.actions], axis=1, out=self._blunders(*shape).inputs)
            trust *= 1 - _WARINESS / (1 + np.exp(-self._blunders(*shape).forward()[:, 0].clip(-_SURE, _SURE)))
        return Outcome(costs, survival, trust)

    def slopes(
        self, tape: Tape, outcome: Outcome, share: Array, to_go: Array, arriving: bool = False
    ) -> tuple[Array, Array]:
        """Of Σ share·(cost + survival·to_go), in the states (steps + 1, n, batch) and the actions of the last `roll`.

        These are the direct slopes, without what passes through the dynamics. With `arriving`, a state has only
        the slope of the step that arrives at it.
        """
        n, m, d_states = self.n, self.m, np.zeros_like(tape.states)
        if self._given:
            direct = self._given(np.concatenate([tape.states[:-1], tape.actions], axis=1), True)[1] * share[:, None]
        else:
            direct = self._cost(*share.shape).backward((share * self.prices.scale)[:, None])
            d_states[1:] = direct[:, n + m :]
        if not arriving:
            d_states[:-1] += direct[:, :n]
        if (ending := self.prices.ending) is not None:
            d_logit = share * outcome.survival * (1 - outcome.survival) * (ending - to_go)
            d_states[1:] += self._ending(*share.shape).backward(d_logit[:, None])
        return d_states, np.ascontiguousarray(direct[:, n : n + m])

    def episode_costs(
        self, act: Act, z: Array, horizon: int, rng: np.random.Generator, copies: int = 1, steps: int | None = None
    ) -> Array:
        """Of an episode, or its first `steps`, from each of z (n, batch).

        Beyond about `horizon` steps, the second half of what was imagined is extended. The cost is the greater of
        that with doubt and that without, or the unknown would be a way out of every poor state.
        """
        left = steps = min(steps or self.episode_steps, self.episode_steps)
        tape = Tape(self.dynamics, min(_CHUNK, self.episode_steps), z.shape[1], keep=True, backward=False)
        tape.states[-1] = z
        total, alive = np.zeros((2, z.shape[1])), np.ones((2, z.shape[1]))
        marks = [(total, alive)]
        while left > 0 and steps - left < max(horizon, 2 * _CHUNK) and alive[0].max() > NEGLIGIBLE:
            tape.states[0] = tape.states[-1]
            costs, survival, trust = (part[:left] for part in self.roll(tape, act, rng, copies))
            usual = np.array([self.usual_cost(left - 1 - t) for t in range(len(costs))])[:, None, None]
            costs, survival, trust = costs[:, None], survival[:, None], np.stack([trust, np.ones_like(trust)], axis=1)
            reached = np.concatenate([alive[None], survival * trust]).cumprod(axis=0)
            total = total + (reached[:-1] * (costs + survival * (1 - trust) * usual)).sum(axis=0)
            alive, left = reached[-1], left - len(costs)
            marks.append((total, alive))
        middle = (len(marks) - 1) // 2
        repeats = left / ((len(marks) - 1 - middle) * _CHUNK)
        factor = (alive / (marks[middle][1] + 1e-300)).clip(max=1 - 1e-9)
        total = total + (total - marks[middle][0]) * factor * (1 - factor**repeats) / (1 - factor)
        return np.asarray(np.nan_to_num(total.max(axis=0), nan=np.inf, posinf=np.inf))
