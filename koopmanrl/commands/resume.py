"""Go on with an interrupted run without asking again for the steps that it has taken, or repair a finished one."""

from functools import partial
from pathlib import Path

from koopmanrl.registry import find_algorithm
from koopmanrl.runs.cli import Parser
from koopmanrl.runs.folder import stored_config


def main(argv: list[str]) -> int:
    parser = Parser("resume", __doc__)
    parser.add_positional("run_dir", "the run's folder")
    folder = Path(parser.read(argv)["run_dir"])
    agent = find_algorithm(stored_config(folder)["algorithm"])

    from koopmanrl.commands.watching import watched
    from koopmanrl.runs.recording import resume_run, stored_settings

    return watched(agent, stored_settings(agent, folder), partial(resume_run, agent, folder))
