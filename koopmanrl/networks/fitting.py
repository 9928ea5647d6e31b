"""Fitting a network to rows of data, by stochastic gradient steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.networks.network import Network

ROBUST_FLOOR = 0.1  # under the robust loss, errors beyond this count by their size, and not by its square
_BATCH = 256
_RECENT = 0.15  # the share of a batch that comes from the newest rows


def robust_gradient(outputs: Array, targets: Array) -> Array:
    """Of √(mean squared error + floor²) for each row, up to a factor, so that an impact does not bend the rest."""
    errors = outputs - targets
    return errors / np.sqrt((errors * errors).mean(axis=0) + ROBUST_FLOOR**2)


def huber_gradient(outputs: Array, targets: Array) -> Array:
    return (outputs - targets).clip(-1, 1)


@dataclass(frozen=True)
class Examples:
    inputs: Array  # (rows, n), of about unit variance
    targets: Array  # (rows, k)
    loss_gradient: Callable[[Array, Array], Array]
    factors: Array | None = None  # (rows, j): the outputs are j blocks of k, and are summed with these factors
    new: int = 0  # the last rows, which are drawn more often


def fit_network(
    network: Network, examples: Examples, rates: Iterable[float], decay: float, rng: np.random.Generator
) -> None:
    """Go on from the present weights, with one step at each of the learning rates."""
    passes = network.passes(_BATCH)
    rows = len(examples.inputs)
    earliest = np.zeros(_BATCH, int)
    if examples.new:
        earliest[: round(_RECENT * _BATCH)] = max(0, rows - examples.new)
    for rate in rates:
        picks = rng.integers(earliest, rows)
        factors = np.ones((1, _BATCH)) if examples.factors is None else examples.factors[picks].T
        factors = factors.astype(np.float32, order="C")[:, None]
        blocks = passes.forward(examples.inputs[picks].T).reshape(len(factors), -1, _BATCH)
        errors = examples.loss_gradient((factors * blocks).sum(axis=0), examples.targets[picks].T.astype(np.float32))
        network.descend(passes.weight_gradient((factors * errors).reshape(1, -1, _BATCH)), rate, decay)
