"""What all commands share: flags from settings classes, and errors as one message and an exit status."""

import argparse
import errno
import io
import os
import re
import shlex
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NoReturn, TextIO, TypeVar

from koopmanrl.core.errors import DivergedError, InputError, KoopmanWarning, is_the_environments, unknown
from koopmanrl.core.fields import Field, checked, fields_of
from koopmanrl.core.keywords import Keywords
from koopmanrl.core.signals import Stopped, unwinding

T = TypeVar("T")

_KINDS = {int: "N", float: "X", str: "TEXT", Keywords: "JSON"}


class Parser(argparse.ArgumentParser):
    """Flags take hyphens or underscores, and a mistake is an InputError that suggests the nearest flag."""

    def __init__(self, command: str, description: str | None) -> None:
        prog = command if " " in command else f"koopmanrl {command}"
        super().__init__(prog, description=description, allow_abbrev=False, usage="%(prog)s [flags]")
        self._negative_number_matcher = re.compile(r"^-(\.?\d|inf$|nan$)")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}{'' if message.endswith('?') else '.'} See `{self.prog} --help`.")

    def add_positional(self, name: str, text: str, many: bool = False) -> None:
        shown = name.upper().removesuffix("S")
        self.add_argument(name, nargs="+" if many else None, metavar=shown, help=text)
        self.usage = f"%(prog)s {shown}{'...' if many else ''} [flags]"

    def add_settings(
        self,
        settings_class: type,
        sections: Mapping[str, Iterable[str]] | None = None,
        defaults: Mapping[str, str] | None = None,
    ) -> list[Any]:
        """A flag for each field that has a text. Only the flags that are given appear in the result of `read`.

        A flag stands in the first of the help's `sections` that lists it, and their argument groups are returned.
        `defaults` has the words for each default, where these are not just the field's value.
        """
        fields = {name: field for name, field in fields_of(settings_class).items() if field.text}
        groups = []
        for title, names in (sections or {"": list(fields)}).items():
            groups.append(self.add_argument_group(title) if title else self)
            for name in names:
                if field := fields.pop(name, None):
                    _add_flag(groups[-1], field, defaults[name] if defaults else spelled(field.default))
        return groups

    def read(self, argv: Sequence[str]) -> dict[str, Any]:
        words = [re.sub(r"^--[^=]+", lambda flag: "--" + flag[0][2:].replace("-", "_"), word) for word in argv]
        for word in words:
            if word == "--":
                break
            if word.startswith("--") and (flag := word.partition("=")[0]) not in self._option_string_actions:
                self.error(unknown("flag", flag, self._option_string_actions).rstrip("."))
        return vars(self.parse_args(words))


def _add_flag(group: Any, field: Field, default: str) -> None:
    said = not default or (default == "auto" and "(auto" in field.text)
    name = field.name
    text = (field.text if said else f"{field.text} [{default}]").replace("%", "%%")
    options: dict[str, Any] = {"default": argparse.SUPPRESS, "dest": name}
    if field.kind is bool:
        group.add_argument(f"--{name}", nargs="?", const=True, metavar="BOOL", help=text, **options)
        group.add_argument(f"--no_{name}", action="store_false", help=argparse.SUPPRESS, **options)
        return
    metavar = "|".join(field.choices) or field.what or _KINDS[field.kind]
    group.add_argument(f"--{name}", nargs="+" if field.many else None, metavar=metavar, help=text, **options)


def spelled(value: Any) -> str:
    """A value as it is typed after a flag."""
    if isinstance(value, tuple | list):
        return " ".join(map(spelled, value))
    if value is None:
        return "auto"
    return str(value).lower() if isinstance(value, bool) else str(value)


def spelled_settings(settings: dict[str, Any]) -> str:
    """As in "alpha 1.0, keep_best false"."""
    return ", ".join(f"{name} {spelled(value)}" for name, value in settings.items())


def settings_from(settings_class: Callable[..., T], values: Mapping[str, Any]) -> T:
    return settings_class(**checked(settings_class, values))  # type: ignore[arg-type]


def command_line(*words: object) -> str:
    """A command as this user would type it."""
    return shlex.join([os.environ.get("KOOPMANRL_COMMAND", "koopmanrl"), *map(str, words)])


def note_driver(driver: str) -> None:
    if driver == "gelsy":
        print(
            "note: gelsy cannot repeat when called through torch.linalg.lstsq, which leaves its pivots uninitialised. "
            "It is called through SciPy here and does repeat, so its last bits will not match those of code that uses "
            "torch.",
            file=sys.stderr,
        )


def run_command(main: Callable[[list[str]], int | None], argv: list[str]) -> int:
    """Call a command and return its exit status: 2 for a mistake in the input, 1 for work that failed."""
    show = warnings.showwarning
    seen = set()

    def show_plainly(message: Any, category: type[Warning], *rest: Any, **options: Any) -> None:
        if not issubclass(category, KoopmanWarning):
            show(message, category, *rest, **options)
        elif str(message) not in seen:
            seen.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace", line_buffering=True)
    with redirect_stdout(_Forgiving(sys.stdout)), redirect_stderr(_Forgiving(sys.stderr)):
        try:
            with warnings.catch_warnings(), unwinding():
                warnings.showwarning = show_plainly
                return main(argv) or 0
        except (KeyboardInterrupt, Stopped) as stop:
            print("interrupted", file=sys.stderr)
            return 128 + getattr(stop, "number", signal.SIGINT)
        except Exception as error:
            return _reported(error)


def _reported(error: Exception) -> int:
    of_a_file = isinstance(error, OSError) and error.filename is not None
    if is_the_environments(error) or not (of_a_file or isinstance(error, InputError | DivergedError | MemoryError)):
        traceback.print_exception(error)
        return 1
    print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1


class _Forgiving:
    """A stream whose reader may go away, as under `| head` or when a terminal is closed. The work goes on."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str, /) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
