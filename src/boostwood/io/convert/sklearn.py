"""scikit-learn's trees and tree ensembles, from the state that they pickle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from boostwood.data.types import Array, TableLike
from boostwood.features.lookup import TRUNCATE
from boostwood.io.checks import require_indices, require_valid
from boostwood.io.convert.conversion import (
    Conversion,
    InputColumns,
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
from boostwood.model.model import Model
from boostwood.model.trees import LEAF

LIBRARY = "scikit-learn"

_TREES = ("DecisionTree", "ExtraTree")
_BITSET_SPLIT, _HASH_SPLIT = 1, 2
_REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "ls", "lad")
_LINKS = dict.fromkeys(_REGRESSION_LOSSES, "identity") | {"poisson": "exp", "gamma": "exp"}
_CLASSIFICATION_LOSSES = ("log_loss", "deviance", "auto", "exponential")


def convert_sklearn_object(source: Field, X: TableLike | None) -> Conversion:
    family = _get_family(source)
    if source.class_name == "Pipeline":
        advice = "Convert its last step, and apply the other steps to the input."
        raise_unsupported("A scikit-learn Pipeline", advice)
    if family not in _CONVERTERS:
        raise_unsupported(f"A scikit-learn {source.class_name}")
    names = source.get_field("feature_names_in_", []).to_strings()
    inputs = InputColumns(source["n_features_in_"].to_int(), names, X)
    if "is_categorical_" in source:
        is_categorical = source["is_categorical_"].to_array(bool, len(inputs.columns))
        (_, encoder, _), *_ = source["_preprocessor"]["transformers_"]
        for j, values in zip(np.flatnonzero(is_categorical), encoder["categories_"], strict=True):
            categories = [item.value for item in values]
            if any(category is None for category in categories):
                raise_unsupported(f"A scikit-learn model with the category None in column {j}")
            inputs.set_categories(int(j), categories)
    return Conversion(_CONVERTERS[family](source, inputs), LIBRARY)


def _get_family(estimator: Field) -> str:
    return estimator.class_name.removesuffix("Classifier").removesuffix("Regressor")


def _is_classifier(estimator: Field) -> bool:
    return get_wrapper_task(estimator) == "classification"


def _create_model(
    inputs: InputColumns, parts: Iterator[SourceTrees], init_score: Array | None = None
) -> Model:
    """With `init_score`, the trees add to its outputs in turn. Otherwise each has all outputs."""
    source = concatenate_source_trees(parts)
    outputs = np.arange(len(source.roots)) % (1 if init_score is None else len(init_score))
    init_score = np.zeros(source.values.shape[1]) if init_score is None else init_score
    return inputs.create_model(
        build_trees(source, outputs, init_score), source.category_sets, TRUNCATE
    )


def _read_tree(estimator: Field, inputs: InputColumns) -> SourceTrees:
    """Return a tree whose values are its predictions, or the probabilities of all its targets."""
    if _get_family(estimator) not in _TREES or not estimator.class_path.startswith("sklearn."):
        raise_unsupported(f"An ensemble of {estimator.class_name}")
    nodes, values = (estimator["tree_"][key].to_type(np.ndarray) for key in ("nodes", "values"))
    require_valid(values.ndim == 3 and values.dtype.kind == "f", "values")
    if _is_classifier(estimator):
        totals = values.sum(axis=2, keepdims=True)  # Before version 1.4, the values were counts.
        values = values if np.allclose(totals, 1) else values / np.where(totals, totals, 1)
        sizes = estimator["n_classes_"].to_array(int, values.shape[1])
        values = np.hstack([values[:, target, :size] for target, size in enumerate(sizes)])
    left, right, fields = nodes["left_child"], nodes["right_child"], nodes.dtype.names or ()
    loss = nodes["impurity"] * nodes["weighted_n_node_samples"]
    tree = create_source_trees(
        right,
        values.astype(np.float64),
        left=left,
        feature_index=nodes["feature"],
        threshold=convert_float32_thresholds(nodes["threshold"]),
        missing_left=nodes["missing_go_to_left"] if "missing_go_to_left" in fields else 0,
        gain=loss - loss.take(left, mode="clip") - loss.take(right, mode="clip"),
        weight=nodes["weighted_n_node_samples"],
        count=nodes["n_node_samples"],
    )
    if "split_kind" in fields:
        splits = np.flatnonzero(np.isin(nodes["split_kind"], (_BITSET_SPLIT, _HASH_SPLIT)))
        require_indices(nodes["feature"][splits], "feature", len(inputs.columns))
        tree.add_category_sets(splits, (_list_left_codes(node, inputs) for node in nodes[splits]))
    return tree


def _unpack_bitset(words: Array) -> Array:
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def _list_left_codes(node: np.void, inputs: InputColumns) -> Array:
    if node["split_kind"] == _BITSET_SPLIT:
        return _unpack_bitset(node["left_cat_bitset"])
    # A random split takes the low bit of Wellons' lowbias32 hash of the code and the node's seed.
    codes = np.arange(len(inputs.columns[node["feature"]].levels), dtype=np.uint32)
    bits = codes ^ np.uint32(node["left_cat_bitset"][0])
    bits = (bits ^ bits >> 16) * np.uint32(0x7FEB352D)
    bits = (bits ^ bits >> 15) * np.uint32(0x846CA68B)
    return np.flatnonzero((bits ^ bits >> 16) & 1)


def _convert_mean(source: Field, inputs: InputColumns) -> Model:
    """Convert a tree, a forest or a bagging ensemble."""
    members = [source] if _get_family(source) in _TREES else list(source["estimators_"])
    classes = []
    if _is_classifier(source):
        labels = source["classes_"]
        classes = [*map(read_labels, labels if isinstance(labels.value, list) else [labels])]
    trees: Iterator[SourceTrees] = (_read_tree(member, inputs) for member in members)
    if "estimators_features_" in source:
        trees = _expand_bagged_trees(source, trees, classes)
    model = _create_model(inputs, trees)
    require_valid(not classes or sum(map(len, classes)) == model.n_outputs, "number of classes")
    return replace(model, classes=classes, aggregation="mean", n_averaged=len(members))


def _expand_bagged_trees(
    source: Field, trees: Iterator[SourceTrees], classes: Sequence[Array]
) -> Iterator[SourceTrees]:
    """Convert each tree's subset of features and of classes to those of the ensemble."""
    members = zip(source["estimators_"], source["estimators_features_"], trees, strict=True)
    for member, features, tree in members:
        if tree.category_sets or "is_categorical_" in member:
            raise_unsupported(f"A {source.class_name} of trees with categorical_features")
        indices = tree.nodes["feature_index"]
        indices[:] = features.to_array(np.int32)[np.where(tree.nodes["left"] < 0, 0, indices)]
        if classes:
            values, tree.values = tree.values, np.zeros((len(indices), len(classes[0])))
            tree.values[:, member["classes_"].to_array(np.int64)] = values
        yield tree


