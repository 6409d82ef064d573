"""`AutoClassifier` and `AutoRegressor`: an ensemble of several methods, within a time limit."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from boostwood.auto.budget import Budget
from boostwood.auto.portfolio import DEFAULT_CANDIDATE, PORTFOLIO
from boostwood.auto.rotation import insert_rotations
from boostwood.auto.search import LeaderboardRow, PortfolioTrainer, SearchResults
from boostwood.boosting.callbacks import open_progress_bar
from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.params import is_auto
from boostwood.data.targets import split_target_columns
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    ColumnKey,
    ColumnSelector,
    RandomStateLike,
    TableLike,
    TargetLike,
    VectorLike,
)
from boostwood.estimators.additive import squeeze_outputs
from boostwood.estimators.base import (
    Estimator,
    LabelClassifierMixin,
    normalize_to_unit_sum,
    rollback_on_error,
    store_parameters,
    wrap_prediction,
)
from boostwood.estimators.boost_base import BaseBoost
from boostwood.estimators.boost_classifier import BoostClassifier
from boostwood.estimators.boost_regressor import BoostRegressor
from boostwood.estimators.constraints import Interval, ParameterConstraints
from boostwood.explain.attribution import compute_column_gains
from boostwood.features.background import Background
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.model import Model

if TYPE_CHECKING:
    import polars

MIN_VALIDATION_ROWS = 6000
_BOOST_PARAMETERS = (
    "categorical_features",
    "text_features",
    "time_column",
    "n_jobs",
    "random_state",
)
_BOOST_ATTRIBUTES = ("trees_", "transforms_", "background_", "link_", "classes_", "time_index_")


class _Auto(Estimator):
    _boost_class: ClassVar[type[BaseBoost]]
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "max_time": [Interval(Real, 0, None, closed="neither")],
        "candidates": [None, list, tuple],
        "verbose": ["verbose"],
        **{name: BaseBoost._parameter_constraints[name] for name in _BOOST_PARAMETERS},
    }

    transforms_: FeatureTransforms
    background_: Background | None = None
    link_: str
    time_index_: int | None = None

    def __init__(
        self,
        max_time: float = 60,
        *,
        candidates: Sequence[str] | None = None,
        categorical_features: CategoricalFeatures = "auto",
        text_features: ColumnSelector | None = "auto",
        time_column: ColumnKey | None = "auto",
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
        verbose: int = 1,
    ) -> None:
        store_parameters(self, locals())

    @rollback_on_error
    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        *,
        groups: VectorLike | None = None,
    ) -> Self:
        """Fit the ensemble. If the fit fails or is interrupted, the estimator is unchanged.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict of columns, of shape (n_rows, n_columns)
            The training data.
        y : array-like of shape (n_rows,)
            The target.
        sample_weight : array-like of shape (n_rows,), optional
            Relative row weights. Rows of weight 0 are dropped.
        groups : array-like of shape (n_rows,), optional
            Group labels. The folds never divide a group.

        Returns
        -------
        self
        """
        boost = self._boost_class(**{name: vars(self)[name] for name in _BOOST_PARAMETERS})
        params = replace(boost._create_params(), min_validation_rows=MIN_VALIDATION_ROWS)
        results = SearchResults()
        with open_progress_bar(self.verbose, "Searching (seconds)") as show_progress:
            budget = Budget(self.max_time, show_progress)
            if (n_targets := len(split_target_columns(y))) > 1:
                raise ValueError(
                    f"{type(self).__name__} needs a y of one column, but y has {n_targets}. "
                    f"Use {type(boost).__name__}, or fit one model for each column."
                )
            create_trainer = functools.partial(
                PortfolioTrainer,
                budget=budget,
                candidates=self._resolve_candidates(),
                detects_time_order=is_auto(self.time_column),
                results=results,
            )
            with budget.exclude_compilation():
                inputs = [FitInput(X, y, sample_weight, None, groups)]
                output = boost._train_locally(params, inputs, None, None, create_trainer)
        if results.rotations is not None:
            output = output._replace(state=insert_rotations(output.state, results.rotations))
        boost._set_output(output)
        self._set_schema(boost.schema_)
        self.__dict__.update({k: v for k, v in vars(boost).items() if k in _BOOST_ATTRIBUTES})
        self.leaderboard_rows_ = list(map(tuple, results.leaderboards[0]))
        self._held_out = boost.held_out_
        return self

    def _resolve_candidates(self) -> list[str]:
        """Return the distinct names of `candidates`, without the default candidate."""
        names = list(PORTFOLIO if self.candidates is None else self.candidates)
        if unknown := [name for name in names if str(name) not in PORTFOLIO]:
            raise ValueError(f"candidates has {unknown}, but the valid names are {[*PORTFOLIO]}.")
        return [name for name in dict.fromkeys(names) if name != DEFAULT_CANDIDATE]

    def _create_model(self) -> Model:
        return Model(
            self.schema_,
            self.trees_,
            [self.classes_] if "classes_" in vars(self) else [],
            link=self.link_,
            transforms=self.transforms_,
            background=self.background_,
        )

    def _predict_raw_scores(self, X: TableLike) -> tuple[Model, Array]:
        features, model = self._encode_input(X), self._create_model()
        return model, model.compute_raw_scores(features, self.n_jobs)

    @property
    def leaderboard_(self) -> "polars.DataFrame":
        """A row for the ensemble, then one for each candidate, by increasing loss.

        The columns are `name`, `loss` (the out-of-fold log loss or root mean squared error),
        `weight` (the fraction of the ensemble) and `fit_time` (in seconds).
        """
        import polars  # slow to import

        self._check_fitted()
        return polars.DataFrame(self.leaderboard_rows_, LeaderboardRow._fields, orient="row")

    held_out_, time_column_ = BaseBoost.held_out_, BaseBoost.time_column_

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of a member's split gain, averaged by the members' weights."""
        return normalize_to_unit_sum(compute_column_gains(self.to_model(), self.n_jobs))


