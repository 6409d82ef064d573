"""The table of value formats, and the inference of a column's format from its cells."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from boostwood.cli.readers.column_format import MAX_CODE_DIGITS, ColumnFormat, ColumnKind, Parses
from boostwood.cli.readers.dates import POSIX_LAST_YEAR, infer_date_format, parse_dates
from boostwood.cli.readers.durations import infer_duration_format, parse_durations
from boostwood.cli.readers.numbers import (
    infer_number_format,
    is_currency,
    is_digit_code,
    parse_numbers,
)
from boostwood.cli.readers.numeric_dates import detect_numeric_dates
from boostwood.cli.readers.options import TaskName
from boostwood.cli.readers.unparsed_column import UnparsedColumn
from boostwood.cli.terminal import format_count, quote_value

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class ValueFormat(NamedTuple):
    """How strings denote the values of one kind."""

    pattern: str  # A cheap test, which rejects most values of other kinds.
    infer_format: Callable[[pl.Series], ColumnFormat]
    parse_values: Callable[[pl.Series, ColumnFormat], Parses]


def _parse_booleans(values: pl.Series, column_format: ColumnFormat) -> Parses:
    strings = values.str.to_lowercase().str.strip_suffix(".0")
    return {None: strings.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)}


# A column has the first kind as which all of its values parse. Any other column is text.
VALUE_FORMATS: dict[ColumnKind, ValueFormat] = {
    "number": ValueFormat(r"^\D{0,6}\d", infer_number_format, parse_numbers),
    # Serial numbers are dates only among other dates.
    "date": ValueFormat(r"^(?!\d+([.,]\d+)?$)\D{0,24}\d.{3,44}$", infer_date_format, parse_dates),
    "duration": ValueFormat(r"^\D{0,3}\d.*[:a-zA-Z]", infer_duration_format, parse_durations),
    "boolean": ValueFormat(r"(?i)^(true|false)$", lambda _: {"kind": "boolean"}, _parse_booleans),
}

_DTYPE_KINDS: dict[object, ColumnKind] = {
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Boolean: "boolean",
    pl.Duration: "duration",
    pl.Time: "duration",
}
_SAMPLE_SIZE = 200
# With fewer distinct values, strings such as "4WD" and "16:10" may be labels.
_MIN_QUANTITIES, _MIN_CERTAIN_QUANTITIES = 3, 20


def describe_format(column_format: ColumnFormat) -> str:
    """Return a phrase such as "number, decimal comma, in km"."""
    style, unit = column_format.get("style"), column_format.get("unit")
    details = {
        "decimal comma": style == "comma",
        f"{style}": style not in (None, "comma", "point"),
        f"in {unit}": unit,
        "with K, M and B": column_format.get("magnitudes"),
        "minutes:seconds": column_format.get("minutes"),
        f"{column_format.get('digits')} digits": column_format.get("digits"),
    }
    return ", ".join([column_format["kind"], *(text for text in details if details[text])])


def parse_column(column: UnparsedColumn, column_format: ColumnFormat) -> Parses:
    """Return the parses of `column.unique_values` in `column_format`, which are cached."""
    if (key := str(column_format)) not in column.parse_cache:
        parse_values = VALUE_FORMATS[column_format["kind"]].parse_values
        column.parse_cache[key] = parse_values(column.unique_values, column_format)
    return column.parse_cache[key]


def infer_feature_format(column: UnparsedColumn, is_kept: bool, is_date: bool) -> ColumnFormat:
    """Infer the format of a feature. `is_kept` and `is_date` decide whether numbers are dates."""
    column_format = _infer_format(column, _MIN_QUANTITIES)
    if is_date and column_format["kind"] != "date":
        return {"kind": "date"}
    if column_format.get("unit") == "" and not is_kept and detect_numeric_dates(column):
        return {"kind": "date"}
    return column_format


def infer_target_format(column: UnparsedColumn, task: TaskName | None) -> ColumnFormat:
    """Infer the format of a target, in which values such as "2 stars" may be class labels."""
    if task == TaskName.survival and column.cells.dtype == pl.Duration:
        return {"kind": "duration"}
    if task not in (TaskName.regression, TaskName.survival):
        return _infer_format(column, math.inf if task else _MIN_CERTAIN_QUANTITIES)
    if column.is_typed or column.literal_numbers is not None:
        return {"kind": "number", "unit": ""}
    return infer_number_format(column.unique_values)


def _infer_format(column: UnparsedColumn, min_quantities: float) -> ColumnFormat:
    """Infer the format of `column`. Raise ValueError if all but a few values have one format.

    Durations and numbers with a unit are text if fewer than `min_quantities` are distinct.
    """
    if column.is_typed:
        return _infer_typed_format(column)
    if column.is_categorical or not column.cells.count():
        return {"kind": "text"}
    if (numbers := column.literal_numbers) is not None and numbers.count():
        literals = (
            column.cells.filter(numbers.is_not_null()) if numbers.has_nulls() else column.cells
        )
        return _infer_code_format(literals) or {"kind": "number", "unit": ""}
    if column.iso_dates is not None:
        return {"kind": "date"}
    return _infer_string_format(column, min_quantities)


def _infer_typed_format(column: UnparsedColumn) -> ColumnFormat:
    if (dtype := column.cells.dtype).is_numeric():
        return {"kind": "number", "unit": ""}
    if (kind := _DTYPE_KINDS.get(dtype.base_type())) is None:
        raise ValueError(
            f"Column {quote_value(column.name)} has the unsupported type {dtype}. "
            "Exclude it with --drop."
        )
    return {"kind": kind}


def _infer_code_format(values: pl.Series) -> ColumnFormat | None:
    if not is_digit_code(values):
        return None
    lengths = values.drop_nulls().str.len_bytes().unique()
    if len(lengths) == 1 and lengths[0] <= MAX_CODE_DIGITS:
        return {"kind": "text", "digits": lengths[0]}
    return {"kind": "text"}


def _infer_string_format(column: UnparsedColumn, min_quantities: float) -> ColumnFormat:
    if (values := column.unique_values.drop_nulls()).is_empty():
        return {"kind": "text"}
    if code_format := _infer_code_format(values):
        return code_format
    sample = values.gather_every(len(values) // _SAMPLE_SIZE + 1)
    candidates: list[tuple[ColumnFormat, pl.Series]] = []
    for kind, value_format in VALUE_FORMATS.items():
        if not _matches_sample(sample, len(values), kind):
            continue
        column_format = value_format.infer_format(values)
        parsed = _merge_parses(parse_column(column, column_format))
        if parsed.count() < len(values):
            candidates.append((column_format, parsed))
        elif not _may_be_labels(column_format) or len(values) >= min_quantities:
            _report_century(column, column_format, parsed)
            return column_format
    if candidates:
        _report_partial_match(column, *max(candidates, key=lambda pair: pair[1].count()))
    return _infer_text_format(column, values)


def _matches_sample(sample: pl.Series, n_values: int, kind: ColumnKind) -> bool:
    """Return whether enough of `sample` has `kind` to justify parsing all `n_values`."""
    pattern, infer_format, parse_values = VALUE_FORMATS[kind]
    min_count = len(sample) // 4 if n_values > len(sample) else 1
    matches = [value for value in sample.to_list() if re.match(pattern, value)]
    if len(matches) < (len(sample) if kind == "boolean" else min_count):
        return False
    parses = parse_values(pl.Series(matches), infer_format(sample))
    return _merge_parses(parses).count() >= min_count


def _merge_parses(parses: Parses) -> pl.Series:
    """Return each value in any style. `ColumnReader` reports a column that mixes styles."""
    first, *others = parses.values()
    return first.fill_null(others[0]) if others else first


def _may_be_labels(column_format: ColumnFormat) -> bool:
    unit = column_format.get("unit", "")
    if unit == "%" or is_currency(unit):
        return False
    return bool(unit or column_format.get("magnitudes")) or column_format["kind"] == "duration"


def _report_century(column: UnparsedColumn, column_format: ColumnFormat, dates: pl.Series) -> None:
    """Print a note if two-digit years are not read as in POSIX, from 1969 to 2068."""
    if "last_year" in column_format:
        years = dates.dt.year().drop_nulls().sort()
        if years[0] <= POSIX_LAST_YEAR - 100 or years[-1] > POSIX_LAST_YEAR:
            column.print_note(f"has two-digit years, which are read as {years[0]} to {years[-1]}.")


def _report_partial_match(
    column: UnparsedColumn, column_format: ColumnFormat, parsed: pl.Series
) -> None:
    """Raise ValueError if nearly all rows are `parsed`, or print a note if many are."""
    kind, unit = column_format["kind"], column_format.get("unit", "")
    unparsed, is_diverse = column.find_unparsed(parsed), parsed.count() >= _MIN_CERTAIN_QUANTITIES
    if is_currency(unit):
        in_any_currency = _merge_parses(parse_column(column, {**column_format, "unit": ""}))
        if not column.find_unparsed(in_any_currency).any():
            column.raise_invalid_value(
                unparsed, f"but other values are in {unit}. Use one currency, or pass --drop."
            )
    if _may_be_labels(column_format) and not is_diverse:
        return
    n_valid_rows = int(column.expand_to_rows(parsed.is_not_null()).sum())
    n_invalid_rows = int(column.expand_to_rows(unparsed).sum())
    max_invalid_rows = max(1, n_valid_rows // (9 if is_diverse else 50))
    expected = f"a {kind} in {unit}" if unit else f"a {kind}"
    if (n_valid_rows >= 4 and n_invalid_rows <= max_invalid_rows) or (
        is_diverse and int(unparsed.sum()) <= 3
    ):
        column.raise_invalid_value(
            unparsed,
            f"which is not {expected} like the other values. Correct it, declare it a missing "
            f"value with --missing VALUE, or pass --text {quote_value(column.name)}.",
        )
    if is_diverse and 2 * n_valid_rows >= n_invalid_rows:
        example = quote_value(column.unique_values.filter(unparsed)[0])
        column.print_note(
            f"is read as text, because {format_count(n_invalid_rows, 'row')} have a value "
            f"that is not {expected}, such as {example}."
        )


def _infer_text_format(column: UnparsedColumn, values: pl.Series) -> ColumnFormat:
    """Distinguish "NA" from empty cells if it is one of several codes, as in NA, EU and APAC."""
    strings = column.unique_strings
    if not ((strings == "NA").any() and (column.cells.has_nulls() or (strings == "").any())):
        return {"kind": "text"}
    if values.str.contains(r"^[A-Z]{2,5}$").all():
        column.print_note(
            "has empty cells, so 'NA' is a category. To merge them, pass --missing NA."
        )
        return {"kind": "text", "verbatim": True}
    column.print_note("has 'NA' and empty cells. Both are missing values, unless you pass --text.")
    return {"kind": "text"}
