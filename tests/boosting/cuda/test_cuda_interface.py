"""What `device="cuda"` accepts and refuses, and what it leaves on the device."""

import pickle
import re
import sys

import numpy as np
import pytest
from cuda_devices import (
    ForeignArray,
    assert_same_model,
    create_table,
    device,  # noqa: F401
    find_gpu,
    fit_on_both_devices,
    use_device,
)
from cuda_simulator import SimulatedDevice
from numpy.testing import assert_array_equal
from scipy import sparse

import boostwood
from boostwood import BoostClassifier, BoostRegressor
from boostwood.boosting.cuda import arrays, backend, compiler, training, upload
from boostwood.boosting.cuda import device as cuda_device

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1600, 6)).astype(np.float32)
Y = X[:, 0] / (2 + X[:, 1] ** 2) + X[:, 2] * X[:, 3] + RNG.normal(size=len(X)) / 4
LAYOUTS = {
    "rows": (X, lambda array: array),
    "columns": (X.T.copy(), lambda array: array.T),
    "float64": (X.astype(float) / 3, lambda array: array),
    "strided": (X.repeat(2, axis=1), lambda array: array[::-1, ::2]),
    "integers": ((10 * X).astype(np.int16), lambda array: array),
}


def create_model(**settings):
    return BoostRegressor(**{"n_estimators": 2, "max_depth": 3, "device": "cuda"} | settings)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(upload, "MIN_CHUNK_BYTES", 1000)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_host_array_layouts_match_cpu(layout, small_chunks):
    values, select = LAYOUTS[layout]
    fit_on_both_devices(create_model(device="cpu"), select(values), Y)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_match_cpu(library):
    frame = pytest.importorskip(library).DataFrame
    columns, y = create_table(300)
    fit_on_both_devices(create_model(device="cpu"), frame(columns), y)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_device_array_layouts_match_cpu(device, layout, small_chunks):  # noqa: F811
    values, select = LAYOUTS[layout]
    table, weights = ForeignArray(device, values, select), 1 + np.arange(len(Y)) % 3
    actual = create_model().fit(table, ForeignArray(device, Y), ForeignArray(device, weights))
    expected = create_model(device="cpu").fit(select(values), Y, weights)
    assert_same_model(actual, expected)
    assert_array_equal(actual.predict(table), expected.predict(select(values)))
    assert_array_equal(actual.explain(table).values, expected.explain(select(values)).values)


def test_default_fit_never_copies_device_table(device, monkeypatch, small_chunks):  # noqa: F811
    table, settings = ForeignArray(device, X), {"patience": 2, "learning_rate": 0.6}
    monkeypatch.delattr(arrays.CudaMatrix, "__array__")
    actual = BoostRegressor(device="cuda", **settings).fit(table, Y)
    expected = BoostRegressor(**settings).fit(X, Y)
    assert len(expected.transforms_.cross.definitions) and len(
        expected.transforms_.projection.weights
    )
    assert_same_model(actual, expected)
    assert_array_equal(actual.predict(table), expected.predict(X))


def test_device_table_with_categories_and_zero_weights(device):  # noqa: F811
    values, weights = X.round(), np.arange(len(Y)) % 3
    for settings, weight in (({"categorical_features": [2]}, None), ({}, weights)):
        actual = create_model(**settings).fit(ForeignArray(device, values), Y, weight)
        expected = create_model(device="cpu", **settings).fit(values, Y, weight)
        assert_same_model(actual, expected)
        assert_array_equal(actual.predict(ForeignArray(device, values)), expected.predict(values))


def test_device_table_with_wrong_shape_is_refused(device):  # noqa: F811
    model = create_model().fit(X, Y)
    with pytest.raises(ValueError, match="X has 5 features"):
        model.predict(ForeignArray(device, X, lambda array: array[:, :5]))
    with pytest.raises(ValueError, match="Expected a 2D table"):
        model.fit(ForeignArray(device, Y), Y)


