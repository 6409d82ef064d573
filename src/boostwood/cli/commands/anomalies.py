"""`boostwood train --method isolation-forest`, which has no target."""

import numpy as np
import polars as pl

from boostwood.cli import summary
from boostwood.cli.commands.train import TrainJob
from boostwood.cli.contributions import compute_contributions
from boostwood.cli.job import JobOptions
from boostwood.cli.methods import ANOMALY_METHOD, check_parameters
from boostwood.cli.output import check_output_path
from boostwood.cli.roles import check_role_column
from boostwood.cli.terminal import format_count, print_lines, print_table, show_spinner
from boostwood.cli.training_data import match_name
from boostwood.cli.training_file import read_columns
from boostwood.estimators.isolation_forest import IsolationForest

_MAX_LISTED_ROWS = 10


def train_anomaly_model(job: TrainJob) -> summary.Document:
    """Fit and save an isolation forest. Print and return the most anomalous rows."""
    _check_options(job)
    check_output_path(job.output, [job.path])
    estimator = IsolationForest(random_state=0)
    check_parameters([estimator], job.parameters)
    estimator.set_params(**job.parameters)._validate_params()
    weight, weights = job.job_options.weight, None
    with show_spinner(f"Reading {job.path}"):
        file = read_columns(job.path, None, None, job.drop, job.options, [weight] if weight else [])
    features = file.frame.clone()
    if weight is not None:
        weights = features.drop_in_place(weight := match_name(weight, features.columns))
        check_role_column("weight", weights, file.row_numbers, str(job.path))
    size = f"{format_count(file.frame.height, 'row')} and {format_count(features.width, 'column')}"
    print_lines(f"Detecting anomalies in {size}.")
    document: summary.Document = {"task": "anomaly detection", "n_rows": features.height}
    roles = {} if weight is None else {weight: "weight"}
    document |= summary.print_column_table([*file.frame], file.file_format["columns"], roles)
    estimator.fit(features, sample_weight=weights)
    estimator.schema_.column_formats.update(file.file_format)
    job.save_model(estimator, JobOptions(weight=weight))
    document |= _print_outliers(estimator, features, file.row_numbers)
    document |= summary.print_importances(estimator, features.columns)
    return document | summary.print_model_path(job.output)


def _check_options(job: TrainJob) -> None:
    if job.target:
        raise ValueError(
            f"--method {ANOMALY_METHOD} takes no --target. To exclude the column, pass --drop."
        )
    options = job.job_options.to_document() | {"task": job.task, "validation": job.validation_path}
    for name, value in options.items():
        if name != "weight" and value is not None:
            raise ValueError(f"--{name} does not apply to --method {ANOMALY_METHOD}.")


def _print_outliers(
    estimator: IsolationForest, features: pl.DataFrame, row_numbers: pl.Series
) -> summary.Document:
    scores, threshold = -estimator.score_samples(features), -estimator.offset_
    n_outliers = int(np.count_nonzero(scores > threshold))
    rows = pl.Series(-scores).arg_sort().head(_MAX_LISTED_ROWS).to_numpy()
    reasons = compute_contributions(estimator, features[rows], pl.Series(scores[rows]))["reason_1"]
    listed = pl.DataFrame(
        {"row": row_numbers[rows], "anomaly_score": scores[rows], "reason": reasons}
    )
    print_lines(
        "",
        f"Outliers: {format_count(n_outliers, 'row')} ({n_outliers / len(scores):.1%}), with a "
        f"score above {threshold:.3f}. --set contamination=FRACTION sets their number.",
        "",
        "Most anomalous rows:",
    )
    table = [(str(row), reason or "", f"{score:.3f}") for row, score, reason in listed.rows()]
    print_table(table, ("row", "main reason", "score"), n_text_columns=2)
    return {"n_outliers": n_outliers, "threshold": threshold, "top_rows": listed.to_dicts()}
