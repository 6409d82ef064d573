"""Warnings about input that is readable, but may not be read as the user intends."""

import math
import os
import warnings
from typing import NamedTuple

from boostwood.data.types import Array
from boostwood.errors import InputWarning

MIN_BATCH_ROWS = 20  # non-missing rows; a smaller batch is no evidence that a column changed
MIN_UNKNOWN_ROWS = 10
# An identifier column has more distinct values than this, and fewer rows per value on average.
IDENTIFIER_VALUES, IDENTIFIER_ROWS = 100, 10

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class UnknownValues(NamedTuple):
    """A summary of the rows of one column whose values were not seen at fit."""

    n_unknown: int
    n_present: int  # non-missing rows, known or unknown
    example: object  # the most frequent unknown value


def estimate_unknown_rate(counts: Array, min_count: int) -> float | None:
    """Return the expected fraction of new rows with an unknown value, or None for an identifier.

    `counts` has the row count of each distinct value. Values with fewer than `min_count` rows are
    not categories. This is the leave-one-out (Good-Turing) estimate.
    """
    row_count = int(counts.sum())
    if len(counts) > IDENTIFIER_VALUES and row_count < IDENTIFIER_ROWS * len(counts):
        return None
    return (int(counts[counts <= min_count].sum()) + 1) / (row_count + 1)


def check_unknown_values(label: str, unknown: UnknownValues, expected_rate: float) -> None:
    """Warn if the unknown rows exceed a conservative rate by three standard deviations."""
    n_unknown, n_present, example = unknown
    rate = min(3 * expected_rate + 0.03, 1.0)
    limit = n_present * rate + 3 * math.sqrt(n_present * rate * (1 - rate))
    if n_present >= MIN_BATCH_ROWS and n_unknown > max(limit, MIN_UNKNOWN_ROWS - 1):
        _issue_warning(
            f"Column {label!r} has a value that was not seen at fit, such as {example!r}, in "
            f"{n_unknown:,} of {n_present:,} rows; the expected rate is {expected_rate:.1%}. "
            "Unknown values are treated as missing values."
        )


def warn_missing_names(estimator_name: str) -> None:
    """Warn with scikit-learn's first sentence, so that existing warning filters apply."""
    _issue_warning(
        f"X does not have valid feature names, but {estimator_name} was fitted with feature names. "
        "Its columns are assumed to be in the order of feature_names_in_."
    )


def warn_unparsed_value(label: str, example: str) -> None:
    _issue_warning(
        f"Column {label!r} is read as a category, although most of its values look like numbers "
        f"or dates: {example!r} cannot be parsed, or is ambiguous. Convert the column to a numeric "
        "or datetime dtype, or declare it as categorical by its dtype or in categorical_features."
    )


def warn_text_on_cluster(label: str) -> None:
    _issue_warning(
        f"Column {label!r} may hold text, but training on a cluster computes no text features and "
        "reads it as a category. Set text_features=None to confirm this, or fit on one machine."
    )


def _issue_warning(message: str) -> None:
    warnings.warn(message, InputWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
