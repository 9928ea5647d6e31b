"""The quadratic program of one step. Its unknowns are the actions at the knots, then a slack for each limited state."""

import math

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.design import Design

DAMPING = 1e-10  # of the Hessian's mean diagonal, so that a move without any effect is still determined
_NO_LIMIT = 1e30
_SOFTNESS = 1e-3  # a state pulled past its limit for the whole horizon gives way by this share of the pull
_APPROACH = 3.0  # steps: the time constant of the fastest approach to a limit
_TOLERANCE = 1e-9


class Program:
    """A trajectory (rows, width) holds the states and the inputs of the past, of the row `now`, and of the plan.

    Indices are into the flattened trajectory.
    """

    def __init__(self, predictor: Predictor, design: Design) -> None:
        self.predictor = predictor
        self.design = design
        n = self.n = predictor.n
        m = self.m = len(design.rate)
        width = self.width = predictor.width
        self.actions = slice(n, n + m)
        self.now = int(predictor.lags.max()) + 1
        self.rows = self.now + design.horizon + 1
        self.moves = len(design.knots) * m
        self.starts = np.arange(self.now, self.rows) * width  # of the rows from now on
        # From the start of a row: what the model's step reads, and what the stage cost does.
        self.reads = predictor.columns - predictor.lags * width
        self.costed = np.r_[: n + m, n - width : n + m - width]
        # Only the ratios of weights matter, and the solver's tolerances are absolute.
        unit = np.sqrt(design.state_weights.max()) or 1.0
        self.stage = design.stage / unit
        self.final = design.final / unit
        self.weighs_actions = (design.stage[:, self.actions] + design.stage[:, -m:]).any()  # and not only their changes

        # Move blocking: the planned action at each step, from those at the knots.
        steps = range(design.horizon + 1)
        self.basis = np.column_stack([np.interp(steps, design.knots, knot) for knot in np.eye(len(design.knots))])
        self._planned = np.zeros((self.rows, width, self.moves))
        self._planned[self.now :, self.actions] = np.kron(self.basis[:, None], np.eye(m))

        # A rate constraint bounds a move less the one before. That of the first move is a part of its bounds.
        rates = np.outer(np.diff(design.knots), design.rate).ravel()
        self.rated = np.flatnonzero(rates < np.inf)
        self.rates = rates[self.rated]

        # A state constraint bounds one state, less its slack, at one of the steps that the moves can reach.
        dead_time = predictor.dead_time[:m].min()
        ahead, sides, states = np.nonzero([np.isfinite(design.limits[:, :n])] * (design.horizon - dead_time))
        limited_states, self.slacks = np.unique(states, return_inverse=True)
        self.origins = (self.now + dead_time) * width + states
        self.limited = self.origins + (ahead + 1) * width
        self.signs = 2.0 * sides - 1
        self.state_limits = design.limits[sides, states]
        # A model errs most when things move fast, so of the room that is left before a limit, a plan keeps a share.
        self.shares = np.exp(-(ahead + 1) / _APPROACH)
        self.stiffness = design.horizon / (1.0 if design.floats else _SOFTNESS)  # or noise would throw a state back
        self.unknowns = self.moves + len(limited_states)
        self.limits = self.moves + len(self.rated) + len(self.limited)  # rows, with the bounds on the moves

        identity = np.eye(self.unknowns)
        self._matrix = np.vstack([identity[self.rated + m] - identity[self.rated], -identity[self.moves + self.slacks]])
        low, high = np.tile(design.limits[:, n:], len(design.knots))
        free = np.full(len(limited_states), _NO_LIMIT)
        self._lower = np.r_[low, -free, -self.rates, np.full(len(states), -_NO_LIMIT)]
        self._upper = np.r_[high, free, self.rates, np.zeros(len(states))]

    def condense(
        self, given: Array, jacobians: Array, reference: Array, preview: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Eliminate the states, for a problem that is linear in k parameters p.

        `given` (rows, width, k) has the past and the disturbances, and for each future state the constant of its step.
        `reference` (n + 2·m, k) is (r, s, s). Returns the flat trajectory as a matrix on (moves, p), and the Hessian H
        and the matrix G of the cost movesᵀ·H·moves/2 + movesᵀ·G·p. A `preview` (horizon + 1, measured) has what
        each step from now on adds to r.
        """
        prediction = np.concatenate([self._planned, given], axis=2)
        prediction[self.now :, self.actions, self.moves :] = 0
        prediction = prediction.reshape(self.rows * self.width, -1)
        _predict(prediction, jacobians, self.reads, self.starts)
        gram = np.zeros((self.moves, prediction.shape[1]))
        costed = prediction
        if preview is not None:
            costed = prediction.copy()
            costed[self.starts[:, None] + np.arange(preview.shape[1]), self.moves :] -= preview[..., None]
        _add_costs(gram, costed, self.stage, reference, self.costed, self.starts[:-1])
        _add_costs(gram, costed, self.final, reference, self.costed, self.starts[-1:])
        return prediction, gram[:, : self.moves], gram[:, self.moves :]

    def hessian(self, of_moves: Array) -> Array:
        """Of all the unknowns."""
        hessian = np.zeros((self.unknowns, self.unknowns))
        hessian[: self.moves, : self.moves] = of_moves
        diagonal = hessian.ravel()[:: self.unknowns + 1]
        diagonal[: self.moves] += DAMPING * of_moves.trace() / self.moves
        diagonal[self.moves :] = self.stiffness
        return hessian

    def constraints(self, forced: Array) -> Array:
        """(limits, unknowns), given the trajectory as a matrix on the moves."""
        self._take_effects(forced)
        return np.vstack([np.eye(self.moves, self.unknowns), self._matrix])

    def _take_effects(self, forced: Array) -> None:
        self._matrix[len(self.rated) :, : self.moves] = self.signs[:, None] * forced[self.limited]

    def solve(
        self,
        trajectory: Array,
        offsets: Array,
        jacobians: Array,
        reference: Array,
        bounds: Array,
        preview: Array | None = None,
    ) -> bool:
        """Write the best plan into the trajectory, which keeps the old one if the solver fails.

        `offsets` and `jacobians` linearise each step, or all alike. `bounds` (2, m) are those of the first move.
        """
        import daqp

        moves = self.moves
        given = trajectory.copy()
        given[self.now + 1 :, : self.n] = offsets.T
        prediction, of_moves, of_given = self.condense(given[..., None], jacobians, reference[:, None], preview)
        forced = prediction[:, :moves]
        free = prediction[:, moves]
        hessian = self.hessian(of_moves)
        gradient = np.zeros(self.unknowns)
        gradient[:moves] = of_given[:, 0]
        self._lower[: self.m], self._upper[: self.m] = bounds
        if count := len(self.limited):
            self._take_effects(forced)
            room = np.maximum(self.signs * (self.state_limits - free[self.origins]), 0)
            self._upper[-count:] = self.signs * (self.state_limits - free[self.limited]) - self.shares * room
        size = of_moves.trace() / moves or 1.0
        solution, _, status, _ = daqp.solve(
            hessian / size, gradient / size, self._matrix, self._upper, self._lower, primal_tol=_TOLERANCE
        )
        if status < 1 or not math.isfinite(solution @ solution):
            return False
        trajectory.ravel()[:] = free + forced @ solution[:moves]
        return True


@kernel
def _predict(prediction: Array, jacobians: Array, reads: Array, starts: Array) -> None:
    """Add to each future state what it gets from the earlier rows."""
    for step in range(len(starts) - 1):
        jacobian = jacobians[:, :, min(step, jacobians.shape[2] - 1)]
        for i in range(len(jacobian)):
            state = prediction[starts[step + 1] + i]
            for j in range(len(reads)):
                weight = jacobian[i, j]
                source = prediction[starts[step] + reads[j]]
                for k in range(len(state)):
                    state[k] += weight * source[k]


@kernel
def _add_costs(gram: Array, prediction: Array, factor: Array, reference: Array, costed: Array, starts: Array) -> None:
    moves, size = gram.shape
    residual = np.empty(size)
    for start in starts:
        for weights in factor:
            residual[:] = 0
            for j, weight in enumerate(weights):
                if weight:
                    source = prediction[start + costed[j]]
                    for k in range(moves):
                        residual[k] += weight * source[k]
                    for k in range(moves, size):
                        residual[k] += weight * (source[k] - reference[j, k - moves])
            for i in range(moves):
                weight = residual[i]
                if weight:
                    for k in range(size):
                        gram[i, k] += weight * residual[k]
