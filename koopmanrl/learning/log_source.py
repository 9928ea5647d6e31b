"""Measured logs as the only data of a run."""

from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.seeds import stream
from koopmanrl.core.storage import State
from koopmanrl.data.delays import check_excitation, delay_state, delay_transitions
from koopmanrl.data.logs.reading import Log, read_logs
from koopmanrl.data.logs.settings import column_names
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.learning.identification import check_identification
from koopmanrl.learning.settings import LogControlSettings
from koopmanrl.learning.sources import Source
from koopmanrl.learning.world import Act, World
from koopmanrl.models.forecast import ForecastModel
from koopmanrl.models.held_out import in_standard_order
from koopmanrl.models.region import MANY_EPISODES, near_the_starts, thinned
from koopmanrl.models.selection import select_model
from koopmanrl.models.settings import ModelSettings
from koopmanrl.policies.base import Policy
from koopmanrl.policies.logged import LoggedPolicy
from koopmanrl.tasks.cost import Cost

_MAX_VARIABLES = 40
_WHOLE_STATE = 0.05  # with a held-out error below this share of a step, delays have nothing to add
_MARGIN, _OUTSIDE = 0.05, 0.05  # of the logged range; of the imagined paths


class LogSource(Source):
    """The logs are read once, by `first_data`. A resumed run has them in its checkpoint."""

    counted = False

    def __init__(self, settings: LogControlSettings) -> None:
        column_names(settings)
        self._settings, self.episode_steps = settings, settings.episode_steps
        self._target = self._per_column("target", "state")
        self._weights = self._per_column("state_weights", "state"), self._per_column("action_weights", "action")
        self.low, self.high = self._per_column("action_low", "action"), self._per_column("action_high", "action")
        if not (self.low < self.high).all():
            raise InputError(f"action_low must be below action_high, not {self.low.tolist()} and {self.high.tolist()}.")
        if not self._weights[0].any():
            raise InputError("state_weights are all zero, so there is nothing to control.")
        self._known: State = {}

    def _per_column(self, name: str, role: str) -> Array:
        values, columns = getattr(self._settings, name), getattr(self._settings, role)
        if not values:
            raise InputError(f"a controller from logs needs --{name}: a number for each of {', '.join(columns)}.")
        if len(values) != len(columns) and (len(values) > 1 or name == "target"):
            raise InputError(f"{name} has {len(values)} number(s), but the {role} columns are {', '.join(columns)}.")
        return np.zeros(len(columns)) + values

    def _history(self, log: Log, error_without_delays: float) -> int:
        settings, n, m = self._settings, len(log.state_names), len(log.action_names)
        longest = max(1, (_MAX_VARIABLES + m) // (n + m))
        if settings.history is not None:
            if settings.history > longest:
                raise InputError(f"history is too long: the limit here is {longest} ({_MAX_VARIABLES} variables).")
            return settings.history
        if error_without_delays < _WHOLE_STATE:
            return 1
        # A controller wants a short history more than the last of the accuracy.
        quick = ModelSettings(lstsq_driver=settings.lstsq_driver, refine=False, tolerance=1.5)
        return min(select_model(log, quick).model.history, longest)

    def first_data(self) -> tuple[Transitions, Array]:
        settings = self._settings
        log = in_standard_order(read_logs(settings.data, settings))
        check_identification(settings, len(self._target), len(self.low), min(int((log.lengths - 1).sum()), 10**6))
        cost = Cost.quadratic(self._target, *self._weights)
        used, error = near_the_starts(settings, thinned(log), cost, self.low, self.high)
        history = self._history(used, error)
        check_excitation(log, history)
        data, rng = delay_transitions(used, history), stream(settings.seed, "starts")
        check_identification(settings, data.x.shape[1], data.u.shape[1], len(data))
        early = np.convolve(data.first, np.ones(3))[: len(data)] > 0
        starts = data.x[early] if len(log.lengths) >= MANY_EPISODES else data.x
        ranges = [np.array([part.min(axis=0), part.max(axis=0)]) for part in (used.states, used.actions)]
        states, actions = (ends + _MARGIN * np.array([[-1], [1]]) * np.ptp(ends, axis=0) for ends in ranges)
        self._known = {"history": history, "rows": len(log.states), "dt": log.dt, "states": states, "actions": actions}
        self._known |= {"idle_action": log.actions.mean(axis=0).clip(self.low, self.high)}
        self._known |= {"state_names": list(log.state_names), "action_names": list(log.action_names)}
        return data, starts[np.sort(rng.permutation(len(starts))[: max(1, settings.num_starts)])]

    def cost(self, data: Transitions) -> Cost:
        """The past is in the delay state too, and costs nothing."""
        history = self._known["history"]
        target = delay_state(np.tile(self._target, (history, 1)), np.tile(self._known["idle_action"], (history - 1, 1)))
        return Cost.quadratic(target, np.pad(self._weights[0], (0, len(target) - len(self._target))), self._weights[1])

    def deliver(self, policy: Policy) -> Policy:
        known = self._known
        memory = (known["history"], known["idle_action"], known["states"], known["state_names"])
        return LoggedPolicy(len(self._target), self.low, self.high, policy.value, policy, *memory)

    def model(self, tensor: KoopmanTensor) -> ForecastModel:
        return ForecastModel(tensor, *(self._known[key] for key in ("history", "state_names", "action_names", "dt")))

    def review(self, world: World, act: Act) -> None:
        """Warn where the controller, in the model, goes beyond the logs."""
        known, n = self._known, len(self._target)
        tape = world.roll(act, world.starts, min(self.episode_steps, 500), stream(0, "review"))
        x, u = world.states.undo(tape.states.transpose(0, 2, 1)), world.actions.undo(tape.actions.transpose(0, 2, 1))
        for role, paths in (("state", x[..., :n]), ("action", u)):
            low, high = known[f"{role}s"]
            shares = ((paths < low) | (paths > high)).any(axis=0).mean(axis=0)
            for name, share, bottom, top in zip(known[f"{role}_names"], shares, low, high, strict=True):
                if share > _OUTSIDE:
                    warn(
                        f"the controller leaves the region that the logs cover: in the model, {share:.0%} of its paths "
                        f"take {name!r} outside {bottom:.4g} to {top:.4g}. Record more data there before you trust it."
                    )
        if (((self._target < known["states"][0]) | (self._target > known["states"][1])) & (self._weights[0] > 0)).any():
            warn(f"the target {self._target.tolist()} lies outside the region that the logs cover.")

    def facts(self) -> dict[str, Any]:
        return {"logs": {"rows": self._known["rows"], "history": self._known["history"], "steps": self.episode_steps}}

    def state(self) -> State:
        return self._known

    def restore(self, state: State) -> None:
        self._known = state
