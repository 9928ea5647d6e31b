"""Whatever a folder or a file holds of a tensor, a policy and the names of their variables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import read_json
from koopmanrl.data.delays import delay_names, with_past
from koopmanrl.data.observations import variable_names
from koopmanrl.data.transitions import Transitions
from koopmanrl.environments import BENCHMARKS
from koopmanrl.koopman_tensor import Indicators, KoopmanTensor
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.runs.folder import CONFIG, MODEL, POLICY, SUMMARY, TENSOR
from koopmanrl.runs.loading import load_stored


@dataclass(frozen=True)
class Subject:
    tensor: KoopmanTensor | None
    policy: Policy | None  # with delays, the one that reads all of the tensor's coordinates
    model: Any  # that of measured logs, if any, without its dead time
    settings: dict[str, Any]  # of the run or of generate_tensor; a lone file has none
    dead_time: tuple[int, ...] = ()
    outer: LoggedPolicy | None = None  # which makes the delay states of an actor-critic from its observations

    def delayed(self, data: Transitions) -> Transitions:
        """Steps between observations, in the tensor's coordinates."""
        return with_past(data, self.outer.history, self.outer.idle_action) if self.outer else data

    @property
    def observed_sizes(self) -> tuple[int, int]:
        return (self.outer.state_size, len(self.outer.low)) if self.outer else self.sizes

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
        if outer := self.outer:
            actions = variable_names(*self.sizes)[1]
            return list(delay_names(outer.names, actions, outer.history, outer.history)), actions
        layout = self.policy.observation_layout if self.policy else ()
        return variable_names(*self.sizes, layout, xyz=self.settings.get("env_id") in (None, *BENCHMARKS))


def idle_action(tensor: KoopmanTensor) -> list[float]:
    """Zero, or the nearest option to it."""
    zero = np.zeros(tensor.action_size)
    choices = tensor.action_dictionary
    return list(zero.clip(choices.low, choices.high) if isinstance(choices, Indicators) else zero)


def read_subject(place: str) -> Subject:
    path = Path(place)
    if not path.exists():
        raise InputError(f"there is no folder or file {place}.")
    files = [path / name for name in (POLICY, TENSOR, MODEL) if (path / name).exists()] if path.is_dir() else [path]
    if not files:
        raise InputError(f"{place} holds no {POLICY}, {TENSOR} or {MODEL}: name the folder of one run, tensor or fit.")
    tensor = policy = model = outer = None
    dead_time = ()
    for stored in map(load_stored, files):
        if isinstance(stored, Policy):
            policy = getattr(stored, "inner", stored)
            outer = stored if isinstance(stored, LoggedPolicy) else None
        elif isinstance(stored, KoopmanTensor):
            tensor = stored
        else:
            model = stored.prompt or stored
            dead_time = stored.dead_time
            tensor = model.tensor
    settings = _settings(path if path.name != TENSOR else path.parent)
    return Subject(tensor, policy, model, settings, dead_time, None if model or (outer and outer.model) else outer)


def _settings(folder: Path) -> dict[str, Any]:
    if (folder / CONFIG).is_file():
        return read_json(folder / CONFIG)
    settings = read_json(folder / SUMMARY).get("settings") if (folder / SUMMARY).is_file() else None
    return settings if isinstance(settings, dict) else {}
