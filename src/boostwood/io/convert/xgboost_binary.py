"""The binary format that XGBoost wrote by default before 2.1, read into its JSON document."""

import numpy as np

from boostwood.io.checks import require_valid
from boostwood.io.convert.binary import BinaryReader

MAGIC = b"binf"  # Optional.

_LEARNER = np.dtype(
    [
        ("base_score", "<f4"),
        *((name, "<u4") for name in ("num_feature", "num_class", "has_attributes", "has_metrics")),
        ("version", "<u4", 2),
        ("num_target", "<u4"),
        ("reserved", "<u4", 26),
    ]
)
_BOOSTER = np.dtype([("num_trees", "<i4"), ("num_parallel_tree", "<i4"), ("unused", "<i4", 38)])
_TREE = np.dtype([("num_roots", "<i4"), ("num_nodes", "<i4"), ("unused", "<i4", 35)])
_NODE = np.dtype(
    [("parent", "<i4"), ("left", "<i4"), ("right", "<i4"), ("split", "<u4"), ("condition", "<f4")]
)
_STATISTICS = np.dtype([("gain", "<f4"), ("hessian", "<f4"), ("unused", "<i4", 2)])


def is_xgboost_binary(content: bytes) -> bool:
    """Return whether the header is followed by the names of an objective and a booster."""
    names = content[_LEARNER.itemsize :][:128]
    return any(len(x).to_bytes(8, "little") + x in names for x in (b"gbtree", b"dart", b"gblinear"))


def read_xgboost_binary(content: bytes) -> dict[str, object]:
    reader = BinaryReader(content, len(MAGIC) * content.startswith(MAGIC))
    header = reader.read_array(_LEARNER, 1)[0]
    objective, name = _read_string(reader), _read_string(reader)
    booster: dict[str, object] = {"name": name}
    attributes = {}
    if name != "gblinear":
        parameters = reader.read_array(_BOOSTER, 1)[0]
        trees = [_read_tree(reader) for _ in range(parameters["num_trees"])]
        booster["model"] = {
            "gbtree_model_param": {"num_parallel_tree": max(parameters["num_parallel_tree"], 1)},
            "trees": trees,
            "tree_info": reader.read_array("<i4", len(trees)),
        }
        if name == "dart":
            booster["weight_drop"] = reader.read_array("<f4", reader.read_integer("<u8"))
        for _ in range(reader.read_integer("<u8") if header["has_attributes"] else 0):
            key = _read_string(reader)
            attributes[key] = _read_string(reader)
    names = "base_score", "num_feature", "num_class"
    learner = {
        "attributes": attributes,
        "gradient_booster": booster,
        "learner_model_param": {key: str(float(header[key])) for key in names}
        | {"num_target": max(header["num_target"], 1)},
        "objective": {"name": objective},
    }
    return {"learner": learner, "version": header["version"]}


def _read_string(reader: BinaryReader) -> str:
    return reader.read_bytes(reader.read_integer("<u8")).decode()


def _read_tree(reader: BinaryReader) -> dict[str, object]:
    header = reader.read_array(_TREE, 1)[0]
    require_valid(header["num_roots"] == 1, "num_roots")
    nodes = reader.read_array(_NODE, int(header["num_nodes"]))
    statistics = reader.read_array(_STATISTICS, len(nodes))
    return {
        "left_children": nodes["left"],
        "right_children": nodes["right"],
        "split_indices": nodes["split"] & 0x7FFFFFFF,
        "default_left": nodes["split"] >> 31,
        "split_conditions": nodes["condition"],
        "loss_changes": statistics["gain"],
        "sum_hessian": statistics["hessian"],
    }
