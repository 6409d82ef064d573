"""`boostwood train`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boostwood.cli import fitting, methods, summary
from boostwood.cli.job import STORED_KEY, JobOptions
from boostwood.cli.output import check_output_path, name_write_errors
from boostwood.cli.predictions import (
    create_outputs,
    find_positive_index,
    get_target_classes,
    has_intervals,
    predict_outputs,
)
from boostwood.cli.readers.options import ReadOptions, TaskName
from boostwood.cli.scoring import LabeledOutput
from boostwood.cli.terminal import format_count, print_lines, print_note, quote_value, show_spinner
from boostwood.cli.training_data import TrainingData, read_training_data, read_validation_data
from boostwood.cli.training_file import TrainingFile
from boostwood.estimators.base import Estimator

_MIN_ROWS_FOR_VALIDATION = 10


class TrainJob(NamedTuple):
    """The arguments of `boostwood train` or `compare`, with `--set` parsed into `parameters`."""

    path: Path
    target: str
    output: Path | None
    task: TaskName | None
    method: str
    parameters: Mapping[str, object]
    drop: Sequence[str]
    options: ReadOptions
    job_options: JobOptions
    validation_path: Path | None

    def resolve_task(self) -> TaskName | None:
        """Return `--task`, or else the task that the other options imply, if any."""
        return self.task or methods.infer_task_from_options(
            self.method, self.parameters, self.job_options
        )

    def read_data(self) -> tuple[TrainingFile, TrainingData]:
        """Read the training file."""
        with show_spinner(f"Reading {self.path}"):
            return read_training_data(
                self.path,
                self.target,
                self.resolve_task(),
                self.drop,
                self.options,
                self.job_options,
            )

    def create_estimator(self, task: TaskName, job_options: JobOptions) -> Estimator:
        """Return the configured estimator, with a progress bar if there is a terminal."""
        parameters = {"verbose": int(sys.stderr.isatty()), **self.parameters}
        estimator = methods.create_estimator(self.method, task, parameters)
        methods.check_parameters([estimator], self.parameters)
        fitting.configure_estimator(estimator, job_options, self.parameters)
        return estimator

    def save_model(self, estimator: Estimator, job_options: JobOptions) -> None:
        """Save `estimator` with `job_options`, if there is an `--output`."""
        if document := job_options.to_document():
            estimator.schema_.column_formats[STORED_KEY] = document
        if job_options.threshold is not None and hasattr(estimator, "predict_proba"):
            positive_index = find_positive_index(get_target_classes(estimator)[0], job_options)
            estimator.decision_threshold_ = positive_index, job_options.threshold
        if self.output is not None:
            try:
                with name_write_errors(self.output):
                    estimator.save(self.output)
            except TypeError as error:
                raise ValueError(f"Cannot write {self.output}: {error}") from None


def train_from_file(job: TrainJob) -> summary.Document:
    """Fit and save a model. Print and return its validation scores and feature importances."""
    check_output_path(job.output, filter(None, (job.path, job.validation_path)))
    (file, data), validation = job.read_data(), None
    if job.validation_path is not None:
        with show_spinner(f"Reading {job.validation_path}"):
            validation = read_validation_data(job.validation_path, file, data, job.options)
    estimator = job.create_estimator(file.task, data.options)
    fitting.check_metric(estimator, data)
    document = summary.print_task(file, data) | summary.print_columns(file, data)
    fitting.fit_estimator(estimator, data, validation)
    estimator.schema_.column_formats.update(file.file_format)
    job.save_model(estimator, data.options)  # First, because scoring can start a second fit.
    document |= summary.print_text_columns(estimator)
    document |= summary.print_leaderboard(estimator)
    document |= _print_validation_scores(job, estimator, data, validation)
    document |= summary.print_importances(estimator, data.features.columns)
    return document | summary.print_model_path(job.output)


def _print_validation_scores(
    job: TrainJob, estimator: Estimator, data: TrainingData, validation: TrainingData | None
) -> summary.Document:
    time_column = None
    if validation is not None:
        (output,) = predict_outputs(estimator, validation.features, data.options)
        labeled = validation.label_output(output)
    elif (held_out := getattr(estimator, "held_out_", None)) is not None:
        values = held_out.output
        if (init_score := vars(estimator).get("init_score_")) is not None:
            # With a log link, the intercept is corrected after the out-of-fold predictions.
            values = values * np.exp(estimator.trees_.init_score - init_score)
        (output,) = create_outputs(estimator, values, data.options)
        labeled = data.label_output(output, held_out.rows)
        time_column = getattr(estimator, "time_column_", None)
    else:
        time_column = fitting.find_time_column(data, job.parameters)
        if (result := _score_holdout(estimator, data, time_column)) is None:
            print_note("No validation scores: there are too few rows for a validation set.")
            return {"n_validation_rows": 0, "scores": {}}
        labeled = result
    rows = format_count(n_rows := len(labeled.y_true), "validation row")
    if time_column is not None:
        rows += f", the latest by {quote_value(time_column)}"
    if data.options.weight is not None:
        rows += f", weighted by {quote_value(data.options.weight)}"
    labeled = replace(labeled, output=replace(labeled.output, bounds=None))
    print_lines("")
    document = summary.print_scores([labeled], rows, data.options.metric)
    if has_intervals(estimator):
        print_lines("These rows calibrate the intervals. For their coverage, evaluate other rows.")
    return {"n_validation_rows": n_rows} | document


def _score_holdout(
    estimator: Estimator, data: TrainingData, time_column: str | None
) -> LabeledOutput | None:
    """Fit again without a fifth of the rows, and predict those. Return None if they are too few."""
    split = next(fitting.iterate_splits(data, 5 if time_column is None else 4, time_column), None)
    if split is None or len(data.target) < _MIN_ROWS_FOR_VALIDATION:
        return None
    return (
        fitting.score_split(estimator, data, split)
        if data.target[split[0]].n_unique() > 1
        else None
    )
