"""How well the tensor predicts at SKVI's tuned settings: one step ahead, over a horizon, and against the data."""

import sys
from dataclasses import dataclass

from koopmanrl.core.fields import setting
from koopmanrl.core.settings import MAX_SEED
from koopmanrl.runs.cli import note_driver, run_command, settings_from
from koopmanrl.runs.display import table
from koopmanrl_utils.studies import study

__all__ = ["main"]


@dataclass(frozen=True)
class _Settings(study.OneRegressorSettings):
    seed: int = setting(123, "the first seed; each also draws its own linear system", least=0, most=MAX_SEED - 1000)
    num_seeds: int = setting(8, "consecutive seeds", least=1, most=1000)
    horizon: int = setting(500, "steps of the longest forecast", least=1, most=5000)


def main(argv: list[str]) -> None:
    given = study.read_flags("python -m koopmanrl_utils.koopman_prediction_validation", __doc__, _Settings, argv)
    settings = settings_from(_Settings, given)

    from koopmanrl.figures.tensor_studies import draw_validation
    from koopmanrl.koopman_tensor.tensor import check_regressor
    from koopmanrl_utils.studies.jobs import run_jobs
    from koopmanrl_utils.studies.validation import TABLES, validate

    check_regressor(settings.regressor, settings.regressor_setting)
    note_driver(settings.lstsq_driver)
    folder = study.output_folder(settings, "validation", settings.seed)
    seeds = range(settings.seed, settings.seed + settings.num_seeds)
    jobs = [
        (env, study.tuned(env, settings), seed, settings.horizon) for env in settings.environments for seed in seeds
    ]
    results = run_jobs("validating", validate, jobs, settings.num_workers)

    summaries = {}
    for name, keys in TABLES.items():
        rows = [row for result in results for row in result[name]]
        summaries[name] = [
            dict(zip(keys, key, strict=True)) | study.quartiles(row["error"] for row in group)
            for key, group in study.grouped(rows, *keys).items()
        ]
        study.write_rows(folder / f"{name}_by_seed.csv", rows, (*keys, "seed", "error"))
        study.write_rows(folder / f"{name}.csv", summaries[name])
    study.write_settings(folder, settings, tuned=study.tuned_protocol(settings))
    draw_validation(summaries, folder / "validation")
    print(f"Median held-out error over {len(seeds)} seed{'s' * (len(seeds) > 1)}\n")
    print(_overview(summaries, settings.horizon))
    print(f"\nTables and figures are in {folder}")


def _overview(summaries: dict[str, list[study.Row]], horizon: int) -> str:
    shown = [row for row in summaries["one_step"] if row["degree"] == "all"]
    shown += [row for row in summaries["horizon"] if row["horizon"] == horizon]
    rows = [
        (study.short_name(env), *(f"{row['median']:.3g}".replace("inf", "diverged") for row in group))
        for (env,), group in study.grouped(shown, "benchmark").items()
    ]
    return table(("system", "one step", "no change", f"{horizon} steps: lifted", "re-lifted", "no change"), rows)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
