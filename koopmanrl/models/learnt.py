"""A controlled tensor that follows a growing set of transitions, on a learnt dictionary or on a fixed one.

Both read and predict scaled rows: z for a state and a for an action, in the units that the last `update` was given.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, as_unit, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.seeds import some
from koopmanrl.data.actions import Coding, OneHot
from koopmanrl.data.transitions import ScaledTransitions
from koopmanrl.koopman_tensor import Dictionary, Indicators, KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.learnt import SMOOTH, features_of, step_examples
from koopmanrl.koopman_tensor.least_squares import ridge_solve
from koopmanrl.koopman_tensor.tensor import as_tensor
from koopmanrl.models.base import DynamicsModel
from koopmanrl.models.embedding import decoder_of
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.model import Model, StoredModel
from koopmanrl.models.settings import Hints, ModelSettings
from koopmanrl.networks.fitting import ROBUST_FLOOR, fit_network
from koopmanrl.networks.network import Network

_HIDDEN = (128, 64)
_RATE = 0.01
_DECAY = 0.1
_BLOCK = 8192  # rows that are predicted at a time
_ROWS = 6000  # of a fit by least squares
_PENALTY = 3e-3  # of the design's mean square
_GROWTH = 1.2  # fixed features are fitted again once there are so many times the rows


class OnlineModel(DynamicsModel):
    @abstractmethod
    def update(self, data: ScaledTransitions, new: int, rates: Array, rng: np.random.Generator) -> None:
        """The last rows are `new`. `rates` has a share of the learning rate for each gradient step."""

    @abstractmethod
    def tensor(self, data: ScaledTransitions) -> KoopmanTensor | None:
        """In the system's own units."""


@checkpointed
class LearntDynamics(OnlineModel):
    """z′ = z + Σⱼ ψⱼ(a)·Kⱼ·φ(z), with ψ(a) = (1, a). The last layer of a network is K, and its features are φ."""

    _network: Network
    _step_size: Array

    def __init__(self, n: int, m: int, rng: np.random.Generator, one_hot: bool = False) -> None:
        self._of_actions = "Indicators" if one_hot else "Monomials(1)"
        self._network = Network((n, *_HIDDEN, (1 + m) * n), SMOOTH, rng)
        self._step_size = np.zeros(n, np.float32)

    @property
    def description(self) -> str:
        return f"Monomials(1) + Learnt({_HIDDEN[1]}) times {self._of_actions} of the action"

    def update(self, data: ScaledTransitions, new: int, rates: Array, rng: np.random.Generator) -> None:
        examples, self._step_size = step_examples(data.x, data.u, data.x_next, new)
        fit_network(self._network, examples, _RATE * rates, _DECAY, rng)

    def step(self, z: Array, a: Array) -> Array:
        if len(z) > _BLOCK:  # the network's outputs are 1 + m times as large as the states
            cuts = range(_BLOCK, len(z), _BLOCK)
            return np.concatenate(list(map(self.step, np.split(z, cuts), np.split(a, cuts))))
        blocks = self._network(z).reshape(len(z), 1 + a.shape[1], z.shape[1])
        return z + self._step_size * (blocks[:, 0] + np.einsum("rj,rjn->rn", a, blocks[:, 1:]))

    def tensor(self, data: ScaledTransitions) -> KoopmanTensor:
        """All of K, by least squares (EDMD) on the features as they are. Rows count as in the robust loss.

        The ridge pulls the states' rows towards the network's own, and the other rows towards no change.
        """
        rows = data[some(np.arange(len(data)), _ROWS)]
        n = data.x.shape[1]
        dictionary, last = features_of(self._network.weights, SMOOTH, data.states)
        phi, phi_next = (dictionary(data.states.undo(z)).astype(np.float32) for z in (rows.x, rows.x_next))
        blocks = last.reshape(-1, n, phi.shape[1]).mT * self._step_size
        of_actions: Dictionary
        if isinstance(data.actions, OneHot):  # the first choice's indicators add up to the constant
            of_actions = Indicators(data.actions.low, data.actions.high)
            constant = np.arange(data.actions.size) < data.actions.groups[0].stop
            blocks = blocks[1:] + constant[:, None, None] * blocks[0]
        else:
            of_actions = Monomials(1, **vars(data.actions))
            constant = np.arange(len(blocks)) == 0
        psi = of_actions(rows.original.u).astype(np.float32)
        design = (psi[:, :, None] * phi[:, None]).reshape(len(rows), -1)
        own = blocks.reshape(-1, n)
        changes = phi_next - phi
        changes[:, 1 : 1 + n] -= design @ own.astype(np.float32)
        errors = changes[:, 1 : 1 + n] / as_unit(self._step_size)
        weights = (np.mean(errors**2, axis=1, keepdims=True) + np.float32(ROBUST_FLOOR**2)) ** -0.25
        design *= weights
        gram, moments = ((design.T @ part).astype(np.float64) for part in (design, changes * weights))
        require_finite("the learnt features", gram, moments)
        solution = ridge_solve(gram, moments, 0.0, _PENALTY * gram.diagonal().mean())
        solution += np.kron(constant[:, None], np.eye(phi.shape[1]))
        solution[:, 1 : 1 + n] += own
        tensor = KoopmanTensor(dictionary, of_actions, "ridge")
        return tensor.filled(as_tensor(solution), decoder_of(dictionary, n), rows.original.u.shape[1], _PENALTY)


@checkpointed
class FixedDynamics(OnlineModel):
    """A user's own model, or the one that their orders, regressor or dictionary give."""

    _states: Standardiser
    _model: StoredModel
    _rows: int = 0

    def __init__(self, settings: ModelSettings, hints: Hints, actions: Coding) -> None:
        self._actions = actions
        self._settings = settings
        self._hints = hints

    @property
    def description(self) -> str:
        return self._model.description

    def update(self, data: ScaledTransitions, new: int, rates: Array, rng: np.random.Generator) -> None:
        self._states = data.states
        if len(data) >= _GROWTH * self._rows:
            actions = self._actions
            units = Standardiser.of_box(actions.low, actions.high) if isinstance(actions, OneHot) else actions
            hints = replace(self._hints, states=data.states, actions=units)
            rows = data.original[some(np.arange(len(data)), _ROWS)]
            rows = replace(rows, first=np.ones(len(rows), bool)) if len(rows) < len(data) else rows
            self._model = fit_model(rows, self._settings, self._model if self._rows else None, hints)
            self._rows = len(data)

    def step(self, z: Array, a: Array) -> Array:
        return self._states(self._model.step(self._states.undo(z), self._actions.undo(a))).astype(np.float32)

    def tensor(self, data: ScaledTransitions) -> KoopmanTensor | None:
        return self._model.tensor if isinstance(self._model, Model) else None
