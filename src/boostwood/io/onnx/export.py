"""Export of a `Model` to an ONNX graph with the same input columns and the same predictions."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from boostwood.model.model import Model

if TYPE_CHECKING:
    import onnx

    from boostwood.io.onnx.graph import Graph
    from boostwood.io.onnx.outputs import Outputs


def export_model(model: Model) -> "onnx.ModelProto":
    """Return an ONNX model whose first output is the prediction, and second any probabilities.

    A model fitted on a float array has one input, `X`. One fitted on a data frame has an input of
    shape [rows, 1] for each column. Raises TypeError if a member cannot be exported, and ValueError
    if ONNX cannot represent a column or a model of this size.
    """
    require_onnx()
    from boostwood.io.onnx.graph import Graph
    from boostwood.io.onnx.inputs import add_inputs, get_input_names
    from boostwood.io.onnx.outputs import add_prediction

    for extractor in model.schema.extractors:
        raise ValueError(
            f"ONNX cannot compute the text features of column "
            f"{model.schema.labels[extractor.column]!r}. Fit with text_features=None."
        )
    graph = Graph(get_input_names(model.schema))
    _declare_outputs(graph, add_prediction(graph, add_inputs(graph, model), model), model)
    graph.model.graph.name = model.name
    return graph.model


def require_onnx() -> None:
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "Export to ONNX needs the onnx package. Install it with: pip install 'boostwood[onnx]'"
        ) from error


def _declare_outputs(graph: "Graph", outputs: "Outputs", model: Model) -> None:
    prediction = outputs.prediction
    is_integer = model.is_multilabel or outputs.sample_scores is not None
    dtype: np.dtype = np.dtype(np.int64 if is_integer else np.float64)
    if model.classes and not model.is_multilabel:
        prediction, dtype = _add_label_lookup(graph, prediction, model.classes)
    if model.aggregation == "one_hot":
        graph.add_output("embedding", prediction, dtype, [outputs.n_columns])
    elif outputs.n_columns > 1 or model.sorts_outputs:
        graph.add_output("prediction", prediction, dtype, [outputs.n_columns])
    else:
        graph.add_output("prediction", graph.gather_columns(prediction, 0), dtype, [])
    for i, (probabilities, width) in enumerate(outputs.probabilities):
        name = f"probabilities_{i}" if len(outputs.probabilities) > 1 else "probabilities"
        graph.add_output(name, probabilities, np.float64, [width])
    if outputs.sample_scores is not None:
        graph.add_output("scores", graph.gather_columns(outputs.sample_scores, 0), np.float64, [])


def _add_label_lookup(
    graph: "Graph", indices: str, classes: Sequence[np.ndarray]
) -> tuple[str, np.dtype]:
    """Map class indices by [row, target] to labels, and record the labels in the metadata."""
    tensors = [_convert_labels(labels) for labels in classes]
    if any(tensor.dtype == object for tensor in tensors):
        tensors = [t.astype(str).astype(object) if t.dtype != object else t for t in tensors]
    lists = [tensor.tolist() for tensor in tensors]
    metadata = json.dumps(lists if len(lists) > 1 else lists[0], ensure_ascii=False)
    graph.model.metadata_props.add(key="classes", value=metadata)
    if len(lists) > 1:
        offsets = np.cumsum([0, *map(len, lists[:-1])], dtype=np.int64)
        indices = graph.add_node("Add", indices, offsets)
    labels = np.concatenate(tensors)
    return graph.add_node("Gather", labels, indices), labels.dtype


def _convert_labels(labels: np.ndarray) -> np.ndarray:
    """Keep numbers and booleans, and convert any other label to a string."""
    if labels.dtype.kind in "biuf":
        return labels
    if labels.dtype == object and (inferred := np.array(labels.tolist())).dtype.kind in "biu":
        return inferred
    return np.array([x.decode() if isinstance(x, bytes) else str(x) for x in labels], object)
