"""`boostwood evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from boostwood.cli.evaluation import evaluate_file
from boostwood.cli.job import ModelOptions
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.saved_model import SavedModel
from boostwood.cli.summary import Document, print_scores
from boostwood.cli.terminal import format_count, quote_value


def evaluate_model(
    model_options: ModelOptions, path: Path, targets: Sequence[str], options: ReadOptions
) -> Document:
    """Print and return the scores of a saved model on the labeled rows of `path`."""
    model = SavedModel(model_options)
    evaluation = evaluate_file(model, path, targets, options)
    rows = format_count(n_rows := len(evaluation.row_numbers), "row")
    if evaluation.weight_column is not None:
        rows += f", weighted by {quote_value(evaluation.weight_column)}"
    return {"n_rows": n_rows} | print_scores(evaluation.targets, rows, model.job.metric)
