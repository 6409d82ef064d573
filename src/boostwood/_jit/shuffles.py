"""Vector operations that move values between lanes, or load them from scattered addresses."""

from collections.abc import Callable, Iterable

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.types import Array, Type

from boostwood._jit.codegen import (
    I32,
    I64,
    Context,
    Definition,
    Intrinsic,
    call_llvm,
    define_intrinsic,
    emit_address,
    emit_shuffle,
    split_vector,
)
from boostwood._jit.vector import AVX2, AVX512, VectorType, count_lanes

COMPRESSED_LANES = 16 if AVX512 else 8  # the most that one `compress_store` takes


@define_intrinsic
def gather_vector(
    array: Array, offset: Type, indices: Type, lanes: Type, shift: Type, dtype: Type
) -> Definition:
    """Load a `dtype` at `offset + (index << shift)` for each of the first `lanes` indices.

    `dtype` may be wider than the array's elements. Scalar loads are faster than gather
    instructions.
    """
    vector = VectorType(dtype.instance_type, count_lanes(lanes))

    def emit_ir(
        context: Context,
        builder: IRBuilder,
        data: Value,
        start: Value,
        sources: Value,
        *rest: Value,
    ) -> Value:
        result = context.get_value_type(vector)(None)
        span = vector.dtype.bitwidth // array.dtype.bitwidth
        start = context.cast(builder, start, offset, types.int64)
        step = builder.shl(I64(1), context.cast(builder, rest[1], shift, types.int64))
        for lane in range(vector.lanes):
            index_address = emit_address(
                context, builder, (indices, types.int64), (sources, I64(lane))
            )
            index = builder.add(
                start, builder.mul(builder.zext(builder.load(index_address), I64), step)
            )
            address = emit_address(context, builder, (array, types.int64), (data, index), span)
            pointer = builder.bitcast(address, result.type.element.as_pointer())
            result = builder.insert_element(result, builder.load(pointer, align=1), I32(lane))
        return result

    return vector, emit_ir


def _emit_permutation(builder: IRBuilder, entries: Value, positions: Value) -> Value:
    """Emit x86 permutations by name, since LLVM misses them when a loop reuses `positions`."""
    size, lanes, kind = entries.type.count, positions.type.count, entries.type.element
    uses_avx2 = AVX2 and not AVX512 and kind == ir.FloatType()
    if lanes > (8 if uses_avx2 else size):
        low, high = (
            _emit_permutation(builder, entries, half) for half in split_vector(builder, positions)
        )
        return emit_shuffle(builder, low, high, range(lanes))
    if uses_avx2 and (size, lanes) == (16, 8):
        low, high = (
            call_llvm(builder, "llvm.x86.avx2.permps", half.type, half, positions)
            for half in split_vector(builder, entries)
        )
        return builder.select(builder.icmp_signed(">", positions, positions.type(7)), high, low)
    if AVX512 and size == lanes == 16 and kind == ir.FloatType():
        return call_llvm(
            builder, "llvm.x86.avx512.permvar.sf.512", entries.type, entries, positions
        )
    if AVX512 and (size, lanes, kind) == (64, 32, ir.IntType(16)):
        low, high = split_vector(builder, entries)
        name = "llvm.x86.avx512.vpermi2var.hi.512"
        return call_llvm(builder, name, positions.type, low, positions, high)
    if AVX2 and size == lanes == 8 and kind == I32:
        return call_llvm(builder, "llvm.x86.avx2.permd", entries.type, entries, positions)
    result = ir.VectorType(kind, lanes)(None)
    for lane in map(I32, range(lanes)):
        entry = builder.extract_element(entries, builder.extract_element(positions, lane))
        result = builder.insert_element(result, entry, lane)
    return result


@define_intrinsic
def permute_lanes(table: VectorType, indices: VectorType) -> Definition:
    """Return `table[indices]`, which is one instruction on most processors."""
    return VectorType(table.dtype, indices.lanes), lambda _, builder, *args: _emit_permutation(
        builder, *args
    )


def _emit_compression(builder: IRBuilder, numbers: Value, bits: Value) -> Value:
    """Emit the lanes whose bit is set, in order. Without AVX-512 there must be eight."""
    if AVX512:
        lanes = numbers.type.count
        mask = builder.bitcast(
            builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(cgutils.bool_t, lanes)
        )
        name = f"llvm.experimental.vector.compress.v{lanes}i32"
        # The other lanes must be defined too: a gather may read them as row indices.
        return call_llvm(builder, name, numbers.type, numbers, mask, numbers.type(None))
    orders = (sorted(range(8), key=lambda lane: ~bits >> lane & 1) for bits in range(256))
    table = cgutils.make_bytearray(b"".join(map(bytes, orders)))
    start = cgutils.global_constant(builder, builder.module.get_unique_name("orders"), table)
    orders_type = ir.VectorType(ir.IntType(8), 8).as_pointer()
    order = builder.load(builder.gep(builder.bitcast(start, orders_type), [bits]), align=1)
    return _emit_permutation(builder, numbers, builder.zext(order, numbers.type))


