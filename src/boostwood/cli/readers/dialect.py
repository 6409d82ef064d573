"""Detection of the dialect of a text file, by one library call."""

from pathlib import Path
from typing import NamedTuple

import duckdb


class Dialect(NamedTuple):
    """The separator, the quote, and the character that escapes a quote if it is not doubled."""

    separator: str
    quote: str
    escape: str | None


def detect_dialect(sample: str, separator: str | None, directory: Path) -> Dialect:
    """Return the dialect that DuckDB detects in `sample`, which must start with the header.

    `separator` is the value of `--separator`.
    """
    separator = "\t" if separator in {"tab", "\\t"} else separator
    if separator is not None and (len(separator.encode()) != 1 or separator in "'\"\\\r\n\0"):
        raise ValueError(f"--separator must be one ASCII character or 'tab', not {separator!r}.")
    (sample_path := directory / "sample.csv").write_text(sample, encoding="utf-8", newline="")
    # Parameter binding would import pandas.
    arguments = [_quote_sql(str(sample_path))]
    arguments += [f"delim={_quote_sql(separator)}"] if separator else []
    query = (
        f"SELECT Delimiter, Quote, Escape FROM sniff_csv({', '.join(arguments)}, comment='', "
        "header=false, all_varchar=true, ignore_errors=true)"
    )
    try:
        with duckdb.connect(config={"threads": 1}) as connection:
            [(delimiter, quote, escape)] = connection.execute(query).fetchall()
    except duckdb.Error:
        raise ValueError("Cannot detect the field separator. Pass --separator.") from None
    # "(empty)" means that the sample does not use the character. Later rows follow RFC 4180.
    quote = quote.replace("(empty)", '"')
    return Dialect(delimiter, quote, None if escape in (quote, "(empty)") else escape)


def _quote_sql(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
