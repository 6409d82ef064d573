"""XGBoost's model document, which it stores as JSON or UBJSON, and also pickles."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.special import logit

from boostwood.data.types import Array, TableLike
from boostwood.features.lookup import FLOOR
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
    convert_float32_thresholds,
    create_source_trees,
)
from boostwood.io.convert.splits import mask_missing_range
from boostwood.io.convert.ubjson import read_ubjson
from boostwood.io.convert.xgboost_binary import is_xgboost_binary, read_xgboost_binary
from boostwood.limits import MAX_CLASSES
from boostwood.model.model import Model
from boostwood.model.trees import NO_BITSET

LIBRARY = "XGBoost"

_CLASSIFICATION = {
    "binary:logistic": "logistic",
    "multi:softprob": "softmax",
    "multi:softmax": "softmax",
}
_LINKS = {
    **dict.fromkeys(("reg:squarederror", "reg:linear", "reg:squaredlogerror"), "identity"),
    **dict.fromkeys(("reg:pseudohubererror", "reg:absoluteerror", "reg:quantileerror"), "identity"),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map", "binary:logitraw"), "identity"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "exp"),
    **dict.fromkeys(("survival:cox", "survival:aft"), "exp"),
    "reg:expectileerror": "identity",
    "reg:logistic": "logistic",
    **_CLASSIFICATION,
}


@dataclass
class _Wrapper:
    """The settings of a scikit-learn style estimator. Unlike a `Booster`, it has a `task`."""

    task: WrapperTask | None = None
    labels: Array | None = None
    missing: float = math.nan


def parse_xgboost_content(content: bytes) -> Field | None:
    """Return the document in any of XGBoost's binary formats, or None if it is in none."""
    if content[:2] in (b"{L", b"{i", b"{U"):
        return Field(read_ubjson(content), "XGBoost model")
    return Field(read_xgboost_binary(content)) if is_xgboost_binary(content) else None


def convert_xgboost_object(source: Field, X: TableLike | None) -> Conversion:
    """Convert a `Booster` or a scikit-learn style estimator."""
    is_booster = source.class_name == "Booster"
    booster = source if is_booster else source["_Booster"]
    content = booster["handle"].to_bytes()
    if content.startswith(b"CONFIG-offset:"):  # Up to XGBoost 1.2: 8 bytes, and a binary model.
        content = content[22:]
    document = parse_xgboost_content(content) or Field(json.loads(content))
    wrapper = _Wrapper() if is_booster else _read_wrapper(source, get_wrapper_task(source))
    names = booster.get_field("feature_names", []).to_strings()  # Up to XGBoost 1.3.
    return convert_xgboost_document(document, X, wrapper, names)


def _read_wrapper(state: Field, task: WrapperTask) -> _Wrapper:
    labels = read_labels(state["classes_"]) if "classes_" in state else None  # Before XGBoost 2.0.
    return _Wrapper(task, labels, state.get_field("missing", math.nan).to_float())


