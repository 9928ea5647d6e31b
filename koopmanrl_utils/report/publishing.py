"""Files that a command writes anew each time, without ever replacing one that the user made or edited."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import make_folder, read_bytes, read_json, write_bytes, write_json
from koopmanrl.core.storage import FORMAT_VERSION, check_version


def publish(folder: Path, command: str, files: Mapping[str, bytes]) -> None:
    """Write `files`, and remove last time's that are no longer among them. A hidden record holds their hashes."""
    record = folder / f".{command}_files.json"
    before = _recorded(record)
    found = {name: _digest(read_bytes(folder / name)) for name in {*before, *files} if (folder / name).exists()}
    now = {name: [_digest(content)] for name, content in files.items()}
    for name in files:
        if name in found and found[name] not in (*before.get(name, []), *now[name]):
            raise InputError(
                f"{folder / name} was edited or was not written by koopmanrl {command}, and nothing is written over. "
                "Move it away, and give the command again."
            )
    for parent in {(folder / name).parent for name in files}:
        make_folder(parent)
    # While the files are being replaced, the old and the new content both count as ours.
    either = {name: before.get(name, []) + now.get(name, []) for name in sorted({*before, *now})}
    write_json(record, {"format_version": FORMAT_VERSION, "files": either})
    for name, content in files.items():
        if found.get(name) not in now[name]:
            write_bytes(folder / name, content)
    for name in found.keys() - files.keys():
        if found[name] in before[name]:
            (folder / name).unlink()
    write_json(record, {"format_version": FORMAT_VERSION, "files": now})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _recorded(record: Path) -> dict[str, list[str]]:
    if not record.is_file():
        return {}
    content = read_json(record)
    check_version(record, content.get("format_version"))
    files = content.get("files")
    if not isinstance(files, dict) or any(
        Path(name).is_absolute() or ".." in Path(name).parts or not isinstance(digests, list)
        for name, digests in files.items()
    ):
        raise InputError(f"{record} is damaged. Remove it, with the files that it lists.")
    return files
