"""`koopmanrl mpc` from one log of each rig of tests/rigs.py, beside the rig's PI, and the time of a step."""

import copy
import os
import subprocess
import sys
import tempfile
import timeit
import warnings
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy.optimize

import koopmanrl
from koopmanrl.core.arrays import Array
from koopmanrl.core.fields import setting
from koopmanrl.core.threads import threads
from koopmanrl.runs.cli import Parser, run_command, settings_from

sys.path.append(str(Path(__file__).parent.parent / "tests"))
rigs = import_module("rigs")
_PLANNED, _REACHES = 70, (0.15, 0.15, 0.15, 0.15, 0.1, 0.1, 0.1, 0.05, 0.03, 0.01)


@dataclass(frozen=True)
class Settings:
    rigs: tuple[str, ...] = setting(tuple(rigs.RIGS), "which of them")
    seeds: tuple[int, ...] = setting((0, 1, 2), "of the logs; each trial's noise has the next seed", least=0)


def designed(kind: Any, seed: int, folder: Path, *flags: str) -> tuple[Any, float]:
    """The policy, and the whole command's CPU time."""
    rigs.write_log(kind, log := folder.with_suffix(".csv"), seed=seed)
    task = {"state": kind.states, "action": kind.actions, "target": kind.rest, "action_rate": [kind.rate]}
    task |= {"action_low": kind.low, "action_high": kind.high, "state_high": getattr(kind, "state_high", [np.inf])}
    words = [str(word) for name, values in task.items() for word in (f"--{name}", *values)]
    command = [sys.executable, "-m", "koopmanrl", "mpc", "--data", str(log), *words, *flags, "--run_dir", str(folder)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise koopmanrl.DivergedError(f"mpc failed on {kind.__name__}")
    return koopmanrl.load(folder), usage.ru_utime + usage.ru_stime


def least_error(kind: Any) -> float:
    """About the least that any controller can have within the limits: plans on the true equations, with no noise."""
    m, delay, total = len(kind.steady), getattr(kind, "delay", 0), 0.0
    rig, last, highest = kind(), kind.steady, np.array(getattr(kind, "state_high", [np.inf] * len(kind.rest)))
    low, high = (np.tile(bound, _PLANNED + delay) for bound in (kind.low, kind.high))
    unit, limited = np.eye(len(low)), np.isfinite(highest)
    moves = unit - np.eye(len(low), k=-m)
    for part, target in enumerate(kind.targets):
        load = kind.load * (part == 3)

        def run(u: Array, start: Any = rig, load: float = load) -> tuple[Array, Any]:
            other = copy.deepcopy(start)
            return np.array([other.step(action, load) or other.output() for action in u.reshape(-1, m)]), other

        u, rate = np.tile(last, _PLANNED + delay), np.full(len(low), kind.rate)
        rate[: m * (delay + 1) * (part == 3)] = 0  # the load cannot be seen before it has acted
        for reach in _REACHES:
            y = run(u)[0]
            slopes = np.stack([(run(u + 1e-4 * axis)[0] - y) / 1e-4 for axis in unit], axis=-1)
            effect, walls = slopes[:, -m:].reshape(unit.shape), slopes[:, limited].reshape(-1, len(u))
            error, moved = (y - target)[:, -m:].ravel(), moves @ u - np.pad(last, (0, len(u) - m))
            matrix = np.block(
                [[effect, -unit], [-effect, -unit], [moves, 0 * unit], [-moves, 0 * unit], [walls, 0 * walls]]
            )
            room = np.r_[-error, error, rate - moved, rate + moved, (highest - y)[:, limited].ravel()]
            near = np.c_[np.maximum(low - u, -reach * (high - low)), np.minimum(high - u, reach * (high - low))]
            bounds = [*near, *[(0, None)] * len(u)]
            if (best := scipy.optimize.linprog(np.repeat([0, 1], len(u)), matrix, room, bounds=bounds).x) is not None:
                u = u + best[: len(u)]
        total += np.abs(np.vstack([rig.output(), run(u)[0]]) - target)[:, -m:].sum()
        if part < 3:  # the next part begins at rest on this target
            pi, rig = rigs.pi_loop(kind), kind()
            for _ in range(3000):
                rig.step(last := pi(rig.output(), target), 0.0)
    return total


def predict_seconds() -> float:
    model = import_module("stable_baselines3").SAC("MlpPolicy", "LinearSystem-v0")
    with threads(1):
        return median(timeit.repeat(lambda: model.predict(np.ones(3), deterministic=True), number=500)) / 500


def measure(kind: Any, seed: int, folder: Path) -> dict[str, float]:
    (policy, seconds), inputs = designed(kind, seed, folder), list[Array]()

    def recorded(y: Array, target: Array) -> Any:
        inputs.append(np.r_[y, target])
        return policy.act(y, target=target)

    ours = rigs.trial(kind, recorded, seed + 1)
    linear = designed(kind, seed, folder.with_name(f"{folder.name}-linear"), "--linear")[0]
    rivals = (rigs.pi_loop(kind), lambda y, r: linear.act(y, target=r))
    pi, plain = (rigs.trial(kind, act, seed + 1) for act in rivals)
    policy.reset()
    n, unit = len(kind.rest), predict_seconds()
    python = timeit.timeit(lambda: [policy.act(row[:n], target=row[n:]) for row in inputs], number=1) / len(inputs)
    return {
        "Error over the PI's": ours["iae"] / pi["iae"],
        "Over the least possible": ours["iae"],
        "Over `--linear`": ours["iae"] / plain["iae"],
        "Offset": ours["offset"],
        "Jitter, ‰": 1000 * ours["jitter"],
        "The PI's, ‰": 1000 * pi["jitter"],
        "Largest move over the rate": ours["largest_move"] / kind.rate,
        "Beyond the limit": max(0.0, ours["highest"] - getattr(kind, "state_high", [np.inf])[0]) / kind.noise,
        "Command, s": seconds,
        "Step in Python": python / unit,
    }


def main(argv: list[str]) -> None:
    parser = Parser("python scripts/benchmark_rigs.py", __doc__)
    parser.add_settings(Settings)
    settings, cells = settings_from(Settings, parser.read(argv)), dict[str, list[str]]()
    warnings.simplefilter("ignore", koopmanrl.KoopmanWarning)
    with tempfile.TemporaryDirectory() as scratch, threads(1):
        for name in settings.rigs:
            runs = [measure(rigs.RIGS[name], seed, Path(scratch) / f"{name}-{seed}") for seed in settings.seeds]
            for label in runs[0]:
                values = np.array([run[label] for run in runs])
                values /= least_error(rigs.RIGS[name]) if label == "Over the least possible" else 1
                cells.setdefault(label, []).append(f"{np.median(values):.2f} ({values.max():.2f})")
    rows = [["", *settings.rigs], ["---"] * (1 + len(settings.rigs)), *([label, *row] for label, row in cells.items())]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
