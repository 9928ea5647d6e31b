"""Finish the `results` campaign, and rewrite the tables of docs/results.md and the README from it."""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from pages import SYSTEMS, markdown, rewrite

import koopmanrl
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import setting
from koopmanrl.core.seeds import stream
from koopmanrl.core.threads import threads
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.making import make_env
from koopmanrl.policies.base import Policy
from koopmanrl.runs.cli import Parser, run_command, settings_from
from koopmanrl.runs.display import duration, progress
from koopmanrl.training.evaluation import episode_costs, known_costs, no_control
from koopmanrl_utils import sweep
from koopmanrl_utils.report.results import Pooled, Results
from koopmanrl_utils.report.runs import Run, Variant, find_runs
from koopmanrl_utils.report.tables import number
from koopmanrl_utils.studies.best_known import best_known_costs

SAKC, SKVI, LQR = (Variant(name, "default") for name in ("sakc", "skvi", "lqr"))
LQR_IN_A_WELL = Variant("lqr", "default", (("linearize_at", (1.0, 0.0)),))
HEADLINE = {
    SAKC: "SAKC, default",
    SKVI: "SKVI, default",
    Variant("sakc", "paper"): "SAKC as published (one seed)",
    Variant("skvi", "paper"): "SKVI as published",
    LQR: "LQR on the true model",
    LQR_IN_A_WELL: "The same, linearised in a well",
    Variant("sac_q", "default"): "SAC with twin critics (one seed)",
}
CONTENDERS = HEADLINE | {
    Variant("mpc", "default"): "Predictive control",
    Variant("sac_v", "default"): "SAC with a value network (one seed)",
    Variant("reinforce", "default"): "REINFORCE (one seed)",
}
LINEAR = "LinearSystem-v0"  # in the campaign, a run's seed also draws this system
SET_SIZE, SETS, ABLATION_SEEDS = 64, 4, 3


@dataclass(frozen=True)
class Settings:
    output_dir: str = setting("results/benchmarks", "the sweep's folder; its finished runs are used again")
    num_workers: int = setting(2, "runs at a time", least=1)


def table(rows: Iterable[Sequence[str]]) -> str:
    return markdown(["", *SYSTEMS.values()], rows)


def ratio(value: float) -> str:
    return f"{value:.4f}" if value < 1.01 else number(value, "cost_ratio")


def median_and_worst(ratios: Array) -> str:
    return ratio(float(np.median(ratios))) + (f" ({ratio(ratios.max())})" if len(ratios) > 1 else "")


def effort(pool: Pooled) -> str:
    return f"{pool.median('env_steps'):,.0f} steps, {duration(pool.median('seconds'))}"


def ablated(pool: Pooled) -> str:
    runs = [run for run in pool.runs if run.settings and run.settings.seed <= ABLATION_SEEDS]
    return median_and_worst(np.array([run.cost_ratio for run in runs]))


def uncontrolled(pool: Pooled) -> Pooled:
    """The pool as it would be if its policies did nothing."""
    known = (known_costs(Simulator(make_env(s.env_id, s.seed))) for run in pool.runs if (s := run.settings))
    ratios = [costs["no_control"] / costs["best_known"] for costs in known if costs]
    return replace(pool, runs=[replace(run, cost_ratio=value) for run, value in zip(pool.runs, ratios, strict=True)])


@cache
def yardstick(env_id: str, system_seed: int) -> tuple[Simulator, Array, Array]:
    """A benchmark, sets of starts that no run has been evaluated on, and the best known cost from each set."""
    simulator = Simulator(make_env(env_id, system_seed))
    starts = simulator.starts(SETS * SET_SIZE, stream(0, "other starts"))
    return simulator, starts, best_known_costs(simulator, starts).reshape(SETS, -1).mean(axis=1)


def from_other_starts(folder: Path, run: Run, controlled: bool) -> Array:
    """The run's cost ratio from each set, or that of no control on its system."""
    assert run.settings is not None
    env_id, policy = run.settings.env_id, koopmanrl.load(folder / run.folder)
    assert isinstance(policy, Policy)
    simulator, starts, best = yardstick(env_id, run.settings.seed if env_id == LINEAR else 1)
    costs = episode_costs(
        policy.controller() if controlled else no_control(policy.low, policy.high), simulator, 0, starts
    )
    return np.asarray(costs.reshape(SETS, -1).mean(axis=1) / best)


def tables(folder: Path) -> dict[str, str]:
    results = Results(find_runs(folder))
    if lacking := [f"{run.folder} ({run.state})" for run in results.runs if run.state != "finished"]:
        raise InputError(f"the tables would leave out {', '.join(lacking)}.")

    def rows(names: dict[Variant, str], cell: Callable[[Pooled], str]) -> list[list[str]]:
        return [
            [name, *(cell(pool) if (pool := results.finished(variant, env_id)) else "" for env_id in SYSTEMS)]
            for variant, name in names.items()
        ]

    def cost_rows(names: dict[Variant, str], cell: Callable[[Pooled], str]) -> list[list[str]]:
        return rows(names, cell) + rows({LQR: "No control"}, lambda pool: cell(uncontrolled(pool)))

    @cache
    def elsewhere(folders: tuple[str, ...], controlled: bool) -> Array:
        """(runs, sets)."""
        update(next(done), len(HEADLINE) * len(SYSTEMS) + 1, "cells")
        return np.array([from_other_starts(folder, run, controlled) for run in results.runs if run.folder in folders])

    def other_rows(cell: Callable[[float, float], str]) -> list[list[str]]:
        """`cell` words the median over the seeds, and the worst of any seed on any set."""

        def of(pool: Pooled, controlled: bool = True) -> str:
            ratios = elsewhere(tuple(run.folder for run in pool.runs), controlled)
            return cell(float(np.median(ratios.mean(axis=1))), float(ratios.max()))

        return rows(HEADLINE, of) + rows({LQR: "No control"}, lambda pool: of(pool, controlled=False))

    with progress("Other starts") as update, threads(1):
        done = itertools.count(1)
        other = other_rows(lambda middle, worst: f"{ratio(middle)} ({ratio(worst)})")
    ablation = {
        variant: f"{variant.algorithm.upper()}, " + (f"`{variant.departures}`" if variant.changes else "default")
        for variant in results.variants
        if variant.family in (SAKC, SKVI)
    }
    return {
        "headline": table(other_rows(lambda middle, _: number(middle, "cost_ratio"))),
        "costs": table(cost_rows(CONTENDERS, lambda pool: median_and_worst(pool.costs))),
        "other starts": table(other),
        "effort": table(rows(CONTENDERS, effort)),
        "ablation": table(rows(ablation, ablated)),
    }


def main(argv: list[str]) -> None:
    parser = Parser("python scripts/results.py", __doc__)
    parser.add_settings(Settings)
    settings = settings_from(Settings, parser.read(argv))
    if sweep.main(["results", "--output_dir", settings.output_dir, "--num_workers", str(settings.num_workers)]):
        raise InputError("the campaign is not complete, so the tables are left as they are.")
    for name, new in tables(Path(settings.output_dir)).items():
        rewrite("README.md" if name == "headline" else "docs/results.md", name, new)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
