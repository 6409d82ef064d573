"""A node-link diagram of one tree."""

import math
import operator
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.typing import ColorType

from boostwood.estimators.base import Estimator
from boostwood.explain.formatting import format_value
from boostwood.explain.listing import select_tree, to_frame
from boostwood.model.model import Model
from boostwood.plot import style
from boostwood.plot.inputs import get_schema
from boostwood.plot.text import QUANTITY_NAMES, format_number, get_text_properties, shorten_label

if TYPE_CHECKING:
    import polars as pl

_MAX_CATEGORY_LABELS, _LINE_WIDTH = 3, 24


class _Box(NamedTuple):
    node: dict[str, Any]  # A row of `to_frame`.
    x: float
    depth: int
    children: tuple["_Box", ...]


def tree(
    model: Estimator, index: int = 0, *, max_depth: int | None = 3, ax: Axes | None = None
) -> Axes:
    """Plot one tree of a model.

    A leaf shows its contribution to the model's output. A leaf with one value per class shows the
    largest.

    Parameters
    ----------
    model : estimator
        A fitted boostwood estimator that supports `to_text`.
    index : int, default=0
        The index of the tree, as in `to_text`. A negative index counts from the end.
    max_depth : int or None, default=3
        The maximum depth to draw. None draws the whole tree.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    get_schema(model)
    single_tree, title = _select_tree(model._to_listable_model(), operator.index(index))
    boxes: list[_Box] = []
    _add_boxes(to_frame(single_tree), 0, 0, math.inf if max_depth is None else max_depth, boxes)
    n_leaves, depth = sum(not box.children for box in boxes), max(box.depth for box in boxes)
    ax = style.resolve_axes(ax, min(max(5, 1.25 * n_leaves), 100), 1.4 * depth + 1.2)
    values = [box.node["value"] for box in boxes if box.node["left"] is None]
    max_value = max((np.abs(value).max() for value in values), default=0.0) or 1.0
    for box in boxes:
        _draw_edges(ax, box)
        label, color = _format_box(box, single_tree.output_names, max_value)
        frame = {"boxstyle": "round,pad=0.45", "facecolor": color, "edgecolor": style.GRAY}
        text = ax.text(box.x, box.depth, label, bbox=frame, ha="center", va="center", fontsize=9)
        text.set(color="black", **get_text_properties(label))
    ax.set(xlim=(-0.6, n_leaves - 0.4), ylim=(depth + 0.3, -0.4))
    ax.set_axis_off()
    style.set_title(ax, title)
    return ax


def _select_tree(model: Model, index: int) -> tuple[Model, str]:
    """Return `model` with only the tree `index`, and a title. Listing a whole forest is slow."""
    model, index, n_trees = select_tree(model, index)
    trees, title = model.split_into_terms()[0].get_trees(), f"Tree {index} of {n_trees:,}"
    name = model.output_names[trees.outputs[0]]
    if trees.values.shape[1] == 1 and name not in QUANTITY_NAMES:
        title += f", for the score of {shorten_label(name)}"
    return model, title


def _add_boxes(
    nodes: "pl.DataFrame", index: int, depth: int, max_depth: float, boxes: list[_Box]
) -> _Box:
    """Append the subtree at `index` to `boxes` in post-order, and return the box of its root.

    Leaves are one unit apart, and a split is centered between its children.
    """
    node = nodes.row(index, named=True)
    if node["left"] is None or depth >= max_depth:
        previous_x = next((box.x for box in reversed(boxes) if not box.children), -1)
        boxes.append(_Box(node, previous_x + 1, depth, ()))
    else:
        left = _add_boxes(nodes, node["left"], depth + 1, max_depth, boxes)
        right = _add_boxes(nodes, node["right"], depth + 1, max_depth, boxes)
        boxes.append(_Box(node, (left.x + right.x) / 2, depth, (left, right)))
    return boxes[-1]


def _format_condition(box: _Box) -> str:
    """Return the condition that sends a row to the left child."""
    if (categories := box.node["levels"]) is None:
        thresholds = [box.node[key] for key in ("threshold", "date", "duration")]
        threshold = next((value for value in thresholds if value is not None), math.inf)
        return "is present" if threshold == math.inf else f"≤ {format_value(threshold)}"
    labels = [shorten_label(value, _LINE_WIDTH - 6) for value in categories[:_MAX_CATEGORY_LABELS]]
    if len(labels) < 2:
        return f"= {labels[0]}" if labels else "is missing"
    if len(categories) > len(labels):
        labels[-1] = f"{len(categories) - len(labels) + 1} more"
    return _wrap_text(f"in {{{', '.join(labels)}}}", 3)


def _wrap_text(text: str, max_lines: int) -> str:
    lines = textwrap.wrap(text, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    lines[max_lines - 1 :] = [" ".join(lines[max_lines - 1 :])]
    return "\n".join(shorten_label(line, _LINE_WIDTH) for line in lines if line)


def _format_box(box: _Box, output_names: list[str], max_value: float) -> tuple[str, ColorType]:
    """Return the label and the fill color of `box`. Saturation grows with the leaf value."""
    node = box.node
    label = f"{node['count']:,} row{'s' * (node['count'] != 1)}"
    if box.children:
        return f"{_wrap_text(node['column'], 2)}\n{_format_condition(box)}", "white"
    if node["left"] is not None:
        return f"more splits\n{label}", "#eef0f2"
    if isinstance(value := node["value"], list):
        k = int(np.argmax(value))
        value, color = value[k], style.COLORS[k % len(style.COLORS)]
        prefix = f"{shorten_label(output_names[k], 14)}\n"
    else:
        prefix, color = "", style.ORANGE if value > 0 else style.BLUE
    red, green, blue = 1 - (1 - np.array(to_rgb(color))) * (0.08 + 0.42 * abs(value) / max_value)
    return f"{prefix}{format_number(value)}\n{label}", (red, green, blue)


def _draw_edges(ax: Axes, box: _Box) -> None:
    for child, is_left in zip(box.children, (True, False), strict=False):
        label = "yes" if is_left else "no"
        if is_left == box.node["missing_left"]:
            label += "\nor missing"
        ax.plot([box.x, child.x], [box.depth, child.depth], color=style.LIGHT_GRAY, zorder=1)
        text = ax.text((box.x + child.x) / 2, box.depth + 0.5, label, ha="center", va="center")
        text.set(fontsize=7.5, color="#555c63", bbox={"fc": "white", "ec": "none", "pad": 1})
