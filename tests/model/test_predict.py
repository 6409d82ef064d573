"""The bitvector, traversal and one-row predictors match a naive traversal of random trees."""

import weakref
from dataclasses import replace

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

from boostwood.model import bitvector_layout
from boostwood.model import predict as predict_module
from boostwood.model.links import compute_binary_probabilities, compute_softmax
from boostwood.model.predict import find_leaves, iterate_prefix_sums, predict_trees
from boostwood.model.row_traversal import bind_row_kernel, create_row_layout
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees, concatenate_trees

SPECIAL_VALUES = [0.0, np.inf, -np.inf, 0.1, np.float32(0.1), 1e300]


def create_random_tree(rng, n_splits, width, n_outputs, thresholds):
    """Return a tree in which feature 0 is categorical."""
    nodes, n_created = np.zeros(2 * n_splits + 1, NODE), 0
    nodes["feature_index"], nodes["bitset_index"] = LEAF, NO_BITSET
    for i, node in enumerate(nodes):
        if n_created < n_splits and (i == 2 * n_created or rng.random() < 0.7):
            node["feature_index"], node["left"] = rng.integers(4), 2 * n_created + 1
            node["threshold"], node["missing_left"] = rng.choice(thresholds), rng.integers(2)
            node["bitset_index"] = n_created if node["feature_index"] == 0 else NO_BITSET
            n_created += 1
    values, bitsets = (
        rng.normal(size=(len(nodes), width)),
        rng.integers(256, size=(n_created, 32), dtype="u1"),
    )
    outputs = rng.integers(n_outputs - width + 1, size=1)
    return Trees(
        nodes, values, np.array([0, len(nodes)]), outputs, bitsets, rng.normal(size=n_outputs)
    )


def create_random_case(seed, sizes, width=1, n_outputs=1, n_rows=200):
    rng = np.random.default_rng(seed)
    thresholds = np.concatenate([rng.normal(size=3000), np.repeat(SPECIAL_VALUES, 100)])
    trees = concatenate_trees(
        [create_random_tree(rng, size, width, n_outputs, thresholds) for size in sizes]
    )
    on_thresholds = [*trees.nodes["threshold"], *thresholds[::50], *[np.nan] * 20]
    X = rng.choice(on_thresholds, (n_rows, 4))
    X[:, 0] = rng.choice([*range(0, 300, 7), 254, 255, np.nan], n_rows)
    return trees, X


@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from([0, 1, 5, 15, 16, 40, 255, 256]), min_size=1, max_size=3),
    st.sampled_from([(1, 1), (1, 3), (3, 3), (9, 9), (2, 5)]),
)
def test_all_predictors_are_bit_identical(seed, sizes, shape):
    trees, X = create_random_case(seed, sizes, *shape)
    expected = naive.predict_raw(trees, X)
    for min_rows in (1, np.inf):  # Bitvectors, then traversal.
        trees.predictor_cache[predict_module._count_min_bitvector_rows] = (
            (min_rows, min_rows) if shape != (2, 5) else (np.inf,) * 2
        )
        for table in (X, np.asfortranarray(X), list(X.T), sparse.csr_array(X)):
            assert (predict_trees(trees, table) == expected).all()
    assert (predict_trees(trees, X[:9]) == expected[:9]).all()
    assert (predict_trees(trees, X[3:4]) == expected[3]).all()


@pytest.mark.parametrize("n_bins", [0, 1, 4, 5, 17, 128, 129, 255])
def test_bitvectors_route_categories_beyond_the_bitsets_last_change(n_bins):
    trees, X = create_random_case(n_bins, [30] * 4, n_rows=600)
    bits = np.unpackbits(trees.category_bitsets, axis=1, bitorder="little")
    bits[:, n_bins:] = bits[:, -1:]
    trees.category_bitsets[:] = np.packbits(bits, axis=1, bitorder="little")
    X[:, 0] = np.arange(600) % 300
    assert (predict_trees(trees, X) == naive.predict_raw(trees, X)).all()


