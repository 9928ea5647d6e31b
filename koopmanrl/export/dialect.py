"""The C is written for doubles and the name `controller`. This gives it another precision and another name."""

import re
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.errors import InputError

_TOKEN = re.compile(r"/\*.*?\*/|(?P<word>[A-Za-z_]\w*)|(?P<number>\d+(\.\d*(e[-+]?\d+)?|e[-+]?\d+))|\d+", re.DOTALL)
_OF_LIBM = ("sqrt", "fabs", "fmin", "fmax", "rint", "exp", "sin", "cos", "tanh")
_SINGLE = {"double": "float", "HUGE_VAL": "HUGE_VALF", "strtod": "strtof"} | {name: f"{name}f" for name in _OF_LIBM}
_AT_FILE_SCOPE = re.compile(r"\b(\w+)\(|^static const \w+ (\w+)|\b([A-Z][A-Z_]+)\b", re.MULTILINE)
# The keywords of C and C++, and the likelier names of their libraries.
_RESERVED = (
    "auto bool break case catch char class const continue default delete do double else enum explicit extern false for "
    "friend goto if inline int long namespace new operator private protected public register restrict return short "
    "signed sizeof static struct switch template this throw true try typedef union unsigned using virtual void "
    "volatile while abs acos asin atan ceil div exit FILE floor fmod gamma index log pow rand random remove rename "
    "round size_t stderr stdin stdout strlen system tan time y0 y1 yn j0 j1 jn example"
    " free malloc math stddef stdio stdlib string"
)


@dataclass(frozen=True)
class Dialect:
    name: str = "controller"
    precision: str = "double"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", self.name):
            raise InputError(f"name must be a letter, followed by letters, digits and underscores, not {self.name!r}.")

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.precision == "single" else np.float64)

    def require_free_name(self, code: str) -> None:
        words = {token["word"] for token in _TOKEN.finditer(code) if token["word"]} - {"controller"}
        outer = {name for names in _AT_FILE_SCOPE.findall(code) for name in names} & words
        taken = {*outer, *_SINGLE.values(), *_RESERVED.split()}
        if self.name in taken or len(set(map(self._word, words))) < len(words):
            raise InputError(f"the name {self.name!r} is taken, in C or in the generated code. Choose another.")

    def translated(self, code: str) -> str:
        """Comments, and so a user's text, stay as they are."""

        def token(match: re.Match[str]) -> str:
            return self._word(match[0]) if match["word"] else self._number(match[0]) if match["number"] else match[0]

        return _TOKEN.sub(token, code)

    def _word(self, word: str) -> str:
        if self.precision == "single" and word in _SINGLE:
            return _SINGLE[word]
        for usual, own in (("controller", self.name), ("CONTROLLER", self.name.upper())):
            if word.startswith(usual):
                return own + word.removeprefix(usual)
        return word

    def _number(self, text: str) -> str:
        if self.precision == "double":
            return text
        if float(text) > float(np.finfo(np.float32).max):
            raise InputError(f"this policy holds the number {text}, which single precision cannot. Export doubles.")
        return f"{np.float32(text)!s}f"
