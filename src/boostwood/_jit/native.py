"""Low-level intrinsics for kernels: atomics, memory blocks, indirect calls, locks and signals."""

import os
import platform

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import callconv, cgutils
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
    get_item_size,
)
from boostwood._jit.struct import Span

_RAISED_BY_PYTHON = 1  # an exception raised by a kernel is identified by its address

CACHE_LINE_BYTES = 64


@define_intrinsic
def atomic_load(array: Array, index: Type) -> Definition:
    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        return builder.load_atomic(
            emit_address(context, builder, (array, index), args), "seq_cst", 8
        )

    return types.int64, emit_ir


@define_intrinsic
def atomic_store(array: Array, index: Type, value: Type) -> Definition:
    """Store `value` with release ordering."""

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        builder.store_atomic(
            args[2], emit_address(context, builder, (array, index), args), "release", 8
        )

    return types.none, emit_ir


@define_intrinsic
def atomic_swap(array: Array, index: Type, value: Type) -> Definition:
    """Store `value`, and return the previous one."""

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        address = emit_address(context, builder, (array, index), args)
        return builder.atomic_rmw("xchg", address, args[2], "seq_cst")

    return types.int64, emit_ir


@define_intrinsic
def compare_and_swap(array: Array, index: Type, expected: Type, value: Type) -> Definition:
    """Store `value` if the element equals `expected`, and return whether it did."""

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        address = emit_address(context, builder, (array, index), args)
        return builder.extract_value(builder.cmpxchg(address, args[2], args[3], "seq_cst"), 1)

    return types.boolean, emit_ir


@define_intrinsic
def prevent_vectorization() -> Definition:
    """Stop LLVM from vectorizing a loop with gather instructions, which are slower than loads."""
    return types.none, lambda _, builder: builder.fence("seq_cst", "singlethread")


def _emit_byte_count(
    context: Context, builder: IRBuilder, array: Array, kind: Type, length: Value
) -> Value:
    itemsize = get_item_size(array.dtype)
    return builder.mul(context.cast(builder, length, kind, types.int64), I64(itemsize))


@define_intrinsic
def clear_range(array: Array, index: Type, length: Type) -> Definition:
    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        address = emit_address(context, builder, (array, index), args, length=0)
        cgutils.memset(
            builder, address, _emit_byte_count(context, builder, array, length, args[2]), 0
        )

    return types.none, emit_ir


@define_intrinsic
def copy_range(
    target: Array, target_index: Type, source: Array, start: Type, length: Type
) -> Definition:
    assert target.dtype == source.dtype

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        destination = emit_address(context, builder, (target, target_index), args, length=0)
        origin = emit_address(context, builder, (source, start), args[2:], length=0)
        size = _emit_byte_count(context, builder, target, length, args[4])
        cgutils.raw_memcpy(builder, destination, origin, size, 1)

    return types.none, emit_ir


@define_intrinsic
def copy_from_address(target: Array, target_index: Type, address: Type, length: Type) -> Definition:
    """Copy `length` elements from a raw address, without bounds checks."""

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        destination = emit_address(context, builder, (target, target_index), args, length=0)
        origin = builder.inttoptr(args[2], destination.type)
        size = _emit_byte_count(context, builder, target, length, args[3])
        cgutils.raw_memcpy(builder, destination, origin, size, 1)

    return types.none, emit_ir


@define_intrinsic
def read_address(address: Type, dtype: Type) -> Definition:
    """Load a `dtype` from a raw address, without bounds checks."""

    def emit_ir(context: Context, builder: IRBuilder, location: Value, _: Value) -> Value:
        pointer = context.get_value_type(dtype.instance_type).as_pointer()
        return builder.load(builder.inttoptr(location, pointer), align=1)

    return dtype.instance_type, emit_ir


@define_intrinsic
def prefetch_address(address: Type) -> Definition:
    """Prefetch any address: a prefetch never faults."""

    def emit_ir(context: Context, builder: IRBuilder, location: Value) -> None:
        pointer = builder.inttoptr(location, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    return types.none, emit_ir


@define_intrinsic
def get_address(struct: Type) -> Definition:
    return types.int64, lambda context, builder, pointer: builder.ptrtoint(pointer, I64)


def _emit_call(context: Context, builder: IRBuilder, code: Value, *args: Value) -> Value:
    function_type = context.call_conv.get_function_type(types.none, [types.int64, types.int64])
    function = builder.inttoptr(code, function_type.as_pointer())
    slots = [cgutils.alloca_once(builder, arg.pointee) for arg in function_type.args[:2]]
    status = builder.call(function, [*slots, *args])
    return context.call_conv._get_return_status(builder, status, builder.load(slots[1]))


@define_intrinsic
def call_address(function: Type, state: Type, number: Type) -> Definition:
    """Call the compiled `function(state, number)`, given the addresses of the first two."""

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        status = _emit_call(context, builder, *args)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)

    return types.none, emit_ir


