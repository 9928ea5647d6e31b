"""Dictionaries as C functions, and the weights of a model on them."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.export.source import Source, each
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Learnt, Monomials
from koopmanrl.koopman_tensor.dictionaries.base import Joined
from koopmanrl.koopman_tensor.dictionaries.projected import Projected
from koopmanrl.koopman_tensor.dictionaries.sigmoids import Sigmoids
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials
from koopmanrl.models.model import Model

_Passes = tuple[list[str], list[str]]  # the statements of the forward pass and of the backward one


def write_model(source: Source, model: Model, weights: Array, vjp: bool = False) -> None:
    """What `c/tangent.c` and `c/model_step.c` need for a step. `weights` (n, |φ|, |ψ|) give the next states."""
    tensor = model.tensor
    _, phi, psi = weights.shape
    write_dictionary(source, tensor.state_dictionary, len(tensor.decoder), "lift_state", vjp)
    write_dictionary(source, tensor.action_dictionary, model.sizes[1], "lift_action", vjp)
    source.define(PHI=phi, PSI=psi)
    source.constant("model", weights.swapaxes(1, 2))
    source.fields("double", phi=phi, psi=psi)


def write_dictionary(source: Source, dictionary: Dictionary, n: int, name: str = "lift", vjp: bool = False) -> str:
    """Write `name(c, x, out)`, and return the name that it got.

    With `vjp` there is also `name_back(c, out, d_out, d_x)`. It follows that, adds to d_x, and may overwrite d_out.
    """
    if type(dictionary) is Joined:
        parts = {share.start: write_dictionary(source, part, n, vjp=vjp) for part, share in dictionary.shares(n)}
        forward = [f"{part}(c, x, out + {start});" for start, part in parts.items()]
        backward = [f"{part}_back(c, out + {start}, d_out + {start}, d_x);" for start, part in parts.items()]
    else:
        size = len(dictionary.matrix) if type(dictionary) is Projected else n
        z = source.field("z", size)
        d_z = source.field("d_z", size) if vjp else ""
        if type(dictionary) is Projected:
            inner = write_dictionary(source, dictionary.inner, size, vjp=vjp)
            layer = source.layer("directions", dictionary.matrix, -dictionary.matrix @ dictionary.centre)
            forward = [f"affine({layer}, x, {z});", f"{inner}(c, {z}, out);"]
            backward = [f"{inner}_back(c, out, d_out, {d_z});", f"affine_back({layer}, {d_z}, d_x);"]
        else:
            units = dictionary.input_units(n)
            centre = source.constant("centre", units.centre)
            factor = source.constant("factor", 1 / units.scale)
            forward, backward = _of_scaled(source, dictionary, n, z, d_z)
            forward.insert(0, each(n, f"{z}[i] = (x[i] - {centre}[i]) * {factor}[i];"))
            backward.append(each(n, f"d_x[i] += {d_z}[i] * {factor}[i];"))
        backward.insert(0, each(size, f"{d_z}[i] = 0;"))
    name = source.function(name, "controller *c, const double *x, double *out", *forward)
    if vjp:
        source.function(f"{name}_back", "controller *c, const double *out, double *d_out, double *d_x", *backward)
    return name


def _of_scaled(source: Source, dictionary: Dictionary, n: int, z: str, d_z: str) -> _Passes:
    if type(dictionary) is Monomials or type(dictionary) is SparseMonomials:
        parent, variable = dictionary.recurrence(n)
        given = f"{len(parent)}, {source.constant('parent', parent)}, {source.constant('variable', variable)}, {z}, out"
        return [f"monomials({given});"], [f"monomials_back({given}, d_out, {d_z});"]
    if type(dictionary) is Fourier:
        given = f"{n}, {dictionary.order}"
        return [f"fourier({given}, {z}, out);"], [f"fourier_back({given}, out, d_out, {d_z});"]
    if type(dictionary) is Gaussians:
        assert dictionary.centres is not None and dictionary.width is not None
        layer = source.layer("bumps", dictionary.centres, -np.square(dictionary.centres).sum(axis=1) / 2)
        sharpness = source.constant("sharpness", np.ones(dictionary.count) / dictionary.width**2)
        given = f"{layer}, {sharpness}, {z}, out"
        return [f"gaussians({given});"], [f"gaussians_back({given}, d_out, {d_z});"]
    if type(dictionary) is Sigmoids:
        layer = source.layer("sigmoids_layer", dictionary.weights[:, 1:], dictionary.weights[:, 0])
        size = len(dictionary.weights)
        forward = [f"affine({layer}, {z}, out);", each(size, "out[i] /= sqrt(out[i] * out[i] + 1);")]
        slope = "fabs(1 - out[i] * out[i])"
        return forward, [each(size, f"d_out[i] *= {slope} * sqrt({slope});"), f"affine_back({layer}, d_out, {d_z});"]
    if type(dictionary) is Learnt:
        return _of_learnt(source, dictionary, n, z, d_z)
    raise InputError(f"the dictionary {dictionary!r} cannot be exported.")


def _of_learnt(source: Source, learnt: Learnt, n: int, z: str, d_z: str) -> _Passes:
    assert learnt.first is not None and learnt.second is not None
    width = learnt.width
    first = source.layer("first", learnt.first[:, 1:], learnt.first[:, 0])
    second = source.layer("second", np.delete(learnt.second, width, axis=1), learnt.second[:, width])
    v1 = source.field("v1", width)
    hidden = source.field("hidden", width + n)
    v2 = source.field("v2", learnt.count)
    forward = [
        f"affine({first}, {z}, {v1});",
        f"hardswish({width}, {v1}, {hidden});",
        each(n, f"{hidden}[{width} + i] = {z}[i];"),
        f"affine({second}, {hidden}, {v2});",
        f"hardswish({learnt.count}, {v2}, out);",
    ]
    backward = [
        f"hardswish_back({learnt.count}, {v2}, d_out);",
        each(width + n, f"{hidden}[i] = 0;"),
        f"affine_back({second}, d_out, {hidden});",
        f"hardswish_back({width}, {v1}, {hidden});",
        f"affine_back({first}, {hidden}, {d_z});",
        each(n, f"{d_z}[i] += {hidden}[{width} + i];"),
    ]
    return forward, backward
