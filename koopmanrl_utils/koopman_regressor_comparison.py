"""Every regressor at SKVI's tuned settings, on all the data (accuracy) and on ever less of it (budget)."""

import sys
from dataclasses import dataclass

from koopmanrl.core.choices import REGRESSORS
from koopmanrl.core.fields import setting
from koopmanrl.core.settings import MAX_SEED
from koopmanrl.runs.cli import note_driver, run_command, settings_from
from koopmanrl.runs.display import table
from koopmanrl_utils.studies import study
from koopmanrl_utils.studies.study import Row

__all__ = ["main"]

_METHODS = (*REGRESSORS, "raw_lstsq", "normal_equations")
_CELL = ("benchmark", "percent", "paths", "regressor")
_MEASURES = ("seed", "status", "error", "no_change", "relative_error", "setting", "nonzero_share", "reason")


@dataclass(frozen=True)
class _Settings(study.StudySettings):
    study: str = setting("all", "which comparison to make", choices=("accuracy", "budget", "all"))
    regressor: tuple[str, ...] = setting(_METHODS, "the regressors and foils to compare", choices=_METHODS)
    accuracy_seeds: int = setting(12, "data sets of the accuracy study", least=1, most=1000)
    budget_seeds: int = setting(8, "data sets of the budget study", least=1, most=1000)
    seed: int = setting(0, "the first data seed", least=0, most=MAX_SEED)
    system_seed: int = setting(0, "draws the linear system's A", least=0, most=MAX_SEED)


def main(argv: list[str]) -> None:
    given = study.read_flags("python -m koopmanrl_utils.koopman_regressor_comparison", __doc__, _Settings, argv)
    settings = settings_from(_Settings, given)
    note_driver(settings.lstsq_driver)

    from koopmanrl.figures.tensor_studies import draw_accuracy, draw_budget

    folder = study.output_folder(settings, "comparison", settings.seed)
    plans = {"accuracy": (settings.accuracy_seeds, (100,)), "budget": (settings.budget_seeds, study.PERCENTS)}
    plans = {name: plan for name, plan in plans.items() if settings.study in (name, "all")}
    cells = _compare(settings, list(plans.values()))
    for name, (seeds, percents) in plans.items():
        rows = [row for row in cells if row["seed"] < settings.seed + seeds and row["percent"] in percents]
        summary = _summarise(rows)
        study.write_rows(folder / f"{name}_by_seed.csv", rows, (*_CELL, *_MEASURES))
        study.write_rows(folder / f"{name}.csv", summary)
        (draw_accuracy if name == "accuracy" else draw_budget)(summary, folder / name)
        amount = f"{percents[0]}% of the paths (at least two), {seeds} seed{'s' * (seeds > 1)}"
        print(f"{name}: median held-out one-step error over that of no change, {amount}\n")
        print(_overview([row for row in summary if row["percent"] == percents[0]]), end="\n\n")
    study.write_rows(folder / "timings.csv", cells, (*_CELL, "seed", "seconds"))
    study.write_settings(folder, settings, tuned=study.tuned_protocol(settings))
    print(f"Tables and figures are in {folder}")


def _compare(settings: _Settings, plans: list[tuple[int, tuple[int, ...]]]) -> list[Row]:
    """The cells of all plans. One that two plans share is fitted once."""
    from koopmanrl_utils.studies.comparison import compare
    from koopmanrl_utils.studies.jobs import run_jobs

    methods, jobs = [name for name in _METHODS if name in settings.regressor], []
    for index in range(max(seeds for seeds, _ in plans)):
        percents = sorted({percent for seeds, percents in plans if index < seeds for percent in percents})
        for env in settings.environments:
            tuned = study.tuned(env, study.StudySettings(lstsq_driver=settings.lstsq_driver))
            jobs.append((env, tuned, settings.system_seed, settings.seed + index, percents, methods))
    rows = [row for result in run_jobs("comparing", compare, jobs, settings.num_workers) for row in result]
    return sorted(rows, key=lambda row: (settings.environments.index(row["benchmark"]), row["percent"]))


def _summarise(rows: list[Row]) -> list[Row]:
    return [
        dict(zip(_CELL, key, strict=True))
        | study.quartiles(row["relative_error"] for row in group)
        | {"seeds": len(group)}
        | {status: sum(row["status"] == status for row in group) for status in ("failed", "diverged")}
        for key, group in study.grouped(rows, *_CELL).items()
    ]


def _overview(summary: list[Row]) -> str:
    def cell(row: Row) -> str:
        lost = ", ".join(f"{row[status]} {status}" for status in ("failed", "diverged") if row[status])
        return lost if lost and row["median"] == float("inf") else f"{row['median']:.2e}" + (lost and f" ({lost})")

    systems = [study.short_name(env) for (env,) in study.grouped(summary, "benchmark")]
    rows = [(name, *map(cell, group)) for (name,), group in study.grouped(summary, "regressor").items()]
    return table(("regressor", *systems), rows)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
