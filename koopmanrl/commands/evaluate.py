"""The mean episode cost of each run's deterministic policy, with its 95% interval. On the four benchmarks it is
taken from their 64 fixed starts, and also shown as a ratio to the best known cost, beside no control and LQR."""

import json
from dataclasses import dataclass, replace

from koopmanrl.commands.costs import cost_ratios, mean_cost, number
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import setting
from koopmanrl.core.keywords import Keywords
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.threads import threads
from koopmanrl.environments.making import full_id, same_id
from koopmanrl.runs.cli import Parser, settings_from
from koopmanrl.runs.display import progress, table
from koopmanrl.runs.folder import COMPLETE, stored_summary

_RATIOS = ("cost ratio", "no control", "LQR", "ratio to")


@dataclass(frozen=True)
class EvaluateSettings:
    episodes: int = setting(100, "episodes, on an environment that is not a benchmark", least=1, most=10**6)
    env_id: str | None = setting(None, "evaluate on this environment (auto: the run's own)", what="ID")
    env_kwargs: Keywords | None = setting(None, "arguments for gymnasium.make (auto: the run's own)")
    max_episode_steps: int | None = setting(None, "the time limit (auto: the run's own)", least=1, most=10**9)
    json: bool = setting(False, "print JSON in place of the table")


def _place(run: AgentSettings, settings: EvaluateSettings) -> AgentSettings:
    """The run's settings, with the environment that is asked for."""
    if settings.env_id is not None:
        if not same_id(full_id(settings.env_id), run.env_id):
            run = replace(run, env_kwargs=Keywords(), max_episode_steps=None)
        run = replace(run, env_id=full_id(settings.env_id), from_python=())
    keywords = run.env_kwargs if settings.env_kwargs is None else settings.env_kwargs
    return replace(run, env_kwargs=keywords, max_episode_steps=settings.max_episode_steps or run.max_episode_steps)


def main(argv: list[str]) -> None:
    parser = Parser("evaluate", __doc__)
    parser.add_positional("run_dirs", "run folders", many=True)
    parser.add_settings(EvaluateSettings)
    given = parser.read(argv)
    folders = given.pop("run_dirs")
    settings = settings_from(EvaluateSettings, given)

    from koopmanrl.commands.runs import StoredRun
    from koopmanrl.training.evaluation import evaluate

    runs = [StoredRun.open(folder) for folder in folders]
    results = []
    rows = []
    for run in runs:
        if run.settings.logs and settings.env_id is None:
            raise InputError(
                f"{run.folder} was learnt from logs, so there is no simulator to measure its cost on: name one with "
                "--env_id. The cost that its model predicts is in its summary.json."
            )
        if "env" in run.settings.from_python and settings.env_id is None:
            raise InputError(
                f"the environment of {run.folder} was made in Python: name a registered one with --env_id."
            )
    for run in runs:
        if (stored_summary(run.folder) or {}).get("status") not in COMPLETE:
            warn(f"{run.folder} did not finish: this is its last saved policy.")
        if "cost" in run.settings.from_python:
            warn(f"{run.folder} was trained for a cost given in Python. This measures the environment's own rewards.")
        place = _place(run.settings, settings)
        env_id = place.env_id + place.variation
        with threads(run.settings.threads), run.simulator(place) as simulator:
            if simulator.system and "episodes" in given:
                warn(f"episodes has no effect on {env_id}, which is evaluated from its fixed starts.")
            simulator.screen.finds_wild = run.settings.screen_readings
            with progress("Evaluating") as update:
                result = evaluate(run.policy, simulator, settings.episodes, progress=update).described()
            if remark := simulator.screen.remark():
                warn(remark)
        made = {name: getattr(place, name) for name in ("env_id", "env_kwargs", "max_episode_steps")}
        results.append({"run": str(run.folder), "algorithm": run.algorithm, **made, **result})
        row = {"agent": run.label, "environment": env_id, "seed": run.settings.seed, "mean cost": mean_cost(result)}
        if result["reference"]:
            row |= zip(_RATIOS, (*cost_ratios(result), result["reference"]), strict=True)
        else:
            row["cost of no control"] = number(result["no_control_cost"])
        rows.append(row | {"run": run.folder})
    header = [*dict.fromkeys(name for row in rows for name in row if name != "run"), "run"]
    cells = [[row.get(name, "") for name in header] for row in rows]
    print(json.dumps(results, indent=2) if settings.json else table(header, cells))
