"""The flags and checks that sweeps and tuning share."""

import argparse
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from koopmanrl.agents.settings import LogTaskSettings
from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import Field, fields_of
from koopmanrl.core.settings import AgentSettings
from koopmanrl.data.logs.settings import RewardSettings, column_names
from koopmanrl.environments import BENCHMARKS
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.cli import Parser
from koopmanrl_utils.sweep.campaign import setting_name
from koopmanrl_utils.sweep.plan import seeded


def add_agent_flags(parser: Parser, algorithms: Iterable[str]) -> list[str]:
    """Accept every setting of these algorithms but the seed and the environment, unlisted: -> their names."""
    fields: dict[str, Field] = {}
    for algorithm in algorithms:
        fields |= fields_of(find_algorithm(algorithm).settings)
    del fields["seed"], fields["env_id"], fields["from_python"]
    for name, field in fields.items():
        options: dict[str, Any] = {"default": argparse.SUPPRESS, "dest": name, "help": argparse.SUPPRESS}
        if name == "preset":
            options |= {"help": f"{field.text} [{field.default}]", "metavar": "|".join(field.choices)}
        if field.kind is bool:
            parser.add_argument(f"--no_{name}", action="store_false", **options)
            options |= {"nargs": "?", "const": True}
        if field.many:
            options["nargs"] = "+"
        parser.add_argument(f"--{name}", **options)
    return list(fields)


def taken(given: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Move those of `names` that were given out of `given`."""
    return {name: value for name in names if (value := given.pop(name, None)) is not None}


def assignments(words: Iterable[str], flag: str, example: str) -> dict[str, str]:
    """NAME=TEXT words by name."""
    found: dict[str, str] = {}
    for word in words:
        name, _, text = word.partition("=")
        if not name or not text.strip():
            raise InputError(f"--{flag} takes words such as {example}, not {word!r}.")
        if setting_name(name) in found:
            raise InputError(f"--{flag} gives {name} twice.")
        found[setting_name(name)] = text
    return found


def listed(text: str) -> list[Any]:
    """Values between commas. Spaces part the items of one value, as in linearize_at='1 0,-1 0'."""
    if text.lstrip().startswith("{"):  # JSON objects, whose own commas part nothing
        try:
            return list(json.loads(f"[{text}]"))
        except json.JSONDecodeError as error:
            raise InputError(f"{text!r} is not a list of JSON objects between commas ({error.msg}).") from None
    return [items if len(items := value.split()) > 1 else value.strip() for value in text.split(",")]


def output_folder(given: str | None) -> Path:
    if not given:
        raise InputError("name a folder for the runs with --output_dir DIR.")
    return Path(given)


def require_runnable(runs: Iterable[tuple[Algorithm, AgentSettings]], here: bool) -> None:
    """Meet the mistakes that show before any training. `here` is false if the runs are for other machines."""
    from koopmanrl.data.logs.reading import read_logs
    from koopmanrl.data.logs.rewards import read_rewarded
    from koopmanrl.runs.devices import numerical_state
    from koopmanrl.runs.training import simulator_for
    from koopmanrl.training.log_goal import action_bounds, per_column

    seen: set[object] = set()
    for agent, settings in runs:
        if settings.logs:
            agent.build(seeded(settings, settings.seed), None)
            assert isinstance(settings, LogTaskSettings)
            if here and (files := (settings.logs, *column_names(settings))) not in seen:
                seen.add(files)
                if settings.offline and isinstance(settings, RewardSettings):
                    read_rewarded(settings.logs, settings)
                    continue
                log = read_logs(settings.logs, settings)
                per_column(settings, "target", log.state_names)
                action_bounds(settings, log.action_names)
            continue
        benchmark = settings.env_id in BENCHMARKS
        if settings.cuda and here:
            with numerical_state(settings):
                pass
        if not benchmark and settings.place in seen:
            continue
        seen.add(settings.place)
        settings, mistake = seeded(settings, settings.seed), None
        # Any other error is a failure of those runs, which they will report while the rest go on.
        with suppress(Exception):
            try:
                with simulator_for(settings) as simulator:
                    if benchmark and not settings.cuda:  # a user's environment is stepped by workers only
                        agent.build(settings, simulator)
            except InputError as error:
                mistake = error
        if mistake:
            raise InputError(f"{agent.name} on {settings.env_id}: {mistake}")
