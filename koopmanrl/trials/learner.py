"""Rounds of refitting, improving two kinds of policy in the model, and trying the more promising one for real."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor import Dictionary, Monomials
from koopmanrl.koopman_tensor.dictionaries.learnt import features_of
from koopmanrl.learning.heritage import INHERITED, Heritage
from koopmanrl.learning.identification import is_small
from koopmanrl.learning.learner import Learner, Report
from koopmanrl.learning.outgrowing import shows_no_goal
from koopmanrl.learning.settings import RoundSettings
from koopmanrl.learning.world import Act
from koopmanrl.models.constraints import nudged_off_constraints
from koopmanrl.models.directions import Directions
from koopmanrl.models.learnt import of_one_step
from koopmanrl.models.model import Model
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.environment_cost import OFFERED, offered_function
from koopmanrl.trials import experience as rows
from koopmanrl.trials.blunders import Blunders
from koopmanrl.trials.contest import Contest, Record, fair_cost
from koopmanrl.trials.dream import DTYPE, Doubts, Dream
from koopmanrl.trials.gathering import Experience
from koopmanrl.trials.improver import Improver, deviation
from koopmanrl.trials.linear_search import LONG_HORIZON, LinearSearch
from koopmanrl.trials.modelling import Modeller, device, steadiest
from koopmanrl.trials.payoff import Payoff
from koopmanrl.trials.plan import PLAN
from koopmanrl.trials.trying import Trial, path_steps, race_limits

NewImprover = Callable[[int, int, np.random.Generator], Improver]
NETWORK, LINEAR = "network", "linear"
_AS_GIVEN = {"form": "as given", "relative_error": 0.0}


class TrialLearner(Learner):
    def __init__(
        self, settings: RoundSettings, experience: Experience, dictionary: Dictionary | None, improver: NewImprover
    ) -> None:
        self._settings, self._experience, self._simulator = settings, experience, experience.simulator
        self._dictionary, self._new_improver = dictionary, improver
        self._actions = Standardiser.of_box(self._simulator.low, self._simulator.high)
        self.total, self._contest = settings.total_timesteps, Contest()
        self._known: State = {"rounds": 0, "fitted": 0, "linear_picked": 0.0, "searched": False}
        self._facts: dict[str, Any] = {}
        self._stride = 1
        self.incumbent: Policy | None = None  # from an earlier stage: it gets the first trial
        self.heritage: Heritage | None = None

    def _set_up(self, directions: Directions, stride: int) -> None:
        self._directions, self._stride = directions, stride
        data, rng = directions.of(self._experience.data), stream(self._settings.seed, "networks")
        n, m = data.x.shape[1], data.u.shape[1]
        self._modeller, self._payoff = Modeller(self._settings, self._dictionary, n, m, rng), Payoff(n, m, rng)
        self._improver, self._blunders = self._new_improver(n, m, rng), Blunders(n, m, rng)
        units = Standardiser(directions(self._experience.starts).mean(axis=0), rows.units_of(data).scale)
        self._linear = LinearSearch(units, m)

    def _begin(self, rng: np.random.Generator) -> None:
        experience, simulator = self._experience, self._simulator
        heritage = self.heritage
        if self.incumbent is not None:
            self._try_first(self.incumbent, "earlier", rng)
        if heritage is not None:
            self._crown(heritage, rng)
            if "modeller" in heritage.learner:
                return self._go_on_from(heritage)
        experience.wander(
            max(experience.used + PLAN.round_steps[0], round(PLAN.wandering * self.total)), PLAN.cut_steps, rng
        )
        directions = Directions()
        if not is_small(simulator.state_size, simulator.action_size) and self._dictionary is None:
            directions = Directions.leading(experience.data, PLAN.lost, PLAN.most_directions)
            if directions.describe()["directions"] > simulator.state_size / 2 <= PLAN.most_directions / 2:
                directions = Directions()  # they would save little, and mix states that mean different things
        self._set_up(directions, rows.stride_for(directions.of(experience.data), simulator.episode_steps))

    def _try_first(self, policy: Policy, kind: str, rng: np.random.Generator) -> None:
        trial = Trial(self._experience, policy, PLAN.noise[1], 1, rng)
        trial.run(self._simulator.episode_steps)
        trial.enter(self._contest, kind, lambda record: float(record.costs.mean()))

    def _crown(self, heritage: Heritage, rng: np.random.Generator) -> None:
        """The earlier run's policy keeps the record of its trial, if that was of the same task."""
        earlier, state = Contest(), heritage.learner
        same_task = heritage.same_cost and heritage.episode_steps == self._simulator.episode_steps
        if same_task and "modeller" in state and "succession" not in state:
            earlier.restore(state["contest"])
        if earlier.champion is None:
            return self._try_first(heritage.policy, INHERITED, rng)
        about = earlier.about | {"kind": INHERITED, "at_step": 0}
        self._contest.challenge(heritage.policy, earlier.cost, about, earlier.record)

    def _go_on_from(self, heritage: Heritage) -> None:
        """For another cost, only what was learnt of the dynamics is kept, and the rest is learnt from all rows."""
        state = heritage.learner
        self._set_up(Directions(**state["directions"]), state["stride"])
        for name in _LEARNT if heritage.same_cost else _OF_THE_DYNAMICS:
            getattr(self, f"_{name}").restore(copy.deepcopy(state[name]))
        self._known["linear_picked"] = self._experience.used / self._experience.whole
        if heritage.same_cost:
            self._known |= {name: state["known"][name] for name in ("fitted", "searched")}

    def advance(self) -> Report:
        experience, known = self._experience, self._known
        rng = stream(self._settings.seed, "trial", known["rounds"])
        if known["rounds"] == 0:
            self._begin(rng)
        used, progress = experience.used, experience.used / experience.whole
        work = (used - known["fitted"]) * max(1.0, PLAN.least_work / experience.whole)
        # A goal that was reached once by chance is too faint a trail to follow.
        searching = shows_no_goal(experience.data, PLAN.endings if progress < 0.5 else 1)
        offered = offered_function(self._simulator, experience.data)
        given = offered if self._directions.matrix is None else None
        model, dream, chances = self._refit(searching, given, rng)
        contenders = self._improve(dream, chances, self._settings.trial_updates * work, progress, rng)

        def imagined(kind: str, starts: Array, steps: int | None = None) -> Array:
            z = np.ascontiguousarray(starts.T, DTYPE)
            return dream.episode_costs(contenders[kind][1], z, LONG_HORIZON, stream(0, "judging"), steps=steps)

        predicted = {kind: imagined(kind, dream.starts[-PLAN.judged_starts :]) for kind in contenders}

        def estimate(kind: str, record: Record) -> float:
            starts = dream.states(self._directions(record.starts))
            return fair_cost(record.costs, lambda: imagined(kind, starts), predicted[kind])

        # What an earlier model took for the luck of the champion's starts may have been its own mistake.
        if self._contest.record and not searching:
            self._contest.cost = estimate(NETWORK, self._contest.record)
        kind = self._contest.pick({kind: float(costs.mean()) for kind, costs in predicted.items()}, progress)
        self._latest = contenders[kind][0]

        noise = PLAN.noise[0] * (PLAN.noise[1] / PLAN.noise[0]) ** progress
        if searching:
            noise = PLAN.noise[0]
        elif known["rounds"] % 2:
            noise *= PLAN.quiet
        trial = Trial(experience, self._latest, noise, self._stride, rng)
        trial.run(path_steps(experience, progress, searching), race_limits(experience, self._contest, progress))
        cost = trial.enter(self._contest, kind, partial(estimate, kind))
        if cost is None and (cut := trial.longest_paths()):  # they still show how far the promise can be believed
            steps = len(cut) // int(cut.first.sum())
            promised = imagined(kind, dream.states(self._directions(cut.x[cut.first])), max(1, steps // self._stride))
            missed = cut.cost.mean() - promised.mean() / steps
            cost = float(predicted[kind].mean() + missed * self._simulator.episode_steps)
        if cost is not None and not searching:
            self._contest.note(kind, cost - float(predicted[kind].mean()), progress)

        known.update(rounds=known["rounds"] + 1, fitted=used)
        if kind == LINEAR:
            known["linear_picked"] = progress
        if self._contest.champion in (None, self._latest):
            self._facts["predicted_cost"] = float(predicted[kind].mean())
        self._describe(model, used)
        form = {"form": "learnt", "relative_error": dream.prices.error}
        self._facts["cost"] = {"source": OFFERED if offered else "rewards", **(_AS_GIVEN if given else form)}
        # What is left may be too little for a whole episode, and then nothing more could be chosen.
        over = self._contest.champion is not None and experience.left < self._contest.about["episode_steps"]
        self.env_steps = experience.spent
        self.done = self.total if over else min(self.env_steps, self.total)
        losses = {"model_error": self._facts["model"]["relative_error"], "predicted_cost": predicted[kind].mean()}
        return Report(self.env_steps, trial.episodes, losses)

    def _refit(self, exploring: bool, cost: Cost | None, rng: np.random.Generator) -> tuple[Model, Dream, Array]:
        experience, stride = self._experience, self._stride
        single = self._directions.of(experience.data)
        if exploring:
            self._modeller.expect_new_ground()
        data = rows.strided(rows.priced_by_novelty(single) if exploring else single, stride)
        new = max(1, len(data) - len(rows.strided(single[: self._known["fitted"]], stride)))
        units, chances = (rows.units_of(single), self._actions), rows.chances(len(data), new)
        scaled = nudged_off_constraints(rows.in_units(data, *units), rng)
        model = self._modeller.fit(data, scaled, rows.steadiness(single, stride, self._actions), *units, rng)
        self.tensor = self._directions.tensor(model.tensor if stride == 1 else of_one_step(model.tensor, single))
        if self._known["searched"] and not exploring:  # every row has a new price
            new = len(data)
        self._known["searched"] = exploring
        prices = self._payoff.fit(scaled, chances, new, rng, device(self._settings))
        doubts = Doubts(self._modeller.doubt, self._blunders.fit(model, data, scaled, new, rng, device(self._settings)))
        per_stride = Standardiser(np.zeros(()), np.array(1 / stride))
        given = cost.on_paths(*units, per_stride, DTYPE) if cost and not exploring else None
        starts, steps = units[0](self._directions(experience.starts)), max(1, self._simulator.episode_steps // stride)
        dream = Dream(model, doubts, self._payoff, prices, given, scaled, units, starts, steps)
        return model, dream, chances

    def _improve(
        self, dream: Dream, chances: Array, updates: float, progress: float, rng: np.random.Generator
    ) -> dict[str, tuple[Policy, Act]]:
        """Each kind of policy, as its user meets it and as it acts in the model."""
        improver, linear, simulator = self._improver, self._linear, self._simulator
        ending = int(dream.data.terminated.any())
        horizon = max(PLAN.horizon[ending] * simulator.episode_steps, PLAN.shortest_horizon)
        discount = min(vars(self._settings)["gamma"] or 1 - 1 / horizon, 1 - 0.1 / horizon) ** self._stride
        improver.improve(dream, chances, discount, max(1, round(updates)), progress, rng)

        def policy(dictionary: Dictionary, weights: Array, value: Value | None = None) -> Policy:
            value = value and replace(value, dictionary=self._directions.dictionary(value.dictionary))
            law = (self._directions.dictionary(dictionary), weights.astype(np.float64), deviation(progress))
            return FeaturePolicy(simulator.state_size, simulator.low, simulator.high, value, *law)

        features, value = features_of(improver.actor, dream.states), improver.value.stored(dream.states)
        contenders = {NETWORK: (policy(features, improver.actor.weights.last, value), improver.imagined())}
        if self._settings.linear_start and not self._known["searched"]:
            generations = PLAN.generations[ending] * updates
            if progress - self._known["linear_picked"] < PLAN.patience:
                linear.consider_regulators(dream, rng)
            else:
                generations /= 5
            linear.search(dream, max(1, round(generations)), rng)
            contenders[LINEAR] = (policy(Monomials(1, **vars(linear.units)), linear.law), linear.imagined(dream))
        return contenders

    def _describe(self, model: Model, fitted: int) -> None:
        data = rows.strided(self._directions.of(self._experience.data), self._stride)
        old = len(rows.strided(self._experience.data[:fitted], self._stride)) % len(data)
        steady = rows.steadiness(self._experience.data, self._stride, self._actions)
        error = self._modeller.check(model, steadiest(data[old:], steady[old:]), data)
        about = {"dictionary": model.dictionaries, "relative_error": error, "median_error": self._modeller.doubt}
        about |= {"noisy": self._simulator.draws_noise, "stride": self._stride, **self._directions.describe()}
        self._facts |= {"rounds": self._known["rounds"], "model": about}
        self._facts["found_goal"] = not shows_no_goal(self._experience.data)
        self._facts["trial"] = self._contest.champion and {"cost": self._contest.cost, **self._contest.about}

    def policy(self) -> Policy:
        return self._contest.champion or self._latest

    def finalists(self) -> list[Policy]:
        """The champion may owe its place to one lucky episode."""
        champion = self._contest.champion
        beaten = champion not in (None, self._latest) and self._contest.about["kind"] != INHERITED
        return [champion, self._latest] if champion and beaten else [self._latest]

    def facts(self) -> dict[str, Any]:
        return self._facts

    def state(self) -> State:
        parts = {name: getattr(self, f"_{name}").state() for name in _PARTS}
        layout = {"directions": vars(self._directions), "stride": self._stride, "known": self._known}
        return super().state() | parts | layout | {"latest": self._latest.to_state(), "facts": self._facts}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._set_up(Directions(**state["directions"]), state["stride"])
        for name in _PARTS:
            getattr(self, f"_{name}").restore(state[name])
        self._known, self._facts, self._latest = state["known"], state["facts"], policy_from_state(state["latest"])


_OF_THE_DYNAMICS = ("modeller", "blunders")
_LEARNT = (*_OF_THE_DYNAMICS, "payoff", "improver", "linear")
_PARTS = (*_LEARNT, "contest")
