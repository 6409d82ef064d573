"""Selecting the bin thresholds of a numeric feature from its sorted values.

With at most `max_bins` distinct values, each gets its own bin. Otherwise there are three steps:

1. Thresholds are forced where quantiles would lose information: around frequent values, around
   spikes (values far more frequent than their neighbors), and in wide empty intervals, such as
   the one next to a -999 sentinel.
2. In each tail, bins shrink geometrically, so that a split can isolate very few rows.
3. The remaining bins get about equal row counts.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood.data.types import Array

BIN_MIN, BIN_MAX, BIN_THRESHOLD = range(3)  # the rows of a bounds array
SPIKE_RATIO = 8  # of a spike's row count to that of either neighboring value
# A tail holds 1 / divisor of the rows. With 255 bins, the row count beyond successive thresholds
# falls by a factor of 1.25 in a long tail, and of 2 in a short one, which needs fewer bins.
LONG_TAIL_DIVISOR, SHORT_TAIL_DIVISOR = 64, 256
MIN_TAIL_ROWS = 8  # beyond the outermost tail threshold
MIN_BINS_FOR_TAILS = 128  # a smaller `max_bins` disables step 2
MAX_FLOAT64 = float(np.finfo(np.float64).max)


def compute_bin_bounds(sorted_values: Array, n_zeros: int, max_bins: int) -> tuple[Array, bool]:
    """Return the bounds of the bins, and whether each bin holds one distinct value.

    The bounds have shape (3, n_bins): each bin's minimum, maximum and upper threshold.
    `sorted_values` has NaN last, and omits `n_zeros` further rows whose value is 0.
    """
    capacity = len(sorted_values) + 2
    bounds = np.empty((3, min(capacity, max_bins)))
    buffers = np.empty(capacity), np.empty(capacity, np.int32), np.zeros(capacity, np.uint8)
    n_bins, n_distinct = _fill_bounds(sorted_values, n_zeros, max_bins, *buffers, bounds)
    return bounds[:, :n_bins], n_distinct <= max_bins


@inline
def compute_midpoint(low: float, high: float) -> float:
    """Return a threshold near the middle for which `low <= threshold < high`."""
    if high == np.inf:
        return MAX_FLOAT64
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel
def _fill_bounds(
    sorted_values: Array,
    n_zeros: int,
    max_bins: int,
    values: Array,
    counts: Array,
    ends_bin: Array,
    bounds: Array,
) -> tuple[int, int]:
    """Return the number of bins and of distinct values.

    `values`, `counts` and `ends_bin` are scratch buffers with an entry per distinct value. Here and
    below, `n` is the number of distinct values, and `n_regular` the number of rows whose value is
    not frequent.
    """
    n, n_rows = _count_values(sorted_values, n_zeros, values, counts)
    if n > max_bins:
        n_forced, n_regular = _force_thresholds(values, counts, n, n_rows, max_bins, ends_bin)
        budget = (max_bins - n_forced) // 10 if max_bins >= MIN_BINS_FOR_TAILS else 0
        n_forced += _split_tail(values, counts, n, n_regular, max_bins, budget, 1, ends_bin)[0]
        n_upper, stop = _split_tail(values, counts, n, n_regular, max_bins, budget, -1, ends_bin)
        for i in range(stop, n):  # the upper tail gets none of the remaining bins
            n_regular -= 0 if _is_frequent(counts[i], n_rows, max_bins) else counts[i]
        n_free_bins = max_bins - n_forced - n_upper
        _add_quantile_thresholds(counts, stop, n_rows, n_regular, n_free_bins, max_bins, ends_bin)
    n_bins = first = 0
    for i in range(n):
        if n <= max_bins or ends_bin[i] or i == n - 1:
            threshold = compute_midpoint(values[i], values[i + 1]) if i < n - 1 else np.inf
            bounds[BIN_MIN, n_bins] = values[first]
            bounds[BIN_MAX, n_bins] = values[i]
            bounds[BIN_THRESHOLD, n_bins] = threshold
            n_bins += 1
            first = i + 1
    return n_bins, n


@helper
def _count_values(
    sorted_values: Array, n_zeros: int, values: Array, counts: Array
) -> tuple[int, int]:
    """Run-length encode the values. Return the number of runs and of non-missing rows."""
    last, previous, run_length, n_rows = -1, np.nan, 0, n_zeros
    for i in range(len(sorted_values) + 1):
        x = sorted_values[i] if i < len(sorted_values) else np.nan
        if n_zeros and not x < 0.0:
            last += 1
            values[last], counts[last] = 0.0, n_zeros
            previous, run_length, n_zeros = 0.0, n_zeros, 0
        if x != x:
            break
        last += x != previous
        run_length = run_length * (x == previous) + 1
        values[last], counts[last], previous = x + 0.0, run_length, x  # -0.0 becomes 0.0
        n_rows += 1
    return last + 1, n_rows


@inline
def _is_frequent(count: int, n_rows: int, max_bins: int) -> bool:
    """Fewer than `3 / 8 * max_bins` values can be frequent, so two thresholds for each fit."""
    return 3 * count * max_bins > 8 * n_rows


@helper
def _force_thresholds(
    values: Array, counts: Array, n: int, n_rows: int, max_bins: int, ends_bin: Array
) -> tuple[int, int]:
    """Mark the thresholds of step 1. Return their number, and `n_regular`."""
    interquartile_range = values[3 * n // 4] - values[n // 4]
    spike_budget = interval_budget = max_bins // 16
    n_forced = n_below = 0
    n_regular, was_isolated = n_rows, False
    for i in range(n):
        is_rare = counts[i] < SPIKE_RATIO and not _is_frequent(counts[i], n_rows, max_bins)
        if i and is_rare and not was_isolated and values[i] - values[i - 1] < interquartile_range:
            n_below += counts[i]  # This shortcut takes nearly all values.
            continue
        is_isolated = _is_frequent(counts[i], n_rows, max_bins)
        if is_isolated:
            n_regular -= counts[i]
        elif counts[i] >= SPIKE_RATIO and spike_budget:
            neighbor_count = max(counts[i - 1] if i else 0, counts[i + 1] if i < n - 1 else 0)
            is_isolated = counts[i] >= SPIKE_RATIO * neighbor_count
            spike_budget -= is_isolated
        if i:
            distance, n_outer = values[i] - values[i - 1], min(n_below, n_rows - n_below)
            is_distant = distance > interquartile_range and interval_budget > 0 and n_outer >= 3
            interval_budget -= is_distant
            is_boundary = is_isolated or was_isolated or is_distant or distance == np.inf
            if is_boundary and n_forced < max_bins - 1:
                ends_bin[i - 1] = True
                n_forced += 1
        n_below += counts[i]
        was_isolated = is_isolated
    return n_forced, n_regular


@helper
def _find_tail(counts: Array, n: int, max_rows: float, direction: int) -> tuple[int, int]:
    """Return the index of the first value that is not in the tail, and the tail's row count."""
    index, row_count = (0 if direction > 0 else n - 1), 0
    while row_count + counts[index] <= max_rows:
        row_count += counts[index]
        index += direction
    return index, row_count


