"""Rendering of the report's HTML template."""

import jinja2
import polars as pl
from markupsafe import Markup

import boostwood
from boostwood.cli.evaluation import FileEvaluation
from boostwood.cli.report import charts, ranking, survival, tables
from boostwood.cli.report.sampling import RowSampler
from boostwood.cli.saved_model import SavedModel
from boostwood.cli.scoring import LabeledOutput, describe_output
from boostwood.cli.terminal import escape_controls, format_count


def render_page(
    model: SavedModel, evaluation: FileEvaluation, sampler: RowSampler, file_name: str
) -> str:
    """Return the report as a self-contained HTML page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("boostwood.cli", "report"),
        autoescape=True,
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        plural=format_count, integer=_format_amount, percent="{:.0%}".format, label=_format_label
    )
    estimator, targets, sample = model.estimator, evaluation.targets, sampler.sample
    importances = tables.build_importances(estimator, targets, sample)
    top_features = importances.feature_indices if importances else []
    return environment.get_template("page.html").render(
        version=boostwood.__version__,
        estimator_name=type(estimator).__name__,
        model_name=model.path.name,
        file_name=file_name,
        n_rows=len(evaluation.row_numbers),
        weight_column=evaluation.weight_column,
        feature_names=sample.features.columns,
        n_features=sample.features.width - (vars(estimator).get("offset_index_") is not None),
        has_log_link=vars(estimator).get("link_") == "exp",
        targets=[_describe_target(model, evaluation, sampler, x, top_features) for x in targets],
        learning_curves=charts.render_learning_curves(estimator, targets, sample),
        importances=importances,
        effects=charts.render_partial_dependence(
            estimator, targets, sample, top_features, sampler.time_column
        ),
    )


def _describe_target(
    model: SavedModel,
    evaluation: FileEvaluation,
    sampler: RowSampler,
    target: LabeledOutput,
    top_features: list[int],
) -> dict[str, object]:
    """Return the template's values for one target. Those after the first few have only scores."""
    classes, worst = target.output.class_names, sampler.worst.get(target.name)
    values: dict[str, object] = {
        "name": target.name,
        "classes": classes,
        "output": target.output,
        "settings": describe_output(target.output),
        "has_offsets": target.offsets is not None,
        "n_unknown_labels": int((target.y_true < 0).sum()) if classes else 0,
        "scores": tables.build_scores(target, model.job.metric),
        "has_details": worst is not None,
    }
    if (labels := evaluation.query_labels) is not None:
        return values | {
            "ranking_charts": ranking.render_ranking_charts(target),
            "worst_queries": ranking.build_worst_queries(target, labels, evaluation.row_numbers),
        }
    if worst is None:
        return values
    times = pl.concat(sampler.times) if sampler.times else None
    return values | {
        "confusion": tables.build_confusion_matrix(target) if classes else None,
        "thresholds": tables.build_threshold_table(target),
        "time_chart": None if times is None else charts.render_time_chart(target, times),
        "error_charts": charts.render_error_charts(target, sampler.sample)
        if target.output.survival_curves is None
        else survival.render_survival_charts(target),
        "worst": tables.build_worst_rows(
            model.estimator, target, worst, evaluation.row_numbers, top_features
        ),
    }


def _format_amount(value: float) -> str:
    """Format a row count or a sum of weights."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_label(text: str) -> Markup:
    """Escape `text`, truncate it to 200 characters, and allow line breaks after underscores."""
    text = text if len(text) <= 200 else f"{text[:199]}…"
    return Markup("_<wbr>").join(escape_controls(text).split("_"))
