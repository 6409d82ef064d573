"""`BoostSurvival`: gradient boosting for right-censored times to an event."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from sklearn.utils import Tags

from boostwood.boosting.backend import Backend
from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import BoostParams, name_scorers
from boostwood.boosting.survival import Survival
from boostwood.data.offsets import OffsetLike
from boostwood.data.survival_target import (
    convert_tuple_to_table,
    encode_survival_target,
    read_times,
)
from boostwood.data.targets import check_sample_weight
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
from boostwood.estimators.base import store_parameters, wrap_prediction
from boostwood.estimators.boost_base import BaseBoost
from boostwood.estimators.constraints import StrOptions
from boostwood.metrics.base import Metric
from boostwood.metrics.concordance import Concordance, compute_concordance
from boostwood.model.survival_curves import DISTRIBUTIONS, AcceleratedFailureTime, SurvivalCurves


class BoostSurvival(BaseBoost):
    """Gradient boosting for the time until an event, where some times are right-censored.

    The target `y` is ``(event, time)``: scikit-survival's structured array, a table of two
    columns, or a tuple of two vectors. `event` is true if the event occurred at `time`, and false
    if the observation ended then without it. Strings, categories, dates and missing values in `X`
    need no preprocessing.

    Parameters
    ----------
    loss : {"cox", "aft"}, default="cox"
        Cox's proportional hazards, with Efron's approximation for tied times, or accelerated
        failure time, whose scale is estimated from the data.
    distribution : {"auto", "lognormal", "loglogistic", "weibull"}, default="auto"
        For ``loss="aft"``, the distribution of the times. "auto" is "lognormal".
    max_leaf_nodes : int, None or "auto", default="auto"
        As in `BoostRegressor`, except that "auto" depends on the number of events, from 4 to 128.
    scoring : {"loss", "concordance"}, list or None, default="loss"
        The metric of early stopping. Of a list, the first stops training and all are recorded.
    n_estimators, learning_rate, max_depth, min_samples_leaf, min_hessian_leaf, min_split_gain
        As in `BoostRegressor`.
    l1_regularization, l2_regularization, subsample, max_features, dropout_rate, dropout_skip_rate
        As in `BoostRegressor`.
    max_bins, categorical_features, text_features, derived_columns, interaction_cst
        As in `BoostRegressor`.
    monotonic_cst, offset_column
        As in `BoostRegressor`. They apply to the risk score.
    patience, warm_start, checkpoint_directory, device, n_jobs, random_state, verbose
        As in `BoostRegressor`.

    Attributes
    ----------
    survival_curves_ : ProportionalHazards or AcceleratedFailureTime
        The baseline cumulative hazard of a Cox model, or the `scale` of an accelerated failure
        time model.
    tree_scale_ : float
        The factor, at most 1, by which the trees were multiplied to correct their overfitting.
    n_iter_, best_iteration_, train_loss_, validation_loss_, validation_score_
        As in `BoostRegressor`.
    schema_, n_features_in_, feature_names_in_
        As in `BoostRegressor`.

    Examples
    --------
    >>> X = {"smokes": [True, False] * 50}
    >>> event, years = [True, True, True, False] * 25, [1, 6, 3, 9] * 25
    >>> model = BoostSurvival().fit(X, (event, years))
    >>> model.predict_survival({"smokes": [True, False]}, [2, 7]).round(1)
    array([[0.5, 0. ],
           [1. , 0.5]])
    """

    distribution: str
    survival_curves_: SurvivalCurves
    tree_scale_: float
    _supports_dask_training = False
    _task_class = Survival
    _builtin_metrics: ClassVar[dict[str, Metric]] = {"concordance": Concordance()}
    _parameter_constraints = BaseBoost._parameter_constraints | {
        "loss": [StrOptions({"cox", "aft"})],
        "distribution": [StrOptions({"auto", *DISTRIBUTIONS})],
    }

    def __init__(
        self,
        loss: str = "cox",
        *,
        distribution: str = "auto",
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
        scoring: str | list[str] | None = "loss",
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
        tags.target_tags.required, tags.target_tags.single_output = True, False
        return tags

    def _validate_params(self) -> None:
        for scorer in name_scorers(self.scoring).values():
            if scorer not in ("loss", "concordance"):
                raise ValueError(f"scoring must be 'loss' or 'concordance', not {scorer!r}.")
        super()._validate_params()

    def _prepare_input(self, fit_input: FitInput, backend: Backend) -> FitInput:
        fit_input = fit_input._replace(y=convert_tuple_to_table(fit_input.y))
        return super()._prepare_input(fit_input, backend)

    def _get_state(self, params: BoostParams) -> FittedState:
        """Reject a warm start with the other loss, whose raw scores have another unit."""
        loss = "aft" if isinstance(self.survival_curves_, AcceleratedFailureTime) else "cox"
        if params.loss != loss:
            raise ValueError(
                f"With warm_start, loss must stay {loss!r} as in the first fit, but it has changed "
                f"to {params.loss!r}."
            )
        return super()._get_state(params)

    def _create_params(self) -> BoostParams:
        # The latest rows have the shortest follow-up and the fewest events, so they would be a
        # poor validation set.
        loss_params = {"distribution": self.distribution}
        return replace(super()._create_params(), loss_params=loss_params, time_column=None)

    def _create_task(self, params: BoostParams) -> Survival:
        return Survival(params, n_outputs=1, link="identity")

    @wrap_prediction
    def predict(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Predict risk scores. The higher a row's score, the sooner its event is expected.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        offset : float or array-like, optional
            Added to the risk scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The difference between two rows' scores is the logarithm of their hazard ratio, or with
            ``loss="aft"`` the negative logarithm of the ratio of their times.
        """
        return self._predict_score_vector(X, offset)

    def staged_predict(self, X: TableLike, offset: OffsetLike = None) -> Iterator[Array]:
        """Yield the result of `predict` after each iteration."""
        yield from (raw_scores[:, 0] for raw_scores in self._iterate_raw_scores(X, offset))

    @wrap_prediction
    def predict_survival(
        self, X: TableLike, times: VectorLike | float, offset: OffsetLike = None
    ) -> Array:
        """Predict the probability that the event has not occurred up to and including each time.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        times : float or array-like of shape (n_times,)
            Nonnegative times in any order, in the unit of `y`. Durations are converted to days.
        offset : float or array-like, optional
            Added to the risk scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            After the last training event, a Cox model's curves are constant.
        """
        risks = self.predict(X, offset)
        return self.survival_curves_.predict_survival(risks[:, None], read_times(times, "times"))

    @wrap_prediction
    def predict_median_time(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Predict the time at which each row's survival curve reaches one half.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        offset : float or array-like, optional
            Added to the risk scores, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Infinite where a Cox model's curve is above one half after the last training event.
        """
        risks = self.predict(X, offset)
        return self.survival_curves_.predict_median_time(risks)

    def score(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        offset: OffsetLike = None,
    ) -> float:
        """Compute Harrell's concordance index.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows to predict. A dict holds columns, or the values of one row.
        y : structured array, table of two columns, or tuple of two vectors
            The events and the times.
        sample_weight : array-like of shape (n_rows,), optional
            Row weights. A pair of rows has the product of their weights.
        offset : float or array-like, optional
            Added to the risk scores, as in `fit`.

        Returns
        -------
        float
            Among the pairs in which one row's event is known to come first, the fraction in which
            that row has the higher risk score. Equal scores count half.
        """
        risks = self.predict(X, offset)
        target = encode_survival_target(y, len(risks))
        concordance = compute_concordance(
            target, risks, check_sample_weight(sample_weight, len(risks))
        )
        if math.isnan(concordance):
            raise ValueError("Concordance needs an event in y that another row outlives.")
        return concordance
