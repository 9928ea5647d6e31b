"""Rounds of refitting, improving two kinds of policy in the model, and trying the more promising one for real."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary, Monomials
from koopmanrl.koopman_tensor.dictionaries.learnt import features_of
from koopmanrl.learning.identification import is_small
from koopmanrl.learning.learner import Episode, Learner, Report
from koopmanrl.learning.outgrowing import shows_no_goal
from koopmanrl.learning.settings import RoundSettings
from koopmanrl.learning.world import Act
from koopmanrl.models.constraints import nudged_off_constraints
from koopmanrl.models.directions import Directions
from koopmanrl.models.model import Model
from koopmanrl.policies.base import Policy, Value
from koopmanrl.policies.features import FeaturePolicy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.tasks.cost import PathCost
from koopmanrl.tasks.environment_cost import OFFERED, offered_function
from koopmanrl.trials import experience as rows
from koopmanrl.trials.contest import Contest, fair_cost
from koopmanrl.trials.dream import DTYPE, Dream
from koopmanrl.trials.gathering import Experience
from koopmanrl.trials.improver import Improver, deviation
from koopmanrl.trials.linear_search import LONG_HORIZON, LinearSearch
from koopmanrl.trials.modelling import Modeller, device, steadiest
from koopmanrl.trials.payoff import Payoff

NewImprover = Callable[[int, int, np.random.Generator], Improver]
NETWORK, LINEAR = "network", "linear"


@dataclass(frozen=True)
class Plan:
    """How the budget is spent. Shares are of `total_timesteps`."""

    wandering: float = 0.1  # the share of random actions
    rounds: int = 40  # a round takes at least this part of the budget...
    round_steps: tuple[int, int] = (100, 2000)  # ...within these
    # Long episodes would leave few rounds, so for this share they are cut to so many steps, unless some terminate.
    cutting: float = 0.4
    cut_steps: int = 250
    noise: tuple[float, float] = (0.3, 0.03)  # on the actions, over their half range, at the start and at the end
    quiet: float = 0.25  # every other round has this share of it, since noise may topple a sound policy
    endings: int = 4  # where only terminations show the goal, novelty is sought until there are so many
    horizon: float = 0.2  # of the discount, in episodes...
    shortest_horizon: int = 25  # ...and at least so many steps
    least_work: int = 4000  # a smaller budget is given as many updates as this one
    generations: float = 0.1  # of the linear search, for each update of the networks
    patience: float = 0.25  # a linear law that has not been picked for this share gets a fifth of its generations
    judged_starts: int = 24
    lost: float = 1e-4  # of the variance, by the leading directions of many states...
    most_directions: int = 48  # ...if they are not too many


PLAN = Plan()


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

    def _set_up(self, directions: Directions, stride: int) -> None:
        self._directions, self._stride = directions, stride
        data, rng = directions.of(self._experience.data), stream(self._settings.seed, "networks")
        n, m = data.x.shape[1], data.u.shape[1]
        self._modeller, self._payoff = Modeller(self._settings, self._dictionary, n, m, rng), Payoff(n, m, rng)
        self._improver = self._new_improver(n, m, rng)
        units = Standardiser(directions(self._experience.starts).mean(axis=0), rows.units_of(data).scale)
        self._linear = LinearSearch(units, m)

    def _begin(self, rng: np.random.Generator) -> None:
        experience, simulator = self._experience, self._simulator
        if self.incumbent is not None:
            paths = self._try(self.incumbent, PLAN.noise[1], simulator.episode_steps, rng)[0]
            self._challenge(self.incumbent, "earlier", paths, lambda measured, _: float(measured.mean()))
        experience.wander(
            max(experience.used + PLAN.round_steps[0], round(PLAN.wandering * self.total)), PLAN.cut_steps, rng
        )
        directions = Directions()
        if not is_small(simulator.state_size, simulator.action_size) and self._dictionary is None:
            directions = Directions.leading(experience.data, PLAN.lost, PLAN.most_directions)
            if directions.describe()["directions"] > simulator.state_size / 2 <= PLAN.most_directions / 2:
                directions = Directions()  # they would save little, and mix states that mean different things
        self._set_up(directions, rows.stride_for(directions.of(experience.data), simulator.episode_steps))

    def advance(self) -> Report:
        experience, known = self._experience, self._known
        rng = stream(self._settings.seed, "trial", known["rounds"])
        if known["rounds"] == 0:
            self._begin(rng)
        used, progress = experience.used, experience.used / self.total
        work = (used - known["fitted"]) * max(1.0, PLAN.least_work / self.total)
        model, dream, chances = self._refit(rng)
        contenders = self._improve(dream, chances, self._settings.trial_updates * work, progress, rng)

        def imagined(kind: str, starts: Array, steps: int | None = None) -> Array:
            z = np.ascontiguousarray(starts.T, DTYPE)
            return dream.episode_costs(contenders[kind][1], z, LONG_HORIZON, stream(0, "judging"), steps=steps)

        predicted = {kind: imagined(kind, dream.starts[-PLAN.judged_starts :]) for kind in contenders}
        kind = self._contest.pick({kind: float(costs.mean()) for kind, costs in predicted.items()}, progress)
        self._latest = contenders[kind][0]

        def estimate(measured: Array, starts: Array) -> float:
            return fair_cost(measured, imagined(kind, dream.states(self._directions(starts))), predicted[kind])

        noise = PLAN.noise[0] * (PLAN.noise[1] / PLAN.noise[0]) ** progress
        if searching := self._searching():
            noise = PLAN.noise[0]
        elif known["rounds"] % 2:
            noise *= PLAN.quiet
        paths, episodes = self._try(self._latest, noise, self._path_steps(0.0 if searching else progress), rng)
        cost = self._challenge(self._latest, kind, paths, estimate, noise, rng)
        if cost is None and experience.used > used:  # a cut path still shows how far the promise can be believed
            cut = experience.since(used)
            promised = imagined(kind, dream.states(self._directions(cut.x[cut.first])), PLAN.cut_steps // self._stride)
            missed = cut.cost.mean() - promised.mean() / PLAN.cut_steps
            cost = float(predicted[kind].mean() + missed * self._simulator.episode_steps)
        if cost is not None and not searching:
            self._contest.note(kind, cost - float(predicted[kind].mean()), progress)

        known.update(rounds=known["rounds"] + 1, fitted=used)
        if kind == LINEAR:
            known["linear_picked"] = progress
        if self._contest.champion in (None, self._latest):
            self._facts["predicted_cost"] = float(predicted[kind].mean())
        self._describe(model, dream, used)
        # What is left may be too little for a whole episode, and then nothing more could be chosen.
        over = self._contest.champion is not None and experience.left < self._contest.about["episode_steps"]
        self.env_steps = experience.used
        self.done = self.total if over else self.env_steps
        losses = {"model_error": self._facts["model"]["relative_error"], "predicted_cost": predicted[kind].mean()}
        return Report(self.env_steps, episodes, losses)

    def _searching(self) -> bool:
        """Whether to seek novelty. A goal that was reached once by chance is too faint a trail to follow."""
        early = self._experience.used < self.total / 2
        return shows_no_goal(self._experience.data, PLAN.endings if early else 1)

    def _refit(self, rng: np.random.Generator) -> tuple[Model, Dream, Array]:
        experience, stride = self._experience, self._stride
        single = self._directions.of(experience.data)
        if exploring := self._searching():
            self._modeller.expect_new_ground()
        data = rows.strided(rows.priced_by_novelty(single) if exploring else single, stride)
        new = max(1, len(data) - len(rows.strided(single[: self._known["fitted"]], stride)))
        units, chances = (rows.units_of(single), self._actions), rows.chances(len(data), new)
        scaled = nudged_off_constraints(rows.in_units(data, *units), rng)
        model = self._modeller.fit(data, scaled, rows.steadiness(single, stride, self._actions), *units, rng)
        model.tensor.stride = stride
        self.tensor = self._directions.tensor(model.tensor)
        if self._known["searched"] and not exploring:  # every row has a new price
            new = len(data)
        self._known["searched"] = exploring
        prices = self._payoff.fit(scaled, chances, new, rng, device(self._settings))
        given = None if exploring else self._given_cost(units)
        starts, steps = units[0](self._directions(experience.starts)), max(1, self._simulator.episode_steps // stride)
        dream = Dream(model, self._modeller.doubt, self._payoff, prices, given, scaled, units, starts, steps)
        return model, dream, chances

    def _given_cost(self, units: tuple[Standardiser, Standardiser]) -> PathCost | None:
        cost = offered_function(self._simulator, self._experience.data)
        if cost is None or self._directions.matrix is not None:
            return None
        return cost.on_paths(*units, Standardiser(np.zeros(()), np.array(1 / self._stride)), DTYPE)

    def _improve(
        self, dream: Dream, chances: Array, updates: float, progress: float, rng: np.random.Generator
    ) -> dict[str, tuple[Policy, Act]]:
        """Each kind of policy, as its user meets it and as it acts in the model."""
        improver, linear, simulator = self._improver, self._linear, self._simulator
        horizon = max(PLAN.horizon * simulator.episode_steps, PLAN.shortest_horizon)
        discount = min(vars(self._settings)["gamma"] or 1 - 1 / horizon, 1 - 0.1 / horizon) ** self._stride
        improver.improve(dream, chances, discount, max(1, round(updates)), progress, rng)

        def policy(dictionary: Dictionary, weights: Array, value: Value | None = None) -> Policy:
            value = value and replace(value, dictionary=self._directions.dictionary(value.dictionary))
            law = (self._directions.dictionary(dictionary), weights.astype(np.float64), deviation(progress))
            return FeaturePolicy(simulator.state_size, simulator.low, simulator.high, value, *law)

        features, value = features_of(improver.actor, dream.states), improver.value.stored(dream.states)
        contenders = {NETWORK: (policy(features, improver.actor.weights.last, value), improver.imagined())}
        if self._settings.linear_start and not self._known["searched"]:
            generations = PLAN.generations * updates
            if progress - self._known["linear_picked"] < PLAN.patience:
                linear.consider_regulators(dream, rng)
            else:
                generations /= 5
            linear.search(dream, max(1, round(generations)), rng)
            contenders[LINEAR] = (policy(Monomials(1, **vars(linear.units)), linear.law), linear.imagined(dream))
        return contenders

    def _path_steps(self, progress: float) -> int:
        whole, left = self._simulator.episode_steps, self._experience.left
        if self._experience.data.terminated.any() and not self._searching():
            return whole
        if progress < PLAN.cutting and left >= whole + PLAN.cut_steps:
            return PLAN.cut_steps
        return left % whole if left % whole >= PLAN.round_steps[0] and left > whole else whole

    def _try(
        self, policy: Policy, noise: float, path_steps: int, rng: np.random.Generator
    ) -> tuple[list[Transitions], list[Episode]]:
        """A round's steps. Returns its whole episodes, with the agent's costs, and the same for the log."""
        experience, paths = self._experience, []
        self._episodes: list[Episode] = []
        until = experience.used + int(np.clip(self.total // PLAN.rounds, *PLAN.round_steps))
        while experience.left and experience.used < until:
            paths += self._episode(policy, noise, path_steps, rng)
        return paths, self._episodes

    def _episode(self, policy: Policy, noise: float, steps: int, rng: np.random.Generator) -> list[Transitions]:
        used = self._experience.used
        path, whole = self._experience.follow(policy, noise, steps, rng, self._stride)
        if not whole:
            return []
        self._episodes.append(Episode(self._experience.used, -float(path.cost.sum()), len(path)))
        return [self._experience.since(used)]

    def _challenge(
        self,
        policy: Policy,
        kind: str,
        paths: list[Transitions],
        estimate: Callable[[Array, Array], float],
        noise: float = 0.0,
        rng: np.random.Generator | None = None,
    ) -> float | None:
        """Enter the policy with its whole episodes, if it has any, and return their cost."""
        if not paths:
            return None

        def estimated() -> float:
            return estimate(np.array([path.cost.sum() for path in paths]), np.array([path.x[0] for path in paths]))

        cost = estimated()
        # Where an episode can fail, a single good one may be luck.
        lucky = len(paths) == 1 and self._experience.data.terminated.any() and cost < self._contest.cost
        if lucky and rng and self._experience.left >= len(paths[0]):
            paths += self._episode(policy, noise, self._simulator.episode_steps, rng)
            cost = estimated()
        about = {"kind": kind, "episodes": len(paths), "episode_steps": max(map(len, paths))}
        self._contest.challenge(policy, cost, about | {"at_step": self._experience.used})
        return cost

    def _describe(self, model: Model, dream: Dream, fitted: int) -> None:
        data = rows.strided(self._directions.of(self._experience.data), self._stride)
        old = len(rows.strided(self._experience.data[:fitted], self._stride)) % len(data)
        steady = rows.steadiness(self._experience.data, self._stride, self._actions)
        error = self._modeller.check(model, steadiest(data[old:], steady[old:]), data)
        about = {"dictionary": model.dictionaries, "relative_error": error, "median_error": self._modeller.doubt}
        about |= {"noisy": self._simulator.draws_noise, "stride": self._stride, **self._directions.describe()}
        source = OFFERED if offered_function(self._simulator, self._experience.data) else "rewards"
        learnt = source != OFFERED or self._directions.matrix is not None
        cost = (
            {"form": "learnt", "relative_error": dream.prices.error}
            if learnt
            else {"form": "as given", "relative_error": 0.0}
        )
        self._facts |= {"rounds": self._known["rounds"], "model": about, "cost": {"source": source, **cost}}
        self._facts["found_goal"] = not shows_no_goal(self._experience.data)
        self._facts["trial"] = self._contest.champion and {"cost": self._contest.cost, **self._contest.about}

    def policy(self) -> Policy:
        return self._contest.champion or self._latest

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


_PARTS = ("modeller", "payoff", "improver", "linear", "contest")