def convert_xgboost_document(
    document: Field,
    X: TableLike | None,
    wrapper: _Wrapper | None = None,
    names: Sequence[str] = (),
) -> Conversion:
    """Convert a model. Without `wrapper`, it predicts as the class that saved it."""
    document = document.get_field("Model", document.value)  # A pickle also has a "Config".
    learner = document["learner"]
    attributes, parameters = learner.get_field("attributes", {}), learner["learner_model_param"]
    wrapper = wrapper or _read_saved_wrapper(attributes)
    objective, booster = learner["objective"]["name"].to_type(str), learner["gradient_booster"]
    if objective not in _LINKS:
        raise_unsupported(f"The XGBoost objective {objective[:80]!r}")
    if booster["name"].to_type(str) not in ("gbtree", "dart"):
        raise_unsupported(f"The XGBoost booster {booster['name'].to_type(str)[:80]!r}")
    ensemble = booster.get_field("gbtree", booster.value)["model"]
    counts = (parameters.get_field(key, 1) for key in ("num_class", "num_target"))
    n_outputs = max(1, *(count.to_int(0, MAX_CLASSES) for count in counts))
    blocks = list(ensemble["trees"])
    outputs = ensemble["tree_info"].to_array(np.int64, len(blocks))
    weights = [owner["weight_drop"] for owner in (booster, ensemble) if "weight_drop" in owner]
    weight = weights[0].to_array(np.float32, len(blocks)) if weights else np.ones(len(blocks))
    if wrapper.task and "best_iteration" in attributes:
        blocks = blocks[
            : _count_trees(ensemble, n_outputs, attributes["best_iteration"].to_int() + 1)
        ]
    source = concatenate_source_trees(map(_read_tree, blocks, weight))
    _assign_missing_code(source, wrapper.missing)
    version = tuple(document["version"].to_array(np.int64).tolist())
    init_score = _read_init_score(parameters, objective, n_outputs, version)
    trees = build_trees(source, outputs[: len(blocks)], init_score)
    feature_names = names or learner.get_field("feature_names", []).to_strings()
    inputs = InputColumns(parameters["num_feature"].to_int(), feature_names, X)
    coded_columns = _set_categories(inputs, learner, ensemble)
    model = inputs.create_model(trees, source.category_sets, FLOOR)
    if not math.isnan(wrapper.missing):
        _mask_missing_value(model, wrapper.missing)
    if objective == "reg:quantileerror" and n_outputs > 1 and version >= (3, 4):
        alphas = learner["objective"]["quantile_loss_param"]["quantile_alpha"]
        model.sorts_outputs, model.quantiles = True, _parse_list(alphas, n_outputs).tolist()
    return Conversion(_set_objective(model, objective, wrapper), LIBRARY, coded_columns)


def _read_saved_wrapper(attributes: Field) -> _Wrapper:
    if "scikit_learn" not in attributes:
        return _Wrapper()
    state = Field(json.loads(attributes["scikit_learn"].to_type(str)), "scikit_learn")
    kind = state.get_field("_estimator_type", state.get_field("type", "").value).to_type(str)
    return _read_wrapper(state, "classification" if kind.endswith("lassifier") else "regression")


def _count_trees(ensemble: Field, n_outputs: int, n_iterations: int) -> int:
    """Return the number of trees in the first `n_iterations`."""
    if "iteration_indptr" in ensemble:
        starts = ensemble["iteration_indptr"].to_array(np.uint32)
        require_valid(n_iterations < len(starts), "best_iteration")
        return int(starts[n_iterations])
    n_parallel = ensemble["gbtree_model_param"].get_field("num_parallel_tree", 1).to_int(1)
    return n_iterations * n_outputs * n_parallel


