"""`boostwood report`."""

import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from boostwood.cli.evaluation import evaluate_file
from boostwood.cli.job import ModelOptions
from boostwood.cli.output import check_output_path, print_confirmation, write_file
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.report.sampling import RowSampler
from boostwood.cli.saved_model import SavedModel
from boostwood.cli.terminal import show_spinner


def write_report(
    model_options: ModelOptions,
    path: Path,
    output: Path,
    targets: Sequence[str],
    options: ReadOptions,
) -> None:
    """Evaluate a saved model on `path`, and write an HTML report to `output`."""
    if not (find_spec("matplotlib") and find_spec("jinja2")):
        raise ValueError("A report requires Matplotlib and Jinja2: pip install 'boostwood[plot]'")
    from boostwood.cli.report.page import render_page

    check_output_path(output, [model_options.path, path])
    model = SavedModel(model_options)
    time_column = model.job.time or getattr(model.estimator, "time_column_", None)
    sampler = RowSampler(time_column or vars(model.estimator).get("time_column"))
    evaluation = evaluate_file(model, path, targets, options, sampler.add_batch)
    with show_spinner("Rendering the report"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model was fitted with an offset")  # Already noted.
        page = render_page(model, evaluation, sampler, path.name)
    write_file(output, page.encode(errors="replace"))
    print_confirmation(output, f"Wrote {output}")
