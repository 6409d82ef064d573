"""Text features: linear scores, principal components and the length of a column's strings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from boostwood.data.series import RawColumn
from boostwood.data.text_columns import TextColumn, read_text_column
from boostwood.data.types import Array
from boostwood.features.text_ngrams import MAX_CHARACTERS, MAX_VOCABULARY, Vocabulary, hash_ngrams
from boostwood.features.text_ridge import (
    N_TEXT_FOLDS,
    NgramMatrix,
    compute_inverse_norms,
    fit_ridge,
    pad_lanes,
    sum_weights,
)
from boostwood.parallel.blas import limit_blas_threads
from boostwood.parallel.mapping import map_items

MIN_NGRAM_ROWS = 5  # A rarer n-gram could identify a person, so the model stores nothing about it.
MIN_GROUPS = 30  # With fewer, groups are sites or periods, and not persons.
VOCABULARY_SIZE, VOCABULARY_CHARACTERS = 24_000, 1_500_000
CHARACTER_NGRAM_SCALE = 0.4  # relative to words, which are fewer
N_COMPONENTS, COMPONENT_NGRAMS, COMPONENT_CHARACTERS = 4, 2048, 200_000
SCREENING_STRINGS, SCREENING_CHARACTERS, MIN_Z_SCORE = 4000, 200_000, 3.0


@dataclass(frozen=True, eq=False)
class TextFeatures:
    """An `Extractor`. Feature `i` is the sum of `weights[i]` over a string's distinct n-grams,
    divided by a norm from the sum of their `scales`. The last feature is the string's length.

    The first `n_scores` features predict the targets, and the others are principal components.
    """

    column: int
    n_scores: int
    hashes: Array  # uint32
    scales: Array  # float16
    weights: Array  # float16, by [feature, n-gram]

    def __len__(self) -> int:
        return len(self.weights) + 1

    def get_feature_names(self, label: str) -> list[str]:
        names = [f"text score {i + 1}" for i in range(self.n_scores)]
        names += [f"text component {i + 1}" for i in range(len(self.weights) - self.n_scores)]
        return [f"{name} of {label}" for name in (*names, "length")]

    @cached_property
    def _tables(self) -> tuple[Vocabulary, Array]:
        return Vocabulary(self.hashes), pad_lanes(np.vstack([self.weights, self.scales]))

    def extract_features(self, raw: RawColumn) -> Array:
        (vocabulary, weights), text = self._tables, read_text_column(raw)
        sums = sum_weights(vocabulary.find_indices(text.strings), weights).T[: len(self)]
        return _expand_features(sums[:-1] * compute_inverse_norms(sums[-1]), text)

    def is_valid(self) -> bool:
        arrays = [(self.hashes, "<u4", 1), (self.scales, "<f2", 1), (self.weights, "<f2", 2)]
        return (
            all(isinstance(x, np.ndarray) and (x.dtype.str, x.ndim) == (t, n) for x, t, n in arrays)
            and 0 < len(self.hashes) == len(self.scales) == self.weights.shape[1] <= MAX_VOCABULARY
            and type(self.n_scores) is int
            and 0 <= self.n_scores <= len(self.weights)
            and bool(np.isfinite(self.weights).all())
            and bool(((self.scales >= 0) & (self.scales < np.inf)).all())
        )


def _expand_features(string_features: Array, text: TextColumn) -> Array:
    """Append the lengths to features by [feature, string], and return them by [feature, row]."""
    table = np.full((len(string_features) + 1, len(text.strings) + 1), np.nan, np.float32)
    table[:-1, :-1], table[-1, :-1] = string_features, [*map(len, text.strings)]
    return table.take(text.codes, axis=1)


def fit_text_features(
    column: int,
    text: TextColumn,
    targets: Array,
    weight: Array | None,
    group: Array | None,
    folds: Array,
    n_threads: int,
) -> tuple[TextFeatures, Array] | None:
    """Return the extractor and its features of the training rows, whose scores are out of fold.

    `targets` has the shape (n_targets, n_rows), and `folds` are below N_TEXT_FOLDS. Return None if
    no n-gram is frequent enough.
    """
    rows = np.flatnonzero(text.codes >= 0)
    codes, sources = text.codes[rows], rows
    if group is not None and len(np.unique(group[rows])) >= MIN_GROUPS:
        sources = group[rows]
    elif text.is_free_text:  # Its equal strings are copies.
        sources = codes
    sample = _sample_rows(text, codes, VOCABULARY_CHARACTERS)
    if text.is_free_text:
        sample = sample[np.unique(codes[sample], return_index=True)[1]]
    hashes, scales = _build_vocabulary([text.strings[i] for i in codes[sample]], sources[sample])
    if not len(hashes):
        return None
    matrix = NgramMatrix(Vocabulary(hashes).find_indices(text.strings), scales)
    weight = np.ones(len(rows)) if weight is None else weight[rows] / weight[rows].mean()
    fits = map_items(
        lambda target, _: fit_ridge(matrix, codes, target[rows], weight, folds[rows]),
        list(targets),
        min(n_threads, len(targets)),
    )
    components = _fit_components(matrix, codes[_sample_rows(text, codes, COMPONENT_CHARACTERS)])
    weights = np.array([*(fit.weights for fit in fits), *components], np.float16)
    features = _expand_features(matrix.compute_scores(pad_lanes(weights)).T[: len(weights)], text)
    features[: len(fits), rows] = [fit.out_of_fold_scores for fit in fits]
    return TextFeatures(column, len(fits), hashes, scales, weights), features


def predicts_new_strings(text: TextColumn, targets: Array) -> bool:
    """Return whether a model of some distinct strings predicts the mean targets of the others.

    If not, the strings are identifiers or arbitrary labels, which a categorical split already fits.
    """
    sample = _sample_rows(text, np.arange(len(text.strings)), SCREENING_CHARACTERS)
    sample = sample[:SCREENING_STRINGS]
    strings, counts = [text.strings[index] for index in sample], text.row_counts[sample]
    codes, weight = np.arange(len(sample)), 4 * counts / (counts + 3)  # A mean has less noise.
    hashes, scales = _build_vocabulary(strings, codes)
    if not len(hashes):
        return False
    matrix = NgramMatrix(Vocabulary(hashes).find_indices(strings), scales)
    for target in targets:
        means = np.bincount(text.codes + 1, target)[sample + 1] / counts
        scores = fit_ridge(matrix, codes, means, weight, codes % N_TEXT_FOLDS).out_of_fold_scores
        x, y = (np.sqrt(weight) * (v - np.average(v, weights=weight)) for v in (scores, means))
        if (x * y).mean() * np.sqrt(len(codes)) > MIN_Z_SCORE * x.std() * y.std():
            return True
    return False


def _sample_rows(text: TextColumn, codes: Array, n_characters: int) -> Array:
    """Return random indices into `codes`, whose strings have at most `n_characters` in total."""
    order = np.random.default_rng(0).permutation(len(codes))
    total_lengths = np.minimum(text.lengths, MAX_CHARACTERS)[codes[order]].cumsum()
    return order[: total_lengths.searchsorted(n_characters, "right")]


def _build_vocabulary(strings: list[str], sources: Array) -> tuple[Array, Array]:
    """Return the hashes and scales of the n-grams in at least MIN_NGRAM_ROWS distinct `sources`,
    by descending frequency. The scales of a string sum to 1 on average."""
    entries, offsets = hash_ngrams(strings)
    pairs = np.repeat(sources.astype(np.uint64), np.diff(offsets))
    pairs |= entries.astype(np.uint64) << 32
    pairs.sort()
    entries = (pairs[_find_run_starts(pairs)] >> 32).astype(np.uint32)
    starts = _find_run_starts(entries)
    counts = np.diff(starts, append=len(entries))
    selected = np.flatnonzero(counts >= MIN_NGRAM_ROWS)
    selected = selected[np.argsort(-counts[selected], kind="stable")[:VOCABULARY_SIZE]]
    hashes, frequencies = entries[starts[selected]], counts[selected] / len(np.unique(sources))
    scales = (1 - np.log(frequencies)) ** 1.5 * np.where(hashes & 1, CHARACTER_NGRAM_SCALE, 1)
    return hashes, (scales / (scales * frequencies).sum()).astype(np.float16)


def _find_run_starts(sorted_values: Array) -> Array:
    is_start = np.ones(len(sorted_values), bool)
    is_start[1:] = sorted_values[1:] != sorted_values[:-1]
    return np.flatnonzero(is_start)


def _fit_components(matrix: NgramMatrix, codes: Array) -> Array:
    """Return the weights of the leading singular vectors of the strings `codes`, by [component,
    n-gram]. Only the most frequent n-grams have one."""
    (entries, offsets), n_ngrams = matrix.rows, len(matrix.scales)
    codes, counts = np.unique(codes, return_counts=True)
    indices = np.concatenate([entries[offsets[code] : offsets[code + 1]] for code in codes])
    sizes, roots = np.diff(offsets)[codes], np.sqrt(matrix.scales)
    values = roots[indices] * np.repeat(matrix.inverse_norms[codes] * np.sqrt(counts), sizes)
    vectors = sparse.csr_array(
        (values, indices, np.append(0, sizes.cumsum())), (len(codes), n_ngrams)
    )[:, :COMPONENT_NGRAMS]
    with limit_blas_threads():
        components = randomized_svd(vectors, N_COMPONENTS, n_iter=2, random_state=0)[2]
    return np.asarray(np.pad(components, [(0, 0), (0, n_ngrams - vectors.shape[1])]) * roots)
