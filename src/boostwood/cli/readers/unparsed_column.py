"""One unparsed column of an input file, with lazily computed candidate parses."""

from collections.abc import Collection
from functools import cached_property
from typing import NoReturn

import polars as pl

from boostwood.cli.readers.column_format import Parses
from boostwood.cli.readers.dates import parse_iso_dates
from boostwood.cli.readers.table import InputTable
from boostwood.cli.terminal import quote_value
from boostwood.data.scalars import NUMERIC_MISSING_MARKERS

_PREFIX_SIZE = 100
_CARDINALITY_SAMPLE_SIZE = 10_000


def normalize_text(values: pl.Series) -> pl.Series:
    """Normalize the Unicode form and whitespace, and remove invisible characters."""
    if (indices := values.str.contains(r"[^ -~]|^ | $").arg_true()).is_empty():
        return values
    texts = values.gather(indices).str.normalize("NFC").str.replace(r'^ +"(.*)"$', "${1}")
    texts = texts.str.replace_many(["\u00a0", "\u202f", "\r\n"], [" ", " ", "\n"])
    texts = texts.str.replace_all("[\\x00\u200b\ufeff]", "").str.strip_chars()
    return values.clone().scatter(indices, texts)


class UnparsedColumn:
    """The unparsed cells of one column of `table`. `missing` holds the values of `--missing`.

    `strings`, `literal_numbers` and `iso_dates` have one entry per row. The slow parsers run once
    per unique string: `unique_values`, the entries of `parse_cache` and the result of
    `mask_missing` are aligned with `unique_strings`, and `expand_to_rows` maps them to rows.
    """

    def __init__(
        self,
        name: str,
        cells: pl.Series,
        row_numbers: pl.Series,
        table: InputTable,
        missing: Collection[str],
    ) -> None:
        dtype = cells.dtype.base_type()
        self.name, self.is_categorical = name, dtype is pl.Categorical or dtype is pl.Enum
        is_text = self.is_categorical or dtype is pl.Null
        self.cells = cells.cast(pl.String) if is_text else cells
        self.is_typed = not (is_text or dtype is pl.String)
        self.parse_cache: dict[str, Parses] = {}
        self._row_numbers, self._table = row_numbers, table
        self._missing_markers = ["", *(marker.strip().lower() for marker in missing)]

    @cached_property
    def strings(self) -> pl.Series:
        """The cells as strings. The float 12.0 of a spreadsheet becomes "12"."""
        if self.cells.dtype.is_float():
            return self.cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        if self.cells.dtype == pl.Duration:
            return self.cells.dt.to_string("iso")
        return self.cells.cast(pl.String)

    @cached_property
    def literal_numbers(self) -> pl.Series | None:
        """The cells as numbers, or None unless all are numeric literals or missing. A fast path."""
        for dtype in (pl.Int64, pl.Float64):
            for strings in (self.strings.head(_PREFIX_SIZE), self.strings):
                numbers = strings.cast(dtype, strict=False)
                if not self._is_parsed(strings, numbers):
                    break
            else:
                return numbers
        return None

    def _is_parsed(self, strings: pl.Series, numbers: pl.Series) -> bool:
        if numbers.null_count() == strings.null_count():
            return True
        others = strings.filter(numbers.is_null()) if numbers.count() else strings
        markers = {*NUMERIC_MISSING_MARKERS, *self._missing_markers}
        return all(text is None or text.lower() in markers for text in others.unique())

    @cached_property
    def has_float_literals(self) -> bool:
        return self.literal_numbers is not None and self.literal_numbers.dtype.is_float()

    @cached_property
    def iso_dates(self) -> pl.Series | None:
        return parse_iso_dates(self.strings)

    @cached_property
    def unique_strings(self) -> pl.Series:
        """The distinct strings, or `strings` itself if so few repeat that hashing gains nothing."""
        if self.strings.head(_CARDINALITY_SAMPLE_SIZE).n_unique() > 0.99 * _CARDINALITY_SAMPLE_SIZE:
            return self.strings
        return self.strings.unique().drop_nulls().sort()

    @cached_property
    def _normalized_strings(self) -> pl.Series:
        return normalize_text(self.unique_strings)

    @cached_property
    def unique_values(self) -> pl.Series:
        """The normalized unique strings, with null for the missing markers of numbers and dates."""
        return self.mask_missing(NUMERIC_MISSING_MARKERS)

    def mask_missing(self, markers: Collection[str]) -> pl.Series:
        """Return the normalized unique strings, with null for `markers` and `--missing` values."""
        strings = self._normalized_strings
        escaped = map(pl.escape_regex, [*markers, *self._missing_markers])
        is_missing = strings.str.contains(f"(?i)^({'|'.join(escaped)})$")
        return (
            pl.select(pl.when(~is_missing).then(strings)).to_series()
            if is_missing.any()
            else strings
        )

    def expand_to_rows(self, values: pl.Series) -> pl.Series:
        """Map `values`, which has one entry per unique string, to one entry per row."""
        if self.unique_strings is self.strings:
            return values
        if values.dtype == pl.String and values.equals(self.unique_strings):
            return self.strings
        return values.gather(self.strings.cast(pl.Enum(self.unique_strings)).to_physical())

    def find_unparsed(self, parsed: pl.Series) -> pl.Series:
        """Return a mask of the unique values that are not missing but are null in `parsed`."""
        return parsed.is_null() & self.unique_values.is_not_null()

    def print_note(self, predicate: str) -> None:
        """Print a sentence whose subject is this column, once for all batches."""
        self._table.print_note(f"Column {quote_value(self.name)} {predicate}")

    def raise_invalid_value(self, invalid_mask: pl.Series, problem: str) -> NoReturn:
        """Raise ValueError for the first row whose unique value is true in `invalid_mask`."""
        index = self.expand_to_rows(invalid_mask).arg_true()[0]
        raise ValueError(
            f"Row {self._row_numbers[index]} of {self._table.name} has "
            f"{quote_value(self.strings[index])} in column {quote_value(self.name)}, {problem}"
        )
