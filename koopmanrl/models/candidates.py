"""Models of given forms, fitted on the training part of a log and judged on the rest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.delays import delay_rows
from koopmanrl.koopman_tensor.least_squares import Problem, factorise, solve
from koopmanrl.koopman_tensor.regressors import METHODS, Regression
from koopmanrl.models.held_out import FLOOR, Errors, Split, bounded, some
from koopmanrl.models.refinement import refined
from koopmanrl.models.settings import ModelSettings
from koopmanrl.models.step_law import Features, Form, StepLaw

TRAINING_ROWS = 12_000  # of each candidate; the chosen one is fitted again on all
MARGIN = 1.03  # a simpler model is preferred until its error is this many times the best

_PENALTIES = (1e-10, 1e-7, 1e-5, 1e-3)
_HUBER_VALUES = 10_000_000  # it holds its whole design in memory


@dataclass(frozen=True)
class Candidate:
    split: Split
    law: StepLaw
    regressor: str
    setting: float | None
    errors: Errors
    refined: bool = False

    @property
    def form(self) -> Form:
        return self.law.features.form

    @property
    def complexity(self) -> tuple[int, bool, int]:
        return self.form.history, self.refined, len(self.law.weights)

    @cached_property
    def exact(self) -> bool:
        return bool(self.errors.rms().max() < FLOOR)

    def misses(self, rows: Array) -> Array:
        """Of single steps from these rows, in units of the states' spread."""
        log = self.split.log
        with np.errstate(over="ignore", invalid="ignore"):
            predicted = self.law(delay_rows(log, rows, self.form.history), log.actions[rows])
        return bounded(predicted - log.states[rows + 1], self.split.scale)


def simplest(candidates: list[Candidate], margin: float = MARGIN) -> Candidate:
    """The simplest that no other beats by the margin."""
    ranked = sorted(candidates, key=lambda candidate: candidate.complexity)
    best = ranked[0]
    for candidate in ranked[1:]:
        if candidate.errors.over(best.errors) < 1:
            best = candidate
    return next(candidate for candidate in ranked if candidate.errors.over(best.errors) <= margin)


def fit_candidate(split: Split, form: Form, rows: Array, settings: ModelSettings, penalise: bool) -> Candidate:
    """With the best of the regressor's settings, and of ridge penalties too if `penalise` and none is named."""
    features = Features(form, split.log, rows)
    problem = features.problem(split.log, rows)
    regression = Regression(Problem.of(*problem.block(slice(None))), settings.lstsq_driver)
    name, options = settings.regressor or "ols", list[tuple[str, float | None]]()
    if settings.regressor_setting is not None:
        options = [(settings.regressor or "ridge", settings.regressor_setting)]
    elif name != "ols":
        options = [(name, setting) for setting in METHODS[name][1] or [None]]
    else:
        options = [("ols", None)]
        options += [("ridge", penalty) for penalty in _PENALTIES if penalise and settings.regressor is None]
    candidates = []
    for regressor, setting in options:
        if regressor == "ols":
            law = StepLaw(features, solve(regression.problem, regression.factors, settings.lstsq_driver))
        else:
            law = StepLaw(features, regression.fit(regressor, setting))
        candidates.append(Candidate(split, law, regressor, setting, split.errors(law, form.history)))
    return simplest(candidates[::-1] if name == "sindy" else candidates)  # the sparsest first


def refine_candidate(candidate: Candidate) -> Candidate:
    split, history = candidate.split, candidate.form.history
    starts = split.rows(history, split.horizon, held=False)
    if not len(starts):
        return candidate
    law = refined(candidate.law, split.log, starts, split.horizon, split.scale)
    return replace(candidate, law=law, errors=split.errors(law, history), refined=True)


def final_law(candidate: Candidate, rows: Array, starts: Array, driver: str) -> StepLaw:
    """The candidate fitted again, on single steps from `rows` or, if it was refined, on forecasts from `starts`."""
    split, features = candidate.split, candidate.law.features
    if candidate.refined:
        return refined(candidate.law, split.log, starts, split.horizon, split.scale, effort=3)
    if candidate.regressor == "huber":
        rows = some(rows, _HUBER_VALUES // len(candidate.law.weights))
    problem = features.problem(split.log, rows)
    if candidate.regressor == "ols":
        return StepLaw(features, solve(problem, factorise(problem), driver))
    return StepLaw(features, Regression(problem, driver).fit(candidate.regressor, candidate.setting))
