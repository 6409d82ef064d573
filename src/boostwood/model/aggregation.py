"""Aggregations of member predictions other than a sum: the weighted median and majority votes."""

import numpy as np

from boostwood._jit.decorators import helper, kernel
from boostwood._jit.math import mix_seed


def compute_weighted_median(predictions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's smallest prediction at which the cumulative weight reaches half the total.

    `predictions` has shape (n_rows, n_members), and its rows are reordered in place.
    """
    medians, scratch = np.empty(len(predictions)), np.empty(predictions.shape[1])
    _find_medians(predictions, weights.reshape(scratch.shape), weights.sum() / 2, scratch, medians)
    return medians


@kernel
def _find_medians(
    predictions: np.ndarray, weights: np.ndarray, half: float, scratch: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        for member in range(len(scratch)):
            scratch[member] = weights[member]
        out[row] = select_by_weight(predictions[row], scratch, 0, len(scratch), half)


@helper
def select_by_weight(
    values: np.ndarray, weights: np.ndarray, start: int, stop: int, target_weight: float
) -> float:
    """Return the smallest value in a range at which the cumulative weight reaches `target_weight`.

    This is a quickselect, which reorders both arrays.
    """
    while True:
        pivot = values[start + mix_seed(start, stop) % (stop - start)]
        middle, weight_below = _partition_values(values, weights, start, stop, pivot)
        if weight_below >= target_weight and middle > start:
            stop = middle
            continue
        successor = np.nextafter(pivot, np.inf)
        start, weight_equal = _partition_values(values, weights, middle, stop, successor)
        target_weight -= weight_below + weight_equal
        if target_weight <= 0.0 or start in (middle, stop):
            return pivot


@helper
def _partition_values(
    values: np.ndarray, weights: np.ndarray, start: int, stop: int, bound: float
) -> tuple[int, float]:
    """Move the values below `bound` to the front, and return their end index and weight sum."""
    weight_sum = 0.0
    for i in range(start, stop):  # Branch-free.
        value, weight = values[i], weights[i]
        values[i], weights[i] = values[start], weights[start]
        values[start], weights[start] = value, weight
        weight_sum += weight * (value < bound)
        start += value < bound
    return start, weight_sum


def compute_majority(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Return the majority of three class indices. If all differ, the third decides."""
    return np.where(first == second, first, third)


def compute_committee_votes(labels: np.ndarray, committees: np.ndarray) -> list[np.ndarray]:
    """Return the three votes of the last committee, given class indices by [row, member].

    A row of `committees` has three voters: member i, or if i is negative the earlier committee ~i.
    """
    decisions: list[np.ndarray] = []
    votes = [labels[:, 0]] * 3
    for voters in committees.tolist():
        votes = [labels[:, voter] if voter >= 0 else decisions[~voter] for voter in voters]
        decisions.append(compute_majority(*votes))
    return votes


def compute_vote_fractions(votes: list[np.ndarray], n_classes: int) -> np.ndarray:
    """Return each class's fraction of three votes. If all differ, the third counts twice."""
    first, second, third = votes
    counts, rows = np.zeros((len(first), n_classes)), np.arange(len(first))
    for labels in votes:
        counts[rows, labels] += 1
    counts[rows, third] += (first != second) & (counts[rows, third] == 1)
    return counts / counts.sum(axis=1, keepdims=True)
