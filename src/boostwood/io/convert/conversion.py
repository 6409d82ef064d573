"""What all readers share: their result, the user's example table, and the assembly of a `Model`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NoReturn

import numpy as np

from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.columns import NUMBER, Column
from boostwood.data.diagnostics import IDENTIFIER_VALUES
from boostwood.data.exact_columns import ExactColumn
from boostwood.data.names import find_name_indices
from boostwood.data.scalars import convert_to_category
from boostwood.data.schema import Schema
from boostwood.data.series import FactorizedColumn, read_series
from boostwood.data.sources import Frame, open_source
from boostwood.data.types import Array, TableLike
from boostwood.features.lookup import Lookups, LookupTable
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.checks import require_valid
from boostwood.io.convert.fields import Field
from boostwood.io.convert.splits import convert_category_sets
from boostwood.limits import MAX_CLASSES, MAX_COLUMNS, MAX_EXACT_CATEGORIES, check_limit
from boostwood.model.model import Model
from boostwood.model.trees import Trees

type WrapperTask = Literal["classification", "regression"]


@dataclass
class Conversion:
    """A converted model, and what its estimator must know about the source."""

    model: Model
    library: str
    # The numeric columns that may have had a categorical dtype, whose categories were not stored.
    coded_columns: Sequence[int] = ()
    has_category_names: bool = True


def raise_unsupported(description: str, advice: str = "") -> NoReturn:
    raise ValueError(f"{description} cannot be converted exactly. {advice}".rstrip())


class InputColumns:
    """The columns of a source model: their `names`, and what the user's table `X` adds to them."""

    def __init__(self, n_columns: int, names: Sequence[str] | None, X: TableLike | None) -> None:
        require_valid(0 < n_columns <= MAX_COLUMNS, "number of features")
        if names and all(name in (str(j), f"Column_{j}", "") for j, name in enumerate(names)):
            names = None  # The libraries generate these for arrays.
        if names:
            require_valid(len(names) == len(set(names)) == n_columns, "feature names")
        self.names: Sequence[object] | None = names or None
        self.columns: list[Column] = [NUMBER] * n_columns
        self.X, self._order = X, list(range(n_columns))
        source = None if X is None else open_source(X)
        self._frame = source if isinstance(source, Frame) else None
        if self._frame and names:
            self._order = match_feature_names(names, self._frame.names)
        elif source is not None and source.shape[1] != n_columns:
            raise ValueError(f"X has {source.shape[1]} columns, but the model has {n_columns}.")
        if self._frame:
            self.names = [self._frame.names[index] for index in self._order]

    def read_declared_categories(self, j: int) -> Sequence[object] | None:
        """Return the categories of the dtype of column `j` in `X`, if it is categorical."""
        raw = self._frame and read_series(self._frame.get_column(self._order[j]))
        if isinstance(raw, FactorizedColumn) and raw.declared:
            return raw.order or raw.values
        return None

    def set_categories(self, j: int, values: Iterable[object], is_ordinal: bool = False) -> None:
        """Make column `j` categorical, with `values` in the order of their codes."""
        levels = tuple(x for x in map(convert_to_category, values) if x is not None)
        check_limit(len(levels), MAX_EXACT_CATEGORIES, "categories")
        require_valid(len(set(levels)) == len(levels), "categories")
        self.columns[j] = ExactColumn(
            "category",
            levels,
            ordinal=is_ordinal or len(levels) > MAX_CATEGORY_BINS,
            unknown_rate=0.0 if len(levels) <= IDENTIFIER_VALUES else None,
        )

    def create_model(
        self,
        trees: Trees,
        category_sets: Sequence[Array],
        operation: int,
        tables: Sequence[LookupTable] = (),
    ) -> Model:
        """Return a regressor of the result of `build_trees`, which may use features of `tables`."""
        n_features = len(self.columns) + len(Lookups([*tables]))
        trees, added = convert_category_sets(
            trees, category_sets, self.columns, n_features, operation
        )
        transforms = FeatureTransforms(lookups=Lookups([*tables, *added]))
        return Model(Schema(self.columns, self.names), trees, transforms=transforms)


def match_feature_names(names: Sequence[str], available: Sequence[object]) -> list[int]:
    """Return the index of each of `names`, in which LightGBM has replaced spaces by underscores."""
    expected, labels = set(names), map(str, available)
    labels_and_stored = ((label, label.replace(" ", "_")) for label in labels)
    return find_name_indices(
        names, [b if a not in expected and b in expected else a for a, b in labels_and_stored]
    )


def get_wrapper_task(estimator: Field) -> WrapperTask:
    """Return the task of a scikit-learn style estimator. A ranker predicts as a regressor does."""
    return "classification" if estimator.class_name.endswith("Classifier") else "regression"


def read_labels(labels: Field) -> Array:
    if not isinstance(array := labels.value, np.ndarray):
        array = np.array([item.value for item in labels if np.isscalar(item.value)])
    is_valid = array.dtype.kind != "O" or all(np.isscalar(label) for label in array.flat)
    require_valid(is_valid and array.ndim == 1 and len(array) and not array.dtype.names, "classes")
    return array.copy()


def set_classes(model: Model, labels: Array | None = None, is_multilabel: bool = False) -> Model:
    """Return `model` as a classifier. The default `labels` are 0, 1, 2 and so on."""
    n_classes = max(model.n_outputs, 2)
    check_limit(n_classes, MAX_CLASSES, "classes")
    labels = np.arange(n_classes) if labels is None else labels
    require_valid(len(labels) == n_classes, "number of classes")
    return replace(model, classes=[labels], is_multilabel=is_multilabel)
