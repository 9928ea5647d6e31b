"""Time koopmanrl beside its peers, interleaved and repeated, on one thread each. Needs `pip install '.[benchmark]'`.

Every contender is a process of its own, so that its peak memory is its own. Timings on a shared machine are noisy:
compare only the ratios within one run. The tables of docs/performance.md are rewritten.
"""

import os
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
from statistics import median

from pages import SYSTEMS, markdown, rewrite

from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import setting
from koopmanrl.environments import BENCHMARKS
from koopmanrl.runs.cli import Parser, run_command, settings_from
from koopmanrl.runs.display import progress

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
POLICIES = {
    "act sakc": "default SAKC",
    "act skvi": "default SKVI",
    "act sakc paper": "published SAKC",
    "act skvi paper": "published SKVI",
}
# What is done, our contender, the other one, and what to call that.
PAIRS = [
    ("A training step of the published SAKC", "step sakc", "step sb3", "Stable-Baselines3's SAC"),
    ("", "step sakc", "step sbx", "SBX's SAC"),
    ("", "step sakc", "step floor", "its matrix products alone"),
    *((f"`act` of the {label}", name, "act sb3", "Stable-Baselines3's `predict`") for name, label in POLICIES.items()),
    ("A tensor of 100,000 rows, degrees 2 and 2", "fit ours 2 2", "fit pykoop 2 2", "pykoop"),
    ("The same, degrees 4 and 2", "fit ours 4 2", "fit pykoop 4 2", "pykoop"),
    ("One row of a tensor of 10 million", "scale 10000000", "scale 1000000", "one of a million"),
    ("A sweep of 16 runs on two workers", "sweep 2 workers", "sweep 1 worker", "on one"),
]
COMMANDS = {
    ("sakc", "default"): "SAKC, default",
    ("skvi", "default"): "SKVI, default",
    ("skvi", "paper"): "SKVI as published",
}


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
        for agent, preset in COMMANDS:
            for env_id in BENCHMARKS:
                name, words = f"run {agent} {preset} {env_id}", [agent, "--preset", preset, "--env_id", env_id]
                words += ["--seed", str(seed)]
                if preset == "default":
                    cache_folder = tempfile.mkdtemp(dir=cache)
                    results.time_command(f"{name}, compiling", words, NUMBA_CACHE_DIR=cache_folder)
                results.time_command(name, words, NUMBA_CACHE_DIR=cache_folder)
                yield name


def _time(seconds: float) -> str:
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0.0, "ns")) if seconds >= pair[0])
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def parts_table(results: Results) -> str:
    def cost(name: str) -> str:
        memory = f", {megabytes:.0f} MB" if (megabytes := results.megabytes[name]) else ""
        return _time(median(results.seconds[name])) + memory

    rows = []
    for task, ours, theirs, label in PAIRS:
        if ratios := [a / b for a, b in zip(results.seconds[theirs], results.seconds[ours], strict=True)]:
            spread = f"{median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
            rows.append([task, cost(ours) if task else "", f"{label}: {cost(theirs)}", spread])
    return markdown(["What is timed", "koopmanrl", "Beside it", "Times as fast"], rows)


def commands_table(results: Results) -> str:
    t = 50_000 * median(results.seconds["step sb3"])

    def cell(name: str) -> str:
        seconds = median(results.seconds[name])
        return f"{seconds:.1f} s, T/{t / seconds:.0f}, {results.megabytes[name]:.0f} MB"

    rows = []
    for (agent, preset), label in COMMANDS.items():
        rows.append([label, *(cell(f"run {agent} {preset} {env_id}") for env_id in SYSTEMS)])
        if preset == "default":
            compiling = (cell(f"run {agent} {preset} {env_id}, compiling") for env_id in SYSTEMS)
            rows.append(["The same, compiling its kernels", *compiling])
    return markdown([f"T = {t:,.0f} s", *SYSTEMS.values()], rows)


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
    if "commands" in parts:
        rewrite("docs/performance.md", "commands", commands_table(results))
    if {*PARTS} - {"commands"} <= {*parts}:
        rewrite("docs/performance.md", "parts", parts_table(results))
    else:
        print(parts_table(results))


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
