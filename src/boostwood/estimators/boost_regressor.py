"""`BoostRegressor`: gradient boosting for regression, with quantiles and prediction intervals."""

from collections.abc import Iterator, Sequence
from numbers import Real

import numpy as np
import sklearn

from boostwood.boosting.params import LossFunction, Scoring
from boostwood.boosting.tasks import Regression
from boostwood.data.offsets import OffsetLike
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
from boostwood.estimators.additive import AdditiveRegressor
from boostwood.estimators.base import store_parameters, wrap_prediction
from boostwood.estimators.boost_base import AUTO, BaseBoost
from boostwood.estimators.constraints import Interval, StrOptions
from boostwood.estimators.drop_in_constraints import OPEN_UNIT_INTERVAL
from boostwood.losses.registry import REGRESSION_LOSSES
from boostwood.model.model import Model


class BoostRegressor(AdditiveRegressor, BaseBoost):
    """Gradient boosting for one or several numeric targets.

    In automatic mode, the default, it finds the number of iterations by early stopping, adds
    derived features and averages several boosters. In fixed mode, with an integer `n_estimators`,
    it trains one booster on all rows, as LightGBM does. Strings, categories, dates and missing
    values need no preprocessing.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        "squared_error", "absolute_error", "huber", "log_cosh", "quantile", "poisson", "gamma",
        "tweedie", or "cross_entropy" for soft labels from 0 to 1. A function takes the target and
        the raw scores, and returns the gradient and the hessian.
    quantile : float, list of float or None, default=None
        Required for ``loss="quantile"``, between 0 and 1. An increasing list gives an output for
        each quantile, and the outputs never cross.
    huber_delta : float or "auto", default="auto"
        For ``loss="huber"``, the absolute error above which the loss is linear. "auto" is the
        median absolute deviation of the target.
    tweedie_power : float or "auto", default="auto"
        For ``loss="tweedie"``, from 1 (Poisson) to 2 (gamma). "auto" is 1.5.
    intervals : bool, default=False
        Whether to calibrate `predict_interval`. It requires one output and no warm start.
    n_estimators : int or "auto", default="auto"
        The number of boosting iterations. "auto" selects automatic mode, and an integer selects
        fixed mode. With `patience`, an integer is the maximum.
    learning_rate : float or "auto", default="auto"
        The shrinkage of each tree. "auto" is 0.1 in fixed mode. In automatic mode it increases
        from 0.07 to 0.2 on most tables of up to 10,000 rows, and otherwise from 0.04 to 0.12.
    max_depth : int, None or "auto", default="auto"
        The maximum depth of a tree, or None for no limit. "auto" is 10 in automatic mode and 6 in
        fixed mode, or no limit if `max_leaf_nodes` is set.
    max_leaf_nodes : int, None or "auto", default="auto"
        The maximum number of leaves of a tree. With a limit, trees grow leaf-wise. "auto" is 6 to
        128 in automatic mode, depending on the table, and no limit in fixed mode. If
        `max_depth` is an integer, "auto" is no limit; if it is None, "auto" is 31.
    min_samples_leaf : int or "auto", default="auto"
        The minimum number of rows in a leaf. "auto" is 3 in automatic mode (more for the
        absolute, Huber and quantile losses), and up to 20 in fixed mode.
    min_hessian_leaf : float or "auto", default="auto"
        The minimum sum of the hessians in a leaf. "auto" is 0.05 in automatic mode and 0.001 in
        fixed mode.
    min_split_gain : float, default=0.0
        The gain that a split must exceed.
    l1_regularization : float, default=0.0
        The L1 penalty on leaf values.
    l2_regularization : float or "auto", default="auto"
        The L2 penalty on leaf values. "auto" is 0.2 or 1 in automatic mode and 1 in fixed mode.
    subsample : float or "auto", default="auto"
        The probability that a row is sampled in an iteration. "auto" is 0.8 or 0.9 in automatic
        mode and 1 in fixed mode.
    max_features : int, float, {"auto", "sqrt", "log2"} or None, default="auto"
        The number or fraction of the features that each node samples, or None for all. "auto" is
        0.4 in automatic mode and all in fixed mode.
    dropout_rate : float, default=0.0
        If positive, use DART: the fraction of the earlier iterations that an iteration omits, up to
        about 50. It needs an integer `n_estimators`.
    dropout_skip_rate : float, default=0.5
        With `dropout_rate`, the probability that an iteration omits none.
    max_bins : int or "auto", default="auto"
        The maximum number of bins of a numeric feature, up to 65,535. More than 255 are several
        times slower. "auto" is 255, or 63 or 128 in automatic mode on up to 30,000 rows.
    categorical_features : array-like, {"auto", "from_dtype"} or None, default="auto"
        The names, indices or boolean mask of numeric columns to treat as categorical. Columns of
        strings and of categorical types always are.
    text_features : "auto", None, or names, indices or a mask, default="auto"
        The columns whose strings become numeric features. "auto" detects free text and
        high-cardinality strings if derived features are enabled, and None selects no column.
    derived_columns : bool or "auto", default="auto"
        Whether to add derived features: target encodings, linear projections and crosses of two
        columns. "auto" adds them in automatic mode.
    monotonic_cst : dict, array-like or None, default=None
        1 (increasing), -1 (decreasing) or 0 for each column, in column order or as a dict by name
        or index.
    interaction_cst : list of lists, {"pairwise", "no_interactions"} or None, default=None
        The groups of columns that may occur on one path of a tree. Unlisted columns form one more
        group.
    offset_column : str, int or None, default=None
        The name or index of a column of `X` that is added to the raw score. It is not a feature.
    time_column : "auto", str, int or None, default="auto"
        The name or index of the datetime or numeric column that orders the rows in time. Early
        stopping and calibration then use the latest rows. "auto" detects a datetime column in
        automatic mode, and None states that there is no time order.
    scoring : str, callable, list, dict or None, default="loss"
        The metric of early stopping: "loss" or None for the loss, the name of a scikit-learn
        scorer, or a function of ``(estimator, X, y)`` for which greater is better. With a list of
        names or a dict by name, `history_` records all, and the first stops training.
    patience : int or "auto", default="auto"
        The number of iterations without a better validation score after which training stops.
        "auto" is 25 or 40 in automatic mode, and no early stopping in fixed mode.
    warm_start : bool, default=False
        Whether `fit` adds iterations to the fitted model, up to an integer `n_estimators`.
    checkpoint_directory : str, path-like or None, default=None
        Where `fit` saves its trees about every 10 seconds. A fit with the same data and parameters
        resumes from them, and gives the model of an uninterrupted fit.
    device : {"cpu", "cuda"}, default="cpu"
        Where to train and to predict batches. The model does not depend on it, and a model file
        does not store it. "cuda" is experimental.
    n_jobs : int or None, default=None
        The number of threads, or None for all available cores. The model does not depend on it.
    random_state : int, RandomState or None, default=0
        The seed of the folds and of all sampling.
    verbose : int, default=0
        If nonzero, show a progress bar on standard error.

    Attributes
    ----------
    n_outputs_ : int
        The number of targets or quantiles.
    time_column_ : str or None
        The name of the column by which the validation rows were the latest, if any.
    n_iter_ : int
        The number of iterations in the model.
    best_iteration_ : int
        The iteration with the best validation score. Set only with early stopping.
    train_loss_ : ndarray
        The mean training loss before the first iteration and after each. Empty if not computed.
    validation_loss_ : ndarray
        The mean validation loss at the same iterations. Empty without validation rows.
    validation_score_ : ndarray
        The value of `scoring` at the same iterations, by default the negative validation loss.
    learning_rate_, max_depth_, max_leaf_nodes_, min_samples_leaf_, min_hessian_leaf_ : number
        The values that the fit used, with "auto" resolved. None means no limit.
    l2_regularization_, subsample_, max_features_, max_bins_, patience_ : number
        Likewise. `max_features_` is a count, and `patience_` is None without early stopping.
    schema_ : Schema
        The names, types and categories of the input columns.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names. Set only if they are all strings.

    Examples
    --------
    >>> X, y = [[0], [1]] * 20, [1.0, 3.0] * 20
    >>> BoostRegressor().fit(X, y).predict([[1]]).round(2)
    array([3.])
    """

    quantile: float | Sequence[float] | None
    n_quantiles_: int
    _task_class = Regression
    _task_attributes = BaseBoost._task_attributes | {"n_quantiles_": "n_quantiles"}
    _parameter_constraints = BaseBoost._parameter_constraints | {
        "loss": [StrOptions(set(REGRESSION_LOSSES)), callable],
        "quantile": [OPEN_UNIT_INTERVAL, "array-like", None],
        "huber_delta": [AUTO, Interval(Real, 0, None, closed="neither")],
        "tweedie_power": [AUTO, Interval(Real, 1, 2, closed="both")],
        "intervals": ["boolean"],
    }

    def __init__(
        self,
        loss: str | LossFunction = "squared_error",
        *,
        quantile: float | Sequence[float] | None = None,
        huber_delta: float | str = "auto",
        tweedie_power: float | str = "auto",
        intervals: bool = False,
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
        time_column: ColumnKey | None = "auto",
        scoring: Scoring = "loss",
        patience: int | str = "auto",
        warm_start: bool = False,
        checkpoint_directory: PathLike | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def _create_model(self) -> Model:
        model = super()._create_model()
        if self.n_quantiles_:
            model.sorts_outputs, model.quantiles = True, np.asarray(self.quantile).tolist()
        return model

    @wrap_prediction
    def predict(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Predict the target.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        offset : float or array-like, optional
            Added to the raw scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The predictions, with a column for each target or quantile if there are several.
        """
        raw_score = self._predict_single_row(X) if offset is None else None
        if raw_score is not None and self.link_ == "identity" and not self.n_quantiles_:
            return np.array([raw_score])
        raw_scores = self._predict_raw_scores(X, offset)
        return self._create_model().apply_inverse_link(raw_scores)

    def staged_predict(self, X: TableLike, offset: OffsetLike = None) -> Iterator[Array]:
        """Yield the result of `predict` after each iteration."""
        yield from map(self._get_model().apply_inverse_link, self._iterate_raw_scores(X, offset))

    def score(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        offset: OffsetLike = None,
    ) -> float:
        """Compute the coefficient of determination.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The true target.
        sample_weight : array-like of shape (n_rows,), optional
            Row weights.
        offset : float or array-like, optional
            Added to the raw scores, as in `fit`.

        Returns
        -------
        float
            R², averaged over the targets.
        """
        y_pred = self.predict(X, offset)
        return float(sklearn.metrics.r2_score(y, y_pred, sample_weight=sample_weight))

    def predict_interval(
        self, X: TableLike, coverage: float = 0.9, offset: OffsetLike = None
    ) -> Array:
        """Predict conformal intervals. The model must be fitted with ``intervals=True``.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        coverage : float, default=0.9
            The probability that an interval contains the target, on average over rows that are
            distributed like the training rows.
        offset : float or array-like, optional
            Added to the raw scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper bound of each row.
        """
        features = self._encode_input(X)
        if "intervals_" not in vars(self):
            raise ValueError("predict_interval needs a model fitted with intervals=True.")
        if not OPEN_UNIT_INTERVAL.is_satisfied_by(coverage):
            raise ValueError(f"coverage must be between 0 and 1, not {coverage!r}.")
        offsets, features = (
            self._read_offset(features, offset),
            self.transforms_.append_features(features),
        )
        return self.intervals_.predict_bounds(features, offsets, self.link_, coverage, self.n_jobs)
