"""The search over histories and dictionaries: from the simplest upwards, for as long as that pays."""

from collections.abc import Callable
from dataclasses import replace

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import some
from koopmanrl.data.delays import usable_rows
from koopmanrl.data.logs.log import Log
from koopmanrl.koopman_tensor.regressors import settings_grid
from koopmanrl.koopman_tensor.tensor import MAX_UNKNOWNS
from koopmanrl.models.candidates import (
    PENALTIES,
    Candidate,
    Method,
    promising,
    prune_candidate,
    refine_candidate,
    regressed,
    screened,
    simplest,
)
from koopmanrl.models.held_out import ACCURATE, MARGIN, Split
from koopmanrl.models.history import needed
from koopmanrl.models.narx import EXTRA_FEATURES, Features, Structure, may_be_angles
from koopmanrl.models.refinement import MAX_COEFFICIENTS
from koopmanrl.models.settings import Hints, ModelSettings

Progress = Callable[[int, int, str], None]  # done, total, and a remark

_ROWS = 15_000  # of each candidate; the chosen one is fitted again on all
# Limits on a structure that nobody asked for: unknowns for each state, and |φ|·|ψ| if it is linear and if it is not.
_MAX_UNKNOWNS = 260
_MAX_LINEAR_LIFTED = 2500
_MAX_LIFTED = 1000
_ROWS_PER_UNKNOWN = 4
_HIGHEST_STATE_ORDER = 7
_HIGHEST_ACTION_ORDER = 3

_HISTORIES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_SECOND_LOOKS = (4, 8, 16)  # histories at which nonlinear structures are tried afresh
_PATIENCE = 16  # a dead time shows no gain until the history reaches it
_LEAP = 2.0  # an error that falls so many times from one history to the next has crossed a dead time
_LEADERS = 3  # histories that go on to the final round


