"""The principal components (PCA, or POD) of many states, such as the points of a field."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.data.delays import delay_size
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
from koopmanrl.koopman_tensor.dictionaries.projected import Projected


@dataclass(frozen=True)
class PrincipalComponents:
    """x ≈ centre + y·back, with the coordinates y = (x − centre)·matrixᵀ. Without a matrix, y is x."""

    centre: Array | None = None
    matrix: Array | None = None  # (directions, n)
    back: Array | None = None  # likewise

    @classmethod
    def leading(cls, data: Transitions, lost: float, most: int | None = None) -> PrincipalComponents:
        """As many as leave out the share `lost` of the variance.

        The steps count as much as the states. An actuator may move little of the state, but all control passes there.
        """
        units = Standardiser.of_std(np.vstack([data.x, data.x_next]))
        parts = (units(data.x), (data.x_next - data.x) / units.scale)
        covariance = sum(part.T @ part / (np.square(part).sum() or 1) for part in parts)
        variances, vectors = np.linalg.eigh(covariance)
        count = max(1, int((np.cumsum(variances) > lost * variances.sum()).sum()))
        basis = np.ascontiguousarray(vectors.T[::-1][: min(count, most or count)])
        return cls(units.centre, basis / units.scale, basis * units.scale)

    @classmethod
    def differences(cls, n: int, m: int, history: int) -> PrincipalComponents:
        """Of a delay state: the newest observation, the steps that led to it, and the actions.

        Successive observations are so alike that a network would be slow to find what tells them apart.
        """
        if history == 1:
            return cls()
        matrix = np.eye(delay_size(n, m, history))
        older = np.arange(n, history * n)
        matrix[older, older] = -1
        matrix[older, older - n] = 1
        return cls(np.zeros(len(matrix)), matrix, np.linalg.inv(matrix).T)

    def __call__(self, x: Array) -> Array:
        return x if self.matrix is None else (x - self.centre) @ self.matrix.T

    def of(self, data: Transitions) -> Transitions:
        return replace(data, x=self(data.x), x_next=self(data.x_next))

    def undo(self, y: Array) -> Array:
        return y if self.back is None else self.centre + y @ self.back

    def dictionary(self, inner: Dictionary) -> Dictionary:
        """The same features, of x."""
        return inner if self.centre is None or self.matrix is None else Projected(inner, self.centre, self.matrix)

    def tensor(self, inner: KoopmanTensor) -> KoopmanTensor:
        """The same tensor, of x. Its first feature must be the constant."""
        if self.back is None:
            return inner
        tensor = copy(inner)
        tensor.state_dictionary = self.dictionary(inner.state_dictionary)
        tensor.decoder = self.back.T @ inner.decoder
        tensor.decoder[:, 0] += self.centre
        return tensor

    def describe(self) -> dict[str, int]:
        return {} if self.matrix is None else {"directions": len(self.matrix)}
