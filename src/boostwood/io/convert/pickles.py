"""Reading pickle and joblib files as plain data. Nothing that they name is imported or called."""

import io
import math
import pickletools
import re
from dataclasses import dataclass

import numpy as np

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?")
_SIMPLE_DTYPE = re.compile(r"[<>|=][biufOSU]\d{1,9}")


@dataclass(eq=False, repr=False)
class Instance:
    """An object that was not constructed: its class or factory, its arguments and its state."""

    path: str  # Such as "sklearn.tree._tree.Tree".
    arguments: tuple[object, ...] = ()
    state: object = None


def read_pickle(content: bytes) -> object:
    """Return the pickled value, with an `Instance` for every object. See `resolve_instance`."""
    return _PickleReader(io.BytesIO(content)).read_value()


def resolve_instance(value: object) -> object:
    """Return the array, scalar or bytes that `value` stands for. Any other value is unchanged."""
    if not isinstance(value, Instance):
        return value
    match value.path.rpartition(".")[2], value.arguments, value.state:
        case "NumpyArrayWrapper", _, np.ndarray() as array:
            return array
        case "_reconstruct", _, (_, tuple(shape), dtype, is_fortran, data):
            return _create_array(data, dtype, shape, bool(is_fortran))
        case "_frombuffer", (data, dtype, tuple(shape), "C" | "F" as order), _:
            return _create_array(data, dtype, shape, order == "F")
        case "scalar", (dtype, data), _:
            return _create_array(data, dtype, (), False).item()
        case "encode" | "bytearray", (str(text), "latin1" | "latin-1"), _:  # up to protocol 2
            return text.encode("latin-1")
        case "bytearray", (data,), _ if isinstance(data := resolve_instance(data), bytes):
            return data
        case "bytes", (), _:
            return b""
    return value


def _create_array(
    data: object, dtype: object, shape: tuple[int, ...], is_fortran: bool
) -> np.ndarray:
    if isinstance(data := resolve_instance(data), list):
        array = np.fromiter(map(resolve_instance, data), object, len(data))
    elif isinstance(data, bytes | bytearray):
        array = np.frombuffer(data, _create_dtype(dtype))
    else:
        raise TypeError("an array has no data")
    return array.reshape(shape, order="F" if is_fortran else "C")


def _create_dtype(value: object, is_field: bool = False) -> np.dtype:
    """Return a simple dtype, a vector of one, or a record of those."""
    match (*value.arguments, value.state) if isinstance(value, Instance) else None:
        case _, _, _, (_, _, (item, (int(length),)), *_):
            return np.dtype((_create_dtype(item, True), (length,)))
        case str(code), _, _, (_, _, None, _, dict(fields), *_) if not is_field:
            formats = [_create_dtype(dtype, True) for dtype, _ in fields.values()]
            offsets, size = [offset for _, offset in fields.values()], int(code.removeprefix("V"))
            return np.dtype(
                {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size}
            )
        case str(code), _, _, (_, str(order), *_) if _SIMPLE_DTYPE.fullmatch(order + code):
            return np.dtype(order + code)
    raise TypeError("an array has an unsupported dtype")


class _PickleReader:
    """The stack machine of the pickle protocol."""

    def __init__(self, file: io.BytesIO) -> None:
        self._file = file
        self._stack: list[object] = []
        self._marks: list[int] = []
        self._memo: dict[object, object] = {}

    def read_value(self) -> object:
        for opcode, argument, _ in pickletools.genops(self._file):
            self._run_opcode(opcode.name, argument)
        return self._stack.pop()

    def _run_opcode(self, name: str, argument: object) -> None:
        stack = self._stack
        match name:
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "PROTO" | "FRAME" | "READONLY_BUFFER" | "STOP":
                pass
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_marked()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop_items(1) if name == "APPEND" else self._pop_marked()
                if isinstance(target := stack[-1], list):
                    target += items
            case "SETITEM" | "SETITEMS":
                self._set_items(self._pop_items(2) if name == "SETITEM" else self._pop_marked())
            case "BUILD":
                self._set_state(stack.pop())
            case _:
                stack.append(self._create_value(name, argument))

    def _create_value(self, name: str, argument: object) -> object:
        match name:
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE" | "FROZENSET":
                return tuple(self._pop_marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop_items(int(name[-1])))
            case "GLOBAL":
                return str(argument).replace(" ", ".")
            case "STACK_GLOBAL":
                return ".".join(map(_get_path, self._pop_items(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                factory, arguments, *_ = self._pop_items(3 if name == "NEWOBJ_EX" else 2)
                return Instance(_get_path(factory), arguments if type(arguments) is tuple else ())
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if not _LITERAL.fullmatch(name):
            raise ValueError(f"The pickle opcode {name} is not supported. Use protocol 2 or later.")
        return argument

    def _pop_items(self, count: int) -> list[object]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[object]:
        return self._pop_items(len(self._stack) - self._marks.pop())

    def _set_items(self, items: list[object]) -> None:
        """The readers need only string keys, and hashing nested tuples could overflow the stack."""
        if isinstance(target := self._stack[-1], dict):
            pairs = zip(items[::2], items[1::2], strict=True)
            target.update(pair for pair in pairs if isinstance(pair[0], str))

    def _set_state(self, state: object) -> None:
        if not isinstance(instance := self._stack[-1], Instance):
            raise TypeError("a state is set on a value that is not an object")
        is_inline_array = instance.path.endswith("numpy_pickle.NumpyArrayWrapper")
        instance.state = self._read_inline_array(state) if is_inline_array else state

    def _read_inline_array(self, header: object) -> object:
        """Read the array that joblib writes between two opcodes."""
        match header:
            case {"dtype": dtype, "shape": tuple(shape), "order": order, **options}:
                if (parsed := _create_dtype(dtype)).hasobject:
                    return resolve_instance(_PickleReader(self._file).read_value())
                if options.get("numpy_array_alignment_bytes") is not None:
                    self._file.read(self._file.read(1)[0])
                data = self._file.read(math.prod(map(int, shape)) * parsed.itemsize)
                return _create_array(data, dtype, shape, order == "F")
        raise TypeError("an array has no shape")


def _get_path(value: object) -> str:
    return value[:200] if isinstance(value, str) else "callable"
