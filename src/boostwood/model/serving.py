"""The fast path from one input row to its raw score, for online prediction."""

from collections.abc import Callable

import numpy as np

from boostwood.model.model import Model
from boostwood.model.predict import check_feature_count, get_row_predictor
from boostwood.model.row_traversal import bind_row_kernel, create_row_layout, has_row_layout
from boostwood.model.trees import Trees

type RowScorer = Callable[[object], float | None]
type _RowKernel = Callable[[np.ndarray], float]

_NO_SUMS, _FLOAT64, _FLOAT32 = np.empty((0, 0)), np.dtype(np.float64), np.dtype(np.float32)


def create_row_scorer(model: Model) -> RowScorer:
    """Return a function from one row, as a dict or a float array, to the sum of `model.trees`.

    The function returns None for any other input, and for a model with several outputs. The caller
    then uses the general path. After a fit on named columns it also returns None for the first
    array, so that the general path warns; a warning on every call would triple the time.
    The function holds no reference to `model.trees`, so their cache can hold it without a cycle.
    """
    schema, transforms = model.schema, model.transforms
    kernels = _bind_kernels(model.get_trees(), schema.n_features + len(transforms))
    if kernels is None:
        return lambda _: None
    score_float64, score_float32 = kernels
    append_features = transforms.append_features if len(transforms) else None
    is_numeric = all(column.is_passthrough for column in schema.columns)
    array_shape, must_warn = (1, schema.n_columns) if is_numeric else None, schema.has_string_names

    def score_row(X: object) -> float | None:
        nonlocal must_warn
        row: np.ndarray | None
        if type(X) is np.ndarray and X.shape == array_shape:
            if not (must_warn or append_features):
                if X.dtype == _FLOAT32:  # An unpickled array has a copy of its dtype.
                    return score_float32(X)
                if X.dtype == _FLOAT64:
                    return score_float64(X)
            if X.dtype.kind != "f":
                return None
            if must_warn:
                must_warn = False
                return None
            row = X.astype(_FLOAT64, "C")
        elif type(X) is not dict or (row := schema.encode_record(X)) is None:
            return None
        return score_float64(append_features(row) if append_features else row)  # type: ignore[arg-type]

    return score_row


def _bind_kernels(trees: Trees, n_features: int) -> tuple[_RowKernel, _RowKernel] | None:
    """Return the functions of a float64 and of a float32 row, or None if there are none."""
    if has_row_layout(trees):
        check_feature_count(trees, n_features)
        layout = trees.get_cached(create_row_layout)
        return bind_row_kernel(layout, _FLOAT64), bind_row_kernel(layout, _FLOAT32)
    if len(trees.init_score) > 1 or (predict_row := get_row_predictor(trees, n_features)) is None:
        return None

    def score_buffered_row(row: np.ndarray) -> float:
        is_contiguous = row.dtype == _FLOAT64 and row.flags.carray
        return predict_row(row if is_contiguous else row.astype(_FLOAT64, "C"), _NO_SUMS, 1.0)

    return score_buffered_row, score_buffered_row
