"""A study and its file, `study.json`. Optuna only proposes trials, and keeps no state of its own."""

import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import checked, fields_of
from koopmanrl.core.files import read_json, write_json
from koopmanrl.core.seeds import draw_seed, stream
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import FORMAT_VERSION, check_version
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.config import as_config
from koopmanrl_utils.sweep.campaign import read_seeds
from koopmanrl_utils.sweep.plan import difference, settings_of
from koopmanrl_utils.tune.space import Space, checked_space, described

STUDY = "study.json"
_DRAWS = 20


@dataclass
class Trial:
    number: int
    changes: dict[str, Any]  # trial 0 has none: it is the starting point
    costs: list[float | None] | None = None  # for each seed, once it is over; None stands for a run that failed
    failure: str = ""

    @property
    def score(self) -> float:
        """The mean, so that one bad seed counts and one failure rules the trial out."""
        costs = [math.inf if cost is None else cost for cost in self.costs or [None]]
        return sum(costs) / len(costs)


@dataclass
class Study:
    agent: Algorithm
    given: dict[str, Any]
    start: AgentSettings  # with the seed left open
    space: Space
    seeds: list[int]
    sampler_seed: int
    trials: list[Trial] = field(default_factory=lambda: [Trial(0, {})])

    def settings(self, trial: Trial) -> AgentSettings:
        return dataclasses.replace(self.start, **trial.changes)

    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.score)

    def propose(self) -> bool:
        """Add a trial, unless the space is used up. It depends on the trials so far alone, however often we stopped."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        distributions = {name: self._distribution(name) for name in self.space}
        known = []
        for trial in self.trials:
            if point := self._point(trial):
                # A trial under way counts as bad, which sends those that run beside it elsewhere.
                known.append(optuna.trial.create_trial(params=point, distributions=distributions, value=trial.score))
        rng, tried = stream(self.sampler_seed, "trial", len(self.trials)), {self.settings(t) for t in self.trials}
        # A repeat would score the same. If the model keeps proposing one, draw at random.
        for draw in range(10 * _DRAWS):
            sampler = optuna.samplers.TPESampler if draw < _DRAWS else optuna.samplers.RandomSampler
            study = optuna.create_study(sampler=sampler(seed=draw_seed(rng)))
            study.add_trials(known if draw < _DRAWS else [])
            point = study.ask(distributions).params
            changes = {k: self.space[k][v] if isinstance(self.space[k], list) else v for k, v in point.items()}
            if self.settings(trial := Trial(len(self.trials), changes)) not in tried:
                self.trials.append(trial)
                return True
        return False

    def _distribution(self, name: str) -> Any:
        from optuna import distributions

        if isinstance(given := self.space[name], list):
            return distributions.CategoricalDistribution(range(len(given)))
        whole = fields_of(self.agent.settings)[name].kind is int
        return (distributions.IntDistribution if whole else distributions.FloatDistribution)(**given)

    def _point(self, trial: Trial) -> dict[str, Any] | None:
        """In Optuna's terms, a choice being its index. The starting point may lie outside the space."""
        point = {}
        for name, given in self.space.items():
            value = getattr(self.settings(trial), name)
            if isinstance(given, list) and value in given:
                point[name] = given.index(value)
            elif isinstance(given, dict) and value is not None and given["low"] <= value <= given["high"]:
                point[name] = value
            else:
                return None
        return point

    def terms(self) -> dict[str, Any]:
        terms = {"algorithm": self.agent.name, "env_id": self.start.env_id, **self.given}
        return terms | {"seeds": self.seeds, "sampler_seed": self.sampler_seed, "space": described(self.space)}

    def require_same(self, asked: "Study", folder: Path) -> None:
        if changed := difference(self.terms(), asked.terms()):
            raise InputError(f"{folder} holds another study: {changed}. Choose another output_dir.")

    def save(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, "given": self.given, "config": as_config(self.agent, self.start)}
        content |= {"space": self.space, "seeds": self.seeds, "sampler_seed": self.sampler_seed}
        write_json(folder / STUDY, content | {"trials": [vars(trial) for trial in self.trials]})


def load_study(folder: Path) -> Study:
    path = folder / STUDY
    content = read_json(path)
    if not {"format_version", "trials"} <= content.keys():
        raise InputError(f"{path} was not written by koopmanrl tune, and nothing is written over.")
    check_version(path, content["format_version"])
    try:
        agent, start = settings_of(content["config"])
        trials = [
            Trial(number, checked(agent.settings, trial["changes"]), trial["costs"], trial["failure"])
            for number, trial in enumerate(content["trials"])
        ]
        given, space = checked(agent.settings, content["given"]), checked_space(agent, content["space"])
        study = Study(agent, given, start, space, read_seeds(content["seeds"]), int(content["sampler_seed"]), trials)
        study.best()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or from a later koopmanrl: {error}") from None
    return study
