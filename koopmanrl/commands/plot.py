"""Draw learning curves and, for each run, controlled beside uncontrolled trajectories, the actions, the value and
the policy on a plane, and an animation. For `mpc`, its predicted responses and its margins."""

import numpy as np

from koopmanrl.commands.plot_settings import PlotSettings
from koopmanrl.core.errors import InputError
from koopmanrl.core.threads import threads
from koopmanrl.runs.cli import Parser, settings_from


def main(argv: list[str]) -> None:
    parser = Parser("plot", __doc__)
    parser.add_positional("run_dirs", "run folders", many=True)
    parser.add_settings(PlotSettings)
    given = parser.read(argv)
    folders = given.pop("run_dirs")
    settings = settings_from(PlotSettings, given)

    from koopmanrl.commands.plotting import plot_runs

    with threads(1), np.errstate(all="ignore"):
        written = plot_runs(folders, settings)
    if not written:
        raise InputError("there is nothing to draw.")
    print("Wrote", *written, sep="\n  ")