def _read_tree(block: Field, weight: float) -> SourceTrees:
    left = block["left_children"].to_array(np.int32)
    right = block["right_children"].to_array(np.int32, len(left))
    conditions = block["split_conditions"].to_array(np.float32, len(left)).astype(np.float64)
    width = (
        block.get_field("tree_param", {}).get_field("size_leaf_vector", 1).to_int(0, MAX_CLASSES)
    )
    values = conditions
    if width > 1 and "leaf_weights" in block:  # `right` has the index of a leaf's vector.
        vectors = block["leaf_weights"].to_array(np.float32, int((left < 0).sum()) * width)
        require_indices(right[left < 0], "right_children", len(vectors) // width)
        values = vectors.reshape(-1, width)[np.where(left < 0, right, 0)]
    elif width > 1:
        values = block["base_weights"].to_array(np.float32, len(left) * width).reshape(-1, width)
    tree = create_source_trees(
        right,
        values.astype(np.float64) * weight,
        left=left,
        feature_index=block["split_indices"].to_array(np.int64),
        threshold=convert_float32_thresholds(np.nextafter(conditions, -np.inf)),
        missing_left=block["default_left"].to_array(bool),
        gain=block["loss_changes"].to_array(np.float32) if "loss_changes" in block else np.nan,
        weight=block["sum_hessian"].to_array(np.float32) if "sum_hessian" in block else 1,
    )
    if len(splits := block.get_field("categories_nodes", []).to_array(np.int64)):
        codes = block["categories"].to_array(np.int32)
        starts = block["categories_segments"].to_array(np.int64, len(splits))
        ends = starts + block["categories_sizes"].to_array(np.int64, len(splits))
        require_indices(np.append(starts, ends), "categories", len(codes) + 1)
        tree.add_category_sets(splits, map(codes.__getitem__, map(slice, starts, ends)))
        tree.swap_children(splits[left[splits] >= 0])  # XGBoost sends the listed categories right.
    return tree


def _assign_missing_code(source: SourceTrees, missing: float) -> None:
    """Send the category whose code is `missing` in the direction of missing values."""
    if missing.is_integer() and abs(missing) < 2**31:
        for node in source.nodes[source.nodes["bitset_index"] != NO_BITSET]:
            codes = source.category_sets[node["bitset_index"]]
            update = np.union1d if node["missing_left"] else np.setdiff1d
            source.category_sets[node["bitset_index"]] = update(codes, [int(missing)])


def _mask_missing_value(model: Model, missing: float) -> None:
    """Treat the numbers that equal `missing` in float32 as missing values."""
    negated_lower, upper = convert_float32_thresholds(np.array([-missing, missing], np.float32))
    trees, n_features = model.get_trees(), model.schema.n_columns + len(model.transforms)
    masking = mask_missing_range(
        trees, np.array(True), -float(negated_lower), float(upper), n_features
    )
    model.transforms = replace(model.transforms, masking=masking)


def _parse_list(text: Field, size: int | None = None) -> Array:
    """Parse a parameter that holds one number or a list of them."""
    numbers = text.to_type(str).strip("[]()").replace(",", " ")
    return Field(numbers, text.key).to_array(np.float32, size).astype(np.float64)


def _read_init_score(
    parameters: Field, objective: str, n_outputs: int, version: tuple[int, ...]
) -> Array:
    score = _parse_list(parameters["base_score"])
    require_valid(len(score) in (1, n_outputs), "base_score")
    if version >= (1,):  # Earlier versions stored a raw score.
        link = _LINKS[objective]
        score = np.log(score) if link == "exp" else logit(score) if link == "logistic" else score
    return np.broadcast_to(score, n_outputs)


def _set_categories(inputs: InputColumns, learner: Field, ensemble: Field) -> list[int]:
    """Use the categories that XGBoost stores from 3.1, or else those of the user's table.

    Returns `Conversion.coded_columns`.
    """
    types, coded_columns = learner.get_field("feature_types", []).to_strings(), []
    stored = list(ensemble.get_field("cats", {}).get_field("enc", []))
    require_valid(len(types) in (0, len(inputs.columns)), "feature_types")
    require_valid(len(stored) in (0, len(inputs.columns)), "categories")
    for j in range(len(types or stored)):
        categories = _decode_categories(stored[j]) if stored else []
        if not categories and types and types[j] == "c":
            categories = list(inputs.read_declared_categories(j) or ())
            coded_columns += [] if categories else [j]
        if categories:
            inputs.set_categories(j, categories)
    return coded_columns


def _decode_categories(encoding: Field) -> list[object]:
    if "offsets" not in encoding:
        return [item.value for item in encoding["values"]]
    text = encoding["values"].to_array(np.int64).astype(np.uint8).tobytes()
    offsets = encoding["offsets"].to_array(np.int64).tolist()
    require_valid(sorted(offsets) == offsets and sum(offsets[-1:]) == len(text), "categories")
    return [text[start:end].decode() for start, end in pairwise(offsets)]


def _set_objective(model: Model, objective: str, wrapper: _Wrapper) -> Model:
    model.link = _LINKS[objective]
    if objective == "reg:expectileerror" and model.n_outputs > 1:
        raise_unsupported("An XGBoost model with several values of expectile_alpha")
    if wrapper.task == "classification" and model.link not in ("logistic", "softmax"):
        advice = "Convert the result of its get_booster() instead."
        raise_unsupported(f"A classifier with the objective {objective!r}", advice)
    is_classifier = wrapper.task == "classification" or model.link == "softmax"
    if not is_classifier and (wrapper.task or objective not in _CLASSIFICATION):
        return model
    if model.link == "logistic" and model.n_outputs > 1:
        return set_classes(model, is_multilabel=True)
    return set_classes(model, wrapper.labels)
