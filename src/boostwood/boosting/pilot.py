"""A short boosting fit that removes the effects of the other columns before category grouping.

A category's raw target mean would include the effects of correlated columns, and the variance due
to a strong column would mask its effect. The residuals of this fit have neither problem.
"""

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from boostwood.boosting.backend import Backend
from boostwood.boosting.params import BoostParams
from boostwood.boosting.tasks import read_target
from boostwood.boosting.training import train_model
from boostwood.data.columns import NO_GROUP
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import append_columns, get_column
from boostwood.data.schema import Schema
from boostwood.data.types import Array, Encoded
from boostwood.model.predict import predict_trees

MAX_ONE_HOT_CLASSES = 16  # with more, the targets are the bits of the class index
CLIPPED_FRACTION = 0.005  # of a numeric target's distinct values, at each end
PILOT_ROWS = 16_384
_PARAMS = BoostParams(
    loss="squared_error", n_estimators=25, learning_rate=0.3, max_depth=3, max_bins=63
)


def fit_pilot(train_set: Dataset, n_categories: Array, n_classes: int) -> tuple[Array, Array]:
    """Return standardized targets and their predictions, both of shape (n_targets, n_rows).

    The predictions use the offsets and all columns except the high-cardinality categoricals.
    `train_set.target` has class indices if `n_classes` is positive, and otherwise numbers.
    """
    collective, targets = train_set.collective, _create_targets(train_set, n_classes)
    centered = [x - collective.compute_mean(x.astype(np.float64)) for x in targets]
    y = np.array([x / (np.sqrt(collective.compute_mean(x * x)) or 1.0) for x in centered])
    predictions, columns = np.zeros_like(y), np.flatnonzero(n_categories <= NO_GROUP)
    if not len(columns) and train_set.offset is None:
        return y, predictions
    rows = train_set.sample_indices(PILOT_ROWS)
    sample = train_set.gather_rows(rows)
    X = _select_features(sample.features, columns, sample.offset)
    schema, features = Schema.infer_columns(X, np.flatnonzero(n_categories[columns]).tolist())
    sample_y = collective.allgather_rows(y.T, rows)
    task, target = read_target(_PARAMS, sample_y if len(y) > 1 else sample_y[:, 0], len(sample))
    seed = int(check_random_state(0).randint(2**31 - 1))
    output = train_model(task, [Dataset(schema, features, target, sample.weight)], seed, Backend(1))

    def predict_partition(partition: Encoded, local_rows: slice) -> None:
        offset = None if train_set.offset is None else train_set.offset[local_rows]
        X = _select_features(partition, columns, offset)
        encoded = schema.encode_table(X, checks_values=False)
        predictions[:, local_rows] = predict_trees(output.state.trees, encoded, 1).T

    train_set.map_partitions(predict_partition)
    return y, predictions


def _select_features(
    features: Encoded, columns: Array, offset: Array | None
) -> "dict[int, Array] | sparse.csr_array":
    """Return the `columns` of `features`, followed by those of `offset`, as a table."""
    offsets = [] if offset is None else list(offset.T)
    if isinstance(features, list | np.ndarray):
        return dict(enumerate([*(get_column(features, j) for j in columns), *offsets]))
    return append_columns(features[:, columns], offsets)


def _create_targets(train_set: Dataset, n_classes: int) -> list[Array]:
    columns = np.atleast_2d(train_set.target.T)
    if not n_classes:
        return [_clip_outliers(values, train_set) for values in columns]
    if 2 < n_classes <= MAX_ONE_HOT_CLASSES:
        return [columns[0] == index for index in range(n_classes)]
    return [columns[0] >> bit & 1 for bit in range(max(n_classes - 1, 1).bit_length())]


def _clip_outliers(values: Array, train_set: Dataset) -> Array:
    distinct = np.unique(train_set.sample_values(values))
    margin = int(CLIPPED_FRACTION * len(distinct))
    return np.clip(values, distinct[margin], distinct[-1 - margin]) if margin else values
