"""Fit many tensors of each benchmark, write them in one monomial basis, and map them together by t-SNE."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import setting
from koopmanrl.core.settings import MAX_SEED
from koopmanrl.environments import BENCHMARKS
from koopmanrl.runs.cli import note_driver, run_command, settings_from
from koopmanrl.runs.display import progress, table
from koopmanrl_utils.studies import study
from koopmanrl_utils.studies.study import Row

if TYPE_CHECKING:
    from koopmanrl_utils.studies.tsne_tensors import TensorSet

__all__ = ["main"]

_OF_THE_FITS = ("layout", "seed", "num_seeds", "system_seed", "regressor", "regressor_setting", "lstsq_driver")


@dataclass(frozen=True)
class _Settings(study.OneRegressorSettings):
    layout: str = setting("inferred_layout", "which tensors to fit", choices=("inferred_layout", "orders"))
    units: str = setting("raw", "box: first divide each coordinate by its largest bound", choices=("raw", "box"))
    seed: int = setting(123, "the data seed; for orders, the first of them", least=0, most=MAX_SEED - 100)
    num_seeds: int = setting(8, "consecutive seeds of the layout orders", least=1, most=100)
    system_seed: int | None = setting(None, "draws the linear system's A (auto: the data seed)", least=0, most=MAX_SEED)
    perplexity: float = setting(30.0, "t-SNE's number of effective neighbours", least=1)
    tsne_seed: int = setting(42, "fixes the embedding", least=0, most=MAX_SEED)
    from_dir: str | None = setting(None, "embed the tensors that an earlier study saved there, and fit none")
    place: tuple[str, ...] = setting((), "your own tensors to add to the map: files, or folders that hold one")


def main(argv: list[str]) -> None:
    given = study.read_flags("python -m koopmanrl_utils.tsne_koopman_tensor", __doc__, _Settings, argv)
    settings = settings_from(_Settings, given)
    if settings.from_dir is not None:
        settings = _as_saved(settings, Path(settings.from_dir), given)
    elif "num_seeds" in given and settings.layout != "orders":
        raise InputError("num_seeds belongs to --layout orders: inferred_layout has one data seed.")

    from koopmanrl.figures.tensor_studies import draw_tsne
    from koopmanrl_utils.studies import tsne_map, tsne_tensors

    own = [tsne_tensors.read_own(path, settings.units) for path in settings.place]
    if settings.from_dir is None:
        sets = _fit(settings, len(own))
    else:
        sets = [tsne_tensors.read_saved(Path(settings.from_dir), env) for env in settings.environments]
    vectors = tsne_map.common_vectors([*sets, *own], settings.units)
    with progress("embedding") as update:
        update(0, 1, "")
        points = tsne_map.embed(vectors, settings.perplexity, settings.tsne_seed)
        update(1, 1, "")

    rows = [row for number, part in enumerate([*sets, *own]) for row in part.rows(number)]
    rows = [row | {"x-val": x, "y-val": y} for row, (x, y) in zip(rows, points.tolist(), strict=True)]
    count, columns = len(rows) - len(own), ("index", "x-val", "y-val", *tsne_tensors.COLUMNS)
    separation = tsne_map.separation(points[:count], rows[:count])
    folder = study.output_folder(settings, "tsne", settings.seed)
    for part in sets:
        tsne_tensors.write_saved(folder, part)
        mine = [row for row in rows[:count] if row["benchmark"] == part.name]
        study.write_rows(folder / f"{BENCHMARKS[part.name].slug}_tsne.csv", mine, columns)
    study.write_rows(folder / "tsne.csv", rows, ("benchmark", "class", *columns))
    study.write_rows(folder / "separation.csv", separation)
    study.write_settings(folder, settings)
    draw_tsne(rows[:count], rows[count:], folder / "tsne_preview")
    print(f"{len(rows)} tensors embedded, in {settings.units} units\n")
    print(_overview(("grouped by", "tensors", "silhouette", "10-neighbour purity"), separation))
    if own:
        study.write_rows(folder / "placed.csv", placed := tsne_map.nearest(vectors, rows, count))
        print("\n" + _overview(("your tensor", "x", "y", "nearest system", "index", "relative distance"), placed))
    print(f"\nTables and figures are in {folder}")


def _as_saved(settings: _Settings, folder: Path, given: dict[str, Any]) -> _Settings:
    """With the settings that the saved tensors were fitted at, so that the new record is true."""
    from koopmanrl.core.fields import checked
    from koopmanrl.core.files import read_json

    if clash := [name for name in _OF_THE_FITS if name in given]:
        raise InputError(f"--{clash[0]} has no effect with --from_dir, whose tensors are already fitted.")
    present = tuple(env for env, system in BENCHMARKS.items() if (folder / f"tensors_{system.slug}.npz").is_file())
    if not present:
        raise InputError(f"{folder} holds no tensors_<system>.npz: from_dir is the output folder of an earlier t-SNE.")
    record = read_json(folder / study.SETTINGS) if (folder / study.SETTINGS).is_file() else {}
    fits = checked(_Settings, {name: record[name] for name in _OF_THE_FITS if name in record})
    return replace(settings, **fits, environments=settings.environments if "environments" in given else present)


def _fit(settings: _Settings, own: int) -> list[TensorSet]:
    from koopmanrl.koopman_tensor.tensor import check_regressor
    from koopmanrl_utils.studies.jobs import run_jobs
    from koopmanrl_utils.studies.tsne_layouts import batches, fit_batch
    from koopmanrl_utils.studies.tsne_map import check_count
    from koopmanrl_utils.studies.tsne_tensors import TensorSet

    check_regressor(settings.regressor, settings.regressor_setting)
    seeds = range(settings.seed, settings.seed + settings.num_seeds)
    jobs = [
        (env, study.tuned(env, settings), settings.system_seed, batch)
        for env in settings.environments
        for batch in batches(settings.layout, study.tuned(env, settings), seeds)
    ]
    check_count(own + sum(len(job[-1]) for job in jobs), settings.perplexity)
    note_driver(settings.lstsq_driver)
    results = run_jobs("fitting", fit_batch, jobs, settings.num_workers)
    return [TensorSet.join([part for part in results if part.name == env]) for env in settings.environments]


def _overview(header: tuple[str, ...], rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        return "-" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    return table(header, [list(map(cell, row.values())) for row in rows])


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
