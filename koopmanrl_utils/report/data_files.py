"""The report's numbers as CSV, at full precision."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from koopmanrl_utils.report.results import Results
from koopmanrl_utils.report.statistics import Curve
from koopmanrl_utils.sweep.plan import file_name

_RESULTS = (
    "variant,algorithm,preset,departures,environment,measure,"
    "median,min,max,seeds,absent,final_return,env_steps,seconds,curve"
)
_RUNS = "folder,state,reason,variant,environment,seed,system_seed,mean_cost,cost_ratio,reference,env_steps,seconds"
_COMPARISONS = (
    "first,second,environment,probability,lower_confidence_bound,upper_confidence_bound,first_seeds,second_seeds"
)
_EVALUATION = "variant,environment,seeds,episodes,steps,return,lower_confidence_bound,upper_confidence_bound"
_CURVE = "timesteps,episodic_returns,lower_confidence_bound,upper_confidence_bound"


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return "'" + value  # or a spreadsheet would run it as a formula
        return value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([cell(value) for value in row] for row in (header, *rows))
    return text.getvalue()


def data_files(results: Results) -> dict[str, str]:
    files, rows = {}, []
    taken: set[str] = set()
    for variant in results.variants:
        for env_id in results.environments:
            if not (pool := results.pools.get((variant, env_id))):
                continue
            name = ""
            if pool.curve:
                name = f"report_curves/{file_name(f'{env_id}__{variant}', taken)}.csv"
                files[name] = as_csv(_CURVE.split(","), _points(pool.curve))
            costs = pool.median("cost"), min(pool.costs, default=None), max(pool.costs, default=None)
            named = str(variant), variant.algorithm, variant.preset, variant.departures, env_id, pool.measure
            effort = pool.median("env_steps"), pool.median("seconds")
            rows.append((*named, *costs, len(pool.runs), pool.absent.total(), pool.final_return, *effort, name))
    return {
        "report_results.csv": as_csv(_RESULTS.split(","), rows),
        "report_runs.csv": as_csv(_RUNS.split(","), _runs(results)),
        "report_comparisons.csv": as_csv(_COMPARISONS.split(","), _comparisons(results)),
        "report_evaluation.csv": as_csv(_EVALUATION.split(","), _evaluations(results)),
        **files,
    }


def _points(curve: Curve) -> Iterator[Sequence[Any]]:
    band = [[None] * len(curve.steps)] * 2 if curve.band is None else curve.band.tolist()
    return zip(curve.steps.tolist(), curve.centre.tolist(), *band, strict=True)


def _evaluations(results: Results) -> Iterator[Sequence[Any]]:
    for env_id, evaluated in results.evaluations.items():
        for variant, curve in evaluated.curves.items():
            for point in _points(curve):
                yield str(variant), env_id, curve.runs, evaluated.episodes, *point


def _runs(results: Results) -> Iterator[Sequence[Any]]:
    for run in results.runs:
        where = (getattr(run.settings, name, None) for name in ("source", "seed", "system_seed"))
        measured = run.mean_cost, run.cost_ratio, run.reference, run.env_steps, run.seconds
        yield run.folder, run.state, run.reason, str(run.variant or ""), *where, *measured


def _comparisons(results: Results) -> Iterator[Sequence[Any]]:
    for overall in results.comparisons:
        parts = [(name, results.compare(overall.first, overall.second, [name])) for name in overall.environments]
        for name, found in [("all", overall), *parts]:
            assert found is not None
            interval = found.interval or (None, None)
            yield str(found.first), str(found.second), name, found.probability, *interval, *found.seeds
