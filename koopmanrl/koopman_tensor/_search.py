"""The search over histories and dictionaries: from the simplest upwards, for as long as that pays."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from koopmanrl._core.arrays import Array
from koopmanrl._core.errors import InputError
from koopmanrl.data._delays import delay_rows
from koopmanrl.koopman_tensor._candidates import (
    MARGIN,
    TRAINING_ROWS,
    Candidate,
    fit_candidate,
    refine_candidate,
    simplest,
)
from koopmanrl.koopman_tensor._held_out import FLOOR, Split, some
from koopmanrl.koopman_tensor._model_settings import ModelSettings
from koopmanrl.koopman_tensor._refinement import MAX_COEFFICIENTS
from koopmanrl.koopman_tensor._step_law import Form, units_of

_HISTORIES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MAX_UNKNOWNS = 260  # for each state, of a form that nobody asked for
_MAX_LIFTED = 1000  # |φ|·|ψ| of such a form
_MAX_ASKED = 2500  # |φ|·|ψ| of any form
_ROWS_PER_UNKNOWN = 4
_DECISIVE = 10.0
_REFINED = 3


class Search:
    def __init__(self, split: Split, settings: ModelSettings, report: Callable[[int, int, str], None]) -> None:
        self.split, self.settings, self._report = split, settings, report
        self._sizes = len(split.log.state_names), len(split.log.action_names)
        self._rows: dict[int, Array] = {}
        self.tried: dict[Form, Candidate] = {}
        reachable = [history for history in _HISTORIES if history <= split.longest_history]
        self.histories = reachable if settings.history is None else [settings.history]

    def run(self) -> Candidate:
        self._require_room(self._plainest(self.histories[0]))
        best: list[Candidate] = []  # at each history
        explore, stale = True, 0
        for index, history in enumerate(self.histories):
            self._report(index, len(self.histories) + 1, f"history {history}")
            plain = self._try(self._plainest(history), required=not best)
            if plain is None:
                break
            found = self._richest(plain) if explore else plain
            # Delays are dear in a nonlinear dictionary, so it follows them only while it is ahead.
            gains = not best or simplest([*best, found]) is found
            explore = history < 2 or (explore and found is not plain and (gains or history < 3))
            best.append(self._penalised(found))
            stale = 0 if gains else stale + 1
            if found.exact or (stale >= 4 and history >= 12):
                break
        self._report(len(self.histories), len(self.histories) + 1, "multi-step error")
        return self._refined(self._needed(best))

    def linear(self) -> Candidate:
        """The best least-squares linear model among the histories that were tried."""
        plain = ModelSettings(lstsq_driver=self.settings.lstsq_driver)
        own = self.settings.regressor in (None, "ols") and self.settings.regressor_setting is None
        forms = [Form(history) for history in sorted({form.history for form in self.tried})]
        return simplest(
            [
                self.tried[form]
                if own and form in self.tried
                else fit_candidate(self.split, form, self._training(form.history), plain, penalise=False)
                for form in forms
            ]
        )

    def _plainest(self, history: int) -> Form:
        given = self.settings
        return Form(history, given.state_order or 1, given.extra_features or "nothing", given.action_order or 1)

    def _training(self, history: int) -> Array:
        if history not in self._rows:
            self._rows[history] = some(self.split.rows(history, held=False), TRAINING_ROWS)
        return self._rows[history]

    def _require_room(self, form: Form) -> None:
        lifted, unknowns = int(np.prod(form.sizes(*self._sizes), dtype=object)), form.unknowns(*self._sizes)
        advice = "lower --history, --state_order or --action_order, or name fewer columns"
        if lifted > _MAX_ASKED:
            raise InputError(f"the model would have {lifted:,} features, and the limit is {_MAX_ASKED:,}: {advice}.")
        if (rows := len(self._training(form.history))) < unknowns:
            raise InputError(
                f"the log leaves {rows:,} steps to fit {unknowns:,} unknowns, with a fifth held out. "
                f"Record more, {advice}."
            )

    def _try(self, form: Form, required: bool = False) -> Candidate | None:
        """None for a form that is too large for the search or for the data."""
        if form in self.tried:
            return self.tried[form]
        rows, (phi, psi) = self._training(form.history), form.sizes(*self._sizes)
        limit = min(_MAX_UNKNOWNS, len(rows) // _ROWS_PER_UNKNOWN)
        too_large = form.unknowns(*self._sizes) > limit or phi * psi > (_MAX_ASKED if form.linear else _MAX_LIFTED)
        if too_large and not required:
            return None
        try:
            self.tried[form] = fit_candidate(self.split, form, rows, self.settings, penalise=False)
        except InputError:  # too few distinct states for Gaussians, or features that overflow
            if required:
                raise
            return None
        return self.tried[form]

    def _richest(self, plain: Candidate) -> Candidate:
        """The best dictionary at one history."""
        given, found = self.settings, [plain]

        def attempt(base: Candidate, **changes: int | str) -> bool:
            if simplest(found).exact or not (candidate := self._try(replace(base.form, **changes))):  # type: ignore[arg-type]
                return False
            found.append(candidate)
            return simplest(found) is candidate

        attempt(plain, products=True)
        if given.state_order is None:
            # In pairs, since a symmetric system gains nothing from an even order.
            for order in (2, 4, 6):
                base = simplest(found)
                if not any([attempt(plain, state_order=order + odd) for odd in (0, 1)]) or simplest(found) is base:
                    break
        if given.state_order is None and given.extra_features is None:
            for extra in ("sines", "waves", "gaussians"):
                attempt(plain, extra_features=extra)
        attempt(simplest(found), products=True)
        if given.action_order is None:
            base = simplest(found)
            if any([attempt(base, action_order=order, products=False) for order in (2, 3)]) or base.form.products:
                attempt(simplest(found), action_order=max(2, simplest(found).form.action_order), products=True)
        if given.state_order is None and simplest(found).form != plain.form:
            # What the action and the extra features have explained may have hidden a finer term.
            attempt(simplest(found), state_order=simplest(found).form.state_order + 1)
            attempt(simplest(found), state_order=simplest(found).form.state_order + 2)
        return simplest(found)

    def _penalised(self, candidate: Candidate) -> Candidate:
        if candidate.exact or self.settings.regressor is not None or self.settings.regressor_setting is not None:
            return candidate
        rows = self._training(candidate.form.history)
        return fit_candidate(self.split, candidate.form, rows, self.settings, penalise=True)

    def _needed(self, best: list[Candidate]) -> list[Candidate]:
        """Without the histories that are longer than one that already determines the next state."""
        for index, candidate in enumerate(best[:-1]):
            own, longer = self.tried[candidate.form], best[index + 1 :]
            gain = max(_one_step_gain(own, self.tried[other.form]) for other in longer)
            if index == 0 and gain < MARGIN:
                return best[:1]
            # Delays also make up for terms that the dictionary lacks, though they reveal nothing of the state.
            decisive = any(candidate.errors.over(other.errors) > _DECISIVE for other in longer)
            if not decisive and _misses_follow_state(own):
                return best[: index + 1]
        return best

    def _refined(self, best: list[Candidate]) -> Candidate:
        given, chosen = self.settings, simplest(best)
        named = given.regressor is not None or given.regressor_setting is not None
        if given.refine is False or (given.refine is None and (named or chosen.exact)):
            return chosen
        pool = [candidate for candidate in best if candidate.law.weights.size <= MAX_COEFFICIENTS]
        if given.refine and not pool:
            raise InputError(f"--refine takes at most {MAX_COEFFICIENTS} coefficients. Lower the orders or --history.")
        pool.sort(key=lambda candidate: (candidate is not chosen, candidate.errors.over(chosen.errors)))
        results = [refine_candidate(candidate) for candidate in pool[:_REFINED]]
        return simplest(results if given.refine else [chosen, *results])


def _one_step_gain(short: Candidate, long: Candidate) -> float:
    """How many times smaller the longer history makes the one-step error, for the state that gains most."""
    rows, misses = long.one_step(long.form.history)
    errors = [np.hypot(np.sqrt(np.mean(part**2, axis=0)), FLOOR) for part in (short.misses(rows), misses)]
    return float((errors[0] / errors[1]).max())


def _misses_follow_state(candidate: Candidate) -> bool:
    """Whether the one-step misses recur wherever z and u do. Noise and hidden states make them differ."""
    from scipy.spatial import KDTree

    split, history = candidate.split, candidate.form.history
    rows, misses = candidate.one_step(history)
    others = some(split.rows(history, held=False), TRAINING_ROWS)
    here, there = (
        np.hstack([delay_rows(split.log, part, history), split.log.actions[part]]) for part in (rows, others)
    )
    if here.shape[1] > 12:  # no neighbour is near
        return False
    units = units_of(there)
    nearest = candidate.misses(others[KDTree(units(there)).query(units(here), eps=0.5)[1]])
    size = np.sqrt(np.mean(misses**2, axis=0) * np.mean(nearest**2, axis=0))
    return bool(((np.mean(misses * nearest, axis=0) > 0.5 * size) | (size < FLOOR)).all())
