"""Partial dependence on two columns, as a heatmap."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from boostwood.plot import style
from boostwood.plot.grids import ColumnGrid
from boostwood.plot.inputs import select_rows
from boostwood.plot.text import get_text_properties, shorten_label

_MAX_POINTS = 500


def draw_heatmap(
    ax: Axes, x_grid: ColumnGrid, y_grid: ColumnGrid, means: np.ndarray, label: str
) -> None:
    """Draw `means`, by [y, x], with the rows of two numeric columns as dots."""
    (x_edges, x_cells), (y_edges, y_cells) = map(_compute_cells, (x_grid, y_grid))
    colors = np.full((len(y_edges) - 1, len(x_edges) - 1), np.nan)
    colors[np.ix_(y_cells, x_cells)] = means
    mesh = ax.pcolormesh(x_edges, y_edges, colors, cmap="viridis", rasterized=True)
    style.set_label(ax.figure.colorbar(mesh, ax=ax).ax.yaxis, label)
    if not (_has_labeled_cells(x_grid) or _has_labeled_cells(y_grid)):
        x, y = map(_clip_to_grid, (x_grid, y_grid))
        rows = select_rows(len(x), _MAX_POINTS)
        ax.scatter(x[rows], y[rows], 5, "white", edgecolors="black", linewidths=0.25, alpha=0.6)
    ax.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])
    _configure_axis(ax.xaxis, x_grid, x_edges)
    _configure_axis(ax.yaxis, y_grid, y_edges)


def _compute_cells(grid: ColumnGrid) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells' edges, and the cell of each grid value. A gap precedes a missing number."""
    centers, cells = grid.get_coordinates()[grid.rows], np.arange(len(grid.rows))
    if _has_labeled_cells(grid):
        return np.arange(len(cells) + 1) - 0.5, cells
    present = centers[~np.isnan(centers)]
    extended = np.r_[2 * present[0] - present[1], present, 2 * present[-1] - present[-2]]
    edges = (extended[:-1] + extended[1:]) / 2
    if len(present) < len(centers):
        edges = np.append(edges, edges[-1] + np.ptp(edges) * np.array([0.03, 0.15]))
        cells[-1] += 1
    return edges, cells


def _has_labeled_cells(grid: ColumnGrid) -> bool:
    """Return whether the axis has one label for each cell, and no numeric scale."""
    return grid.is_categorical or np.isfinite(grid.values[grid.rows]).sum() <= 2


def _clip_to_grid(grid: ColumnGrid) -> np.ndarray:
    """Return the coordinates of the sample, with NaN for those that could pass for missing."""
    coordinates = grid.get_coordinates()
    return np.where(coordinates <= np.nanmax(coordinates[grid.rows]), coordinates, np.nan)


def _configure_axis(axis: Axis, grid: ColumnGrid, edges: np.ndarray) -> None:
    if _has_labeled_cells(grid):
        labels = grid.get_labels(16)
        is_vertical = isinstance(axis, XAxis) and max(map(len, labels)) * len(labels) > 48
        properties = get_text_properties(*labels)
        axis.set_ticks(range(len(labels)), labels, rotation=90 * is_vertical, **properties)
        style.set_label(axis, shorten_label(grid.name, 44))
        return
    style.configure_column_axis(axis, grid.name, grid.column)
    if np.isnan(grid.values[grid.rows[-1]]):
        end = edges[-3] - 0.03 * np.ptp(edges)  # A later label would overlap the next one.
        axis.set_ticks([tick for tick in axis.get_ticklocs() if edges[0] <= tick <= end])
        axis.set_ticks([edges[-2:].mean()], ["missing"], minor=True)
