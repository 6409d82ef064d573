"""The baseline hazard of a Cox model, aggregated so that it describes no single training row.

The usual estimate has a step at every event. It would reveal each event's time, and the steps'
sizes would reveal risk scores. So the events are pooled, and only the total hazard of a pool and
the mean and variance of its times are retained.
"""

import numpy as np

from boostwood.data.survival_target import decode_survival_target
from boostwood.data.types import Array
from boostwood.model.survival_curves import MAX_LOG_RISK, ProportionalHazards

MIN_POOL_EVENTS = 5
MAX_DISCRETE_TIMES = 128  # So few times, each shared by rows, are periods and need no pooling.
RESOLUTION = 1 / 256  # A pool covers at least this fraction of the events or of the time span.


def fit_proportional_hazards(
    signed_times: Array, weights: Array | None, raw_scores: Array
) -> ProportionalHazards:
    """Estimate the baseline hazard, given `raw_scores` that include any offsets.

    The hazard of a pool is uniform on the interval that has the mean and variance of its times.
    """
    center = float(raw_scores.mean())
    times, counts, hazards = _estimate_hazards(signed_times, weights, raw_scores - center)
    if not len(times):
        return ProportionalHazards(np.zeros(1), np.zeros(1), center)
    n_distinct = len(np.unique(np.abs(signed_times)))
    is_discrete = n_distinct <= min(len(signed_times) // 2, MAX_DISCRETE_TIMES)
    pools = np.arange(len(times)) if is_discrete else _assign_pools(times, counts)
    fractions = counts / np.bincount(pools, counts)[pools]
    means = np.bincount(pools, fractions * times)
    variances = np.bincount(pools, fractions * (times - means[pools]) ** 2)
    radii, pool_hazards = np.minimum(np.sqrt(3 * variances), means), np.bincount(pools, hazards)
    starts, stops = means - radii, means + radii
    knots = np.concatenate([starts, stops])
    with np.errstate(divide="ignore", invalid="ignore"):
        progress = np.clip((knots[:, None] - starts) / (stops - starts), 0, 1)
    # A pool at a single time is a jump, which its start excludes and its stop includes.
    progress = np.where(np.isnan(progress), np.repeat([0, 1], len(starts))[:, None], progress)
    # Both are sorted, because the cumulative hazard increases with time.
    return ProportionalHazards(np.sort(knots), np.sort((progress * pool_hazards).sum(1)), center)


def _estimate_hazards(
    signed_times: Array, weights: Array | None, raw_scores: Array
) -> tuple[Array, Array, Array]:
    """Return the ascending event times, their numbers of events, and the hazards at a score of 0.

    This is Kalbfleisch and Prentice's estimate, with the mean risk for each of several tied events.
    For equal scores, it is Kaplan and Meier's.
    """
    events, all_times = decode_survival_target(signed_times)
    weights = np.ones(len(events)) if weights is None else weights
    risks = weights * np.exp(np.clip(raw_scores, -MAX_LOG_RISK, MAX_LOG_RISK))
    times, indices = np.unique(all_times, return_inverse=True)
    counts, event_weights, event_risks, censored_risks = (
        np.bincount(indices, values)
        for values in (events, events * weights, events * risks, ~events * risks)
    )
    later_risks = np.append((event_risks + censored_risks)[:0:-1].cumsum()[::-1], 0.0)
    surviving_risks = later_risks + censored_risks
    if not surviving_risks[-1]:  # Half a survivor keeps the last hazard finite.
        surviving_risks[-1] = event_risks[-1] / counts[-1] / 2
    rows = np.flatnonzero(counts)
    hazards = np.log1p(event_risks[rows] / surviving_risks[rows]) / event_risks[rows]
    return times[rows], counts[rows], hazards * event_weights[rows]


def _assign_pools(times: Array, counts: Array) -> Array:
    """Return a pool index for each of the ascending `times`, which have `counts` events.

    A time with enough events is a pool of its own, so discrete times remain exact. The others are
    pooled consecutively, with at least MIN_POOL_EVENTS events each unless they have fewer in all.
    """
    spans = np.diff(times, prepend=times[0]) / (np.ptp(times) or 1.0)
    coverage = np.maximum(counts / counts.sum(), spans)
    is_unpooled = (counts >= MIN_POOL_EVENTS) & (coverage >= RESOLUTION)
    total_counts, total_coverage = (np.cumsum(x[~is_unpooled]) for x in (counts, coverage))
    is_pool_start = np.zeros(len(total_counts), bool)
    start, n_pooled, pooled_coverage = 0, 0, 0.0
    while start < len(total_counts) and total_counts[-1] - n_pooled >= MIN_POOL_EVENTS:
        is_pool_start[start] = start > 0
        last = max(
            total_counts.searchsorted(n_pooled + MIN_POOL_EVENTS),
            total_coverage[:-1].searchsorted(pooled_coverage + RESOLUTION),
        )
        start, n_pooled, pooled_coverage = int(last) + 1, total_counts[last], total_coverage[last]
    pools = np.cumsum(is_unpooled) - 1
    pools[~is_unpooled] = is_unpooled.sum() + np.cumsum(is_pool_start)
    return np.asarray(pools)
