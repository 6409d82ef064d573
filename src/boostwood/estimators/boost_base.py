"""The base class of the `Boost*` estimators: their parameters, `fit` and fitted attributes."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags

from boostwood.boosting.backend import Backend
from boostwood.boosting.callbacks import (
    Progress,
    UserCallback,
    UserCallbacks,
    combine_callbacks,
    open_progress_bar,
)
from boostwood.boosting.extraction import warn_ignored_text
from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.output_training import OutputTrainer
from boostwood.boosting.params import BoostParams, Scoring
from boostwood.boosting.tasks import Task
from boostwood.boosting.training import TrainingOutput, needs_count_split, train_model
from boostwood.data.offsets import OffsetLike
from boostwood.data.types import Array, RandomStateLike, TableLike, TargetLike, VectorLike
from boostwood.estimators.base import (
    draw_seed,
    is_dask_collection,
    normalize_to_unit_sum,
    rollback_on_error,
    train_on_dask,
)
from boostwood.estimators.boost_checks import (
    VALIDATION_SET_NAME,
    check_combinations,
    check_fit_arguments,
    name_invalid_set,
)
from boostwood.estimators.boost_input import (
    ValidationSets,
    prepare_input,
    read_datasets,
    read_validation_sets,
    split_case_counts,
)
from boostwood.estimators.boost_prediction import BoostPredictor
from boostwood.estimators.boost_scoring import check_scoring, create_monitors
from boostwood.estimators.constraints import (
    Interval,
    ParameterConstraints,
    RealNotInt,
    StrOptions,
)
from boostwood.estimators.peer_names import reject_peer_callbacks, reject_peer_value
from boostwood.explain.attribution import compute_column_gains, count_column_splits
from boostwood.losses.registry import REGRESSION_LOSSES
from boostwood.metrics.base import Metric
from boostwood.metrics.registry import REGRESSION_METRICS
from boostwood.model.intervals import Intervals

AUTO = StrOptions({"auto"})
_PARAM_NAMES = {field.name for field in dataclasses.fields(BoostParams)}
_LOSS_PARAM_NAMES = {loss.parameter_name for loss in REGRESSION_LOSSES.values()}
# The field of `FittedState` for each fitted attribute. None and False are not set, and not saved.
_STATE_ATTRIBUTES = {
    f"{field.name}_": field.name
    for field in dataclasses.fields(FittedState)
    if field.name not in ("schema", "task")
}


class HeldOut(NamedTuple):
    """Out-of-fold predictions for the training rows that were in a validation fold.

    Attributes
    ----------
    rows : ndarray of int
        Row indices into the `X` that was passed to `fit`.
    output : ndarray
        Their predictions, or a classifier's probabilities, by boosters not trained on them.
    """

    rows: Array
    output: Array


class BaseBoost(BoostPredictor):
    _supports_dask_training = True

    _builtin_metrics: ClassVar[dict[str, Metric]] = REGRESSION_METRICS  # by value of `scoring`
    _task_class: ClassVar[type[Task]]
    # The field of the task for each fitted attribute.
    _task_attributes: ClassVar[dict[str, str]] = {"n_outputs_": "n_outputs", "link_": "link"}

    random_state: RandomStateLike
    scoring: Scoring

    time_index_: int | None = None
    intervals_: Intervals

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "n_estimators": [AUTO, Interval(Integral, 1, None, closed="left")],
        "learning_rate": [AUTO, Interval(Real, 0, None, closed="neither")],
        "max_depth": [AUTO, None, Interval(Integral, 1, None, closed="left")],
        "max_leaf_nodes": [AUTO, None, Interval(Integral, 2, None, closed="left")],
        "min_samples_leaf": [AUTO, Interval(Integral, 1, None, closed="left")],
        "min_hessian_leaf": [AUTO, Interval(Real, 0, None, closed="left")],
        "min_split_gain": [Interval(Real, 0, None, closed="left")],
        "l1_regularization": [Interval(Real, 0, None, closed="left")],
        "l2_regularization": [AUTO, Interval(Real, 0, None, closed="left")],
        "subsample": [AUTO, Interval(Real, 0, 1, closed="right")],
        "max_features": [
            StrOptions({"auto", "sqrt", "log2"}),
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="right"),
        ],
        "dropout_rate": [Interval(Real, 0, 1, closed="both")],
        "dropout_skip_rate": [Interval(Real, 0, 1, closed="both")],
        "max_bins": [AUTO, Interval(Integral, 2, 65535, closed="both")],
        "categorical_features": [StrOptions({"auto", "from_dtype"}), None, "array-like"],
        "text_features": [AUTO, None, "array-like"],
        "derived_columns": [AUTO, "boolean"],
        "monotonic_cst": [None, dict, "array-like"],
        "interaction_cst": [StrOptions({"pairwise", "no_interactions"}), None, list, tuple],
        "offset_column": [None, str, Integral],
        "time_column": [None, str, Integral],
        "scoring": [str, None, callable, list, tuple, dict],
        "patience": [AUTO, Interval(Integral, 1, None, closed="left")],
        "warm_start": ["boolean"],
        "checkpoint_directory": [None, str, os.PathLike],
        "device": [StrOptions({"cpu", "cuda"})],
        "n_jobs": [None, Integral],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _validate_params(self) -> None:
        reject_peer_value("loss", vars(self)["loss"])
        super()._validate_params()
        check_scoring(self, self.scoring)
        check_combinations(self._create_params(), self.random_state)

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
        validation_sets: ValidationSets = None,
        callback: UserCallbacks = None,
    ) -> Self:
        """Fit the model. If the fit fails or is interrupted, the estimator is unchanged.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict of columns, of shape (n_rows, n_columns)
            The training data. A classifier or regressor trains a Dask collection on its cluster.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The target. For a classifier, several columns are labels of 0 and 1. For
            `BoostSurvival`, it is ``(event, time)``.
        sample_weight : array-like of shape (n_rows,), optional
            Relative row weights. Rows of weight 0 are dropped.
        offset : float or array-like of shape (n_rows,) or (n_rows, n_outputs), optional
            Added to each row's raw score, for example the logarithm of an exposure.
        groups : array-like of shape (n_rows,), optional
            Group labels. The internal validation split never divides a group.
        X_val, y_val : optional
            A validation set, which replaces the internal split and is not trained on.
        sample_weight_val, offset_val : optional
            The weights and offsets of the validation set.
        validation_sets : dict, optional
            Further sets to evaluate in each iteration, by name, for `history_`. They have no effect
            on the model. Each is ``(X, y)``, or a dict of this method's first five arguments.
        callback : callable or list of callables, optional
            Each is called with a `Progress` after each iteration, and may return True to stop.

        Returns
        -------
        self
        """
        inputs = [FitInput(X, y, sample_weight, offset, groups)]
        if X_val is not None and y_val is not None:
            inputs.append(FitInput(X_val, y_val, sample_weight_val, offset_val))
        elif any(value is not None for value in (X_val, y_val, sample_weight_val, offset_val)):
            raise ValueError("A validation set needs both X_val and y_val.")
        return self._fit_inputs(inputs, callback, validation_sets)

    def _fit_inputs(
        self,
        inputs: list[FitInput],
        callback: UserCallbacks,
        validation_sets: ValidationSets = None,
    ) -> Self:
        """Fit on the training rows, which the validation rows may follow."""
        params = self._create_params()
        previous = self._get_state(params) if "trees_" in vars(self) else None
        reject_peer_callbacks(callback)
        callback, monitored = combine_callbacks(callback), read_validation_sets(validation_sets)
        check_fit_arguments(params, inputs, monitored, previous)
        if any(is_dask_collection(value) for fit_input in inputs for value in fit_input):
            seed = previous.seed if previous else draw_seed(self.random_state)
            output = train_on_dask(params, inputs, seed, previous, callback, type(self).__name__)
            if not previous:
                warn_ignored_text(params, output.state.schema)
        else:
            output = self._train_locally(params, inputs, previous, callback, monitored=monitored)
        self._set_output(output)
        return self

    def _train_locally(
        self,
        params: BoostParams,
        inputs: list[FitInput],
        previous: FittedState | None,
        callback: Callable[[Progress], object] | None,
        create_trainer: Callable[..., OutputTrainer] = OutputTrainer,
        monitored: Mapping[str, FitInput] = {},
    ) -> TrainingOutput:
        backend, name = self._create_training_backend(params), type(self).__name__
        with backend.open_scope():
            train_input = self._prepare_input(inputs[0], backend)
            with name_invalid_set(VALIDATION_SET_NAME):
                inputs = [train_input, *(self._prepare_input(x, backend) for x in inputs[1:])]
            monitored = dict(monitored)
            for key, fit_input in monitored.items():
                with name_invalid_set(f"validation_sets[{key!r}]"):
                    monitored[key] = self._prepare_input(fit_input, backend)
            fixed_task = self._create_task(params)
            task, datasets = read_datasets(params, inputs, previous, name, fixed_task)
            for dataset in datasets:
                backend.check_features(dataset.features)
            counts = datasets[0].weight if needs_count_split(params, datasets, backend) else None
            if counts is not None:
                inputs = [split_case_counts(inputs[0], counts, draw_seed(self.random_state))]
                # The schema is inferred again: categories that occurred once are now repeated.
                task, datasets = read_datasets(params, inputs, previous, name, fixed_task)
            seed = previous.seed if previous else draw_seed(self.random_state)
            callbacks = [] if callback is None else [UserCallback(callback)]
            monitor_factory = functools.partial(create_monitors, self, inputs[-1], monitored)
            with open_progress_bar(params.verbose) as show_progress:
                output = train_model(
                    task,
                    datasets,
                    seed,
                    backend,
                    previous,
                    callbacks,
                    show_progress,
                    monitor_factory if params.uses_metric or monitored else None,
                    is_population=counts is not None,
                    create_trainer=create_trainer,
                )
        if output.out_of_fold is None or inputs[0].row_indices is None:
            return output
        rows, raw_scores = output.out_of_fold
        return output._replace(out_of_fold=(inputs[0].row_indices[rows], raw_scores))

    def _prepare_input(self, fit_input: FitInput, backend: Backend) -> FitInput:
        return prepare_input(fit_input, backend)

    def _create_params(self) -> BoostParams:
        values = vars(self)
        return BoostParams(
            is_classifier=is_classifier(self),
            loss_params={name: values[name] for name in values.keys() & _LOSS_PARAM_NAMES},
            **{name: values[name] for name in values.keys() & _PARAM_NAMES},
        )

    def _create_task(self, params: BoostParams) -> Task | None:
        """Return the task, or None if it must be inferred from the target."""
        return None

    def _create_training_backend(self, params: BoostParams) -> Backend:
        if not params.list_cpu_options():
            return self._create_backend()
        from boostwood.boosting.table_backend import TableBackend
        from boostwood.io.checkpoint_files import CheckpointDirectory

        path = params.checkpoint_directory
        return TableBackend(self.n_jobs, None if path is None else CheckpointDirectory(path))

    def _get_state(self, params: BoostParams) -> FittedState:
        values, task_fields = vars(self), self._task_attributes.items()
        task = self._task_class(params, **{field: values[name] for name, field in task_fields})
        fields = {
            field: values[name] for name, field in _STATE_ATTRIBUTES.items() if name in values
        }
        return FittedState(self.schema_, task, **fields)

    def _set_state(self, state: FittedState) -> None:
        self._set_schema(state.schema)
        self.n_iter_ = state.n_iterations
        for name, field in self._task_attributes.items():
            setattr(self, name, getattr(state.task, field))
        for name, field in _STATE_ATTRIBUTES.items():
            if (value := getattr(state, field)) is not None and value is not False:
                setattr(self, name, value)

    def _set_output(self, output: TrainingOutput) -> None:
        self._set_state(output.state)
        self.__dict__.update({f"{name}_": value for name, value in output.resolved_params.items()})
        for name in ("best_iteration_", "metric_curves_"):
            self.__dict__.pop(name, None)
        if output.metric_curves:
            self.metric_curves_ = output.metric_curves
        if output.best_iteration is not None:
            self.best_iteration_ = output.best_iteration
        self.train_loss_, self.validation_loss_, self.validation_score_ = (
            np.zeros(0) if np.isnan(curve).all() else curve.copy() for curve in output.curves
        )
        self._held_out = None
        if output.out_of_fold is not None:
            rows, raw_scores = output.out_of_fold
            self._held_out = HeldOut(rows, self._create_model().apply_inverse_link(raw_scores))

    @property
    def held_out_(self) -> HeldOut | None:
        """The out-of-fold predictions, or None without an internal split. They are not saved."""
        self._check_fitted()
        held_out: HeldOut | None = vars(self).get("_held_out")
        return held_out

    @property
    def history_(self) -> dict[str, Array]:
        """Each loss and metric of the last fit, before its first iteration and after each.

        A key joins the name of the rows and that of the metric, as in "validation_loss".
        """
        self._check_fitted()
        losses = {x: vars(self).get(f"{x}_", ()) for x in ("train_loss", "validation_loss")}
        curves = {**losses, **vars(self).get("metric_curves_", {})}
        return {name: curve for name, curve in curves.items() if len(curve)}

    @property
    def text_features_(self) -> list[str]:
        """The names of the columns that have text features."""
        self._check_fitted()
        return [self.schema_.labels[extractor.column] for extractor in self.schema_.extractors]

    @property
    def time_column_(self) -> str | None:
        """The name of the column by which the validation rows were the latest, if any."""
        self._check_fitted()
        return None if self.time_index_ is None else self.schema_.labels[self.time_index_]

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of the total split gain, including its derived features."""
        return normalize_to_unit_sum(compute_column_gains(self.to_model(), self.n_jobs))

    @property
    def split_counts_(self) -> Array:
        """The number of splits on each column. Those on derived features are divided among their
        source columns, as the gains are."""
        return count_column_splits(self.to_model(), self.time_index_, self.n_jobs)
