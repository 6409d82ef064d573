"""Column formats, which are inferred from the training file and saved with the model."""

from typing import Literal, NotRequired, TypedDict, TypeGuard, get_args

import polars as pl

from boostwood.cli.readers.options import DateOrder, DecimalMark

ColumnKind = Literal["number", "date", "boolean", "text", "duration"]
# The locale-dependent part of the notation of a number or a date. Other kinds have none.
type Style = DecimalMark | DateOrder | None
# The same values, parsed in each style of their kind. A value that does not parse is null.
type Parses = dict[Style, pl.Series]

MAX_CODE_DIGITS = 64


class ColumnFormat(TypedDict):
    """How a column is parsed. The keys are stored in model files, so they cannot be renamed."""

    kind: ColumnKind
    style: NotRequired[str]  # The decimal mark or date order, if the training file determined it.
    unit: NotRequired[str]  # Empty for none. If absent, any currency and "%" are accepted.
    magnitudes: NotRequired[bool]  # Whether K, M and B are multipliers, not units.
    last_year: NotRequired[int]  # The end of the century that two-digit years denote.
    minutes: NotRequired[bool]  # Whether 12:30 is minutes and seconds, not hours and minutes.
    digits: NotRequired[int]  # The width of zero-padded codes, whose zeros spreadsheets strip.
    verbatim: NotRequired[bool]  # Whether strings such as "NA" are categories, not missing values.
    exact: NotRequired[bool]  # Whether cells are passed on unchanged, as for a `HashedColumn`.


VERBATIM_TEXT: ColumnFormat = {"kind": "text", "verbatim": True}


class FileFormat(TypedDict, total=False):
    """How the training file was parsed. It is stored in the schema, and is empty by default."""

    target: str
    separator: str | None
    encoding: str  # Only if it is not Unicode.
    columns: dict[str, ColumnFormat]
    missing: list[str]


def is_column_format(value: object) -> TypeGuard[ColumnFormat]:
    """Return whether `value`, which was loaded from a model file, is a valid column format."""
    return (
        isinstance(value, dict)
        and value.get("kind") in get_args(ColumnKind)
        and isinstance(value.get("unit", ""), str)
        and all(
            type(number := value.get(key, 0)) is int and 0 <= number <= limit
            for key, limit in (("digits", MAX_CODE_DIGITS), ("last_year", 9999))
        )
    )
