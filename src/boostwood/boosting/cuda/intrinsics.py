"""The intrinsics of GPU kernels: thread indices, barriers, shuffles and atomics.

Each `cuda_*` function is a declaration. `compiler.py` defines it for the GPU, and the simulator in
the tests defines it for the CPU.
"""

from collections.abc import Callable, Sequence

import numpy as np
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
    call_llvm,
    define_intrinsic,
    emit_address,
    emit_array,
)
from boostwood._jit.decorators import inline
from boostwood._jit.struct import Span
from boostwood._jit.vector import VectorType

WARP_SIZE = 32


def _declare_index(name: str) -> Callable[[], int]:
    def define_types() -> Definition:
        return types.int64, lambda _, builder: builder.zext(call_llvm(builder, name, I32), I64)

    return define_intrinsic(define_types)


def _declare_barrier(name: str) -> Callable[[], None]:
    def define_types() -> Definition:
        return types.none, lambda _, builder: call_llvm(builder, name, ir.VoidType())

    return define_intrinsic(define_types)


get_thread_index = _declare_index("cuda_thread_index")  # within the block
get_block_index = _declare_index("cuda_block_index")
get_block_size = _declare_index("cuda_block_size")
get_block_count = _declare_index("cuda_block_count")

# Every thread of the warp, block or grid must reach its barrier.
sync_warp = _declare_barrier("cuda_sync_warp")
sync_block = _declare_barrier("cuda_sync_block")
sync_grid = _declare_barrier("cuda_sync_grid")


@inline
def get_lane_index() -> int:
    return get_thread_index() & (WARP_SIZE - 1)


@inline
def get_grid_index() -> int:
    """Return the thread's index among all threads. Consecutive warps are in different blocks, so
    that a loop over few items still uses every multiprocessor."""
    warp_index = (get_thread_index() >> 5) * get_block_count() + get_block_index()
    return warp_index * WARP_SIZE + get_lane_index()


@inline
def get_grid_size() -> int:
    return get_block_count() * get_block_size()


@define_intrinsic
def read_lane(value: Type, lane: Type) -> Definition:
    """Return the 64-bit `value` of thread `lane` of the warp. All its threads must call this."""

    def emit_ir(context: Context, builder: IRBuilder, number: Value, source: Value) -> Value:
        bits, source = builder.bitcast(number, I64), builder.trunc(source, I32)
        return builder.bitcast(call_llvm(builder, "cuda_shuffle", I64, bits, source), number.type)

    return types.unliteral(value), emit_ir


@inline
def scan_warp(value: int) -> int:
    """Return the sum of `value` over this thread and the lower threads of the warp."""
    lane = get_lane_index()
    for step in range(5):
        lower = read_lane(value, lane - (1 << step))
        value += lower if lane >= 1 << step else 0
    return value


@inline
def sum_warp(value: int) -> int:
    for step in range(5):
        value += read_lane(value, get_lane_index() ^ (1 << step))
    return value


@inline
def max_warp(value: int) -> int:
    for step in range(5):
        value = max(value, read_lane(value, get_lane_index() ^ (1 << step)))
    return value


@inline
def argmax_warp(gain: float, index: int) -> int:
    """Return the `index` of the warp's greatest `gain`. Ties go to the least `index`."""
    for step in range(5):
        other_lane = get_lane_index() ^ (1 << step)
        other_gain, other_index = read_lane(gain, other_lane), read_lane(index, other_lane)
        if other_gain > gain or (other_gain == gain and other_index < index):
            gain, index = other_gain, other_index
    return index


@define_intrinsic
def get_shared_array(dtype: Type, byte_offset: Type, length: Type) -> Definition:
    """Return a view of the block's shared memory."""
    span = Span(dtype.dtype, 1)

    def emit_ir(
        context: Context, builder: IRBuilder, _: Value, offset: Value, size: Value
    ) -> Value:
        memory = call_llvm(builder, "cuda_shared_memory", cgutils.voidptr_t, offset)
        return emit_array(context, builder, span, memory, [size])

    return span, emit_ir


@define_intrinsic
def view_as_row(array: Array) -> Definition:
    """Return `array[None]`."""
    span = Span(array.dtype, 2)

    def emit_ir(context: Context, builder: IRBuilder, value: Value) -> Value:
        vector = context.make_array(array)(context, builder, value)
        return emit_array(context, builder, span, vector.data, [I64(1), vector.nitems])

    return span, emit_ir


def _declare_atomic(instruction: str) -> Callable[[np.ndarray, int, int | np.integer], int]:
    """The operation takes a flat index, and returns the element's previous value."""

    def define_types(array: Array, index: Type, value: Type) -> Definition:
        def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
            address = emit_address(context, builder, (array, index), args)
            operand = context.cast(builder, args[2], value, array.dtype)
            return builder.atomic_rmw(instruction, address, operand, "monotonic")

        return array.dtype, emit_ir

    return define_intrinsic(define_types)


atomic_add = _declare_atomic("add")
atomic_max = _declare_atomic("max")


@define_intrinsic
def get_element(vector: VectorType, index: Type) -> Definition:
    return vector.dtype, lambda _, builder, value, lane: builder.extract_element(value, lane)


def _emit_by_element(
    context: Context,
    builder: IRBuilder,
    kinds: Sequence[Type],
    args: Sequence[Value],
    access: Callable[[Value, Value], Value],
) -> Value:
    """Emit `access(address, lane)` for each lane that the mask selects; the others give 0.

    `kinds` and `args` start with the array, the vector of flat indices and the mask.
    """
    item = context.get_value_type(kinds[0].dtype)
    result = ir.VectorType(item, kinds[1].lanes)(None)
    for lane in map(I32, range(kinds[1].lanes)):
        slot = cgutils.alloca_once_value(builder, item(0))
        with builder.if_then(builder.extract_element(args[2], lane)):
            index = builder.extract_element(args[1], lane)
            address = emit_address(context, builder, (kinds[0], kinds[1].dtype), (args[0], index))
            builder.store(access(address, lane), slot)
        result = builder.insert_element(result, builder.load(slot), lane)
    return result


@define_intrinsic
def gather_elements(array: Array, indices: VectorType, mask: VectorType) -> Definition:
    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        return _emit_by_element(
            context, builder, (array, indices), args, lambda address, _: builder.load(address)
        )

    return VectorType(array.dtype, indices.lanes), emit_ir


@define_intrinsic
def scatter_elements(
    array: Array, indices: VectorType, mask: VectorType, values: VectorType
) -> Definition:
    assert array.dtype == values.dtype

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        def store_element(address: Value, lane: Value) -> Value:
            builder.store(value := builder.extract_element(args[3], lane), address)
            return value

        _emit_by_element(context, builder, (array, indices), args, store_element)

    return types.none, emit_ir


@define_intrinsic
def atomic_add_elements(
    array: Array, indices: VectorType, mask: VectorType, values: VectorType
) -> Definition:
    """Return the previous values."""
    assert array.dtype == values.dtype

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        def add_element(address: Value, lane: Value) -> Value:
            value = builder.extract_element(args[3], lane)
            return builder.atomic_rmw("add", address, value, "monotonic")

        return _emit_by_element(context, builder, (array, indices), args, add_element)

    return values, emit_ir
