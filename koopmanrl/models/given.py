"""A user's model as the agents meet it: checked, with its held-out error, and with its residuals as noise."""

import copy
from collections.abc import Callable

import numpy as np

from koopmanrl.core.arrays import Array, as_floats, as_unit, root_mean_square
from koopmanrl.core.errors import InputError
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.koopman_tensor.dictionaries.module import is_module
from koopmanrl.models.base import DynamicsModel, Noise
from koopmanrl.models.model import Model
from koopmanrl.models.noise import is_noisy

_BLOCKS = 25  # of the data, of which...
_FOLDS = 5  # ...one in so many is held out


class StepFunction(DynamicsModel):
    def __init__(self, step: Callable[[Array, Array], Array]) -> None:
        self._step = step

    def step(self, x: Array, u: Array) -> Array:
        return self._step(x, u)

    @property
    def description(self) -> str:
        return str(getattr(self._step, "__qualname__", type(self._step).__name__))


def as_model(given: object) -> DynamicsModel | None:
    """From a model, a fitted tensor, or a function (x, u) -> x′."""
    if isinstance(given, Model) and (given.latent_states or given.prompt):
        raise InputError(
            "model has latent states or a dead time, which an agent cannot read from an environment. "
            "Fit it with latent_states=0 and dead_time=0."
        )
    if given is None or isinstance(given, DynamicsModel):
        return given
    if isinstance(given, KoopmanTensor):
        return StepFunction(given.predict)
    if is_module(given):
        raise InputError("model is called with NumPy arrays x and u. Wrap the torch module in such a function.")
    if callable(given) and not isinstance(given, type):
        return StepFunction(given)
    raise InputError(
        f"model must be an instance of a koopmanrl.DynamicsModel, a fitted tensor or a function f(x, u), not {given!r}."
    )


class GivenModel(DynamicsModel):
    """It hands over copies, which the user's code may overwrite. The user's own attributes show through."""

    def __init__(self, model: DynamicsModel, data: Transitions) -> None:
        self._name = type(model).__name__
        if len(data) >= _BLOCKS and type(model).fit is not DynamicsModel.fit:
            held = np.arange(len(data)) * _BLOCKS // len(data) % _FOLDS == 2
            self._fit(model, data[~held])
            residuals = self._residuals(data[held])
            self._fit(model, data)
        else:  # it learns nothing from the rows, or none can be spared
            self._fit(model, data)
            residuals = self._residuals(data)
        steps = data.x_next - data.x
        self.error = relative_error(residuals, steps)
        if is_noisy(residuals, steps):
            self.noise = Noise(np.ones((1, steps.shape[1])), np.zeros(steps.shape[1]), residuals)
        self.scales = (as_unit(data.x.std(axis=0)), as_unit(data.u.std(axis=0)))

    def _fit(self, model: DynamicsModel, data: Transitions) -> None:
        self._model = model.fit(copy.deepcopy(data))
        if not isinstance(self._model, DynamicsModel):
            raise InputError(f"{self._name}.fit must return the fitted model, not {self._model!r}.")
        if isinstance(model, Model) and (len(model.tensor.decoder), model.sizes[1]) != (
            data.x.shape[1],
            data.u.shape[1],
        ):
            raise InputError(f"model must have the task's numbers of states and actions, unlike {model!r}.")

    def _residuals(self, data: Transitions) -> Array:
        return data.x_next - as_floats(f"the result of {self._name}.step", self.step(data.x, data.u))

    def step(self, x: Array, u: Array) -> Array:
        x_next = np.asarray(self._model.step(np.array(x, float), np.array(u, float)), float)
        if x_next.shape != np.shape(x):
            raise InputError(
                f"{self._name}.step is given a batch of states {np.shape(x)}, and must return that shape, "
                f"not {x_next.shape}."
            )
        return x_next

    def step_vjp(self, x: Array, u: Array, cotangent: Array) -> tuple[Array, Array]:
        if type(self._model).step_vjp is DynamicsModel.step_vjp:
            return super().step_vjp(x, u, cotangent)
        return self._model.step_vjp(x.copy(), u.copy(), cotangent)

    @property
    def description(self) -> str:
        return self._model.description

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self).get("_model"), name)


def relative_error(residuals: Array, steps: Array) -> float:
    """Their root mean square, with each state in units of its typical step."""
    return float(root_mean_square((residuals / as_unit(root_mean_square(steps))).ravel()))
