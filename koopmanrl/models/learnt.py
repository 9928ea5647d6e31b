"""The tensor of a learnt dictionary."""

from copy import copy

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, require_finite
from koopmanrl.core.seeds import some
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.learnt import features_of
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.koopman_tensor.tensor import as_tensor
from koopmanrl.networks.fitting import ROBUST_FLOOR, Examples
from koopmanrl.networks.network import Network

_ROWS, _ONE_STEP_ROWS, _ONE_STEP_PENALTY = 12_000, 3000, 1e-6
_PENALTY = 3e-3  # of the design's mean square


def learnt_tensor(
    network: Network, examples: Examples, size: Array, reliable: Array, states: Standardiser, actions: Standardiser
) -> KoopmanTensor:
    """K by least squares on the network's features, for the `step_examples` that it was trained on.

    Rows count as they are `reliable`, and as in the robust loss, so that an impact does not bend the rest. The ridge
    pulls the states' rows towards the network's own last layer, and the other rows towards no change.
    """
    assert examples.factors is not None
    rows, n = some(np.arange(len(examples.inputs)), _ROWS), len(size)
    z, psi, steps = (part[rows].astype(np.float32) for part in (examples.inputs, examples.factors, examples.targets))
    phi, after = network.features(z), network.features(z + steps * size.astype(np.float32))
    design = (psi[:, :, None] * phi[:, None]).reshape(len(z), -1)
    own = network.weights.last.reshape(psi.shape[1], n, -1).transpose(0, 2, 1).reshape(-1, n)
    misses = steps - design @ own
    weight = (np.mean(misses**2, axis=1, keepdims=True) + np.float32(ROBUST_FLOOR**2)) ** -0.25
    weight *= np.sqrt(reliable[rows, None], dtype=np.float32)
    design *= weight
    gram = (design.T @ design).astype(np.float64)
    moments = (design.T @ (np.hstack([misses, (after - phi)[:, 1 + n :]]) * weight)).astype(np.float64)
    require_finite("the learnt features", gram, moments)
    changes = ridge_solve(gram, moments, 0.0, _PENALTY * gram.diagonal().mean())
    changes[:, :n] = (changes[:, :n] + own) * size
    solution = np.c_[np.zeros(len(gram)), changes] + np.eye(len(gram), phi.shape[1])
    decoder = np.c_[states.centre, np.diag(states.scale), np.zeros((n, phi.shape[1] - 1 - n))]
    tensor = KoopmanTensor(features_of(network, states), Monomials(1, **vars(actions)), "ridge")
    return tensor.filled(as_tensor(solution), decoder, len(actions.scale), _PENALTY)


def of_one_step(tensor: KoopmanTensor, data: Transitions) -> KoopmanTensor:
    """A tensor on the same dictionaries, fitted to single steps."""
    data = data.thinned(_ONE_STEP_ROWS)
    phi, psi = tensor.state_dictionary(data.x), tensor.action_dictionary(data.u)
    design = (psi[:, :, None] * phi[:, None]).reshape(len(data), -1)
    changes = ridge_solve(design.T @ design, design.T @ (tensor.state_dictionary(data.x_next) - phi), _ONE_STEP_PENALTY)
    solution = changes + np.eye(len(changes), phi.shape[1])
    return copy(tensor).filled(as_tensor(solution), tensor.decoder, tensor.action_size, _ONE_STEP_PENALTY)
