"""A checkpoint is the fields of dataclasses: `snapshot` reads them, and `restore` puts them back by their annotations.

A part that changes as a run goes on is `@checkpointed`. Its fields are what is saved. Its other attributes, such as
settings and the simulator, come from its constructor, which runs again before `restore`. What has a file format of its
own gives `to_state` and `from_state` instead.
"""

from dataclasses import dataclass, fields, is_dataclass
from itertools import zip_longest
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from koopmanrl.core.storage import State

checkpointed = dataclass(init=False, eq=False, repr=False)


def _fields(kind: Any) -> dict[str, tuple[str, Any]]:
    """By the key in a file: the attribute's name, and its annotation."""
    hints = get_type_hints(kind, include_extras=True)
    return {field.name.strip("_"): (field.name, hints[field.name]) for field in fields(kind)}


def snapshot(value: Any) -> Any:
    """A tree for `storage.save`. It shares its arrays with the value."""
    if hasattr(value, "to_state"):
        return value.to_state()
    if is_dataclass(value):
        names = [field.name for field in fields(value) if hasattr(value, field.name)]
        return {name.strip("_"): snapshot(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    return value.bit_generator.state if isinstance(value, np.random.Generator) else value


def restore(part: Any, state: State) -> None:
    """A field that the state lacks stays as it is. A part may have a `before_restore` and an `after_restore`."""
    if hasattr(part, "before_restore"):
        part.before_restore(state)
    for key, (name, hint) in _fields(type(part)).items():
        if key in state:
            setattr(part, name, rebuilt(hint, state[key], getattr(part, name, None)))
    if hasattr(part, "after_restore"):
        part.after_restore()


def rebuilt(hint: Any, tree: Any, present: Any = None) -> Any:
    """The value of this type. `present` is the one that it replaces, into which a checkpointed part is restored."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if tree is None:
        return None
    if origin in (Union, UnionType):
        return rebuilt(arguments[0], tree, present)
    if origin is Annotated:  # with the function that reads it
        return arguments[1](tree)
    if origin is list:
        return [rebuilt(arguments[0], *pair) for pair in zip_longest(tree, (present or [])[: len(tree)])]
    if origin is dict:
        return {key: rebuilt(arguments[1], item, (present or {}).get(key)) for key, item in tree.items()}
    if hasattr(hint, "from_state"):
        return hint.from_state(tree)
    if hasattr(hint, "_make"):
        return hint._make(tree)
    if is_dataclass(hint) and vars(hint)["__dataclass_params__"].init:
        known = _fields(hint).items()
        return hint(**{name: rebuilt(inner, tree[key]) for key, (name, inner) in known if key in tree})  # type: ignore[operator]
    if isinstance(present, np.random.Generator):
        present.bit_generator.state = tree
    elif is_dataclass(present):
        restore(present, tree)
    else:
        return tree
    return present
