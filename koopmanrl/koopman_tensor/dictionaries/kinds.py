"""The kinds of dictionary that a file may hold."""

from typing import Any

from koopmanrl.core.errors import InputError
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, Joined
from koopmanrl.koopman_tensor.dictionaries.fourier import Fourier
from koopmanrl.koopman_tensor.dictionaries.gaussians import Gaussians
from koopmanrl.koopman_tensor.dictionaries.indicators import Indicators
from koopmanrl.koopman_tensor.dictionaries.learnt import Learnt
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials
from koopmanrl.koopman_tensor.dictionaries.products import Products
from koopmanrl.koopman_tensor.dictionaries.projected import Projected
from koopmanrl.koopman_tensor.dictionaries.sigmoids import Sigmoids
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials

KINDS: dict[str, type[Dictionary]] = {
    "Monomials": Monomials,
    "SparseMonomials": SparseMonomials,
    "Gaussians": Gaussians,
    "Fourier": Fourier,
    "Indicators": Indicators,
    "Learnt": Learnt,
    "Sigmoids": Sigmoids,
    "Joined": Joined,
    "Projected": Projected,
    "Products": Products,
}


def dictionary_state(dictionary: Dictionary) -> State:
    for name, kind in KINDS.items():
        if type(dictionary) is kind:
            return {"kind": name} | {key: _stored(value) for key, value in dictionary.stored_arguments().items()}
    raise InputError(f"the dictionary {type(dictionary).__name__} cannot be saved: files hold data, never code.")


def dictionary_from_state(state: State) -> Dictionary:
    arguments = {key: _restored(tree) for key, tree in state.items()}
    return KINDS[arguments.pop("kind")](**arguments)


def _stored(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(map(_stored, argument))
    return dictionary_state(argument) if isinstance(argument, Dictionary) else argument


def _restored(tree: Any) -> Any:
    if isinstance(tree, list):
        return list(map(_restored, tree))
    return dictionary_from_state(tree) if isinstance(tree, dict) and "kind" in tree else tree
