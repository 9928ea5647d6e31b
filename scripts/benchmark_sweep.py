"""Time a sweep of 16 runs with one worker and with two, which needs two idle cores, or a report on 2,000 folders."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from koopmanrl.runs.config import as_config
from koopmanrl_utils.sweep.campaign import read_campaign
from koopmanrl_utils.sweep.plan import merge, seeded, write_plan

# Published SKVI as it is tuned, on the four systems.
_SWEEP = "sweep --algorithms skvi --preset paper --environments LinearSystem FluidFlow Lorenz DoubleWell --seeds"


def _seconds(seeds: str, workers: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        flags = [seeds, "--num_workers", str(workers), "--output_dir", str(Path(scratch, "sweep"))]
        started = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "koopmanrl", *_SWEEP.split(), *flags], capture_output=True)
        if done.returncode:
            raise RuntimeError(f"the sweep failed:\n{done.stderr.decode(errors='replace')}")
        return time.perf_counter() - started


def sweep_seconds() -> tuple[float, float]:
    """Wall time of the whole command, start-up included, with one worker and with two."""
    _seconds("1", 2)  # fills numba's cache, which would otherwise slow the first timing alone
    return _seconds("1-4", 1), _seconds("1-4", 2)


def _invent_runs(root: Path) -> None:
    """The folders of the paper's three campaigns, with three more seeds in the first: 2,000 with random numbers."""
    rng = np.random.default_rng(0)
    for name, flags in (("episodic_returns", {"seeds": "1-28"}), ("ablation_skvi", {}), ("ablation_sakc", {})):
        cells, _ = merge(root / name, read_campaign(name, flags))
        for cell in cells:
            level = rng.lognormal(0.5, 0.3)
            steps = np.linspace(0, 50_000, 251 if cell.settings.env_id == "LinearSystem-v0" else 26, dtype=int)[1:]
            for seed in cell.seeds:
                (folder := root / name / cell.run_folder(seed)).mkdir(parents=True)
                returns = -1000 * (level + 20 * np.exp(-steps * level / 10_000)) * rng.lognormal(0, 0.3, len(steps))
                rows = "".join(f"{step},{value}\n" for step, value in zip(steps, returns, strict=True))
                ratio = level * rng.lognormal(0, 0.1)
                evaluation = {"mean_cost": 1000 * ratio, "cost_ratio": ratio, "reference": "best known"}
                summary = {"format_version": 1, "status": "finished", "env_steps": 80_000, "seconds": 100}
                (folder / "config.json").write_text(json.dumps(as_config(cell.agent, seeded(cell.settings, seed))))
                (folder / "returns.csv").write_text("step,episodic_return\n" + rows)
                (folder / "summary.json").write_text(json.dumps(summary | {"evaluation": evaluation}))
        write_plan(root / name, cells)


def report_cost() -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of a report on 2,000 run folders."""
    with tempfile.TemporaryDirectory() as scratch:
        _invent_runs(Path(scratch))
        started = time.perf_counter()
        command = [sys.executable, "-m", "koopmanrl", "report", scratch]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError("the report failed.")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=("sweep", "report"), default="sweep")
    if parser.parse_args().what == "report":
        print("A report on 2,000 run folders: {:.1f} s, {:.1f} s of CPU, {:.0f} MB".format(*report_cost()))
    else:
        one, two = sweep_seconds()
        print(f"16 runs: {one:.1f} s with one worker, {two:.1f} s with two, {one / two:.2f} times faster")
