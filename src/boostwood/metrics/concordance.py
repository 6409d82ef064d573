"""Harrell's concordance index of risk scores and right-censored times, in O(n log n) time."""

import math

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood.data.dataset import Dataset
from boostwood.data.survival_target import sort_by_descending_time
from boostwood.data.types import Array
from boostwood.metrics.base import Predictions


def compute_concordance(signed_times: Array, risks: Array, weights: Array | None = None) -> float:
    """Return the fraction of comparable pairs in which the earlier event has the higher risk.

    An event is comparable with every later time, and with an equal time that is censored. Equal
    risks count half, and a pair's weight is the product of its rows'. Without a pair, return NaN.
    """
    order = sort_by_descending_time(signed_times)
    distinct_risks, ranks = np.unique(risks, return_inverse=True)
    weights = np.ones(len(order)) if weights is None else weights[order] / weights.max()
    sorted_times, tree = signed_times[order], np.zeros(len(distinct_risks) + 1)
    concordant_weight, pair_weight = _count_pairs(
        sorted_times, ~np.signbit(sorted_times), ranks[order], weights, tree
    )
    return concordant_weight / pair_weight if pair_weight else math.nan


@inline
def _sum_lower_ranks(tree: Array, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank &= rank - 1
    return total


@kernel
def _count_pairs(
    times: Array, events: Array, ranks: Array, weights: Array, tree: Array
) -> tuple[float, float]:
    """Return the weight of the concordant and of the comparable pairs.

    `tree` is a Fenwick tree of the weights by risk rank. It holds the rows that outlive an event.
    """
    concordant_weight, pair_weight, inserted_weight, n_inserted = 0.0, 0.0, 0.0, 0
    for row in range(len(times)):
        if not events[row]:
            continue
        while not (events[n_inserted] and times[n_inserted] == times[row]):
            index = ranks[n_inserted] + 1
            while index < len(tree):
                tree[index] += weights[n_inserted]
                index += index & -index
            inserted_weight += weights[n_inserted]
            n_inserted += 1
        lower = _sum_lower_ranks(tree, ranks[row])
        lower_or_equal = _sum_lower_ranks(tree, ranks[row] + 1)
        concordant_weight += weights[row] * (lower + lower_or_equal) / 2
        pair_weight += weights[row] * inserted_weight
    return concordant_weight, pair_weight


class Concordance:
    greater_is_better = True

    def compute_metric(self, dataset: Dataset, predictions: Predictions) -> float:
        rows = predictions.rows
        weights = dataset.take_weights(rows)
        return compute_concordance(dataset.target[rows, 0], predictions.raw_scores[:, 0], weights)
