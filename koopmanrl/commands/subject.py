"""Whatever a folder or a file holds of a tensor, a policy and the names of their variables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import read_json
from koopmanrl.data.observations import variable_names
from koopmanrl.environments import BENCHMARKS
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.policies.base import Policy
from koopmanrl.runs.folder import CONFIG, MODEL, POLICY, SUMMARY, TENSOR
from koopmanrl.runs.loading import load_stored


@dataclass(frozen=True)
class Subject:
    tensor: KoopmanTensor | None
    policy: Policy | None  # with delays, the one that reads all of the tensor's coordinates
    model: Any  # that of measured logs, if any, without its dead time
    settings: dict[str, Any]  # of the run or of generate_tensor; a lone file has none
    dead_time: tuple[int, ...] = ()

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of states and of actions."""
        if self.tensor:
            return len(self.tensor.decoder), self.tensor.action_size
        assert self.policy
        return self.policy.state_size, len(self.policy.low)

    @property
    def names(self) -> tuple[list[str], list[str]]:
        """Those of the states and of the actions."""
        if model := self.model:
            dead_time = self.dead_time or (0,) * len(model.action_names)
            own = model.variable_names[: model.delays * (len(model.state_names) + model.latent_states)]
            late = [
                f"{name}[t-{dead + lag}]" if dead + lag else name
                for lag in range(model.delays)
                for name, dead in zip(model.action_names, dead_time, strict=True)
            ]
            return [*own, *late[len(dead_time) :]], late[: len(dead_time)]
        layout = self.policy.observation_layout if self.policy else ()
        return variable_names(*self.sizes, layout, xyz=self.settings.get("env_id") in (None, *BENCHMARKS))


def read_subject(place: str) -> Subject:
    path = Path(place)
    if not path.exists():
        raise InputError(f"there is no folder or file {place}.")
    files = [path / name for name in (POLICY, TENSOR, MODEL) if (path / name).exists()] if path.is_dir() else [path]
    if not files:
        raise InputError(f"{place} holds no {POLICY}, {TENSOR} or {MODEL}: name the folder of one run, tensor or fit.")
    tensor = policy = model = None
    dead_time = ()
    for stored in map(load_stored, files):
        if isinstance(stored, Policy):
            policy = getattr(stored, "inner", stored)
        elif isinstance(stored, KoopmanTensor):
            tensor = stored
        else:
            model = stored.prompt or stored
            dead_time = stored.dead_time
            tensor = model.tensor
    return Subject(tensor, policy, model, _settings(path if path.name != TENSOR else path.parent), dead_time)


def _settings(folder: Path) -> dict[str, Any]:
    if (folder / CONFIG).is_file():
        return read_json(folder / CONFIG)
    settings = read_json(folder / SUMMARY).get("settings") if (folder / SUMMARY).is_file() else None
    return settings if isinstance(settings, dict) else {}
