"""Default `mpc` on the random plants of tests/plant_batch.py, and on the five of tests/plants.py."""

import sys
import tempfile
import warnings
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from pages import ROOT, markdown, rewrite

import koopmanrl
from koopmanrl.core.arrays import Array
from koopmanrl.core.fields import setting
from koopmanrl.core.threads import threads
from koopmanrl.runs.cli import Parser, run_command, settings_from

sys.path.append(str(ROOT / "tests"))
plant_batch, plants, rigs = map(import_module, ("plant_batch", "plants", "rigs"))
_GAINS = (1.0, 0.6, 1.7)


@dataclass(frozen=True)
class Settings:
    first: int = setting(0, "the seed of the first random plant, and of the first log", least=0)
    count: int = setting(3000, "random plants", least=0)
    logs: int = setting(5, "of each of the five plants", least=0)
    write: bool = setting(False, "put the tables into docs/mpc.md")


def batch_table(seeds: range) -> str:
    ratios = []
    for kind in map(plant_batch.draw, seeds):
        ratios.append(plant_batch.score(kind))
        print(f"{ratios[-1]:5.2f}  {kind.label}", flush=True)
    families = np.array(plant_batch.FAMILIES)[np.array(seeds) % len(plant_batch.FAMILIES)]
    groups = {name: np.array(ratios)[families == name] for name in dict.fromkeys(families)} | {"all": np.array(ratios)}
    header = ["Family", "Plants", "Median", "Worst", "Worse than the PI", "Lost", "Refused"]
    return markdown(header, ([name, *_batch_cells(each)] for name, each in groups.items()))


def _batch_cells(ratios: Array) -> list[str]:
    counts = (ratios > 1).sum(), (ratios > plant_batch.LOST).sum(), np.isnan(ratios).sum()
    return [f"{len(ratios):,}", f"{np.nanmedian(ratios):.2f}", f"{np.nanmax(ratios):.2f}", *map(str, counts)]


def trials(kind: Any, seed: int) -> list[tuple[float, float, float]]:
    """For each gain: the error over the baseline's, the swing that is left, and the baseline's."""
    task = {"state": kind.states, "action": kind.actions, "target": kind.rest}
    with tempfile.TemporaryDirectory() as folder:
        plants.write_log(kind, log := Path(folder) / "log.csv", seed=seed)
        policy: Any = koopmanrl.train("mpc", data=log, action_low=kind.low, action_high=kind.high, **task).policy
    rows = []
    for changed in (plants.with_gain(kind, gain) for gain in _GAINS):
        policy.reset()
        ours = rigs.trial(changed, lambda y, target: policy.act(y, target=target), seed + 1)
        theirs = rigs.trial(changed, plants.baseline(kind), seed + 1)
        rows.append((ours["iae"] / theirs["iae"], 100 * ours["swing"], 100 * theirs["swing"]))
    return rows


def plants_table(seeds: range) -> str:
    runs = np.array([[trials(kind, seed) for seed in seeds] for kind in plants.PLANTS.values()])
    rows = []
    for i, gain in enumerate(_GAINS):
        errors = [f"{np.median(each):.2f} ({each.max():.2f})" for each in runs[:, :, i, 0]]
        swings = ["{:.1f}; {:.1f}".format(*each) for each in runs[:, :, i, 1:].max(axis=1)]
        rows += [[f"Gain × {gain:g}: error over the baseline's", *errors], ["Worst swing, %; the baseline's", *swings]]
    return markdown(["", *plants.PLANTS], rows)


def main(argv: list[str]) -> None:
    parser = Parser("python scripts/benchmark_plants.py", __doc__)
    parser.add_settings(Settings)
    settings = settings_from(Settings, parser.read(argv))
    warnings.simplefilter("ignore", koopmanrl.KoopmanWarning)
    for name, measure, count in (("plants", plants_table, settings.logs), ("batch", batch_table, settings.count)):
        if count:
            with threads(1):
                table = measure(range(settings.first, settings.first + count))
            rewrite("docs/mpc.md", name, table) if settings.write else print(table)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
