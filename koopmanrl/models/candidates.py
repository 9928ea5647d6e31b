"""Models of given structures, fitted without each held-out fold and scored on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import delay_rows, roll_out, usable_rows
from koopmanrl.koopman_tensor.least_squares import Problem, factorise, ridge_solve, solve
from koopmanrl.koopman_tensor.regressors import METHODS, Regression
from koopmanrl.models.held_out import MARGIN, ONE_STEP_MARGIN, Errors, Split, bounded, windows
from koopmanrl.models.narx import Features, Narx, Structure
from koopmanrl.models.noise import pruned
from koopmanrl.models.refinement import refined

PENALTIES = METHODS["ridge"][1]
_HUBER_VALUES = 10_000_000  # it holds its whole design in memory
_FINAL_EFFORT = 3.0  # the last refinement sees so many times more forecasts


@dataclass(frozen=True)
class Method:
    """How a structure's coefficients are found."""

    regressor: Any  # a name, or a scikit-learn estimator
    setting: float | None = None
    pruned: bool = False
    refined: bool = False


@dataclass(frozen=True)
class Candidate:
    split: Split
    rows: Array  # those that it is fitted and scored on
    fits: Sequence[Narx]  # one for each fold of the split
    method: Method
    single_steps: float = 0.0  # the logarithm of its held-out one-step error, if it was screened

    @cached_property
    def errors(self) -> Errors:
        return self.split.errors(self.forecast, self.structure.history)

    def forecast(self, starts: Array) -> Array:
        """(count, horizon, n): from each of these rows, by the fit that held it out."""
        split = self.split
        history = self.structure.history
        paths = np.empty((len(starts), split.horizon, len(split.scale)))
        for fold, narx in zip(split.folds, self.fits, strict=True):
            if (mine := split.fold[starts] == fold).any():
                states, actions = windows(split.log, starts[mine], history, split.horizon)
                paths[mine] = roll_out(narx.at(split.log, starts[mine]), states[:, :history], actions)[:, history:]
        return paths

    @property
    def features(self) -> Features:
        return self.fits[0].features

    @property
    def structure(self) -> Structure:
        return self.features.structure

    @property
    def complexity(self) -> tuple[int, bool, int]:
        """Features beyond the monomials count twice: they are harder to read, and say less away from the data."""
        features = self.features
        extra = features.sizes[0] - features.phi.joined_parts()[0].size(features.width)
        return self.structure.history, self.method.refined, features.unknowns + extra

    @property
    def relative_error(self) -> float:
        """Of held-out single steps, over the size of a step."""
        return self.split.relative_error(self.errors)

    def training_rows(self) -> list[Array]:
        return [self.rows[self.split.fold[self.rows] != fold] for fold in self.split.folds]

    def with_fits(self, fits: Sequence[Narx], method: Method) -> Candidate:
        return Candidate(self.split, self.rows, fits, method)

    def residuals(self, rows: Array) -> Array:
        """Of the first fold's single steps from these rows, in units of the states' standard deviation."""
        log = self.split.log
        with np.errstate(over="ignore", invalid="ignore"):
            predicted = self.fits[0].at(log, rows)(delay_rows(log, rows, self.structure.history), log.actions[rows])
        return bounded(predicted - log.states[rows + 1], self.split.scale)


def promising(candidate: Candidate, rivals: Sequence[Candidate]) -> bool:
    """Whether its single steps beat those of every simpler rival. If not, its forecasts are not worth making."""
    simpler = (rival for rival in rivals if rival.complexity <= candidate.complexity)
    return all(candidate.single_steps + np.log(ONE_STEP_MARGIN) < rival.single_steps for rival in simpler)


def simplest(candidates: Sequence[Candidate], margin: float | None = None) -> Candidate:
    """The simplest that no other beats by the margin."""
    margin = margin or (MARGIN if candidates[0].split.horizon > 1 else ONE_STEP_MARGIN)
    ranked = sorted(candidates, key=lambda candidate: candidate.complexity)
    best = ranked[0].errors
    for candidate in ranked[1:]:
        if candidate.errors.over(best) < 1:
            best = candidate.errors
    return next(each for each in ranked if each.errors.over(best) <= margin)


