"""The search over histories and dictionaries: from the simplest upwards, for as long as that pays."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.models.candidates import (
    MARGIN,
    TRAINING_ROWS,
    Candidate,
    fit_candidate,
    refine_candidate,
    simplest,
)
from koopmanrl.models.held_out import Split, some
from koopmanrl.models.history import needed
from koopmanrl.models.refinement import MAX_COEFFICIENTS
from koopmanrl.models.settings import ModelSettings
from koopmanrl.models.step_law import Form

_HISTORIES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_MAX_UNKNOWNS = 260  # for each state, of a form that nobody asked for
_MAX_LIFTED = 1000  # |φ|·|ψ| of such a form
_MAX_ASKED = 2500  # |φ|·|ψ| of any form
_ROWS_PER_UNKNOWN = 4
_SECOND_LOOKS = (4, 8, 16)
_PATIENCE = 16  # a dead time shows no gain until the history reaches it
_LEADERS = 3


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
        for index, history in enumerate(self.histories):
            self._report(index, len(self.histories) + 1, f"history {history}")
            plain = self._try(self._plainest(history), required=not best)
            if plain is None:
                break
            leader = simplest(needed(best)) if best else plain
            thorough = index < 2 or (index == 2 and leader.form.history > 1)
            best.append(self._richest(plain) if thorough else self._carried(plain, best[-1], leader))
            if index and leader.errors.over(best[-1].errors) > 2:  # a leap, as at a dead time: find where it is
                skipped = range(self.histories[index - 1] + 1, history)
                best[-1:-1] = filter(None, [self._try(replace(best[-1].form, history=h)) for h in skipped])
            if best[-1].exact or history >= max(_PATIENCE, 3 * simplest(best).form.history):
                break
        self._report(len(self.histories), len(self.histories) + 1, "multi-step error")
        return self._polished(needed(best))

    def linear(self, longest: int) -> Candidate:
        """The best least-squares linear model with no longer a history, so that it can make the same forecasts."""
        plain = ModelSettings(lstsq_driver=self.settings.lstsq_driver)
        own = self.settings.regressor in (None, "ols") and self.settings.regressor_setting is None
        forms = [Form(history) for history in sorted({form.history for form in self.tried}) if history <= longest]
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

    def _carried(self, plain: Candidate, previous: Candidate, leader: Candidate) -> Candidate:
        """The best of a few dictionaries at a long history, where trying them all would be slow."""
        history, given, forms = plain.form.history, self.settings, []
        if previous is leader or history <= _PATIENCE // 2:
            forms += [replace(candidate.form, history=history) for candidate in (leader, previous)]
        # Noise can hide a nonlinearity until there are enough delays to average it out.
        if leader.form.history > 1 and history in _SECOND_LOOKS and given.state_order is None:
            forms += [replace(plain.form, state_order=order) for order in (2, 3)]
            if given.extra_features is None:
                forms += [replace(plain.form, extra_features=extra) for extra in ("sines", "waves")]
        return simplest([plain, *filter(None, map(self._try, forms))])

    def _polished(self, best: list[Candidate]) -> Candidate:
        """The final choice, once the leading few have had a penalty and a refinement tried on them."""
        given, chosen = self.settings, simplest(best, self.settings.tolerance)
        free = given.regressor is None and given.regressor_setting is None
        if chosen.exact and not given.refine:
            return chosen
        leaders = sorted(best, key=lambda other: (other is not chosen, other.errors.over(chosen.errors)))[:_LEADERS]
        if free:
            leaders = [
                fit_candidate(self.split, leader.form, self._training(leader.form.history), given, penalise=True)
                for leader in leaders
            ]
        refined: list[Candidate] = []
        if given.refine or (given.refine is None and free):
            for leader in (leader for leader in leaders if leader.law.weights.size <= MAX_COEFFICIENTS):
                refined.append(refine_candidate(leader))
                if refined[-1].errors.over(leader.errors) * MARGIN > 1:  # nor will it help the others
                    break
        if given.refine and not refined:
            raise InputError(f"--refine takes at most {MAX_COEFFICIENTS} coefficients. Lower the orders or --history.")
        return simplest(refined if given.refine else [*leaders, *refined], given.tolerance)
