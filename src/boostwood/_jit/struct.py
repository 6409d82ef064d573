"""Structs: named arrays and scalars that are passed to a kernel as one pointer.

    class Counter(Struct):
        total: int
        counts: Int64s

Kernels and Python read and write `counter.total` and index `counter.counts`. Only Python may
replace an array. A tuple of arrays would be copied at every call, and multiply compile time. In a
kernel, a struct's arrays do not accept negative indices, which saves a test at each access.
"""

import ctypes
import math
import operator
import typing
from collections.abc import Hashable, Sequence
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.pythonapi import _UnboxContext
from numba.core.types import Array, Type
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox
from numba.np import arrayobj, numpy_support
from numpy.typing import DTypeLike

from boostwood._jit.codegen import Context, emit_array

_WORD = ir.IntType(64)


class Span(types.Array):
    """A C-contiguous array whose indices are never negative."""

    def __init__(self, dtype: Type, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"span({dtype}, {ndim}d)")

    def copy(
        self, dtype: Type = None, ndim: int | None = None, layout: str | None = None, **flags: bool
    ) -> Array:
        if layout not in (None, "C") or flags.get("readonly"):
            return super().copy(dtype, ndim, layout, **flags)
        return Span(dtype or self.dtype, self.ndim if ndim is None else ndim)


def create_array_type(dtype: DTypeLike, ndim: int = 1) -> Span:
    """Return the annotation of a struct field that holds an array of `dtype`."""
    return Span(from_dtype(np.dtype(dtype)), ndim)


Bytes = Annotated[np.ndarray, create_array_type(np.uint8)]
Int32s = Annotated[np.ndarray, create_array_type(np.int32)]
Int64s = Annotated[np.ndarray, create_array_type(np.int64)]
Floats = Annotated[np.ndarray, create_array_type(np.float64)]
Bytes2D = Annotated[np.ndarray, create_array_type(np.uint8, 2)]
Int32s2D = Annotated[np.ndarray, create_array_type(np.int32, 2)]
Int64s2D = Annotated[np.ndarray, create_array_type(np.int64, 2)]
Floats2D = Annotated[np.ndarray, create_array_type(np.float64, 2)]


def allocate_aligned(
    shape: int | tuple[int, ...], dtype: DTypeLike = np.int64, is_zeroed: bool = True
) -> np.ndarray:
    """Return an array that starts on a cache line, so that aligned vectors never span two."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = (np.zeros if is_zeroed else np.empty)(size + 64, np.uint8)
    offset = -memory.ctypes.data % 64
    return memory[offset : offset + size].view(dtype).reshape(shape)


class StructType(types.Type):
    """A pointer to 64-bit words: one for a scalar or struct; an array's address and shape."""

    def __init__(self, name: str, members: tuple[tuple[str, Type], ...]) -> None:
        self.members = members
        self.fields: dict[str, tuple[int, Type]] = {}
        self.n_words = 0
        for field, kind in members:
            self.fields[field] = (self.n_words, kind)
            self.n_words += 1 + getattr(kind, "ndim", 0)
        super().__init__(name)

    @property
    def key(self) -> Hashable:
        return self.name, self.members


def _get_numba_type(annotation: Type) -> Type:
    if typing.get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    if typing.get_origin(annotation) is list:
        return Span(_get_numba_type(typing.get_args(annotation)[0]), 1)
    scalars = {int: types.int64, bool: types.int64, float: types.float64}
    return scalars.get(annotation) or annotation._numba_type_


def _create_scalar_property(word: int, view: str) -> property:
    def set_field(self: "Struct", value: float) -> None:
        getattr(self, view)[word] = value

    return property(lambda self: getattr(self, view)[word], set_field)


def _create_pointer_property(name: str, word: int, kind: Type) -> property:
    holds_structs = isinstance(getattr(kind, "dtype", None), StructType)
    is_array = isinstance(kind, Span) and not holds_structs
    dtype = numpy_support.as_dtype(kind.dtype) if is_array else np.dtype(np.int64)

    def set_field(self: "Struct", value: Value) -> None:
        self._references[name] = value
        if isinstance(kind, StructType):
            self._words[word] = value.address
            return
        if holds_structs:
            value = self._references[name, "addresses"] = np.array(
                [v.address for v in value], np.int64
            )
        if value.dtype != dtype or value.ndim != kind.ndim or not value.flags.c_contiguous:
            raise TypeError(f"{type(self).__name__}.{name} must be a contiguous {kind}")
        for offset, number in enumerate((value.ctypes.data, *value.shape)):
            self._words[word + offset] = number

    return property(lambda self: self._references[name], set_field)


