"""The SHAP kernel matches the definition of Shapley values on random trees."""

from itertools import combinations
from math import comb

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from boostwood.explain.shapley import compute_expected_value, compute_shap_values
from boostwood.model.predict import predict_trees
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees, concatenate_trees


def create_random_tree(rng, n_splits, n_features, width, n_outputs, is_chain=False):
    """Return a tree in which feature 0 is categorical, and some leaves have no cover."""
    nodes, leaves = np.zeros(2 * n_splits + 1, NODE), [0]
    nodes["feature_index"], nodes["bitset_index"] = LEAF, NO_BITSET
    parents = []
    for k in range(n_splits):
        selected = len(leaves) - 1 if is_chain else rng.integers(min(len(leaves), 2))
        parents.append(leaves[selected])
        leaves = [*leaves[selected + 1 :], 2 * k + 1, 2 * k + 2]
        node = nodes[parents[-1]]
        node["feature_index"], node["left"] = rng.integers(n_features), 2 * k + 1
        node["threshold"], node["missing_left"] = rng.integers(4), rng.integers(2)
        node["bitset_index"] = k if node["feature_index"] == 0 else NO_BITSET
    nodes["weight"] = rng.choice([0, 1e-9, 1, 2, 5, 40], len(nodes))
    for k, parent in reversed(list(enumerate(parents))):
        nodes["weight"][parent] = nodes["weight"][2 * k + 1 : 2 * k + 3].sum()
    return Trees(
        nodes=nodes,
        values=rng.normal(size=(len(nodes), width)),
        roots=np.array([0, len(nodes)]),
        outputs=rng.integers(n_outputs - width + 1, size=1),
        category_bitsets=rng.integers(256, size=(n_splits, 32), dtype=np.uint8),
        init_score=rng.normal(size=n_outputs),
    )


def create_random_rows(rng, n_rows, n_features):
    return rng.choice([0, 1, 2, 3, 9, np.nan], (n_rows, n_features))


def evaluate_split(trees, node, x):
    if node["bitset_index"] == NO_BITSET:
        return np.where(np.isnan(x), node["missing_left"], x <= node["threshold"])
    bits = np.unpackbits(trees.category_bitsets[node["bitset_index"]], bitorder="little")
    return bits[np.nan_to_num(x + 1).astype(int)]


def compute_coalition_value(trees, X, known):
    """Return the expected output by [row, output], given the features in `known`."""
    left_children = trees.find_left_children()

    def compute_mean(index):
        node, left = trees.nodes[index], left_children[index]
        if node["feature_index"] == LEAF:
            return trees.values[index]
        if node["feature_index"] in known:
            fraction = evaluate_split(trees, node, X[:, [node["feature_index"]]]).astype(float)
        else:
            fraction = trees.nodes["weight"][left] / node["weight"] if node["weight"] else 0.5
        return fraction * compute_mean(left) + (1 - fraction) * compute_mean(left + 1)

    sums = np.tile(trees.init_score, (len(X), 1))
    for root, first in zip(trees.roots, trees.outputs, strict=False):
        sums[:, first : first + trees.values.shape[1]] += compute_mean(root)
    return sums


def compute_brute_force_shap(trees, X):
    n = X.shape[1]
    subsets = [frozenset(s) for size in range(n + 1) for s in combinations(range(n), size)]
    v = {s: compute_coalition_value(trees, X, s) for s in subsets}
    values, interactions = (
        np.zeros((len(X), n, len(trees.init_score))),
        np.zeros((len(X), n, n, len(trees.init_score))),
    )
    for s in subsets:
        for i in set(range(n)) - s:
            values[:, i] += (v[s | {i}] - v[s]) / (n * comb(n - 1, len(s)))
            for j in set(range(n)) - s - {i}:
                interaction = v[s | {i, j}] - v[s | {i}] - v[s | {j}] + v[s]
                interactions[:, i, j] += interaction / (2 * (n - 1) * comb(n - 2, len(s)))
    interactions[:, range(n), range(n)] = values - interactions.sum(axis=2)
    return v[frozenset()][0], values, interactions


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.integers(0, 16), min_size=1, max_size=3),
    n_features=st.integers(1, 6),
    width=st.integers(1, 3),
    is_chain=st.booleans(),
)
def test_values_and_interactions_match_brute_force(seed, sizes, n_features, width, is_chain):
    rng = np.random.default_rng(seed)
    trees = concatenate_trees(
        [create_random_tree(rng, size, n_features, width, 3, is_chain) for size in sizes]
    )
    X = create_random_rows(rng, 37, n_features)
    expected, values, interactions = compute_brute_force_shap(trees, X)
    np.testing.assert_allclose(compute_expected_value(trees, "weight"), expected, atol=1e-11)
    np.testing.assert_allclose(compute_shap_values(trees, X, "weight"), values, atol=1e-11)
    np.testing.assert_allclose(
        compute_shap_values(trees, X, "weight", True), interactions, atol=1e-11
    )


def test_deep_tree_with_few_features_matches_brute_force():
    rng = np.random.default_rng(0)
    trees, X = create_random_tree(rng, 200, 5, 1, 1, is_chain=True), create_random_rows(rng, 20, 5)
    _, values, interactions = compute_brute_force_shap(trees, X)
    np.testing.assert_allclose(compute_shap_values(trees, X, "weight"), values, atol=1e-11)
    np.testing.assert_allclose(
        compute_shap_values(trees, X, "weight", True), interactions, atol=1e-11
    )


def test_deep_tree_with_many_features_sums_to_prediction():
    rng = np.random.default_rng(0)
    trees, X = (
        create_random_tree(rng, 300, 150, 1, 1, is_chain=True),
        create_random_rows(rng, 40, 150),
    )
    X[:20] = 9  # These rows go right at nearly every split.
    sums = compute_expected_value(trees, "weight") + compute_shap_values(trees, X, "weight").sum(
        axis=1
    )
    np.testing.assert_allclose(sums, predict_trees(trees, X), atol=1e-11)
