"""Validating and encoding class labels, numeric targets, sample weights and groups.

Where a message repeats scikit-learn's wording, its estimator checks depend on it.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from boostwood import limits
from boostwood.data.columns import NUMBER
from boostwood.data.names import format_items
from boostwood.data.scalars import TimeValue, convert_scalar
from boostwood.data.series import (
    FactorizedColumn,
    Series,
    factorize_cells,
    factorize_column,
    find_unique_values,
    is_series,
    read_series,
    renumber_by_appearance,
)
from boostwood.data.sources import convert_to_array, convert_to_frame
from boostwood.data.types import Array, TargetLike, VectorLike


def split_target_columns(y: TargetLike | None, n_rows: int | None = None) -> list[Series]:
    """Return the columns of `y`, each with its own dtype. `n_rows` is the expected length."""
    return _read_columns(y, n_rows)[0]


def extract_target_column(y: TargetLike | None, n_rows: int | None = None) -> Series:
    """Return the only column of `y`, with scikit-learn's warning if `y` is a column vector."""
    columns, is_1d = _read_columns(y, n_rows)
    if len(columns) != 1:
        shape = (len(columns[0]), len(columns))
        raise ValueError(f"y should be a 1d array, got an array of shape {shape} instead.")
    if not is_1d:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples, ), for example using ravel().",
            DataConversionWarning,
            stacklevel=2,
        )
    return columns[0]


def _read_columns(y: object, n_rows: int | None) -> tuple[list[Series], bool]:
    """Return the columns of `y`, and whether it is one-dimensional."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("y cannot be sparse. Convert it with toarray().")
    if is_series(y):
        columns, is_1d = [y], True
    elif frame := convert_to_frame(y):
        columns, is_1d = [*map(frame.get_column, range(len(frame.names)))], False
    else:
        array = convert_to_array(y)
        if array.ndim not in (1, 2):
            raise ValueError(f"y should be a 1d array or a table, got shape {array.shape}.")
        columns, is_1d = [*np.atleast_2d(array.T)], array.ndim == 1
    if not columns or not len(columns[0]):
        raise ValueError("y has 0 sample(s) while a minimum of 1 is required.")
    limits.check_limit(len(columns[0]), limits.MAX_ROWS, "rows")
    if n_rows is not None and len(columns[0]) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows and y has {len(columns[0])}."
        )
    return columns, is_1d


def encode_labels(y: TargetLike | None, n_rows: int | None = None) -> tuple[Array, Array]:
    """Return the sorted classes of one column of labels, and each row's int32 class index."""
    classes, codes = _factorize_labels(extract_target_column(y, n_rows))
    if classes.dtype.kind == "f" and (fractions := classes[classes % 1 != 0]).size:
        raise ValueError(
            f"Unknown label type: continuous. y contains values such as {fractions[0]}, but a "
            "classifier requires discrete classes. Use a regressor, or pass the labels as strings."
        )
    n_classes, max_cells = len(classes), limits.MAX_CLASS_CELLS
    limits.check_limit(n_classes, limits.MAX_CLASSES, "classes")
    if n_classes > limits.MAX_UNRESTRICTED_CLASSES and n_classes * len(codes) > max_cells:
        raise ValueError(
            f"y has {n_classes:,} classes and {len(codes):,} rows, but with so many classes their "
            f"product may be at most {max_cells:,}. If y is a numeric quantity, use a regressor."
        )
    return classes, codes.astype(np.int32, copy=False)


def match_labels(y: TargetLike | None, classes: Array, n_rows: int | None = None) -> Array:
    """Return each row's int32 index into `classes`, comparing labels by value."""
    distinct_labels, codes = _factorize_labels(extract_target_column(y, n_rows))
    index_by_label = {convert_scalar(label): index for index, label in enumerate(classes)}
    labels = [convert_scalar(label) for label in distinct_labels]
    if unknown := [label for label in labels if label not in index_by_label]:
        text = format_items([str(x) if isinstance(x, TimeValue) else x for x in unknown])
        raise ValueError(
            f"y contains labels that were not seen in training: {text}. "
            f"The classes are {format_items(classes.tolist())}."
        )
    return np.array([index_by_label[label] for label in labels], np.int32).take(codes)


def encode_groups(groups: VectorLike, n_rows: int, allows_missing: bool = True) -> Array:
    """Return each row's group index, in order of appearance. Missing values form one group."""
    if (shape := np.shape(groups)) != (n_rows,):  # type: ignore[arg-type]
        raise ValueError(
            f"groups must have the shape ({n_rows},), not {shape}. It holds a label for each row, "
            "not a column name or the sizes of the groups."
        )
    factorized = factorize_column(read_series(extract_target_column(groups)))
    if not allows_missing:
        _check_present(factorized.codes, [*map(convert_scalar, factorized.values)], "groups")
    return renumber_by_appearance(factorized.codes)


