"""The quadratic program of one step. Its unknowns are the actions at the knots, then a slack for each limited state."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.models.predictor import Predictor
from koopmanrl.policies.predictive.design import Design

NO_LIMIT = 1e30
_SOFTNESS = 1e-3  # a state pulled past its limit for the whole horizon gives way by this share of the pull
DAMPING = 1e-10  # of the curvature's mean, so that a move without any effect is still determined
_APPROACH = 3.0  # steps in which the distance to a limit may shrink by e
_TOLERANCE = 1e-9


class Program:
    """A `line` is the rows of the past and of the plan, flat. The present is its row `now`."""

    def __init__(self, predictor: Predictor, design: Design) -> None:
        n, m, width, knots = predictor.n, len(design.rate), predictor.width, design.knots
        self.design, self.n, self.m, self.width = design, n, m, width
        self.now = int(predictor.lags.max()) + 1
        self.rows = self.now + design.horizon + 1
        self.reads = predictor.columns - predictor.lags * width  # from the start of a row
        self.priced = np.r_[: n + m, n - width : n + m - width]  # likewise, what `stage` multiplies
        self.prices_actions = bool((design.stage[:, n : n + m] + design.stage[:, n + m :]).any())  # and not only moves
        self.moves = len(knots) * m

        # How each number of the line depends on the moves. Those of the states are filled in at each step.
        steps = np.arange(design.horizon + 1)
        self.basis = design.basis
        self._effects = np.zeros((self.rows * width, self.moves))
        planned = self._effects.reshape(self.rows, width, -1)[self.now :, n : n + m]
        planned[:] = np.kron(self.basis, np.eye(m)).reshape(planned.shape)

        # A rate row holds a move less the one before. The first move's rate is a part of its bounds.
        paced = np.flatnonzero(np.tile(design.rate, len(knots) - 1) < np.inf)
        self.paced, self.paces = paced, (np.diff(knots)[:, None] * design.rate).ravel()[paced]
        # A limit row holds one state at one step that the moves can reach, with its slack.
        sides, states = np.nonzero(np.isfinite(design.limits[:, :n]))
        limited, slacks = np.unique(states, return_inverse=True)
        reached = self.now + steps[1 + int(predictor.dead_time[:m].min()) :]
        self.guarded = (reached[:, None] * width + states).ravel()
        self.signs, self.slacks = np.tile(2.0 * sides - 1, len(reached)), np.tile(slacks, len(reached))
        self.walls = np.tile(design.limits[sides, states], len(reached))
        # A model errs most when things move fast, so of the room that is left before a limit, a plan keeps a share.
        self.origins = np.tile((reached[0] - 1) * width + states, len(reached))
        self.shares = np.repeat(np.exp((reached[0] - 1 - reached) / _APPROACH), len(states))
        # Only the ratios of weights matter, and the solver's tolerances are absolute.
        unit = np.sqrt(design.state_weights.max()) or 1.0
        self.stage, self.final = design.stage / unit, design.final / unit
        self.stiffness = design.horizon / _SOFTNESS
        self.unknowns = self.moves + len(limited)

        self._matrix = np.zeros((len(paced) + len(self.guarded), self.unknowns))
        self._matrix[np.arange(len(paced))[:, None], np.c_[paced + m, paced]] = [1, -1]
        self._matrix[len(paced) + np.arange(len(self.guarded)), self.moves + self.slacks] = -1
        free, bounds = np.full(len(limited), NO_LIMIT), np.tile(design.limits[:, n:], len(knots))
        self._lower = np.r_[bounds[0], -free, -self.paces, np.full(len(self.guarded), -NO_LIMIT)]
        self._upper = np.r_[bounds[1], free, self.paces, np.zeros(len(self.guarded))]

    def solve(self, line: Array, offsets: Array, slopes: Array, reference: Array, first: tuple[Array, Array]) -> bool:
        """Write the best plan into the line, given each step's tangent, and the bounds of the first move.

        `reference` is (r, s, s). Where the solver fails, the line keeps the old plan.
        """
        import daqp

        design, moves, effects, guards = self.design, self.moves, self._effects, len(self.guarded)
        free = line.copy()  # with all moves at zero
        free.reshape(self.rows, -1)[self.now :, self.n : self.n + self.m] = 0
        curvature, slope = np.zeros((self.unknowns, self.unknowns)), np.zeros(self.unknowns)
        starts = self.now * self.width, (self.rows - 1) * self.width
        _forecast(free, effects, offsets, slopes, self.reads, starts[0], self.width, design.horizon)
        for factor, start, steps in ((self.stage, starts[0], design.horizon), (self.final, starts[1], 1)):
            _add_costs(curvature, slope, free, effects, factor, reference, self.priced, start, self.width, steps)
        diagonal = curvature.ravel()[:: self.unknowns + 1]
        diagonal[:moves] += DAMPING * diagonal.sum() / moves
        self._lower[: self.m], self._upper[: self.m] = first
        if guards:
            diagonal[moves:] = self.stiffness
            self._matrix[-guards:, :moves] = self.signs[:, None] * effects[self.guarded]
            room = np.maximum(self.signs * (self.walls - free[self.origins]), 0)
            self._upper[-guards:] = self.signs * (self.walls - free[self.guarded]) - self.shares * room
        size = diagonal[:moves].mean() or 1.0
        solution, _, status, _ = daqp.solve(
            curvature / size, slope / size, self._matrix, self._upper, self._lower, primal_tol=_TOLERANCE
        )
        if status < 1 or not np.isfinite(solution.sum()):
            return False
        line[:] = free + effects @ solution[:moves]
        return True


@kernel
def _forecast(
    free: Array, effects: Array, offsets: Array, slopes: Array, reads: Array, start: int, width: int, steps: int
) -> None:
    for step in range(steps):
        row, tangent = start + step * width, min(step, slopes.shape[2] - 1)
        for i in range(len(offsets)):
            value, effect = offsets[i, tangent], effects[row + width + i]
            effect[:] = 0
            for j in range(len(reads)):
                factor, source = slopes[i, j, tangent], row + reads[j]
                value += factor * free[source]
                if source >= start:
                    cause = effects[source]
                    for move in range(len(effect)):
                        effect[move] += factor * cause[move]
            free[row + width + i] = value


@kernel
def _add_costs(
    curvature: Array,
    slope: Array,
    free: Array,
    effects: Array,
    factor: Array,
    reference: Array,
    priced: Array,
    start: int,
    width: int,
    steps: int,
) -> None:
    effect = np.empty(effects.shape[1])
    for row in range(start, start + steps * width, width):
        for weights in factor:
            value, effect[:] = 0.0, 0
            for j in range(len(weights)):
                if weights[j]:
                    value += weights[j] * (free[row + priced[j]] - reference[j])
                    for move in range(len(effect)):
                        effect[move] += weights[j] * effects[row + priced[j], move]
            for a in range(len(effect)):
                if effect[a]:
                    slope[a] += effect[a] * value
                    for b in range(len(effect)):
                        curvature[a, b] += effect[a] * effect[b]
