"""Linear state-space models of any order from one regression, by subspace identification (N4SID)."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows, usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor.least_squares import ridge_fit
from koopmanrl.models.held_out import FLOOR, windows
from koopmanrl.models.latent.state_space import StateSpace

_ROWS = 10_000
_PENALTY = 1e-8
_REMEMBERED = 0.03  # the most that an observer keeps of its first error
_NOISE = 1e-6  # on each state, beside a sensor's of 1


class Subspace:
    """The state is what the last `span` rows say of the next `span`, beyond what the coming actions do."""

    def __init__(self, log: Log, span: int, held_out: Array) -> None:
        """The log's actions are their features ψ, of which the first is 1. The `held_out` steps are not predicted."""
        rows = usable_rows(log, span, span)
        rows = some(rows[~held_out[rows] & ~held_out[rows + span - 1]], _ROWS)
        past = delay_rows(log, rows, span)
        future, coming = (part.reshape(len(rows), -1) for part in windows(log, rows, 1, span))
        self._n = log.states.shape[1]
        weights = ridge_fit(np.hstack([past, coming]), future[:, self._n :], _PENALTY)[: past.shape[1]]
        centre = past.mean(axis=0)
        _, sizes, directions = np.linalg.svd((past - centre) @ weights, full_matrices=False)
        encoder = weights @ directions.T / (sizes / np.sqrt(len(rows)) + FLOOR)
        self._states = (past - centre) @ encoder
        self._following = np.hstack([log.states[rows + 1], (delay_rows(log, rows + 1, span) - centre) @ encoder])
        self._psi = log.actions[rows]
        self.highest_order = encoder.shape[1]

    def model(self, order: int) -> StateSpace:
        n = self._n
        design = np.hstack([self._psi[:, :1], self._states[:, :order], self._psi[:, 1:]])
        targets = self._following[:, : n + order]
        matrix = ridge_fit(design, targets, _PENALTY).T
        pairs = [(i, 0) for i in range(1 + order)] + [(0, j) for j in range(1, self._psi.shape[1])]
        return StateSpace(matrix, np.zeros((0, 1 + order)), np.zeros((order, n)), np.array(pairs), np.zeros(order))


def stabilised(model: StateSpace, history: int) -> StateSpace:
    """A linear model with its poles reflected into the unit circle, since those of weak states may land anywhere.

    Its observer gets the least gain that forgets its start within the history. A greater one, such as a Kalman
    filter's, would feed the nonlinear distortion into the state.
    """
    n = model.n
    matrix = model.matrix.copy()
    of_state = matrix[:, 1 : 1 + model.order]
    poles, modes = np.linalg.eig(of_state[n:])
    if np.abs(poles).max() > 1:
        of_state[n:] = (modes * poles / np.maximum(1, np.abs(poles)) ** 2 @ np.linalg.pinv(modes)).real
    a = np.c_[np.zeros((len(matrix), n)), of_state] / _REMEMBERED ** (1 / history)
    try:
        covariance = scipy.linalg.solve_discrete_are(a.T, np.eye(len(a), n), _NOISE * np.eye(len(a)), np.eye(n))
    except (np.linalg.LinAlgError, ValueError):  # some states hardly show in the measurements
        return replace(model, matrix=matrix)
    return replace(model, matrix=matrix, gain=np.linalg.solve(covariance[:n, :n] + np.eye(n), covariance[:n, n:]).T)
