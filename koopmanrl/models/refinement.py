"""Adjust a NARX model to its multi-step error, by Levenberg–Marquardt steps through the forecasts.

Least squares on single steps is biased by noise on the measurements and by whatever the features miss, and forecasts
compound that bias.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_state, roll_out
from koopmanrl.data.logs.log import Log
from koopmanrl.models.disturbances import indicators
from koopmanrl.models.held_out import FLOOR, bounded, windows
from koopmanrl.models.narx import Narx

MAX_COEFFICIENTS = 600

_WORK = 4e8  # multiplications in one pass over the forecasts, which sets how many there are
_FORECASTS = (200, 600)  # the fewest and the most
_OVERHEAD = 300  # of a coefficient in one step, in multiplications
_BASIS_ROWS = 3000  # on which the features are decorrelated
_DEPENDENT = 1e-7  # of the largest singular value: weaker directions are left out
_DIVERGED = 100  # standard deviations: such a forecast says nothing of the way down
_FIRST_DAMPING = 1e-5
_LEAST_DAMPING = 1e-9
_MOST_DAMPING = 1e3
_SCORED_STEPS = 10
_ROUNDS = 12
_TOLERANCE = 3e-3
_BUFFER = 1 << 20  # numbers


def refined(narx: Narx, log: Log, starts: Array, horizon: int, scale: Array, effort: float = 1.0) -> Narx:
    """The model that lowers the geometric mean of the RMS errors of forecasts from the rows `starts`."""
    features = narx.features
    h = features.structure.history
    count = narx.weights.size
    work = features.n * count * (horizon * features.n * h + _SCORED_STEPS * count / 4) + _OVERHEAD * horizon * count
    starts = some(starts, int(effort * np.clip(_WORK / work, *_FORECASTS)))
    rows = some(np.unique(starts[:, None] + np.arange(horizon)), _BASIS_ROWS)
    _, singular, right = scipy.linalg.svd(features.design(log, rows), full_matrices=False)
    # Steps are measured by how much they change single-step predictions, whatever the features' correlations.
    keep = singular > _DEPENDENT * singular[0]
    basis = right[keep].T / singular[keep]
    whole = _Forecasts(log, starts, h, horizon, scale)
    if whole.run(narx)[2].max() > 1:  # too far off for a local step to see the way: work up from shorter forecasts
        for steps in (horizon // 9, horizon // 3):
            narx = _descend(narx, _Forecasts(log, starts, h, max(1, steps), scale), basis, _ROUNDS // 3)
    return _descend(narx, whole, basis, _ROUNDS)


class _Forecasts:
    def __init__(self, log: Log, starts: Array, history: int, horizon: int, scale: Array) -> None:
        self.states, self.actions = windows(log, starts, history, horizon)
        self.history = history
        self.horizon = horizon
        self.scale = scale
        self._log = log
        self._starts = starts
        # Neighbouring steps say much the same, so a few stand for all.
        self.scored = history + np.unique(np.linspace(0, horizon - 1, _SCORED_STEPS + 1).round().astype(int))

    def run(self, narx: Narx) -> tuple[Array, Array, Array]:
        """The paths, the residuals at the scored steps (count, steps, n), and their RMS (steps, n)."""
        paths = roll_out(narx.at(self._log, self._starts), self.states[:, : self.history], self.actions)
        residuals = bounded((paths - self.states)[:, self.scored], self.scale)
        return paths, residuals, np.hypot(np.sqrt(np.mean(residuals**2, axis=0)), FLOOR)

    def jacobian(self, narx: Narx, paths: Array, part: Array, basis: Array) -> Array:
        """Of the scored states of some forecasts by the weights of each state in `basis`: (count, steps, n, n·rank)."""
        h = self.history
        count = len(paths)
        n = paths.shape[2]
        rank = basis.shape[1]
        past = np.arange(self.horizon)[:, None] + np.arange(h)
        actions = self.actions[part]
        z = delay_state(paths[:, past], actions[:, past[:, :-1]]).reshape(count * self.horizon, -1)
        u = actions[:, h - 1 :].reshape(len(z), -1)
        own, of_disturbances = np.split(basis, [narx.features.unknowns])
        direct = (narx.features(z, u) @ own).reshape(count, self.horizon, rank)
        direct += (indicators(self._log.disturbances, self._starts[part]) @ of_disturbances)[:, None]
        jacobian = _state_jacobian(narx, z[:1], u[:1]) if narx.features.linear else _state_jacobian(narx, z, u)
        jacobian = np.broadcast_to(jacobian, (len(z), n, h * n)).reshape(count, self.horizon, n, h * n)
        effect = np.zeros((count, h + self.horizon, n, n * rank))
        for step in range(self.horizon):
            np.matmul(jacobian[:, step], effect[:, step : step + h].reshape(count, h * n, -1), out=effect[:, step + h])
            for i in range(n):
                effect[:, step + h, i, i * rank : (i + 1) * rank] += direct[:, step] * self.scale[i]
        return effect[:, self.scored]


def _state_jacobian(narx: Narx, z: Array, u: Array) -> Array:
    """∂x′ by the past states, oldest first: (rows, n, h·n)."""
    n = narx.features.n
    h = narx.features.structure.history
    jacobian = narx.jacobian(z, u)[:, :, : h * n].reshape(len(z), n, h, n)
    return jacobian[:, :, ::-1].reshape(len(z), n, h * n)


def _descend(narx: Narx, forecasts: _Forecasts, basis: Array, rounds: int) -> Narx:
    n = narx.features.n
    scale = forecasts.scale
    size = n * basis.shape[1]
    damping = _FIRST_DAMPING
    batch = max(4, _BUFFER // ((forecasts.history + forecasts.horizon) * n * size))
    paths, residuals, rms = forecasts.run(narx)
    for _ in range(rounds):
        gram = np.zeros((size, size))
        gradient = np.zeros(size)
        sound = np.flatnonzero(np.abs(residuals).max(axis=(1, 2)) < _DIVERGED)
        with np.errstate(over="ignore", invalid="ignore"):
            for first in range(0, len(sound), batch):
                part = sound[first : first + batch]
                jacobian = forecasts.jacobian(narx, paths[part], part, basis)
                jacobian = (jacobian / (rms * scale)[:, :, None]).reshape(-1, size)
                gram += jacobian.T @ jacobian
                gradient += jacobian.T @ (residuals[part] / rms).ravel()
        if not (np.isfinite(gram).all() and gram.any()):
            break
        # Each state's block is damped by its own size, since one state may be far more predictable than another.
        weight = np.repeat(np.diag(gram).reshape(n, -1).mean(axis=1), basis.shape[1]) + 1e-12 * np.diag(gram).mean()
        gain = 0.0
        while gain <= 0 and damping < _MOST_DAMPING:
            change = np.linalg.solve(gram + np.diag(damping * weight), -gradient).reshape(n, -1)
            trial = replace(narx, weights=narx.weights + basis @ change.T * scale)
            result = forecasts.run(trial)
            gain = np.log(rms / result[2]).mean()
            damping = max(damping / 10, _LEAST_DAMPING) if gain > 0 else damping * 10
        if gain > 0:
            narx = trial
            paths, residuals, rms = result
        if gain < _TOLERANCE:
            break
    return narx
