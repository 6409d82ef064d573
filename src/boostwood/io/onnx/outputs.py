"""The ONNX operators for each aggregation and link of a `Model`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boostwood.io.onnx.ensemble import add_leaf_lookup, add_tree_sum
from boostwood.io.onnx.graph import Graph, to_floats, to_integers
from boostwood.io.onnx.inputs import add_derived_features, add_recoding
from boostwood.model.model import Model


class Outputs(NamedTuple):
    """`prediction` has shape [rows, n_columns]. For a classifier it holds class indices."""

    prediction: str
    n_columns: int = 1
    probabilities: Sequence[tuple[str, int]] = ()  # Each with its width.
    sample_scores: str | None = None  # The `score_samples` of an isolation forest.


def add_prediction(graph: Graph, table: str, model: Model) -> Outputs:
    """Add the operators that compute the outputs of `model` from the encoded `table`."""
    if model.members:
        outputs = _add_member_aggregate(graph, table, model)
    else:
        outputs = _AGGREGATIONS[model.aggregation](graph, table, model)
    if not model.decision_threshold:
        return outputs
    positive_index, min_probability = model.decision_threshold
    probabilities = graph.gather_columns(outputs.probabilities[0][0], [positive_index])
    is_positive = graph.add_node("GreaterOrEqual", probabilities, to_floats(min_probability))
    indices = to_integers(positive_index), to_integers(1 - positive_index)
    return outputs._replace(prediction=graph.add_node("Where", is_positive, *indices))


def _add_sum(graph: Graph, table: str, model: Model) -> Outputs:
    table = add_derived_features(graph, table, model.transforms)
    scores = add_tree_sum(graph, table, model, is_ordered=model.has_votes)
    if model.offset_index is not None:
        scores = graph.add_node("Add", scores, graph.gather_columns(table, [model.offset_index]))
    if model.classes:
        return _add_class_outputs(graph, scores, model)
    if model.sorts_outputs:
        scores = _add_sort(graph, scores, model.n_outputs)[0]
    elif model.link == "exp":
        scores = graph.add_node("Exp", scores)
    elif model.link == "logistic":
        scores = _add_logistic(graph, graph.multiply_factors(scores, model.link_scale))
    return Outputs(scores, model.n_outputs)


def _add_class_outputs(graph: Graph, scores: str, model: Model) -> Outputs:
    scaled, width = graph.multiply_factors(scores, model.link_scale), model.n_outputs
    if model.link != "logistic":
        indices = _add_argmax(graph, scores)
        return Outputs(indices, 1, [(graph.add_node("Softmax", scaled, axis=1), width)])
    if width > 1 and not model.is_multilabel:  # One class against the rest.
        return Outputs(_add_argmax(graph, scores), 1, [(_add_logistic(graph, scaled), width)])
    comparison = "GreaterOrEqual" if model.zero_is_positive else "Greater"
    threshold = to_floats(0 if len(model.classes[0]) > 1 else np.inf)
    indices = graph.add_cast(graph.add_node(comparison, scores, threshold), np.int64)
    positive = _add_logistic(graph, scaled)
    if model.is_multilabel:
        return Outputs(indices, width, [(positive, width)])
    negative = graph.add_node("Sub", to_floats(1), positive)
    return Outputs(indices, 1, [(graph.concatenate_columns([negative, positive]), 2)])


def _add_mean(graph: Graph, table: str, model: Model) -> Outputs:
    sizes = [len(labels) for labels in model.classes]
    table = add_derived_features(graph, table, model.transforms)
    sums = add_tree_sum(graph, table, model, is_ordered=bool(sizes))
    means = graph.add_node("Div", sums, to_floats(model.n_averaged))
    if model.link == "isolation":
        return _add_anomaly_outputs(graph, means, model)
    if not sizes:
        return Outputs(means, model.n_outputs)
    targets = graph.add_multi_output_node(len(sizes), "Split", means, to_integers(sizes), axis=1)
    indices = graph.concatenate_columns([_add_argmax(graph, target) for target in targets])
    return Outputs(indices, len(sizes), list(zip(targets, sizes, strict=True)))


def _add_anomaly_outputs(graph: Graph, path_lengths: str, model: Model) -> Outputs:
    powers = graph.add_node("Pow", to_floats(0.5), path_lengths)
    scores = graph.add_node("Neg", powers)
    # The threshold is a quantile, so many rows can equal it. Rounding must not make them outliers.
    is_outlier = graph.add_node("Less", scores, to_floats(model.anomaly_threshold - 1e-13))
    labels = graph.add_node("Where", is_outlier, to_integers(-1), to_integers(1))
    return Outputs(labels, sample_scores=scores)


def _add_embedding(graph: Graph, table: str, model: Model) -> Outputs:
    columns = add_tree_sum(graph, table, model, is_ordered=False)
    n_rows = graph.add_node("Shape", table, end=1)
    shape = graph.add_node("Concat", n_rows, to_integers([model.n_leaves]), axis=0)
    zeros = graph.add_node("Expand", to_floats(0), shape)
    ones = graph.add_node("Expand", to_floats(1), graph.add_node("Shape", columns))
    indices = graph.add_cast(columns, np.int64)
    return Outputs(graph.add_node("ScatterElements", zeros, indices, ones, axis=1), model.n_leaves)


def _add_weighted_median(graph: Graph, table: str, model: Model) -> Outputs:
    trees, weights = model.get_trees(), to_floats(model.tree_weights)
    values = add_leaf_lookup(graph, table, model, trees.values[:, 0])
    values, order = _add_sort(graph, values, len(trees))
    cumulative = graph.add_node("CumSum", graph.add_node("Gather", weights, order), to_integers(1))
    reaches_half = graph.add_node("GreaterOrEqual", cumulative, to_floats(weights.sum() / 2))
    index = _add_argmax(graph, graph.add_cast(reaches_half, np.float64))
    return Outputs(graph.add_node("GatherElements", values, index, axis=1))


def _add_majority(graph: Graph, table: str, model: Model) -> Outputs:
    n_classes, node_labels = len(model.classes[0]), model.get_trees().values.argmax(axis=1)
    labels = add_leaf_lookup(graph, table, model, node_labels)
    labels, decisions = graph.add_cast(labels, np.int64), list[str]()
    for voters in np.asarray(model.committees).tolist() or [[0, 0, 0]]:
        votes = [graph.gather_columns(labels, [i]) if i >= 0 else decisions[~i] for i in voters]
        agree = graph.add_node("Equal", *votes[:2])
        decisions.append(graph.add_node("Where", agree, votes[0], votes[2]))
    one_hot = [_add_one_hot(graph, indices, n_classes) for indices in votes]
    counts = graph.add_node("Sum", *one_hot)
    max_count = graph.add_node("ReduceMax", counts, to_integers([1]))
    all_differ = graph.add_cast(graph.add_node("Equal", max_count, to_floats(1)), np.float64)
    counts = graph.add_node("Add", counts, graph.add_node("Mul", one_hot[2], all_differ))
    fractions = graph.add_node("Div", counts, graph.add_terms(all_differ, 3))
    return Outputs(decisions[-1], 1, [(fractions, n_classes)])


_AGGREGATIONS = {
    "sum": _add_sum,
    "mean": _add_mean,
    "weighted_median": _add_weighted_median,
    "majority": _add_majority,
    "one_hot": _add_embedding,
}


def _add_member_aggregate(graph: Graph, table: str, model: Model) -> Outputs:
    """Export the members separately, since each may have its own link and derived features."""
    outputs = [_add_member(graph, table, model, member) for _, member in model.members]
    weights = to_floats([weight for weight, _ in model.members])
    if model.aggregation == "majority":
        terms = [_add_one_hot(graph, output.prediction, model.n_outputs) for output in outputs]
    else:
        terms = [o.probabilities[0][0] if model.classes else o.prediction for o in outputs]
    total = graph.add_node("Sum", *map(graph.multiply_factors, terms, weights))
    if model.aggregation == "majority":
        return Outputs(_add_argmax(graph, total))
    if model.aggregation == "sum":
        return Outputs(graph.add_terms(total, model.intercept))
    mean = graph.add_node("Div", total, to_floats([weights.sum()]))
    if model.classes:
        return Outputs(_add_argmax(graph, mean), 1, [(mean, model.n_outputs)])
    return Outputs(mean)


def _add_member(graph: Graph, table: str, model: Model, member: Model) -> Outputs:
    model.check_member_columns(member)
    if member.schema.names != model.schema.names:
        raise TypeError(f"Its member {member.name} has different column names.")
    if model.classes and len(member.classes[0]) != len(model.classes[0]):
        raise TypeError(f"Its member {member.name} was not fitted on every class.")
    table = add_recoding(graph, table, model.schema.columns, member.schema.columns)
    if (outputs := add_prediction(graph, table, member)).n_columns > 1:
        raise TypeError(f"Its member {member.name} has several outputs.")
    return outputs


def _add_one_hot(graph: Graph, indices: str, n_classes: int) -> str:
    is_class = graph.add_node("Equal", indices, to_integers(range(n_classes)))
    return graph.add_cast(is_class, np.float64)


def _add_argmax(graph: Graph, scores: str) -> str:
    return graph.add_node("ArgMax", scores, axis=1, keepdims=1)


def _add_sort(graph: Graph, matrix: str, width: int) -> list[str]:
    """Return each row in ascending order, and the original indices of its values."""
    return graph.add_multi_output_node(2, "TopK", matrix, to_integers([width]), axis=1, largest=0)


def _add_logistic(graph: Graph, scores: str) -> str:
    """Compute 1 / (1 + exp(-x)). ONNX Runtime's Sigmoid is imprecise for small probabilities."""
    odds_against = graph.add_node("Exp", graph.add_node("Neg", scores))
    return graph.add_node("Div", to_floats(1), graph.add_terms(odds_against, 1))
