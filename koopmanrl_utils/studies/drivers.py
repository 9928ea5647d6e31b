"""Compare LAPACK's least-squares drivers, on raw columns and through `ols`, where the model is exact."""

import hashlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from statistics import median

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.choices import DRIVERS
from koopmanrl.core.fields import setting
from koopmanrl.core.settings import MAX_SEED
from koopmanrl.core.threads import threads
from koopmanrl.runs.cli import settings_from
from koopmanrl.runs.display import table
from koopmanrl_utils.studies import study
from koopmanrl_utils.studies.study import Row

_LINEAR = "LinearSystem-v0"
_EXACT_ERROR, _EXACT_DISTANCE = 5e-16, 1e-12
_KEYS = ("benchmark", "threads", "solve", "driver")


@dataclass(frozen=True)
class _Settings(study.StudySettings):
    environments: tuple[str, ...] = setting((_LINEAR,), "benchmarks; only the linear system has an exact tensor")
    lstsq_driver: str = setting("gelsd", "the driver whose `ols` must be exact and repeatable", choices=DRIVERS)
    threads: tuple[int, ...] = setting((1, 2), "sizes of the thread pools to try", least=1, most=256)
    processes: int = setting(3, "fresh processes for each size", least=1, most=1000)
    calls: int = setting(4, "calls of each solver in each process", least=1, most=1000)
    seed: int = setting(1, "fixes the data and the linear system's A", least=0, most=MAX_SEED)


def main(argv: list[str]) -> int:
    given = study.read_flags("python scripts/validate_linear_system.py", __doc__, _Settings, argv)
    settings = settings_from(_Settings, given)

    from koopmanrl.figures.tensor_studies import draw_drivers
    from koopmanrl_utils.studies.jobs import run_jobs

    folder = study.output_folder(settings, "drivers", settings.seed)
    jobs = [(settings, count) for count in sorted(set(settings.threads)) for _ in range(settings.processes)]
    results = run_jobs("fresh processes", _solve_repeatedly, jobs, settings.num_workers, fresh=True)
    rows = _summarise([row for result in results for row in result])
    study.write_rows(folder / "drivers.csv", rows, [name for name in rows[0] if name != "seconds"])
    study.write_rows(folder / "timings.csv", rows, (*_KEYS, "seconds"))
    study.write_settings(folder, settings, tuned=study.tuned_protocol(settings))
    draw_drivers(rows, folder / "drivers")
    for (env,), group in study.grouped(rows, "benchmark").items():
        print(
            f"{env}: {group[0]['calls']} calls of each solver; no change has an error of {group[0]['no_change']:.3g}\n"
        )
        print(_overview(group), end="\n\n")
    print(f"Tables and figures are in {folder}")
    if faults := _faults(rows, settings.lstsq_driver):
        print(f"error: ols with {settings.lstsq_driver} {'; '.join(faults)}.", file=sys.stderr)
        return 1
    print(f"ols with {settings.lstsq_driver} is {'exact and ' * (_LINEAR in settings.environments)}repeatable.")
    return 0


def _solve_repeatedly(settings: _Settings, count: int) -> list[Row]:
    import torch

    from koopmanrl.data.simulator import Simulator
    from koopmanrl.environments import LinearSystem
    from koopmanrl.environments.making import make_env
    from koopmanrl.koopman_tensor import ols
    from koopmanrl.koopman_tensor.polynomials import linear_tensor
    from koopmanrl.koopman_tensor.tensor import as_tensor
    from koopmanrl.training.identification import identification_data, published_dictionaries
    from koopmanrl_utils.studies.comparison import Fits, HeldOut, raw_lstsq

    def through_torch(design: Array, targets: Array, driver: str) -> Array:
        return torch.linalg.lstsq(torch.from_numpy(design), torch.from_numpy(targets), driver=driver).solution.numpy()

    solves: dict[str, Callable[[Array, Array, str], Array]]
    solves = {"raw columns": through_torch, "raw columns (SciPy)": raw_lstsq, "ols": ols}
    rows = []
    for env in settings.environments:
        simulator, tuned = Simulator(make_env(env, settings.seed)), study.tuned(env, settings)
        (phi, psi), system = published_dictionaries(tuned, simulator), simulator.system
        fits = Fits(phi, psi, identification_data(tuned, simulator, settings.seed), settings.lstsq_driver)
        held_out = HeldOut(simulator, tuned)
        exact = linear_tensor(system.A, system.B, phi.order, psi.order) if isinstance(system, LinearSystem) else None
        for _, (name, solver), driver in product(range(settings.calls), solves.items(), DRIVERS):
            with threads(count):
                started = time.perf_counter()
                solution = solver(fits.design, fits.targets, driver)
                seconds = time.perf_counter() - started
            distance = None if exact is None else np.linalg.norm(as_tensor(solution) - exact) / np.linalg.norm(exact)
            row = dict(zip(_KEYS, (env, count, name, driver), strict=True))
            row |= {"error": held_out.error(solution), "no_change": held_out.no_change, "distance": distance}
            rows.append(row | {"digest": hashlib.sha256(solution.tobytes()).digest(), "seconds": seconds})
    return rows


def _summarise(calls: list[Row]) -> list[Row]:
    return [
        dict(zip(_KEYS, key, strict=True))
        | {
            "error": median(row["error"] for row in group),
            "best_error": min(row["error"] for row in group),
            "worst_error": max(row["error"] for row in group),
            "no_change": group[0]["no_change"],
            "distance": None if group[0]["distance"] is None else max(row["distance"] for row in group),
            "distinct_results": len({row["digest"] for row in group}),
            "calls": len(group),
            "seconds": median(row["seconds"] for row in group),
        }
        for key, group in study.grouped(calls, *_KEYS).items()
    ]


def _faults(rows: list[Row], driver: str) -> list[str]:
    faults = []
    for row in (row for row in rows if (row["solve"], row["driver"]) == ("ols", driver)):
        where = f"on {row['benchmark']} with threads = {row['threads']}"
        if row["distinct_results"] > 1:
            faults.append(f"gave {row['distinct_results']} distinct results {where}")
        error, distance = row["worst_error"], row["distance"]
        if distance is not None and not (error <= _EXACT_ERROR and distance <= _EXACT_DISTANCE):
            faults.append(f"is not exact {where} (error {error:.1e}, distance {distance:.1e})")
    return faults


def _overview(rows: list[Row]) -> str:
    header = ("threads", "solve", "driver", "held-out error (range)", "distance from exact K", "time", "distinct")
    cells = [
        (
            *(row[name] for name in _KEYS[1:]),
            f"{row['error']:.1e}"
            + f" ({row['best_error']:.1e} to {row['worst_error']:.1e})" * (row["distinct_results"] > 1),
            "-" if row["distance"] is None else f"{row['distance']:.1e}",
            f"{1000 * row['seconds']:.0f} ms",
            row["distinct_results"],
        )
        for row in rows
    ]
    return table(header, cells)
