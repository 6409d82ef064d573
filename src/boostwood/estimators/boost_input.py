"""The conversion of the arguments of `Boost*.fit` to datasets, on a single machine."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from boostwood.boosting.backend import Backend
from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import BoostParams
from boostwood.boosting.tasks import Task, read_target
from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_rows
from boostwood.data.frequency_tables import split_counts
from boostwood.data.offsets import read_offset
from boostwood.data.schema import Schema
from boostwood.data.sources import DeviceMatrix, open_source
from boostwood.data.targets import check_sample_weight, encode_groups, split_target_columns
from boostwood.data.types import Array
from boostwood.estimators.boost_checks import VALIDATION_SET_NAME, name_invalid_set
from boostwood.estimators.category_groups import group_categories
from boostwood.estimators.member_input import convert_dict_to_frame

# By name: (X, y), or the arguments of `fit` that `_SET_FIELDS` lists.
type ValidationSets = Mapping[str, Sequence[object] | Mapping[str, object]] | None

_SET_FIELDS = ("X", "y", "sample_weight", "offset", "groups")


def read_validation_sets(validation_sets: ValidationSets) -> dict[str, FitInput]:
    if validation_sets is None:
        return {}
    if not isinstance(validation_sets, Mapping):
        raise TypeError("validation_sets must be a dict by name, such as {'test': (X, y)}.")
    inputs = {}
    for name, entry in validation_sets.items():
        if not isinstance(name, str) or name == "validation":
            raise ValueError(
                "The keys of validation_sets must be strings other than 'validation', which "
                f"names the rows of early stopping, not {name!r}."
            )
        if isinstance(entry, tuple | list) and len(entry) == 2:
            entry = {"X": entry[0], "y": entry[1]}
        if not (isinstance(entry, Mapping) and {"X", "y"} <= entry.keys() <= {*_SET_FIELDS}):
            raise TypeError(
                f"validation_sets[{name!r}] must be (X, y), or a dict with the keys 'X' and 'y', "
                "and optionally 'sample_weight', 'offset' and 'groups'."
            )
        inputs[name] = FitInput._make(
            [*(read_arrow_stream(entry.get(x)) for x in _SET_FIELDS), None]
        )
    return inputs


def prepare_input(fit_input: FitInput, backend: Backend) -> FitInput:
    """Make device arrays readable, and drop the rows of weight 0, so that they do not affect the
    schema, the bins or the classes."""
    X = backend.convert_input(fit_input.X, is_table=True)
    y = backend.convert_input(fit_input.y, is_table=False)
    weight = backend.convert_input(fit_input.weight, is_table=False)
    offset = backend.convert_input(fit_input.offset, is_table=False)
    groups = backend.convert_input(fit_input.groups, is_table=False)
    fit_input = FitInput(X, y, weight, offset, groups)
    if weight is None:
        return fit_input
    n_rows = open_source(X).shape[0]
    weights = check_sample_weight(weight, n_rows)
    if weights is None or weights.all():
        return fit_input
    split_target_columns(y, n_rows)  # Validates the length.
    for name, values in (("offset", offset), ("groups", groups)):
        if (shape := np.shape(values)) and shape[0] != n_rows:  # type: ignore[arg-type]
            raise ValueError(f"{name} has {shape[0]} rows, but X has {n_rows}.")
    return take_input_rows(fit_input, np.flatnonzero(weights))


def split_case_counts(fit_input: FitInput, counts: Array, seed: int) -> FitInput:
    """Repeat each row of a frequency table for each group that receives some of its cases."""
    rows, groups, counts = split_counts(counts, seed)
    return take_input_rows(fit_input, rows)._replace(weight=counts, groups=groups)


def take_input_rows(fit_input: FitInput, rows: Array) -> FitInput:
    X, y, weight, offset, groups = (_take_rows(values, rows) for values in fit_input[:5])
    row_indices = rows if fit_input.row_indices is None else fit_input.row_indices[rows]
    return FitInput(X, y, weight, offset, groups, row_indices)


def _take_rows(values: Any, rows: Array) -> Any:
    """Index any table or vector, and keep its type if it is in host memory."""
    if values is None or np.isscalar(values):
        return values
    if isinstance(values, DeviceMatrix):
        return np.column_stack([column[rows] for column in values.get_columns()])
    return _safe_indexing(indexable(convert_dict_to_frame(values))[0], rows)


def read_datasets(
    params: BoostParams,
    inputs: Sequence[FitInput],
    previous: FittedState | None,
    estimator_name: str,
    task: Task | None = None,
) -> tuple[Task, list[Dataset]]:
    """Encode `inputs`. Without a warm start, the first determines the schema, and the task
    unless it is given."""
    schema, task = (previous.schema, previous.task) if previous else (None, task)
    task, train_set = _read_dataset(params, inputs[0], schema, task, estimator_name)
    datasets = [train_set]
    for fit_input in inputs[1:]:
        with name_invalid_set(VALIDATION_SET_NAME):
            _, dataset = _read_dataset(params, fit_input, train_set.schema, task, estimator_name)
        datasets.append(dataset)
    if not (previous or params.uses_derived_features):  # Target encodings would replace groups.
        _, datasets = group_categories(
            datasets[0].schema, datasets, task.n_classes, task.compute_grouping_target
        )
    return task, datasets


def _read_dataset(
    params: BoostParams,
    fit_input: FitInput,
    schema: Schema | None,
    task: Task | None,
    estimator_name: str,
) -> tuple[Task, Dataset]:
    """Encode `fit_input`. Infer `schema` and `task` from it if they are None."""
    X, y, weight, offset, groups, _ = fit_input
    if schema is None:
        schema, features = Schema.infer_columns(
            X, params.categorical_features, params.n_jobs, [params.monotonic_cst]
        )
    else:
        features = schema.encode_table(
            X, estimator_name, params.n_jobs, expects_names=schema.has_string_names
        )
    n_rows = count_rows(features)
    task, target = read_target(params, y, n_rows, task)
    offsets = read_offset(offset, n_rows, task.n_outputs)
    weights = check_sample_weight(weight, n_rows)
    group = None if groups is None else encode_groups(groups, n_rows, task.allows_missing_groups)
    n_extracted, read_raw = schema.n_features - schema.n_columns, partial(schema.read_raw_column, X)
    dataset = Dataset(
        schema, features, target, weights, offsets, group, None, n_extracted, read_raw
    )
    task.validate_dataset(dataset)
    return task, dataset
