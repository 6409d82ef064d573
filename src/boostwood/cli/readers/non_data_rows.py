"""Detection of rows that are not records: blanks, repeated headers, units, totals, footnotes.

The frames are those of `InputTable`, and `keys` are the names of their data columns.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from boostwood.cli.readers.header import casefold_name
from boostwood.cli.readers.numbers import infer_number_format, parse_numbers
from boostwood.data.scalars import is_missing_marker

# The column of 1-based row numbers that messages cite, as a spreadsheet displays them.
ROW_NUMBER = "row"
# Dashes and backticks are the header rule and the code fence of a table copied from Markdown.
BLANK_PATTERN = r"^[\s`-]*$"

_TOTAL_LABELS = {"total", "totals", "grandtotal", "sum", "summe", "合计", "总计"}
_QUANTITY = re.compile(r"\W{0,3}\d")
_DATE_OR_TIME = re.compile(r"\d[-/:]\d")
_UNITS_SAMPLE_ROWS = 20
_TOTALS_SAMPLE_ROWS = 1000
_MAX_FOOTER_ROWS = 5
_MAX_GROUP_ROWS = 2000
_MAX_SUBTOTAL_COLUMNS, _MAX_LABEL_COLUMNS = 8, 3
_TOLERANCE = 1e-3  # Cells are often rounded for display.
_MAX_TESTED_COLUMNS = 32


def find_blank_rows(frame: pl.DataFrame, keys: Iterable[str]) -> pl.Series:
    """Return the indices of the rows that have no value."""

    def is_blank(cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return cells.is_null()
        return cells.str.contains(BLANK_PATTERN).fill_null(True)

    return _find_matching_rows(frame, keys, is_blank)


def find_header_rows(frame: pl.DataFrame, header: Mapping[str, str]) -> pl.Series:
    """Return the indices of the rows that repeat `header`, as in concatenated files."""

    def is_name(cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return cells.clear().is_null()
        return cells.str.strip_chars(" \ufeff") == header[cells.name]

    return _find_matching_rows(frame, [key for key in header if header[key]], is_name)


def _find_matching_rows(
    frame: pl.DataFrame, keys: Iterable[str], predicate: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Return the indices of the rows in which `predicate` holds for every column in `keys`."""
    indices = None
    for key in keys:
        if indices is None:
            indices = predicate(frame[key]).arg_true()
        else:
            indices = indices.gather(predicate(frame[key].gather(indices)).arg_true())
        if indices.is_empty():
            break
    return pl.Series(dtype=pl.UInt32) if indices is None else indices


def starts_with_units(frame: pl.DataFrame, keys: Sequence[str]) -> bool:
    """Return whether the first row has words where all of the next rows have numbers."""
    n_units = n_labels = 0
    for key in keys[:_MAX_TESTED_COLUMNS]:
        first, *others = map(_convert_to_text, frame[key].head(_UNITS_SAMPLE_ROWS).to_list())
        others = [text for text in others if not is_missing_marker(text)]
        if is_missing_marker(first) or not others:
            continue
        if not all(map(_QUANTITY.match, others)):
            n_labels += 1
        elif _QUANTITY.match(first) and not re.match(r"\W?10*\W?[/ ]\D", first):  # as in 1/min
            return False
        else:
            n_units += 1
    return n_units >= (2 if n_labels else 1)


def count_footnotes(frame: pl.DataFrame, keys: Sequence[str]) -> int:
    """Return the number of last rows that follow a blank row and have one cell, which is text."""
    rows = frame.tail(_MAX_FOOTER_ROWS + 1)
    row_numbers, n_footnotes = rows[ROW_NUMBER].to_list(), 0
    for index in range(rows.height - 1, 0, -1) if len(keys) > 2 else ():
        _, *cells = rows.row(index)
        first, *others = [text for text in map(_convert_to_text, cells) if text] or [""]
        if others or not any(map(str.isalpha, first)):
            break
        if row_numbers[index] > row_numbers[index - 1] + 1:
            n_footnotes = rows.height - index
    return n_footnotes


def find_subtotal_rows(frame: pl.DataFrame, keys: Sequence[str]) -> list[int]:
    """Return the indices of rows that sum the rows above them, if they divide all of `frame`."""
    label_keys = keys[:_MAX_LABEL_COLUMNS]
    keys = _select_amount_keys(frame, keys, [0])[:_MAX_SUBTOTAL_COLUMNS]
    indices: list[int] = []
    amounts, start = _parse_matrix(frame.head(_MAX_GROUP_ROWS), keys), 0
    while keys and start < frame.height:
        group = amounts[start : start + _MAX_GROUP_ROWS]
        is_nonzero, sums = group != 0, group.cumsum(axis=0) - group
        matches = is_nonzero & (np.abs(sums - group) <= _TOLERANCE * np.abs(group))
        is_sum = 2 * (matches & (is_nonzero.cumsum(axis=0) > (2 if indices else 3))).sum(
            axis=1
        ) >= np.maximum(is_nonzero.sum(axis=1), 1)
        if indices and len(group) > 1 and len(keys) > 1:  # A group of one row.
            is_sum[1] = 2 * matches[1].sum() > len(keys)
        if not is_sum.any():
            break
        indices.append(start + int(is_sum.argmax()))
        start = indices[-1] + 1
        if len(amounts) < frame.height:
            amounts = _parse_matrix(frame, keys)
    is_complete = frame.height - start <= _MAX_FOOTER_ROWS
    if not (is_complete and 2 <= len(indices) <= start / 4):
        return []
    return (
        indices if any(_has_distinct_labels(frame[x][:start], indices) for x in label_keys) else []
    )


