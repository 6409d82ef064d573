"""Vector operations within each 16 bytes, which AVX2 runs faster than those across them."""

from collections.abc import Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils

from boostwood._jit.codegen import (
    Context,
    Definition,
    call_llvm,
    define_intrinsic,
    emit_shuffle,
    split_vector,
)
from boostwood._jit.vector import VectorType


def _emit_lookup(builder: IRBuilder, table: Value, indices: Value) -> Value:
    if indices.type.count == 32:
        return call_llvm(builder, "llvm.x86.avx2.pshuf.b", indices.type, table, indices)
    low, high = (_emit_lookup(builder, table, half) for half in split_vector(builder, indices))
    return emit_shuffle(builder, low, high, range(indices.type.count))


@define_intrinsic
def look_up_bytes(table: VectorType, indices: VectorType) -> Definition:
    """Return `table[indices % 16]`, or 0 where an index is negative. Requires AVX2."""
    assert table.lanes == 16 and indices.dtype == types.int8

    def emit_ir(_: Context, builder: IRBuilder, entries: Value, positions: Value) -> Value:
        return _emit_lookup(builder, emit_shuffle(builder, entries, entries, range(32)), positions)

    return VectorType(table.dtype, indices.lanes), emit_ir


@define_intrinsic
def subtract_saturating(left: VectorType, right: VectorType) -> Definition:
    """Return `left - right` clipped to the range of the signed type, so its sign is exact."""
    name = f"llvm.ssub.sat.v{left.lanes}i{left.dtype.bitwidth}"
    return left, lambda _, builder, *args: call_llvm(builder, name, args[0].type, *args)


def _emit_unpacking(builder: IRBuilder, first: Value, second: Value, size: int) -> list[Value]:
    """Interleave the low, then the high, 8 bytes of each 16, in elements of `size` bytes."""
    kind = ir.VectorType(ir.IntType(8 * size), 32 // size)
    n, a, b = 16 // size, builder.bitcast(first, kind), builder.bitcast(second, kind)
    lanes = [half + i + side for half in (0, n) for i in range(n // 2) for side in (0, 2 * n)]
    return [emit_shuffle(builder, a, b, (i + j for i in lanes)) for j in (0, n // 2)]


def _emit_transposition(builder: IRBuilder, vectors: Sequence[Value]) -> Value:
    first = _emit_unpacking(builder, vectors[0], vectors[1], 4)
    second = _emit_unpacking(builder, vectors[2], vectors[3], 4)
    results = [v for i in (0, 1) for v in _emit_unpacking(builder, first[i], second[i], 8)]
    return cgutils.pack_array(builder, [builder.bitcast(v, vectors[0].type) for v in results])


@define_intrinsic
def transpose_quads(a: VectorType, b: VectorType, c: VectorType, d: VectorType) -> Definition:
    """Transpose the 4 x 4 matrix in each half of four vectors of eight 32-bit lanes."""
    return types.UniTuple(a, 4), lambda _, builder, *args: _emit_transposition(builder, args)


@define_intrinsic
def split_bytes(a: VectorType, b: VectorType, c: VectorType, d: VectorType) -> Definition:
    """Return byte 0, 1, 2 and 3 of four vectors of eight int32, in a vector each.

    The lanes are in the order of `a[:4], b[:4], c[:4], d[:4], a[4:], b[4:], c[4:], d[4:]`.
    """
    plane = VectorType(types.int8, 32)

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        by_byte = [half + 4 * i + byte for half in (0, 16) for byte in range(4) for i in range(4)]
        vectors = [builder.bitcast(value, context.get_value_type(plane)) for value in args]
        return _emit_transposition(builder, [emit_shuffle(builder, v, v, by_byte) for v in vectors])

    return types.UniTuple(plane, 4), emit_ir
