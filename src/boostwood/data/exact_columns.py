"""The categorical columns of converted models, which encode cells as the source library does."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from boostwood.data.city_hash import hash_strings
from boostwood.data.columns import Column
from boostwood.data.diagnostics import UnknownValues
from boostwood.data.scalars import Category, convert_to_category
from boostwood.data.series import RawColumn, factorize_column
from boostwood.data.types import Array


@dataclass(frozen=True)
class ExactColumn(Column):
    """A cell matches only a category that it equals, and not up to case or whitespace.

    `levels` has the source library's order, and is never pruned. A column whose codes are read by a
    `LookupTable`, and not by categorical splits, is `ordinal`.
    """

    def find_indices(self, codes: Array) -> Array:
        return np.where((codes >= 0) & (codes < len(self.levels)), codes, -1).astype(np.intp)

    def _find_candidates(self, cell: object, value: Category) -> list[Category]:
        return []


@dataclass(frozen=True)
class HashedColumn(ExactColumn):
    """A category's code is the hash of its text, as in CatBoost, whose models store no names.

    Every category has a code, so `levels` only serves to show codes by name.
    """

    @cached_property
    def category_codes(self) -> Array:
        return hash_strings([*map(_format_category, self.levels)]).astype(np.float64)

    def add_levels(self, cells: Iterable[object]) -> "HashedColumn":
        """Return a column that also has the names of the categories in `cells`."""
        categories = [x for x in map(convert_to_category, cells) if x is not None]
        by_text = {_format_category(category): category for category in (*self.levels, *categories)}
        levels = sorted({*by_text.values()}, key=lambda x: (isinstance(x, str), x))
        return replace(self, levels=tuple(levels))

    def find_indices(self, codes: Array) -> Array:
        order = self.category_codes.argsort()
        ranks = self.category_codes[order].searchsorted(codes)
        is_named = np.append(self.category_codes[order], np.nan)[ranks] == codes
        return np.where(is_named, np.append(order, -1)[ranks], -1)

    def encode_values(
        self, raw: RawColumn, report: Callable[[UnknownValues], None] | None = None
    ) -> Array:
        factorized = factorize_column(raw)
        return _hash_cells([*factorized.values, None]).take(factorized.codes)

    def match_category(self, cell: object) -> float:
        return self._encode_category(cell)

    def _encode_category(self, cell: object) -> float:
        category = cell if type(cell) is str else convert_to_category(cell)
        return math.nan if category is None else _hash_text(_format_category(category))


def _format_category(category: Category | None) -> str:
    return str(int(category) if isinstance(category, bool) else category)


def _hash_cells(cells: Sequence[object]) -> Array:
    categories = [x if type(x) is str else convert_to_category(x) for x in cells]
    is_missing = [category is None for category in categories]
    return np.where(is_missing, math.nan, hash_strings([*map(_format_category, categories)]))


@lru_cache(maxsize=1 << 14)
def _hash_text(text: str) -> float:
    return float(hash_strings([text])[0])
