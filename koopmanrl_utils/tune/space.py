"""Search spaces: for each setting a list of choices, or a range as {"low", "high", "log"}."""

from collections.abc import Mapping
from typing import Any

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.core.fields import Field, fields_of
from koopmanrl.core.files import read_json
from koopmanrl.core.settings import AgentSettings
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.cli import spelled
from koopmanrl_utils.sweep.campaign import setting_name
from koopmanrl_utils.sweep.flags import assignments, listed

Space = dict[str, Any]

_PUBLISHED = {"state_order": "1:4", "action_order": "1:4", "num_paths": "50:200", "num_steps_per_path": "75:300"}
# How much data is gathered stays out of these: a score that is cost alone would only ever ask for more.
_IMAGINED = {"local_features": "50:300", "local_width": "0.5:2:log", "return_steps": "40:200:log"}
_IMAGINED |= {"slope_weight": "0.3:30:log"}
_SPACES = {
    ("skvi", "default"): _IMAGINED,
    ("sakc", "default"): _IMAGINED | {"imagined_steps": "8:64:log", "policy_lr": "3e-4:3e-2:log"},
    ("skvi", "paper"): _PUBLISHED | {"num_training_epochs": "100:175"},
    ("sakc", "paper"): _PUBLISHED | {"v_lr": "1e-4:1e-1:log", "q_lr": "1e-4:1e-1:log"},
}
_FORMS = "LOW:HIGH, LOW:HIGH:log or A,B,C"


def usual_space(agent: Algorithm, preset: str, fixed: Mapping[str, Any]) -> Space:
    """The space that goes with a preset, without the settings that are fixed."""
    space = {name: text for name, text in _SPACES.get((agent.name, preset), {}).items() if name not in fixed}
    if not space:
        raise InputError(
            f"there is nothing to search for {agent.name}. Give --space NAME=RANGE, a range being {_FORMS}."
        )
    return checked_space(agent, space)


def read_space(agent: Algorithm, words: list[str]) -> Space:
    """From NAME=RANGE words, or from one JSON file."""
    if len(words) > 1 or "=" in words[0]:
        return checked_space(agent, assignments(words, "space", "gamma=0.9:0.999"))
    content = read_json(words[0])
    try:
        return checked_space(agent, {setting_name(key): value for key, value in content.items()})
    except InputError as error:
        raise InputError(f"{words[0]}: {error}") from None


def checked_space(agent: Algorithm, space: Mapping[str, Any]) -> Space:
    fields = fields_of(agent.settings)
    if not space:
        raise InputError("the space is empty.")
    for name in space:
        if name not in fields:
            raise InputError(unknown("setting", name, fields))
        if name != "total_timesteps" and name in fields_of(AgentSettings):
            raise InputError(f"{name} cannot be searched: it is not a setting of the algorithm itself.")
    return {name: _dimension(fields[name], space[name]) for name in sorted(space)}


def _dimension(field: Field, given: Any) -> Any:
    if isinstance(given, str):
        parts = [part.strip() for part in given.split(":")]
        if len(parts) == 1:
            given = listed(given)
        elif parts[2:] in ([], ["log"]):
            given = {"low": parts[0], "high": parts[1], "log": len(parts) == 3}
    if isinstance(given, list):
        if len(choices := list(dict.fromkeys(map(field.check, given)))) < 2:
            raise InputError(f"{field.name} needs two choices or more. To fix it, give --{field.name}.")
        return choices
    if not (isinstance(given, dict) and given.keys() - {"log"} == {"low", "high"} and given.get("log", 0) in (0, 1)):
        raise InputError(f"the range of {field.name} must be {_FORMS}, not {given!r}.")
    if field.many or field.kind not in (int, float):
        raise InputError(f"{field.name} is not one number, so it takes choices such as A,B and no range.")
    low, high, log = field.check(given["low"]), field.check(given["high"]), bool(given.get("log"))
    if low is None or high is None or low >= high or (log and low <= 0):
        raise InputError(f"the range of {field.name} must rise{' from above zero' if log else ''}: {low} to {high}.")
    return {"low": low, "high": high, "log": log}


def described(space: Space) -> str:
    """As it is typed after --space."""

    def text(given: Any) -> str:
        if isinstance(given, list):
            return ",".join(map(spelled, given))
        return f"{given['low']}:{given['high']}{':log' if given['log'] else ''}"

    return " ".join(f"{name}={text(given)}" for name, given in space.items())
