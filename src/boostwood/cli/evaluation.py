"""Batch prediction on a file that has target columns, for `evaluate` and `report`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from boostwood.cli.predictions import concatenate_outputs
from boostwood.cli.ranking import encode_group_column
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.readers.table import ROW_NUMBER, InputTable
from boostwood.cli.roles import check_role_column, convert_flags
from boostwood.cli.saved_model import SavedModel
from boostwood.cli.scoring import LabeledOutput
from boostwood.cli.series import strip_name
from boostwood.cli.survival import join_events
from boostwood.cli.terminal import format_count, format_list, print_note, quote_value, show_spinner
from boostwood.cli.training_file import find_labeled_rows
from boostwood.data.queries import check_queries, encode_grades

type BatchCallback = Callable[[pl.DataFrame, list[LabeledOutput]], None]


@dataclass(frozen=True)
class FileEvaluation:
    """The true values and a model's outputs for the labeled rows of a file."""

    targets: list[LabeledOutput]
    row_numbers: pl.Series
    weight_column: str | None
    query_labels: pl.Series | None = None  # Of each row, for a ranker.


def evaluate_file(
    model: SavedModel,
    path: Path,
    target_names: Sequence[str],
    options: ReadOptions,
    on_batch: BatchCallback | None = None,
) -> FileEvaluation:
    """Predict `path` in batches. Rows count if they have every target and a positive weight.

    The features are not retained. `on_batch` receives those of each batch, with its results.
    """
    names, query = model.resolve_targets(target_names), model.resolve_query_column()
    batches, labels, row_numbers, masks, queries = [], [], [], [], []
    with show_spinner(f"Predicting {path}"), model.open_table(path, options, names) as table:
        weight = _find_weight_column(model, table)
        reader = model.create_reader(table, options, names, weight, query)
        for batch in table.iterate_batches(reader.find_numeric_keys()):
            frame, numbers = reader.parse_batch(batch), batch[ROW_NUMBER]
            mask = pl.Series(np.all([strip_name(frame[x]).is_not_null() for x in names], axis=0))
            if weight is not None:
                check_role_column(
                    "weight", frame[weight].filter(mask), numbers.filter(mask), table.name
                )
                mask &= (strip_name(frame[weight]) > 0).fill_null(False)
            labels.append(frame[names])
            row_numbers.append(numbers)
            masks.append(mask)
            if mask.any():
                frame, numbers = frame.filter(mask), numbers.filter(mask)
                features, targets = _predict_batch(model, frame, numbers, table.name, names, weight)
                batches.append(targets)
                if query is not None:
                    check_role_column("group", frame[query], numbers, table.name)
                    queries.append(frame[[query]])
                if on_batch is not None:
                    on_batch(features, targets)
    frame, numbers = pl.concat(labels, how="vertical_relaxed"), pl.concat(row_numbers)
    for column in frame:
        find_labeled_rows(column, numbers)
    if not batches:
        raise ValueError(f"No row of {path} has every target and a positive weight.")
    model.report_unknown_categories()
    mask, targets = pl.concat(masks), [*map(_concatenate_batches, zip(*batches, strict=True))]
    for target, column in zip(targets, frame.filter(mask), strict=True):
        _check_labels(target, column)
    if targets[0].output.is_anomaly_score and not targets[0].y_true.any():
        print_note(f"Column {quote_value(names[0])} marks no row as an outlier. Check --positive.")
    if not queries:
        return FileEvaluation(targets, numbers.filter(mask), weight)
    query_labels = pl.concat(queries, how="vertical_relaxed").to_series()
    targets = [_attach_queries(target, query_labels) for target in targets]
    return FileEvaluation(targets, numbers.filter(mask), weight, query_labels)


def _attach_queries(target: LabeledOutput, labels: pl.Series) -> LabeledOutput:
    assert target.output.ndcg_params is not None
    groups = encode_group_column(labels)
    grades = encode_grades(target.y_true, len(groups), target.output.ndcg_params.gain)
    check_queries(grades, groups, target.weights)
    return replace(target, groups=groups)


def _find_weight_column(model: SavedModel, table: InputTable) -> str | None:
    """Return `--weight`, or else the weight column of training if `table` has it."""
    if (name := model.job.weight) is not None and not model.has_weight_override:
        try:
            table.find_keys(name)
        except ValueError:
            print_note(
                f"{table.name} has no weight column {quote_value(name)}, so rows count equally."
            )
            return None
    return name


def _predict_batch(
    model: SavedModel,
    frame: pl.DataFrame,
    row_numbers: pl.Series,
    file_name: str,
    names: Sequence[str],
    weight: str | None,
) -> tuple[pl.DataFrame, list[LabeledOutput]]:
    features, outputs, offsets = model.predict_frame(frame, row_numbers, file_name)
    if len(outputs) != len(names):
        raise ValueError(
            f"The model predicts {format_count(len(outputs), 'target')}, but --target names "
            f"{len(names)}. Pass --target once for each, in training order."
        )
    if (event := model.job.event) is not None:
        times = join_events(
            frame[names[0]], frame[event], model.job.positive, row_numbers, file_name
        )
        frame = frame.with_columns(times)
    if outputs[0].is_anomaly_score:
        labels = frame[names[0]]
        is_outlier = convert_flags(labels, model.job.positive, "outlier", row_numbers, file_name)
        frame = frame.with_columns(pl.Series(labels.name, np.where(is_outlier, -1, 1)))
    weights = np.ones(frame.height) if weight is None else frame[weight].cast(pl.Float64).to_numpy()
    return features, [
        LabeledOutput(name, output, output.encode_target(frame[name]), weights, offsets)
        for name, output in zip(names, outputs, strict=True)
    ]


def _concatenate_batches(batches: Sequence[LabeledOutput]) -> LabeledOutput:
    offsets = [batch.offsets for batch in batches if batch.offsets is not None]
    return replace(
        batches[0],
        output=concatenate_outputs([batch.output for batch in batches]),
        y_true=np.concatenate([batch.y_true for batch in batches]),
        weights=np.concatenate([batch.weights for batch in batches]),
        offsets=np.concatenate(offsets) if offsets else None,
    )


def _check_labels(target: LabeledOutput, column: pl.Series) -> None:
    if (classes := target.output.classes) is None or not (is_unknown := target.y_true < 0).any():
        return
    labels = format_list(strip_name(column).filter(is_unknown).unique().sort().to_list(), limit=5)
    if is_unknown.all():
        raise ValueError(
            f"Column {quote_value(target.name)} has the labels {labels}, "
            f"but the model's classes are {format_list(classes.to_list())}."
        )
    print_note(
        f"Unknown labels in {format_count(int(is_unknown.sum()), 'row')}: {labels}. "
        "They count as errors in accuracy, and are excluded from the other metrics."
    )
