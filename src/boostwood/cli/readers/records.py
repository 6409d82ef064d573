"""Validation of the records of a text file, which Polars would pad or merge silently."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from boostwood.cli.readers.dialect import Dialect
from boostwood.cli.readers.header import Row
from boostwood.cli.readers.non_data_rows import BLANK_PATTERN
from boostwood.cli.readers.table import FIELD_COUNT_HINT, KEEP_ROWS_HINT
from boostwood.cli.terminal import format_count, print_note, quote_value

_BLOCK_BYTES, _MAX_QUOTED_LINES = 1 << 18, 10_000
_QUOTE, _LINE_FEED, _CARRIAGE_RETURN = b'"\n\r'
_MIN_MERGED_SEPARATORS = 20  # Prose does not have this many at the positions of fields.
_UNMATCHED_QUOTE_HINT = 'Close the quote ("), or remove it.'


def read_records(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    """Yield the fields of each record in `lines`."""
    csv.field_size_limit(2**31 - 1)
    lines = (line.removeprefix("\ufeff") for line in lines)
    separator, quote, escape = dialect
    if escape:  # The csv module would delete the backslash in \N and in C:\data.
        pair = re.compile(f"({re.escape(escape)})([{re.escape(escape + quote)}])?")
        lines = (pair.sub(lambda match: match[1] + (match[2] or match[1]), x) for x in lines)
    return csv.reader(
        lines, delimiter=separator, quotechar=quote, escapechar=escape, skipinitialspace=True
    )


def is_regular(path: Path, n_skipped_lines: int, separator: str, width: int) -> bool:
    """Return whether a UTF-8 file consists of well-quoted records of `width` fields.

    Separators are counted per block, so an excess can hide a deficit. Polars rejects the excess.
    """
    with path.open("rb") as file:
        for _ in range(n_skipped_lines):
            if b"\r" in file.readline(_BLOCK_BYTES << 8).removesuffix(b"\r\n"):
                return False
        while block := _read_block(file):
            # Polars reads empty lines as rows of nulls, so those at the end are harmless.
            codes = np.frombuffer(b"\n%b\n" % block.rstrip(b"\r\n"), np.uint8)
            is_separator, is_line_end = codes == ord(separator), codes == _LINE_FEED
            if b"\r" in block and ((codes[:-1] == _CARRIAGE_RETURN) > is_line_end[1:]).any():
                return False
            if b'"' in block:
                if (is_quoted := _find_quoted_bytes(codes, separator)) is None:
                    return False
                if (is_line_end & is_quoted).any():
                    if _may_join_rows(is_separator, is_line_end, is_quoted, width):
                        return False
                    is_line_end &= ~is_quoted
                is_separator &= ~is_quoted
            if np.count_nonzero(is_separator) != (np.count_nonzero(is_line_end) - 1) * (width - 1):
                return False
    return True


def _read_block(file: BinaryIO) -> bytes:
    """Read whole lines, and continue for a limited number of them to the end of an open quote."""
    lines = [file.read(_BLOCK_BYTES) + file.readline()]
    n_quotes = lines[0].count(_QUOTE)
    while n_quotes % 2 and len(lines) < _MAX_QUOTED_LINES:
        lines.append(file.readline())
        n_quotes += lines[-1].count(_QUOTE)
    return b"".join(lines)


def _may_join_rows(
    is_separator: np.ndarray, is_line_end: np.ndarray, is_quoted: np.ndarray, width: int
) -> bool:
    """Return whether a quote is unclosed, or spans two lines that each could be a record."""
    ends = np.flatnonzero(is_line_end)
    counts = np.diff(np.flatnonzero(is_separator).searchsorted(ends))
    record_indices = np.cumsum(~is_quoted[ends[:-1]])[counts == width - 1]
    return bool(is_quoted[-1] or (np.diff(record_indices) == 0).any())


def _find_quoted_bytes(codes: np.ndarray, separator: str) -> np.ndarray | None:
    """Return a mask of the bytes in quotes, or None if a quote is not at the edge of a field."""
    quotes = np.flatnonzero(codes == _QUOTE)
    is_edge = np.zeros(256, bool)
    is_edge[[ord(separator), _QUOTE, _LINE_FEED, _CARRIAGE_RETURN]] = True
    if not (is_edge[codes[quotes[::2] - 1]].all() and is_edge[codes[quotes[1::2] + 1]].all()):
        return None
    lengths = np.diff(quotes, prepend=0, append=len(codes))
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


def check_records(
    records: Iterable[list[str]],
    name: str,
    header: Row,
    first_row: int,
    separator: str,
    keep_rows: bool,
) -> Iterator[list[str]]:
    """Yield `records` with the width of `header`, and raise ValueError for a damaged one.

    Short records at the end of the file are footnotes, if they have one field of text or follow a
    blank line. They are skipped, unless `keep_rows` is true, which pads all short records.
    """
    width = len(header)
    min_width = max((index + 1 for index, cell in enumerate(header) if cell.strip()), default=1)
    footnote: tuple[int, list[str]] | None = None
    follows_blank, has_quote_note = False, False
    for row, fields in enumerate(records, first_row):
        text, location = separator.join(fields), f"Row {row} of {name}"
        if "\n" in text and (n_merged := _count_merged_lines(text, separator, width)):
            problem = f"{location} has a quote that joins {n_merged:,} lines into one row."
            if (n_merged - 1) * (width - 1) >= _MIN_MERGED_SEPARATORS:
                raise ValueError(f"{problem} {_UNMATCHED_QUOTE_HINT}")
            if not has_quote_note:
                print_note(f"{problem} If they are separate rows, remove the quote.")
            has_quote_note = True
        if len(fields) > width and "".join(fields[width:]).strip():
            raise ValueError(_describe_field_count(location, fields, width))
        if is_blank := re.match(BLANK_PATTERN, "".join(fields)) is not None:
            follows_blank = True
        elif len(fields) < min_width and not keep_rows:
            is_text = len(fields) == 1 and any(map(str.isalpha, text))
            if "\n" in text or not (footnote or follows_blank or is_text):
                raise ValueError(_describe_field_count(location, fields, width))
            footnote = footnote or (row, fields)
        elif footnote:
            location = f"Row {footnote[0]} of {name}"
            raise ValueError(_describe_field_count(location, footnote[1], width))
        if not footnote:
            follows_blank = is_blank
            yield fields if len(fields) == width else (fields + [""] * width)[:width]
    if footnote:
        print_note(
            f"Skipped the footnote {quote_value(separator.join(footnote[1]))} in {name}, "
            f"from row {footnote[0]} to the end. {KEEP_ROWS_HINT}"
        )


def _count_merged_lines(text: str, separator: str, width: int) -> int:
    """Return the line count of a record in which each line could be a record, or else 0."""
    lines = [line for line in text.split("\n") if line]
    is_merged = width > 1 and all(line.count(separator) == width - 1 for line in lines)
    return len(lines) if is_merged and len(lines) > 1 else 0


def _describe_field_count(location: str, fields: Row, width: int) -> str:
    comparison, hint = "more", FIELD_COUNT_HINT
    if len(fields) < width:
        comparison, hint = "fewer", "Correct it, or pass --keep-rows to pad it with missing values."
    if any("\n" in field for field in fields):
        hint = f"It has a quote that continues on the next line. {_UNMATCHED_QUOTE_HINT}"
    return (
        f"{location} has {comparison} fields than the header: "
        f"{format_count(len(fields), 'field')} instead of {width:,}. {hint}"
    )
