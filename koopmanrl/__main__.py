"""`koopmanrl COMMAND`: a table of names to modules, each imported on use."""

import sys
from importlib import import_module

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.core.version import VERSION
from koopmanrl.registry import AGENTS, find_algorithm
from koopmanrl.runs.cli import run_command

# name: (module with a `main(argv)`, what it does)
COMMANDS = {
    "resume": ("koopmanrl.commands.resume", "go on with an interrupted run"),
    "evaluate": ("koopmanrl.commands.evaluate", "the cost of runs' policies, beside no control and LQR"),
    "plot": ("koopmanrl.commands.plot", "draw learning curves, trajectories, values and policies"),
    "explain": ("koopmanrl.commands.explain", "print a tensor's dynamics and a run's value as formulas"),
    "fit": ("koopmanrl.commands.fit", "fit a forecasting model to measured logs"),
    "export": ("koopmanrl.commands.export", "write a run's policy as C99"),
    "sweep": ("koopmanrl_utils.sweep", "many runs, on this machine or a Dask cluster"),
    "tune": ("koopmanrl_utils.tune", "search an agent's settings with Optuna"),
    "report": ("koopmanrl_utils.report", "a page, tables and figures from a folder of runs"),
    "generate_tensor": ("koopmanrl.commands.generate_tensor", "fit a Koopman tensor to random paths"),
}


def _usage() -> str:
    listing = "\n".join(f"  {name:<17}{text}" for name, (_, text) in (AGENTS | COMMANDS).items())
    return f"usage: koopmanrl COMMAND [flags]\n\n{listing}\n\n`koopmanrl COMMAND --help` lists a command's flags."


def dispatch(argv: list[str]) -> int | None:
    if not argv or argv[0] in ("-h", "--help", "--version"):
        print(f"koopmanrl {VERSION}" if "--version" in argv else _usage())
        return 0
    name = argv[0].replace("-", "_")
    if name in AGENTS:
        from koopmanrl.commands.train import main as train

        return train(find_algorithm(name), argv[1:])
    if name not in COMMANDS:
        raise InputError(unknown("command", argv[0], [*AGENTS, *COMMANDS]))
    return import_module(COMMANDS[name][0]).main(argv[1:])


def main(*command: str) -> None:
    """Run `koopmanrl` on the words of `command` followed by the process's arguments, and exit."""
    sys.exit(run_command(dispatch, [*command, *sys.argv[1:]]))


if __name__ == "__main__":
    main()
