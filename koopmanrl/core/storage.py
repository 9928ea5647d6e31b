"""The one binary format: a tree of JSON values and arrays in a safetensors file, with no pickle.

The file's metadata has a single key, so that equal content gives equal bytes. It holds the kind of file, the format
version, a checksum, and the tree with each array replaced by {"$array": name}.
"""

import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import PathLike, read_bytes, write_bytes

FORMAT_VERSION = 3
State = dict[str, Any]
T = TypeVar("T")


def save(path: PathLike, kind: str, state: State) -> None:
    arrays: dict[str, Array] = {}

    def flatten(node: Any, name: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[name] = np.asarray(node, order="C")
            return {"$array": name}
        if isinstance(node, dict):
            return {key: flatten(value, f"{name}.{key}") for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [flatten(value, f"{name}.{index}") for index, value in enumerate(node)]
        return node.item() if isinstance(node, np.generic) else node

    tree = flatten(state, kind)
    header = {"kind": kind, "format_version": FORMAT_VERSION, "tree": tree, **_checksums(tree, arrays)}
    write_bytes(path, safetensors.numpy.save(arrays, {"koopmanrl": json.dumps(header, sort_keys=True)}))


def load(path: PathLike, builders: Mapping[str, Callable[[State], T]]) -> T:
    """Read a file and rebuild its object with the builder for its kind. Anything else is refused by name."""
    content = read_bytes(path)
    try:
        arrays = safetensors.numpy.load(content)
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["koopmanrl"])
        kind = header["kind"]
        version = header["format_version"]
        tree = header["tree"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is truncated, or was not written by koopmanrl.") from None
    check_version(path, version)
    if kind not in builders:
        raise InputError(f"{path} holds a {kind}, not a {' or '.join(builders)}.")
    found = _checksums(tree, arrays)
    if "layout_checksum" not in header:  # as in files of release 0.1.0
        del found["layout_checksum"]
    if not found.items() <= header.items():
        raise InputError(f"{path} is damaged: its checksum does not match its content.")

    def with_array(node: State) -> Any:
        return arrays[node["$array"]].copy() if "$array" in node else node

    try:
        return builders[kind](json.loads(json.dumps(tree), object_hook=with_array))
    except KeyError as error:
        raise InputError(
            f"{path} holds a {kind} that this version cannot read: {error} is unknown or missing."
        ) from None


def check_version(path: PathLike, version: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version!r}; this koopmanrl reads up to {FORMAT_VERSION}. Upgrade it."
        )


def _checksums(tree: Any, arrays: dict[str, Array]) -> dict[str, int]:
    checksum = zlib.crc32(json.dumps(tree, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    return {"checksum": checksum, "layout_checksum": zlib.crc32(json.dumps(layout, sort_keys=True).encode())}