@define_intrinsic
def compress_store(array: Array, index: Type, vector: VectorType, bits: Type) -> Definition:
    """Store the int32 lanes that `bits` selects at `index`, and return the index after them.

    It may overwrite as many elements as the vector has lanes: 8, or `COMPRESSED_LANES`.
    """
    assert array.dtype == vector.dtype == types.int32 and bits == types.int64

    def emit_ir(
        context: Context, builder: IRBuilder, data: Value, end: Value, numbers: Value, mask: Value
    ) -> Value:
        end = context.cast(builder, end, index, types.int64)
        address = emit_address(context, builder, (array, types.int64), (data, end), vector.lanes)
        address = builder.bitcast(address, numbers.type.as_pointer())
        builder.store(_emit_compression(builder, numbers, mask), address, align=1)
        return builder.add(end, builder.ctpop(mask))

    return types.int64, emit_ir


def _define_shuffle(get_lanes: Callable[[int], Iterable[int]]) -> Intrinsic:
    """Define an intrinsic that selects lanes from the concatenation of two vectors."""

    def define_types(first: VectorType, second: VectorType) -> Definition:
        indices = list(get_lanes(first.lanes))
        result = VectorType(first.dtype, len(indices))
        return result, lambda context, builder, *args: emit_shuffle(builder, *args[:2], indices)  # type: ignore[call-arg]

    return define_intrinsic(define_types)


def _define_interleaving(first_lane: int, step: int) -> Intrinsic:
    return _define_shuffle(
        lambda n: (lane + side for lane in range(first_lane, n, step) for side in (0, n))
    )


join_vectors = _define_shuffle(lambda n: range(2 * n))
interleave_vectors = _define_interleaving(0, 1)
interleave_even_lanes = _define_interleaving(0, 2)
interleave_odd_lanes = _define_interleaving(1, 2)


@define_intrinsic
def store_pairs(array: Array, index: Type, first: VectorType, second: VectorType) -> Definition:
    """Store `interleave_vectors(first, second)`, by pairs where shuffles across them are slow."""
    assert array.dtype == first.dtype == second.dtype

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        lanes = [lane + side for lane in range(first.lanes) for side in (0, first.lanes)]
        address = emit_address(context, builder, (array, index), args, len(lanes))
        size = len(lanes) if AVX512 else 2
        for start in range(0, len(lanes), size):
            part = emit_shuffle(builder, args[2], args[3], lanes[start : start + size])
            pointer = builder.bitcast(builder.gep(address, [I64(start)]), part.type.as_pointer())
            builder.store(part, pointer, align=1)

    return types.none, emit_ir


@define_intrinsic
def compute_prefix_sums(vector: VectorType, before: VectorType, group: Type) -> Definition:
    """Return `before` plus the prefix sums of `vector`, and the `before` of the next vector.

    With `group=2`, even and odd lanes are summed separately.
    """
    lanes, size = vector.lanes, group.literal_value

    def emit_ir(
        context: Context, builder: IRBuilder, value: Value, carry: Value, _: Value
    ) -> Value:
        for step in (size << power for power in range((lanes // size).bit_length() - 1)):
            sources = range(lanes - step, 2 * lanes - step)
            value = builder.add(value, emit_shuffle(builder, value.type(None), value, sources))
        last = emit_shuffle(builder, value, value, [*range(lanes - size, lanes)] * (lanes // size))
        return cgutils.pack_array(builder, [builder.add(value, carry), builder.add(last, carry)])

    return types.UniTuple(vector, 2), emit_ir


@define_intrinsic
def read_strided(address: Type, stride: Type, dtype: Type, lanes: Type) -> Definition:
    """Load `lanes` values that are `stride` bytes apart, without bounds checks."""
    vector = VectorType(dtype.instance_type, lanes.literal_value)

    def emit_ir(
        context: Context, builder: IRBuilder, location: Value, step: Value, *_: Value
    ) -> Value:
        result = context.get_value_type(vector)(None)
        for lane in range(vector.lanes):
            lane_address = builder.add(location, builder.mul(step, I64(lane)))
            number = builder.load(
                builder.inttoptr(lane_address, result.type.element.as_pointer()), align=1
            )
            result = builder.insert_element(result, number, I32(lane))
        return result

    return vector, emit_ir


@define_intrinsic
def read_vector(address: Type, dtype: Type, lanes: Type) -> Definition:
    """Load adjacent values from a raw address, without bounds checks."""
    vector = VectorType(dtype.instance_type, getattr(lanes, "lanes", None) or lanes.literal_value)

    def emit_ir(context: Context, builder: IRBuilder, location: Value, *_: Value) -> Value:
        pointer = builder.inttoptr(location, context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=1)

    return vector, emit_ir


@define_intrinsic
def pack_mask(mask: VectorType) -> Definition:
    """Convert a mask of up to 64 lanes to an integer, with lane 0 in the lowest bit."""
    return types.int64, lambda _, builder, lanes: builder.zext(
        builder.bitcast(lanes, ir.IntType(mask.lanes)), I64
    )
