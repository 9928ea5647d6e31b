"""Keyword arguments as a setting: one JSON object."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from koopmanrl.core.errors import InputError


class Keywords(dict[str, Any]):
    """It is never changed once it is made, so it may be hashed, like every other setting."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __str__(self) -> str:
        return json.dumps(self, sort_keys=True, ensure_ascii=False)

    @classmethod
    def read(cls, name: str, given: object) -> "Keywords":
        """From a mapping or its JSON, as it will be read again from a `config.json`."""
        advice = f"""{name} must be one JSON object, as in --{name} '{{"g": 9.81}}'"""
        try:
            content = json.loads(given) if isinstance(given, str) else given
            if isinstance(content, Mapping):
                text = json.dumps(dict(content), default=_as_list)
                return cls(_with_infinities(json.loads(text)))
        except json.JSONDecodeError as error:
            raise InputError(f"{advice}, not {given!r} ({error.msg} at character {error.pos + 1}).") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{advice}, but {error}. Make the environment yourself, and pass that.") from None
        raise InputError(f"{advice}, not {given!r}.")


def _as_list(value: object) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _with_infinities(node: Any) -> Any:
    """JSON has no such number, so our files spell it as text."""
    if isinstance(node, dict):
        return {key: _with_infinities(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_with_infinities(value) for value in node]
    if node != node:
        raise ValueError("it holds NaN")
    return float(node) if node in ("inf", "-inf") else node
