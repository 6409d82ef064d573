"""Threshold selection, and the layouts of the binned matrix."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import f1_score

import boostwood
from boostwood.binning.bin_mapper import BinMapper, fit_bin_mapper
from boostwood.binning.binned_matrix import add_row_major_bins, build_binned_matrix
from boostwood.binning.threshold_selection import compute_bin_bounds
from boostwood.binning.thresholds import create_bin_thresholds
from boostwood.parallel.thread_pool import create_thread_pool

NUMBERS = st.one_of(st.floats(), st.integers(-3, 3).map(float))


def read_bins(bins, j):
    feature = bins.features[j]
    if feature["sparse"]:
        bin_indices = np.full(bins.n_rows, feature["zero_bin"])
        entries = slice(*bins.entry_start[j : j + 2])
        bin_indices[bins.entry_row[entries]] = bins.entry_bin[entries]
        return bin_indices
    dtype = np.uint16 if feature["wide"] else np.uint8
    return np.frombuffer(bins.column_major, dtype, bins.n_rows, feature["data_offset"])


def bin_matrix(matrix, n_columns, max_bins=255, n_threads=1):
    bin_mapper = fit_bin_mapper(matrix, np.zeros(n_columns, int), max_bins, n_threads)
    with create_thread_pool(n_threads) as thread_pool:
        return bin_mapper, build_binned_matrix(bin_mapper, [matrix], thread_pool)


def bin_values(values, max_bins=255):
    return read_bins(bin_matrix(values[:, None], 1, max_bins)[1], 0)


@given(st.lists(NUMBERS, min_size=1, max_size=80), st.integers(2, 40))
def test_bin_bounds_are_sorted_and_exact_for_few_values(values, max_bins):
    values = np.array(values)
    (low, high, thresholds), is_exact = compute_bin_bounds(np.sort(values), 0, max_bins)
    distinct = np.unique(values[~np.isnan(values)])
    assert is_exact == (len(distinct) <= max_bins)
    assert len(low) == len(distinct) if is_exact else len(low) <= max_bins
    assert (low <= high).all() and (high <= thresholds).all() and (thresholds[:-1] < low[1:]).all()
    assert list(bin_values(values, max_bins)) == list(naive.compute_bins(values, thresholds[:-1]))


@given(st.integers(0, 10**6), st.sampled_from([7, 16, 17, 255, 700]), st.sampled_from("CF"))
def test_bins_match_naive_search_for_any_dtype_order_and_width(seed, max_bins, order):
    rng = np.random.default_rng(seed)
    X = np.array(rng.normal(size=(600, 2)), rng.choice([np.float32, np.float64]), order=order)
    X[rng.random(X.shape) < 0.1] = np.nan
    bin_mapper, bins = bin_matrix(X, 2, max_bins, n_threads=2)
    expected = naive.compute_bins(X[::10, 1].astype(float), bin_mapper.bounds[1][2, :-1])
    assert list(read_bins(bins, 1)[::10]) == list(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.filterwarnings("ignore:invalid value")  # of signalling NaNs
def test_vectorized_search_handles_every_threshold_count(dtype, order):
    rng = np.random.default_rng(0)
    # Neighbouring bit patterns differ in each byte in turn, and include both zeros and NaN.
    steps = rng.integers(-3, 4, (4, 3000)) << np.array([[0], [8], [16], [24]])
    origins = rng.choice([0, 0x3F800080, 0x7F800000, 0x80000000, 0xC0808000], 3000)
    with np.errstate(invalid="ignore"):
        values = (origins + steps.sum(axis=0)).astype(np.uint32).view(np.float32).astype(dtype)
    values = np.append(values, np.repeat(np.array([0.0, -0.0, np.inf, -np.inf], dtype), 30))
    distinct = np.unique(values[~np.isnan(values)].astype(float))
    lists = [np.sort(rng.choice(distinct, count, replace=False)) for count in range(255)]
    X = np.array(rng.choice(values, (300, len(lists))), order=order)
    X[128:] = np.nextafter(X[128:], dtype(1))  # a float64 next to a threshold is rounded to it
    bounds = [np.tile(np.append(thresholds, np.inf), (3, 1)) for thresholds in lists]
    n_bins = np.arange(len(lists)) + 2
    bin_mapper = BinMapper(create_bin_thresholds(lists), n_bins, bounds, np.zeros(255, bool))
    with create_thread_pool(1) as thread_pool:
        bins = build_binned_matrix(bin_mapper, [X], thread_pool)
    for j, thresholds in enumerate(lists):
        expected = (thresholds.searchsorted(X[:, j]) + 1) * ~np.isnan(X[:, j])
        assert np.array_equal(read_bins(bins, j), expected)


@given(st.integers(0, 10**6))
def test_sparse_bins_equal_dense_bins(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 4)) * (rng.random((300, 4)) < [0.0, 0.03, 0.08, 0.6])
    X[rng.integers(300), 1] = np.nan
    (_, dense_bins), (_, sparse_bins) = bin_matrix(X, 4, 8), bin_matrix(sparse.csr_array(X), 4, 8)
    assert sparse_bins.features["sparse"][1] and not sparse_bins.features["sparse"][3]
    for j in range(4):
        assert list(read_bins(sparse_bins, j)) == list(read_bins(dense_bins, j))


def test_packed_features_unpack_to_original_bins():
    X = np.random.default_rng(0).integers(0, [2, 3, 5, 200], (30_000, 4)).astype(float)
    X[0, 1] = np.nan
    _, bins = bin_matrix(X, 4)
    with create_thread_pool(2) as thread_pool:
        add_row_major_bins(bins, thread_pool)
    assert len(bins.byte_bin_counts) == 2
    rows = bins.row_major[: len(X) * bins.row_stride].reshape(len(X), -1)
    for j, feature in enumerate(bins.features[:3]):
        n_used_bins = feature["n_bins"] - feature["first_bin"]
        unpacked = (
            rows[:, feature["byte_index"]] // feature["bin_stride"] % n_used_bins
            + feature["first_bin"]
        )
        assert (unpacked == read_bins(bins, j)).all()


def test_quantile_bins_have_similar_row_counts():
    counts = np.bincount(bin_values(np.random.default_rng(0).lognormal(size=51_000)))[1:]
    assert len(counts) == 255 and counts.max() <= 230


@pytest.mark.parametrize(
    ("distribution", "ratios"),
    [("lognormal", (1.5, 1.2)), ("normal", (1.2, 1.2)), ("uniform", (1.5, 1.5))],
)
def test_tail_bins_shrink_geometrically(distribution, ratios):
    """Any split point in a tail has a bin threshold that selects a similar number of rows."""
    values = getattr(np.random.default_rng(0), distribution)(size=51_000)
    counts = np.bincount(bin_values(values))[1:]
    for from_end, ratio in zip((counts, counts[::-1]), ratios, strict=True):
        errors = np.log(from_end.cumsum() / np.arange(15, 1000)[:, None])
        assert np.abs(errors).min(axis=1).max() < np.log(ratio)


@pytest.mark.parametrize("name", ["Boost", "GradientBoosting", "AdaBoost"])
def test_estimator_learns_threshold_in_tail(name):
    X = np.random.default_rng(1).lognormal(size=(130_000, 2))
    y = X[:, 0] > np.exp(2.95)  # 0.16% of the rows
    model = getattr(boostwood, f"{name}Classifier")(random_state=0).fit(X[:30_000], y[:30_000])
    assert f1_score(y[30_000:], model.predict(X[30_000:])) > 0.85


@pytest.mark.parametrize(
    ("sentinel", "fraction"),
    [(-999, 0.0005), (999, 0.0005), (0, 0.0005), (0.5, 0.3), (np.inf, 0.0001)],
)
def test_sentinel_value_gets_separate_bin(sentinel, fraction):
    values = np.random.default_rng(0).normal(size=300_000)
    values[np.random.default_rng(1).random(len(values)) < fraction] = sentinel
    bin_indices = bin_values(values)
    neighbours = values[bin_indices == bin_indices[values == sentinel][0]]
    assert (neighbours != sentinel).sum() <= 8  # rows between it and the sampled values
