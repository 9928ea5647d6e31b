"""The search for a latent model. Its error has many local minima, so many starts compete, by successive halving."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.data.logs.log import Log
from koopmanrl.models.held_out import typical_length
from koopmanrl.models.latent.state_space import StateSpace
from koopmanrl.models.latent.subspace import Subspace, stabilised
from koopmanrl.models.latent.training import bootstrap, trained
from koopmanrl.models.latent.windows import Windows

_ORDERS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48)
_AS_GOOD = np.log(1.1)  # a lower order is taken if its linear model's error is within this factor
_PATIENCE = 3  # orders that are tried beyond that one
_SPARE = (2, 4, 1, 3)  # states beyond it. No linear model shows those of hysteresis, or of a filter before a curve.
_SPANS = (1, 1 / 2, 1 / 4)  # of the history, for the subspace estimates
_BILINEAR = 5  # one start in so many has its features times the actions
_MOST_COLUMNS = 1000  # of their regression
_ROWS_PER_COLUMN = 4
_LINEAR_ITERATIONS = 12  # over the horizon, and as many over longer windows...
_LINEAR_WORK = 1e10  # ...as far as so many multiplications go
_JACOBIAN = 30_000_000  # numbers, which limits the rows of a large model
_FEWEST_ROWS = 1000
_ROWS_PER_PARAMETER = 10
_SHORT_SHARE = 1 / 4  # of a stage's rows, that go into forecasts over the horizon
_SCORED_ROWS = 50_000


@dataclass(frozen=True)
class Stage:
    models: int  # the most that enter it
    units: int  # the most sigmoids that each then has
    iterations: int
    rows: int
    steps: int  # of the longest windows
    work: float  # the most multiplications. At 2·10¹⁰ a second, all stages together take two and a half minutes.


_STAGES = (
    Stage(16, 12, 30, 6000, 400, 1.0e12),
    Stage(5, 12, 50, 10_000, 1500, 0.8e12),
    Stage(2, 18, 70, 16_000, 4000, 0.8e12),
)
_LAST = Stage(1, 18, 30, 40_000, 8000, 0.4e12)


class Scored(NamedTuple):
    score: float  # the mean logarithm of its errors
    model: StateSpace


def _score_of(scored: Scored) -> float:
    return scored.score


def _scored(model: StateSpace, sets: list[Windows]) -> Scored:
    return Scored(float(np.log([windows.rms(windows.residuals(model)) for windows in sets]).mean()), model)


class LatentSearch:
    """On a scaled log whose actions are their features ψ, of which the first `actions` after the 1 are linear."""

    def __init__(
        self, log: Log, actions: int, held_out: Array, history: int, horizon: int, reach: float, most_states: float
    ) -> None:
        """`reach` is the number of steps over which the system can be forecast at all."""
        highest = min(most_states - max(_SPARE), np.sqrt(log.states.size / _ROWS_PER_PARAMETER))
        self._orders = [order for order in _ORDERS if order <= max(1, highest)]
        self._log = log
        self._actions = actions
        self._held_out = held_out
        self.history = history
        self._horizon = horizon
        self.reach = int(max(horizon, min(reach, typical_length(log) - history)))
        columns = min(_MOST_COLUMNS, len(log.states) // _ROWS_PER_COLUMN)
        span = min(history, typical_length(log) // 3 + 1, columns // (log.states.shape[1] + log.actions.shape[1]))
        self._subspace = cache(lambda share: Subspace(log, max(2, int(share * span)), held_out))
        self._linear = cache(self._trained_linear)
        self._tests = self._windows(_SCORED_ROWS, _SCORED_ROWS, held_out)
        self._quick_tests = self._windows(_SCORED_ROWS // 2, _STAGES[0].steps, held_out)

    def _windows(self, rows: int, steps: int, counted: Array) -> list[Windows]:
        lengths = {self._horizon: _SHORT_SHARE, min(steps, self.reach): 1 - _SHORT_SHARE}
        sets = (Windows.spread(self._log, self.history, each, share * rows, counted) for each, share in lengths.items())
        return [windows for windows in sets if windows.counted.any()]

    def _affordable(self, model: StateSpace, rows: int, steps: int, counted: Array) -> tuple[list[Windows], float]:
        """Windows whose Jacobian fits in memory, and the multiplications of one iteration on them."""
        size = len(model.parameters)
        rows = min(rows, max(_FEWEST_ROWS, _JACOBIAN // (model.n * size)))
        sets = self._windows(rows, min(steps, rows), counted)
        length = sum(windows.psi[..., 0].size for windows in sets)
        return sets, length * size * (3 * model.order * len(model.matrix) + model.n * size)

    def _estimated(self, order: int, span: float) -> StateSpace:
        subspace = self._subspace(span)
        return stabilised(subspace.model(min(order, subspace.highest_order)), self.history)

    @cached_property
    def _estimates(self) -> dict[int, float]:
        return {order: _scored(self._estimated(order, 1), self._quick_tests).score for order in self._orders}

    def linear_score(self, highest_order: float = np.inf) -> float:
        """That of the best subspace estimate. It takes seconds, and shows about what a linear model can do."""
        return min(score for order, score in self._estimates.items() if order <= highest_order)

    def _trained_linear(self, order: int, span: float) -> StateSpace:
        model = self._estimated(order, span)
        for steps in (self._horizon, _STAGES[0].steps):
            sets, work = self._affordable(model, _STAGES[0].rows, steps, ~self._held_out)
            model = stabilised(trained(model, sets, int(min(_LINEAR_ITERATIONS, _LINEAR_WORK / work))), self.history)
        return model

    def _linear_order(self) -> int:
        scores: dict[int, float] = {}
        for index, order in enumerate(self._orders):
            scores[order] = min(_scored(self._linear(order, span), self._quick_tests).score for span in _SPANS[:2])
            least = min(scores.values())
            enough = next(each for each in scores if scores[each] < least + _AS_GOOD)
            if index - self._orders.index(enough) >= _PATIENCE and least < self.linear_score() + _AS_GOOD:
                break
        return enough

    def _starts(self, order: int | None) -> Iterator[StateSpace]:
        orders = [order] if order else np.add(self._linear_order(), _SPARE).tolist()
        spans = [span for span in _SPANS if self._subspace(span).highest_order >= (order or 0)]
        if not spans:
            raise InputError(
                f"this log and a history of {self.history} can show at most {self._subspace(1).highest_order} latent "
                "states. Ask for fewer, or give more rows or a longer --history."
            )
        for number in count():
            model = self._linear(orders[number % len(orders)], spans[number % len(spans)])
            yield model.with_units(model.layer, 0 if (number + 1) % _BILINEAR else self._actions)

    def _widened(self, model: StateSpace, units: int, rng: np.random.Generator) -> StateSpace:
        """With new sigmoids that bend where the whitened states are, as far as the log has rows for them."""
        actions = int(model.pairs[model.pairs[:, 0] > 0, 1].max())
        room = self._log.states.size / _ROWS_PER_PARAMETER - len(model.parameters)
        affordable = int(room / (1 + model.order + (1 + actions) * len(model.matrix)))
        new = max(0 if len(model.layer) else 2, min(units - len(model.layer), affordable))
        directions = rng.standard_normal((new, model.order)) / np.sqrt(model.order)
        return model.with_units(np.c_[rng.uniform(-1, 1, new), directions], actions)

    def _advanced(
        self, models: Iterator[StateSpace], stage: Stage, counted: Array, tests: list[Windows]
    ) -> Iterator[Scored]:
        """As many of them as the stage has work for, and at least one. Training that spoils a model is undone."""
        usual = self._windows(stage.rows, stage.steps, counted)[0]
        left = stage.work
        for number, model in enumerate(islice(models, stage.models)):
            model = self._widened(usual.whitened(model), stage.units, stream(stage.models, "sigmoids", number))
            sets, each = self._affordable(model, stage.rows, stage.steps, counted)
            if number and left < stage.iterations * each:
                return
            iterations = int(min(stage.iterations, left / each))
            left -= iterations * each
            yield min(_scored(trained(model, sets, iterations), tests), _scored(model, tests), key=_score_of)

    def best(self, order: int | None, report: Callable[[int, int], None]) -> StateSpace:
        """It is not trained on the held-out rows, but is chosen by them."""
        models = self._starts(order)
        done = 0
        for stage in _STAGES:
            found = []
            for scored in self._advanced(models, stage, ~self._held_out, self._tests):
                found.append(scored)
                report(done + len(found), sum(each.models for each in _STAGES))
            done += stage.models
            models = iter([scored.model for scored in sorted(found, key=_score_of)])
        return next(models)

    def finished(self, model: StateSpace) -> StateSpace:
        """Trained further, on all rows."""
        everything = np.ones_like(self._held_out)
        tests = self._windows(_SCORED_ROWS, _SCORED_ROWS, everything)
        (further,) = self._advanced(iter([model]), _LAST, everything, tests)
        return tests[0].whitened(further.model)

    def replicates(self, model: StateSpace, count: int) -> list[StateSpace]:
        sets, _ = self._affordable(model, _LAST.rows, _STAGES[0].steps, np.ones_like(self._held_out))
        return bootstrap(model, sets, count)
