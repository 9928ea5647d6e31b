"""`koopmanrl.load`."""

from pathlib import Path
from typing import Any

from koopmanrl.core import storage
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import PathLike
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.model import Model
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.runs.folder import CONFIG, MODEL, POLICY, TENSOR

_BUILDERS: dict[str, Any] = {
    "policy": policy_from_state,
    "model": Model.from_state,
    "tensor": KoopmanTensor.from_state,
}


def load_stored(path: PathLike) -> Any:
    path = Path(path)
    if not path.is_dir():
        return storage.load(path, _BUILDERS)
    # A run's tensor is no stand-in for its policy.
    names = [POLICY] if (path / CONFIG).exists() else [POLICY, MODEL, TENSOR]
    for name in names:
        if (file := path / name).exists():
            return storage.load(file, {file.stem: _BUILDERS[file.stem]})
    raise InputError(f"{path} holds no {' or '.join(names)}.")
