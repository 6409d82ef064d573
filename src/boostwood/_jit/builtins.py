"""The `range`, `min` and `max` of kernels, which emit a fraction of the IR of Numba's own."""

import operator
from collections.abc import Callable, Sequence

from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.types import Type
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, make_attribute_wrapper, models, register_model

from boostwood._jit.codegen import I64, Context


class _IteratorType(types.SimpleIteratorType):
    pass


class _RangeType(types.SimpleIterableType):
    pass


_RANGE = _RangeType("kernel_range", _IteratorType("kernel_range_iterator", types.int64))


@register_model(_RangeType)
@register_model(_IteratorType)
class _RangeModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: Type) -> None:
        start = types.int64 if kind == _RANGE else types.CPointer(types.int64)
        members = [("start", start), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, kind, members)


make_attribute_wrapper(_RangeType, "start", "start")
make_attribute_wrapper(_RangeType, "stop", "stop")


def _define_builtin(
    emit_ir: Callable[..., Value], get_signature: Callable[[Sequence[Type], Context], Signature]
) -> Callable[..., Value]:
    """Make `emit_ir` callable in kernels, with any number of numbers."""

    class Template(AbstractTemplate):
        key = staticmethod(emit_ir)

        def generic(self, args: Sequence[Type], _: object) -> Signature:
            return get_signature(args, self.context)

    infer_global(emit_ir, types.Function(Template))
    lower_builtin(emit_ir, types.VarArg(types.Any))(emit_ir)
    return emit_ir


def _emit_range(context: Context, builder: IRBuilder, _: Signature, args: Sequence[Value]) -> Value:
    bounds = [I64(0), *args] if len(args) == 1 else args
    return cgutils.make_anonymous_struct(builder, [*bounds, I64(1)][:3])


def _get_range_signature(args: Sequence[Type], _: Context) -> Signature:
    is_valid = 1 <= len(args) <= 3 and all(
        isinstance(x, types.Integer | types.Boolean) for x in args
    )
    return _RANGE(*[types.int64] * len(args)) if is_valid else None


@lower_builtin("getiter", _RangeType)
def _emit_iterator(
    context: Context, builder: IRBuilder, _: Signature, args: Sequence[Value]
) -> Value:
    start, stop, step = (builder.extract_value(args[0], field) for field in range(3))
    index = cgutils.alloca_once_value(builder, start)
    return cgutils.make_anonymous_struct(builder, [index, stop, step])


@lower_builtin("iternext", _IteratorType)
def _emit_next(context: Context, builder: IRBuilder, _: Signature, args: Sequence[Value]) -> Value:
    """Compare the index with `stop`. Numba would count the steps, which takes a division."""
    pointer, stop, step = (builder.extract_value(args[0], field) for field in range(3))
    index = builder.load(pointer)
    builder.store(builder.add(index, step, flags=["nsw"]), pointer)
    is_valid = builder.select(
        builder.icmp_signed(">", step, I64(0)),
        builder.icmp_signed("<", index, stop),
        builder.icmp_signed(">", index, stop),
    )
    return cgutils.make_anonymous_struct(builder, [index, is_valid])


def _define_extremum(comparison: Callable[..., bool]) -> Callable[..., Value]:
    """As in Python, a later number replaces the result only if `comparison` holds."""

    def emit_ir(
        context: Context, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> Value:
        compare = context.get_function(comparison, types.boolean(*signature.args[:2]))
        result = args[0]
        for value in args[1:]:
            result = builder.select(compare(builder, (value, result)), value, result)
        return result

    def get_signature(args: Sequence[Type], context: Context) -> Signature:
        kind = context.unify_types(*map(types.unliteral, args))
        return kind(*[kind] * len(args)) if isinstance(kind, types.Number) else None

    return _define_builtin(emit_ir, get_signature)


REPLACEMENTS = {
    "range": _define_builtin(_emit_range, _get_range_signature),
    "min": _define_extremum(operator.lt),
    "max": _define_extremum(operator.gt),
}
