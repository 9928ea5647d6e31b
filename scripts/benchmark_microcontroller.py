"""Default `mpc` designs in closed loop on an emulated Cortex-M4F: their flash, RAM and instructions, and their error.

It needs arm-none-eabi-gcc with newlib, and qemu-system-arm."""

import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import koopmanrl
from koopmanrl.core.arrays import Array
from koopmanrl.core.fields import setting
from koopmanrl.export.dialect import Dialect
from koopmanrl.export.files import c_files
from koopmanrl.runs.cli import Parser, run_command, settings_from

sys.path.append(str(Path(__file__).parent.parent / "tests"))
rigs = import_module("rigs")
plants = import_module("plants")

TOOLS = ("arm-none-eabi-gcc", "qemu-system-arm")
_BOARD = Path(__file__).parent / "cortex_m4"
_COMPILE = "arm-none-eabi-gcc -std=c99 -O2 -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
_LINK = "-nostartfiles -Wl,--gc-sections --specs=nano.specs -I. -lm -o firmware.elf"
_RUN = "qemu-system-arm -M mps2-an386 -icount shift=5 -semihosting -display none -serial none -monitor none -nic none"
_INSTRUCTIONS_PER_TICK = 40 / 2**5  # the timer ticks every 40 ns, and `shift` gives an instruction its nanoseconds
_PLANTS = ("Servo", "Heater", "LateHeater", "Level", "Inverse", "Exothermic", "FourTanks", "Valve", "Reactor", "Maglev")


@dataclass(frozen=True)
class Settings:
    plants: tuple[str, ...] = setting(_PLANTS, "of tests/rigs.py and tests/plants.py", choices=_PLANTS)
    seeds: tuple[int, ...] = setting((0, 1, 2), "of the logs; each trial's noise has the next seed", least=0)
    precision: str = setting("single", "of the export", choices=("single", "double"))


@dataclass
class Board:
    process: "subprocess.Popen[bytes]"
    answer: np.dtype
    flash: int  # with libm and the harness
    ram: int = 0  # the state and the deepest stack
    instructions: list[float] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)

    def act(self, y: Array, target: Array) -> Array:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(np.r_[y, target].astype(self.answer["action"].base).tobytes())
        self.process.stdin.flush()
        [answer] = np.frombuffer(self.process.stdout.read(self.answer.itemsize), self.answer)
        self.ram = int(answer["state"] + answer["stack"])
        self.instructions.append(_INSTRUCTIONS_PER_TICK * answer["ticks"])
        self.statuses.append(int(answer["status"]))
        return np.array(answer["action"], float)


@contextmanager
def emulated(policy: koopmanrl.Policy, folder: Path, precision: str = "single") -> Iterator[Board]:
    dialect = Dialect(precision=precision)
    for name, text in c_files(policy, "benchmark", dialect=dialect).items():
        (folder / name).write_text(text, encoding="utf-8")
    subprocess.run([*_COMPILE.split(), "-c", "controller.c"], cwd=folder, check=True)
    board = [f"-DREAL={dialect.translated('double')}", "-T", str(_BOARD / "board.ld"), str(_BOARD / "harness.c")]
    subprocess.run([*_COMPILE.split(), *board, "controller.o", *_LINK.split()], cwd=folder, check=True)
    text_bytes, data_bytes = subprocess.check_output(["arm-none-eabi-size", "firmware.elf"], cwd=folder).split()[6:8]
    counts = [(name, np.uint32) for name in ("status", "ticks", "stack", "state")]
    answer = np.dtype([("action", dialect.dtype, len(policy.low)), *counts])
    command = [*_RUN.split(), "-kernel", "firmware.elf"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        yield Board(process, answer, int(text_bytes) + int(data_bytes))


def designed(name: str, seed: int, folder: Path) -> tuple[Any, Any]:
    """The plant's class, and its policy."""
    module = plants if hasattr(plants, name) else rigs
    kind = getattr(module, name)
    module.write_log(kind, log := folder / "log.csv", seed=seed)
    task = {"state": kind.states, "action": kind.actions, "target": kind.rest, "action_rate": kind.rate}
    task |= {"action_low": kind.low, "action_high": kind.high, "state_high": getattr(kind, "state_high", np.inf)}
    return kind, koopmanrl.train("mpc", data=log, **task).policy


def measure(name: str, seed: int, precision: str, folder: Path) -> list[float]:
    kind, policy = designed(name, seed, folder)
    in_python = rigs.trial(kind, lambda y, target: policy.act(y, target=target), seed + 1)["iae"]
    with emulated(policy, folder, precision) as board:
        departure = 100 * abs(rigs.trial(kind, board.act, seed + 1)["iae"] / in_python - 1)
    work = [np.median(board.instructions) / 1000, max(board.instructions) / 1000]
    return [not policy.predictor.linear, *work, board.ram / 1000, board.flash / 1000, departure]


def main(argv: list[str]) -> None:
    parser = Parser("python scripts/benchmark_microcontroller.py", __doc__)
    parser.add_settings(Settings)
    settings = settings_from(Settings, parser.read(argv))
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        raise koopmanrl.InputError(f"{' and '.join(missing)} must be on the PATH.")
    warnings.simplefilter("ignore", koopmanrl.KoopmanWarning)
    print("| Plant | Nonlinear | Median step | Worst step | RAM, kB | Flash, kB | Error off Python's, % |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in settings.plants:
            runs = np.array([measure(name, seed, settings.precision, Path(scratch)) for seed in settings.seeds])
            _, median, worst, ram, flash, departure = runs.max(axis=0)
            cells = f"{median:,.0f} | {worst:,.0f} | {ram:.1f} | {flash:.1f} | {departure:.2f}"
            print(f"| {name} | {runs[:, 0].sum():.0f} of {len(runs)} | {cells} |", flush=True)


if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
