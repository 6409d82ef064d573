"""Schapire's boosting (1990): a majority vote of three learners."""

from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from boostwood.data.types import Array, RandomStateLike, TableLike, TargetLike, VectorLike
from boostwood.ensemble.majority import MajorityBooster
from boostwood.estimators.base import (
    LabelClassifierMixin,
    rollback_on_error,
    store_parameters,
    wrap_prediction,
)
from boostwood.estimators.constraints import Interval
from boostwood.estimators.drop_in_constraints import DROP_IN_CONSTRAINTS
from boostwood.estimators.tree import DecisionTreeClassifier
from boostwood.estimators.weight_boosting import BaseWeightBoosting
from boostwood.model.aggregation import (
    compute_committee_votes,
    compute_majority,
    compute_vote_fractions,
)
from boostwood.model.model import Model

MAX_RECURSION_DEPTH = 12  # up to 531,441 members


class SchapireBoostClassifier(LabelClassifierMixin, BaseWeightBoosting):
    """Schapire's boosting with three learners.

    The second learner is fitted to rows of which the first misclassifies half. The third is fitted
    to the rows on which those two disagree, and it decides whenever they do.

    Parameters
    ----------
    estimator : classifier, default=None
        None selects a decision tree of depth 3. An estimator without `sample_weight` support is
        fitted to a resample.
    recursion_depth : int, default=1
        Above 1, each learner is itself a majority of three, for at most `3**recursion_depth`
        members.
    partition : bool, default=True
        Whether each learner uses a separate third of the rows, which requires many rows. If
        False, each learner uses all rows, reweighted.
    random_state : int, RandomState or None, default=None
        The seed of the row partition and of the members.
    n_jobs : int or None, default=None
        The number of threads for decision trees. None uses all available cores.

    Attributes
    ----------
    committees_ : ndarray of shape (n_committees, 3)
        The voters of each majority: member `i`, or the earlier committee `~i` if `i` is negative.
        The last committee gives the prediction. It is empty if one member suffices.
    classes_ : ndarray of shape (n_classes,)
        The class labels.

    References
    ----------
    R. E. Schapire, "The Strength of Weak Learnability", 1990.

    Examples
    --------
    >>> model = SchapireBoostClassifier().fit({"sky": ["sun", "rain"] * 10}, [1, 0] * 10)
    >>> model.predict({"sky": "sun"})
    array([1])
    """

    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "recursion_depth": [Interval(Integral, 1, MAX_RECURSION_DEPTH, closed="both")],
        "partition": ["boolean"],
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        recursion_depth: int = 1,
        partition: bool = True,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _create_default_estimator(self) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(max_depth=3)

    @rollback_on_error
    def fit(self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None = None) -> Self:
        """Fit the members.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        """
        with self._open_learner(X, y, sample_weight) as (learner, labels, weights):
            booster = MajorityBooster(learner, labels, self.partition)
            booster.fit_voter(weights, self.recursion_depth)
        self._set_members(*zip(*booster.members, strict=True))
        self.committees_ = np.array(booster.committees, np.int64).reshape(-1, 3)
        return self

    def _create_model(self) -> Model:
        classes, committees = [self.classes_], self.committees_
        return Model(
            self.schema_, self.trees_, classes, aggregation="majority", committees=committees
        )

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Return the class of the first two voters if they agree, and otherwise that of the third.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        votes = compute_committee_votes(self._predict_members(X), self.committees_)
        return self.classes_.take(compute_majority(*votes))

    @wrap_prediction
    def predict_proba(self, X: TableLike) -> Array:
        """Return each class's fraction of the three votes. If all differ, the third counts twice.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        votes = compute_committee_votes(self._predict_members(X), self.committees_)
        return compute_vote_fractions(votes, self.n_classes_)
