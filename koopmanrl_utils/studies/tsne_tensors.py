"""The tensors on a t-SNE map: a benchmark's, saved and read again, or a user's own."""

from __future__ import annotations

import io
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from koopmanrl.commands.subject import read_subject
from koopmanrl.core.arrays import Array, as_floats
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import read_bytes, write_bytes
from koopmanrl.core.storage import FORMAT_VERSION, check_version
from koopmanrl.environments import BENCHMARKS
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.polynomials import in_plain_monomials
from koopmanrl_utils.studies.study import Row

COLUMNS = ("state_order", "action_order", "num_paths", "num_steps_per_path", "seed", "grid")


@dataclass(frozen=True)
class TensorSet:
    """Tensors on the plain monomials of one system's states and actions."""

    name: str
    state_bounds: Array  # (n,): the largest bound of each coordinate
    action_bounds: Array  # (m,)
    tensors: list[Array]
    records: list[Row]  # the COLUMNS of each

    @classmethod
    def of_benchmark(cls, env_id: str, tensors: list[Array], records: list[Row]) -> TensorSet:
        system = BENCHMARKS[env_id]
        states = np.abs([system.start_low, system.start_high]).max(axis=0)
        return cls(env_id, states, np.array([system.action_bound]), tensors, records)

    @classmethod
    def join(cls, parts: list[TensorSet]) -> TensorSet:
        tensors, records = [k for part in parts for k in part.tensors], [r for part in parts for r in part.records]
        return replace(parts[0], tensors=tensors, records=records)

    def rows(self, number: int) -> list[Row]:
        return [{"benchmark": self.name, "class": number, "index": i} | record for i, record in enumerate(self.records)]


def _file(folder: Path, env_id: str) -> Path:
    return folder / f"tensors_{BENCHMARKS[env_id].slug}.npz"


def write_saved(folder: Path, part: TensorSet) -> None:
    """Monomials run by degree, so a tensor of lower orders is a corner of the largest, and the rest is zero."""
    stack = np.zeros((len(part.tensors), *np.max([tensor.shape for tensor in part.tensors], axis=0)))
    for place, tensor in zip(stack, part.tensors, strict=True):
        place[tuple(map(slice, tensor.shape))] = tensor
    content = io.BytesIO()
    columns = {name: np.array([record[name] for record in part.records]) for name in COLUMNS}
    np.savez_compressed(content, allow_pickle=False, format_version=FORMAT_VERSION, tensors=stack, **columns)
    write_bytes(_file(folder, part.name), content.getvalue())


def read_saved(folder: Path, env_id: str) -> TensorSet:
    path, n = _file(folder, env_id), len(BENCHMARKS[env_id].start_low)
    content = io.BytesIO(read_bytes(path))
    try:
        with np.load(content, allow_pickle=False) as file:
            version, stack = file["format_version"].item(), file["tensors"]
            columns = [file[name].tolist() for name in COLUMNS]
        records = [dict(zip(COLUMNS, values, strict=True)) for values in zip(*columns, strict=True)]
        tensors = []
        for tensor, record in zip(stack, records, strict=True):
            states, actions = Monomials(record["state_order"]).size(n), Monomials(record["action_order"]).size(1)
            tensors.append(tensor[:states, :states, :actions].reshape(states, states, actions))
    except (ValueError, KeyError, TypeError, IndexError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is damaged, or was not written by the t-SNE study.") from None
    check_version(path, version)
    as_floats(str(path), stack)
    return TensorSet.of_benchmark(env_id, tensors, records)


def read_own(path: str, units: str) -> TensorSet:
    """A user's tensor, as a step of the plain monomials whatever its centre, scale and form."""
    subject = read_subject(path)
    if (tensor := subject.tensor) is None:
        raise InputError(f"{path} holds no tensor to place.")
    phi, psi, n, m = tensor.state_dictionary, tensor.action_dictionary, len(tensor.decoder), tensor.action_size
    if not (isinstance(phi, Monomials) and isinstance(psi, Monomials)):
        raise InputError(f"{path} cannot be placed: the map holds tensors on monomials alone, not {tensor!r}.")
    plain = in_plain_monomials(tensor.K, phi, psi, n, m)
    if tensor.generator_dt is not None:
        plain *= tensor.generator_dt
        plain[:, :, 0] += np.eye(len(plain))
    record = dict.fromkeys(COLUMNS) | {"state_order": phi.order, "action_order": psi.order, "grid": "own"}
    if units == "raw":
        return TensorSet(path, np.ones(n), np.ones(m), [plain], [record])
    if (env_id := subject.settings.get("env_id")) in BENCHMARKS and len(BENCHMARKS[env_id].start_low) == n:
        return replace(TensorSet.of_benchmark(env_id, [plain], [record]), name=path)
    raise InputError(f"--units box needs a benchmark's bounds, and {path} names no benchmark. Use --units raw.")
