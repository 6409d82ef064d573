"""`Explanation`, the result of an estimator's `explain` method."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from boostwood.data.columns import Column
from boostwood.explain.formatting import format_column

type Index = int | slice | np.ndarray


class Explanation:
    """SHAP values. For each row, `base_values` plus the sum of `values` is the model's output.

    An estimator's `explain` method returns it. Index it like `values`, by position or by name:
    ``e[0]``, ``e[:100]``, ``e[:, "age"]`` or ``e[:, :, "yes"]``. The plots of the `shap` package
    accept it without conversion.

    Attributes
    ----------
    values : ndarray
        Of shape (n_rows, n_columns), or (n_rows, n_columns, n_columns) for interactions. A model
        with several outputs adds a last axis for them.
    base_values : ndarray of shape (n_rows,) or (n_rows, n_outputs)
        The expected output of the model.
    data : ndarray of shape (n_rows, n_columns)
        The encoded input: a category's entry in ``columns[j].category_codes``, a date's seconds
        since 1970, and NaN for a missing value.
    columns : list of Column
        The kind and the categories of each column.
    axes : tuple of str
        The meaning of each axis of `values`: "row", "column", "partner" (the second column of an
        interaction) or "output".

    Examples
    --------
    >>> from boostwood import DecisionTreeRegressor
    >>> X = {"rooms": [1, 2], "floor": [0, 0]}
    >>> explanation = DecisionTreeRegressor().fit(X, [10, 30]).explain(X)
    >>> explanation
    <Explanation of 2 rows x 2 columns>
    >>> explanation[:, "rooms"].values
    array([-10.,  10.])
    """

    def __init__(
        self,
        values: np.ndarray,
        base_values: np.ndarray,
        data: np.ndarray,
        feature_names: Sequence[str],
        output_names: Sequence[str],
        columns: Sequence[Column],
        axes: Sequence[str],
    ) -> None:
        self.values, self.base_values, self.data = values, base_values, data
        self.columns, self.axes = list(columns), tuple(axes)
        self._names = {
            "column": list(feature_names),
            "partner": list(feature_names),
            "output": list(output_names),
        }

    @property
    def feature_names(self) -> Any:
        """The list of column names, or as in `shap` one name if a single column is selected."""
        return self._names["column"] if "column" in self.axes else self._names["column"][0]

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | str) -> None:
        self._names = self._names | {"column": [names] if isinstance(names, str) else list(names)}

    @property
    def output_names(self) -> list[str]:
        """The name of each output: a class, a quantile, a target or "prediction"."""
        return self._names["output"]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `values`."""
        return np.shape(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        pairs = zip(self.shape, self.axes, strict=True)
        sizes = (f"{n} {axis}{'s' * (n != 1)}" for n, axis in pairs)
        return f"<Explanation of {' x '.join(sizes) or 'one value'}>"

    @functools.cached_property
    def display_data(self) -> np.ndarray | None:
        """`data` with categories and dates as text, or None if every column is numeric."""
        if all(column.is_passthrough for column in self.columns):
            return None
        numbers = np.reshape(self.data, (-1, len(self.columns)))
        formatted = np.empty(numbers.shape, object)
        for j, column in enumerate(self.columns):
            formatted[:, j] = format_column(column, numbers[:, j])
        return formatted.reshape(np.shape(self.data))

    def __getitem__(self, key: object) -> "Explanation":
        keys = list(key) if isinstance(key, tuple) else [key]
        if (ellipsis := next((i for i, k in enumerate(keys) if k is ...), None)) is not None:
            keys[ellipsis : ellipsis + 1] = [slice(None)] * (len(self.axes) - len(keys) + 1)
        if len(keys) > len(self.axes):
            raise IndexError(f"This explanation has only the axes {self.axes}.")
        selected = self
        for axis, index in zip(self.axes, keys, strict=False):
            selected = selected._select_axis(axis, index)
        return selected

    def _select_axis(self, axis: str, key: object) -> "Explanation":
        names = self._names.get(axis, [])
        index = _resolve_index(key, names, axis)

        def select_array(array: np.ndarray, array_axes: tuple[str, ...]) -> np.ndarray:
            axes = [name for name in self.axes if name in array_axes]
            return array[(slice(None),) * axes.index(axis) + (index,)] if axis in axes else array

        selected = _restore_explanation(self._get_state())
        selected.values = select_array(self.values, self.axes)
        selected.base_values = select_array(self.base_values, ("row", "output"))
        selected.data = select_array(self.data, ("row", "column"))
        if np.ndim(selected.values) < len(self.axes):
            selected.axes = tuple(name for name in self.axes if name != axis)
        if names:
            indices = np.atleast_1d(np.arange(len(names))[index])
            selected._names = self._names | {axis: [names[j] for j in indices]}
        if axis == "column":
            selected.columns = [self.columns[j] for j in indices]
        return selected

    def _get_state(self) -> dict[str, object]:
        return {name: item for name, item in vars(self).items() if name != "display_data"}

    def to_shap(self) -> object:
        """Convert to a `shap.Explanation`. This requires the `shap` package."""
        import shap

        has_outputs = "output" in self.axes
        return shap.Explanation(
            self.values,
            base_values=self.base_values,
            data=self.data,
            display_data=self.display_data,
            feature_names=self.feature_names,
            output_names=self.output_names if has_outputs and len(self.axes) > 1 else None,
        )

    # shap's plots test `isinstance(x, shap.Explanation)`, which consults `__class__`. Inheriting
    # would need shap to be imported first, and that takes seconds.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return getattr(sys.modules.get("shap"), "Explanation", Explanation)

    def __getattr__(self, name: str) -> object:
        """Delegate other attributes, such as `abs` and `mean`, to `shap.Explanation`."""
        if name.startswith("_") or "shap" not in sys.modules:
            raise AttributeError(f"'Explanation' object has no attribute {name!r}")
        return getattr(self.to_shap(), name)

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_explanation, (self._get_state(),)


def _restore_explanation(state: dict[str, object]) -> Explanation:
    explanation = Explanation.__new__(Explanation)
    vars(explanation).update(state)
    return explanation


def _resolve_index(index: object, names: list[str], axis: str) -> Index:
    """Replace the names in `index` by their positions in `names`."""
    if hasattr(index, "op_history"):  # A ranking from shap, such as `e.abs.mean(0).argsort[-1]`.
        index = getattr(index, "values")  # noqa: B009
    elif isinstance(index, list):
        index = [_resolve_index(item, names, axis) for item in index]
    elif isinstance(index, str):
        if index not in names:
            raise KeyError(f"There is no {axis} named {index!r}.")
        index = names.index(index)
    return cast(Index, index)
