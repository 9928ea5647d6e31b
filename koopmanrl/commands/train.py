"""`koopmanrl sakc`, and the same for every other agent."""

from functools import partial

from koopmanrl.agents.settings import LIMITS, LOG_FIELDS, TensorSettings
from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import fields_of
from koopmanrl.core.settings import PRESETS, EnvironmentSettings
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.cli import Parser, spelled
from koopmanrl.runs.config import preset_values, resolve

_OF_MPC = (*LIMITS, "disturbance", "move_weights")
_OF_A_TASK = (
    "state",
    "action",
    "target",
    "reward",
    "terminated",
    "truncated",
    "next_state",
    "action_low",
    "action_high",
)


def _flags_by_title(agent: Algorithm) -> dict[str, list[str]]:
    fields = fields_of(agent.settings)
    published = [name for name, field in fields.items() if field.only and field.only[1] != "imagined"]
    last = ["exp_name", "threads", "cuda", "torch_deterministic", "checkpoint_seconds"]
    if "num_rounds" not in fields or agent.name == "mpc":
        published = []
    return {
        "most runs need only these": ["env_id", "data", "seed", "total_timesteps", "preset", "start_from"],
        "the environment": [
            *fields_of(EnvironmentSettings),
            "eval_episodes",
            "curve_episodes",
            "num_starts",
            "screen_readings",
        ],
        "with --data": [*_OF_A_TASK, *LOG_FIELDS, "steady_action"],
        "limits": list(LIMITS),
        "the model": list(fields_of(TensorSettings)),
        "the algorithm": [name for name in fields if name not in published + last],
        "the published algorithm alone (--preset paper)": published,
        "the run": last,
    }


def main(agent: Algorithm, argv: list[str]) -> int:
    default, paper = (vars(agent.settings(**preset_values(agent, preset, ""))) for preset in PRESETS)

    shown = {name: spelled(value) for name, value in default.items()}
    for name, value in paper.items():
        if value != default[name] and name != "preset":
            shown[name] += f"; paper: {spelled(value)}"
    shown["start_from"] = ""

    order = "A flag beats the configuration file, which beats the preset. On a benchmark, paper has its tuned settings."
    parser = Parser(agent.name, f"{agent.description} {order}")
    first, *_, last = parser.add_settings(agent.settings, _flags_by_title(agent), shown)
    first.add_argument("--run_dir", metavar="DIR", help=f"a new or empty folder [under runs/{agent.name.upper()}]")
    last.add_argument("--config_file", metavar="FILE", help="JSON settings: yours, a run's config.json or the authors'")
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
    settings = resolve(agent, given)

    from koopmanrl.commands.watching import watched
    from koopmanrl.runs.recording import start_run

    return watched(agent, settings, partial(start_run, agent, settings, run_dir))
