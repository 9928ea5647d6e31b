"""Fitting a network to rows of data, with torch's autograd. torch is imported by the first fit."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.networks.network import Network, Weights

ROBUST_FLOOR = 0.1  # under the robust loss, errors beyond this count by their size, and not by its square
_BATCH, _RATE = 256, 0.01
_RISE, _LAST_RATE = 5, 0.05  # the rate rises over so many steps, and falls over the second half to this share


@dataclass(frozen=True)
class Examples:
    inputs: Array  # (rows, n), of about unit spread
    targets: Array  # (rows, k)
    loss: Literal["robust", "square", "logistic"]
    factors: Array | None = None  # (rows, j): the outputs are j blocks of k, and are summed with these factors
    chances: Array | None = None  # (rows,): in proportion to which rows are drawn


def fit_network(
    network: Network, examples: Examples, steps: int, decay: float, rng: np.random.Generator, device: str = "cpu"
) -> None:
    """Go on from the present weights."""
    import torch

    def on_device(values: Array) -> Any:
        # Always a copy: the last bits of torch's products depend on the alignment, and it aligns its own memory.
        return torch.tensor(values, dtype=torch.float32, device=device)

    rows, chances = len(examples.inputs), examples.chances
    factors = np.ones((rows, 1)) if examples.factors is None else examples.factors
    columns = [on_device(part) for part in (np.c_[np.ones(rows), examples.inputs], factors, examples.targets)]
    picks = rng.choice(rows, (steps, _BATCH), p=None if chances is None else chances / chances.sum())
    with torch.enable_grad():
        for step, pick in enumerate(torch.tensor(picks, device=device)):
            weights = [on_device(part).requires_grad_() for part in network.weights]
            loss = _loss(weights, examples.loss, *(column.index_select(0, pick) for column in columns))
            gradient = Weights(*(part.cpu().numpy() for part in torch.autograd.grad(loss, weights)))
            network.descend(gradient, _RATE * min(1, (step + 1) / _RISE, _LAST_RATE + 2 * (1 - step / steps)), decay)


def _loss(weights: list[Any], kind: str, inputs: Any, factors: Any, targets: Any) -> Any:
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits, hardswish, linear, mse_loss

    first, second, last = weights
    hidden = hardswish(linear(torch.cat([hardswish(linear(inputs, first)), inputs], 1), second))
    outputs = linear(torch.cat([inputs, hidden], 1), last)
    if factors.shape[1] > 1:
        outputs = (outputs.view(*factors.shape, -1) * factors[..., None]).sum(1)
    if kind == "robust":
        return ((outputs - targets).square().mean(1) + ROBUST_FLOOR**2).sqrt().sum()
    return (mse_loss if kind == "square" else binary_cross_entropy_with_logits)(outputs, targets)
