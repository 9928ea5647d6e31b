"""Time koopmanrl beside its peers, interleaved and repeated, on one thread each. Needs `pip install '.[benchmark]'`.

Every contender is a process of its own, so that its peak memory is its own. Timings on a shared machine are noisy:
compare only the ratios within one run.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import setting
from koopmanrl.environments import BENCHMARKS
from koopmanrl.runs.cli import Parser, run_command, settings_from
from koopmanrl.runs.display import progress, table

PARTS = ("step", "act", "fit", "scale", "commands", "sweep")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1") | {
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    "JAX_PLATFORMS": "cpu",
}
# Contenders that take turns, by their names in benchmark_contenders.py.
GROUPS = {
    "step": ("step sakc", "step floor", "step sb3", "step sbx"),
    "act": ("act sakc", "act skvi", "act sakc paper", "act skvi paper", "act sb3"),
    "fit": ("fit ours 2 2", "fit pykoop 2 2", "fit ours 4 2", "fit pykoop 4 2"),
    "scale": ("scale 1000000", "scale 10000000"),
}
# (what is compared, numerator, denominator)
RATIOS = [
    ("SB3's step / paper SAKC's", "step sb3", "step sakc"),
    ("SBX's step / paper SAKC's", "step sbx", "step sakc"),
    ("paper SAKC's step / the floor", "step sakc", "step floor"),
    *((f"SB3's predict / {name}", "act sb3", name) for name in GROUPS["act"][:-1]),
    *((f"pykoop / ours, orders {orders}", f"fit pykoop {orders}", f"fit ours {orders}") for orders in ("2 2", "4 2")),
    ("time per row, 10 million / 1 million", "scale 10000000", "scale 1000000"),
    ("sweep, one worker / two", "sweep 1 worker", "sweep 2 workers"),
]


@dataclass(frozen=True)
class Settings:
    parts: tuple[str, ...] = setting(PARTS, "what to time", choices=PARTS)
    repeats: int = setting(7, "turns of each contender", least=1)
    command_repeats: int = setting(1, "runs of each whole command, with seeds from 1, and of each sweep", least=1)


class Results:
    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.megabytes: dict[str, float] = defaultdict(float)

    @contextmanager
    def process(self, name: str, words: list[str], **variables: str) -> Iterator[subprocess.Popen[str]]:
        """Python on one thread and, where the system allows it, on one core. Notes its peak memory."""
        with tempfile.TemporaryDirectory() as scratch, (Path(scratch) / "errors").open("w+") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors.fileno()}
            environment = os.environ | ONE_THREAD | variables
            child = subprocess.Popen([sys.executable, *words], cwd=scratch, env=environment, text=True, **pipes)  # type: ignore[call-overload]
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(child.pid, {min(os.sched_getaffinity(0))})
            try:
                yield child
            finally:
                child.stdin.close()
                child.stdout.read()
                _, status, usage = os.wait4(child.pid, 0)
                child.returncode = status
                if status:
                    errors.seek(0)
                    raise OSError(f"{name} failed:\n{errors.read()[-2000:]}")
        self.megabytes[name] = max(
            self.megabytes[name], usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 976.5625)
        )

    def take_turns(self, names: tuple[str, ...], repeats: int) -> None:
        script = str(Path(__file__).with_name("benchmark_contenders.py").resolve())
        with ExitStack() as stack:
            children = {name: stack.enter_context(self.process(name, [script, *name.split()])) for name in names}
            for turn in range(1 + repeats):  # the first turn warms up
                for name, child in children.items():
                    assert child.stdin and child.stdout
                    print(file=child.stdin, flush=True)
                    self.seconds[name] += [float(child.stdout.readline())][: bool(turn)]

    def time_command(self, name: str, words: list[str], **variables: str) -> None:
        started = time.perf_counter()
        with self.process(name, ["-m", "koopmanrl", *words], **variables):
            pass
        self.seconds[name].append(time.perf_counter() - started)


def commands(results: Results, seed: int) -> Iterator[str]:
    """Whole commands, start-up included. A first run also compiles the kernels, into an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        for agent, preset in (("sakc", "default"), ("skvi", "default"), ("skvi", "paper")):
            for env_id in BENCHMARKS:
                name, words = f"run {agent} {preset} {env_id}", [agent, "--preset", preset, "--env_id", env_id]
                words += ["--seed", str(seed)]
                if preset == "default":
                    cache_folder = tempfile.mkdtemp(dir=cache)
                    results.time_command(f"{name}, compiling", words, NUMBA_CACHE_DIR=cache_folder)
                results.time_command(name, words, NUMBA_CACHE_DIR=cache_folder)
                yield name


def show(results: Results) -> None:
    def spread(values: list[float]) -> list[str]:
        return [f"{value:.3g}" for value in (statistics.median(values), min(values), max(values))]

    seconds = results.seconds
    rows = [(name, *spread(values), round(results.megabytes[name]) or "") for name, values in seconds.items()]
    print(table(("seconds per step, call, row or run", "median", "least", "most", "peak MB"), rows))
    pairs = ((label, seconds[top], seconds[bottom]) for label, top, bottom in RATIOS if top in seconds)
    ratios = [(label, *spread([a / b for a, b in zip(top, bottom, strict=True)])) for label, top, bottom in pairs]
    if "step sb3" in seconds:
        t = 50_000 * statistics.median(seconds["step sb3"])
        print(f"\nT, Stable-Baselines3's time for 50,000 steps, is {t:.0f} s.")
        runs = ((name, values) for name, values in seconds.items() if name.startswith("run "))
        ratios += [(f"T / {name}", *spread([t / value for value in values])) for name, values in runs]
    print("\n" + table(("ratio", "median", "least", "most"), ratios))
    if "scale 10000000" in seconds:
        print(f"\nOf the peak at 10 million rows, the data is {10_000_000 * 7 * 8 / 1e6:.0f} MB.")


def main(argv: list[str]) -> None:
    parser = Parser("python scripts/benchmark.py", __doc__)
    parser.add_settings(Settings)
    settings, results = settings_from(Settings, parser.read(argv)), Results()
    if missing := [name for name in ("stable_baselines3", "sbx", "pykoop") if not find_spec(name)]:
        raise InputError(f"{', '.join(missing)} must be installed: pip install '.[benchmark]'")
    parts = [part for part in PARTS if part in settings.parts or (part == "step" and "commands" in settings.parts)]
    with progress("benchmark") as update:
        for done, part in enumerate(parts):
            update(done, len(parts), f"parts, now {part}")
            if part in GROUPS:
                results.take_turns(GROUPS[part], settings.repeats)
            for seed in range(1, settings.command_repeats + 1):
                if part == "commands":
                    for name in commands(results, seed):
                        update(done, len(parts), f"parts, {name}")
                elif part == "sweep":
                    from benchmark_sweep import sweep_seconds

                    for name, seconds in zip(("sweep 1 worker", "sweep 2 workers"), sweep_seconds(), strict=True):
                        results.seconds[name].append(seconds)
    show(results)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