@pytest.mark.parametrize("depth", [2, 6, 9])
@pytest.mark.parametrize("field", [None, "threshold", "missing_left", "feature_index"])
def test_bitvectors_detect_symmetric_trees(depth, field):
    trees, X = create_random_case(depth, [2**depth - 1] * 3, n_rows=130)
    nodes, indices = trees.nodes.reshape(3, -1), np.arange(2**depth - 1)
    for tree in nodes:
        tree[indices] = tree[tree["left"] > 0][np.log2(indices + 1).astype(int)]
        tree["left"][indices] = 2 * indices + 1
        tree[["feature_index", "left", "bitset_index"]][len(indices) :] = LEAF, 0, NO_BITSET
    nodes[["feature_index", "bitset_index"]][0, len(indices) // 2 : len(indices)] = 1, NO_BITSET
    if field:
        nodes[field][0, len(indices) - 1] = 2 if nodes[field][0, len(indices) - 1] != 2 else 0
        nodes["missing_left"][0, len(indices) - 2] &= field != "missing_left"
    trees.predictor_cache[predict_module._count_min_bitvector_rows] = 1, 1
    assert (predict_trees(trees, X) == naive.predict_raw(trees, X)).all()
    layout = trees.predictor_cache[bitvector_layout.create_bitvector_layout]
    assert layout.is_symmetric.tolist() == [field is None, True, True]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", [[0], [1, 40, 0, 255, 7], [5] * 300])
def test_row_traversal_matches_naive_for_any_row_layout(sizes, dtype):
    trees, X = create_random_case(1, sizes, n_rows=40)
    trees = replace(trees, category_bitsets=trees.category_bitsets[:0])
    trees.nodes["bitset_index"] = NO_BITSET
    trees.nodes["feature_index"] *= np.where(trees.nodes["left"] > 0, 7, 1)
    trees.nodes["count"] = np.concatenate(
        [4.0 ** -np.log2(np.arange(2 * n + 1) + 1) * 1e6 for n in sizes]
    )
    with np.errstate(over="ignore"):
        X = np.repeat(X, 7, axis=1).astype(dtype)
    X[::2] = np.nan_to_num(X[::2], posinf=9, neginf=-9)  # These rows take the faster steps.
    expected = naive.predict_raw(trees, X.astype(np.float64))
    trees.predictor_cache[predict_module._reads_few_features] = True
    assert (predict_trees(trees, X) == expected).all()
    score_row = bind_row_kernel(create_row_layout(trees), X.dtype)
    for table in (X, np.asfortranarray(X)):
        assert [score_row(table[i : i + 1]) for i in range(len(X))] == expected[:, 0].tolist()


def test_bitvectors_handle_more_than_255_thresholds():
    trees, X = create_random_case(0, [200] * 12, n_rows=600)
    assert len(np.unique(trees.nodes["threshold"][trees.nodes["feature_index"] == 1])) > 300
    assert (predict_trees(trees, X) == naive.predict_raw(trees, X)).all()


@given(st.integers(0, 10**6), st.integers(1, 300))
def test_bitvectors_distinguish_values_beyond_float32_precision(seed, n_thresholds):
    rng = np.random.default_rng(seed)
    thresholds = rng.choice([1.7e9, -1.0, 0.0]) + rng.normal(size=n_thresholds) * 1e-6
    trees = concatenate_trees([create_random_tree(rng, 60, 1, 1, thresholds) for _ in range(3)])
    X = np.nextafter(rng.choice(thresholds, (260, 4)), rng.choice([-np.inf, 0, np.inf], (260, 4)))
    X[:128] = rng.normal(size=(128, 4))
    assert (predict_trees(trees, X) == naive.predict_raw(trees, X)).all()


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 3, 130]),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.booleans(),
)
def test_bitvectors_switch_to_traversal_at_any_depth(
    seed, step_cost, width, has_categories, has_missing
):
    trees, X = create_random_case(seed, [0, 2, 30, 100, 900], width, width, n_rows=70)
    if not has_categories:
        trees.nodes["bitset_index"] = NO_BITSET
    if not has_missing:
        X[np.isnan(X)] = 0.1
    trees.predictor_cache[predict_module._count_min_bitvector_rows] = 1, 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bitvector_layout, "STEP_COST", step_cost)
        patch.setattr(bitvector_layout, "CATEGORICAL_STEP_COST", step_cost)
        assert (predict_trees(trees, X) == naive.predict_raw(trees, X)).all()
    assert (
        step_cost > 3
        or trees.predictor_cache[bitvector_layout.create_bitvector_layout].n_steps[-1] > 0
    )


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("end_cost", [-9, 0.2])  # With -9, even the sparsest trees get a fringe.
def test_bitvectors_test_the_fringe_of_any_tree(end_cost, has_missing, monkeypatch):
    monkeypatch.setattr(bitvector_layout, "END_COST", end_cost)
    trees, X = create_random_case(3, [0, 1, 2, 3, 7, 63, 64, 300, 4095], n_rows=520)
    if not has_missing:
        X[np.isnan(X)] = 0.1
    trees.predictor_cache[predict_module._count_min_bitvector_rows] = 1, 1
    assert (predict_trees(trees, X) == naive.predict_raw(trees, X)).all()
    first_subtree = trees.predictor_cache[bitvector_layout.create_bitvector_layout].first_subtree
    assert np.count_nonzero(np.diff(first_subtree)) >= (6 if end_cost < 0 else 1)


