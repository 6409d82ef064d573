"""The n-gram kernels and the cross-fitted solver equal slow, obvious versions."""

import re
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from boostwood.features import text_ridge
from boostwood.features.text_ngrams import MAX_CHARACTERS, NgramRows, Vocabulary, hash_ngrams
from boostwood.features.text_ridge import N_TEXT_FOLDS, NORM_OFFSET, NgramMatrix, fit_ridge

WORD = "[a-z0-9\u00c0-\u1fff]+"


def list_ngrams(string):
    """Return the n-grams in the order of the kernel, each with whether it is a character n-gram."""
    text = unicodedata.normalize("NFKC", string[:MAX_CHARACTERS]).casefold()[:MAX_CHARACTERS]
    ngrams = []
    for previous, token in pairwise([None, *re.findall(f"{WORD}|[^\x00- ]", text)]):
        padded = f" {token} " if re.fullmatch(WORD, token) else ""
        for stop in range(3, len(padded) + 1):
            ngrams += [(padded[stop - n : stop], 1) for n in (3, 4) if n <= stop]
        ngrams += [(token, 0), ((previous, token), 0)]
    return ngrams


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.text() | st.text("abA é,很好😀\n"), max_size=4))
@example(["a b", "", "\ud800", "a" * 5000, "\ufdfa" * 300, "a,a,a"])
def test_hashes_correspond_one_to_one_to_naive_ngrams(strings):
    hashes, offsets = hash_ngrams(strings)
    expected = [list_ngrams(string) for string in strings]
    assert np.diff(offsets).tolist() == [*map(len, expected)]
    ngrams = [ngram for row in expected for ngram in row]
    assert (hashes & 1).tolist() == [is_character for _, is_character in ngrams]
    assert len(set(zip(ngrams, hashes, strict=True))) == len(set(ngrams)) == len(set(hashes))


def test_find_indices_returns_distinct_known_ngrams_across_batches():
    strings = [f"item {i % 70} item {i}" for i in range(1100)]
    hashes = np.unique(hash_ngrams(strings[:50]).entries)[::2]
    indices, offsets = Vocabulary(hashes).find_indices(strings)
    index_by_hash = {value: index for index, value in enumerate(hashes)}
    for row, string in enumerate(strings):
        ngrams = dict.fromkeys(hash_ngrams([string]).entries)
        expected = [index_by_hash[x] for x in ngrams if x in index_by_hash]
        assert indices[offsets[row] : offsets[row + 1]].tolist() == expected


def create_problem(is_binary):
    rng = np.random.default_rng(0)
    indicators, scales = rng.random((40, 12)) < 0.3, rng.uniform(0.1, 0.5, 12)
    offsets = np.append(0, indicators.sum(axis=1).cumsum())
    matrix = NgramMatrix(NgramRows(indicators.nonzero()[1].astype(np.uint16), offsets), scales)
    codes = rng.integers(40, size=120)
    design = (indicators * np.sqrt(scales / (indicators @ scales + NORM_OFFSET)[:, None]))[codes]
    target = design @ rng.normal(size=12) + 0.3 * rng.normal(size=120)
    target = (target > np.median(target)) * 1.0 if is_binary else target
    return matrix, design, codes, target, rng.uniform(0.5, 2, 120), np.arange(120) % N_TEXT_FOLDS


@pytest.mark.parametrize("is_binary", [False, True])
def test_fit_ridge_matches_separate_fit_of_each_fold(is_binary, monkeypatch):
    monkeypatch.setattr(text_ridge, "PENALTIES", (1.0,))
    monkeypatch.setattr(text_ridge, "EPOCHS_PER_PENALTY", 300)
    matrix, design, codes, target, weight, folds = create_problem(is_binary)
    y = (target - target.mean()) / target.std()

    def compute_relevance(rows):
        is_present, row_weights = design[rows] > 0, weight[rows]
        rates = [np.average(is_present, 0, row_weights * (target[rows] == x)) for x in (0, 1)]
        negative, positive = np.array(rates) * row_weights.sum() + text_ridge.PRIOR_ROWS
        squares = np.log(positive / negative) ** 2
        return 0.5 + 0.5 * squares / np.average(
            squares, 0, row_weights @ is_present * matrix.scales
        )

    def fit_rows(rows):
        penalties = 1 / compute_relevance(rows) if is_binary else np.ones(12)

        def compute_loss(coefficients):
            errors = (
                y[rows] - np.average(y[rows], weights=weight[rows]) - design[rows] @ coefficients
            )
            errors = np.maximum(errors * np.sign(y[rows]), 0) if is_binary else errors
            return weight[rows] @ errors**2 + penalties @ coefficients**2

        return minimize(compute_loss, np.zeros(12)).x

    actual = fit_ridge(matrix, codes, target, weight, folds)
    assert_allclose(actual.weights, fit_rows(folds >= 0) * np.sqrt(matrix.scales), atol=1e-3)
    for fold in range(N_TEXT_FOLDS):
        expected = design[folds == fold] @ fit_rows(folds != fold)
        assert_allclose(actual.out_of_fold_scores[folds == fold], expected, atol=1e-3)


@pytest.mark.parametrize("is_binary", [False, True])
def test_out_of_fold_scores_are_independent_of_fold_targets(is_binary, monkeypatch):
    monkeypatch.setattr(text_ridge, "PENALTIES", (1.0,))
    monkeypatch.setattr(text_ridge, "EPOCHS_PER_PENALTY", 300)
    matrix, _, codes, target, weight, folds = create_problem(is_binary)
    changed = target.copy()
    changed[folds == 0] = target[folds == 0][::-1]
    before, after = (fit_ridge(matrix, codes, y, weight, folds)[1] for y in (target, changed))
    assert_allclose(before[folds == 0], after[folds == 0], atol=1e-5)
    assert not np.allclose(before, after, atol=1e-2)
