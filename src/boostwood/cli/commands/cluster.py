"""`boostwood train` and `boostwood predict` on a Dask cluster, whose workers read the files."""

import copy
import itertools
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from boostwood.cli import summary
from boostwood.cli.commands.predict import PredictJob, predict_batches
from boostwood.cli.commands.train import TrainJob
from boostwood.cli.dask_client import ClusterOptions, open_client
from boostwood.cli.methods import DEFAULT_METHOD
from boostwood.cli.output import check_output_path, write_batches
from boostwood.cli.predictions import find_positive_index
from boostwood.cli.readers.feature_selection import (
    INDEX_NAME,
    MIN_UNIQUE_FRACTION,
    has_identifier_name,
    has_identifier_values,
    report_exclusion,
)
from boostwood.cli.readers.files import open_table
from boostwood.cli.readers.options import ReadOptions, TaskName
from boostwood.cli.readers.parquet import (
    find_parquet_files,
    get_partition_values,
    read_partition_columns,
)
from boostwood.cli.saved_model import SavedModel, UnknownCategories
from boostwood.cli.terminal import format_count, format_list, print_lines, print_note, quote_value
from boostwood.cli.training_file import infer_task
from boostwood.errors import InputWarning

if TYPE_CHECKING:
    import dask.dataframe as dd
    from distributed import Client, Future

type _FileResult = tuple[list[pl.DataFrame], UnknownCategories]

# The warning filters are global, so one task at a time may change them. Each task is parallel.
_WARNING_FILTER_LOCK = threading.Lock()
_TASK_SAMPLE_SIZE = 100_000  # The number of target values from which the task is inferred.


def train_on_cluster(job: TrainJob, cluster: ClusterOptions) -> summary.Document:
    """Fit and save a model on Parquet files, and print its validation loss and importances."""
    if job.method != DEFAULT_METHOD:
        raise ValueError(f"--method {job.method!r} cannot train on a cluster. Use 'boost'.")
    if job.options != ReadOptions(text=job.options.text, keep=job.options.keep):
        raise ValueError("A cluster uses the Parquet types, so --text is its only parsing option.")
    if job.job_options.event is not None or job.resolve_task() == TaskName.survival:
        raise ValueError("Survival analysis is not supported on a cluster. Train on a single file.")
    if job.resolve_task() == TaskName.ranking:
        raise ValueError("Ranking is not supported on a cluster. Train on a single file.")
    options = job.job_options
    unsupported = {"validation": job.validation_path, "metric": options.metric}
    for name, value in (unsupported | {"exposure": options.exposure}).items():
        if value is not None:
            raise ValueError(f"--{name} is not supported on a cluster. Train on a single file.")
    files = find_parquet_files(job.path)
    check_output_path(job.output, files)
    with open_client(cluster):
        X, y = _read_parquet(files, job)
        if absent := [name for name in options.role_columns.values() if name not in X.columns]:
            raise ValueError(f"There is no column {quote_value(absent[0])} besides the target.")
        columns = {"sample_weight": options.weight, "groups": options.group}
        keywords = {keyword: X[name] for keyword, name in columns.items() if name is not None}
        X = X[[name for name in X.columns if name not in columns.values()]]
        task = job.resolve_task() or _infer_task_from_sample(y)
        estimator = job.create_estimator(task, options)
        if options.positive is not None or options.threshold is not None:
            classes = pl.Series(sorted(y.unique().compute().tolist()))
            index = find_positive_index(
                classes if task == TaskName.classification else task, options
            )
            options = replace(options, positive=str(classes[index]))
        size = f"{format_count(len(X.columns), 'column')} in {format_count(len(files), 'file')}"
        print_lines(f"Predicting {quote_value(job.target)} ({task}) from {size}.")
        estimator.fit(X, y, **keywords)
    estimator.schema_.column_formats["target"] = job.target
    job.save_model(estimator, options)
    document: summary.Document = {"target": job.target, "task": str(task), "scores": {}}
    if len(losses := estimator.validation_loss_):
        print_lines("", f"Validation loss: {losses.min():.5g}, down from {losses[0]:.5g}.")
        document["scores"] = {"validation_loss": float(losses.min())}
    document |= summary.print_importances(estimator, list(X.columns))
    return document | summary.print_model_path(job.output)