def test_reused_bitvector_state_releases_the_table_and_takes_any_row_count():
    trees, X = create_random_case(4, [30] * 3, n_rows=1100)
    expected, table = naive.predict_raw(trees, X), X.copy()
    reference = weakref.ref(table)
    assert (predict_trees(trees, table) == expected).all()
    del table
    assert reference() is None
    assert (predict_trees(trees, X[500:]) == expected[500:]).all()


def test_select_trees_accepts_any_order():
    trees, X = create_random_case(5, [3, 0, 9, 4], n_outputs=2)
    expected = replace(
        concatenate_trees([trees[i : i + 1] for i in (2, 0, 2)]), init_score=trees.init_score
    )
    assert (
        predict_trees(trees.select_trees(np.array([2, 0, 2])), X) == naive.predict_raw(expected, X)
    ).all()


def test_float32_rows_are_compared_exactly():
    trees, X = create_random_case(1, [30] * 5, n_rows=200)
    X = np.clip(X, -1e30, 1e30).astype(np.float32)
    assert (predict_trees(trees, X) == naive.predict_raw(trees, X.astype(float))).all()


@pytest.mark.parametrize("size", [20, 300, 4095, 4096])
def test_prediction_is_independent_of_threads_and_blocks(size, many_cores):
    trees, X = create_random_case(2, [size] * (30 if size < 1000 else 2), n_rows=101)
    assert (
        predict_trees(trees, np.tile(X, (700, 1)), 3)
        == np.tile(naive.predict_raw(trees, X), (700, 1))
    ).all()


@pytest.mark.parametrize(
    ("link", "n_outputs"), [(compute_binary_probabilities, 1), (compute_softmax, 3)]
)
def test_probabilities_are_independent_of_threads(link, n_outputs, many_cores):
    scores = np.random.default_rng(0).normal(size=(100_001, n_outputs))
    assert np.array_equal(link(scores, 0.5, 3), link(scores, 0.5, 1))


@pytest.mark.parametrize("n_rows", [1, 15, 16, 100])
def test_probabilities_match_scipy_for_any_batch(n_rows):
    scores = np.random.default_rng(0).normal(size=(n_rows, 3)) * [1, 30, 1000]
    scores[1:4, 0] = [np.nan, -np.inf, 0.0][: n_rows - 1]
    expected = special.softmax(0.5 * scores, axis=1)
    assert compute_softmax(scores, 0.5) == pytest.approx(
        expected, rel=1e-13, abs=1e-300, nan_ok=True
    )
    assert (compute_softmax(scores, 0.5)[:1] == compute_softmax(scores[:1], 0.5)).all()
    for column in np.hsplit(scores, 3):
        probabilities, expected_positive = (
            compute_binary_probabilities(column, 2),
            special.expit(2 * column[:, 0]),
        )
        assert probabilities[:, 1] == pytest.approx(
            expected_positive, rel=1e-13, abs=1e-300, nan_ok=True
        )
        assert np.array_equal(probabilities[:, 0], 1 - probabilities[:, 1], equal_nan=True)
        assert (probabilities[:1] == compute_binary_probabilities(column[:1], 2)).all()


def test_extreme_raw_score_gives_zero_probability():
    assert compute_binary_probabilities(np.array([[-800.0], [np.inf]]), 1).tolist() == [
        [1, 0],
        [0, 1],
    ]
    assert compute_softmax(np.array([[-np.inf, 3, -800]]), 1).tolist() == [[0, 1, 0]]


def test_binary_probabilities_allocate_row_per_raw_score():
    assert compute_binary_probabilities(np.zeros((20, 3)), 1).tolist() == [[0.5, 0.5]] * 60


def test_prefix_sums_and_leaves_match_naive_traversal():
    trees, X = create_random_case(3, [6] * 4, n_outputs=2)
    for end, sums in zip([1, 4], iterate_prefix_sums(trees, X, [1, 4]), strict=True):
        assert (sums == naive.predict_raw(trees[:end], X)).all()
    leaves = [[naive.find_path(trees, tree, row)[-1] for tree in range(4)] for row in X]
    assert (find_leaves(trees, X) + trees.roots[:-1] == leaves).all()


@pytest.mark.parametrize("n_rows", [1, 200])
def test_predict_rejects_table_with_too_few_features(n_rows):
    trees, X = create_random_case(4, [40])
    with pytest.raises(ValueError, match="more than the 2 columns"):
        predict_trees(trees, X[:n_rows, :2])
