"""All regressors on one benchmark's data at one seed, sharing its factorisations."""

import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.linalg

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.environments.making import make_env
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.least_squares import Problem, factorise, lapack_solve, solve
from koopmanrl.koopman_tensor.measures import expected_features, relative_error
from koopmanrl.koopman_tensor.regressors import METHODS, Regression, choose_setting, training_rows
from koopmanrl.koopman_tensor.tensor import lifted_design
from koopmanrl.training.identification import identification_data, published_dictionaries
from koopmanrl_utils.studies.study import Row, paths_at

_HELD_OUT_PATHS = 40


class HeldOut:
    """One fixed set of paths, lifted once, against which many solutions are scored."""

    def __init__(self, simulator: Simulator, settings: TensorSettings) -> None:
        phi, psi = published_dictionaries(settings, simulator)
        data = simulator.random_paths(_HELD_OUT_PATHS, settings.num_steps_per_path, stream(0, "held out"))
        self._design = lifted_design(phi(data.x), psi(data.u))
        self._target = expected_features(phi, data, simulator.system)
        self.no_change = relative_error(phi(data.x), self._target)

    def error(self, solution: Array) -> float:
        """The one-step error of coefficients (|ψ|·|φ|, |φ|)."""
        return relative_error(self._design @ solution, self._target)


def raw_lstsq(design: Array, targets: Array, driver: str) -> Array:
    """The driver alone, through SciPy, with the cut on singular values that torch and NumPy default to."""
    if driver == "gels":
        return lapack_solve(design, targets, driver)
    return scipy.linalg.lstsq(design, targets, np.finfo(float).eps * len(design), lapack_driver=driver)[0]


class Fits:
    """The coefficients of φ(x′) on ψ(u) ⊗ φ(x) by any method. Each factorisation is made once, when first needed."""

    def __init__(self, phi: Monomials, psi: Monomials, data: Transitions, driver: str) -> None:
        self._data, self._driver, features = data, driver, phi(data.x)
        self.design, self.targets = lifted_design(features, psi(data.u)), phi(data.x_next)
        self._increments = Problem.of(self.design, self.targets - features)

    @cached_property
    def _all(self) -> Regression:
        return Regression(self._increments, self._driver)

    @cached_property
    def _training(self) -> Regression:
        return Regression(self._increments.head(training_rows(self._data.x, self._data.x_next)), self._driver)

    def by(self, method: str) -> tuple[Array, float | None]:
        """The coefficients, and the setting that was chosen."""
        design, targets = self.design, self.targets
        if method == "ols":
            problem = Problem.of(design, targets)
            return solve(problem, factorise(problem), self._driver), None
        if method == "normal_equations":
            return np.linalg.solve(design.T @ design, design.T @ targets), None
        if method == "raw_lstsq":
            return raw_lstsq(design, targets, self._driver), None
        chosen = choose_setting(method, self._increments, self._training) if METHODS[method][1] else None
        return self._all.fit(method, chosen) + np.eye(design.shape[1], targets.shape[1]), chosen


def compare(
    env_id: str, settings: TensorSettings, system_seed: int, seed: int, percents: Sequence[int], methods: Sequence[str]
) -> list[Row]:
    simulator = Simulator(make_env(env_id, system_seed))
    data, held_out, rows = identification_data(settings, simulator, seed), HeldOut(simulator, settings), []
    for percent in percents:
        paths = paths_at(percent, settings.num_paths)
        fits = Fits(*published_dictionaries(settings, simulator), data[data.path < paths], settings.lstsq_driver)
        cell = {"benchmark": env_id, "percent": percent, "paths": paths, "seed": seed, "no_change": held_out.no_change}
        rows += [cell | {"regressor": method} | _attempt(fits, method, held_out) for method in methods]
    return rows


def _attempt(fits: Fits, method: str, held_out: HeldOut) -> Row:
    row: Row = dict.fromkeys(("error", "relative_error", "setting", "nonzero_share", "reason"))
    started = time.process_time()
    with np.errstate(all="ignore"):
        try:
            solution, chosen = fits.by(method)
        except (ValueError, ArithmeticError, RuntimeError) as failure:
            return row | {"status": "failed", "reason": str(failure), "seconds": time.process_time() - started}
        seconds, error = time.process_time() - started, held_out.error(solution)
    return row | {
        "status": "ok" if np.isfinite(error) else "diverged",
        "error": error,
        "relative_error": error / held_out.no_change,
        "setting": chosen,
        "nonzero_share": float(np.mean(solution != 0)),
        "seconds": seconds,
    }
