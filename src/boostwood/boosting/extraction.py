"""Selecting the text columns of a training set, and fitting their extractors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.params import BoostParams, is_auto
from boostwood.boosting.tasks import Task
from boostwood.data import diagnostics
from boostwood.data.dataset import Dataset
from boostwood.data.duplicates import find_copied_values
from boostwood.data.schema import Schema
from boostwood.data.text_columns import TextColumn, has_words, may_be_text, read_text_column
from boostwood.data.types import Array
from boostwood.features.selection import find_unrelated_categories
from boostwood.features.text import fit_text_features, predicts_new_strings
from boostwood.features.text_ridge import N_TEXT_FOLDS
from boostwood.limits import HIGH_CARDINALITY


def _find_candidates(params: BoostParams, schema: Schema) -> list[int]:
    """Return the columns that `text_features` names, or those that "auto" must inspect."""
    selector, categorical = params.text_features, params.categorical_features
    if selector is None or (is_auto(selector) and not params.uses_derived_features):
        return []
    if is_auto(selector):
        indices = {
            j for j, x in enumerate(schema.columns) if x.kind == "category" and may_be_text(x)
        }
        if not isinstance(categorical, str | None):
            indices -= set(schema.resolve_columns(categorical))
        return sorted(indices)
    named = sorted(set(schema.resolve_columns(selector)))
    for j in named:
        if (column := schema.columns[j]).kind != "category" and not column.is_all_missing:
            raise ValueError(
                f"text_features names the column {schema.labels[j]!r}, which holds "
                f"{column.kind}s and not text. To read its values as strings, name it in "
                "categorical_features too."
            )
        if column.ordinal:
            raise ValueError(
                f"Column {schema.labels[j]!r} cannot be in both text_features and monotonic_cst."
            )
    return [j for j in named if not schema.columns[j].is_all_missing]


def read_text_columns(params: BoostParams, train_set: Dataset) -> dict[int, TextColumn]:
    """Return the strings of the columns that may get text features, by column index."""
    indices, is_inferred = _find_candidates(params, train_set.schema), is_auto(params.text_features)
    if train_set.read_raw_column is None:
        if indices and not is_inferred:
            raise ValueError(
                "Training on a cluster does not support text features, and text_features names "
                f"the column {train_set.schema.labels[indices[0]]!r}. Set text_features=None."
            )
        return {}
    texts = {
        j: read_text_column(train_set.read_raw_column(j)).order_by_appearance() for j in indices
    }
    return {j: text for j, text in texts.items() if text.is_text or not is_inferred}


def warn_ignored_text(params: BoostParams, schema: Schema) -> None:
    """Warn about the columns that could have had text features if the fit had been local."""
    for j in _find_candidates(params, schema):
        categories = schema.columns[j].levels
        is_rarely_repeated = not schema.columns[j].unknown_rate
        is_varied = is_rarely_repeated or len(categories) > HIGH_CARDINALITY
        if is_varied and (len(categories) < diagnostics.IDENTIFIER_ROWS or has_words(categories)):
            diagnostics.warn_text_on_cluster(schema.labels[j])


def group_copied_text(train_set: Dataset, texts: dict[int, TextColumn]) -> Dataset:
    """Return a training set without groups with a group for each copied free text, if any."""
    for text in sorted(texts.values(), key=lambda text: -text.lengths.sum()):
        if train_set.group is None and text.is_free_text:
            train_set = replace(train_set, group=find_copied_values(text.codes, train_set.target))
    return train_set


def _screen_text_columns(
    train_set: Dataset, texts: dict[int, TextColumn], targets: Array
) -> dict[int, TextColumn]:
    """Return the `texts` whose n-grams predict new strings, and with those, the related ones.

    A label of few rows gains from a shrunk, out-of-fold score. And only text features separate a
    missing value from a rare string, which has the same category code. Those gains alone do not
    justify text features, which ONNX cannot compute.
    """
    others = [j for j, text in texts.items() if not predicts_new_strings(text, targets)]
    if len(others) == len(texts):
        return {}
    complete = np.array([j for j in others if texts[j].codes.min() >= 0])
    unrelated = find_unrelated_categories(train_set, complete, targets)
    return {j: text for j, text in texts.items() if j not in unrelated}


def fit_extractors(
    task: Task,
    datasets: Sequence[Dataset],
    texts: dict[int, TextColumn],
    config: BaggingConfig,
    masks: Sequence[Array],
    n_threads: int,
) -> tuple[BaggingConfig, list[Dataset]]:
    """Fit text features on the first dataset, and add them to the schema and features of all.

    The returned configuration excludes the categories of free text, so no model file stores them.
    """
    train_set, fitted = datasets[0], []
    targets = task.compute_encoding_targets(train_set)
    # These are the validation folds, so no validation row's score depends on its fold's targets.
    folds = task.assign_folds(train_set, config.n_folds, config.booster.seed) % (N_TEXT_FOLDS - 1)
    if masks and len(datasets) == 1:  # With a time order, the first mask is not a random fold.
        folds[masks[0]] = N_TEXT_FOLDS - 1
    if is_auto(task.params.text_features):
        texts = _screen_text_columns(train_set, texts, targets)
    for j, text in texts.items():
        weight, group = train_set.weight, train_set.group
        if result := fit_text_features(j, text, targets, weight, group, folds, n_threads):
            fitted.append(result)
    if not fitted:
        return config, list(datasets)
    extractors, columns = [extractor for extractor, _ in fitted], list(train_set.schema.columns)
    for extractor in extractors:  # New strings are expected, and are not missing values.
        columns[extractor.column] = replace(columns[extractor.column], unknown_rate=None)
    schema = train_set.schema.replace_columns(columns).replace_extractors(extractors)

    def append_features(dataset: Dataset) -> Dataset:
        assert dataset.read_raw_column is not None
        if dataset is train_set:
            features = [feature for _, values in fitted for feature in values]
        else:
            features = schema.extract_features(dataset.read_raw_column)
        return replace(dataset.append_features(lambda *_: features), schema=schema)

    free_text_columns = [x.column for x in extractors if texts[x.column].is_free_text]
    return config.exclude_features(free_text_columns), list(map(append_features, datasets))