@helper
def _split_tail(
    values: Array,
    counts: Array,
    n: int,
    n_regular: int,
    max_bins: int,
    budget: int,
    direction: int,
    ends_bin: Array,
) -> tuple[int, int]:
    """Mark at most `budget` thresholds in the lower tail (`direction` 1) or the upper one (-1).

    They are added from the inner end outwards, and the innermost bin is about as large as a
    quantile bin. Return their number, and the index after the innermost one (`n` if there is none).
    """
    index, n_outer = _find_tail(counts, n, n_regular / LONG_TAIL_DIVISOR, direction)
    length = abs(values[0 if direction > 0 else n - 1] - values[index])
    is_long = length > (values[3 * n // 4] - values[n // 4]) / 2
    divisor = LONG_TAIL_DIVISOR if is_long else SHORT_TAIL_DIVISOR
    ratio, limit, n_added = 1 + divisor / max_bins, n_regular / divisor, 0
    index, n_outer = _find_tail(counts, n, limit, direction)
    boundary = index + (direction < 0) if budget and n_outer >= MIN_TAIL_ROWS else n
    while n_outer >= MIN_TAIL_ROWS and n_added < budget:
        index -= direction
        if n_outer <= limit:
            last = index if direction > 0 else index - 1
            n_added += not ends_bin[last]
            ends_bin[last], limit = True, n_outer / ratio
        n_outer -= counts[index]
    return n_added, boundary


@helper
def _add_quantile_thresholds(
    counts: Array,
    n: int,
    n_rows: int,
    n_regular: int,
    n_free_bins: int,
    max_bins: int,
    ends_bin: Array,
) -> None:
    """End each bin at the value that brings it closest to the remaining rows per remaining bin."""
    bin_size = 0
    for i in range(n - 1):
        bin_size += 0 if _is_frequent(counts[i], n_rows, max_bins) else counts[i]
        is_full = (2 * bin_size + counts[i + 1]) * n_free_bins >= 2 * n_regular
        if not ends_bin[i] and is_full and n_free_bins > 1:
            ends_bin[i] = True
            n_free_bins -= 1
        if ends_bin[i]:
            n_regular -= bin_size
            bin_size = 0
