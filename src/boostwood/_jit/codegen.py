"""Defining Numba intrinsics, and emitting the LLVM IR that several of them share."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.types import Array, Type
from numba.core.typing import Signature
from numba.extending import intrinsic

I32, I64 = ir.IntType(32), ir.IntType(64)

type Context = BaseContext
type Definition = tuple[Type, Callable[..., Value | None]]
"""An intrinsic's result type, and `emit(context, builder, *arguments)`, which generates its IR."""

type Intrinsic = Callable[..., Any]
"""Callable only in kernels. Numba derives the result type from the argument types."""


def define_intrinsic(define: Callable[..., Definition]) -> Intrinsic:
    """Create an intrinsic from a function of the Numba types of its arguments."""

    def resolve_types(typing_context: object, *argument_types: Type) -> Definition:
        result_type, emit = define(*argument_types)

        def lower_call(context: Context, builder: IRBuilder, _: Signature, args: Value) -> Value:
            value = emit(context, builder, *args)
            return context.get_dummy_value() if result_type == types.none else value

        return result_type(*argument_types), lower_call

    context = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([context, *inspect.signature(define).parameters.values()])
    resolve_types.__name__, resolve_types.__doc__ = define.__name__, define.__doc__
    resolve_types.__signature__ = signature  # type: ignore[attr-defined]
    return intrinsic(prefer_literal=True)(resolve_types)


def call_llvm(builder: IRBuilder, name: str, result_type: ir.Type, *args: Value) -> Value:
    """Emit a call of an LLVM intrinsic or an external function."""
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@functools.cache
def get_item_size(dtype: Type) -> int:
    """Return the bytes of an array element. LLVM parses a module to answer each time."""
    context = cpu_target.target_context
    return int(context.get_abi_sizeof(context.get_data_type(dtype)))


def emit_shuffle(builder: IRBuilder, first: Value, second: Value, lanes: Iterable[int]) -> Value:
    indices = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(indices))(indices))


def split_vector(builder: IRBuilder, vector: Value) -> list[Value]:
    half = vector.type.count // 2
    return [emit_shuffle(builder, vector, vector, range(i, i + half)) for i in (0, half)]


def emit_address(
    context: Context, builder: IRBuilder, kinds: Sequence[Type], args: Value, length: int = 1
) -> Value:
    """Emit the address of `array[index]`, where `kinds` and `args` start with those two.

    With bounds checks on, `length` elements from there must be within the array.
    """
    model = context.data_model_manager[kinds[0]]
    index = context.cast(builder, args[1], kinds[1], types.int64)
    if context.enable_boundscheck and length:
        for position in (index, builder.add(index, I64(length - 1))):
            cgutils.do_boundscheck(
                context, builder, position, model.get(builder, args[0], "nitems"), 0
            )
    return builder.gep(model.get(builder, args[0], "data"), [index], inbounds=True)


def emit_array(
    context: Context, builder: IRBuilder, kind: Array, data: Value, shape: Sequence[Value]
) -> Value:
    """Emit a C-contiguous array at the pointer `data`, without an owner."""
    strides, size = [I64(get_item_size(kind.dtype))], shape[0]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
        size = builder.mul(size, extent, flags=["nsw"])
    model, array = context.data_model_manager[kind], context.get_constant_null(kind)
    fields = {
        "nitems": size,
        "itemsize": strides[-1],
        "data": builder.bitcast(data, context.get_data_type(kind.dtype).as_pointer()),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    for name, value in fields.items():  # `make_array` would go through the stack: twice the IR
        array = model.set(builder, array, value, name)
    return array
