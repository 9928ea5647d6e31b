"""Measure `koopmanrl fit`: its forecasts of measured rigs, or its time and memory on a large log."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import koopmanrl
from koopmanrl.core.arrays import Array
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.models.model import Model

HORIZON, STRIDE = 50, 10
QUBE_SKIPPED, FASTER_TRAINING = 500, 10_637


def fit(log: Path, flags: str, run_dir: Path) -> Model:
    command = [sys.executable, "-m", "koopmanrl", "fit", str(log), *flags.split(), "--run_dir", str(run_dir)]
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the fit failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"\n{log.name}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {peak / 1e9:.2f} GB at the peak", flush=True)
    model: Model = koopmanrl.load(run_dir)
    return model


def last_step_error(model: Model, states: Array, actions: Array) -> Array:
    """The RMS error of the 50th step alone, from every tenth row, given the true actions."""
    h = model.history
    rows = np.arange(0, len(states) - h - HORIZON + 1, STRIDE)[:, None] + np.arange(h + HORIZON)
    forecast = model.simulate(states[rows[:, :h]], actions[rows[:, :-1]])
    return np.sqrt(np.mean((forecast[:, -1] - states[rows[:, -1]]) ** 2, axis=0))


def rigs(data: Path, scratch: Path, flags: str) -> None:
    columns = f"--state theta alpha --action plant_input --skip_rows {QUBE_SKIPPED}"
    model = fit(data / "qube/train.csv", f"{columns} {flags}", scratch / "qube")
    test = read_logs(data / "qube/test.csv", LogSettings(model.state_names, model.action_names, skip_rows=QUBE_SKIPPED))
    print(f"QUBE test error: {last_step_error(model, test.states, test.actions).round(5)}\n", flush=True)

    lines = (data / "faster/faster.csv").read_text().splitlines(keepends=True)
    (scratch / "faster.csv").write_text("".join(lines[: 1 + FASTER_TRAINING]))
    model = fit(scratch / "faster.csv", f"--state y --action u {flags}", scratch / "faster")
    whole = read_logs(data / "faster/faster.csv", LogSettings(model.state_names, model.action_names))
    error = last_step_error(model, whole.states[FASTER_TRAINING:], whole.actions[FASTER_TRAINING:])
    print(f"FASTER test error: {error.round(5)}")


def records(folder: Path, scratch: Path, flags: str) -> None:
    """Each is forecast in one free run, which begins after its warm-up or the model's history."""
    for path in sorted(folder.glob("*.npz")):
        record = np.load(path)
        u, y, test_u, test_y = (record[key].reshape(len(record[key]), -1) for key in ("u", "y", "test_u", "test_y"))
        np.savez(scratch / path.name, u=u, y=y)
        model = fit(scratch / path.name, f"--state y --action u {flags}", scratch / path.stem)
        first = max(int(record["warm_up"]) - model.history, 0)
        start = first + model.history
        forecast, std = model.simulate(test_y[first:start], test_u[first:-1], return_std=True)
        errors = np.abs(forecast - test_y[start:])
        print(f"Free-run error: {np.sqrt(np.mean(errors**2)):.3g}. In the band: {np.mean(errors < 2 * std):.0%}\n")


def large(rows: int, scratch: Path, flags: str) -> None:
    """Two coupled, noisy Duffing oscillators with an action each, in episodes of 1,000 rows."""
    rng, length, dt = np.random.default_rng(0), 1000, 0.05
    schema = pa.schema(dict.fromkeys(("episode", "t", "p", "q", "v", "w", "a", "b"), pa.float64()))
    with pyarrow.csv.CSVWriter(scratch / "large.csv", schema) as writer:
        for first in range(0, rows // length, 250):
            count = min(250, rows // length - first)
            x, block = rng.uniform(-1, 1, (count, 4)), np.empty((count, length, 8))
            for step in range(length):
                u, position = rng.uniform(-2, 2, (count, 2)), x[:, :2]
                block[:, step] = np.column_stack([first + np.arange(count), np.full(count, step * dt), x, u])
                force = u - position - position**3 + 0.3 * position[:, ::-1] - 0.4 * x[:, 2:]
                x = x + dt * np.hstack([x[:, 2:], force]) + 1e-3 * rng.standard_normal(x.shape)
            writer.write(pa.table(list(block.reshape(-1, 8).T), schema=schema))
    print(f"large.csv has {(scratch / 'large.csv').stat().st_size / 1e6:.0f} MB", flush=True)
    fit(scratch / "large.csv", f"--state p q v w --action a b --episode episode --time t {flags}", scratch / "fit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `koopmanrl fit`.")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--data", type=Path, help="a folder with qube/train.csv, qube/test.csv and faster/faster.csv")
    choice.add_argument("--records", type=Path, help="a folder of NPZ files with u, y, test_u, test_y and warm_up")
    choice.add_argument("--rows", type=int, help="the size of a simulated log")
    given, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.data:
            rigs(given.data, Path(folder), " ".join(others))
        elif given.records:
            records(given.records, Path(folder), " ".join(others))
        else:
            large(given.rows, Path(folder), " ".join(others))
