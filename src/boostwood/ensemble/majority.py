"""Schapire's boosting (1990): a recursive majority vote of three learners."""

import numpy as np
from sklearn.base import BaseEstimator

from boostwood.data.types import Array
from boostwood.ensemble.learners import BaseLearner
from boostwood.model.aggregation import compute_majority
from boostwood.model.trees import Trees


class MajorityBooster:
    """Builds the committees of three voters.

    Voter `i` is member `i`, or committee `~i` if `i` is negative. A committee follows its voters.
    """

    def __init__(self, learner: BaseLearner, labels: Array, partition: bool) -> None:
        self.learner, self.labels, self.partition = learner, labels, partition
        self.members: list[tuple[Trees | BaseEstimator, int]] = []  # each with its seed
        self.committees: list[tuple[int, int, int]] = []

    def fit_voter(self, weights: Array, depth: int) -> tuple[int, Array]:
        """Fit a voter to the distribution `weights`. Return it and its label for every row."""
        if depth == 0 or (self.partition and np.count_nonzero(weights) < 3):
            fitted = self.learner.fit_subset(weights)
            self.members.append((fitted.member, fitted.seed))
            return len(self.members) - 1, fitted.predict_labels()
        subsets = self._partition_weights(weights) if self.partition else [weights] * 3
        first, first_labels = self.fit_voter(subsets[0], depth - 1)
        is_error = first_labels != self.labels
        if not subsets[1][is_error].any():
            return first, first_labels
        n_members, n_committees = len(self.members), len(self.committees)
        balanced = self._balance_errors(subsets[1], is_error)
        second, second_labels = self.fit_voter(balanced, depth - 1)
        disagreement = subsets[2] * (first_labels != second_labels)
        if not disagreement.any():  # Without a third voter, the second cannot change a prediction.
            del self.members[n_members:], self.committees[n_committees:]
            return first, first_labels
        third, third_labels = self.fit_voter(disagreement / disagreement.sum(), depth - 1)
        self.committees.append((first, second, third))
        return -len(self.committees), compute_majority(first_labels, second_labels, third_labels)

    def _partition_weights(self, weights: Array) -> list[Array]:
        """Split the rows into three stratified subsets, and return the weights of each."""
        rows = self.learner.rng.permutation(np.flatnonzero(weights))
        rows = rows[self.labels[rows].argsort(kind="stable")]
        subsets = np.zeros((3, len(weights)))
        subsets[np.arange(len(rows)) % 3, rows] = weights[rows]
        return list(subsets)

    def _balance_errors(self, weights: Array, is_error: Array) -> Array:
        """Return a distribution in which the misclassified rows have half of the weight."""
        incorrect, correct = weights * is_error, weights * ~is_error
        if self.partition:
            rows = self.learner.rng.permutation(np.flatnonzero(correct))
            correct[rows[np.count_nonzero(incorrect) :]] = 0.0
        balanced: Array = (incorrect / incorrect.sum() + correct / (correct.sum() or 1.0)) / 2
        return balanced