@pytest.mark.skipif(find_gpu() is None, reason="needs a GPU")
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_cupy_and_torch_arrays_match_cpu(library):
    module = pytest.importorskip(library)
    table, y = (
        module.asarray(v, **{"device": "cuda"} if library == "torch" else {}) for v in (X, Y)
    )
    table = table.requires_grad_() if library == "torch" else table
    actual, expected = BoostRegressor(device="cuda").fit(table, y), BoostRegressor().fit(X, Y)
    assert_same_model(actual, expected)
    assert_array_equal(actual.predict(table[::2]), expected.predict(X[::2]))


def test_model_file_equals_cpu_file_and_predicts_without_gpu(tmp_path, monkeypatch):
    pytest.importorskip("compression.zstd")  # GPU machines may have only Python 3.12
    for name in ("cpu", "cuda"):
        (model := create_model(device=name).fit(X, Y)).save(tmp_path / name)
    assert (tmp_path / "cpu").read_bytes() == (tmp_path / "cuda").read_bytes()
    expected = pickle.loads(pickle.dumps(model)).predict(X)
    monkeypatch.delattr(backend, "CudaBackend")
    assert_array_equal(boostwood.load(tmp_path / "cuda").predict(X), expected)


@pytest.mark.parametrize(
    ("settings", "table", "message"),
    [
        ({}, sparse.csr_array(X), "sparse input"),
        ({"max_bins": 256}, X, "max_bins above 255, but it is 256"),
        ({"max_leaf_nodes": 20_000}, X, "max_leaf_nodes above 16,384"),
        ({"device": "gpu"}, X, "'device' parameter"),
    ],
)
def test_unsupported_input_is_refused_by_name(settings, table, message):
    with pytest.raises(ValueError, match=message):
        create_model(**settings).fit(table, Y)


def test_dask_input_is_refused_by_name():
    dask_array = pytest.importorskip("dask.array")
    with pytest.raises(ValueError, match='cluster does not support device="cuda"'):
        create_model().fit(dask_array.from_array(X), dask_array.from_array(Y))


def test_missing_extra_is_an_error(monkeypatch):
    monkeypatch.setattr(cuda_device, "_devices", {})
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ImportError, match='needs the extra "cuda"'):
        create_model().fit(X, Y)


@pytest.mark.skipif(find_gpu() is not None, reason="needs a machine without a GPU")
def test_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(cuda_device, "_devices", {})
    with pytest.raises(RuntimeError, match="found no usable GPU"):
        create_model().fit(X, Y)


def test_too_little_memory_is_an_error_and_frees_the_rest(monkeypatch):
    simulator = use_device(monkeypatch, SimulatedDevice(memory_bytes=500_000))
    with pytest.raises(MemoryError, match="The GPU has too little memory") as caught:
        create_model().fit(X, Y)
    assert caught.tb is not None and simulator.peak_bytes > 0 == simulator.allocated_bytes


def test_interrupt_keeps_old_model_and_frees_memory(device):  # noqa: F811
    def interrupt_fit(progress):
        assert device.allocated_bytes > before
        raise KeyboardInterrupt

    before, model = device.allocated_bytes, create_model().fit(X, Y)
    expected = model.predict(X)
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(X, -Y, callback=interrupt_fit)
    assert caught.tb is not None and device.allocated_bytes == before
    assert_array_equal(model.predict(X), expected)


def test_divergence_raises_as_on_cpu():
    with pytest.raises(FloatingPointError, match="Training diverged"):
        create_model(learning_rate=1e200, n_estimators=4).fit(X, Y)


def test_device_memory_is_below_float32_input(device):  # noqa: F811
    table = RNG.normal(size=(100_000, 40)).astype(np.float32)
    before = device.peak_bytes = device.allocated_bytes
    BoostClassifier(n_estimators=1, max_leaf_nodes=255, min_samples_leaf=300, device="cuda").fit(
        table, table[:, 0] > 0
    )
    assert 0 < device.peak_bytes - before <= table.nbytes


def test_ptx_has_no_fused_multiply_add_or_external_call():
    """The simulator does not run the PTX, and either would pass there."""
    ptx = compiler.compile_ptx(training.train_trees, (("TrainingState.tile_width", 32),), 512)
    assert "mul.rn.f64" in ptx
    assert not re.search(r"\bfma\.|\b(add|sub|mul)\.f64|\.extern \.func", ptx)
