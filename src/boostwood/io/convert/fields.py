"""`Field`: typed, validated access to a parsed document, a pickled object or a live object."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from boostwood.io.checks import require_valid
from boostwood.io.convert.pickles import Instance, resolve_instance


class Field:
    """A value and its key. Every method raises ValueError if the value has another type.

    The items of an object are those of the state that it pickles, so that the same code reads it
    from memory and from a file.
    """

    def __init__(self, value: object, key: str = "model") -> None:
        self.value, self.key = resolve_instance(value), key

    @property
    def class_path(self) -> str:
        """The module and name of the value's class."""
        if isinstance(self.value, Instance):
            return self.value.path
        return f"{type(self.value).__module__}.{type(self.value).__name__}"

    @property
    def class_name(self) -> str:
        return self.class_path.rpartition(".")[2]

    @cached_property
    def _items(self) -> Mapping[str, object]:
        state = self.value
        if not isinstance(state, dict):
            state = state.state if isinstance(state, Instance) else state.__getstate__()
        return Field(state, self.key).to_type(dict)

    def __contains__(self, key: str) -> bool:
        return self._items.get(key) is not None

    def __getitem__(self, key: str) -> "Field":
        require_valid(key in self, f"{self.key}, which has no {key}")
        return Field(self._items[key], key)

    def get_field(self, key: str, default: object = None) -> "Field":
        return self[key] if key in self else Field(default, key)

    def __iter__(self) -> Iterator["Field"]:
        items = self.value.ravel().tolist() if isinstance(self.value, np.ndarray) else self.value
        return (Field(item, self.key) for item in self._check_sequence(items))

    def _check_sequence(self, items: object) -> list[object] | tuple[object, ...]:
        return items if isinstance(items, tuple) else Field(items, self.key).to_type(list)

    def to_type[T](self, expected_type: type[T]) -> T:
        if not isinstance(self.value, expected_type):
            require_valid(False, self.key)
        assert isinstance(self.value, expected_type)
        return self.value

    def to_bytes(self) -> bytes:
        return bytes(self.value) if isinstance(self.value, bytearray) else self.to_type(bytes)

    def to_strings(self) -> list[str]:
        return [item.to_type(str) for item in self]

    def to_float(self) -> float:
        """Return a number, which may be stored as text."""
        return float(self.to_array(np.float64, 1)[0])

    def to_int(self, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
        number = self.to_float()
        require_valid(minimum <= number <= maximum and number.is_integer(), self.key)
        return int(number)

    def to_array(self, dtype: DTypeLike, size: int | None = None) -> np.ndarray:
        """Return a vector of numbers, which may be stored as one number or as text with spaces."""
        items = self.value.split() if isinstance(self.value, str) else self.value
        try:
            if isinstance(items, np.ndarray | np.generic | int | float):
                array = np.asarray(items).astype(dtype).ravel()
            else:
                array = np.fromiter(self._check_sequence(items), dtype)
        except (OverflowError, TypeError, ValueError):
            array = None
        require_valid(array is not None and size in (None, len(array)), self.key)
        assert array is not None
        return array
