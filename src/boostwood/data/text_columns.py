"""`TextColumn`: the strings of a column, and the rules that identify text among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boostwood.data.columns import Column
from boostwood.data.sampling import sample_rows
from boostwood.data.scalars import convert_to_category
from boostwood.data.series import RawColumn, factorize_column
from boostwood.data.types import Array
from boostwood.limits import HIGH_CARDINALITY

MIN_FREE_TEXT_STRINGS, MIN_UNKNOWN_RATE = 50, 0.01
LONG_STRING, MAX_LONG_REPEATS = 60, 20  # Long strings with few rows each are copies of free text.
MIN_WORDINGS, WORDING_STRINGS, WORDING_CHARACTERS = 10, 500, 200
_DIGITS = frozenset("0123456789")


@dataclass(frozen=True)
class TextColumn:
    strings: list[str]
    codes: Array  # each row's index into `strings`, or -1 for a missing value

    @cached_property
    def row_counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.strings) + 1)[1:]

    @cached_property
    def lengths(self) -> Array:
        return np.array([*map(len, self.strings)], np.int64)

    @cached_property
    def is_free_text(self) -> bool:
        """Whether future rows will mostly have new strings, so that these are not categories."""
        n_rows, n_strings = self.row_counts.sum(), len(self.strings)
        is_long = self.lengths.sum() >= LONG_STRING * n_strings
        return n_strings >= MIN_FREE_TEXT_STRINGS and bool(
            2 * np.count_nonzero(self.row_counts == 1) >= n_rows
            or (is_long and n_rows < MAX_LONG_REPEATS * n_strings)
        )

    @property
    def is_text(self) -> bool:
        """Whether this is free text or a high-cardinality category, and has words."""
        is_varied = len(self.strings) > HIGH_CARDINALITY or self.is_free_text
        return is_varied and has_words(self.strings)

    def order_by_appearance(self) -> "TextColumn":
        """Return the column with the strings that occur, in an order that no library affects."""
        codes, first_rows = np.unique(self.codes, return_index=True)
        order = codes[codes >= 0][first_rows[codes >= 0].argsort()]
        new_codes = np.full(len(self.strings) + 1, -1)
        new_codes[order] = np.arange(len(order))
        return TextColumn([self.strings[code] for code in order.tolist()], new_codes[self.codes])


def may_be_text(column: Column) -> bool:
    """Return whether a categorical `column` has many or rare values, without reading its cells."""
    has_rare_values = column.unknown_rate is None or column.unknown_rate > MIN_UNKNOWN_RATE
    return not column.ordinal and (has_rare_values or len(column.levels) > HIGH_CARDINALITY)


def read_text_column(raw: RawColumn) -> TextColumn:
    """Convert any column to strings. An empty string is a missing value."""
    values, codes, *_ = factorize_column(raw)
    strings = [x if type(x) is str else _convert_to_string(x) for x in values]
    if not all(strings):
        codes = np.where(np.array([*map(bool, strings), False])[codes], codes, -1)
    return TextColumn(strings, codes)


def _convert_to_string(cell: object) -> str:
    category = convert_to_category(cell)
    return "" if category is None else str(category)


def has_words(values: Sequence[object]) -> bool:
    """Return whether `values` differ in more than their ASCII tokens with digits.

    Serial numbers and UUIDs do not. Their n-grams may fit the training rows, but not future ones.
    """
    wordings = set()
    for index in sample_rows(len(values), WORDING_STRINGS):
        tokens = str(values[index])[:WORDING_CHARACTERS].split()
        wordings.add(tuple(x for x in tokens if not x.isascii() or _DIGITS.isdisjoint(x)))
        if len(wordings) >= MIN_WORDINGS:
            return True
    return False
