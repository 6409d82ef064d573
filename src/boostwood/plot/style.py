"""Colors, axes, labels and legends that the plots have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from boostwood.data.columns import Column
from boostwood.plot.text import get_text_properties, shorten_label

type AxesGrid = np.ndarray | Sequence[Axes] | Sequence[Sequence[Axes]]

# The Okabe-Ito palette, which is distinguishable with color vision deficiency.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, ORANGE, GREEN = COLORS[:3]
GRAY, LIGHT_GRAY = "#7a828a", "#c9ced3"
_SECONDS_PER_DAY, _MAX_CATEGORY_TICKS = 86400, 20


def resolve_axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """Return `ax`, or if it is None, the axes of a new figure of this size in inches."""
    return resolve_grid(None, 1, 1, width, height)[0, 0] if ax is None else ax


def resolve_grid(
    ax: AxesGrid | None, n_rows: int, n_columns: int, width: float, height: float
) -> np.ndarray:
    """Return `ax` as a 2-D array, or if it is None, new subplots of this size in inches each."""
    if ax is not None:
        if (grid := np.array(ax, dtype=object)).size != n_rows * n_columns:
            raise ValueError(f"ax must contain {n_rows * n_columns} axes, not {grid.size}.")
        return grid.reshape(n_rows, n_columns)
    from matplotlib import pyplot  # Imported lazily, because it selects a GUI backend.

    size = width * n_columns, height * n_rows
    _, grid = pyplot.subplots(n_rows, n_columns, figsize=size, layout="constrained", squeeze=False)
    for subplot in grid.flat:
        subplot.spines[["top", "right"]].set_visible(False)
    return grid


def set_label(axis: Axis, text: str) -> None:
    axis.set_label_text(text, **get_text_properties(text))


def set_title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium", **get_text_properties(text))


def set_row_labels(ax: Axes, labels: Sequence[str]) -> None:
    """Label the y coordinates 0, 1, 2, ... from top to bottom."""
    ax.set_yticks(range(len(labels)), labels, **get_text_properties(*labels))
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def add_legend(ax: Axes, handles: Sequence[Artist], labels: list[str], **options: Any) -> None:
    legend = ax.legend(handles, labels, frameon=False, fontsize="small", **options)
    for text in legend.get_texts():
        text.set(**get_text_properties(*labels))


def get_coordinates(column: Column, values: np.ndarray) -> np.ndarray:
    """Return the axis coordinates of encoded `values`, with NaN for missing and infinite ones."""
    values = np.where(np.isfinite(values), values, np.nan)
    if column.kind == "category":
        return np.where(np.isnan(values), np.nan, column.find_indices(values))
    if column.kind == "datetime":
        return np.asarray(values / _SECONDS_PER_DAY + dates.date2num(np.datetime64("1970-01-01")))
    return np.asarray(values + float(column.origin))


def configure_column_axis(axis: Axis, name: str, column: Column) -> None:
    """Set the label and the ticks of an axis whose data comes from `get_coordinates`."""
    label = shorten_label(name, 44) + " (seconds)" * (column.kind == "duration")
    if column.kind == "datetime":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif column.kind == "category":
        ticks = range(0, len(column.levels), len(column.levels) // _MAX_CATEGORY_TICKS + 1)
        labels = [shorten_label(column.levels[code], 14) for code in ticks]
        is_vertical = isinstance(axis, XAxis) and sum(map(len, labels)) > 28
        axis.set_ticks(ticks, labels, rotation=90 * is_vertical, **get_text_properties(*labels))
    else:
        configure_numeric_axis(axis, label)
    set_label(axis, label)


def configure_numeric_axis(axis: Axis, label: str) -> None:
    """Set `label`, and limit the number of ticks so that long numbers do not overlap."""
    axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    set_label(axis, label)