def _check_present(codes: Array, values: Sequence[object], name: str) -> None:
    """Raise ValueError if a row's code is -1, or its entry of `values` is None."""
    missing_mask = np.array([value is None for value in values] + [True]).take(codes)
    raise_invalid_rows(missing_mask, f"Input {name} contains NaN or another missing value")


def _factorize_labels(column: Series) -> tuple[Array, Array]:
    dtype = getattr(column, "dtype", None)
    # Labels retain their time zone, so that predictions compare equal to them.
    has_time_zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    raw = factorize_cells(list(column)) if has_time_zone else read_series(column)
    if isinstance(raw, np.ndarray):
        _check_finite(raw, "y")
        return find_unique_values(raw)
    factorized = factorize_column(raw)
    classes, ranks = np.unique(_create_label_array(factorized), return_inverse=True)
    if isinstance(column, np.ndarray) and column.dtype.kind in "SU":
        classes = classes.astype(column.dtype)
    return classes, ranks.take(factorized.codes)


def _create_label_array(factorized: FactorizedColumn) -> Array:
    """Return the distinct labels. Numbers get a numeric dtype, as scikit-learn's metrics need."""
    values = [convert_scalar(value) for value in factorized.values]
    _check_present(factorized.codes, values, "y")
    kinds = {v.kind if isinstance(v, TimeValue) else isinstance(v, str) for v in values}
    if len(kinds) > 1:
        examples = format_items(factorized.values)
        raise ValueError(f"Unknown label type: y mixes types, as in {examples}. Use one type.")
    if kinds != {False}:
        return np.fromiter(factorized.values, object, len(values))
    if all(isinstance(value, int) for value in values):
        return convert_to_array(values)
    numbers = np.array(values, np.float64)
    _check_finite(numbers.take(factorized.codes), "y")
    return numbers


def encode_numeric_target(y: TargetLike | None, n_rows: int | None = None) -> Array:
    """Return a contiguous float64 copy of `y`, with the same number of dimensions."""
    columns, is_1d = _read_columns(y, n_rows)
    numbers = [read_numbers(column, "y") for column in columns]
    for column in numbers:
        _check_magnitude(column, "y")
    return numbers[0] if is_1d else np.stack(numbers, axis=1)


def check_sample_weight(sample_weight: VectorLike | float | None, n_rows: int) -> Array | None:
    """Return a validated float64 copy of `sample_weight`. A scalar applies to every row."""
    if sample_weight is None:
        return None
    column = sample_weight if is_series(sample_weight) else convert_to_array(sample_weight)
    shape = column.shape if isinstance(column, np.ndarray) else (len(column),)
    if shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight.shape == {shape}, expected {(n_rows,)}: one per row.")
    weights = read_numbers(column if shape else np.full(n_rows, column), "sample_weight")
    raise_invalid_rows(weights < 0, "Negative values in data passed to sample_weight")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row: at least one must be positive.")
    _check_magnitude(weights, "sample_weight")
    return weights


def read_numbers(column: Series, name: str) -> Array:
    """Return `column` as finite floats. `name` is for error messages."""
    raw = read_series(column)
    if isinstance(raw, FactorizedColumn):
        values, codes, _, _ = factorize_column(raw)
        raw = np.array([*(_read_number(value, name) for value in values), np.nan]).take(codes)
    if raw.dtype.kind in "mM":
        raise ValueError(f"{name} must be numeric, not {raw.dtype}. Convert it, e.g. to seconds.")
    numbers = raw.astype(np.float64)
    _check_finite(numbers, name)
    return numbers


def _read_number(cell: object, name: str) -> float:
    try:
        return NUMBER.get_cell_encoder()(cell)
    except (ValueError, OverflowError):
        raise ValueError(f"{name} must be numeric, but contains {cell!r}.") from None


def _check_magnitude(numbers: Array, name: str) -> None:
    magnitude = max(numbers.max(), -numbers.min())
    if magnitude and not limits.MIN_MAGNITUDE <= magnitude <= limits.MAX_MAGNITUDE:
        raise ValueError(
            f"The largest absolute value in {name} is {magnitude:g}, but it must be between "
            f"{limits.MIN_MAGNITUDE:g} and {limits.MAX_MAGNITUDE:g}. Rescale {name}."
        )


def _check_finite(array: Array, name: str) -> None:
    if array.dtype.kind in "fmM" and not np.isfinite(array).all():
        raise_invalid_rows(np.isnan(array), f"Input {name} contains NaN or another missing value")
        raise_invalid_rows(np.isinf(array), f"Input {name} contains infinity")


def raise_invalid_rows(mask: Array, message: str) -> None:
    """Raise ValueError if `mask` selects any row."""
    if mask.any():
        raise ValueError(
            f"{message}: {mask.sum():,} of {len(mask):,} rows, first at index {mask.argmax()}."
        )
