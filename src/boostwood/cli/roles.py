"""Validation and conversion of the columns that options name, such as weights and events."""

import numpy as np
import polars as pl

from boostwood.cli.job import JobOptions
from boostwood.cli.series import strip_name
from boostwood.cli.terminal import quote_value

_BOOLEAN_LABELS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_REQUIREMENTS = {
    "weight": "a finite, non-negative number",
    "offset": "a finite number",
    "exposure": "a finite, positive number",
    "group": "a value",
    "time": "a date or a number",
}


def check_role_column(role: str, values: pl.Series, row_numbers: pl.Series, file_name: str) -> None:
    """Raise ValueError for the first row whose value is not valid for the option `role`."""
    column, values = values, strip_name(values)
    is_valid = values.is_not_null()
    if role == "time":
        if not is_valid.any() or values.dtype.is_numeric() or values.dtype.is_temporal():
            return
        is_valid = ~is_valid
    elif role != "group":
        numbers = values.cast(pl.String) if values.dtype.is_temporal() else values
        numbers = numbers.cast(pl.String if values.dtype == pl.Categorical else numbers.dtype)
        numbers = numbers.cast(pl.Float64, strict=False)
        in_range = {"weight": numbers >= 0, "exposure": numbers > 0}.get(role, is_valid)
        is_valid = (numbers.is_finite() & in_range).fill_null(False)
    requirement = f"--{role} requires {_REQUIREMENTS[role]} in every row"
    check_values(column, is_valid, requirement, row_numbers, file_name)


def check_values(
    column: pl.Series, is_valid: pl.Series, requirement: str, row_numbers: pl.Series, file_name: str
) -> None:
    """Raise ValueError for the first invalid row. `requirement` completes the message."""
    if not is_valid.all():
        index = (~is_valid).arg_true()[0]
        value = "no value" if column[index] is None else quote_value(column[index])
        raise ValueError(
            f"Row {row_numbers[index]} of {file_name} has {value} in column "
            f"{quote_value(column.name)}, but {requirement}."
        )


def convert_flags(
    column: pl.Series, positive: str | None, noun: str, row_numbers: pl.Series, file_name: str
) -> np.ndarray:
    """Return whether each value is `--positive`, or else true. `noun` names such a row."""
    labels = _normalize_flags(column)
    check_values(column, labels.is_not_null(), "every row requires one", row_numbers, file_name)
    if positive is None:
        requirement = (
            "the valid values are 1 or 0, true or false, or yes or no. "
            f"Name the {noun}'s value with --positive"
        )
        check_values(column, labels.is_in(["0", "1"]), requirement, row_numbers, file_name)
    return np.asarray(labels == _normalize_flags(pl.Series([positive or "1"]))[0])


def _normalize_flags(values: pl.Series) -> pl.Series:
    labels = strip_name(values).cast(pl.String).str.strip_chars().str.to_lowercase()
    return labels.str.strip_suffix(".0").replace(_BOOLEAN_LABELS)


def convert_exposure(features: pl.DataFrame, options: JobOptions) -> pl.DataFrame:
    """Replace the `--exposure` column, if there is one, by its logarithm: the offset column."""
    if options.exposure is None or (name := options.offset_column) is None:
        return features
    if name in features.columns:
        raise ValueError(
            f"--exposure creates the column {quote_value(name)}. Exclude it with --drop."
        )
    logarithms = strip_name(features[options.exposure]).cast(pl.Float64).log().alias(name)
    return features.clone().replace_column(features.get_column_index(options.exposure), logarithms)
