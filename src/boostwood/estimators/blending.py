"""Blending: stacking with one validation set instead of cross-validation."""

from collections.abc import Mapping

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.parallel import Parallel, delayed

from boostwood.data.types import Array, RandomStateLike, TableLike, TargetLike
from boostwood.estimators.base import store_parameters
from boostwood.estimators.heterogeneous import NamedEstimators
from boostwood.estimators.stacking import BaseStacking, StackingClassifier, StackingRegressor


def _split_rows(
    strata: Array, weights: Array, fraction: float, random_state: RandomStateLike
) -> tuple[Array, Array]:
    """Return the training and the validation rows. Each stratum has at least one row in both."""
    if len(strata) < 2:
        raise ValueError("Blending requires at least 2 rows in X, got 1 sample.")
    rng, train_rows, validation_rows = check_random_state(random_state), [], []
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        rows = rng.permutation(rows[weights[rows] > 0] if weights[rows].any() else rows)
        n_validation = max(1, min(round(fraction * len(rows)), len(rows) - 1))
        validation_rows.append(rows[:n_validation])
        train_rows.append(rows[n_validation:] if len(rows) > 1 else rows)
    return np.sort(np.concatenate(train_rows)), np.sort(np.concatenate(validation_rows))


def _fit_clone(
    member: BaseEstimator | str, X: TableLike, y: Array, fit_params: Mapping[str, object]
) -> BaseEstimator | str:
    return member if isinstance(member, str) else clone(member).fit(X, y, **fit_params)


class _Blending(BaseStacking):
    cv, verbose = "prefit", 0  # read by scikit-learn's stacking

    def _fit_members(self, X: TableLike, y: TargetLike, fit_params: Mapping[str, object]) -> None:
        if unknown := sorted(set(fit_params) - {"sample_weight"}):
            raise TypeError(f"{type(self).__name__}.fit accepts only sample_weight, got {unknown}.")
        if (target := np.asarray(y)).ndim != 1:
            raise ValueError(f"y should be a 1d array, got an array of shape {target.shape}.")
        names, members = self._validate_estimators()
        X, _ = indexable(X, target)
        has_weights = fit_params.get("sample_weight") is not None
        weights = np.asarray(fit_params["sample_weight"]) if has_weights else np.ones(len(target))

        def select_rows(rows: Array) -> tuple[TableLike, Array, dict[str, Array]]:
            params = {"sample_weight": weights[rows]} if has_weights else {}
            return _safe_indexing(X, rows), target[rows], params

        strata = target if is_classifier(self) else np.zeros(len(target))
        rows = _split_rows(strata, weights, self.validation_fraction, self.random_state)
        train_set = select_rows(rows[0])
        if "schema_" in vars(self) and not self.passthrough:
            self.schema_ = self._infer_schema(train_set[0])  # to match the members' category codes
        fitted = Parallel(self.n_jobs)(delayed(_fit_clone)(m, *train_set) for m in members)
        self.estimators = list(zip(names, fitted, strict=True))  # `self` is the resolved copy.
        super()._fit_members(*select_rows(rows[1]))


class BlendingClassifier(_Blending, StackingClassifier):
    """A classifier that is fitted to its members' predictions on a validation set.

    The members are not refitted, so each one is fitted once, against six times in stacking. The
    attributes and methods are those of `StackingClassifier`.

    Parameters
    ----------
    estimators : list of (str, estimator) or None, default=None
        The named members. None selects `Boost*`, `RandomForest*` and `ExtraTrees*`, with fixed
        seeds. Each member receives `X` unchanged.
    final_estimator : classifier, default=None
        The estimator that combines the predictions. None selects `LogisticRegression`.
    validation_fraction : float, default=0.2
        The fraction of each class in the validation set. A class with one row is in both sets.
    stack_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        The method to call on the members. `"auto"` selects the first one that a member has.
    n_jobs : int or None, default=None
        The number of parallel member fits, or the number of threads of the default members.
    passthrough : bool, default=False
        Whether the final estimator also receives the columns of `X`.
    random_state : int, RandomState or None, default=None
        The seed of the validation split.
    """

    def __init__(
        self,
        estimators: NamedEstimators = None,
        final_estimator: BaseEstimator | None = None,
        *,
        validation_fraction: float = 0.2,
        stack_method: str = "auto",
        n_jobs: int | None = None,
        passthrough: bool = False,
        random_state: RandomStateLike = None,
    ) -> None:
        store_parameters(self, locals())


class BlendingRegressor(_Blending, StackingRegressor):
    """A regressor that is fitted to its members' predictions on a validation set.

    The members are not refitted. The attributes and methods are those of `StackingRegressor`.

    Parameters
    ----------
    estimators : list of (str, estimator) or None, default=None
        The named members. None selects `Boost*`, `RandomForest*` and `ExtraTrees*`, with fixed
        seeds. Each member receives `X` unchanged.
    final_estimator : regressor, default=None
        The estimator that combines the predictions. None selects that of `StackingRegressor`.
    validation_fraction : float, default=0.2
        The fraction of the rows in the validation set.
    n_jobs : int or None, default=None
        The number of parallel member fits, or the number of threads of the default members.
    passthrough : bool, default=False
        Whether the final estimator also receives the columns of `X`.
    random_state : int, RandomState or None, default=None
        The seed of the validation split.
    """

    def __init__(
        self,
        estimators: NamedEstimators = None,
        final_estimator: BaseEstimator | None = None,
        *,
        validation_fraction: float = 0.2,
        n_jobs: int | None = None,
        passthrough: bool = False,
        random_state: RandomStateLike = None,
    ) -> None:
        store_parameters(self, locals())
