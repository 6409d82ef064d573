"""Reader for CSV and TSV files.

Polars reads a regular UTF-8 file directly. Any other file is first validated and rewritten.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from boostwood.cli.readers.dialect import detect_dialect
from boostwood.cli.readers.encoding import UTF8, resolve_encoding
from boostwood.cli.readers.header import Row, find_header, is_data_row, skip_title
from boostwood.cli.readers.numbers import has_unambiguous_point
from boostwood.cli.readers.options import DecimalMark, ReadOptions
from boostwood.cli.readers.records import check_records, is_regular, read_records
from boostwood.cli.readers.table import InputTable

_DIALECT_SAMPLE_CHARACTERS = 1 << 14
_MAX_LINE_REMAINDER = 1 << 12  # Detection takes 0.1 ms per column of the sample.
_SAMPLE_CELLS = 60_000
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 5, 1000
_NULL_MARKERS = ("NA", "N/A", "n/a", "?", "null", "NULL", "None", "\\N", "#N/A", "-", ".")
# Codes with leading zeros, and integers that a float would round, are not plain numbers.
_INTEGER = r"-?(?:0|[1-9][0-9]{0,11})"
_INTEGER_LINES = re.compile(rf"(?:{_INTEGER}\n|\n)*+")
_FLOAT_LINES = re.compile(rf"(?:{_INTEGER}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?\n|\n|(?:NaN|nan)\n)*+")
_DECIMAL_COMMA_LINE = re.compile(r"^\W{0,3}[\d.]+,\d+\D{0,9}$", re.MULTILINE)


def scan_delimited(
    path: Path, name: str, expected_names: Collection[str], options: ReadOptions, directory: Path
) -> InputTable:
    """Scan the text file at `path` lazily, with all columns as strings.

    Messages refer to the file as `name`. `directory` receives temporary files.
    """
    encoding = resolve_encoding(path, name, options)
    try:
        with path.open(encoding=encoding) as file:
            text = file.read(_DIALECT_SAMPLE_CHARACTERS) + file.readline(_MAX_LINE_REMAINDER)
            dialect = detect_dialect(skip_title(text, expected_names), options.separator, directory)
            file.seek(0)
            records = read_records(file, dialect)
            rows = _take_sample(records)
            if (header_index := find_header(rows, expected_names)) is None:
                raise ValueError(f"{name} is empty.")
            # A spreadsheet that splits lines at commas pads them to an equal number of fields.
            is_padded = dialect.separator != "," and rows[header_index][-1].endswith(",")
            if is_padded:
                rows, records = list(_strip_padding(rows)), _strip_padding(records)
            header = rows[header_index]
            has_header = not is_data_row(header, expected_names)
            n_skipped = header_index + has_header
            n_lines = sum(1 + "".join(row).count("\n") for row in rows[:n_skipped])
            is_plain = (
                encoding == UTF8 and dialect.quote == '"' and not (dialect.escape or is_padded)
            )
            if not (is_plain and is_regular(path, n_lines, dialect.separator, len(header))):
                path, n_lines = directory / "regular.csv", 0
                records = itertools.chain(rows[n_skipped:], records)
                records = check_records(
                    records, name, header, n_skipped + 1, dialect.separator, options.keep_rows
                )
                with path.open("w", encoding="utf-8", newline="") as destination:
                    csv.writer(destination, delimiter=dialect.separator).writerows(records)
    except UnicodeError:
        codec = encoding.removesuffix("-sig")
        raise ValueError(f"{name} is not valid {codec} text. Pass --encoding.") from None
    keys = [str(index) for index in range(len(header))]

    def scan_columns(dtypes: dict[str, pl.DataType], null_values: dict[str, str]) -> pl.LazyFrame:
        return pl.scan_csv(
            path.absolute(),
            has_header=False,
            schema=dict.fromkeys(keys, pl.String()) | dtypes,
            separator=dialect.separator,
            skip_lines=n_lines,
            null_values=null_values or None,
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
        )

    def scan_typed(text_keys: Collection[str]) -> pl.LazyFrame:
        sample = [row for row in rows[n_skipped:] if len(row) >= len(keys)]
        columns = dict(zip(keys, zip(*sample, strict=False), strict=False))
        columns = {key: cells for key, cells in columns.items() if key not in text_keys}
        return scan_columns(*_infer_dtypes(columns, options.decimal))

    return InputTable(
        name,
        scan_columns({}, {}),
        header if has_header else None,
        first_row=n_skipped + 1,
        separator=dialect.separator,
        legacy_encoding=None if encoding.startswith("utf") else encoding,
        keep_rows=options.keep_rows,
        scan_typed=scan_typed,
    )


def _take_sample(records: Iterator[list[str]]) -> list[list[str]]:
    rows, n_cells = [], 0
    for row in itertools.islice(records, _MAX_SAMPLE_ROWS):
        rows.append(row)
        if (n_cells := n_cells + len(row)) > _SAMPLE_CELLS and len(rows) >= _MIN_SAMPLE_ROWS:
            break
    return rows


def _strip_padding(records: Iterable[list[str]]) -> Iterator[list[str]]:
    return ([*fields[:-1], "".join(fields[-1:]).rstrip(",")] for fields in records)


def _infer_dtypes(
    columns: Mapping[str, Sequence[str]], decimal: DecimalMark | None
) -> tuple[dict[str, pl.DataType], dict[str, str]]:
    """Return the types and the null markers of the sampled `columns` that are plain numbers.

    The type is Float64 if the file has a decimal point, so that later rows can have fractions.
    Otherwise it is Int64, for which a later 1.234 is an error, not a guess.
    """
    markers, lines, has_comma = {}, {}, decimal == DecimalMark.comma
    for key, cells in columns.items():
        if not _FLOAT_LINES.fullmatch(text := _join_lines(cells)):
            has_comma = has_comma or _DECIMAL_COMMA_LINE.search(text) is not None
            markers[key] = max(_NULL_MARKERS, key=Counter(cells).__getitem__)
            text = _join_lines([cell for cell in cells if cell != markers[key]])
            if not _FLOAT_LINES.fullmatch(text):
                continue
        if not text.isspace():
            lines[key] = text
    if not has_comma and any(has_unambiguous_point(columns[key]) for key in lines):
        dtypes: dict[str, pl.DataType] = dict.fromkeys(lines, pl.Float64())
    else:
        dtypes = {key: pl.Int64() for key in lines if _INTEGER_LINES.fullmatch(lines[key])}
    # In a wide file, the few sampled rows of a column may lack the marker that its others have.
    counts = Counter(marker for key, marker in markers.items() if key in dtypes)
    return dtypes, {
        key: markers.get(key) or counts.most_common(1)[0][0] for key in dtypes if counts
    }


def _join_lines(cells: Row) -> str:
    return "\n".join(cells) + "\n"