def _convert_adaboost(source: Field, inputs: InputColumns) -> Model:
    members = list(source["estimators_"])
    if any("is_categorical_" in member for member in members):
        raise_unsupported(f"An {source.class_name} of trees with categorical_features")
    weights = source["estimator_weights_"].to_array(np.float64)[: len(members)]
    require_valid(len(weights) == len(members), "estimator_weights_")
    trees = (_read_tree(member, inputs) for member in members)
    if not _is_classifier(source):
        model = _create_model(inputs, trees)
        return replace(model, aggregation="weighted_median", tree_weights=weights)
    if source.get_field("algorithm", "").to_type(str) == "SAMME.R":
        raise_unsupported("An AdaBoostClassifier with algorithm='SAMME.R'")
    labels = read_labels(source["classes_"])
    n_others = max(len(labels) - 1, 1)

    def convert_to_votes(tree: SourceTrees, weight: float) -> SourceTrees:
        is_predicted = tree.values.argmax(axis=1)[:, None] == np.arange(len(labels))
        votes = np.where(is_predicted, weight, -weight / n_others)
        return replace(tree, values=2 * votes[:, 1:] if len(labels) == 2 else votes)

    model = _create_model(inputs, map(convert_to_votes, trees, weights / weights.sum()))
    link = "logistic" if len(labels) == 2 else "softmax"
    return set_classes(replace(model, link=link, link_scale=1 / n_others), labels)


