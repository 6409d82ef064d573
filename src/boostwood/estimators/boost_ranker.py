"""`BoostRanker`: gradient boosting for learning to rank."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from boostwood.boosting.callbacks import UserCallbacks
from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.params import BoostParams
from boostwood.boosting.ranking import Ranking
from boostwood.data.offsets import OffsetLike
from boostwood.data.queries import check_queries, encode_grades
from boostwood.data.targets import check_sample_weight, encode_groups
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    ColumnKey,
    ColumnSelector,
    InteractionConstraints,
    MonotonicConstraints,
    PathLike,
    RandomStateLike,
    TableLike,
    TargetLike,
    VectorLike,
)
from boostwood.estimators.base import rollback_on_error, store_parameters, wrap_prediction
from boostwood.estimators.boost_base import BaseBoost
from boostwood.estimators.boost_input import ValidationSets
from boostwood.estimators.constraints import Interval, StrOptions
from boostwood.losses.ndcg import compute_ndcg

MAX_TOP_K = 1000  # The time of an iteration is proportional to it.


class BoostRanker(BaseBoost):
    """Gradient boosting that orders the rows of each query by relevance: LambdaMART with NDCG.

    `fit` takes a relevance grade and a query for each row. The rows may be in any order. Early
    stopping and derived features hold out whole queries. Strings, categories, dates and missing
    values need no preprocessing.

    Parameters
    ----------
    loss : {"ndcg"}, default="ndcg"
        The metric to which the pairs of rows are weighted, and on which training stops.
    top_k : int, default=10
        The number of leading positions of a query that NDCG counts, up to 1,000.
    gain : {"exponential", "linear"}, default="exponential"
        The gain of a row in NDCG: ``2**grade - 1`` for grades up to 31, or the grade itself.
    time_column : str, int or None, default=None
        The name or index of the datetime or numeric column that orders the queries in time. Early
        stopping then uses the latest queries.
    l2_regularization : float or "auto", default="auto"
        The L2 penalty on leaf values. "auto" is 0.1.
    patience : int or "auto", default="auto"
        The number of iterations without a better validation NDCG after which training stops.
        "auto" is 80 in automatic mode, and no early stopping in fixed mode.
    n_estimators, learning_rate, max_depth, max_leaf_nodes, min_samples_leaf, min_hessian_leaf
        As in `BoostRegressor`.
    min_split_gain, l1_regularization, subsample, max_features, max_bins
        As in `BoostRegressor`.
    dropout_rate, dropout_skip_rate, categorical_features, text_features, derived_columns
        As in `BoostRegressor`.
    monotonic_cst, interaction_cst, offset_column, warm_start, checkpoint_directory
        As in `BoostRegressor`.
    device, n_jobs, random_state, verbose
        As in `BoostRegressor`.

    Attributes
    ----------
    validation_score_ : ndarray
        The mean NDCG of the validation queries, before the first iteration and after each.
    train_loss_, validation_loss_ : ndarray
        The negative mean NDCG at the same iterations. Empty if not computed.
    n_iter_, best_iteration_, time_column_, schema_, n_features_in_, feature_names_in_
        As in `BoostRegressor`.

    Examples
    --------
    >>> X = {"match": ["none", "body", "title"] * 20}
    >>> ranker = BoostRanker().fit(X, [0, 1, 2] * 20, groups=np.arange(60) // 3)
    >>> ranker.predict({"match": ["body", "title", "none"]}).argsort()[::-1]
    array([1, 0, 2])
    """

    # With metadata routing, scikit-learn's cross-validation passes `groups` without a request.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"groups": True}

    gain: str
    top_k: int
    scoring = "loss"  # A scorer would not receive the queries.
    _supports_dask_training = False
    _task_class = Ranking
    _parameter_constraints = {  # noqa: RUF012
        **{k: v for k, v in BaseBoost._parameter_constraints.items() if k != "scoring"},
        "loss": [StrOptions({"ndcg"})],
        "top_k": [Interval(Integral, 1, MAX_TOP_K, closed="both")],
        "gain": [StrOptions({"exponential", "linear"})],
    }

    def __init__(
        self,
        loss: str = "ndcg",
        *,
        top_k: int = 10,
        gain: str = "exponential",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | str | None = "auto",
        min_samples_leaf: int | str = "auto",
        min_hessian_leaf: float | str = "auto",
        min_split_gain: float = 0.0,
        l1_regularization: float = 0.0,
        l2_regularization: float | str = "auto",
        subsample: float | str = "auto",
        max_features: float | str | None = "auto",
        dropout_rate: float = 0.0,
        dropout_skip_rate: float = 0.5,
        max_bins: int | str = "auto",
        categorical_features: CategoricalFeatures = "auto",
        text_features: ColumnSelector | None = "auto",
        derived_columns: bool | str = "auto",
        monotonic_cst: MonotonicConstraints = None,
        interaction_cst: InteractionConstraints = None,
        offset_column: ColumnKey | None = None,
        time_column: ColumnKey | None = None,
        patience: int | str = "auto",
        warm_start: bool = False,
        checkpoint_directory: PathLike | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        tags.target_tags.multi_output = False
        return tags

    def _create_params(self) -> BoostParams:
        loss_params = {"gain": self.gain, "top_k": self.top_k}
        return replace(super()._create_params(), loss_params=loss_params)

    def _create_task(self, params: BoostParams) -> Ranking:
        return Ranking(params, n_outputs=1, link="identity")

    @rollback_on_error
    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        *,
        offset: OffsetLike = None,
        groups: VectorLike | None = None,
        X_val: TableLike | None = None,
        y_val: TargetLike | None = None,
        sample_weight_val: VectorLike | None = None,
        offset_val: OffsetLike = None,
        groups_val: VectorLike | None = None,
        validation_sets: ValidationSets = None,
        callback: UserCallbacks = None,
    ) -> Self:
        """Fit the model. If the fit fails or is interrupted, the estimator is unchanged.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict of columns, of shape (n_rows, n_columns)
            The training data, with a row for each candidate of each query.
        y : array-like of shape (n_rows,)
            Nonnegative relevance grades: booleans, integers or floats. Higher is more relevant.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row's query. Rows of weight 0 are dropped, and the other rows of a
            query must have equal weights.
        offset : float or array-like of shape (n_rows,), optional
            Added to each row's score, for example the score of an earlier ranker.
        groups : array-like of shape (n_rows,)
            The query of each row, as a label of any type. It is required.
        X_val, y_val, groups_val : optional
            Validation queries, which replace the internal split and are not trained on.
        sample_weight_val, offset_val : optional
            The weights and offsets of the validation set.
        validation_sets : dict, optional
            Further sets to evaluate in each iteration, by name, for `history_`. Each is a dict
            with the keys "X", "y" and "groups", and optionally "sample_weight" and "offset".
        callback : callable or list of callables, optional
            Each is called with a `Progress` after each iteration, and may return True to stop.

        Returns
        -------
        self
        """
        inputs = [FitInput(X, y, sample_weight, offset, _require_groups(groups))]
        validation = X_val, y_val, sample_weight_val, offset_val, groups_val
        if X_val is not None and y_val is not None and groups_val is not None:
            inputs.append(FitInput(X_val, y_val, sample_weight_val, offset_val, groups_val))
        elif any(value is not None for value in validation):
            raise ValueError("A validation set needs X_val, y_val and groups_val.")
        return self._fit_inputs(inputs, callback, validation_sets)

    @wrap_prediction
    def predict(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Predict a score for each row. Within a query, higher is more relevant.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        offset : float or array-like, optional
            Added to the scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The scores. They are not grades, and are comparable only within a query.
        """
        return self._predict_score_vector(X, offset)

    def staged_predict(self, X: TableLike, offset: OffsetLike = None) -> Iterator[Array]:
        """Yield the result of `predict` after each iteration."""
        yield from (raw_scores[:, 0] for raw_scores in self._iterate_raw_scores(X, offset))

    def score(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        offset: OffsetLike = None,
        *,
        groups: VectorLike | None = None,
    ) -> float:
        """Compute the mean NDCG of the queries, with the estimator's `top_k` and `gain`.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict.
        y : array-like of shape (n_rows,)
            The true relevance grades.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row's query, as in `fit`.
        offset : float or array-like, optional
            Added to the scores, as in `fit`.
        groups : array-like of shape (n_rows,)
            The query of each row. It is required.

        Returns
        -------
        float
            Between 0 and 1. Rows with equal scores share their mean gain. Queries whose rows all
            have the same grade do not count.
        """
        self._validate_params()
        scores = np.asarray(self.predict(X, offset))
        group = encode_groups(_require_groups(groups), len(scores), allows_missing=False)
        grades = encode_grades(y, len(scores), self.gain)
        if (weight := check_sample_weight(sample_weight, len(scores))) is not None:
            scores, group, grades, weight = (x[weight > 0] for x in (scores, group, grades, weight))
        check_queries(grades, group, weight)
        return compute_ndcg(grades, scores, group, weight, self.top_k, self.gain).mean


def _require_groups(groups: VectorLike | None) -> VectorLike:
    if groups is None:
        raise ValueError(
            "BoostRanker needs groups: the query of each row, as a keyword argument. In "
            "cross-validation, it needs sklearn.set_config(enable_metadata_routing=True)."
        )
    return groups
