"""Checks on the values that a model file supplies."""

import numpy as np
from numpy.typing import DTypeLike


def require_valid(condition: object, name: str) -> None:
    """Raise ValueError about the stored value `name` unless `condition` is true."""
    if not condition:
        raise ValueError(f"The model is malformed: invalid {name}.")


def require_type[T](value: object, name: str, expected_type: type[T]) -> T:
    require_valid(isinstance(value, expected_type), name)
    assert isinstance(value, expected_type)
    return value


def require_array(value: object, name: str, dtype: DTypeLike, *shape: int | None) -> np.ndarray:
    """Return `value` if it is an array of `dtype` and `shape`, in which None is any length."""
    array = require_type(value, name, np.ndarray)
    require_valid(array.dtype == dtype and array.ndim == len(shape), name)
    require_valid(all(shape[axis] in (None, size) for axis, size in enumerate(array.shape)), name)
    return array


def require_integer(value: object, name: str, minimum: int, maximum: int) -> None:
    require_valid(isinstance(value, int | np.integer) and minimum <= int(value) <= maximum, name)


def require_indices(indices: np.ndarray, name: str, size: int) -> None:
    require_valid(((indices >= 0) & (indices < size)).all(), name)
