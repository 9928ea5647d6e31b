"""Write a run's deterministic policy as C99 that needs no heap and no library beyond libm, or as ONNX."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import setting
from koopmanrl.core.files import make_folder, read_bytes, write_bytes, write_text
from koopmanrl.runs.cli import Parser, settings_from
from koopmanrl.runs.folder import COMPLETE, MODEL, stored_summary

if TYPE_CHECKING:
    from koopmanrl.policies.base import Policy

_MARK = b"/* A controller written by koopmanrl"
_ONNX_HEAD = 16  # bytes, which hold the producer's name


@dataclass(frozen=True)
class ExportSettings:
    output_dir: str | None = setting(None, "where the files go (auto: `c` or `onnx` in the run's folder)")
    format: str = setting("c", "of the files", choices=("c", "onnx"))
    precision: str = setting(
        "double", "of the C. Most microcontrollers are far quicker in single", choices=("double", "single")
    )
    name: str = setting(
        "controller", "of the C's files and type, and the start of its functions and macros", what="NAME"
    )


def main(argv: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_positional("run_dir", "a run folder, or a saved policy")
    parser.add_settings(ExportSettings)
    given = parser.read(argv)
    place = Path(given.pop("run_dir"))
    settings = settings_from(ExportSettings, given)

    from koopmanrl.policies.base import Policy
    from koopmanrl.runs.loading import load_stored

    if not isinstance(policy := load_stored(place), Policy):
        raise InputError(f"{place} holds no policy. `koopmanrl mpc`, `sakc` and `skvi` make one.")
    if place.is_dir():
        summary = stored_summary(place) or {}
        if summary.get("status") not in COMPLETE:
            warn(f"{place} did not finish: this is its last saved policy.")
        for message in summary.get("warnings", ()):
            warn(f"from the run: {message}")
    folder = Path(settings.output_dir or (place if place.is_dir() else place.parent) / settings.format)
    if settings.format == "onnx":
        if of_c := [name for name in ("precision", "name") if name in given]:
            raise InputError(f"{' and '.join(of_c)} can have no effect on ONNX. Leave that out.")
        _write_onnx(policy, folder)
    else:
        _write_c(policy, place, folder, settings)


def _write_onnx(policy: Policy, folder: Path) -> None:
    if not find_spec("onnx"):
        raise InputError("--format onnx needs the package onnx: pip install onnx")

    from koopmanrl.export.onnx_policies import onnx_model

    model = onnx_model(policy)
    file = folder / "policy.onnx"
    if file.exists() and b"koopmanrl" not in read_bytes(file)[:_ONNX_HEAD]:
        raise InputError(f"{file} was not written by koopmanrl, and stays as it is. Choose another folder.")
    write_bytes(make_folder(folder) / file.name, model)
    print(f"Wrote {file}. It maps a batch of float32 rows `observation` to `action`.")


def _write_c(policy: Policy, place: Path, folder: Path, settings: ExportSettings) -> None:
    from koopmanrl.export.dialect import Dialect
    from koopmanrl.export.files import c_files, is_unedited
    from koopmanrl.runs.loading import load_stored

    model = load_stored(place / MODEL) if (place / MODEL).exists() else None
    actions = model.action_names[: len(policy.low)] if model else ()
    texts = c_files(
        policy, place.resolve().name, actions, model and model.dt, Dialect(settings.name, settings.precision)
    )
    header, code, example = (folder / name for name in texts)
    ours = header.is_file() and read_bytes(header).startswith(_MARK)
    if not ours and (taken := [file.name for file in (header, code) if file.exists()]):
        raise InputError(
            f"{folder / taken[0]} was not written by koopmanrl, and stays as it is. Choose another folder."
        )
    if example.exists() and not is_unedited(read_bytes(example)):
        warn(f"{example} may hold your own work, and is kept. Delete it to get a new one.")
        del texts["example.c"]
    for name, text in texts.items():
        write_text(make_folder(folder) / name, text)
    print(f"Wrote {', '.join(texts)} in {folder}. The header names the inputs and outputs. To build the example there:")
    print(f"  cc -std=c99 -O2 {code.name} {example.name} -lm")
