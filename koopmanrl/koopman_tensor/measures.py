"""How well a tensor predicts."""

from itertools import product

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.data.transitions import Transitions
from koopmanrl.environments.base import System
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials
from koopmanrl.koopman_tensor.tensor import KoopmanTensor

_QUADRATURE_NODES = 5  # exact for monomials up to degree 9
_NOISE_PAIRS = 128


def expected_features(phi: Dictionary, data: Transitions, system: System | None = None) -> Array:
    """E[φ(x′) | x, u]: by Gauss–Hermite quadrature over a benchmark's noise, else the observed φ(x′)."""
    if system is None or not system.noise_size:
        return phi(data.x_next)
    nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES)
    weights = weights / weights.sum()
    picks = map(list, product(range(len(nodes)), repeat=system.noise_size))
    return np.asarray(sum(weights[pick].prod() * phi(system.dynamics(data.x, data.u, nodes[pick])) for pick in picks))


def relative_error(predicted: Array, target: Array) -> float:
    """The RMS of the error, with each column divided by the RMS of its target. Constant columns are left out."""
    varying = (target != target[0]).any(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        errors, sizes = (np.einsum("ij,ij->j", part, part)[varying] for part in (predicted - target, target))
        result = float(np.sqrt(np.mean(errors / sizes))) if varying.any() else 0.0
    return np.inf if np.isnan(result) else result


def one_step_errors(tensor: KoopmanTensor, held_out: Transitions, system: System | None = None) -> dict[str, float]:
    """The one-step error of the features and of the decoded state, each beside that of predicting no change."""
    target = expected_features(tensor.state_dictionary, held_out, system)
    state = held_out.x_next if system is None else system.dynamics(held_out.x, held_out.u)
    predicted = tensor.predict_features(held_out.x, held_out.u)
    return {
        "features": relative_error(predicted, target),
        "features_no_change": relative_error(tensor.state_dictionary(held_out.x), target),
        "state": relative_error(predicted @ tensor.decoder.T, state),
        "state_no_change": relative_error(held_out.x, state),
    }


def errors_by_degree(tensor: KoopmanTensor, held_out: Transitions, system: System | None = None) -> Array:
    """For a tensor on monomials, the one-step error of each degree from 1 and that of no change: (order, 2)."""
    phi = tensor.state_dictionary
    assert isinstance(phi, Monomials)
    degrees = phi.exponents(held_out.x.shape[1]).sum(axis=1)
    target = expected_features(phi, held_out, system)
    forecasts = (tensor.predict_features(held_out.x, held_out.u), phi(held_out.x))
    groups = (degrees == degree for degree in range(1, phi.order + 1))
    return np.array([[relative_error(forecast[:, j], target[:, j]) for forecast in forecasts] for j in groups])


def expected_paths(system: System, starts: Array, actions: Array, rng: np.random.Generator) -> Array:
    """The true mean state after each action: (paths, n) and (steps, paths, m) -> (steps, paths, n)."""
    x = np.tile(starts, (2 * _NOISE_PAIRS if system.noise_size else 1, 1, 1))
    means = []
    for u in actions:
        # Draws in opposite pairs cancel the part of the sampling error that is linear in the noise.
        noise = rng.standard_normal((_NOISE_PAIRS, len(starts), system.noise_size))
        x = system.dynamics(x, u, np.concatenate([noise, -noise]) if system.noise_size else None)
        means.append(x.mean(axis=0))
    return np.array(means)


def rolled_out(tensor: KoopmanTensor, starts: Array, actions: Array, relift: bool) -> Array:
    """The tensor's forecast of `expected_paths`: in the lifted space alone, or lifted anew from each decoded state."""
    features = tensor.state_dictionary(starts)
    states = []
    with np.errstate(over="ignore", invalid="ignore"):
        for u in actions:
            features = tensor.advance(features, u)
            states.append(features @ tensor.decoder.T)
            if relift:
                features = tensor.state_dictionary(states[-1])
    return np.array(states)


def horizon_errors(predicted: Array, target: Array) -> Array:
    """The RMS error at each horizon, each coordinate over the RMS of its target: (steps, paths, n) -> (steps,).

    It is infinite once any path has diverged.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.sqrt(np.mean((predicted - target) ** 2 / np.mean(target**2, axis=(0, 1)), axis=(1, 2)))
    return np.where(np.isnan(errors), np.inf, errors)
