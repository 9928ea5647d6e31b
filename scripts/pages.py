"""The measured tables of the manual. Each follows a line `<!-- table: NAME -->`, and a script rewrites it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import write_text
from koopmanrl.environments import BENCHMARKS

ROOT = Path(__file__).parent.parent
SYSTEMS = dict(zip(BENCHMARKS, ("Linear", "Fluid flow", "Lorenz", "Double well"), strict=True))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows))


def rewrite(page: str, name: str, table: str) -> None:
    path, marker = ROOT / page, f"<!-- table: {name} -->"
    text, count = re.subn(rf"(?<={marker}\n\n)(\|.*\n)+", lambda _: table, path.read_text(encoding="utf-8"))
    if count != 1:
        raise InputError(f"in {page}, one table must follow the line {marker} and an empty line, but {count} do.")
    write_text(path, text)
    print(f"{table}\nThat is now the table {name!r} of {page}.\n")
