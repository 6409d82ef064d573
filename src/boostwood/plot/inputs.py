"""Validation and sampling of the arguments of the plots: the model, its input and its outputs."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.category_names import name_categories
from boostwood.data.encoded import count_rows, get_dense_columns, take_rows
from boostwood.data.schema import Schema
from boostwood.data.sources import convert_to_array
from boostwood.data.targets import encode_numeric_target, extract_target_column, match_labels
from boostwood.data.types import TableLike, TargetLike
from boostwood.estimators.base import Estimator


class InputSample:
    """A deterministic sample of at most `max_rows` rows of `X`.

    `table` holds the rows in the container type of `X`, so that `model` encodes them identically.
    """

    def __init__(self, model: Estimator, X: TableLike, max_rows: int | None = None) -> None:
        schema, X = get_schema(model), read_arrow_stream(X)
        encoded = model._encode_input(X)
        self.model, self.schema = model, name_categories(schema, X)
        self._n_input_rows = count_rows(encoded)
        self.indices = select_rows(self._n_input_rows, max_rows)
        self.encoded, self.table = take_rows(encoded, self.indices), index_table(X, self.indices)

    def __len__(self) -> int:
        return len(self.indices)

    def get_values(self, feature_index: int) -> np.ndarray:
        """Return the encoded values of one column as float64."""
        return get_dense_columns(self.encoded, [feature_index])[feature_index].astype(np.float64)

    def encode_target(self, y: TargetLike) -> np.ndarray:
        """Return the sampled rows of `y` as floats, or as indices into `classes_`."""
        if is_classifier(self.model):
            if isinstance(self.model.classes_, list):
                raise TypeError("model must be a classifier with one target, but it has several.")
            y_true = match_labels(y, self.model.classes_, self._n_input_rows)
        else:
            y_true = encode_numeric_target(extract_target_column(y, self._n_input_rows))
        return y_true.take(self.indices)

    def replace_values(self, rows: np.ndarray, sources: Mapping[int, np.ndarray]) -> Any:
        """Return `table[rows]` with each column `j` from the rows `sources[j]`, in its own type."""
        table, labels = self.table, self.schema.labels
        if isinstance(table, dict):
            by_name = {labels[j]: source_rows for j, source_rows in sources.items()}
            return {key: values[by_name.get(str(key), rows)] for key, values in table.items()}
        if isinstance(table, np.ndarray):
            matrix = table[rows]
            for j, source_rows in sources.items():
                matrix[:, j] = table[source_rows, j]
            return matrix
        if isinstance(table, sparse.csr_array):
            result = table[rows]
            for j, source_rows in sources.items():
                blocks = result[:, :j], table[:, [j]][source_rows], result[:, j + 1 :]
                result = sparse.hstack(blocks, format="csr")
            return result
        frame = nw.from_native(table, eager_only=True)
        names = [*map(str, frame.columns)]
        keys = (frame.columns[names.index(labels[j]) if self.schema.names else j] for j in sources)
        pairs = zip(keys, sources.values(), strict=True)
        columns = [frame.get_column(key)[source_rows] for key, source_rows in pairs]
        return frame[rows].with_columns(columns).to_native()


def get_schema(model: Estimator) -> Schema:
    """Return the schema of `model`. Raise an error unless it is a fitted boostwood estimator."""
    if not isinstance(model, Estimator):
        raise TypeError(f"model must be a fitted boostwood estimator, not {type(model).__name__}.")
    model._check_fitted()
    return model.schema_


def select_rows(n_rows: int, max_rows: int | None) -> np.ndarray:
    """Return the sorted indices of a deterministic random sample of at most `max_rows` rows."""
    if max_rows is None or n_rows <= max_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, max_rows, replace=False))


def select_largest(values: np.ndarray, top: int) -> np.ndarray:
    """Return the indices of the `top` largest `values`, in descending order of value."""
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top!r}.")
    return np.argsort(-values, kind="stable")[:top]


def index_table(X: TableLike, rows: np.ndarray) -> Any:
    """Return `rows` of `X`. Records become a dict of columns, and nested lists an array."""
    if nw.dependencies.is_pandas_series(X):
        X = dict(X)
    if isinstance(X, list | tuple) and isinstance(X[0], Mapping):
        names = dict.fromkeys(name for record in X for name in record)
        X = {name: [record.get(name) for record in X] for name in names}
    if isinstance(X, Mapping):
        return {name: np.atleast_1d(convert_to_array(values))[rows] for name, values in X.items()}
    if sparse.issparse(X):
        return sparse.csr_array(X)[rows]
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return frame[rows].to_native() if isinstance(frame, nw.DataFrame) else convert_to_array(X)[rows]


def predict_matrix(model: Estimator, X: TableLike) -> np.ndarray:
    """Return predictions, probabilities or anomaly scores as [row, output].

    The predictions of a classifier without `predict_proba` are one-hot.
    """
    if is_outlier_detector(model):
        return np.asarray(model.score_samples(X))[:, None]
    if not hasattr(model, "predict"):
        raise TypeError(f"A {type(model).__name__} has no prediction to plot.")
    if hasattr(model, "predict_proba"):  # Its availability can depend on the parameters.
        values = model.predict_proba(X)  # With several targets, a list of arrays.
        return np.hstack(values) if isinstance(values, list) else np.asarray(values)
    predictions = np.asarray(model.predict(X))
    if is_classifier(model):
        return np.asarray(predictions[:, None] == model.classes_, np.float64)
    return predictions.reshape(len(predictions), -1)


def compute_log_loss(class_indices: np.ndarray, probabilities: np.ndarray) -> float:
    likelihoods = probabilities[np.arange(len(class_indices)), class_indices]
    return float(-np.log(np.maximum(likelihoods, 1e-15)).mean())


def find_output(names: list[str], output: object) -> int:
    """Return the index of `output` in `names`. An integer `output` is a class, not an index."""
    if str(output) not in names:
        raise ValueError(f"Unknown output {output!r}. Valid values are: {', '.join(names)}.")
    return names.index(str(output))
