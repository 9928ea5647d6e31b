"""A cost-to-go that is linear in features, solved for from imagined returns."""

import os
import numpy as np
import scipy.linalg

from koopmanrl._core.arrays import Array, require_finite
from koopmanrl.control._cost import monomial_coefficients
from koopmanrl.control._policy import Value
from koopmanrl.control._settings import ImaginationSettings
from koopmanrl.control.imagination._lift import Lift
from koopmanrl.control.imagination._resting import Regulator
from koopmanrl.control.imagination._world import Act, World
from koopmanrl.koopman_tensor import Dictionary, Gaussians, Monomials
from koopmanrl.koopman_tensor._centres import k_means, spacing

def P(k, d): return type(d)(os.environ.get(k, d))
_NUDGE = P("NUDGE", 0.05)


class ScaledValue:
    """A `Value` over the world's units of state and cost, evaluated batch last."""

    def __init__(self, world: World, value: Value) -> None:
        self.value, self.lift = value, Lift(value.dictionary, world.n, world.dtype)
        self.weights = (value.weights / world.objective.scale).astype(world.dtype)

    def __call__(self, z: Array) -> Array:
        return np.asarray(self.weights @ self.lift(z))

    def with_gradient(self, z: Array) -> tuple[Array, Array]:
        features, gradient = self.lift(z), np.zeros_like(z)
        self.lift.backward(z, features, np.repeat(self.weights[:, None], z.shape[1], axis=1), gradient)
        return self.weights @ features, gradient


def quadratic_value(world: World, regulator: Regulator | None) -> Value:
    """The regulator's cost-to-go, or zero."""
    n, dictionary = world.n, Monomials(2, **vars(world.states))
    if regulator is None:
        return Value(dictionary, np.zeros(dictionary.size(n)))
    about_rest = np.block([[np.zeros((1, 1)), regulator.slope[None] / 2], [regulator.slope[:, None] / 2, regulator.curvature]])
    shift = np.eye(n + 1)
    shift[1:, 0] = -world.rest[:n]
    return Value(dictionary, monomial_coefficients(shift.T @ about_rest @ shift) * world.objective.scale)


def value_dictionary(settings: ImaginationSettings, world: World, pool: Array, rng: np.random.Generator) -> Dictionary:
    """Quadratics, and Gaussians where the states of `pool` (n, batch) are."""
    units, points = vars(world.states), pool.T.astype(np.float64)
    # States that have come to rest would draw most of the centres to one spot.
    points = points[np.unique(np.round(points * P("CELL", 8.)), axis=0, return_index=True)[1]]
    count = min(settings.local_features, 8**world.n, len(points) // 3)
    if count < 2:
        return Monomials(2, **units)
    centres = k_means(points, count, rng)
    width = settings.local_width * spacing(centres)
    return Monomials(2, **units) + Gaussians(count, width, centres=centres, **units)


def refit_value(
    settings: ImaginationSettings,
    world: World,
    act: Act,
    old: Value,
    dictionary: Dictionary,
    starts: Array,
    step: float,
    rng: np.random.Generator,
) -> tuple[Value, Array]:
    """Move the value by `step` towards the returns of `act` from `starts`. Also gives the imagined paths.

    A policy depends on the value's slope, which a fit to the returns themselves gets only roughly. So every start has a
    twin close by that meets the same noise, and the differences between twins are fitted too.
    """
    count, steps = starts.shape[1], settings.return_steps
    direction = rng.standard_normal(starts.shape)
    if P("PUSH", 0.5):
        k = int(count * P("PUSH", 0.5)); idx = rng.permutation(count)[:k]
        x = world.states.undo(starts[:, idx].T); a = rng.standard_normal((k, world.m)) * 0.1
        direction[:, idx] = (world.dynamics.increment(x, world.actions.undo(a)) - world.dynamics.increment(x, world.actions.undo(-a))).T
    nudge = (P("NUDGE",.05) * P("NR", 1.) ** rng.random(count) / 2 * direction / (np.linalg.norm(direction, axis=0) + 1e-30)).astype(world.dtype)
    tape = world.roll(act, np.hstack([starts + nudge, starts - nudge]), steps, rng, copies=2)
    before, objective = ScaledValue(world, old), world.objective
    costs = objective.costs(tape.states[:-1], tape.actions)[0]
    returns = objective.returns(tape.states, costs, before(tape.states[-1]), world.discount)

    # Later states of each path serve too, with the shorter returns that are left.
    times = np.unique((np.array([0, 0.06, 0.15, 0.3, 0.5][:P("NT", 4)]) * steps).astype(int))
    z = np.ascontiguousarray(tape.states[times].reshape(len(times), world.n, 2, count).transpose(1, 2, 0, 3).reshape(world.n, -1))
    targets, half = returns[times].reshape(len(times), 2, count).transpose(1, 0, 2).ravel(), z.shape[1] // 2
    known = before(z)
    features = Lift(dictionary, world.n, world.dtype)(z)
    weight = (world.excess(np.ascontiguousarray(z[:, :half])) + P("EPS", 0.05)) ** -P("POW", 0.5)
    apart = np.maximum(np.linalg.norm(z[:, :half] - z[:, half:], axis=0), P("NUDGE",.05))
    slope_weight = settings.slope_weight * weight / apart
    design = np.hstack([features[:, :half] * weight, (features[:, :half] - features[:, half:]) * slope_weight])
    targets, known = (np.concatenate([v[:half] * weight, (v[:half] - v[half:]) * slope_weight]) for v in (targets, known))
    weights = robust_fit(design, targets, known, step, Monomials(2).size(world.n))
    require_finite("the value weights", weights)
    return Value(dictionary, weights * objective.scale), tape.states


def solver(design: Array, free: int, damping: float):
    """Cholesky factor of design·designᵀ, where features after the first `free` are damped."""
    design = design.astype(np.float64)
    gram = design @ design.T
    diagonal = gram.diagonal().copy()
    extra = 1e-10 * diagonal + 1e-14 * diagonal.max() + 1e-300
    if free < len(gram):
        extra[free:] += damping * diagonal[free:].mean()
    return design, scipy.linalg.cho_factor(gram + np.diag(extra), check_finite=False)


def robust_fit(design: Array, targets: Array, known, step, free: int) -> Array:
    fitted, half = known, len(targets) // 2
    for _ in range(P("HUB", 2)):
        residual = np.abs(targets - fitted).reshape(2, half) + 1e-300
        limit = np.array([[P("HL", 30.0)], [P("HK", 3.0)]]) * np.median(residual, axis=1, keepdims=True)
        w = np.sqrt(np.minimum(1, limit / residual)).ravel()
        d2, factor = solver(design * w, free, P("DAMP", 1e-4))
        weights, old = scipy.linalg.cho_solve(factor, d2 @ (np.array([targets, known]) * w).T, check_finite=False).T
        fitted = weights @ d2 / w
    return step * weights + (1 - step) * old