def _read_parquet(files: list[Path], job: TrainJob) -> tuple["dd.DataFrame", "dd.Series"]:
    import dask.dataframe as dd

    target, text = job.target, job.options.text
    groups = [list(group) for _, group in itertools.groupby(files, get_partition_values)]
    frames = [
        dd.read_parquet([*map(str, group)], index=False, dataset={"partitioning": None})
        for group in groups
    ]
    for column in read_partition_columns([group[0] for group in groups], job.path):
        if column.name not in frames[0].columns:
            numbers = column.cast(pl.Float64, strict=False)
            is_numeric = numbers.count() == column.count() and column.name not in text
            values, dtype = (numbers, "float64") if is_numeric else (column, "string")
            frames = [
                part.assign(**{column.name: value}).astype({column.name: dtype})
                for part, value in zip(frames, values, strict=True)
            ]
    frame = dd.concat(frames) if len(frames) > 1 else frames[0]
    names, retained = [*frame.columns], [*job.options.keep, *job.job_options.role_columns.values()]
    if absent := [name for name in (target, *job.drop, *text, *retained) if name not in names]:
        raise ValueError(f"There is no column {quote_value(absent[0])} among {format_list(names)}.")
    explicit = {target, *job.drop, *text, *retained}
    names = [name for name in names if name in explicit or not _is_identifier(frame[name])]
    if text:
        frame = frame.astype(dict.fromkeys(text, "string")).astype(dict.fromkeys(text, "category"))
    if n_rows := int(frame[target].isna().sum().compute()):
        print_note(f"Dropped {format_count(n_rows, 'row')} with a missing {quote_value(target)}.")
        frame = frame.dropna(subset=[target])
    return frame[[name for name in names if name not in (target, *job.drop)]], frame[target]


def _is_identifier(column: "dd.Series") -> bool:
    """Return whether `column` is an index or identifies the rows, and print a note if so."""
    if not INDEX_NAME.fullmatch(name := column.name):
        if not has_identifier_name(name):
            return False
        sample = column.partitions[0].compute().head(_TASK_SAMPLE_SIZE)
        if not has_identifier_values(pl.from_pandas(sample.to_frame()).to_series()):
            return False
        if column.nunique().compute() < MIN_UNIQUE_FRACTION * len(column):
            return False
    report_exclusion(name, "identifies the rows")
    return True


def _infer_task_from_sample(y: "dd.Series") -> TaskName:
    n_rows = max(1, _TASK_SAMPLE_SIZE // y.npartitions)
    sample = y.map_partitions(lambda part: part.iloc[:: len(part) // n_rows + 1], meta=y._meta)
    return infer_task(pl.from_pandas(sample.compute()), is_stored_as_text=False)  # type: ignore[arg-type]


def predict_on_cluster(job: PredictJob, cluster: ClusterOptions) -> None:
    """Write predictions for Parquet files, with one task per file."""
    files = find_parquet_files(job.path)
    model = job.load_model(files)
    with open_client(cluster) as client:
        n_rows = write_batches(_gather_batches(client, files, model, job), job.output)
    job.print_summary(model, n_rows)


def _gather_batches(
    client: "Client", files: list[Path], model: SavedModel, job: PredictJob
) -> Iterator[pl.DataFrame]:
    """Yield the predictions in file order, with a bounded number of pending tasks."""
    from dask.delayed import delayed

    remote_model = client.compute(delayed(copy.copy)(delayed(model, traverse=False)))
    max_pending = 2 * max(1, sum(client.nthreads().values()))
    unsubmitted = deque(files)
    pending: deque[Future[_FileResult]] = deque()
    while unsubmitted or pending:
        while unsubmitted and len(pending) <= max_pending:
            file = unsubmitted.popleft()
            pending.append(client.submit(_predict_file, file, remote_model, job, pure=False))
        batches, unknown_categories = pending.popleft().result()
        model.add_unknown_categories(unknown_categories)
        yield from batches


def _predict_file(file: Path, model: SavedModel, job: PredictJob) -> _FileResult:
    model = copy.copy(model)  # The tasks of one worker receive the same instance.
    model.unknown_categories = {}
    if not pl.scan_parquet(file, glob=False).select(pl.len()).collect().item():
        return [], {}
    with (
        _WARNING_FILTER_LOCK,
        warnings.catch_warnings(action="ignore", category=InputWarning),  # The client prints notes.
        open_table(file, model.feature_names, job.options) as table,
    ):
        return list(predict_batches(model, table, job)), model.unknown_categories
