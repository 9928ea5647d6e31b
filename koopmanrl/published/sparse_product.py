"""A matrix product that skips the zeros of its left factor.

After a ReLU half of the entries are zero, and of its gradient about three quarters. BLAS cannot use that, and numba
does not keep a running sum of whole vectors in registers, so the innermost loop is written in LLVM's own terms.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel

# The right factor is taken in square tiles of this side. In float32 a tile fills half of the nearest cache, one of its
# rows fills eight AVX registers, and one 64-bit word marks which rows a sum needs.
_TILE = 64


def aligned(size: int, dtype: np.dtype) -> Array:
    """Zeros that start on a cache line."""
    spare = np.zeros(size + 64, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][:size]


def sparse_product(left: Array, right: Array, out: Array) -> None:
    """out = left @ right, for a contiguous `out`. Each factor is contiguous, or the transpose of a contiguous array."""
    tiled = out.size and right.size and not (right.shape[0] % _TILE or right.shape[1] % _TILE)
    if not (tiled and left.dtype == right.dtype == out.dtype == np.float32 and left.flags.forc and right.flags.forc):
        np.matmul(left, right, out=out)
        return
    assert out.flags.c_contiguous and (out.shape, left.shape[1]) == ((len(left), right.shape[1]), len(right))
    factors = [(factor, False) if factor.flags.c_contiguous else (factor.T, True) for factor in (left, right)]
    _product(*factors[0], *factors[1], out, aligned(_TILE * _TILE, out.dtype))


@intrinsic
def _add_rows(_: Any, total: Any, tile: Any, weights: Any, stride: Any, marks: Any, fresh: Any) -> Any:
    """total[:] = (0 if fresh else total[:]) + Σ weights[k·stride]·tile[k, :] over the set bits k of `marks`.

    `total`, `tile` and `weights` are addresses, and `stride` is in bytes.
    """

    def emit(_: Any, builder: ir.IRBuilder, __: Any, arguments: Any) -> None:
        total, tile, weights, stride, marks, fresh = arguments
        word = ir.IntType(64)
        row = ir.VectorType(ir.FloatType(), _TILE)
        total, tile = (builder.inttoptr(address, row.as_pointer()) for address in (total, tile))
        running = cgutils.alloca_once_value(builder, row(None))
        with builder.if_then(builder.not_(fresh)):
            builder.store(builder.load(total, align=4), running)
        left = cgutils.alloca_once_value(builder, marks)
        test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
        builder.branch(test)
        with builder.goto_block(test):
            bits = builder.load(left)
            builder.cbranch(builder.icmp_unsigned("!=", bits, word(0)), body, end)
        with builder.goto_block(body):
            k = builder.cttz(bits, cgutils.true_bit)
            weight = builder.load(
                builder.inttoptr(builder.add(weights, builder.mul(k, stride)), row.element.as_pointer())
            )
            first = builder.insert_element(row(None), weight, word(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _TILE)(None))
            term = builder.fmul(spread, builder.load(builder.gep(tile, [k]), align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(running), term, flags=["contract"]), running)
            builder.store(builder.and_(bits, builder.sub(bits, word(1))), left)
            builder.branch(test)
        builder.position_at_end(end)
        builder.store(builder.load(running), total, align=4)

    return types.void(types.int64, types.int64, types.int64, types.int64, types.uint64, types.boolean), emit


@kernel
def _product(left: Array, left_turned: bool, right: Array, right_turned: bool, out: Array, tile: Array) -> None:
    """Both factors are contiguous, and stand for their transposes where `turned`."""
    rows = len(out)
    index = np.uint64  # an unsigned index needs no check for wrapping round
    row_stride, stride = (4, left.strides[0]) if left_turned else (left.strides[0], 4)
    marks = np.empty(rows, np.uint64)
    for inner in range(0, left.size // rows, _TILE):
        if left_turned:
            for i in range(rows):
                marks[i] = 0
            for k in range(_TILE):
                for i in range(rows):
                    marks[i] |= index(left[index(inner + k), i] != 0) << index(k)
        else:
            for i in range(rows):
                word = index(0)
                for k in range(_TILE):
                    word |= index(left[i, index(inner + k)] != 0) << index(k)
                marks[i] = word
        for column in range(0, out.shape[1], _TILE):
            if right_turned:
                for j in range(0, _TILE, 4):
                    for k in range(_TILE):
                        for lane in range(4):
                            tile[k * _TILE + j + lane] = right[index(column + j + lane), index(inner + k)]
            else:
                for k in range(_TILE):
                    for j in range(_TILE):
                        tile[k * _TILE + j] = right[index(inner + k), index(column + j)]
            total = np.int64(out.ctypes.data) + 4 * column
            weights = np.int64(left.ctypes.data) + inner * stride
            for i in range(rows):
                at = total + i * out.strides[0]
                _add_rows(at, np.int64(tile.ctypes.data), weights + i * row_stride, stride, marks[i], inner == 0)
