"""`Dataset`: row selection, derived features and concatenation."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from boostwood.data.dataset import Dataset, concatenate_labels
from boostwood.data.encoded import get_column
from boostwood.data.schema import Schema

ROWS = np.arange(12.0)


def create_dataset(convert=np.asarray, target=ROWS, **fields):
    schema, features = Schema.infer_columns(convert(np.column_stack([ROWS, -ROWS])))
    return Dataset(schema, features, target, **fields)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_drop_zero_weight_rows_selects_every_field(convert):
    dataset = create_dataset(convert, weight=ROWS % 2, offset=ROWS[:, None], group=ROWS)
    result = dataset.append_features(lambda _, rows: [ROWS[rows]]).drop_zero_weight_rows()
    for values in (
        get_column(result.features, 2),
        result.target,
        result.offset[:, 0],
        result.group,
    ):
        assert_array_equal(values, ROWS[1::2])
    assert result.n_categories.tolist() == [0, 0, 0] and result.collective.n_rows == 6


def test_split_rows_keeps_singleton_class_in_train_set():
    dataset = create_dataset(target=np.repeat([0, 1, 2], [6, 5, 1]))
    train_set, validation_set = dataset.split_rows(4, stratify=True, random_state=0)
    assert np.bincount(train_set.target).tolist() == [4, 3, 1]
    assert validation_set.target.tolist() == [0, 0, 1, 1]


def test_concatenate_labels_separates_groups_of_both_sets():
    dataset = create_dataset(group=np.arange(12) // 6)
    assert_array_equal(concatenate_labels([dataset, dataset]).group, np.arange(24) // 6)
    assert concatenate_labels([dataset, create_dataset()]).group is None


def test_concatenate_labels_fills_absent_weights_and_offsets():
    labels = concatenate_labels([create_dataset(weight=ROWS), create_dataset(offset=ROWS[:, None])])
    assert_array_equal(labels.target, np.r_[ROWS, ROWS])
    assert_array_equal(labels.weight, np.r_[ROWS, np.ones(12)])
    assert_array_equal(labels.offset[:, 0], np.r_[np.zeros(12), ROWS])
