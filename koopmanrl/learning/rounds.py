"""Learning in rounds: gather data, refit the model, improve the policy inside it, and choose."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, require_finite, root_mean_square
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import discount
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.learning.judging import Verdict, judge
from koopmanrl.learning.learner import Learner, Report
from koopmanrl.learning.pool import Pool
from koopmanrl.learning.settings import RoundSettings
from koopmanrl.learning.sources import Source
from koopmanrl.learning.units import state_units
from koopmanrl.learning.value_fit import return_steps
from koopmanrl.learning.world import Act, World
from koopmanrl.models.fitting import with_noise
from koopmanrl.models.held_out import ACCURATE
from koopmanrl.models.model import Model
from koopmanrl.models.region import walls
from koopmanrl.models.resting import Regulator
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state

Judge = Callable[[Policy], Verdict]

_COOLING = 0.01  # the last temperature over the first
_RESTLESS = 30  # an iterate that moves the cost by so many tolerances, for better or worse, has not converged
# The automatic horizon, in episodes, grows late in the run or once the model is accurate. A short one is steadier,
# and a long one less biased.
_SHORTEST, _LONGEST, _LATENESS = 0.25, 8.0, 3
_REGULATOR_DISCOUNT = 0.9999  # the least, where the discount is automatic


def annealed(alpha: float, progress: float) -> float:
    return float(alpha * _COOLING**progress)


def _outruns(new: Transitions, seen: Array) -> bool:
    """Imagined states are kept near those seen, so a model that the policy outruns is wrong however well it fits."""
    middle = (seen.max(axis=0) + seen.min(axis=0)) / 2
    return bool((np.abs(new.x_next - middle) > np.ptp(seen, axis=0)).any())


class RoundLearner(Learner):
    """Keeps two policies: the latest iterate, which learning goes on from, and the best, which the user gets.

    An agent says how a policy starts, how it acts in the model, and how it improves there.
    """

    unit = "rounds"
    _checks = 1  # how often in a round the latest iterate is judged
    _latest: Policy
    _best: Policy
    _pool: Pool
    _units: Standardiser  # of the states. Policies are written in them, so the first round's are kept.

    def __init__(self, settings: RoundSettings, source: Source, gamma: float | None, dtype: str = "float32") -> None:
        self._settings, self._source, self._gamma, self._dtype = settings, source, gamma, dtype
        self.total = settings.num_rounds
        self._model: Model | None = None
        self._world: World | None = None
        self._accurate = False
        self._facts: dict[str, Any] = {}
        self._earlier: State = {}  # the state of an earlier run's learner, if this one can go on from it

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

    def _review(self, world: World) -> None:
        """Warn of whatever makes the final policy doubtful."""
        self._source.review(world, self._imagined(world, self._best))

    def advance(self) -> Report:
        settings, number, last_round = self._settings, self.done, self.total - 1
        rng, steps_before = stream(settings.seed, "round", number), self.env_steps

        surprise = self._gather(number)
        new_data = number == 0 or self.env_steps > steps_before
        world = self._refit(new_data)
        self._source.vet_model(world, self.env_steps, number)
        self._accurate = max(surprise, world.model.error or 0.0, world.task.cost.error) < ACCURATE
        world.discount = self._discount(1 if self._accurate or number == last_round else number / last_round)

        @cache
        def verdict(policy: Policy) -> Verdict:
            return judge(world, self._imagined(world, policy), world.starts, self._gamma or 1.0)

        if number == 0 or (new_data and not self._accurate):
            self._consider_a_fresh_start(world, verdict, rng)
        before = verdict(self._best).cost
        losses = self._improve_and_choose(world, verdict, rng)
        require_finite("the cost that the model predicts", verdict(self._best).cost)

        change = max(before - verdict(self._best).cost, abs(verdict(self._latest).cost - before) / _RESTLESS)
        model_is_final = self._accurate or not self._source.counted
        converged = number > 0 and model_is_final and change <= settings.tolerance * abs(before)
        if converged:
            self._source.vet_result(world, self._imagined(world, self._best), self.env_steps)
        # Once it has converged, only the last round is left, whose small steps polish the policy.
        self.done = last_round if converged and number < last_round else number + 1
        if self.done == self.total:
            self._review(world)

        whole = judge(world, self._imagined(world, self._best), world.starts) if self._gamma else verdict(self._best)
        self._facts = {
            "rounds": self._facts.get("rounds", 0) + 1,
            "predicted_cost": whole.cost,
            **self._describe(world),
        }
        # Steps only rise from row to row, so once the budget is spent the next row waits for the final policy.
        monitored = self.done == self.total or steps_before < self.env_steps < settings.total_timesteps
        episodes = self._source.monitor(self._best, self.env_steps, self.done == self.total) if monitored else []
        losses |= {"model_error": world.model.error or 0.0, "predicted_cost": whole.cost}
        return Report(self.env_steps if self._source.counted else number, episodes, losses)

    def _consider_a_fresh_start(self, world: World, verdict: Judge, rng: np.random.Generator) -> None:
        """In a new model it may be better than all that was learnt in the old one."""
        if first := self.done == 0:
            self._pool = Pool.at(world.starts)
        candidates = [self._start(world, None, rng) if first and not self._earlier else self._best]
        if self._settings.linear_start and world.regulator:
            candidates.append(self._start(world, world.regulator, rng))
        self._best = min(candidates, key=lambda policy: verdict(policy).cost)
        if first or self._best is not candidates[0]:
            self._go_on_from(self._best)
            paths = world.roll(
                self._imagined(world, self._best), world.starts, return_steps(self._settings, world), rng
            )
            self._pool.follow(paths.states, rng)
            self._pool.note(verdict(self._best))

    def _improve_and_choose(self, world: World, verdict: Judge, rng: np.random.Generator) -> dict[str, float]:
        iterations = self._settings.round_iterations
        schedule = (self.done + np.arange(iterations) / iterations) / self.total
        for part in np.array_split(schedule, min(self._checks, iterations)):
            losses = self._improve(world, rng, part)
            if verdict(self._latest).cost < verdict(self._best).cost or not self._settings.keep_best:
                self._best = self._latest
            self._pool.note(verdict(self._latest))
        return losses

    def _discount(self, trust: float) -> float:
        """`trust` runs from 0 to 1."""
        episodes = _SHORTEST * (_LONGEST / _SHORTEST) ** trust**_LATENESS
        return discount(self._gamma, episodes * self._source.episode_steps)

    def _gather(self, number: int) -> float:
        """Add this round's data. Returns the error of the old model on it, relative to a step."""
        surprise = 0.0
        if number == 0:
            self._data, self._starts = self._source.first_data()
            self._inherit()
        elif new := self._source.more_data(self._best, self.env_steps, number, self._accurate):
            old, self._data = self._data, Transitions.join([self._data, new])
            surprise = np.inf if _outruns(new, np.vstack([old.x_next, self._starts])) else self._error_on(new)
        self.env_steps = self._source.steps(self._data)
        return surprise

    def _inherit(self) -> None:
        heritage = self._source.heritage
        if heritage and heritage.same_cost and "units" in heritage.learner and self._source.received(heritage.policy):
            state = self._earlier = heritage.learner
            self._units, self._best = Standardiser(**state["units"]), policy_from_state(state["best"])
            if "model" in state:
                self._model = Model.from_state(state["model"] | {"tensor": state["tensor"]})

    def _error_on(self, new: Transitions) -> float:
        assert self._model is not None
        misses = self._model.step(new.x, new.u).clip(*walls(self._data.x_next)) - new.x_next
        step = root_mean_square(self._data.x_next - self._data.x)
        return float(root_mean_square((misses / np.where(step > 0, step, 1.0)).ravel()))

    def _refit(self, new_data: bool) -> World:
        if self._world is not None and not new_data:
            return self._world
        task = self._source.task(self._data, self._starts)
        data = self._source.relevant(self._data, task)
        if self._model is None and not self._earlier:
            self._units = state_units(task, data, self._settings.scale_states)
        if new_data:
            self._model = self._source.fit(data, self._units, self._model)
        assert self._model is not None
        self.tensor = self._model.tensor
        gamma = self._gamma or max(self._discount(1), _REGULATOR_DISCOUNT)
        self._world = World(self._model, task, data, self._units, gamma, self._dtype)
        return self._world

    def _describe(self, world: World) -> dict[str, Any]:
        model = world.model
        about = {"dictionary": model.dictionaries, "relative_error": model.error, "noisy": self._source.noisy(model)}
        return {"model": about, "cost": world.task.cost.describe()}

    def policy(self) -> Policy:
        return self._source.deliver(self._best)

    def runners_up(self) -> list[Policy]:
        return [policy] if (policy := self._source.best_monitored) else []

    def model(self) -> Model | None:
        return self._model and self._source.stored(self._model)

    def predicted_cost(self, policy: Policy) -> float | None:
        world, inner = self._world, self._source.received(policy)
        if world is None or inner is None:
            return None

        def act(z: Array, a: Array, _: int) -> None:
            a[:] = world.actions(inner.action(world.states.undo(z.T), None)).T

        return judge(world, act, world.starts).cost

    def seen_data(self) -> Transitions | None:
        return self._data if self._source.counted else None

    def facts(self) -> dict[str, Any]:
        return self._facts | self._source.facts()

    def state(self) -> State:
        assert self._model is not None
        return super().state() | {
            "source": self._source.state(),
            "model": self._model.to_state() | {"tensor": None},  # every learner stores its tensor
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
        self._best, self._pool = policy_from_state(state["best"]), Pool(state["pool"]["recent"], state["pool"]["dear"])
        self._starts, self._accurate, self._facts = state["starts"], state["accurate"], state["facts"]
        if "model" in state:
            self._model = Model.from_state(state["model"] | {"tensor": state["tensor"]})
        else:  # release 0.1.0 kept only the tensor, and what it knew of a log
            known = {"history": 1, "state_names": (), "action_names": (), "dt": None} | state["source"]
            known |= {"tensor": state["tensor"], "error": self._facts["model"]["relative_error"]}
            self._model = with_noise(Model.from_state(known), self._data)
