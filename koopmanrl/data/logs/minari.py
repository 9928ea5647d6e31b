"""A Minari dataset, as a table and the settings that read it. It is known by what it can do, and not imported."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.data.actions import as_box
from koopmanrl.data.observations import flattened, layout_of

_COLUMNS = {"state": ("observation",), "action": ("action",)}
_ROLES = {"reward": "reward", "terminated": "terminated", "episode": "episode"}


def is_dataset(given: object) -> bool:
    return hasattr(given, "iterate_episodes")


def with_datasets_read(values: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a call, with a table in place of each dataset in its `data`."""
    data = values.get("data")
    logs: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if not any(map(is_dataset, logs)):
        return values
    if named := [name for name in (*_COLUMNS, *_ROLES, "truncated", "time") if name in values]:
        raise InputError(f"a Minari dataset says what its columns are: leave out {', '.join(named)}.")
    actions = as_box(next(filter(is_dataset, logs)).action_space)
    bounds = {"action_low": actions.low.ravel().tolist(), "action_high": actions.high.ravel().tolist()}
    reading = {"time": "none", "bad_rows": "keep", **(bounds if actions.is_bounded() else {})}
    return reading | values | _COLUMNS | _ROLES | {"data": [_table(log) if is_dataset(log) else log for log in logs]}


def _table(dataset: Any) -> dict[str, Any]:
    """Each episode ends on a row that has only its final observation."""
    layout = layout_of(dataset.observation_space)
    episodes = []
    for number, episode in enumerate(dataset.iterate_episodes()):
        rows = len(episode.rewards) + 1
        observations = flattened(episode.observations, layout) if layout else episode.observations
        columns = {"observation": np.reshape(observations, (rows, -1)), "episode": np.full(rows, number)}
        steps = {"action": episode.actions, "reward": episode.rewards, "terminated": episode.terminations}
        for name, values in steps.items():
            columns[name] = np.insert(np.reshape(values, (rows - 1, -1)).astype(float), rows - 1, np.nan, axis=0)
        episodes.append(columns)
    if not episodes:
        raise InputError("the Minari dataset has no episodes.")
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
