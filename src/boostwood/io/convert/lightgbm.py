"""LightGBM's text format, which its `Booster` also pickles."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boostwood.data.columns import Column
from boostwood.data.types import Array, TableLike
from boostwood.features.lookup import TRUNCATE
from boostwood.io.checks import require_indices, require_valid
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
from boostwood.io.convert.nodes import (
    SourceTrees,
    build_trees,
    concatenate_source_trees,
    create_source_trees,
)
from boostwood.io.convert.splits import mask_missing_range
from boostwood.limits import MAX_CLASSES
from boostwood.model.model import Model
from boostwood.model.trees import LEAF

LIBRARY = "LightGBM"

_ZERO = float(np.float32(1e-35))  # LightGBM reads any value up to this magnitude as 0.
_CATEGORICAL_FLAG, _DEFAULT_LEFT_FLAG = 1, 2  # Bits of `decision_type`. The next two hold:
_MISSING_NONE, _MISSING_ZERO = 0, 1
_CLASSIFICATION = {"binary": "logistic", "multiclassova": "logistic", "multiclass": "softmax"}
_LINKS = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile"), "identity"),
    **dict.fromkeys(("mape", "lambdarank", "rank_xendcg", "custom"), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    **dict.fromkeys(("cross_entropy", "xentropy"), "logistic"),
    **_CLASSIFICATION,
}
_NO_FIT = -(2**40)


def convert_lightgbm_object(source: Field, X: TableLike | None) -> Conversion:
    """Convert a `Booster` or a scikit-learn style estimator."""
    task = None if source.class_name == "Booster" else get_wrapper_task(source)
    booster = source["_Booster"] if task else source
    text = booster["_handle" if "_handle" in booster else "handle"].to_type(str)
    labels = read_labels(source["_classes"]) if task == "classification" else None
    n_iterations = booster.get_field("best_iteration", 0).to_int(-1)
    return convert_lightgbm_text(text, X, task, labels, max(n_iterations, 0))


def convert_lightgbm_text(
    text: str,
    X: TableLike | None,
    task: WrapperTask | None = None,
    labels: Array | None = None,
    n_iterations: int = 0,
) -> Conversion:
    """Convert the first `n_iterations` of a model, or all of them if that is 0."""
    body, end, trailer = text.replace("\r\n", "\n").partition("\nend of trees\n")
    if not end or trailer.count("\nparameters:") != trailer.count("\nend of parameters"):
        raise ValueError("The model is truncated.")
    header, *blocks = map(_parse_block, body.split("\nTree="))
    if "tree_sizes" in header:
        header["tree_sizes"].to_array(np.int64, len(blocks))
    n_outputs = header["num_tree_per_iteration"].to_int(1, MAX_CLASSES)
    require_valid(len(blocks) % n_outputs == 0, "number of trees")
    blocks = blocks[: n_iterations * n_outputs or None]
    source = concatenate_source_trees(map(_read_tree, blocks))
    if "average_output" in header:
        source.values /= len(blocks) // n_outputs
    zero_features = _find_zero_features(blocks)
    trees = build_trees(source, np.arange(len(blocks)) % n_outputs, np.zeros(n_outputs))
    names = header["feature_names"].to_type(str).split(" ")
    inputs = InputColumns(header["max_feature_idx"].to_int() + 1, names, X)
    coded_columns = _set_column_types(inputs, header, trailer)
    model = inputs.create_model(trees, source.category_sets, TRUNCATE)
    trees, n_features = model.get_trees(), len(names) + len(model.transforms)
    is_affected = np.isin(trees.nodes["feature_index"], zero_features)
    masking = mask_missing_range(trees, is_affected, -_ZERO, _ZERO, n_features)
    model.transforms = replace(model.transforms, masking=masking)
    return Conversion(_set_objective(model, header, task, labels), LIBRARY, coded_columns)


def _parse_block(text: str) -> Field:
    return Field(dict(line.partition("=")[::2] for line in text.split("\n")), "LightGBM model")


def _read_tree(block: Field) -> SourceTrees:
    """Return the splits, followed by the leaves."""
    if block.get_field("is_linear", 0).to_int():
        raise_unsupported("A LightGBM model with linear_tree=true")
    n_leaves = block["num_leaves"].to_int(1)
    values = block["leaf_value"].to_array(np.float64, n_leaves)

    def read_splits(key: str, dtype: type, leaf_value: int = 0) -> Array:
        splits = block[key].to_array(dtype, n_leaves - 1)
        if key.endswith("_child"):
            splits = np.where(splits < 0, n_leaves - 1 + ~splits, splits)
        return np.append(splits, np.full(n_leaves, leaf_value))

    def read_leaves(key: str) -> Array:
        """LightGBM omits these in old versions, and for a tree of one leaf."""
        array = block[key].to_array(np.float64, n_leaves) if block.get_field(key).value else 0
        return np.append(np.zeros(n_leaves - 1), np.broadcast_to(array, n_leaves))

    flags, thresholds = read_splits("decision_type", np.uint8), read_splits("threshold", np.float64)
    is_categorical, missing_type = flags & _CATEGORICAL_FLAG != 0, flags >> 2 & 3
    # Move a threshold between -_ZERO and _ZERO to the side of that range which 0 is not on.
    outside = np.where(thresholds < 0, np.nextafter(-_ZERO, -1), _ZERO)
    missing_left = np.where(
        missing_type == _MISSING_NONE, thresholds >= 0, flags & _DEFAULT_LEFT_FLAG != 0
    )
    tree = create_source_trees(
        read_splits("right_child", np.int32),
        np.append(np.zeros(n_leaves - 1), values),
        left=read_splits("left_child", np.int32, LEAF),
        feature_index=read_splits("split_feature", np.int32),
        threshold=np.where(np.abs(thresholds) <= _ZERO, outside, thresholds),
        missing_left=missing_left & ~is_categorical,
        gain=read_splits("split_gain", np.float64),
        weight=read_leaves("leaf_weight"),
        count=read_leaves("leaf_count"),
    )
    if is_categorical.any():
        bounds, words = block["cat_boundaries"].to_array(np.int64), block["cat_threshold"]
        bits = np.unpackbits(words.to_array("<u4").view(np.uint8), bitorder="little")
        indices = thresholds[is_categorical].astype(np.int64)
        require_indices(indices, "cat_boundaries", len(bounds) - 1)
        require_indices(bounds, "cat_boundaries", len(bits) // 32 + 1)
        sets = (np.flatnonzero(bits[32 * bounds[i] : 32 * bounds[i + 1]]) for i in indices)
        tree.add_category_sets(np.flatnonzero(is_categorical), sets)
    return tree


def _find_zero_features(blocks: Sequence[Field]) -> Array:
    """Return the features on which numeric splits treat 0 as a missing value."""
    flags = np.concatenate([block["decision_type"].to_array(np.uint8) for block in blocks])
    features = np.concatenate([block["split_feature"].to_array(np.int32) for block in blocks])
    is_numeric, masks_zero = flags & _CATEGORICAL_FLAG == 0, flags >> 2 & 3 == _MISSING_ZERO
    result = np.unique(features[is_numeric & masks_zero])
    # Without missing values of their own, these splits read NaN as 0, so masking 0 has no effect.
    is_other = is_numeric & ~masks_zero & (flags >> 2 & 3 != _MISSING_NONE)
    if np.isin(features[is_other], result).any():
        raise_unsupported("A LightGBM model whose trees differ in zero_as_missing")
    return result


def _set_column_types(inputs: InputColumns, header: Field, trailer: str) -> list[int]:
    """Assign the stored pandas categories to columns. Return `Conversion.coded_columns`."""
    infos = header["feature_infos"].to_type(str).split(" ")
    require_valid(len(infos) == len(inputs.columns), "feature_infos")
    for j, info in enumerate(infos):
        if info == "none":  # LightGBM ignores this feature.
            inputs.columns[j] = Column(is_all_missing=True)
    stored = re.search(r"\npandas_categorical:(.*)", trailer)
    field = Field(stored and json.loads(stored[1]), "pandas_categorical")
    declared = {j: x for j in range(len(infos)) if (x := inputs.read_declared_categories(j))}
    if not isinstance(field.value, list):  # LightGBM then uses the codes of the frame it predicts.
        for j, values in declared.items():
            inputs.set_categories(j, values, is_ordinal=not _is_categorical(infos[j]))
        return [j for j, info in enumerate(infos) if _is_categorical(info) and j not in declared]
    categories = [[item.value for item in items] for items in field]
    is_declared = len(declared) == len(categories)
    indices = [*declared] if is_declared else _find_category_columns(infos, [*map(len, categories)])
    for j, values in zip(indices, categories, strict=True):
        if infos[j] != "none":
            inputs.set_categories(j, values, is_ordinal=not _is_categorical(infos[j]))
    # If the assignment is wrong, strings raise a type mismatch, but numbers would not.
    if is_declared or all(isinstance(x, str) for values in categories for x in values):
        return []
    return [j for j, info in enumerate(infos) if j not in indices and _count_codes(info)]


def _is_categorical(info: str) -> bool:
    return info != "none" and not info.startswith("[")


def _count_codes(info: str) -> int:
    """Return 1 plus the largest value in a `feature_infos` entry, or 0 unless all may be codes."""
    if not re.fullmatch(r"\[\d{1,9}:\d{1,9}\]|(-1:)?\d{1,10}(:(-1|\d{1,10}))*", info):
        return 0
    return max(map(int, info.strip("[]").split(":"))) + 1


def _find_category_columns(infos: Sequence[str], sizes: Sequence[int]) -> list[int]:
    """Return the column of each list of categories, given its size. LightGBM stores no indices.

    This is an alignment by dynamic programming. A column fits a list if its values are codes of
    that list. It fits better if it is categorical, and if its largest value is the last code.
    """
    counts = np.array([*map(_count_codes, infos)])
    is_ignored, is_categorical = np.array(infos) == "none", np.array([*map(_is_categorical, infos)])
    require_valid(len(sizes) <= len(infos), "pandas_categorical")
    scores = []  # [list, column]: the best total of the lists so far, with the last at the column.
    best_before = np.zeros(len(infos), np.int64)
    for size in sizes:
        fit = np.where(
            (counts > 0) & (counts <= size), 4 * is_categorical + 2 * (counts == size), _NO_FIT
        )
        scores.append(best_before + np.where(is_ignored, 1, fit))
        best_before = np.append(_NO_FIT, np.maximum.accumulate(scores[-1])[:-1])
    indices = [len(infos)]
    for row in reversed(scores):
        row = row[: indices[-1]]
        best = np.flatnonzero(row == row.max())
        require_valid(row.max() >= 0, "pandas_categorical")
        if len(best) > 1 and not is_ignored[best].all():
            raise ValueError(
                "LightGBM does not store which columns had a pandas category dtype, and the "
                f"columns at the indices {best.tolist()} fit equally. Pass X, a data frame with "
                "the training dtypes."
            )
        indices.append(int(best[-1]))
    return indices[:0:-1]


def _set_objective(
    model: Model, header: Field, task: WrapperTask | None, labels: Array | None
) -> Model:
    name, *options = header.get_field("objective", "custom").to_type(str).split(" ")
    if name not in _LINKS or "sqrt" in options:
        raise_unsupported(f"The LightGBM objective {' '.join([name, *options])[:80]!r}")
    parameters = Field(dict(option.partition(":")[::2] for option in options))
    model.link, model.link_scale = _LINKS[name], parameters.get_field("sigmoid", 1).to_float()
    require_valid(0 < model.link_scale < np.inf, "sigmoid")
    if task == "classification" and model.link not in ("logistic", "softmax"):
        raise_unsupported(
            f"A classifier with the objective {name!r}", "Convert its booster_ instead."
        )
    if task == "classification" or (name in _CLASSIFICATION and (not task or model.n_outputs > 1)):
        return set_classes(model, labels)
    return model
