"""Dictionaries as C functions."""

from typing import NamedTuple

import numpy as np

from koopmanrl.core.errors import InputError
from koopmanrl.export.source import Source, cleared, each
from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians, Learnt, Monomials
from koopmanrl.koopman_tensor.dictionaries.base import Joined
from koopmanrl.koopman_tensor.dictionaries.projected import Projected
from koopmanrl.koopman_tensor.dictionaries.sparse_monomials import SparseMonomials


class Lifted(NamedTuple):
    """`forward(c, x, out)`. After it, `backward(c, out, d_out, d_x)` adds to d_x, and may overwrite d_out."""

    forward: str
    backward: str | None


def lifted(source: Source, dictionary: Dictionary, n: int, backward: bool = False) -> Lifted:
    if type(dictionary) is Joined:
        parts = [(lifted(source, part, n, backward), share.start) for part, share in dictionary.shares(n)]
        ahead = [f"{part.forward}(c, x, out + {start});" for part, start in parts]
        back = [f"{part.backward}(c, out + {start}, d_out + {start}, d_x);" for part, start in parts]
    elif type(dictionary) is Projected:
        size, matrix = len(dictionary.matrix), dictionary.matrix
        inner, layer = (
            lifted(source, dictionary.inner, size, backward),
            source.layer("directions", matrix, -matrix @ dictionary.centre),
        )
        z, d_z = source.field("z", size), source.field("d_z", size) if backward else ""
        ahead = [f"affine({layer}, x, {z});", f"{inner.forward}(c, {z}, out);"]
        back = [cleared(d_z), f"{inner.backward}(c, out, d_out, {d_z});", f"affine_back({layer}, {d_z}, d_x);"]
    else:
        units = dictionary.input_units(n)
        centre, factor = (
            source.constant("centre", units.centre.astype(float)),
            source.constant("factor", 1 / units.scale),
        )
        z, d_z = source.field("z", n), source.field("d_z", n) if backward else ""
        ahead, back = _of_scaled(source, dictionary, n, z, d_z)
        ahead.insert(0, each(n, f"{z}[i] = (x[i] - {centre}[i]) * {factor}[i];"))
        back = [cleared(d_z), *back, each(n, f"d_x[i] += {d_z}[i] * {factor}[i];")]
    forward = source.function("lift", "const double *x, double *out", *ahead)
    if not backward:
        return Lifted(forward, None)
    return Lifted(forward, source.function("lift_back", "const double *out, double *d_out, double *d_x", *back))


def _of_scaled(source: Source, dictionary: Dictionary, n: int, z: str, d_z: str) -> tuple[list[str], list[str]]:
    """The statements of the two passes."""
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
    if type(dictionary) is Learnt:
        return _of_learnt(source, dictionary, n, z, d_z)
    raise InputError(f"the dictionary {dictionary!r} cannot be exported.")


def _of_learnt(source: Source, learnt: Learnt, n: int, z: str, d_z: str) -> tuple[list[str], list[str]]:
    assert learnt.first is not None and learnt.second is not None
    width, count = learnt.width, learnt.count
    first = source.layer("first", learnt.first[:, 1:], learnt.first[:, 0])
    second = source.layer("second", np.delete(learnt.second, width, axis=1), learnt.second[:, width])
    v1, hidden, v2 = source.field("v1", width), source.field("hidden", width + n), source.field("v2", count)
    ahead = [
        f"affine({first}, {z}, {v1});",
        f"hardswish({width}, {v1}, {hidden});",
        each(n, f"{hidden}[{width} + i] = {z}[i];"),
        f"affine({second}, {hidden}, {v2});",
        f"hardswish({count}, {v2}, out);",
    ]
    back = [
        f"hardswish_back({count}, {v2}, d_out);",
        cleared(hidden),
        f"affine_back({second}, d_out, {hidden});",
        f"hardswish_back({width}, {v1}, {hidden});",
        f"affine_back({first}, {hidden}, {d_z});",
        each(n, f"{d_z}[i] += {hidden}[{width} + i];"),
    ]
    return ahead, back
