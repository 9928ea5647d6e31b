"""Learning in rounds: gather data, refit the tensor, and improve the policy inside it."""

from abc import abstractmethod
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, require_finite
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import discount
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.judging import Verdict, judge
from koopmanrl.learning.learner import Learner, Report
from koopmanrl.learning.pool import Pool
from koopmanrl.learning.settings import RoundSettings
from koopmanrl.learning.sources import Source
from koopmanrl.learning.world import ACCURATE, Act, World, hard_stops, state_units, within_reach
from koopmanrl.models.forecast import ForecastModel
from koopmanrl.models.model_choice import increment_scale
from koopmanrl.models.resting import Regulator
from koopmanrl.policies.base import Policy, box_units
from koopmanrl.policies.kinds import policy_from_state

_WORTHWHILE = 1e-5  # of the cost: a policy must gain this much to replace a simpler, earlier one
_SHORTEST, _LONGEST = 0.25, 8.0  # horizons, in episodes


def annealed(alpha: float, progress: float) -> float:
    """The temperature falls a hundredfold over the rounds."""
    return float(alpha * 0.01**progress)


class RoundLearner(Learner):
    """Keeps two policies: the latest iterate, which learning goes on from, and the best, which the user gets.

    An agent says how a policy starts, how it acts in the model, and how it improves there.
    """

    unit = "rounds"
    _checks = 1  # how often in a round the latest iterate is judged
    _latest: Policy
    _best: Policy
    _pool: Pool
    _units: Standardiser

    def __init__(self, settings: RoundSettings, source: Source, gamma: float | None, dtype: str = "float32") -> None:
        self._settings, self._source, self._dtype, self.total = settings, source, dtype, settings.num_rounds
        self._gamma = gamma
        self._world: World | None = None  # of the present data
        self._accurate = False
        self._facts: dict[str, Any] = {}

    @abstractmethod
    def _start(self, world: World, regulator: Regulator | None, rng: np.random.Generator) -> Policy:
        """The policy of the model's own regulator or, without one, a policy that has learnt nothing."""

    @abstractmethod
    def _imagined(self, world: World, policy: Policy) -> Act:
        """The deterministic policy inside the model."""

    @abstractmethod
    def _improve(self, world: World, rng: np.random.Generator, schedule: Array) -> dict[str, float]:
        """Advance `_latest` by an iteration for each point of `schedule`, which runs from 0 to 1 over all rounds."""

    def _go_on_from(self, policy: Policy) -> None:
        self._latest = policy

    def advance(self) -> Report:
        settings, number, steps_before = self._settings, self.done, self.env_steps
        rng, surprise = stream(settings.seed, "round", number), self._gather(number)
        world, new_units = self._refit(number)
        self._accurate = max(surprise, world.error, world.cost.error) < ACCURATE
        world.discount = self._discount(1 if self._accurate or number == self.total - 1 else number / (self.total - 1))
        if new_units:
            self._pool = Pool.at(world.starts)
        trials, verdicts = np.hstack([world.starts, self._pool.stuck]), dict[Policy, Verdict]()

        def cost_of(policy: Policy) -> float:
            if policy not in verdicts:
                verdicts[policy] = judge(world, self._imagined(world, policy), trials, self._gamma or 1.0)
            return verdicts[policy].cost

        # A new model may make a fresh start better than all that was learnt in the old one.
        candidates = [self._start(world, None, rng) if new_units else self._best]
        if (
            settings.linear_start
            and world.regulator
            and (new_units or (self.env_steps > steps_before and not self._accurate))
        ):
            candidates.append(self._start(world, world.regulator, rng))
        self._best = min(candidates, key=cost_of)
        if new_units or self._best is not candidates[0]:
            self._go_on_from(self._best)
            self._pool.follow(world.roll(self._imagined(world, self._best), world.starts, 100, rng).states, rng)
            self._pool.note(verdicts[self._best])

        before, losses = cost_of(self._best), {}
        schedule = (number + np.arange(settings.round_iterations) / settings.round_iterations) / self.total
        for part in np.array_split(schedule, min(self._checks, len(schedule))):
            losses = self._improve(world, rng, part)
            if cost_of(self._latest) < cost_of(self._best) - _WORTHWHILE * abs(before) or not settings.keep_best:
                self._best = self._latest
            self._pool.note(verdicts[self._latest])
        require_finite("the cost that the model predicts", cost_of(self._best))

        change = max(before - cost_of(self._best), abs(cost_of(self._latest) - before) / 10)
        converged = (
            number > 0 and (self._accurate or not self._source.counted) and change <= settings.tolerance * abs(before)
        )
        # Once it has converged, only the last round is left, whose small steps polish the policy.
        self.tensor, self.done = world.tensor, max(number + 1, converged * (self.total - 1))
        if self.done == self.total:
            self._source.review(world, self._imagined(world, self._best))
        undiscounted = judge(world, self._imagined(world, self._best), trials) if self._gamma else verdicts[self._best]
        predicted = {"predicted_cost": undiscounted.cost}
        self._facts = {"rounds": self._facts.get("rounds", 0) + 1, **predicted, **world.describe()}
        losses |= {"model_error": world.error, **predicted}
        # Steps only rise from row to row, so once the budget is spent the next row waits for the final policy.
        monitored = self.done == self.total or steps_before < self.env_steps < settings.total_timesteps
        episodes = self._source.monitor(self._best, self.env_steps) if monitored else []
        return Report(self.env_steps if self._source.counted else number, episodes, losses)

    def _discount(self, trust: float) -> float:
        """The automatic horizon grows as `trust` goes from 0 to 1: a short one is steadier, a long one less biased."""
        episodes = _SHORTEST * (_LONGEST / _SHORTEST) ** trust**3
        return discount(self._gamma, episodes * self._source.episode_steps)

    def _gather(self, number: int) -> float:
        """Add this round's data. Returns the error of the old model on it, relative to the increments."""
        surprise = 0.0
        if number == 0:
            self._data, self._starts = self._source.first_data()
        elif new := self._source.more_data(self._best, self.env_steps, number, self._accurate):
            assert self.tensor is not None
            seen = np.vstack([self._data.x_next, self._starts])
            beyond = (np.abs(new.x_next - (seen.max(axis=0) + seen.min(axis=0)) / 2) > np.ptp(seen, axis=0)).any()
            self._data, self._world = Transitions.join([self._data, new]), None
            predicted = self.tensor.predict(new.x, new.u).clip(*hard_stops(self._data)[0])
            errors = (predicted - new.x_next) / increment_scale(self._data)
            # Imagined states are kept near the data, so a model that the policy outruns is wrong however well it fits.
            surprise = np.inf if beyond else float(np.sqrt(np.mean(errors**2)))
        self.env_steps = len(self._data) if self._source.counted else 0
        return surprise

    def _refit(self, number: int) -> tuple[World, bool]:
        """The model, and whether its units are new. Policies are written in them, so they are kept while they suit."""
        if self._world is not None:
            return self._world, False
        settings, source = self._settings, self._source
        cost = source.cost(self._data)
        data = within_reach(cost, self._data, self._starts)
        units, new_units = state_units(cost, data, self._starts, settings.scale_states), number == 0
        if 0 < number <= self.total // 2:
            new_units = bool(((np.abs(self._units(units.centre)) > 1.5) | (units.scale > 3 * self._units.scale)).any())
        if new_units:
            self._units = units
        task = (self._starts, self._units, box_units(source.low, source.high), source.episode_steps)
        self._world = World(settings, data, cost, *task, self._gamma or max(self._discount(1), 0.9999), self._dtype)
        return self._world, new_units

    def policy(self) -> Policy:
        return self._source.deliver(self._best)

    def model(self) -> ForecastModel | None:
        return self._source.model(self.tensor) if self.tensor else None

    def facts(self) -> dict[str, Any]:
        return self._facts | self._source.facts()

    def state(self) -> State:
        return super().state() | {
            "source": self._source.state(),
            "data": vars(self._data),
            "starts": self._starts,
            "units": vars(self._units),
            "latest": self._latest.to_state(),
            "best": self._best.to_state(),
            "pool": vars(self._pool),
            "accurate": self._accurate,
            "facts": self._facts,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._source.restore(state["source"])
        self._data, self._units = Transitions(**state["data"]), Standardiser(**state["units"])
        self._go_on_from(policy_from_state(state["latest"]))
        self._best, self._pool = policy_from_state(state["best"]), Pool(**state["pool"])
        self._starts, self._accurate, self._facts = state["starts"], state["accurate"], state["facts"]