def _has_distinct_labels(cells: pl.Series, indices: list[int]) -> bool:
    """Return whether the `cells` at `indices` are blank or words, and no other cell equals one."""
    texts = [*map(_convert_to_text, cells.to_list())]
    labels = {texts[index] for index in indices}
    has_words = all(not label or any(map(str.isalpha, label)) for label in labels)
    return has_words and sum(text in labels for text in texts) == len(indices)


def find_totals_row(
    frame: pl.DataFrame,
    at_end: bool,
    keys: Sequence[str],
    read_batches: Callable[[], Iterable[pl.DataFrame]],
) -> int | None:
    """Return the index of a row whose numbers are the sums of the other rows, or None.

    The candidates are the last few rows of `frame` if `at_end`, or else its first row. It is one
    of the batches from `read_batches`, which is called only if a candidate is labeled as a total,
    or has a number that is larger than those near it.
    """
    nearby = frame.tail(_TOTALS_SAMPLE_ROWS) if at_end else frame.head(_TOTALS_SAMPLE_ROWS)
    candidates = range(-1, -min(_MAX_FOOTER_ROWS, frame.height) - 1, -1) if at_end else [0]
    keys = _select_amount_keys(nearby, keys, candidates)
    sizes = np.abs(sample := _parse_matrix(nearby, keys))
    has_both_signs = (sample > 0).any(axis=0) & (sample < 0).any(axis=0)
    for index in candidates:
        others = sizes[:index] if at_end else sizes[1:]
        is_evident = sizes[index] > others.max(axis=0, initial=0)
        # An increasing column, such as an identifier, would have the file read for each candidate.
        is_evident &= has_both_signs | (sizes[index] >= (1 - 2 * _TOLERANCE) * others.sum(axis=0))
        has_label = find_total_label(frame, index) is not None
        if not (keys and (has_label or is_evident.any())):
            continue
        row = frame.slice(index, 1)
        row_number = row[ROW_NUMBER][0]
        sums, counts, totals = np.zeros((3, len(keys)))
        for batch in read_batches():
            numbers = batch[ROW_NUMBER]
            batch = batch[keys].filter(numbers < row_number if at_end else numbers > row_number)
            # With the candidate in front, it is parsed with the same decimal mark as the batch.
            amounts = _parse_matrix(pl.concat([row[keys], batch], how="vertical_relaxed"), keys)
            totals = amounts[0] if batch.height else totals
            sums, counts = sums + amounts[1:].sum(axis=0), counts + (amounts[1:] != 0).sum(axis=0)
        matches = (counts > 2) & (totals != 0) & (abs(sums - totals) <= _TOLERANCE * abs(totals))
        # Without a label, one sum of a few small integers can be a coincidence.
        if (matches & (has_label | (is_evident & (counts >= 10)))).any() or (
            matches.sum() >= max(2, np.count_nonzero(totals) / 2) and (matches & is_evident).any()
        ):
            return index % frame.height
    return None


def find_total_label(frame: pl.DataFrame, index: int) -> str | None:
    """Return the first value in row `index` if it is a word such as "Total"."""
    label = next((str(cell) for column in frame.columns[1:] if (cell := frame[column][index])), "")
    return label if casefold_name(label).rstrip(":") in _TOTAL_LABELS else None


def _select_amount_keys(
    frame: pl.DataFrame, keys: Sequence[str], indices: Iterable[int]
) -> list[str]:
    """Return the first `keys` of the columns that have a number in one of the rows `indices`."""
    selected = []
    for key in keys[:_MAX_TESTED_COLUMNS]:
        texts = [_convert_to_text(frame[key][index]) for index in indices]
        if any(_QUANTITY.match(text) and not _DATE_OR_TIME.search(text) for text in texts):
            selected.append(key)
    return selected


def _parse_matrix(frame: pl.DataFrame, keys: Sequence[str]) -> np.ndarray:
    """Return the amounts in the columns `keys`, with the shape (n_rows, n_keys)."""
    return np.reshape([_parse_amounts(frame[key]) for key in keys], (len(keys), frame.height)).T


def _convert_to_text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _parse_amounts(cells: pl.Series) -> np.ndarray:
    """Return `cells` as floats, with 0 for those that are not finite numbers."""
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return np.zeros(len(cells))
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.count() < cells.count() and (
        cells.filter(numbers.is_null()).str.contains(r"^\W{0,3}\d").any()
    ):
        text = cells.str.strip_chars()
        parses = parse_numbers(text, infer_number_format(text))
        numbers = max(parses.values(), key=pl.Series.count).cast(pl.Float64)
    return np.asarray(np.nan_to_num(numbers.to_numpy(), posinf=0, neginf=0))
