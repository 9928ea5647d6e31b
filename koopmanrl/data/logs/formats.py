"""Which reader a log goes to."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from koopmanrl.core.errors import InputError
from koopmanrl.data.logs import array_tables, matlab, text_table, workbook
from koopmanrl.data.logs.long_table import widened
from koopmanrl.data.logs.memory import MemoryLog
from koopmanrl.data.logs.settings import LogSettings, LongTable
from koopmanrl.data.logs.table import Table


def read_tables(sources: Sequence[Path | MemoryLog], settings: LogSettings) -> Iterator[tuple[object, Table]]:
    """Each table, with the source that it is from."""
    for source, table in _as_they_stand(sources, settings):
        yield source, widened(source, table, settings) if isinstance(table.settings, LongTable) else table
        del table  # it may be as large as the log


def _as_they_stand(sources: Sequence[Path | MemoryLog], settings: LogSettings) -> Iterator[tuple[object, Table]]:
    readers = {
        "parquet": array_tables.read_parquet_table,
        "npz": array_tables.read_npz_table,
        "matlab": matlab.read_matlab_table,
        "text": text_table.read_text_table,
    }
    files = [source for source in sources if isinstance(source, Path)]
    places = [path.resolve() for path in files]
    if twice := [path for index, path in enumerate(files) if places[index] in places[:index]]:
        raise InputError(f"{twice[0]} is given twice. Pass each log once.")
    formats = {path: _format_of(path) for path in files}
    if settings.sheet:
        workbook.require_sheets([path for path in files if formats[path] == "workbook"], settings)
    for source in sources:
        if isinstance(source, MemoryLog):
            yield source, source.table(settings)
            continue
        with _reading(source):
            if formats[source] == "workbook":
                yield from ((source, table) for table in workbook.read_workbook_tables(source, settings))
            else:
                yield source, readers[formats[source]](source, settings)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _format_of(path: Path) -> str:
    """By the file's content. Only MATLAB's oldest format needs its name too."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a {'folder' if path.is_dir() else 'pipe or a device'}. Pass the log files.")
    with _reading(path), path.open("rb") as file:
        magic = file.read(8)
    if magic.startswith(b"PAR1"):
        return "parquet"
    if magic.startswith(b"PK\x03\x04"):
        return "workbook" if _holds_sheets(path) else "npz"
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return "workbook"
    if magic in (b"MATLAB 5", b"MATLAB 7") or (path.suffix.lower() == ".mat" and b"\0" in magic):
        return "matlab"
    return "text"


def _holds_sheets(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.startswith(("xl/", "content.xml")) for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix.lower() in (".xlsx", ".xlsm", ".ods")