@dataclass_transform(kw_only_default=True)
class Struct:
    """The base class of structs. An omitted field gets its default, zero or an empty array."""

    _numba_type_: ClassVar[StructType]
    _default_words: ClassVar[np.ndarray]

    def __init_subclass__(cls) -> None:
        members = tuple((name, _get_numba_type(hint)) for name, hint in cls.__annotations__.items())
        cls._numba_type_ = StructType(cls.__name__, members)
        # The padding prevents false sharing between the structs of different threads.
        cls._default_words = np.zeros(cls._numba_type_.n_words + 16, np.int64)
        for name, (word, kind) in cls._numba_type_.fields.items():
            if isinstance(kind, types.Number):
                view = "_floats" if kind == types.float64 else "_words"
                cls._default_words.view(kind.name)[8 + word] = vars(cls).get(name, 0)
                setattr(cls, name, _create_scalar_property(word, view))
            else:
                setattr(cls, name, _create_pointer_property(name, word, kind))

    def __init__(self, **fields: object) -> None:
        words = self._default_words.copy().data[8:-8].cast("B")
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(words))
        self._words, self._floats = words.cast("q"), words.cast("d")
        self._references: dict[object, object] = {}
        self._set_fields(fields)

    def _set_fields(self, fields: dict[str, object]) -> None:
        for name, value in fields.items():
            if name not in self._numba_type_.fields:
                raise TypeError(f"{type(self).__name__} has no field {name}")
            if value is not None:
                setattr(self, name, value)
            elif self._references.pop(name, None) is not None:
                word, kind = self._numba_type_.fields[name]
                self.get_words()[word : word + 1 + getattr(kind, "ndim", 0)] = 0

    @classmethod
    def create_partial(cls, **fields: object) -> Self:
        """Return a struct without the fields that its kernels do not read."""
        return cls(**fields)

    def replace(self, **fields: object) -> Self:
        """Return a shallow copy with `fields` replaced. None unsets an array or struct."""
        copy = type(self)()
        copy._words[:], copy._references = self._words, self._references.copy()
        copy._set_fields(fields)
        return copy

    def get_words(self) -> np.ndarray:
        """Return a view of the struct's memory."""
        return np.asarray(self._words)

    def __contains__(self, name: str) -> bool:
        """Return whether the array or struct field `name` has been set."""
        return name in self._references

    def keep_alive(self, owner: object) -> None:
        """Keep a reference to the owner of memory that the struct holds only by address."""
        self._references[id(owner)] = owner


UNSET: Any = None
"""The default of an array or struct that is empty, or filled in later."""

register_model(Span)(models.ArrayModel)


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, _WORD.as_pointer())


@unbox(StructType)
def _unbox_struct(struct_type: StructType, struct: Value, c: _UnboxContext) -> Value:
    address = c.pyapi.object_getattr_string(struct, "address")
    pointer = c.builder.inttoptr(c.pyapi.long_as_longlong(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Type | None:
        return struct_type.fields[name][1] if name in struct_type.fields else None


def _emit_field_pointer(builder: IRBuilder, struct: Value, word: int, value_type: ir.Type) -> Value:
    return builder.bitcast(builder.gep(struct, [_WORD(word)]), value_type.as_pointer())


@lower_getattr_generic(StructType)
def _read_field(
    context: Context, builder: IRBuilder, struct_type: StructType, struct: Value, name: str
) -> Value:
    word, kind = struct_type.fields[name]
    if isinstance(kind, types.Number):
        return builder.load(
            _emit_field_pointer(builder, struct, word, context.get_value_type(kind))
        )

    def load_invariant(offset: int, value_type: ir.Type) -> Value:
        """Load a word that kernels cannot change, so LLVM may keep it in a register."""
        value = builder.load(_emit_field_pointer(builder, struct, word + offset, value_type))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, StructType):
        return load_invariant(0, _WORD.as_pointer())
    shape = [load_invariant(1 + axis, _WORD) for axis in range(kind.ndim)]
    return emit_array(context, builder, kind, load_invariant(0, cgutils.voidptr_t), shape)


@lower_setattr_generic(StructType)
def _write_field(
    context: Context, builder: IRBuilder, signature: Signature, args: Sequence[Value], name: str
) -> None:
    word, kind = signature.args[0].fields[name]
    if not isinstance(kind, types.Number):
        raise TypeError(f"A kernel cannot replace {name}")
    value = context.cast(builder, args[1], signature.args[1], kind)
    builder.store(value, _emit_field_pointer(builder, args[0], word, value.type))


def _emit_item_address(
    context: Context, builder: IRBuilder, signature: Signature, args: Sequence[Value]
) -> tuple[Value, list[Value]]:
    """Emit the address of `span[indices]`, and the shape of the axes that are not indexed."""
    span, index = signature.args[:2]
    model, offset = context.data_model_manager[span], None
    shape = cgutils.unpack_tuple(builder, model.get(builder, args[0], "shape"))
    is_tuple = isinstance(index, types.BaseTuple)
    kinds = list(index) if is_tuple else [index]
    values = cgutils.unpack_tuple(builder, args[1]) if is_tuple else [args[1]]
    for axis, size in enumerate(shape):
        offset = builder.mul(offset, size, flags=["nsw"]) if axis else None
        if axis < len(kinds):
            position = context.cast(builder, values[axis], kinds[axis], types.int64)
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, position, size, axis)
            offset = builder.add(offset, position, flags=["nsw"]) if axis else position
    return builder.gep(model.get(builder, args[0], "data"), [offset]), shape[len(kinds) :]


@lower_builtin(operator.getitem, Span, types.Integer)
@lower_builtin(operator.getitem, Span, types.BaseTuple)
def _read_item(
    context: Context, builder: IRBuilder, signature: Signature, args: Sequence[Value]
) -> Value:
    address, shape = _emit_item_address(context, builder, signature, args)
    if shape:
        return emit_array(context, builder, signature.return_type, address, shape)
    return arrayobj.load_item(context, builder, signature.args[0], address)


@lower_builtin(operator.setitem, Span, types.Integer, types.Any)
@lower_builtin(operator.setitem, Span, types.BaseTuple, types.Any)
def _write_item(
    context: Context, builder: IRBuilder, signature: Signature, args: Sequence[Value]
) -> Value:
    (span, _, kind), (address, shape) = (
        signature.args,
        _emit_item_address(context, builder, signature, args),
    )
    if shape:
        raise TypeError("A kernel must index every axis of an array that it writes.")
    value = context.cast(builder, args[2], kind, span.dtype)
    arrayobj.store_item(context, builder, span, value, address)
    return context.get_dummy_value()
