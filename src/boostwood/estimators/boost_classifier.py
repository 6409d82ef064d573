"""`BoostClassifier`: gradient boosting for classification."""

from collections.abc import Iterator

import numpy as np
from sklearn.utils import Tags

from boostwood.boosting.params import LossFunction, Scoring
from boostwood.boosting.tasks import Classification
from boostwood.data.offsets import OffsetLike
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    ClassWeights,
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
from boostwood.estimators.additive import AdditiveClassifier, squeeze_outputs
from boostwood.estimators.base import store_parameters, wrap_prediction
from boostwood.estimators.boost_base import BaseBoost
from boostwood.estimators.constraints import StrOptions
from boostwood.metrics.accuracy import compute_accuracy
from boostwood.metrics.registry import CLASSIFICATION_METRICS
from boostwood.model.model import Model

_CLASS_INDICES = np.array([0]), np.array([1])  # They select one label faster than a slice does.


class BoostClassifier(AdditiveClassifier, BaseBoost):
    """Gradient boosting for binary, multiclass and multilabel classification.

    In automatic mode, the default, it finds the number of iterations by early stopping, adds
    derived features, averages several boosters and calibrates the probabilities. In fixed mode,
    with an integer `n_estimators`, it trains one booster on all rows, as LightGBM does. Strings,
    categories, dates and missing values need no preprocessing.

    Parameters
    ----------
    loss : "log_loss" or callable, default="log_loss"
        A function takes the class indices into `classes_` and the raw scores, and returns the
        gradient and the hessian.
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
        The minimum number of rows in a leaf. "auto" is 3 in automatic mode, and up to 20 in
        fixed mode.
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
        or index. Not supported for three or more classes.
    interaction_cst : list of lists, {"pairwise", "no_interactions"} or None, default=None
        The groups of columns that may occur on one path of a tree. Unlisted columns form one more
        group.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the sample weights, by class label. "balanced" gives all classes equal total
        weight.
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
    classes_ : ndarray of shape (n_classes,)
        The class labels. For a multilabel target, the indices of its columns.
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
    >>> X, y = {"color": ["red", "blue", None] * 20}, ["yes", "no", "no"] * 20
    >>> BoostClassifier().fit(X, y).predict({"color": "red"})
    array(['yes'], dtype=object)
    """

    multilabel_: bool
    _task_class = Classification
    _builtin_metrics = CLASSIFICATION_METRICS
    _task_attributes = BaseBoost._task_attributes | {
        "classes_": "classes",
        "multilabel_": "is_multilabel",
    }
    _parameter_constraints = BaseBoost._parameter_constraints | {
        "loss": [StrOptions({"log_loss"}), callable],
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

    def __init__(
        self,
        loss: str | LossFunction = "log_loss",
        *,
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
        class_weight: str | ClassWeights | None = None,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _create_model(self) -> Model:
        model = super()._create_model()
        model.classes, model.is_multilabel = [self.classes_], self.multilabel_
        return model

    @wrap_prediction
    def decision_function(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Compute the raw scores.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        offset : float or array-like, optional
            Added to the raw scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            For two classes, the log-odds of the second. Otherwise, a logit per class or label.
        """
        return squeeze_outputs(self._predict_raw_scores(X, offset))

    @wrap_prediction
    def predict(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Predict the classes.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        offset : float or array-like, optional
            Added to the raw scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_labels)
            The most probable class of each row. For a multilabel target, 0 or 1 per label.
        """
        if offset is None and (raw_score := self._predict_single_row(X)) is not None:
            label: Array = self.classes_[_CLASS_INDICES[raw_score > 0]]
            return label
        raw_scores = self._predict_raw_scores(X, offset)
        return self._create_model().convert_to_labels(raw_scores)

    @wrap_prediction
    def predict_proba(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Predict the class probabilities.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        offset : float or array-like, optional
            Added to the raw scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        raw_scores = self._predict_raw_scores(X, offset)
        return self._create_model().apply_inverse_link(raw_scores, self.n_jobs)

    @wrap_prediction
    def predict_log_proba(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Return the logarithm of `predict_proba`, for the same arguments."""
        return np.log(self.predict_proba(X, offset))

    def staged_decision_function(self, X: TableLike, offset: OffsetLike = None) -> Iterator[Array]:
        """Yield the result of `decision_function` after each iteration."""
        yield from map(squeeze_outputs, self._iterate_raw_scores(X, offset))

    def staged_predict(self, X: TableLike, offset: OffsetLike = None) -> Iterator[Array]:
        """Yield the result of `predict` after each iteration."""
        yield from map(self._get_model().convert_to_labels, self._iterate_raw_scores(X, offset))

    def staged_predict_proba(self, X: TableLike, offset: OffsetLike = None) -> Iterator[Array]:
        """Yield the result of `predict_proba` after each iteration."""
        yield from map(self._get_model().apply_inverse_link, self._iterate_raw_scores(X, offset))

    def score(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        offset: OffsetLike = None,
    ) -> float:
        """Compute the accuracy.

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
            The weighted fraction of rows whose class, or whose every label, is correct.
        """
        return compute_accuracy(y, self.predict(X, offset), sample_weight=sample_weight)
