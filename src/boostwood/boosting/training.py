"""`train_model`: the training algorithm of `Boost*`, from encoded datasets to a fitted state.

Every Dask worker runs it on its own rows, and reaches the result of a single machine.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from boostwood.boosting.backend import Backend
from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.calibration import CalibrationInput
from boostwood.boosting.callbacks import Callback, ShowProgress
from boostwood.boosting.defaults import resolve_config
from boostwood.boosting.early_stopping import find_best_iteration
from boostwood.boosting.evaluation import Evaluation, Monitors
from boostwood.boosting.extraction import fit_extractors, group_copied_text, read_text_columns
from boostwood.boosting.feature_search import (
    FeatureSearch,
    append_derived_features,
    configure_derived_features,
    extend_constraints,
)
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.forecasting import (
    MAX_FOLD_BOOSTERS,
    configure_forecast,
    join_states,
    needs_earlier_trees,
    resolve_time_order,
)
from boostwood.boosting.intervals import fit_intervals
from boostwood.boosting.output_training import OutputResult, OutputTrainer, create_validation_masks
from boostwood.boosting.params import BoostParams, is_auto
from boostwood.boosting.resolved_params import list_resolved_params
from boostwood.boosting.tasks import OutputConfig, Task
from boostwood.data.dataset import Dataset
from boostwood.data.duplicates import find_duplicate_groups
from boostwood.data.frequency_tables import is_frequency_table
from boostwood.data.offsets import add_offset_column, find_offset_column
from boostwood.data.types import Array
from boostwood.features.background import draw_background


class TrainingOutput(NamedTuple):
    state: FittedState
    # The training loss, validation loss and score before training and after each iteration,
    # averaged over the outputs, of shape (3, n). NaN if not computed.
    curves: Array
    best_iteration: int | None
    # The training rows that were in a validation fold, with their out-of-fold raw scores.
    out_of_fold: tuple[Array, Array] | None
    metric_curves: dict[str, Array]  # of `Progress.metrics`
    resolved_params: dict[str, object]


def train_model(
    task: Task,
    datasets: Sequence[Dataset],
    seed: int,
    backend: Backend,
    previous: FittedState | None = None,
    callbacks: Sequence[Callback] = (),
    show_progress: ShowProgress | None = None,
    create_monitors: Callable[[FittedState], Monitors] | None = None,
    is_population: bool = False,
    create_trainer: Callable[..., OutputTrainer] = OutputTrainer,
) -> TrainingOutput:
    """Train on `datasets`: the training set, optionally followed by a validation set.

    `task.params` holds the hyperparameters. In a warm start, `previous` is the state to continue
    and `seed` is its seed. `create_monitors` takes the state to which the new boosters will be
    appended. `is_population` states that future rows will repeat the training rows.
    `create_trainer` takes the fields of `OutputTrainer`, and may return a subclass.
    """
    _validate_request(task, datasets, backend, previous)
    state = _create_initial_state(task, datasets[0], seed, previous)
    if state.offset_index is not None:
        datasets = [add_offset_column(x, state.offset_index, task.n_outputs) for x in datasets]
    user_sets = datasets[0], datasets[-1]  # A metric uses the sample weights, not class weights.
    datasets = [_normalize_weights(task.apply_class_weight(x, datasets[0])) for x in datasets]
    train_set, outputs = datasets[0], task.create_outputs(datasets[0])

    config = resolve_config(state, train_set, [x.loss for x in outputs], len(datasets) > 1)
    config = task.adjust_config(config, train_set)
    backend.check_limits(config.max_bins, config.booster.tree_params.max_leaf_nodes)
    time_order = resolve_time_order(task, datasets, config)
    config, datasets[0] = _resolve_groups(task.params, config, datasets, backend, is_population)
    texts = {} if previous else read_text_columns(task.params, train_set)
    datasets[0] = group_copied_text(datasets[0], texts)
    masks = create_validation_masks(task, datasets, config)
    if time_order:
        state = replace(state, time_index=time_order.column)
        if time_order.validation_mask is not None:
            masks = [time_order.validation_mask] * min(config.n_fold_boosters, MAX_FOLD_BOOSTERS)

    out_of_fold_values: list[Array] = []
    if previous:  # The new boosters start from the raw scores of the previous trees.
        datasets = [replace(x, offset=_predict_dataset(state, x, backend)) for x in datasets]
        outputs = [x._replace(init_score=np.zeros_like(x.init_score)) for x in outputs]
        config = extend_constraints(config, state.schema)
    else:
        if texts:
            config, datasets = fit_extractors(
                task, datasets, texts, config, masks, backend.n_threads
            )
            state, train_set = replace(state, schema=datasets[0].schema), datasets[0]
        search = FeatureSearch(datasets[0], task, backend, time_order)
        config = extend_constraints(config, state.schema)
        config, transforms, out_of_fold_values = search.select_features(config, outputs)
        state = replace(state, transforms=transforms)
    config = configure_derived_features(config, state.transforms, state.schema, len(masks))
    datasets = append_derived_features(datasets, state.transforms, out_of_fold_values, backend)

    bins = backend.bin_datasets(datasets, config.max_bins)

    def train_trees(config: BaggingConfig, masks: list[Array]) -> TrainingOutput:
        evaluation = None
        if create_monitors and ((monitors := create_monitors(state)).sets or masks):
            evaluation = Evaluation(state, monitors, *user_sets, backend)
        trainer = create_trainer(
            datasets, bins, masks, config, backend, evaluation, state.transforms
        )
        return _train_outputs(state, trainer, outputs, callbacks, show_progress)

    if time_order is None:
        output = train_trees(config, masks)
    else:
        output = train_trees(configure_forecast(config, state, time_order), masks)
        if needs_earlier_trees(task.params, config, time_order):
            earlier = train_trees(config, create_validation_masks(task, datasets, config))
            output = output._replace(state=join_states(earlier.state, output.state, time_order))

    state = output.state
    if not previous and len(state.transforms.numeric_columns):
        gains = state.trees.sum_gains(state.schema.n_features)[: state.schema.n_features]
        state = replace(state, background=draw_background(state.transforms, train_set, gains))
    fit = CalibrationInput(
        state.trees,
        state.n_iterations,
        config,
        backend,
        train_set=replace(datasets[0], offset=train_set.offset),
        sample_weight=user_sets[0].weight,
        predict_train_set=lambda: _predict_dataset(state, train_set, backend),
        previous_scores=datasets[0].offset if previous else None,
        out_of_fold=None if previous else output.out_of_fold,
    )
    return output._replace(state=replace(state, **task.calibrate_trees(fit)._asdict()))


def _train_outputs(
    state: FittedState,
    trainer: OutputTrainer,
    outputs: Sequence[OutputConfig],
    callbacks: Sequence[Callback],
    show_progress: ShowProgress | None,
) -> TrainingOutput:
    """Append the boosters of each output to `state`, and calibrate its intervals."""
    if trainer.evaluation and len(outputs) > 1:
        name = "scoring" if state.task.params.uses_metric else "validation_sets"
        raise ValueError(
            f"{name} needs one target, but there are {len(outputs)} targets, labels or "
            "quantiles. Each is trained in turn, and stops on its own loss."
        )
    results = [trainer.train_output(output, callbacks, show_progress) for output in outputs]
    state = state.append_boosters([result.trees for result in results], results[0].n_boosters)
    if (center := results[0].shared_fold_trees) is not None:
        dataset, mask, n_jobs = trainer.datasets[-1], trainer.masks[0], trainer.backend.n_jobs
        is_forecast = trainer.config.is_time_ordered
        intervals = fit_intervals(center, state, dataset, mask, is_forecast, n_jobs)
        if is_forecast:  # The fold boosters lack the latest rows.
            intervals = replace(intervals, center=state.trees)
        state = replace(state, intervals=intervals)
    return _summarize_training(state, trainer, outputs, results)


def needs_count_split(params: BoostParams, datasets: Sequence[Dataset], backend: Backend) -> bool:
    """Return whether the weights are counts of cases, which must be divided among the folds."""
    train_set = datasets[0]
    has_folds = params.uses_early_stopping and len(datasets) == 1 and train_set.group is None
    if callable(params.loss) or train_set.weight is None or not has_folds:
        return False
    return is_frequency_table(train_set, backend.hash_rows)


def _validate_request(
    task: Task, datasets: Sequence[Dataset], backend: Backend, previous: FittedState | None
) -> None:
    if task.params.intervals and (task.n_outputs > 1 or previous):
        raise ValueError("intervals=True needs one target, one quantile and no warm start.")
    group, params = datasets[0].group, task.params
    has_folds = params.uses_derived_features or (params.uses_early_stopping and len(datasets) == 1)
    if has_folds and group is not None and datasets[0].collective.is_local and not group.any():
        raise ValueError(
            "groups has a single group, but a validation split needs at least two. To train "
            "without one, set an integer n_estimators, and neither patience nor derived_columns."
        )
    if datasets[0].cluster and needs_count_split(task.params, datasets, backend):
        raise ValueError(
            "Training on a cluster does not support early stopping on a table of counts, and "
            "sample_weight holds counts. The table is small: call compute() on it."
        )


def _create_initial_state(
    task: Task, train_set: Dataset, seed: int, previous: FittedState | None
) -> FittedState:
    """Return `previous` without its calibration, or a state without trees."""
    offset_index = find_offset_column(train_set.schema, task.params.offset_column)
    state = previous or FittedState(train_set.schema, task, seed, offset_index=offset_index)
    if offset_index != state.offset_index:
        raise ValueError(
            "With warm_start, offset_column must stay as in the first fit, "
            f"but it has changed to {task.params.offset_column!r}."
        )
    has_offset = state.has_offset or train_set.offset is not None
    if has_offset and offset_index is not None:
        raise ValueError("Pass either offset or offset_column, not both.")
    if state.init_score is not None:
        state = replace(state, trees=replace(state.trees, init_score=state.init_score))
    if state.tree_scale is not None:
        state = replace(state, trees=state.trees.scale_values(1 / state.tree_scale))
    return replace(state, task=task, has_offset=has_offset)


def _normalize_weights(dataset: Dataset) -> Dataset:
    if dataset.weight is None:
        return dataset
    return replace(dataset, weight=dataset.collective.normalize_weights(dataset.weight))


def _resolve_groups(
    params: BoostParams,
    config: BaggingConfig,
    datasets: Sequence[Dataset],
    backend: Backend,
    is_population: bool,
) -> tuple[BaggingConfig, Dataset]:
    """Return `config`, and the training set with the user's groups or else detected duplicates."""
    train_set, group, identifier = datasets[0], datasets[0].group, None
    fits_features = params.uses_derived_features or not is_auto(params.text_features)
    uses_folds = config.n_fold_boosters and (
        len(datasets) == 1 or params.is_automatic or fits_features
    )
    if group is None and (uses_folds or params.uses_derived_features):
        result = find_duplicate_groups(train_set, backend.hash_rows, backend.n_jobs)
        group, identifier, is_population = result.indices, result.identifier, result.is_population
    if is_population and params.is_automatic:
        config = config.replace_tree_params(min_category_rows=1)
    elif identifier is not None and len(datasets) == 1:
        warnings.warn(
            f"Rows with one value of {train_set.schema.labels[identifier]!r} have one target, so "
            "it is treated as an identifier whose future values are new. Pass that column as "
            "groups to confirm this, or groups=range(len(y)) if its values will recur.",
            stacklevel=2,
        )
        if train_set.n_categories[identifier]:
            config = config.exclude_features([identifier])
    return config, replace(train_set, group=group)


