"""Which reader a log goes to."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

from koopmanrl.core.errors import InputError
from koopmanrl.data.logs.array_tables import read_npz
from koopmanrl.data.logs.long_table import pivoted
from koopmanrl.data.logs.matlab import read_matlab
from koopmanrl.data.logs.memory import MemoryLog
from koopmanrl.data.logs.parquet import read_parquet
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.table import Table
from koopmanrl.data.logs.text_table import read_text
from koopmanrl.data.logs.workbook import read_workbook, require_sheets

Reader = Callable[[Path, LogSettings], Iterator[Table]]


def read_tables(sources: Sequence[Path | MemoryLog], settings: LogSettings) -> Iterator[Table]:
    """One at a time, each with a row for each time step."""
    readers: dict[Path, Reader] = {}
    for path in sources:
        if isinstance(path, Path):
            if path.resolve() in readers:
                raise InputError(f"{path} is given twice. Pass each log once.")
            readers[path.resolve()] = _reader(path)
    if settings.sheet:
        require_sheets([path for path in readers if readers[path] is read_workbook], settings)
    for source in sources:
        with _reading(source):
            tables = readers[source.resolve()](source, settings) if isinstance(source, Path) else source.read(settings)
            yield from map(pivoted, tables, repeat(settings))


@contextmanager
def _reading(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _reader(path: Path) -> Reader:
    """By the file's content. Only MATLAB's oldest format needs its name too."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'pipe or a device'}. Pass the log files.")
    with _reading(path), path.open("rb") as file:
        magic = file.read(8)
    if magic.startswith(b"PAR1"):
        return read_parquet
    if magic.startswith(b"PK\x03\x04"):
        return read_workbook if _holds_sheets(path) else read_npz
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return read_workbook
    if magic in (b"MATLAB 5", b"MATLAB 7") or (path.suffix.lower() == ".mat" and b"\0" in magic):
        return read_matlab
    return read_text


def _holds_sheets(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.startswith(("xl/", "content.xml")) for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix.lower() in (".xlsx", ".xlsm", ".ods")
