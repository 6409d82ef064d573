"""Exclusion of the columns of a training file that are not features: indexes and identifiers."""

import re
from collections.abc import Collection

import polars as pl

from boostwood.cli.readers.header import split_words
from boostwood.cli.readers.table import InputTable
from boostwood.cli.terminal import print_note, quote_value

# The names under which pandas and Dask write an index to Parquet.
INDEX_NAME = re.compile(r"__index_level_\d+__|__null_dask_index__")

_ENTITIES = "row|record|customer|client|user|order|patient|member|account|case|loan|transaction"
# A pattern for the lowercase words of a name, joined by spaces.
_IDENTIFIER_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|guid|identifier|key|no|nr|num|number|#|({_ENTITIES})id)|id .*"
    r"|unnamed \d+( \d+)?|index|idx|level 0|row ?(names?|index)?|obs|serial|.*(编号|序号)"
)
_NAME_HINT = re.compile(r"id|key|n[oru]|#|unnamed|index|level|row|obs|serial|号", re.IGNORECASE)
MIN_UNIQUE_FRACTION = 0.99  # A few duplicated rows do not make an identifier informative.


def select_feature_names(
    table: InputTable,
    frame: pl.DataFrame,
    excluded_keys: Collection[str],
    kept_keys: Collection[str],
) -> list[str]:
    """Return the names of the feature columns of `frame`, and print a note for each other one."""
    names = []
    for key in table.header:
        name = table.get_name(key)
        if key in excluded_keys:
            continue
        if key in kept_keys:
            names.append(name)
        elif not table.header[key]:
            if frame[key].count() and _has_values(frame[key]):
                report_exclusion(name, "has no name in the header")
        elif INDEX_NAME.fullmatch(name):
            report_exclusion(name, "is the index of a data frame")
        elif has_identifier_name(name) and has_identifier_values(frame[key]):
            report_exclusion(name, "identifies the rows")
        else:
            names.append(name)
    return names


def report_exclusion(name: str, reason: str) -> None:
    """Print a note that the column `name` is not a feature."""
    print_note(f"Dropped {quote_value(name)}, which {reason}. Pass --keep {name!r} to use it.")


def _has_values(cells: pl.Series) -> bool:
    return cells.dtype != pl.String or cells.str.contains(r"\S").any()


def has_identifier_name(name: str) -> bool:
    """Return whether `name` is like `id`, `CustomerID`, `Order No.` or `Unnamed: 0`."""
    return bool(_NAME_HINT.search(name) and _IDENTIFIER_NAME.fullmatch(" ".join(split_words(name))))


def has_identifier_values(cells: pl.Series) -> bool:
    """Return whether `cells` are distinct integers or codes, and not free text or measurements."""
    if cells.dtype.is_numeric():
        is_code = cells.dtype.is_integer() or (cells % 1 == 0).all()
    elif cells.dtype in (pl.String, pl.Categorical):
        sample = cells.head(1000).drop_nulls().cast(pl.String).str.strip_chars()
        # Text has several words or is in a script without spaces. A fraction or date is a value.
        is_value = sample.str.contains(r"\pL\S* +\S*\pL|[^\x00-\x7f]{6}|^-?\d+[.,]\d*[1-9]$")
        is_code = 2 * (is_value | sample.str.contains(r"^\d{4}-\d\d-\d\d\b")).sum() < len(sample)
    else:
        return False
    return is_code and cells.n_unique() >= MIN_UNIQUE_FRACTION * len(cells)
