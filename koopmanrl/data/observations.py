"""Observations that are Dicts and Tuples of Boxes, as flat rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError

# For each Box: the keys and indices that lead to it, and its shape. It is stored with a policy, which has no space.
Layout = list[tuple[list[str | int], list[int]]]


def boxes(space: gymnasium.Space, *path: str | int) -> list[tuple[list[str | int], Any]]:
    """Each Box with its path, in the order of Gymnasium's `flatten`."""
    if isinstance(space, gymnasium.spaces.Box):
        return [(list(path), space)]
    if not isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        raise InputError(
            f"the observation space must be a Box, or Dicts and Tuples of Boxes, but it has {space}. "
            "Wrap the environment in gymnasium.wrappers.FlattenObservation."
        )
    parts = space.spaces.items() if isinstance(space.spaces, Mapping) else enumerate(space.spaces)
    return [box for key, part in parts for box in boxes(part, *path, key)]


def layout_of(space: gymnasium.Space) -> Layout:
    """Empty for a plain Box."""
    return [(path, list(box.shape)) for path, box in boxes(space) if path]


def coordinate_names(layout: Sequence[Any]) -> list[str]:
    """Of a flat row, as in "arm.angle[1]"."""
    return [
        ".".join(map(str, path)) + "".join(f"[{i}]" for i in index)
        for path, shape in layout
        for index in np.ndindex(*shape)
    ]


def variable_names(n: int, m: int, layout: Sequence[Any] = (), xyz: bool = False) -> tuple[list[str], list[str]]:
    """Of the states and of the actions, wherever they are shown. They count from 0, as `observation[0]` does."""
    states = coordinate_names(layout) or (list("xyz"[:n]) if xyz and n <= 3 else [f"x{i}" for i in range(n)])
    return states, ["u"] if m == 1 else [f"u{i}" for i in range(m)]


def flat_row(observation: Any, layout: Layout) -> Array:
    """A copy of one observation of any kind."""
    return np.array(flattened(observation, layout) if layout else observation, float).ravel()


def flattened(observation: Any, layout: Layout) -> Array:
    """One observation, or one whose Boxes have the same leading axes, as (..., n)."""
    parts: list[Array] = []
    for path, shape in layout:
        part = observation
        try:
            for key in path:
                part = part[key]
            part = np.asarray(part, np.float64)
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(f"the observation has no array of numbers at {path}.") from None
        batch = part.shape[: max(0, part.ndim - len(shape))]
        if part.size != np.prod([*batch, *shape]) or (parts and batch != parts[0].shape[:-1]):
            raise InputError(f"the observation has shape {part.shape} at {path}, where its space has {tuple(shape)}.")
        parts.append(part.reshape(*batch, -1))
    return np.concatenate(parts, axis=-1)
