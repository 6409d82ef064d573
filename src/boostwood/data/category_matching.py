"""Matching a value to the categories that it equals up to whitespace, case or number format."""

import math
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from boostwood.data.scalars import Category, parse_number

_FLOAT32 = struct.Struct("f")
_FLOAT32_MAX = 3.4028234663852886e38


class CategoryMatcher:
    """Lazily built indices of a column's categories by their normalized forms.

    `float32` indicates that the categories were float32 at fit, and so may have been rounded.
    """

    def __init__(self, categories: Sequence[Category], float32: bool = False) -> None:
        self._categories, self._float32 = categories, float32

    def find_candidates(self, value: Category) -> list[Category]:
        """Return the categories that `value` matches under the strictest rule that matches any."""
        if not isinstance(value, str):
            return self._find_number(value)
        # Most unknown values match nothing, which the loosest rule detects in one lookup.
        if candidates := self._by_text.get(_normalize_text(value)):
            stripped = value.strip()
            return [text for text in candidates if str(text).strip() == stripped] or candidates
        number = parse_number(value) if self.has_numbers else None
        return [] if number is None else self._find_number(number)

    def screen_cells(self, cells: Sequence[object]) -> list[int]:
        """Return the indices of `cells`, except those of strings that cannot match a category."""
        if self.has_numbers:
            return list(range(len(cells)))
        keys = self._by_text
        return [i for i, x in enumerate(cells) if type(x) is not str or _normalize_text(x) in keys]

    def _find_number(self, number: float) -> list[Category]:
        if candidates := self._by_number.get(number):
            return candidates
        rounded = round_to_float32(number)
        candidates = self._by_float32.get(rounded, [])
        if not candidates or (number % 1 == 0 and self.colliding_integers):
            return []
        if self._float32 or (isinstance(number, float) and number == rounded):
            return candidates
        # A fractional category that a float32 represents exactly was most likely a float32 at fit.
        return self._by_number.get(rounded, []) if rounded % 1 else []

    @property
    def has_numbers(self) -> bool:
        """Whether any category is a number, or a string that parses as one."""
        return bool(self._by_number)

    @cached_property
    def colliding_integers(self) -> list[Category]:
        """One set of integer categories that round to the same float32, or an empty list.

        If there is one, a new ID would often round to a known one, so integers must match exactly.
        """
        for key, categories in self._by_float32.items():
            if key.is_integer() and len(set(map(get_number, categories))) > 1:
                return categories
        return []

    @cached_property
    def _by_text(self) -> dict[str, list[Category]]:
        return self._build_index(lambda x: _normalize_text(x) if type(x) is str else None)

    @cached_property
    def _by_number(self) -> dict[float, list[Category]]:
        return self._build_index(get_number)

    @cached_property
    def _by_float32(self) -> dict[float, list[Category]]:
        return self._build_index(
            lambda x: None if (number := get_number(x)) is None else round_to_float32(number)
        )

    def _build_index[K](self, get_key: Callable[[Category], K | None]) -> dict[K, list[Category]]:
        index = defaultdict(list)
        for category in self._categories:
            if (key := get_key(category)) is not None and key == key:
                index[key].append(category)
        return dict(index)


def list_text_variants(category: Category) -> list[str]:
    """Return the common strings that match `category`, for runtimes with only exact lookup."""
    text, number = str(category).strip(), get_number(category)
    variants = [text, text.lower(), text.upper(), text.title(), text.capitalize()]
    if number is not None and not isinstance(number, bool) and abs(number) < _FLOAT32_MAX:
        variants += [str(float(number)), str(int(number) if number % 1 == 0 else number)]
    return variants


def round_to_float32(number: float) -> float:
    """Return the nearest float32, or NaN, which matches nothing, if `number` is out of range."""
    if not abs(number) <= _FLOAT32_MAX:
        return math.nan
    return float(_FLOAT32.unpack(_FLOAT32.pack(number))[0])


def get_number(category: Category) -> int | float | None:
    """Return the numeric value of `category`, or None if it is a non-numeric string."""
    return parse_number(category) if isinstance(category, str) else category


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().casefold())
