"""Survival analysis in the commands, which carry the target as one column of signed times."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from boostwood.cli.roles import check_values, convert_flags
from boostwood.cli.series import strip_name
from boostwood.model.survival_curves import SurvivalCurves


def join_events(
    times: pl.Series,
    events: pl.Series,
    event_label: str | None,
    row_numbers: pl.Series,
    file_name: str,
) -> pl.Series:
    """Return `times` as floats, with the sign bit set in the rows that are censored.

    `event_label` is `--positive`. Every other value of `events` then means censoring.
    """
    is_event = convert_flags(events, event_label, "event", row_numbers, file_name)
    numbers = strip_name(convert_to_days(times)).cast(pl.Float64).to_numpy()
    is_valid = pl.Series(np.isfinite(numbers) & (numbers >= 0))
    requirement = "survival analysis requires a non-negative duration"
    check_values(times, is_valid, requirement, row_numbers, file_name)
    return pl.Series(times.name, np.copysign(numbers, is_event - 0.5))


def convert_to_days(times: pl.Series) -> pl.Series:
    """Return a column of durations as numbers of days, and any other column unchanged."""
    if times.dtype != pl.Duration:
        return times
    return strip_name(times).dt.total_days(fractional=True).alias(times.name)


def create_survival_columns(
    risks: np.ndarray, curves: SurvivalCurves, horizons: Sequence[float]
) -> list[pl.Series]:
    """Return the columns that `predict` writes. A median that is never reached is missing."""
    medians = curves.predict_median_time(risks)
    probabilities = {f"survival_{x:.15g}": curves.predict_survival(risks, x) for x in horizons}
    return [
        pl.Series("prediction", risks),
        pl.Series("median_time", np.where(np.isinf(medians), np.nan, medians), nan_to_null=True),
        *map(pl.Series, probabilities, probabilities.values()),
    ]
