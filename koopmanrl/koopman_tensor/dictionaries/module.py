"""The values and the gradient of a `torch.nn.Module`, for a dictionary."""

import sys
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError


class FrozenModule:
    """The outputs of a module that maps (batch, n) to (batch, k). It works on a frozen float64 copy, on the CPU."""

    def __init__(self, module: Any) -> None:
        self._module = deepcopy(module).cpu().double().eval().requires_grad_(False)

    def __repr__(self) -> str:
        return type(self._module).__name__

    def size(self, n: int) -> int:
        return self(np.zeros(n)).shape[-1]

    def __call__(self, x: ArrayLike) -> Array:
        features = self._forward(np.asarray(x))[1].detach().numpy()
        return np.asarray(features.reshape(*np.shape(x)[:-1], features.shape[1]))

    def vjp(self, x: ArrayLike, cotangent: ArrayLike) -> Array:
        import torch

        batch = np.broadcast_shapes(np.shape(x)[:-1], np.shape(cotangent)[:-1])
        x, cotangent = (np.broadcast_to(each, (*batch, np.shape(each)[-1])) for each in (x, cotangent))
        with torch.enable_grad():
            points, features = self._forward(x, differentiable=True)
            features.backward(torch.tensor(cotangent, dtype=torch.float64).reshape(features.shape))
        return np.asarray(points.grad.numpy().reshape(x.shape))

    def _forward(self, x: Array, differentiable: bool = False) -> tuple[Any, Any]:
        import torch

        points = torch.tensor(x.reshape(-1, x.shape[-1]), dtype=torch.float64, requires_grad=differentiable)
        try:
            features = self._module(points)
        except RuntimeError as error:
            raise InputError(f"the module {self!r} does not take points of {x.shape[-1]} columns: {error}") from None
        if not (torch.is_tensor(features) and features.ndim == 2 and len(features) == len(points)):
            raise InputError(f"the module {self!r} must return one tensor, with a row of features for each point.")
        return points, features


def is_module(given: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever has one has imported it
    return torch is not None and isinstance(given, torch.nn.Module)
