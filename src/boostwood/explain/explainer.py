"""SHAP values of a `Model`, attributed to the input columns."""

import numpy as np
from scipy import sparse

from boostwood.data.columns import Column
from boostwood.data.encoded import count_features, count_rows, take_rows
from boostwood.data.recoding import recode_features
from boostwood.data.schema import Schema
from boostwood.data.types import Array, Encoded
from boostwood.explain.attribution import Attribution, get_source_attributor
from boostwood.explain.explanation import Explanation
from boostwood.explain.shapley import compute_expected_value, compute_shap_values
from boostwood.explain.splits import Cover
from boostwood.model.model import Model

BATCH_CELLS = 1 << 23  # Limits the SHAP values in memory that still include derived features.
TEXT_CATEGORY = "(text)"


def explain_model(
    model: Model, encoded: Encoded, interactions: bool = False, n_jobs: int | None = None
) -> Explanation:
    """Return the SHAP values of the raw scores of an additive `model`, for encoded rows."""
    terms = model.split_into_terms()
    tables = (recode_features(encoded, model.schema, term.schema) for term in terms)
    values = _explain_term(terms[0], next(tables), interactions, n_jobs)
    for term, table in zip(terms[1:], tables, strict=True):
        values += _explain_term(term, table, interactions, n_jobs)
    means = [compute_expected_value(t.get_trees(), _get_cover(t), _find_players(t)) for t in terms]
    expected = np.sum(means, axis=0)
    base_values = np.tile(expected, (len(values), 1))
    if model.sorts_outputs:
        order = np.argsort(model.compute_raw_scores(encoded, n_jobs))
        base_values = expected[order]
        values = np.take_along_axis(values, np.expand_dims(order, (1, 2)[: 1 + interactions]), -1)
    axes = ["row", "column", *["partner"] * interactions, "output"]
    (data, columns), labels = _describe_input(encoded, model.schema), model.schema.labels
    explanation = Explanation(values, base_values, data, labels, model.output_names, columns, axes)
    return explanation[..., 0] if len(expected) == 1 and not model.sorts_outputs else explanation


def _describe_input(encoded: Encoded, schema: Schema) -> tuple[Array, tuple[Column, ...]]:
    """Return the encoded input columns, and their types. A string that only an extractor reads gets
    the additional category TEXT_CATEGORY, so that it is not shown as a missing value."""
    matrix, columns = _convert_to_matrix(encoded), list(schema.columns)
    for j in {extractor.column for extractor in schema.extractors}:
        is_present = ~np.isnan(matrix[:, np.flatnonzero(schema.source_columns == j)[-1]])
        indices, categories = columns[j].find_indices(matrix[:, j]), columns[j].levels
        matrix[:, j] = np.where(
            (indices >= 0) | is_present, indices % (len(categories) + 1), np.nan
        )
        columns[j] = Column("category", (*categories, TEXT_CATEGORY))
    return matrix[:, : schema.n_columns], tuple(columns)


def _get_cover(term: Model) -> Cover:
    """Return the node statistic that measures frequency. Boosting's weights are not frequencies,
    but XGBoost and CatBoost store no counts."""
    has_counts = term.get_trees().nodes["count"][:1].any()
    return "count" if has_counts and term.aggregation != "mean" else "weight"


def _find_players(term: Model) -> Array | None:
    """In a converted model, as in its source, features of the same columns are one player."""
    if not (term.transforms.lookups.tables or len(term.transforms.masking)):
        return None
    sources = [(j,) for j in range(term.schema.n_features)]
    sources += [tuple(columns.tolist()) for columns in term.transforms.get_source_columns()]
    players = {columns: index for index, columns in enumerate(sources)}
    return np.array([players[columns] for columns in sources])


def _explain_term(term: Model, encoded: Encoded, interactions: bool, n_jobs: int | None) -> Array:
    trees, transforms, cover = term.get_trees(), term.transforms, _get_cover(term)
    if not len(transforms):
        values = compute_shap_values(trees, encoded, cover, interactions, n_jobs)
        return _fold_extracted_values(values, term.schema)
    n_columns, n_axes = count_features(encoded), 1 + interactions
    values = np.empty((count_rows(encoded), *[term.schema.n_columns] * n_axes, term.n_outputs))
    attributor, players = get_source_attributor(term, n_jobs), _find_players(term)
    n_features, n_curve_cells = n_columns + len(transforms), 8 * attributor.n_background_rows
    row_cells = max(n_features**n_axes, n_columns * len(transforms), n_curve_cells)
    batch_size = max(64, BATCH_CELLS // (row_cells * term.n_outputs))
    for start in range(0, len(values), batch_size):
        rows = take_rows(encoded, slice(start, start + batch_size))
        features = transforms.append_features(rows)
        batch = compute_shap_values(trees, features, cover, interactions, n_jobs, players)
        attributions = attributor.compute_attributions(rows)
        for axis in range(1, 1 + n_axes):
            batch = _fold_derived_values(batch.swapaxes(1, axis), attributions).swapaxes(1, axis)
        for attribution in attributions:
            diagonal = (attribution.columns,) * n_axes
            np.moveaxis(batch, 0, -2)[diagonal] += attribution.corrections.swapaxes(0, 1)
        values[start : start + batch_size] = _fold_extracted_values(batch, term.schema)
    return values


def _fold_extracted_values(values: Array, schema: Schema) -> Array:
    """Add the values of extracted features to their source columns, and drop them."""
    sources, n_columns = schema.source_columns, schema.n_columns
    for axis in range(1, values.ndim - 1) if schema.extractors else ():
        by_feature = values.swapaxes(0, axis)
        for feature_index in range(n_columns, schema.n_features):
            by_feature[sources[feature_index]] += by_feature[feature_index]
        values = by_feature[:n_columns].swapaxes(0, axis)
    return values


def _fold_derived_values(values: Array, attributions: list[Attribution]) -> Array:
    """Add the values of derived features to their source columns along axis 1, and drop them."""
    n_columns = values.shape[1] - len(attributions)
    for feature_index, attribution in enumerate(attributions, n_columns):
        fractions = np.expand_dims(attribution.fractions, tuple(range(2, values.ndim - 1)))
        values[:, attribution.columns] += values[:, feature_index, None] * fractions
    return values[:, :n_columns]


def _convert_to_matrix(encoded: Encoded) -> Array:
    if isinstance(encoded, list):
        return np.array(encoded, np.float64).T
    if isinstance(encoded, np.ndarray) or not sparse.issparse(encoded):
        return np.array(encoded, np.float64)
    return np.asarray(encoded.astype(np.float64).toarray())