@define_intrinsic
def try_call_address(step: Type, state: Type, rank: Type) -> Definition:
    """Like `call_address`, but return the exception for `reraise_exception`, or 0."""

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        status = _emit_call(context, builder, *args)
        constant = builder.ptrtoint(status.excinfoptr, I64)
        exception = builder.select(status.is_python_exc, I64(_RAISED_BY_PYTHON), constant)
        return builder.select(status.is_error, exception, I64(0))

    return types.int64, emit_ir


@define_intrinsic
def reraise_exception(exception: Type) -> Definition:
    """Raise what `try_call_address` returned, unless it is 0."""

    def emit_ir(context: Context, builder: IRBuilder, value: Value) -> None:
        by_python = builder.icmp_signed("==", value, I64(_RAISED_BY_PYTHON))
        code = builder.select(by_python, callconv.RETCODE_EXC, callconv.RETCODE_USEREXC)
        constant = builder.inttoptr(value, callconv.excinfo_ptr_t)
        with builder.if_then(cgutils.is_not_null(builder, value), likely=False):
            status = context.call_conv._get_return_status(builder, code, constant)
            context.call_conv.return_status_propagate(builder, status)

    return types.none, emit_ir


@define_intrinsic
def call_c_function(function: Type, number: Type) -> Definition:
    """Call a C function from int64 to int64, such as a ctypes callback."""

    def emit_ir(context: Context, builder: IRBuilder, code: Value, value: Value) -> Value:
        pointer = builder.inttoptr(code, ir.FunctionType(I64, [I64]).as_pointer())
        return builder.call(pointer, [value])

    return types.int64, emit_ir


@define_intrinsic
def allocate_local(dtype: Type, length: Type) -> Definition:
    """Return an uninitialized stack array of constant length, valid until the function returns."""
    span = Span(dtype.dtype, 1)

    def emit_ir(context: Context, builder: IRBuilder, *_: Value) -> Value:
        item = context.get_data_type(span.dtype)
        data = cgutils.alloca_once(builder, item, size=length.literal_value)
        data.align = 64
        return emit_array(context, builder, span, data, [I64(length.literal_value)])

    return span, emit_ir


@define_intrinsic
def pause_spin() -> Definition:
    """Emit the processor's spin-loop hint, which takes tens of nanoseconds."""

    def emit_ir(_: Value, builder: IRBuilder) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif platform.machine().lower() in ("aarch64", "arm64"):
            call_llvm(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))

    return types.none, emit_ir


@define_intrinsic
def yield_processor() -> Definition:
    """Let the operating system run another thread on this core."""
    name = "SwitchToThread" if os.name == "nt" else "sched_yield"
    return types.int32, lambda _, builder: call_llvm(builder, name, I32)


# CPython's locks work without the GIL and on every platform, unlike futexes.


@define_intrinsic
def create_lock() -> Definition:
    return types.int64, lambda _, builder: call_llvm(builder, "PyThread_allocate_lock", I64)


@define_intrinsic
def free_lock(lock: Type) -> Definition:
    return types.none, lambda _, builder, handle: call_llvm(
        builder, "PyThread_free_lock", ir.VoidType(), handle
    )


@define_intrinsic
def acquire_lock(lock: Type, microseconds: Type) -> Definition:
    """Acquire a lock with a timeout, or without one if `microseconds` is -1."""
    return types.int32, lambda _, builder, *args: call_llvm(
        builder, "PyThread_acquire_lock_timed", I32, *args, I32(0)
    )


@define_intrinsic
def release_lock(lock: Type) -> Definition:
    return types.none, lambda _, builder, handle: call_llvm(
        builder, "PyThread_release_lock", ir.VoidType(), handle
    )


@define_intrinsic
def check_signals() -> Definition:
    """Run Python's signal handlers, and raise what they raise, such as KeyboardInterrupt."""

    def emit_ir(context: Context, builder: IRBuilder) -> None:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        failed = cgutils.is_not_null(builder, call_llvm(builder, "PyErr_CheckSignals", I32))
        python.gil_release(gil)
        with builder.if_then(failed, likely=False):
            context.call_conv.return_exc(builder)

    return types.none, emit_ir