class Search:
    def __init__(self, log: Log, settings: ModelSettings, hints: Hints) -> None:
        given = Structure(
            1, settings.state_order or 1, settings.extra_features or "nothing", settings.action_order or 1
        )
        if settings.linear and (given != Structure(1) or hints.dictionary is not None):
            raise InputError("a linear model has no higher orders and no other features. Leave them out, or --linear.")
        self.split = Split(log, settings.horizon, settings.history, hints.enough)
        self._settings = settings
        self._hints = hints
        self._rows: dict[int, Array] = {}
        self._tried: dict[Structure, Candidate] = {}
        self._banned: set[Structure] = set()
        self._highest_order = settings.state_order or _HIGHEST_STATE_ORDER
        self.only_linear = settings.linear
        self.must_refine = bool(settings.refine)
        longest = min(self.split.longest_history, hints.longest_history or _HISTORIES[-1])
        self._histories = [settings.history] if settings.history else [h for h in _HISTORIES if h <= longest]
        self._state_is_open = settings.state_order is None and hints.dictionary is None
        self._extras = EXTRA_FEATURES if self._state_is_open and settings.extra_features is None else ()
        if self._extras and not may_be_angles(log.states, some(usable_rows(log, 1), _ROWS)).any():
            self._extras = tuple(extra for extra in self._extras if extra != "sines")

    def best_structures(self, progress: Progress | None = None) -> list[Candidate]:
        """The best dictionary at each history that may be needed."""
        best: list[Candidate] = []
        for index, history in enumerate(self._histories):
            if progress:
                progress(index, len(self._histories), f"history {history}")
            plain = self._try(self.plainest(history)) if best else self.required(self.plainest(history))
            if plain is None:
                break
            leader = simplest(needed(best)) if best else plain
            thorough = index < 2 or (index == 2 and leader.structure.history > 1)
            best.append(self._richest(plain) if thorough else self._carried(plain, best[-1], leader))
            if index and leader.errors.over(best[-1].errors) > _LEAP:
                skipped = range(self._histories[index - 1] + 1, history)
                between = [self._try(replace(best[-1].structure, history=h)) for h in skipped]
                best = [*best[:-1], *filter(None, between), best[-1]]
            if history == 1 and best[0].relative_error < ACCURATE and not best[0].errors.exact:
                return [self._exact_with_delays(best[0]) or best[0]]
            if best[-1].errors.exact or history >= max(_PATIENCE, 3 * simplest(best).structure.history):
                break
        return needed(best)

    def finish(self, best: list[Candidate]) -> Candidate:
        """The final choice, once the leading few are fitted by the regressor that is wanted, and perhaps refined."""
        given = self._settings
        tolerance = given.tolerance if len(best) > 1 else None
        chosen = simplest(best, tolerance)
        leaders = sorted(best, key=lambda other: (other is not chosen, other.errors.over(chosen.errors)))
        leaders = [self.by_regressor(leader) for leader in leaders[: 1 if chosen.errors.exact else _LEADERS]]
        free = given.regressor is None and given.regressor_setting is None
        worth_refining = free and self.split.horizon > 1 and not chosen.errors.exact
        refined: list[Candidate] = []
        if given.refine or (given.refine is None and worth_refining):
            for leader in (leader for leader in leaders if leader.fits[0].weights.size <= MAX_COEFFICIENTS):
                refined.append(refine_candidate(leader))
                if refined[-1].errors.over(leader.errors) * MARGIN > 1:  # nor will it help the others
                    break
        if given.refine and not refined:
            raise InputError(f"--refine takes at most {MAX_COEFFICIENTS} coefficients. Lower the orders or --history.")
        return simplest(refined if given.refine else [*leaders, *refined], given.tolerance)

    def reject(self, structure: Structure) -> None:
        """For running away. Polynomials of about its degree would do the same, so the degree is halved."""
        self._banned.add(structure)
        if self._state_is_open and structure.state_order > 1:
            self._highest_order = structure.state_order // 2

    def linear(self, longest: int) -> Candidate:
        """The best linear model with no longer a history, so that it can make the same forecasts."""
        found = []
        for history in sorted({structure.history for structure in self._tried if structure.history <= longest}):
            candidate = self._tried.get(Structure(history))
            if candidate is None or not candidate.features.linear:
                candidate = self._screened(self._features(Structure(history), Hints()))
            found.append(candidate)
        return simplest(found)

    def required(self, structure: Structure) -> Candidate:
        """A structure that must be fitted, however large."""
        features = self._features(structure, self._hints)
        advice = "lower --history, --state_order or --action_order, or use fewer states"
        if (lifted := features.sizes[0] * features.sizes[1]) > MAX_UNKNOWNS:
            raise InputError(f"the model would have {lifted:,} features, and the limit is {MAX_UNKNOWNS:,}: {advice}.")
        if (rows := self._training_rows(structure.history)) < features.unknowns:
            raise InputError(
                f"the data leaves {rows:,} steps to fit {features.unknowns:,} unknowns, with a fifth held out. "
                f"Record more, {advice}."
            )
        self._tried[structure] = self._screened(features)
        return self._tried[structure]

    def plainest(self, history: int) -> Structure:
        given = self._settings
        return Structure(history, given.state_order or 1, given.extra_features or "nothing", given.action_order or 1)

    def _features(self, structure: Structure, hints: Hints) -> Features:
        if structure.history not in self._rows:
            self._rows[structure.history] = some(usable_rows(self.split.log, structure.history), _ROWS)
        return Features(structure, self.split.log, self._rows[structure.history], hints)

    def _training_rows(self, history: int) -> int:
        """The fewest that any fold leaves."""
        folds = self.split.fold[self._rows[history]]
        return min(int((folds != fold).sum()) for fold in self.split.folds)

    def _screened(self, features: Features) -> Candidate:
        rows = self._rows[features.structure.history]
        return screened(self.split, features.fit(self.split.log, rows), rows)

    def _try(self, structure: Structure) -> Candidate | None:
        """None for a structure that is too large for the search or for the data, or that has been turned down."""
        if structure.state_order > self._highest_order:
            return None
        if structure in self._banned or (self.only_linear and structure != self.plainest(structure.history)):
            return None
        if structure not in self._tried:
            features = self._features(structure, self._hints)
            room = min(_MAX_UNKNOWNS, self._training_rows(structure.history) // _ROWS_PER_UNKNOWN)
            lifted = features.sizes[0] * features.sizes[1]
            if features.unknowns > room or lifted > (_MAX_LINEAR_LIFTED if features.linear else _MAX_LIFTED):
                return None
            try:
                self._tried[structure] = self._screened(features)
            except InputError:  # too few distinct states for Gaussians, or features that overflow
                return None
        return self._tried[structure]

    def _exact_with_delays(self, accurate: Candidate) -> Candidate | None:
        """A state that predicts so well is whole. Delays that are not exact would only stand in for features."""
        delayed = (self._try(replace(accurate.structure, history=history)) for history in self._histories[1:4])
        return next((candidate for candidate in delayed if candidate and candidate.errors.exact), None)

    def _consider(self, structure: Structure, found: list[Candidate]) -> None:
        if (candidate := self._try(structure)) and promising(candidate, found):
            found.append(candidate)

    def _richest(self, plain: Candidate) -> Candidate:
        """The best dictionary at one history."""
        found = [plain]

        def improves(structure: Structure) -> bool:
            """Try the structure with its action features beside those of the state, and then multiplied by them."""
            before = simplest(found)
            for products in (False, True):
                if not simplest(found).errors.exact:
                    self._consider(replace(structure, products=products), found)
            return simplest(found) is not before

        def climb(structure: Structure, name: str, highest: int) -> None:
            """Raise an order until it fails twice in a row: a symmetric system gains nothing from an even one."""
            failures = 0
            for order in range(getattr(structure, name) + 1, highest + 1):
                failures = 0 if improves(replace(structure, **{name: order})) else failures + 1  # type: ignore[arg-type]
                if failures == 2:
                    break

        improves(plain.structure)
        if self._state_is_open:
            climb(plain.structure, "state_order", _HIGHEST_STATE_ORDER)
        for extra in self._extras:
            improves(replace(plain.structure, extra_features=extra))
        if self._settings.action_order is None:
            climb(simplest(found).structure, "action_order", _HIGHEST_ACTION_ORDER)
        if self._state_is_open:  # what the action and the extra features have explained may have hidden a finer term
            climb(simplest(found).structure, "state_order", _HIGHEST_STATE_ORDER)
        return simplest(found)

    def _carried(self, plain: Candidate, previous: Candidate, leader: Candidate) -> Candidate:
        """The best of a few dictionaries at a long history, where trying them all would be slow."""
        history = plain.structure.history
        structures = []
        if previous is leader or history <= _PATIENCE // 2:
            structures += [replace(candidate.structure, history=history) for candidate in (leader, previous)]
        # Noise can hide a nonlinearity until there are enough delays to average it out.
        if leader.structure.history > 1 and history in _SECOND_LOOKS:
            if self._state_is_open:
                structures += [replace(plain.structure, state_order=order) for order in (2, 3)]
            structures += [
                replace(plain.structure, extra_features=extra) for extra in self._extras if extra != "gaussians"
            ]
        found = [plain]
        for structure in structures:
            self._consider(structure, found)
        return simplest(found)

    def by_regressor(self, candidate: Candidate) -> Candidate:
        """A screened candidate, fitted as the settings ask."""
        name = self._settings.regressor
        setting = self._settings.regressor_setting
        if setting is not None:
            methods = [Method(name or "ridge", setting)]
        elif name == "ridge" and self.split.horizon == 1:  # that is how it was screened
            return prune_candidate(candidate) if self._hints.prune_terms else candidate
        elif name is None:
            methods = [Method("ols"), *(Method("ridge", penalty) for penalty in PENALTIES[1:-1])]
        else:
            sparsest_first = sorted(settings_grid(name), reverse=name == "sindy")
            methods = [Method(name, setting) for setting in sparsest_first] or [Method(name)]
        return regressed(candidate, methods, self._settings.lstsq_driver)