def _predict_dataset(state: FittedState, dataset: Dataset, backend: Backend) -> Array:
    """Return the raw scores of the local rows, including their offsets."""
    partitions = dataset.map_partitions(
        lambda features, _: backend.predict_raw_scores(state.trees, state.transforms, features)
    )
    raw_scores = np.concatenate([np.zeros((0, state.task.n_outputs)), *partitions])
    return raw_scores if dataset.offset is None else raw_scores + dataset.offset


def _summarize_training(
    state: FittedState,
    trainer: OutputTrainer,
    outputs: Sequence[OutputConfig],
    results: Sequence[OutputResult],
) -> TrainingOutput:
    config, histories = trainer.config, [result.history for result in results]
    if 0 < config.max_iterations <= state.n_iterations:
        message = f"Training stopped at {state.n_iterations:,} iterations. Raise learning_rate."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    length = max(map(len, histories))
    padded = [history + history[-1:] * (length - len(history)) for history in histories]
    values = [[(x.train_loss, x.validation_loss, x.score) for x in history] for history in padded]
    curves = np.mean(values, axis=0).reshape(-1, 3).T
    names = histories[0][0].metrics if length else ()
    metric_curves = {name: np.array([x.metrics[name] for x in histories[0]]) for name in names}

    best_iteration = None
    if config.early_stopping_rounds is not None:
        best_iteration = config.booster.first_iteration + max(
            1, *map(find_best_iteration, histories)
        )
        if state.task.params.uses_metric and np.isnan(curves[2]).all():
            warnings.warn(
                f"scoring {next(iter(state.task.params.scorers))!r} is NaN on the validation rows "
                "in every iteration, so early stopping used the validation loss.",
                stacklevel=2,
            )
    elif state.task.params.uses_early_stopping:  # There were too few rows for a validation fold.
        best_iteration = state.n_iterations

    out_of_fold = None
    if trainer.masks and len(trainer.datasets) == 1 and trainer.datasets[0].collective.is_local:
        rows, indices = np.unique(trainer.validation_rows, return_index=True)
        out_of_fold = rows, np.hstack([result.validation_scores for result in results])[indices]
    losses = [output.loss for output in outputs]
    resolved_params = list_resolved_params(config, losses, len(trainer.bins.features))
    return TrainingOutput(
        state, curves, best_iteration, out_of_fold, metric_curves, resolved_params
    )
