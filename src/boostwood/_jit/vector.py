"""SIMD vectors for kernels, in portable LLVM IR that each processor runs at its own width.

A vector has a constant number of lanes of one type. Operators work lane by lane, and broadcast a
scalar operand. A `lanes` argument is a constant, or a vector whose lane count is used. Array
indices are flat: they count elements in memory order, whatever the shape. The basic operations have
the names that NumPy or LLVM give them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.types import Array, Type
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from boostwood._jit.codegen import (
    I32,
    I64,
    Context,
    Definition,
    Intrinsic,
    call_llvm,
    define_intrinsic,
    emit_address,
    emit_array,
    emit_shuffle,
    split_vector,
)

Vector = Any  # in a kernel, a value of `VectorType`, which mypy cannot model

# Some operations emit different IR for each instruction set, with identical results.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
AVX2, AVX512 = "+avx2" in _FEATURES, "+avx512vl" in _FEATURES
WORD_LANES = 8 if AVX512 else 4  # of 64 bits in a register; a mask over more must be repacked


class VectorType(types.Type):
    def __init__(self, dtype: Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _broadcast_value(
    context: Context, builder: IRBuilder, value: Value, kind: Type, vector: VectorType
) -> Value:
    if isinstance(kind, VectorType):
        return value
    lane = context.cast(builder, value, kind, vector.dtype)
    one = builder.insert_element(ir.VectorType(lane.type, 1)(None), lane, I32(0))
    return emit_shuffle(builder, one, one, [0] * vector.lanes)


def _broadcast_operands(
    context: Context,
    builder: IRBuilder,
    kinds: Sequence[Type],
    values: Sequence[Value],
    vector: VectorType,
) -> list[Value]:
    return [
        _broadcast_value(context, builder, v, k, vector) for k, v in zip(kinds, values, strict=True)
    ]


def _get_common_type(*kinds: Type) -> Type:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _define_operator(
    function: object, emit_ir: Callable[..., Value], is_comparison: bool = False
) -> None:
    @type_callable(function)
    def create_typer(context: object) -> Callable[[Type, Type], Type]:
        def resolve_type(left: Type, right: Type) -> Type:
            vector = _get_common_type(left, right)
            return VectorType(types.boolean, vector.lanes) if vector and is_comparison else vector

        return resolve_type

    def lower_call(
        context: Context, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> Value:
        vector = _get_common_type(*signature.args)
        return emit_ir(
            builder,
            vector.dtype,
            *_broadcast_operands(context, builder, signature.args, args, vector),
        )

    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *pair)(lower_call)


def _create_arithmetic(on_floats: str, on_signed: str, on_unsigned: str) -> Callable[..., Value]:
    def emit_ir(builder: IRBuilder, dtype: Type, left: Value, right: Value) -> Value:
        on_integers = on_signed if getattr(dtype, "signed", False) else on_unsigned
        return getattr(builder, on_floats if dtype in types.real_domain else on_integers)(
            left, right
        )

    return emit_ir


def _create_comparison(symbol: str) -> Callable[..., Value]:
    def emit_ir(builder: IRBuilder, dtype: Type, left: Value, right: Value) -> Value:
        if dtype in types.real_domain:
            return builder.fcmp_ordered(symbol, left, right)  # false where either is NaN
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)

    return emit_ir


def _create_selection(symbol: str) -> Callable[..., Value]:
    def emit_ir(builder: IRBuilder, dtype: Type, left: Value, right: Value) -> Value:
        return builder.select(_create_comparison(symbol)(builder, dtype, left, right), left, right)

    return emit_ir


def minimum(left: Vector, right: Vector) -> Vector:
    """Return the lane-wise minimum, or `right` where either is NaN."""


def maximum(left: Vector, right: Vector) -> Vector:
    """Return the lane-wise maximum, or `right` where either is NaN."""


for _name, _instructions in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "", ""),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
}.items():
    _define_operator(getattr(operator, f"__{_name}__"), _create_arithmetic(*_instructions))
    _define_operator(getattr(operator, f"__i{_name}__"), _create_arithmetic(*_instructions))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _create_comparison(_symbol), is_comparison=True)
_define_operator(minimum, _create_selection("<"))
_define_operator(maximum, _create_selection(">"))


def count_lanes(lanes: Type) -> int:
    return lanes.lanes if isinstance(lanes, VectorType) else lanes.literal_value


@define_intrinsic
def load(array: Array, index: Type, lanes: Type) -> Definition:
    vector = VectorType(array.dtype, count_lanes(lanes))

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        address = emit_address(context, builder, (array, index), args, vector.lanes)
        pointer = builder.bitcast(address, context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=1)

    return vector, emit_ir


@define_intrinsic
def store(array: Array, index: Type, vector: VectorType) -> Definition:
    assert array.dtype == vector.dtype

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        address = emit_address(context, builder, (array, index), args, vector.lanes)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.none, emit_ir


@define_intrinsic
def slice_from(array: Array, index: Type) -> Definition:
    """Return `array.ravel()[index:]`, without clipping `index`."""
    flat = array.copy(ndim=1)

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        source = context.make_array(array)(context, builder, args[0])
        length = builder.sub(source.nitems, context.cast(builder, args[1], index, types.int64))
        data = emit_address(context, builder, (array, index), args, length=0)
        return emit_array(context, builder, flat, data, [length])

    return flat, emit_ir


@define_intrinsic
def prefetch(array: Array, index: Type) -> Definition:
    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> None:
        address = emit_address(context, builder, (array, index), args, length=0)
        address = builder.bitcast(address, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.none, emit_ir


@define_intrinsic
def splat(value: Type, lanes: Type) -> Definition:
    """Return `value` in every lane."""
    vector = VectorType(types.unliteral(value), count_lanes(lanes))
    return vector, lambda context, builder, lane, _: _broadcast_value(
        context, builder, lane, value, vector
    )


@define_intrinsic
def iota(dtype: Type, lanes: Type) -> Definition:
    """Return the lane indices 0, 1, 2, ..."""
    vector = VectorType(dtype.instance_type, count_lanes(lanes))
    return vector, lambda context, *_: context.get_value_type(vector)(list(range(vector.lanes)))


@define_intrinsic
def where(mask: VectorType, if_true: Type, if_false: Type) -> Definition:
    vector = _get_common_type(if_true, if_false) or VectorType(types.unliteral(if_true), mask.lanes)

    def emit_ir(context: Context, builder: IRBuilder, condition: Value, *args: Value) -> Value:
        return builder.select(
            condition, *_broadcast_operands(context, builder, (if_true, if_false), args, vector)
        )

    return vector, emit_ir


@define_intrinsic
def multiply_add(x: Type, y: Type, z: Type) -> Definition:
    """Return `x * y + z` modulo 2**64, for int64 scalars or vectors.

    Numba's scalar operators leave signed overflow undefined, and LLVM then folds hashes away.
    """
    vector = _get_common_type(x, y, z)

    def emit_ir(context: Context, builder: IRBuilder, *args: Value) -> Value:
        operands = (
            _broadcast_operands(context, builder, (x, y, z), args, vector) if vector else args
        )
        return builder.add(builder.mul(operands[0], operands[1]), operands[2])

    return vector or types.int64, emit_ir


def _convert_by_halves(builder: IRBuilder, source: Value) -> Value:
    """Convert int64 to float64, which AVX2 lacks, by writing each half into a mantissa."""
    lanes = source.type.count
    floats = ir.VectorType(ir.DoubleType(), lanes)

    def fill_lanes(number: int) -> Value:
        return source.type([number] * lanes)

    low = builder.or_(builder.and_(source, fill_lanes(0xFFFFFFFF)), fill_lanes(0x4330000000000000))
    high = builder.xor(builder.lshr(source, fill_lanes(32)), fill_lanes(0x4530000080000000))
    high = builder.fsub(
        builder.bitcast(high, floats), floats([2.0**84 + 2.0**63 + 2.0**52] * lanes)
    )
    return builder.fadd(high, builder.bitcast(low, floats))


def _truncate_by_halves(builder: IRBuilder, source: Value) -> Value:
    """Convert float64 to int64, which AVX2 lacks, by rounding each half into a mantissa."""
    lanes = source.type.count
    integers = ir.VectorType(I64, lanes)
    high_rounder, low_rounder = (source.type([1.5 * 2.0**power] * lanes) for power in (84, 52))
    whole = call_llvm(builder, f"llvm.trunc.v{lanes}f64", source.type, source)
    high = builder.fadd(whole, high_rounder)
    low = builder.fadd(builder.fsub(whole, builder.fsub(high, high_rounder)), low_rounder)
    low = builder.sub(builder.bitcast(low, integers), builder.bitcast(low_rounder, integers))
    return builder.add(builder.shl(builder.bitcast(high, integers), integers([32] * lanes)), low)


@define_intrinsic
def convert(vector: VectorType, dtype: Type) -> Definition:
    """Convert the lanes like `astype`, which truncates floats to integers."""
    source, target = vector.dtype, dtype.instance_type
    result = VectorType(target, vector.lanes)
    if (
        {source, target} == {types.int64, types.float64}
        and AVX2
        and not AVX512
        and vector.lanes > 1
    ):
        emit_ir = _convert_by_halves if source == types.int64 else _truncate_by_halves
        return result, lambda context, builder, value, _: emit_ir(builder, value)
    if source in types.real_domain:
        resize = "fpext" if source.bitwidth < target.bitwidth else "fptrunc"
        name = resize if target in types.real_domain else "fptosi"
    elif target in types.real_domain:
        name = "sitofp"
    elif source == types.boolean or source.bitwidth < target.bitwidth:
        name = "sext" if getattr(source, "signed", False) else "zext"
    else:
        name = "trunc"
    return result, lambda context, builder, value, _: getattr(builder, name)(
        value, context.get_value_type(result)
    )


@define_intrinsic
def reinterpret(vector: VectorType, dtype: Type) -> Definition:
    """Reinterpret the bits like `view`."""
    target = dtype.instance_type
    result = VectorType(target, vector.lanes * vector.dtype.bitwidth // target.bitwidth)
    return result, lambda context, builder, value, _: builder.bitcast(
        value, context.get_value_type(result)
    )


def _define_reduction(combine: Callable[..., Value]) -> Intrinsic:
    """Define a pairwise reduction, whose order is the same on every processor."""

    def define_types(vector: VectorType) -> Definition:
        def emit_ir(context: Context, builder: IRBuilder, value: Value) -> Value:
            while value.type.count > 1:
                value = combine(builder, vector.dtype, *split_vector(builder, value))
            return builder.extract_element(value, I32(0))

        return vector.dtype, emit_ir

    return define_intrinsic(define_types)


reduce_sum = _define_reduction(_create_arithmetic("fadd", "add", "add"))
reduce_max = _define_reduction(_create_selection(">"))
reduce_min = _define_reduction(_create_selection("<"))


@define_intrinsic
def count_set_bits(bits: Type) -> Definition:
    """Count the set bits of an integer, or the true lanes of a mask."""

    def emit_ir(context: Context, builder: IRBuilder, value: Value) -> Value:
        if isinstance(bits, VectorType):
            value = builder.zext(builder.bitcast(value, ir.IntType(bits.lanes)), I64)
        return builder.ctpop(value)

    return types.int64, emit_ir
