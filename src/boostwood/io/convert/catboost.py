"""CatBoost models, including their one-hot categories and CTRs."""

import json
from dataclasses import replace

import numpy as np

from boostwood.data.category_names import name_categories
from boostwood.data.exact_columns import HashedColumn
from boostwood.data.types import Array, TableLike
from boostwood.features.lookup import TRUNCATE
from boostwood.io.checks import require_indices, require_valid
from boostwood.io.convert.catboost_ctrs import (
    create_ctr_tables,
    find_integer_categories,
    has_every_key,
)
from boostwood.io.convert.catboost_formats import CatBoostFile, read_catboost_binary
from boostwood.io.convert.conversion import (
    Conversion,
    InputColumns,
    WrapperTask,
    get_wrapper_task,
    raise_unsupported,
    read_labels,
    set_classes,
)
from boostwood.io.convert.fields import Field
from boostwood.io.convert.nodes import build_trees, convert_float32_thresholds
from boostwood.model.model import Model
from boostwood.model.trees import NO_BITSET

LIBRARY = "CatBoost"

_MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_LOGISTIC_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClassOneVsAll", *_MULTILABEL_LOSSES)


def convert_catboost_object(source: Field, X: TableLike | None) -> Conversion:
    task = None if source.class_name == "CatBoost" else get_wrapper_task(source)
    return convert_catboost_file(read_catboost_binary(source["__model"].to_bytes()), X, task)


def convert_catboost_file(
    file: CatBoostFile, X: TableLike | None, task: WrapperTask | None = None
) -> Conversion:
    features = sorted([*file.float_features, *file.category_features], key=lambda x: x.column_index)
    require_valid([x.column_index for x in features] == list(range(len(features))), "features")
    inputs = InputColumns(len(features), [feature.name for feature in features], X)
    for index, feature in enumerate(file.category_features):
        levels = find_integer_categories(file, index)
        inputs.columns[feature.column_index] = HashedColumn("category", levels, ordinal=True)
    tables, ctr_indices = create_ctr_tables(file)
    _resolve_splits(file, len(features) + ctr_indices)
    source, width = file.trees, file.trees.values.shape[1]
    require_valid(len(file.bias) in (1, width), "bias")
    source.values = source.values * file.scale
    outputs = np.zeros(len(source.roots), np.int64)
    trees = build_trees(source, outputs, np.broadcast_to(file.bias, width))
    model = inputs.create_model(trees, source.category_sets, TRUNCATE, tables)
    tables = model.transforms.lookups.tables
    has_names = not tables
    if X is not None:
        model.schema = name_categories(model.schema, X)
        encoded = model.schema.encode_table(X)
        has_names = all(has_every_key(table, encoded) for table in tables)
    return Conversion(_set_loss(model, file.metadata, task), LIBRARY, (), has_names)


def _resolve_splits(file: CatBoostFile, ctr_features: Array) -> None:
    """Replace the split indices of `file.trees` by features, thresholds and category sets."""
    floats, categories = file.float_features, file.category_features
    borders = [convert_float32_thresholds(x.splits.astype(float)) for x in floats]
    borders += [x.splits for x in categories] + [ctr.borders for ctr in file.ctrs]
    owners = np.repeat(np.arange(len(borders)), [*map(len, borders)])
    features = np.append([x.column_index for x in (*floats, *categories)], ctr_features)
    missing_right = [index for index, x in enumerate(floats) if x.missing_is_greater]
    is_one_hot = (owners >= len(floats)) & (owners < len(floats) + len(categories))
    trees, thresholds = file.trees, np.concatenate(borders, dtype=np.float64)
    nodes, splits = trees.nodes, np.flatnonzero(trees.nodes["left"] >= 0)
    require_indices(indices := nodes["feature_index"][splits], "split index", len(owners))
    nodes["feature_index"][splits] = features[owners][indices]
    nodes["threshold"][splits] = thresholds[indices]
    nodes["missing_left"][splits] = ~np.isin(owners, missing_right)[indices]
    nodes["bitset_index"][splits] = np.where(is_one_hot, is_one_hot.cumsum() - 1, NO_BITSET)[
        indices
    ]
    nodes["gain"] = np.nan  # CatBoost stores none.
    trees.category_sets = list(thresholds[is_one_hot, None].astype(np.int64))
    trees.swap_children(splits[is_one_hot[indices]])


def _parse_metadata(metadata: Field, *keys: str) -> Field:
    """Return the JSON document under the first of `keys` that exists, or an empty one."""
    texts = (metadata[key].to_type(str) for key in keys if key in metadata)
    return Field(json.loads(next(texts, "{}")), keys[0])


def _set_loss(model: Model, metadata: Field, task: WrapperTask | None) -> Model:
    parameters = _parse_metadata(metadata, "params")
    loss = parameters.get_field("loss_function", {}).get_field("type", "").to_type(str)
    if loss == "RMSEWithUncertainty":
        raise_unsupported("The CatBoost loss 'RMSEWithUncertainty'")
    if metadata.get_field("binclass_probability_threshold", 0.5).to_float() != 0.5:
        raise_unsupported("A CatBoost model with a probability threshold", "Reset it to 0.5 first.")
    classes = _parse_metadata(metadata, "class_params", "multiclass_params")
    has_classes = loss in (*_LOGISTIC_LOSSES, "MultiClass") or "class_to_label" in classes
    if task == "regression" or not (task or has_classes):
        return replace(model, link="exp" if loss in ("Poisson", "Tweedie") else "identity")
    model.link = "logistic" if loss in _LOGISTIC_LOSSES or model.n_outputs == 1 else "softmax"
    if loss in _MULTILABEL_LOSSES:
        return set_classes(model, is_multilabel=True)
    if classes.get_field("classes_count", 0).to_int() > max(model.n_outputs, 2):
        raise_unsupported(
            "A CatBoost model whose classes_count exceeds its number of training classes"
        )
    if not classes.get_field("class_names").value:
        return set_classes(model)
    labels = read_labels(classes["class_names"])
    if classes.get_field("class_label_type", "").to_type(str) == "Float":
        labels = labels.astype(np.float64)
    return set_classes(model, labels)
