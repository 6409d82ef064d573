"""Detecting the column that orders a table in time, and selecting its latest rows for validation.

No result depends on the order of the rows, or on their distribution among workers.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from boostwood.data.dataset import Dataset
from boostwood.data.encoded import get_column, get_dense_columns
from boostwood.data.time_zones import SECONDS_PER_DAY
from boostwood.data.types import Array, ColumnKey, Encoded

VALIDATION_FRACTION = 0.2
MIN_ROWS, MIN_DISTINCT_TIMES, MAX_MISSING_FRACTION = 100, 10, 0.05
MAX_EVENT_SPAN = 25 * 365 * SECONDS_PER_DAY  # Only a regular series orders a table over more.
MIN_PROXY_CORRELATION = 0.95
_BIRTH_NAME = re.compile(
    r"birth|(?<![a-z])(born|dob|bday)(?![a-z])|gebur|geboor|naiss|nacim|nasci|urodz|рожд"
    r"|出生|生日|生年|誕生",
    re.IGNORECASE,
)


class TimeOrder(NamedTuple):
    column: int  # the index of the time column
    end: float  # the latest time in the training set that is no outlier
    validation_mask: Array | None  # of the local rows; None if the user gave a validation set
    # The time column, and the datetime columns that follow it so closely that they identify a time.
    proxies: list[int]
    has_new_classes: bool = False  # in more than 5% of the latest rows


def find_time_order(
    datasets: Sequence[Dataset], time_column: ColumnKey | None, has_classes: bool
) -> TimeOrder | None:
    """Return the time order of a training set, optionally followed by a validation set.

    `time_column` is "auto", None, or the name or index of a column.
    """
    train_set, schema = datasets[0], datasets[0].schema
    is_named = time_column not in ("auto", None)
    dates = [j for j, column in enumerate(schema.columns) if column.kind == "datetime"]
    if time_column is None or not (dates or is_named):
        return None
    index = _resolve_time_column(train_set, time_column) if is_named else None
    indices = dates if index is None else [*dates, index]
    samples = get_dense_columns(train_set.sample_features(), indices)
    if index is None:
        index = detect_time_column(schema.labels, samples)
        if index is None or train_set.group is not None:
            return None
    times, collective = _read_times(train_set, index), train_set.collective
    inliers = mask_outliers(times, samples[index])
    end = collective.allreduce_max(float(np.fmax.reduce(inliers, initial=-np.inf)))
    masked = {j: mask_outliers(sample, sample) for j, sample in samples.items()}
    proxies = [j for j in samples if j == index or _is_proxy(masked[j], masked[index])]
    if len(datasets) > 1:
        validation_times = get_column(datasets[1].sample_features(), index)
        is_later = np.mean(validation_times >= end) > 0.5
        return TimeOrder(index, end, None, proxies) if is_later else None
    mask = times > _find_cutoff(samples[index])
    n_latest = collective.allreduce_sum(int(mask.sum()))
    if has_classes:
        mask = _exclude_new_classes(train_set, mask)
    if n_validation_rows := collective.allreduce_sum(int(mask.sum())):
        return TimeOrder(index, end, mask, proxies, n_validation_rows < 0.95 * n_latest)
    if is_named:
        raise ValueError(
            f"time_column {schema.labels[index]!r} leaves no rows for validation: it needs at "
            "least two distinct times, and for a classifier two classes that occur both before "
            "and in the latest rows. Pass time_column=None, or X_val and y_val."
        )
    return None


def detect_time_column(labels: Sequence[str], samples: Mapping[int, Array]) -> int | None:
    """Return the index of the datetime column that orders the rows, or None if there is none.

    `samples` has the UTC seconds of each datetime column by index, with NaN for missing values.
    """
    samples = {j: mask_outliers(sample, sample) for j, sample in samples.items()}
    if not (candidates := [j for j in samples if _is_time_axis(labels[j], samples[j])]):
        return None
    # Of a signup date and an order date, the second is the more concentrated.
    narrowest = min(candidates, key=lambda j: float(np.nanstd(samples[j])))
    # Of an order date and a delivery date, the first is the earlier.
    candidates = [j for j in candidates if _is_proxy(samples[j], samples[narrowest])]
    return min(candidates or [narrowest], key=lambda j: float(np.nanmean(samples[j])))


def mask_outliers(times: Array, sample: Array) -> Array:
    """Return `times` with NaN for those far outside of nearly all of `sample`.

    They are typing errors or placeholders, such as 1900-01-01, and say nothing about the period.
    """
    if not len(present := sample[np.isfinite(sample)]):
        return times
    low, high = np.quantile(present, [MAX_MISSING_FRACTION, 1 - MAX_MISSING_FRACTION])
    margin = (high - low) or np.inf
    return np.where((times >= low - margin) & (times <= high + margin), times, np.nan)


def _resolve_time_column(train_set: Dataset, time_column: ColumnKey) -> int:
    (index,) = train_set.schema.resolve_columns([time_column])
    if train_set.schema.columns[index].kind == "category":
        raise ValueError(
            f"time_column {train_set.schema.labels[index]!r} must hold dates or numbers, but it "
            "holds categories. Dates as text must be in ISO 8601, such as 2024-01-31."
        )
    return index


def _read_times(dataset: Dataset, index: int) -> Array:
    """Return a column in host memory, with NaN for infinite values."""

    def copy_column(features: Encoded, rows: slice) -> Array:
        return get_column(features, index)[np.arange(rows.stop - rows.start)]

    times = np.concatenate([np.zeros(0), *dataset.map_partitions(copy_column)])
    return np.where(np.isfinite(times), times, np.nan)


def _is_time_axis(label: str, sample: Array) -> bool:
    """Return whether a datetime column records when rows were observed, not an attribute."""
    times = sample[np.isfinite(sample)]
    if len(times) < max(MIN_ROWS, (1 - MAX_MISSING_FRACTION) * len(sample)):
        return False
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < MIN_DISTINCT_TIMES or _BIRTH_NAME.search(label):
        return False
    if np.ptp(np.quantile(times, [0.01, 0.99])) <= MAX_EVENT_SPAN:
        return True
    spacings = np.diff(distinct)
    is_evenly_spaced = np.mean(np.abs(spacings / np.median(spacings) - 1) < 0.12) > 0.6
    return bool(is_evenly_spaced and np.mean(counts == np.median(counts)) > 0.8)


def _is_proxy(sample: Array, times: Array) -> bool:
    is_present = np.isfinite(sample) & np.isfinite(times)
    a, b = (x[is_present] - x[is_present].sum() / max(is_present.sum(), 1) for x in (sample, times))
    return bool((a * b).sum() > MIN_PROXY_CORRELATION * np.sqrt((a * a).sum() * (b * b).sum()))


def _find_cutoff(sample: Array) -> float:
    """Return the time after which the fraction of rows is closest to VALIDATION_FRACTION."""
    distinct, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if len(distinct) < 2:
        return np.inf
    later_fractions = 1 - np.cumsum(counts[:-1]) / counts.sum()
    return float(distinct[np.abs(later_fractions - VALIDATION_FRACTION).argmin()])


def _exclude_new_classes(train_set: Dataset, mask: Array) -> Array:
    """Move the classes that only occur in `mask` out of it. Clear it unless two classes remain."""
    classes, collective = train_set.target[:, 0], train_set.collective
    n_classes = 1 + int(collective.allreduce_max(classes.max(initial=0)))
    earlier, later = (collective.count_indices(classes[x], n_classes) > 0 for x in (~mask, mask))
    return np.asarray(mask & earlier[classes] & ((earlier & later).sum() > 1))
