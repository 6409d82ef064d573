"""The growth of isolation trees, against a recursive check of every node."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from boostwood.ensemble.isolation import draw_tree_columns, draw_tree_rows, fit_isolation_trees
from boostwood.ensemble.resampling import Sampler
from boostwood.model.trees import LEAF, NO_BITSET

N_CATEGORIES = np.array([0, 0, 0, 0, 300, 3] + [0] * 14)


def create_features(n_rows=150):
    """Return numbers, missing values, infinities, categories, and mostly constant columns."""
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((n_rows, len(N_CATEGORIES))) < 0.01)
    X[:, 0], X[:, 1] = rng.normal(size=n_rows), rng.choice([np.nan, 1.0, 2.0], n_rows)
    X[:, 2], X[:, 3] = rng.choice([-np.inf, 0, np.inf], n_rows, p=[0.02, 0.96, 0.02]), 7
    X[:, 4], X[:, 5] = rng.integers(300, size=n_rows), rng.choice([np.nan, 0, 1, 2], n_rows)
    X[1:9, 4], X[n_rows // 2 :, :6] = np.nan, X[0, :6]
    return X


def compute_average_path_length(n_rows):
    if n_rows <= 2:
        return n_rows - 1.0
    return 2 * (np.log(n_rows - 1) + np.euler_gamma) - 2 * (n_rows - 1) / n_rows


def check_subtree(tree, index, rows, columns, depth):
    """Assert that a node of a tree on 64 draws is valid. Return the path lengths of its rows."""
    node, bins = tree.nodes[index], np.nan_to_num(rows + 1)
    varying = [j for j in columns if len(np.unique(rows[:, j])) > 1]
    assert node["count"] == node["weight"] == len(rows) > 0
    if (j := node["feature_index"]) == LEAF:
        assert depth == 6 or not varying
        length = (depth + compute_average_path_length(len(rows))) / compute_average_path_length(64)
        lengths = np.full(len(rows), length)
    else:
        assert depth < 6 and j in varying
        assert (node["bitset_index"] != NO_BITSET) == (j == 5)
        assert not (j == 4 and node["missing_left"])
        if j == 5:
            bits = np.unpackbits(tree.category_bitsets[node["bitset_index"]], bitorder="little")
            goes_left = bits[bins[:, j].astype(int)] == 1
            assert (np.delete(bits, bins[:, j].astype(int)) == (goes_left.mean() < 0.5)).all()
            assert bits[0] == node["missing_left"]
        else:
            x = rows[:, j]
            goes_left = np.where(np.isnan(x), node["missing_left"], x <= node["threshold"])
        left = check_subtree(tree, node["left"], rows[goes_left], columns, depth + 1)
        right = check_subtree(tree, node["left"] + 1, rows[~goes_left], columns, depth + 1)
        lengths = np.concatenate([left, right])
        squares = [len(part) * part.var() for part in (lengths, left, right)]
        assert node["gain"] == pytest.approx(squares[0] - squares[1] - squares[2], abs=1e-9)
    assert tree.values[index, 0] == pytest.approx(lengths.mean())
    return lengths


@pytest.mark.parametrize(("replace_rows", "n_columns"), [(False, 20), (True, 9)])
def test_every_node_is_valid_for_dense_and_sparse_input(replace_rows, n_columns):
    X, seeds = create_features(), np.arange(20)
    sampler = Sampler(len(X), 64, None, replace_rows, 20, n_columns)
    trees = fit_isolation_trees(X, N_CATEGORIES, sampler, seeds, 1)
    draws = zip(draw_tree_rows(sampler, seeds), draw_tree_columns(sampler, seeds), strict=True)
    for index, (rows, columns) in enumerate(draws):
        check_subtree(trees[index : index + 1], 0, X[np.unique(rows)], columns, 0)
    for features in (sparse.csr_array(X), list(X.T.copy())):
        actual = fit_isolation_trees(features, N_CATEGORIES, sampler, seeds, 1)
        assert_array_equal(actual.nodes, trees.nodes)


def test_features_and_thresholds_are_uniform():
    X = np.zeros((3, 40))
    X[:, [3, 17, 30]] = [[2], [2.1], [6]]
    sampler = Sampler(3, 3, None, False, 40, 40)
    trees = fit_isolation_trees(X, np.zeros(40, np.int64), sampler, np.arange(3000), 1)
    roots = trees.nodes[trees.roots[:-1]]
    assert stats.chisquare(np.bincount(roots["feature_index"])[[3, 17, 30]]).pvalue > 0.001
    assert stats.kstest(roots["threshold"], stats.uniform(2, 4).cdf).pvalue > 0.001


@pytest.mark.parametrize("replace_rows", [False, True])
def test_rows_are_drawn_uniformly(replace_rows):
    rows = draw_tree_rows(Sampler(10, 6, None, replace_rows), np.arange(2000))
    assert_allclose(np.bincount(rows.ravel()), np.full(10, 1200), rtol=0.1)
    assert np.diff(np.sort(rows)).all() != replace_rows


@pytest.mark.parametrize("replace_rows", [False, True])
def test_weighted_rows_are_drawn_as_by_numpy(replace_rows):
    weights = np.array([0, 1e30 ** (not replace_rows), 1, 0, 2, 4, 8, 0])
    sampler, seeds = Sampler(8, 3, weights, replace_rows), np.arange(2000)
    rows = draw_tree_rows(sampler, seeds)
    expected = np.ravel([rows for _, rows in sampler.iterate_indices(seeds)])
    assert_allclose(np.bincount(rows.ravel()), np.bincount(expected), rtol=0.2)
    assert_array_equal(draw_tree_rows(sampler, seeds[5:]), rows[5:])
