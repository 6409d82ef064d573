"""Conversion of a document to JSON plus a sequence of arrays, and back, without pickle.

Every JSON object has exactly one key, which is a tag for the type that it represents.
"""

import datetime as dt
import math
import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from boostwood.limits import MAX_COLUMNS, MAX_NESTING

_DTYPE = re.compile(r"\|[biu]1|<[iuf][248]|(<U|\|S)[1-9]\d{0,7}|<[mM]8(\[\w{1,8}\])?")
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "float": float,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
}


def pack_value(value: object, arrays: list[np.ndarray], depth: int = 0) -> object:
    """Return the JSON for `value`, and append its arrays to `arrays` in traversal order."""
    _check_depth(depth)
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"Cannot save a dict whose keys are not strings: {list(value)[:5]}.")
        return {"dict": {key: pack_value(item, arrays, depth + 1) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        items = [pack_value(item, arrays, depth + 1) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.ndarray) and value.dtype == object:
        items = [pack_value(item, arrays, depth + 1) for item in value.flat]
        return {"objects": [value.shape, items]}
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)
        if not _DTYPE.fullmatch(array.dtype.str):
            raise TypeError(f"Cannot save an array of dtype {value.dtype}.")
        arrays.append(array)
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return {tag: [array.shape, array.dtype.str]}
    return _pack_scalar(value)


def _pack_scalar(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Decimal):
        return {"decimal": str(value)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, dt.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    for value_type in (dt.datetime, dt.date, dt.time):
        if isinstance(value, value_type):
            return {value_type.__name__: value.isoformat()}
    raise TypeError(f"Cannot save a value of type {type(value).__name__!r} in a model file.")


def unpack_value(
    node: object, read_array: Callable[[np.dtype, int], np.ndarray], depth: int = 0
) -> object:
    """Invert `pack_value`. `read_array(dtype, size)` returns the next array, flattened."""
    _check_depth(depth)
    if isinstance(node, list):
        return [unpack_value(item, read_array, depth + 1) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    match tag, body:
        case "dict", dict():
            return {key: unpack_value(item, read_array, depth + 1) for key, item in body.items()}
        case "tuple", list():
            return tuple(unpack_value(item, read_array, depth + 1) for item in body)
        case "objects", [list(shape), list(items)] if _count_elements(shape) == len(items):
            values = (unpack_value(item, read_array, depth + 1) for item in items)
            return np.fromiter(values, object, len(items)).reshape(shape)
        case (("array" | "scalar"), [list(shape), str(dtype)]) if _DTYPE.fullmatch(dtype):
            array = _check_elements(read_array(np.dtype(dtype), _count_elements(shape))).reshape(
                shape
            )
            return array if tag == "array" else array[()]
        case "timedelta", [int(days), int(seconds), int(microseconds)]:
            return dt.timedelta(days, seconds, microseconds)
        case _, str() if tag in _FROM_TEXT:
            return _FROM_TEXT[tag](body)
    raise ValueError(f"invalid entry {tag[:20]!r}")


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"a model cannot nest more than {MAX_NESTING} deep")


def _count_elements(shape: list[int]) -> int:
    if len(shape) > 32 or not all(type(length) is int and 0 <= length < 2**40 for length in shape):
        raise ValueError("invalid array shape")
    # An empty array takes no bytes in the file, but a loop over it could visit any number of rows.
    if 0 in shape and math.prod(filter(None, shape)) > MAX_COLUMNS:
        raise ValueError("invalid array shape")
    return math.prod(shape)


def _check_elements(array: np.ndarray) -> np.ndarray:
    """Return `array`, or raise if a bit pattern is not a valid boolean or character."""
    if array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        raise ValueError("invalid boolean")
    if array.dtype.kind == "U" and array.view("<u4").max(initial=0) > 0x10FFFF:
        raise ValueError("invalid character")
    return array
