"""`koopmanrl sakc`, and the same for every other agent."""

from functools import partial

from koopmanrl.core.errors import InputError
from koopmanrl.core.settings import PRESETS, AgentSettings
from koopmanrl.runs.agent import Agent
from koopmanrl.runs.cli import Parser, spelled
from koopmanrl.runs.config import preset_values, resolve

_OF_MPC = ("state_low", "state_high", "action_rate", "disturbance", "move_weights")


def main(agent: Agent, argv: list[str]) -> int:
    default, paper = (vars(agent.settings(**preset_values(agent, preset, ""))) for preset in PRESETS)

    def show(name: str) -> str:
        same = default[name] == paper[name] or name == "preset"
        return spelled(default[name]) + ("" if same else f"; paper: {spelled(paper[name])}")

    order = "A flag beats the configuration file, which beats the preset. On a benchmark, paper has its tuned settings."
    parser = Parser(agent.name, f"{agent.description} {order}")
    parser.add_argument(
        "--config_file", metavar="FILE", help="JSON settings: yours, a run's config.json or the authors'"
    )
    parser.add_argument("--run_dir", metavar="DIR", help=f"a new or empty folder [under runs/{agent.name.upper()}]")
    parser.add_settings(agent.settings, show)
    if "--data" in argv and not hasattr(agent.settings, "data"):
        raise InputError(
            f"{agent.name} needs an environment. `koopmanrl mpc`, `skvi --data` and `sakc --data` learn from logs."
        )
    for name in (word[2:].replace("-", "_") for word in argv if word.startswith("--")):
        if name in _OF_MPC and not hasattr(agent.settings, name):
            raise InputError(f"{agent.name} has no --{name}. `koopmanrl mpc` has, and can follow a moving target too.")
    given = parser.read(argv)
    if (run_dir := given.pop("run_dir")) == "":
        raise InputError("run_dir is empty: name a folder, or leave the flag out.")
    settings: AgentSettings = resolve(agent, given)

    from koopmanrl.commands.watching import watched
    from koopmanrl.runs.recording import start_run

    return watched(agent, settings, partial(start_run, agent, settings, run_dir))
