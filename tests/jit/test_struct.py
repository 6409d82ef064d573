"""Structs, as Python sets them and as kernels read them."""

import numba
import numpy as np
import pytest

from boostwood._jit.struct import UNSET, Floats2D, Struct


class Example(Struct):
    count: int
    scale: float = 2.5
    is_enabled: bool = True
    values: Floats2D = UNSET


@numba.njit
def read_fields(example):
    return example.count, example.scale, example.is_enabled, example.values.size


def test_omitted_fields_get_default_or_zero():
    assert read_fields(Example()) == (0, 2.5, 1, 0)


def test_replace_returns_independent_copy_that_shares_arrays():
    original = Example(count=3, values=np.ones((2, 4)))
    copy = original.replace(scale=0.5)
    copy.count = 7
    assert [read_fields(original), read_fields(copy)] == [(3, 2.5, 1, 8), (7, 0.5, 1, 8)]
    assert copy.values is original.values


def test_replace_with_none_unsets_array():
    copy = Example(values=np.ones((2, 4))).replace(values=None)
    assert "values" not in copy and read_fields(copy)[3] == 0


@pytest.mark.parametrize("fields", [{"unknown": 1}, {"values": np.ones((4, 2)).T}])
def test_invalid_field_raises_type_error(fields):
    with pytest.raises(TypeError, match=next(iter(fields))):
        Example(**fields)