class AutoClassifier(LabelClassifierMixin, _Auto):
    """An ensemble of boosting, forests and linear models that minimizes the log loss.

    It cross-fits a fixed portfolio within `max_time`, on the features and folds of
    `BoostClassifier`, and weights the candidates by their out-of-fold predictions.

    Parameters
    ----------
    max_time : float, default=60
        The limit on the wall-clock time of `fit` in seconds, without the compilation of kernels.
        `fit` ends earlier if it completes the portfolio, and only then is the model reproducible.
    candidates : list of str or None, default=None
        The names of the candidates to fit, in order, or None for the whole portfolio. "boost",
        the default `Boost*` model, is always fitted first.
    categorical_features : array-like, {"auto", "from_dtype"} or None, default="auto"
        The names, indices or boolean mask of numeric columns to treat as categorical. Columns of
        strings and of categorical types always are.
    text_features : "auto", None, or names, indices or a mask, default="auto"
        The columns whose strings become numeric features. "auto" detects free text and
        high-cardinality strings if derived features are enabled, and None selects no column.
    time_column : "auto", str, int or None, default="auto"
        The name or index of the column that orders the rows in time. Candidates are then validated
        on the latest rows. "auto" detects a datetime column, and None states that there is none.
    n_jobs : int or None, default=None
        The number of threads, or None for all available cores.
    random_state : int, RandomState or None, default=0
        The seed of the folds and of all sampling.
    verbose : int, default=1
        If nonzero, show a progress bar on standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    schema_ : Schema
        The names, types and categories of the input columns.

    Examples
    --------
    >>> X, y = {"color": ["red", "blue", None] * 20}, ["yes", "no", "no"] * 20
    >>> AutoClassifier(candidates=["linear"], verbose=0).fit(X, y).predict({"color": "red"})
    array(['yes'], dtype=object)
    """

    _boost_class = BoostClassifier

    @wrap_prediction
    def decision_function(self, X: TableLike) -> Array:
        """Return the raw scores of `X`: log-odds for two classes, otherwise a logit per class."""
        return squeeze_outputs(self._predict_raw_scores(X)[1])

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Predict the most probable class of each row of `X`."""
        model, raw_scores = self._predict_raw_scores(X)
        return model.convert_to_labels(raw_scores)

    @wrap_prediction
    def predict_proba(self, X: TableLike) -> Array:
        """Predict the probability of each row of `X` and each class, in the order of `classes_`."""
        model, raw_scores = self._predict_raw_scores(X)
        return model.apply_inverse_link(raw_scores)

    @wrap_prediction
    def predict_log_proba(self, X: TableLike) -> Array:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))


class AutoRegressor(RegressorMixin, _Auto):
    """An ensemble of boosting, forests and linear models that minimizes the squared error.

    It cross-fits a fixed portfolio within `max_time`, on the features and folds of
    `BoostRegressor`, and weights the candidates by their out-of-fold predictions.

    Parameters
    ----------
    max_time : float, default=60
        The limit on the wall-clock time of `fit` in seconds, without the compilation of kernels.
        `fit` ends earlier if it completes the portfolio, and only then is the model reproducible.
    candidates : list of str or None, default=None
        The names of the candidates to fit, in order, or None for the whole portfolio. "boost",
        the default `Boost*` model, is always fitted first.
    categorical_features : array-like, {"auto", "from_dtype"} or None, default="auto"
        The names, indices or boolean mask of numeric columns to treat as categorical. Columns of
        strings and of categorical types always are.
    text_features : "auto", None, or names, indices or a mask, default="auto"
        The columns whose strings become numeric features. "auto" detects free text and
        high-cardinality strings if derived features are enabled, and None selects no column.
    time_column : "auto", str, int or None, default="auto"
        The name or index of the column that orders the rows in time. Candidates are then validated
        on the latest rows. "auto" detects a datetime column, and None states that there is none.
    n_jobs : int or None, default=None
        The number of threads, or None for all available cores.
    random_state : int, RandomState or None, default=0
        The seed of the folds and of all sampling.
    verbose : int, default=1
        If nonzero, show a progress bar on standard error.

    Attributes
    ----------
    schema_ : Schema
        The names, types and categories of the input columns.

    Examples
    --------
    >>> X, y = [[0], [1]] * 20, [1.0, 3.0] * 20
    >>> AutoRegressor(candidates=["linear"], verbose=0).fit(X, y).predict([[1]]).round(1)
    array([3.])
    """

    _boost_class = BoostRegressor

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Predict the target of each row of `X`."""
        model, raw_scores = self._predict_raw_scores(X)
        return model.apply_inverse_link(raw_scores)
