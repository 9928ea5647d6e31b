"""Configurations that earlier releases stored."""

from typing import Any

from koopmanrl.core.settings import imagines

# The default preset's value up to format 2, and now.
_OF_FORMAT_2 = {"hidden_size": (32, None), "policy_lr": (0.007, None), "trial_updates": (0.2, 0.5)}


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """A stored configuration, in which what the default preset once fixed is left to today's."""
    if config["format_version"] >= 3 or config.get("preset") != "default" or not imagines(config):
        return config
    return config | {name: new for name, (old, new) in _OF_FORMAT_2.items() if config.get(name) == old}
