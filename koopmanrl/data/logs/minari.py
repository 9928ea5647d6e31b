"""A Minari dataset, as a table and the settings that read it. It is known by what it can do, and not imported."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.data.actions import as_box
from koopmanrl.data.observations import flattened, layout_of

_COLUMNS = {"state": "observation", "action": "action", "next_state": "next", "reward": "reward", "terminated": "end"}


def is_dataset(given: object) -> bool:
    return hasattr(given, "iterate_episodes")


def with_datasets_read(values: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a call, with a table in place of each dataset in its `data`."""
    data = values.get("data")
    logs: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if not any(map(is_dataset, logs)):
        return values
    if named := [name for name in (*_COLUMNS, "truncated", "episode", "time") if name in values]:
        raise InputError(f"a Minari dataset says what its columns are: leave out {', '.join(named)}.")
    actions = as_box(next(filter(is_dataset, logs)).action_space)
    space: dict[str, Any] = {"discrete": actions.dtype is not None and actions.dtype.kind in "iu"}
    if actions.is_bounded():
        space |= {"action_low": actions.low.ravel().tolist(), "action_high": actions.high.ravel().tolist()}
    return space | values | _COLUMNS | {"data": [_table(log) if is_dataset(log) else log for log in logs]}


def _table(dataset: Any) -> dict[str, Any]:
    try:
        layout = layout_of(dataset.observation_space)
    except InputError:
        raise InputError(
            f"a dataset's observations must be a Box, or Dicts and Tuples of Boxes, not {dataset.observation_space}. "
            "Give its steps as a table of numbers."
        ) from None
    box = as_box(dataset.action_space)
    episodes = []
    for episode in dataset.iterate_episodes():
        steps = len(episode.rewards)
        x = np.reshape(flattened(episode.observations, layout) if layout else episode.observations, (steps + 1, -1))
        u = np.reshape(episode.actions, (steps, -1)).clip(box.low.ravel(), box.high.ravel())  # as environments do
        episodes.append((x[:-1], u, x[1:], episode.rewards, episode.terminations))
    if not episodes:
        raise InputError("the Minari dataset has no episodes.")
    return dict(zip(_COLUMNS.values(), map(np.concatenate, zip(*episodes, strict=True)), strict=True))
