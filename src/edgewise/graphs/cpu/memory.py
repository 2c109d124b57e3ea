"""Arrays over bare addresses, and vector operations on rows that are whole registers wide.

The interpreter makes dozens of views for each chunk. Unlike slices, these count no references, so they cost nothing;
whoever makes one keeps its memory alive.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from edgewise.arrays import Floats
from edgewise.kernels.compiler import inline, part
from edgewise.kernels.vector import (
    INDEX,
    LANES,
    VECTOR,
    emit_broadcast,
    emit_call,
    emit_load,
    emit_store,
    lanewise,
)

type Places = NDArray[np.uint32]
"""Rows within a chunk. Without a sign, indexing needs no test for negative numbers."""
WORD = 4
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14
_madvise: Any = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))


@intrinsic
def _pointer(_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@inline
def address_of(array: np.ndarray) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


def _advise_huge_pages(start: int, size: int) -> None:
    _madvise(start, size, _MADV_HUGEPAGE)


_advise = part(_advise_huge_pages if sys.platform == "linux" else lambda start, size: None)


@part
def allocate(size: int) -> Floats:
    """`size` bytes. Like NumPy, ask for huge pages: a large graph would spend half its time on page faults."""
    memory = np.empty(size // WORD + 1, np.float32)
    if size >= 2 * _HUGE_PAGE:
        _advise(address_of(memory) + -address_of(memory) % _HUGE_PAGE, size - _HUGE_PAGE)
    return memory


@inline
def matrix_at(address: int, rows: int, columns: int) -> Floats:
    return carray(_pointer(address), (rows, columns), np.float32)


@inline
def floats_at(address: int, count: int) -> Floats:
    return carray(_pointer(address), count, np.float32)


@inline
def places_at(address: int, count: int) -> Places:
    return carray(_pointer(address), count, np.uint32)


@inline
def span(starts: Places, graph: int) -> tuple[int, int]:
    """A graph's first row and the row after its last."""
    return np.int64(starts[graph]), np.int64(starts[graph + 1])  # type: ignore[return-value]


@inline
def some_rows(matrix: Floats, start: int, stop: int) -> Floats:
    return matrix_at(address_of(matrix) + start * matrix.shape[1] * WORD, stop - start, matrix.shape[1])


@inline
def flat(matrix: Floats) -> Floats:
    return floats_at(address_of(matrix), matrix.size)


@intrinsic
def power_of_two(_context: Any, exponent: Any) -> Any:
    """For whole numbers from -127, which gives zero, to 128, which gives infinity."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        biased = builder.add(builder.fptosi(values[0], word), word(127))
        return builder.bitcast(builder.shl(biased, word(23)), ir.FloatType())

    return types.float32(types.float32), emit


def _scaled_adder(vectors: int) -> Any:
    @intrinsic
    def add_scaled(_context: Any, out: Any, target: Any, rows: Any, source: Any, column: Any, factor: Any) -> Any:
        """`out[target] += factor * rows[source]`, over some whole registers from `column`."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            out, rows = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 2))
            factor = emit_broadcast(builder, values[5])
            for vector in range(vectors):
                column = builder.add(values[4], INDEX(vector * LANES))
                terms = emit_load(builder, rows, values[3], column), emit_load(builder, out, values[1], column)
                total = emit_call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, factor, *terms)
                emit_store(builder, out, values[1], column, total)

        return types.void(out, types.int64, rows, types.int64, types.int64, types.float32), emit

    return add_scaled


def _emit_either(builder: Any, left: Any, right: Any) -> Any:
    bits = ir.VectorType(ir.IntType(32), LANES)
    return builder.bitcast(builder.or_(builder.bitcast(left, bits), builder.bitcast(right, bits)), VECTOR)


add_scaled, add_scaled_four = _scaled_adder(1), _scaled_adder(4)
either = lanewise(_emit_either)
"""Zero where both are zero."""
larger = lanewise(lambda builder, left, right: emit_call(builder, f"llvm.maximum.v{LANES}f32", VECTOR, left, right))
"""NaN on either side survives."""