def screened(split: Split, features: Features, rows: Array) -> Candidate:
    """By ridge, with all folds and penalties from one pass over the rows.

    Single steps do not show which penalty suits long forecasts, so for those the least is taken.
    """
    penalties = PENALTIES if split.horizon == 1 else PENALTIES[:1]
    labels = np.where(split.fold[rows] < len(split.folds), split.fold[rows], -1)
    parts = {}
    grams = {}
    moments = {}
    with np.errstate(over="ignore", invalid="ignore"):
        for label in np.unique(labels).tolist():
            design, targets = parts[label] = features.problem(split.log, rows[labels == label]).block(slice(None))
            grams[label] = design.T @ design
            moments[label] = design.T @ targets
    if not all(np.isfinite(gram).all() for gram in grams.values()):
        raise InputError(
            f"the features of {features.phi!r} are not finite on the data. Rescale it, or lower the order."
        )
    solutions = []
    squares = np.zeros((len(penalties), features.n))
    for fold in split.folds:
        others = [label for label in parts if label != fold]
        gram, moment = (np.sum([sums[label] for label in others], axis=0) for sums in (grams, moments))
        solutions.append([ridge_solve(gram, moment, penalty) for penalty in penalties])
        if fold in parts:
            design, targets = parts[fold]
            residuals = design @ np.hstack(solutions[-1]) - np.tile(targets, len(penalties))
            squares += np.einsum("ij,ij->j", residuals, residuals).reshape(squares.shape)
    mean_squares = squares / max(1, int((labels >= 0).sum())) / split.scale**2
    scores = np.log(mean_squares + split.floor**2).mean(axis=1) / 2
    best = int(scores.argmin())
    fits = [Narx(features, weights[best]) for weights in solutions]
    return Candidate(split, rows, fits, Method("ridge", penalties[best]), float(scores[best]))


def regressed(candidate: Candidate, methods: Sequence[Method], driver: str) -> Candidate:
    """The candidate's structure by the best of these regressors, or the first that is about as good."""
    features = candidate.features
    regressions = []
    for rows in candidate.training_rows():
        design, targets = features.problem(candidate.split.log, rows).block(slice(None))
        regressions.append(Regression(Problem.of(design, targets), driver))

    def narx(regression: Regression, method: Method) -> Narx:
        if method.regressor == "ols":
            return Narx(features, solve(regression.problem, regression.factors, driver))
        return Narx(features, regression.fit(method.regressor, method.setting))

    return simplest([candidate.with_fits([narx(each, method) for each in regressions], method) for method in methods])


def prune_candidate(candidate: Candidate) -> Candidate:
    log = candidate.split.log
    fits = [pruned(narx, log, rows) for narx, rows in zip(candidate.fits, candidate.training_rows(), strict=True)]
    return candidate.with_fits(fits, replace(candidate.method, pruned=True))


def refine_candidate(candidate: Candidate) -> Candidate:
    split = candidate.split
    fits = []
    for fold, narx in zip(split.folds, candidate.fits, strict=True):
        starts = split.rows(candidate.structure.history, split.horizon, held=False, fold=fold)
        if not len(starts):
            return candidate
        fits.append(refined(narx, split.log, starts, split.horizon, split.scale))
    return candidate.with_fits(fits, replace(candidate.method, refined=True))


def final_fit(candidate: Candidate, driver: str) -> Narx:
    """The candidate fitted again by its own method, with nothing held out."""
    split = candidate.split
    features = candidate.features
    method = candidate.method
    if method.refined:
        starts = usable_rows(split.log, features.structure.history, split.horizon)
        return refined(candidate.fits[0], split.log, starts, split.horizon, split.scale, _FINAL_EFFORT)
    rows = usable_rows(split.log, features.structure.history)
    if method.regressor == "huber":
        rows = some(rows, _HUBER_VALUES // features.unknowns)
    problem = features.problem(split.log, rows)
    if method.regressor == "ols":
        return Narx(features, solve(problem, factorise(problem), driver))
    narx = Narx(features, Regression(problem, driver).fit(method.regressor, method.setting))
    return pruned(narx, split.log, candidate.rows) if method.pruned else narx
