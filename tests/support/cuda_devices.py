"""The device that the GPU tests run on: a real GPU if there is one, or else the simulator."""

import functools
import os

import numpy as np
import pytest
from cuda_simulator import SimulatedDevice
from numpy.testing import assert_array_equal
from sklearn.base import clone

from boostwood.boosting.cuda import device as cuda_device


@functools.cache
def find_gpu():
    try:
        return cuda_device.Device()
    except (ImportError, RuntimeError):
        return None


def use_device(monkeypatch, device):
    monkeypatch.setitem(cuda_device._devices, os.getpid(), device)
    return device


@pytest.fixture(autouse=True)
def device(monkeypatch):
    return use_device(monkeypatch, find_gpu() or SimulatedDevice())


class ForeignArray:
    """Another library's array on the device, with the strides of the view `select` of `values`."""

    def __init__(self, device, values, select=lambda array: array):
        self.memory, view = device.upload_array(values), select(values)
        self.interface = view.__array_interface__ | {
            "data": (self.memory.ctypes.data + view.ctypes.data - values.ctypes.data, False)
        }

    @property
    def __cuda_array_interface__(self):
        return self.interface


def assert_same_model(actual, expected):
    for name in expected.trees_.nodes.dtype.names:
        assert_array_equal(actual.trees_.nodes[name], expected.trees_.nodes[name], err_msg=name)
    for name in ("values", "roots", "outputs", "category_bitsets", "init_score"):
        assert getattr(actual.trees_, name).tobytes() == getattr(expected.trees_, name).tobytes(), (
            name
        )
    assert_array_equal(actual.train_loss_, expected.train_loss_)
    assert_array_equal(actual.validation_loss_, expected.validation_loss_)


def fit_on_both_devices(model, X, y, **arguments):
    """Return the GPU's model, after checking it and its predictions against the CPU's."""
    expected = clone(model).fit(X, y, **arguments)
    actual = clone(model).set_params(device="cuda").fit(X, y, **arguments)
    assert_same_model(actual, expected)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    assert_array_equal(getattr(actual, method)(X), getattr(expected, method)(X))
    return actual


def create_table(n_rows=1500, n_numbers=5, seed=0):
    """Return columns with missing values, ties, infinities and categories, and a numeric target."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_numbers, n_rows))
    codes, rare_codes = rng.integers(6, size=n_rows), rng.zipf(1.3, n_rows) % 300
    y = numbers[0] * numbers[1] + np.sin(3 * numbers[2]) + codes % 3 + rare_codes % 2
    numbers[1, rng.random(n_rows) < 0.2], numbers[3] = np.nan, numbers[3].round()
    numbers[4, :4] = np.inf, -np.inf, 0.0, -0.0
    X = {f"x{index}": column for index, column in enumerate(numbers)}
    X |= {"copy": X["x0"], "single": numbers[2].astype(np.float32), "constant": np.ones(n_rows)}
    X |= {"level": np.char.add("l", codes.astype(str))}
    X |= {"rare": np.char.add("r", rare_codes.astype(str))}
    return X, y + rng.normal(size=n_rows) / 2
