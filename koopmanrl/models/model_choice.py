"""The dictionaries and the ridge penalty of the dynamics tensor, chosen by cross-validation."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Monomials
from koopmanrl.koopman_tensor.tensor import lifted_design
from koopmanrl.learning.settings import TensorSettings

_PENALTIES = (1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 1e-2)
_FOLDS, _MAX_ROWS, _MAX_UNKNOWNS, _ROWS_PER_UNKNOWN = 4, 10_000, 450, 3
_GOOD_ENOUGH = 1e-3  # of the spread of the increments: a larger model would only slow the rollouts


@dataclass(frozen=True)
class ModelChoice:
    phi: Dictionary
    psi: Monomials
    penalty: float
    squares: Array  # the held-out squared error of each row, relative to the mean squared increment

    @property
    def error(self) -> float:
        return float(np.sqrt(self.squares.mean()))

    def beats(self, other: "ModelChoice") -> bool:
        """Clearly better than a simpler model: by a third, or by two standard errors of the difference."""
        gain = other.squares - self.squares
        clear = self.error < 0.67 * other.error or gain.mean() > 2 * gain.std() / np.sqrt(len(gain))
        return bool(other.error > _GOOD_ENOUGH and clear)


def increment_scale(data: Transitions) -> Array:
    """The RMS step of each coordinate, or 1 for one that never moves."""
    scale = np.sqrt(np.mean((data.x_next - data.x) ** 2, axis=0))
    return np.where(scale > 0, scale, 1.0)


def choose_model(
    settings: TensorSettings, data: Transitions, states: Standardiser, actions: Standardiser
) -> ModelChoice:
    """The simplest dictionaries that no larger ones clearly beat. An order that the settings give is kept."""
    # Folds are made of stretches of paths, since neighbouring rows are nearly copies of one another.
    stretch = np.cumsum(data.first | (np.arange(len(data)) % 25 == 0))
    every = -(-len(data) // _MAX_ROWS)
    data, folds = data[::every], stretch[::every] % _FOLDS
    n, m = data.x.shape[1], data.u.shape[1]
    targets = (data.x_next - data.x) / increment_scale(data)
    room = min(_MAX_UNKNOWNS, len(data) // _ROWS_PER_UNKNOWN)

    def tried(phi: Dictionary, action_order: int) -> ModelChoice:
        phi, psi = phi.fit(data.x), Monomials(action_order, **vars(actions))
        return ModelChoice(phi, psi, *_cross_validate(lifted_design(phi(data.x), psi(data.u)), targets, folds))

    def best_of(best: ModelChoice, candidates: list[tuple[Dictionary, int]]) -> ModelChoice:
        for phi, order in candidates:
            if best.error > _GOOD_ENOUGH and phi.size(n) * Monomials(order).size(m) <= room:
                trial = tried(phi, order)
                best = trial if trial.beats(best) else best
        return best

    first, *larger = _state_dictionaries(settings, data, states, room // (m + 1))
    order = settings.action_order or 1
    best = best_of(tried(first, order), [(phi, order) for phi in larger])
    if settings.action_order is None:
        best = best_of(best, [(best.phi, 2), (best.phi, 3)])
        if best.psi.order > 1:  # the misfit in the action may have hidden what the state needs
            best = best_of(best, [(phi, best.psi.order) for phi in larger if phi.size(n) > best.phi.size(n)])
    return best


def _state_dictionaries(
    settings: TensorSettings, data: Transitions, states: Standardiser, room: int
) -> list[Dictionary]:
    """The candidates, smallest first."""
    units, n = vars(states), len(states.scale)
    if settings.state_order is not None:
        return [Monomials(settings.state_order, **units)]
    # Harmonics whose longest period is twice the data's range follow any smooth function of one coordinate.
    waves = {"centre": states.centre, "scale": np.maximum(np.ptp(data.x, axis=0), states.scale) / np.pi}
    candidates: list[Dictionary] = [Monomials(order, **units) for order in range(1, 6)]
    candidates += [
        Monomials(order, **units) + Fourier(count, **waves) for order, count in ((1, 3), (2, 4), (3, 4), (2, 8))
    ]
    count = min(30 * n, room - Monomials(2).size(n), len(np.unique(data.x, axis=0)) // 4)
    if count >= 10 and n <= 4:
        bumps = Gaussians(count, **units).fit(data.x)
        assert isinstance(bumps, Gaussians) and bumps.width is not None
        candidates.append(Monomials(2, **units) + Gaussians(count, 1.5 * bumps.width, centres=bumps.centres, **units))
    return sorted(candidates, key=lambda phi: phi.size(n))


def _cross_validate(design: Array, targets: Array, folds: Array) -> tuple[float, Array]:
    """The best penalty, and each row's held-out squared error under it."""
    rms = np.sqrt(np.mean(design**2, axis=0))
    design = design / np.where(rms > 0, rms, 1.0)
    parts = [(rows, design[rows], targets[rows]) for rows in (folds == fold for fold in np.unique(folds))]
    grams, moments = [z.T @ z for _, z, _ in parts], [z.T @ y for _, z, y in parts]
    squares = np.full((len(_PENALTIES), len(design)), 1e30)
    for (rows, z, y), gram, moment in zip(parts, grams, moments, strict=True):
        for index, penalty in enumerate(_PENALTIES):
            matrix = sum(grams) - gram + penalty * len(design) * np.eye(len(gram))
            _, solution, failed = scipy.linalg.lapack.dposv(matrix, sum(moments) - moment)
            if not failed:
                squares[index, rows] = np.mean((z @ solution - y) ** 2, axis=1)
    best = int(squares.mean(axis=1).argmin())
    return _PENALTIES[best], squares[best]
