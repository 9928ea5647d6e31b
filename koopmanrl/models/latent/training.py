"""Levenberg–Marquardt steps on a latent model's simulation error, with geodesic acceleration (Transtrum and Sethna)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.models.latent.state_space import StateSpace
from koopmanrl.models.latent.windows import Windows

_DECAY = 1.0  # the prior precision of each nonlinear parameter
_FIRST_DAMPING = 1.0  # for each residual
_LINEAR_DAMPING = 1e-5
_MOST_DAMPING = 1e8
_FACTOR = 3.0  # by which the damping falls after a step that gains, and rises after one that does not
_PROBE = 0.1  # of a step, at which its curvature is measured
_WINDOW = 10  # steps, which must together gain...
_TOLERANCE = 2e-3  # ...this share of the error
_BLOCK = 100  # steps whose residuals are resampled together
_BOOTSTRAP_PENALTY = 1e-5
_LEAST_SENSITIVITY = 1e-3  # the mean square that the damping assumes of a parameter with no effect yet


class SimulationError:
    """Residuals over several sets of windows. Each set and each state is weighted by its own error.

    So the loss is about the geometric mean of those errors, in which short and long forecasts count alike.
    """

    def __init__(self, model: StateSpace, sets: Sequence[Windows]) -> None:
        self._sets = sets
        residuals = [windows.residuals(model) for windows in sets]
        errors = list(map(Windows.rms, sets, residuals))
        self.level = float(np.log(errors).mean())
        self._weights = [windows.counted / error for windows, error in zip(sets, errors, strict=True)]
        self.at_start = np.concatenate(list(map(np.multiply, residuals, self._weights)), axis=None)

    def __call__(self, model: StateSpace) -> Array:
        pairs = zip(self._sets, self._weights, strict=True)
        return np.concatenate([windows.residuals(model) * weights for windows, weights in pairs], axis=None)

    def jacobian(self, model: StateSpace) -> Array:
        pairs = zip(self._sets, self._weights, strict=True)
        return np.vstack([model.simulate(windows.past, windows.psi, weights)[1] for windows, weights in pairs])


def trained(model: StateSpace, sets: Sequence[Windows], iterations: int) -> StateSpace:
    prior = _DECAY * model.nonlinear
    damping = _FIRST_DAMPING if prior.any() else _LINEAR_DAMPING
    levels = []
    for _ in range(iterations):
        error = SimulationError(model, sets)
        levels.append(error.level)
        if len(levels) > _WINDOW and levels[-1 - _WINDOW] - error.level < _TOLERANCE:
            break
        residuals = error.at_start
        jacobian = error.jacobian(model)
        gram = jacobian.T @ jacobian
        if not np.isfinite(gram).all():
            break
        start = model.parameters
        loss = residuals @ residuals + prior @ start**2
        gradient = residuals @ jacobian + prior * start
        # Halfway between Levenberg's scale, which stalls on slow modes, and Marquardt's, which lets idle units go wild.
        weight = len(residuals) / np.exp(2 * error.level)
        scale = weight * np.sqrt(gram.diagonal() / weight + _LEAST_SENSITIVITY)
        while (damping := damping * _FACTOR) < _MOST_DAMPING:
            factor, failed = scipy.linalg.lapack.dpotrf(gram + np.diag(prior + damping * scale))
            if failed:
                continue
            step = -scipy.linalg.cho_solve((factor, False), gradient)
            bend = (error(model.with_parameters(start + _PROBE * step)) - residuals) / _PROBE - jacobian @ step
            correction = -scipy.linalg.cho_solve((factor, False), bend @ jacobian / _PROBE, check_finite=False)
            if not np.linalg.norm(correction) < np.linalg.norm(step) / 2:
                continue
            trial = model.with_parameters(start + step + correction)
            if np.square(error(trial)).sum() + prior @ trial.parameters**2 < loss:
                model = trial
                damping /= _FACTOR**2
                break
        else:
            break
    return model


def bootstrap(model: StateSpace, sets: Sequence[Windows], count: int) -> list[StateSpace]:
    """Others on the same features, each one Gauss–Newton step away on residuals whose blocks have random weights."""
    error = SimulationError(model, sets)
    jacobian = error.jacobian(model)[:, : model.matrix.size]
    blocks = np.add.reduceat(jacobian * error.at_start[:, None], range(0, len(jacobian), _BLOCK * model.n))
    weights = stream(0, "bootstrap").standard_normal((len(blocks), count))
    steps = ridge_solve(jacobian.T @ jacobian, blocks.T @ weights, _BOOTSTRAP_PENALTY, _DECAY)
    return [replace(model, matrix=model.matrix + step.reshape(model.matrix.shape)) for step in steps.T]
