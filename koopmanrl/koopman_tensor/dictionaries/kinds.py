"""The kinds of dictionary that a file may hold."""

from koopmanrl.core.errors import InputError
from koopmanrl.core.storage import State
from koopmanrl.koopman_tensor.dictionaries.base import Dictionary, Joined
from koopmanrl.koopman_tensor.dictionaries.fourier import Fourier
from koopmanrl.koopman_tensor.dictionaries.gaussians import Gaussians
from koopmanrl.koopman_tensor.dictionaries.learnt import Learnt
from koopmanrl.koopman_tensor.dictionaries.monomials import Monomials
from koopmanrl.koopman_tensor.dictionaries.products import Products
from koopmanrl.koopman_tensor.dictionaries.projected import Projected
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials

KINDS: dict[str, type[Dictionary]] = {
    "Monomials": Monomials,
    "SparseMonomials": SparseMonomials,
    "Gaussians": Gaussians,
    "Fourier": Fourier,
    "Learnt": Learnt,
}


def dictionary_state(dictionary: Dictionary) -> State:
    if type(dictionary) is Joined:
        return {"kind": "Joined", "parts": [dictionary_state(part) for part in dictionary.parts]}
    if type(dictionary) is Projected:
        return {"kind": "Projected", **vars(dictionary), "inner": dictionary_state(dictionary.inner)}
    if type(dictionary) is Products:
        sides = {"left": dictionary_state(dictionary.left), "right": dictionary_state(dictionary.right)}
        return {"kind": "Products", **sides, "pairs": dictionary.pairs}
    for name, kind in KINDS.items():
        if type(dictionary) is kind:
            return {"kind": name, **dictionary.stored_arguments()}
    raise InputError(f"the dictionary {type(dictionary).__name__} cannot be saved: files hold data, never code.")


def dictionary_from_state(state: State) -> Dictionary:
    if state["kind"] == "Joined":
        return Joined([dictionary_from_state(part) for part in state["parts"]])
    if state["kind"] == "Projected":
        return Projected(dictionary_from_state(state["inner"]), state["centre"], state["matrix"])
    if state["kind"] == "Products":
        return Products(dictionary_from_state(state["left"]), dictionary_from_state(state["right"]), state["pairs"])
    return KINDS[state["kind"]](**{name: value for name, value in state.items() if name != "kind"})