def _read_link(source: Field) -> tuple[str, float]:
    """Return the link of a gradient boosting model, and its scale."""
    loss = source["loss"].value
    name = loss if isinstance(loss, str) else source["loss"].class_name
    if name not in (_CLASSIFICATION_LOSSES if _is_classifier(source) else _LINKS):
        raise_unsupported(f"A {source.class_name} with the loss {name[:80]!r}")
    if not _is_classifier(source):
        return _LINKS[name], 1.0
    link = "softmax" if len(read_labels(source["classes_"])) > 2 else "logistic"
    return link, 2.0 if name == "exponential" else 1.0


def _set_link(model: Model, source: Field) -> Model:
    model.link, model.link_scale = _read_link(source)
    return set_classes(model, read_labels(source["classes_"])) if _is_classifier(source) else model


def _convert_gradient_boosting(source: Field, inputs: InputColumns) -> Model:
    members, learning_rate = source["estimators_"], source["learning_rate"].to_float()
    trees = (_read_tree(member, inputs) for member in members)
    scaled = (replace(tree, values=tree.values * learning_rate) for tree in trees)
    init_score = _read_init_score(source, members.to_type(np.ndarray).shape[1])
    model = _set_link(_create_model(inputs, scaled, init_score), source)
    return replace(model, zero_is_positive=True)


def _read_init_score(source: Field, n_outputs: int) -> Array:
    init = source["init_"]
    if isinstance(init.value, str):
        return np.zeros(n_outputs)
    if init.class_name == "DummyRegressor":
        return init["constant_"].to_array(np.float64, 1)
    if init.class_name != "DummyClassifier" or init["strategy"].to_type(str) != "prior":
        raise_unsupported(f"A {source.class_name} with init={init.class_name}")
    epsilon = np.finfo(np.float64).eps
    prior = init["class_prior_"].to_array(np.float64, max(n_outputs, 2)).clip(epsilon, 1 - epsilon)
    if n_outputs == 1:
        return np.asarray(logit(prior[1:]) / _read_link(source)[1])
    return np.asarray(np.log(prior) - np.log(prior).mean())


def _convert_hist_gradient_boosting(source: Field, inputs: InputColumns) -> Model:
    # The trees read the categorical columns first.
    features = np.argsort([column.kind != "category" for column in inputs.columns], kind="stable")
    predictors = (predictor for iteration in source["_predictors"] for predictor in iteration)
    trees = (_read_predictor(predictor, features) for predictor in predictors)
    init_score = source["_baseline_prediction"].to_array(np.float64)
    require_valid(len(init_score), "_baseline_prediction")
    return _set_link(_create_model(inputs, trees, init_score), source)


def _read_predictor(predictor: Field, features: Array) -> SourceTrees:
    nodes = predictor["nodes"].to_type(np.ndarray)
    tree = create_source_trees(
        nodes["right"],
        nodes["value"].astype(np.float64),
        left=np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(np.int64)),
        feature_index=features[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        gain=nodes["gain"],
        weight=nodes["count"],
        count=nodes["count"],
    )
    splits = np.flatnonzero((nodes["is_categorical"] != 0) & (nodes["is_leaf"] == 0))
    bitsets = predictor["raw_left_cat_bitsets"].to_type(np.ndarray)[nodes["bitset_idx"][splits]]
    tree.add_category_sets(splits, map(_unpack_bitset, bitsets))
    return tree


_CONVERTERS = {
    **dict.fromkeys((*_TREES, "RandomForest", "ExtraTrees", "Bagging"), _convert_mean),
    "AdaBoost": _convert_adaboost,
    "GradientBoosting": _convert_gradient_boosting,
    "HistGradientBoosting": _convert_hist_gradient_boosting,
}
