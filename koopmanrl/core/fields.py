"""Settings as documented dataclass fields, checked the same way whether they come from a flag, a file or Python."""

import dataclasses
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from koopmanrl.core.errors import InputError, unknown
from koopmanrl.core.keywords import Keywords

# These may be named, or numbered.
COLUMN = "COLUMN"
SHEET = "SHEET"
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def setting(default: Any, text: str, **options: Any) -> Any:
    """A dataclass field with its help text. The `options` are those fields of `Field` that have a default."""
    return dataclasses.field(default=default, metadata={"text": text, **options})


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    kind: type  # of the value, or of each item if there are many
    many: bool
    optional: bool
    default: Any
    text: str
    choices: Sequence[str] = ()
    only: tuple[str, Any] | None = None  # it has an effect only while the setting of this name has this value
    least: float = -math.inf
    above: float | None = None
    most: float = math.inf
    unbounded: bool = False  # whether it may be infinite
    what: str = ""  # stands for its value in the help

    def check(self, value: Any) -> Any:
        """`value`, or its spelling as text, as the field's type."""
        if self.optional and str(value).lower() in ("none", "null", "auto"):
            return None
        if not self.many:
            return self._check_item(value)
        return tuple(map(self._check_item, value if _is_list(value) else [value]))

    def _check_item(self, value: Any) -> Any:
        if self.kind is bool:
            if (truth := _TRUTH.get(str(value).strip().lower())) is None:
                raise InputError(f"{self.name} must be true or false, not {value!r}.")
            return truth
        if self.kind is Keywords:
            return Keywords.read(self.name, {} if value is None else value)
        if self.kind is not str:
            return self._check_number(value)
        if self.name == "regressor" and hasattr(value, "get_params"):
            return value  # a scikit-learn estimator, from Python
        if self.what in (COLUMN, SHEET) and isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return str(value)
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{self.name} must be text, not {value!r}.")
        if not self.choices:
            return os.fspath(value)
        if (choice := os.fspath(value).strip().lower()) not in self.choices:
            raise InputError(unknown(self.name, value, self.choices))
        return choice

    def _check_number(self, value: Any) -> float:
        number = math.nan
        if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
            with suppress(ValueError, OverflowError):
                number = float(value)
        # 50.000 may mean fifty thousand.
        if self.kind is int and (not number.is_integer() or re.fullmatch(r"\d{1,3}\.\d{3}", str(value))):
            raise InputError(f"{self.name} must be a whole number, not {value!r}.")
        if math.isnan(number) or (math.isinf(number) and not self.unbounded):
            expected = "a number or inf" if self.unbounded else "a finite number"
            raise InputError(f"{self.name} must be {expected}, not {value!r}.")
        if number < self.least:
            raise InputError(f"{self.name} must be at least {self.least:,}, not {value}.")
        if self.above is not None and number <= self.above:
            raise InputError(f"{self.name} must be greater than {self.above:,}, not {value}.")
        if number > self.most:
            raise InputError(f"{self.name} must be at most {self.most:,}, not {value}.")
        return self.kind(number)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0  # an array, or a table's columns


_KNOWN: dict[type, dict[str, Field]] = {}


def fields_of(settings_class: type) -> dict[str, Field]:
    if settings_class in _KNOWN:
        return _KNOWN[settings_class]
    hints = typing.get_type_hints(settings_class)
    fields = {}
    for field in dataclasses.fields(settings_class):
        kind = hints[field.name]
        if optional := isinstance(kind, types.UnionType):
            kind = typing.get_args(kind)[0]
        if many := typing.get_origin(kind) is tuple:
            kind = typing.get_args(kind)[0]
        fields[field.name] = Field(field.name, kind, many, optional, field.default, **field.metadata)
    return _KNOWN.setdefault(settings_class, fields)


def checked(settings_class: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` as the types of the class's fields. An unknown name or a bad value is refused."""
    fields = fields_of(settings_class)
    for name in values:
        if name not in fields:
            raise InputError(unknown("setting", name, fields))
    return {name: fields[name].check(value) for name, value in values.items()}
