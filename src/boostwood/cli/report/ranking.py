"""The report's charts and table for a ranker."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from boostwood.cli.report.charts import REFERENCE_LINE, Chart, render_chart
from boostwood.cli.report.sampling import N_WORST_ROWS
from boostwood.cli.scoring import LabeledOutput, format_score
from boostwood.explain.formatting import format_value
from boostwood.plot import style

_MAX_POSITIONS = 20


def render_ranking_charts(target: LabeledOutput) -> list[Chart]:
    return [
        render_chart(
            "NDCG by cutoff",
            "The mean NDCG of the first positions. The dashed line is the baseline's.",
            partial(_draw_cutoffs, target),
        ),
        render_chart(
            "NDCG of the queries",
            "Queries whose rows all have the same grade are excluded.",
            partial(_draw_distribution, target),
        ),
    ]


def _draw_cutoffs(target: LabeledOutput, ax: Axes) -> None:
    assert target.groups is not None
    cutoffs = range(1, min(int(np.bincount(target.groups).max()), _MAX_POSITIONS) + 1)
    ndcg, baseline = (
        [x.compute_ndcg(top_k).mean for top_k in cutoffs]
        for x in (target, target.create_baseline())
    )
    ax.plot(cutoffs, baseline)[0].set(**REFERENCE_LINE)
    ax.plot(cutoffs, ndcg, color=style.BLUE, marker="o", markersize=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="positions", ylabel="NDCG")


def _draw_distribution(target: LabeledOutput, ax: Axes) -> None:
    # Rounding can put the NDCG of an ideal order just above 1.
    ax.hist(np.minimum(target.compute_ndcg().values, 1), bins=20, range=(0, 1), color=style.BLUE)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="NDCG", ylabel="queries")


def build_worst_queries(
    target: LabeledOutput, labels: pl.Series, row_numbers: pl.Series
) -> list[dict[str, object]]:
    """Return the queries with the lowest NDCG, each with its most relevant and its first row."""
    ndcg, scores, queries = target.compute_ndcg(), target.output.y_pred, []
    for query in np.argsort(ndcg.values, kind="stable")[:N_WORST_ROWS]:
        if ndcg.values[query] > 1 - 1e-9:
            break
        rows = ndcg.queries.rows[slice(*ndcg.queries.starts[query : query + 2])]
        # Of rows with equal scores, the less relevant come first.
        rows = rows[np.lexsort((target.y_true[rows], -scores[rows]))].tolist()
        position = int(target.y_true[rows].argmax())
        best, first = (
            {"number": row_numbers[row], "grade": format_value(float(target.y_true[row]))}
            for row in (rows[position], rows[0])
        )
        queries.append(
            {
                "label": str(labels[rows[0]]),
                "size": len(rows),
                "ndcg": format_score(ndcg.values[query]),
                "first": first,
                "best": best | {"position": position + 1},
            }
        )
    return queries
