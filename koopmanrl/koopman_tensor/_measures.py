"""How well a tensor predicts."""

from itertools import product

import numpy as np

from koopmanrl._core.arrays import Array
from koopmanrl.data._transitions import Transitions
from koopmanrl.environments._base import System
from koopmanrl.koopman_tensor._dictionaries import Dictionary
from koopmanrl.koopman_tensor._tensor import KoopmanTensor

_QUADRATURE_NODES = 5  # exact for monomials up to degree 9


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
    varying = np.ptp(target, axis=0) > 0
    with np.errstate(over="ignore", invalid="ignore"):
        error = (predicted - target)[:, varying] / np.sqrt(np.mean(target[:, varying] ** 2, axis=0))
        return float(np.sqrt(np.mean(error**2))) if varying.any() else 0.0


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
