"""Drop-in replacements for scikit-learn's histogram gradient boosting estimators."""

from dataclasses import replace
from numbers import Integral, Real

from sklearn.utils import compute_sample_weight

from boostwood.data.dataset import Dataset
from boostwood.data.targets import check_sample_weight
from boostwood.data.types import (
    CategoricalFeatures,
    ClassWeightLike,
    InteractionConstraints,
    MonotonicConstraints,
    RandomStateLike,
)
from boostwood.errors import InvalidParameterError
from boostwood.estimators.additive import AdditiveClassifier, AdditiveRegressor
from boostwood.estimators.base import store_parameters
from boostwood.estimators.constraints import (
    HasMethods,
    Hidden,
    Interval,
    ParameterConstraints,
    RealNotInt,
    StrOptions,
)
from boostwood.estimators.drop_in_constraints import (
    COUNT,
    DROP_IN_CONSTRAINTS,
    FRACTION,
    NON_NEGATIVE,
)
from boostwood.estimators.hist_fitting import BaseHistGradientBoosting, Scoring
from boostwood.losses.base import Loss
from boostwood.losses.classification import LogisticLoss, SoftmaxLoss
from boostwood.losses.quantile import AbsoluteErrorLoss, QuantileLoss
from boostwood.losses.sklearn_adapter import SklearnLoss
from boostwood.losses.squared_error import SquaredErrorLoss
from boostwood.losses.tweedie import GammaLoss, PoissonLoss

_SKLEARN_LOSS = Hidden(HasMethods(["gradient_hessian", "fit_intercept_only"]))
_CONSTRAINTS: ParameterConstraints = DROP_IN_CONSTRAINTS | {
    "max_iter": [COUNT],
    "min_samples_leaf": [COUNT],
    "l2_regularization": [NON_NEGATIVE],
    "max_features": [FRACTION],
    "max_bins": [Interval(Integral, 2, 255, closed="both")],
    "interaction_cst": [list, tuple, StrOptions({"pairwise", "no_interactions"}), None],
    "early_stopping": [StrOptions({"auto"}), "boolean"],
    "scoring": [str, callable, None],
    "validation_fraction": [Interval(RealNotInt, 0, 1, closed="neither"), COUNT, None],
    "n_iter_no_change": [COUNT],
}


class HistGradientBoostingRegressor(AdditiveRegressor, BaseHistGradientBoosting):
    """Histogram gradient boosting for regression: Newton steps on trees that grow leaf-wise.

    A drop-in replacement for `sklearn.ensemble.HistGradientBoostingRegressor`, which describes
    the other parameters and the attributes. It also accepts strings, dates and sparse matrices.

    Parameters
    ----------
    n_jobs : int, optional
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X, y = [[0], [1]] * 20, [1.0, 3.0] * 20
    >>> HistGradientBoostingRegressor().fit(X, y).predict([[1]]).round(2)
    array([3.])
    """

    quantile: float | None
    _parameter_constraints = _CONSTRAINTS | {
        "loss": [
            StrOptions({"squared_error", "absolute_error", "poisson", "gamma", "quantile"}),
            _SKLEARN_LOSS,
        ],
        "quantile": [Interval(Real, 0, 1, closed="both"), None],
    }

    def __init__(
        self,
        loss: str | SklearnLoss = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: CategoricalFeatures = "from_dtype",
        monotonic_cst: MonotonicConstraints = None,
        interaction_cst: InteractionConstraints = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Scoring = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _create_named_loss(self) -> Loss:
        if self.loss == "quantile":
            if self.quantile is None or not 0 < self.quantile < 1:
                raise InvalidParameterError(
                    f"loss='quantile' needs a quantile between 0 and 1, not {self.quantile}."
                )
            return QuantileLoss(float(self.quantile))
        classes = SquaredErrorLoss, AbsoluteErrorLoss, PoissonLoss, GammaLoss
        return next(loss_class() for loss_class in classes if loss_class.name == self.loss)

    def _prepare_dataset(self, dataset: Dataset, is_training: bool) -> Dataset:
        y = dataset.target
        if self.loss == "gamma" and y.min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        if self.loss == "poisson" and (y.min() < 0 or (is_training and not y.any())):
            raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0.")
        return dataset


class HistGradientBoostingClassifier(AdditiveClassifier, BaseHistGradientBoosting):
    """Histogram gradient boosting for classification: Newton steps on trees that grow leaf-wise.

    A drop-in replacement for `sklearn.ensemble.HistGradientBoostingClassifier`, which describes
    the other parameters and the attributes. It also accepts strings, dates and sparse matrices.

    Parameters
    ----------
    n_jobs : int, optional
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X, y = {"colour": ["red", "blue"] * 20}, [1, 0] * 20
    >>> HistGradientBoostingClassifier().fit(X, y).predict({"colour": "red"})
    array([1])
    """

    class_weight: ClassWeightLike
    _parameter_constraints = _CONSTRAINTS | {
        "loss": [StrOptions({"log_loss"}), _SKLEARN_LOSS],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        loss: str | SklearnLoss = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: CategoricalFeatures = "from_dtype",
        monotonic_cst: MonotonicConstraints = None,
        interaction_cst: InteractionConstraints = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Scoring = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        class_weight: ClassWeightLike = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _create_named_loss(self) -> Loss:
        if self.n_trees_per_iteration_ == 1:
            return LogisticLoss()
        return SoftmaxLoss(n_outputs=self.n_trees_per_iteration_)

    def _prepare_dataset(self, dataset: Dataset, is_training: bool) -> Dataset:
        if self.class_weight is None or not is_training:
            return dataset
        class_weight = self.class_weight
        if isinstance(class_weight, dict) and class_weight.keys() <= set(
            labels := self.classes_.tolist()
        ):
            # Otherwise the keys are indices into `classes_`, as always in scikit-learn.
            class_weight = {
                index: class_weight.get(label, 1.0) for index, label in enumerate(labels)
            }
        weights = compute_sample_weight(class_weight, dataset.target)
        weights = weights if dataset.weight is None else weights * dataset.weight
        return replace(dataset, weight=check_sample_weight(weights, len(dataset)))
