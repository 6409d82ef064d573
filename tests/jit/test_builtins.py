"""The `range`, `min` and `max` of kernels, and indexing in them, against Python's."""

import itertools

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood._jit.struct import Floats2D, Struct


class Table(Struct):
    values: Floats2D


def list_indices(start, stop, step, out):
    count = 0
    for index in range(start, stop, step):
        out[count], count = index, count + 1
    for index in range(start, stop):
        for inner in range(index):
            out[-1] += inner
    return count


def find_extremes(a, b, c):
    return min(a, b), max(a, b), min(a, b, c), max(a, b, c)


def copy_through_row(table, row, column):
    table.values[row, column] = table.values[row - 1][column + 1] + len(table.values[row])


def test_range_matches_python():
    compiled = kernel(list_indices)
    for bounds in itertools.product([-4, 0, 3, 7], [-4, 0, 3, 7], [-3, -1, 1, 2, 20]):
        actual, expected = np.zeros((2, 13), np.int64)
        assert compiled(*bounds, actual) == list_indices(*bounds, expected)
        np.testing.assert_array_equal(actual, expected)


def test_min_and_max_match_python_on_nan_and_mixed_types():
    compiled = kernel(find_extremes)
    for numbers in itertools.product([-1.5, np.nan, 4.0], [0.5, np.nan], [-3, 1, 9]):
        np.testing.assert_array_equal(compiled(*numbers), find_extremes(*numbers))


def test_struct_array_is_indexed_like_numpy():
    actual, expected = (Table(values=np.arange(12.0).reshape(3, 4)) for _ in range(2))
    kernel(copy_through_row)(actual, 2, 1)
    copy_through_row(expected, 2, 1)
    np.testing.assert_array_equal(actual.values, expected.values)
