"""The predictions of any estimator as a lazy Dask array, with one block per partition."""

import contextlib
import copy
import inspect
import uuid
import warnings
from collections.abc import Callable, Sequence

import dask.array
import numpy as np
from dask.delayed import Delayed, delayed

from boostwood.dask.partitions import DaskTable, Partition, align_partitions, check_row_counts
from boostwood.data.diagnostics import warn_missing_names
from boostwood.estimators.base import Estimator

# A forest with several targets returns a list of probability matrices.
type Predictions = np.ndarray | list[np.ndarray]


def predict_lazily(
    estimator: Estimator, method_name: str, X: DaskTable, *args: object, **kwargs: object
) -> dask.array.Array | list[dask.array.Array]:
    """Return the result of `estimator.<method_name>(X, *args, **kwargs)` as lazy arrays."""
    estimator._check_fitted()
    method = getattr(estimator, method_name)
    options = dict(zip(list(inspect.signature(method).parameters)[1:], args, strict=False)) | kwargs
    partitions = align_partitions(X, {"offset": options.pop("offset", None)})
    example = _predict_example_row(method, X, options)
    meta = [output[:0] for output in example] if isinstance(example, list) else example[:0]
    if isinstance(X, dask.array.Array):
        sizes = X.chunks[0]
        if "schema_" in vars(estimator) and estimator._expects_feature_names:
            warn_missing_names(type(estimator).__name__)  # Workers' warnings do not reach the user.
    else:
        sizes = [np.nan] * len(partitions)
    # The copy is unaffected by a later fit, which replaces the estimator's attributes.
    snapshot = delayed(copy.copy(estimator), name=f"model-{uuid.uuid4().hex}", traverse=False)
    blocks = [
        delayed(_predict_partition)(snapshot, method_name, index, *partition, options, meta)
        for index, partition in enumerate(partitions)
    ]
    if not isinstance(meta, list):
        return _concatenate_blocks(blocks, sizes, meta)
    return [
        _concatenate_blocks([block[index] for block in blocks], sizes, output_meta)
        for index, output_meta in enumerate(meta)
    ]


def _predict_example_row(
    predict: Callable[..., Predictions], X: DaskTable, options: dict[str, object]
) -> Predictions:
    """Predict one row, to determine the dtype and width of the output. Avoid computing `X`."""
    row = np.full((1, X.shape[1]), np.nan)
    with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        if isinstance(X, dask.array.Array):
            return predict(row, **options)
        return predict(type(X._meta)(row, columns=X.columns), **options)
    # Either a base estimator rejects missing values, or the columns are wrong and this raises.
    first_row = X[:1].compute() if isinstance(X, dask.array.Array) else X.head(1, npartitions=-1)
    return predict(first_row, **options)


def _predict_partition(
    estimator: Estimator,
    method_name: str,
    index: int,
    X: Partition,
    offset: Partition | None,
    options: dict[str, object],
    empty_result: Predictions,
) -> object:
    if check_row_counts(index, X, {"offset": offset}) == 0:
        return empty_result
    options = options if offset is None else options | {"offset": offset}
    return getattr(estimator, method_name)(X, **options)


def _concatenate_blocks(
    blocks: list[Delayed], sizes: Sequence[float], meta: np.ndarray
) -> dask.array.Array:
    arrays = [
        dask.array.from_delayed(block, (size, *meta.shape[1:]), meta=meta)
        for block, size in zip(blocks, sizes, strict=True)
    ]
    result: dask.array.Array = dask.array.concatenate(arrays)
    return result
