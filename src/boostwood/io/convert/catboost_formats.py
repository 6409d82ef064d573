"""CatBoost's two complete formats, CBM and JSON, read into one structure."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boostwood.data.types import Array
from boostwood.io.checks import require_indices, require_valid
from boostwood.io.convert.binary import BinaryReader, FlatTable
from boostwood.io.convert.conversion import raise_unsupported
from boostwood.io.convert.fields import Field
from boostwood.io.convert.nodes import (
    SourceTrees,
    check_tree_size,
    concatenate_source_trees,
    create_source_trees,
)
from boostwood.limits import MAX_CLASSES
from boostwood.model.trees import LEAF

MAGIC = b"CBM1"
MEAN_TYPES = ("BinarizedTargetMeanValue", "FloatTargetMeanValue")
COUNTER_TYPES = ("Counter", "FeatureFreq")
CTR_TYPES = ("Borders", "Buckets", *MEAN_TYPES, *COUNTER_TYPES)  # In the order of their codes.

_MAX_DEPTH = 16
_EMPTY_KEY, _NAN_AS_TRUE = -1, 2
_BUCKET = np.dtype([("key", "<i8"), ("index", "<u4")])
_MEAN = np.dtype([("sum", "<f4"), ("count", "<i4")])


class Feature(NamedTuple):
    """An input column. `splits` has the float borders, or the hashes of the one-hot categories."""

    column_index: int
    name: str
    splits: Array
    missing_is_greater: bool = False


class Projection(NamedTuple):
    """What a CTR groups rows by. The indices select float features and categorical features."""

    categories: tuple[int, ...]
    float_splits: tuple[tuple[int, float], ...]
    one_hot_splits: tuple[tuple[int, int], ...]


class CtrTable(NamedTuple):
    keys: Array
    counts: Array  # [key, target class]. For MEAN_TYPES, the sum and the count.
    denominator: int


class Ctr(NamedTuple):
    """A statistic of the training rows that have the same key under `projection`."""

    projection: Projection
    kind: str
    table: CtrTable
    target_index: int
    parameters: Array  # float32: the prior's numerator and denominator, the shift and the scale.
    borders: Array


@dataclass
class CatBoostFile:
    """The `feature_index` of a split selects among all borders and one-hot categories, in the order
    of these fields. A row goes right if it exceeds the border or has the category."""

    float_features: list[Feature]
    category_features: list[Feature]
    ctrs: list[Ctr]
    trees: SourceTrees
    scale: float
    bias: Array
    metadata: Field


def _reject_estimated_features() -> None:
    raise_unsupported("A CatBoost model with text_features or embedding_features")


def _expand_symmetric_tree(splits: Array, values: Array, weights: Array) -> SourceTrees:
    """The last split gives the highest bit of the leaf index, so it becomes the root."""
    n_splits = len(values) - 1
    left = np.append(np.arange(1, 2 * n_splits, 2), np.full(len(values), LEAF))
    features = splits[::-1].repeat(1 << np.arange(len(splits)))
    return create_source_trees(
        left + 1,
        np.vstack([np.zeros_like(values[1:]), values]),
        left=left,
        feature_index=np.append(features, np.zeros(len(values))),
        weight=np.append(np.zeros(n_splits), weights),
    )


def read_catboost_binary(content: bytes) -> CatBoostFile:
    """The field indices are those of CatBoost's model.fbs, features.fbs and ctr_data.fbs."""
    reader = BinaryReader(content, len(MAGIC))
    core = FlatTable(_read_sized_bytes(reader))
    require_valid(core.get_string(0) == "FlabuffersModel_v1", "format version")  # [sic]
    model = core.get_table(1)
    if model.get_tables(12) or model.get_tables(13) or model.get_tables(18):
        _reject_estimated_features()
    tables = {}
    for _ in range(reader.read_integer("<u4") if len(core.get_vector(3, "<u4")) else 0):
        table = FlatTable(_read_sized_bytes(reader))
        base = _read_ctr_base(table.get_table(0))
        tables[base] = _read_binary_table(table, base[1])
    one_hot = {x.get_integer(0, -1): x.get_vector(1, "<i4") for x in model.get_tables(6)}
    require_valid(sorted(one_hot) == list(one_hot), "one-hot features")
    float_features = [
        Feature(
            x.get_integer(2, -1),
            x.get_string(4),
            x.get_vector(3, "<f4"),
            bool(x.get_scalar(0, "u1")) and x.get_scalar(5, "i1") == _NAN_AS_TRUE,
        )
        for x in model.get_tables(5)
    ]
    category_features = [
        Feature(x.get_integer(1, -1), x.get_string(2), one_hot.get(i, np.zeros(0, np.int32)))
        for i, x in enumerate(model.get_tables(4))
    ]
    ctrs = []
    for feature in model.get_tables(7):
        ctr, borders = feature.get_table(0), feature.get_vector(1, "<f4")
        require_valid((base := _read_ctr_base(ctr.get_table(0))) in tables, "CTR tables")
        parameters = np.array([ctr.get_scalar(2 + i, "<f4", i % 2) for i in range(4)], np.float32)
        ctrs.append(Ctr(*base[:2], tables[base], ctr.get_integer(1), parameters, borders))
    bias = model.get_vector(16, "<f8")
    entries = {entry.get_string(0): entry.get_string(1) for entry in core.get_tables(2)}
    return CatBoostFile(
        float_features,
        category_features,
        ctrs,
        _read_binary_trees(model),
        model.get_scalar(14, "<f8", 1),
        bias if len(bias) else np.array([model.get_scalar(15, "<f8")]),
        Field(entries, "metadata"),
    )


def _read_sized_bytes(reader: BinaryReader) -> bytes:
    size = reader.read_integer("<u4")
    return reader.read_bytes(reader.read_integer("<u8") if size == 2**32 - 1 else size)


def _read_ctr_base(base: FlatTable) -> tuple[Projection, str, int]:
    """Return what identifies a CTR's table."""
    combination, kind = base.get_table(0), int(base.get_scalar(1, "u1"))
    require_valid(kind < len(CTR_TYPES), "CTR type")
    dtypes = "<i4", "<i4,<f4", "<i4,<i4"
    parts = (tuple(combination.get_vector(i, dtype).tolist()) for i, dtype in enumerate(dtypes))
    return Projection(*parts), CTR_TYPES[kind], base.get_integer(2)


def _read_binary_table(table: FlatTable, kind: str) -> CtrTable:
    buckets, blob = table.get_vector(1, np.uint8).view(_BUCKET), table.get_vector(2, np.uint8)
    buckets = buckets[buckets["key"] != _EMPTY_KEY]
    if kind in MEAN_TYPES:
        counts = np.column_stack([blob.view(_MEAN)[name] for name in ("sum", "count")])
    else:
        counts = blob.view("<i4").reshape(-1, 1 if kind in COUNTER_TYPES else table.get_integer(4))
    require_indices(buckets["index"], "CTR tables", len(counts))
    check_tree_size(len(buckets), counts.shape[1])
    return CtrTable(buckets["key"], counts[buckets["index"]], table.get_integer(3))


def _read_binary_trees(model: FlatTable) -> SourceTrees:
    width = Field(model.get_integer(0), "ApproxDimension").to_int(1, MAX_CLASSES)
    splits, sizes, starts = (model.get_vector(i, "<i4").astype(np.int64) for i in (1, 2, 3))
    values, weights = model.get_vector(8, "<f8").reshape(-1, width), model.get_vector(9, "<f8")
    weights = weights if len(weights) else np.ones(len(values))
    require_valid(len(weights) == len(values), "LeafWeights")
    require_valid(np.array_equal(starts, sizes.cumsum() - sizes), "TreeStartOffsets")
    require_valid(sizes.sum() == len(splits), "TreeSizes")
    if len(steps := model.get_vector(10, ("<u2", 2))):
        # A step of 0 ends in the node's own leaf, so each node is followed by a copy as a leaf.
        leaves = model.get_vector(11, "<u4").astype(np.int64) // width
        require_valid(len(leaves) == len(steps) == len(splits), "NonSymmetricStepNodes")
        require_indices(leaves[~steps.all(axis=1)], "NonSymmetricNodeIdToLeafId", len(values))
        check_tree_size(2 * len(steps), width)
        left, right = np.arange(len(steps)) + np.where(steps, steps, np.int64(len(steps))).T
        trees = create_source_trees(
            np.tile(right, 2),
            values.take(np.tile(leaves, 2), axis=0, mode="clip"),
            left=np.append(np.where(steps.any(axis=1), left, LEAF), np.full(len(left), LEAF)),
            feature_index=np.tile(splits, 2),
            weight=weights.take(np.tile(leaves, 2), mode="clip"),
        )
        trees.roots = starts
        return trees
    require_indices(sizes, "TreeSizes", _MAX_DEPTH + 1)
    require_valid((1 << sizes).sum() == len(values), "LeafValues")
    bounds = np.cumsum(1 << sizes)[:-1]
    parts = np.split(splits, starts[1:]), np.split(values, bounds), np.split(weights, bounds)
    return concatenate_source_trees(map(_expand_symmetric_tree, *parts) if len(sizes) else ())


def read_catboost_document(document: Field) -> CatBoostFile:
    features = document["features_info"]
    if any(f"{kind}_features" in features for kind in ("text", "embedding", "estimated")):
        _reject_estimated_features()

    def read_features(key: str, splits_key: str, dtype: type) -> Iterator[Feature]:
        for x in features.get_field(key, []):
            treatment = x.get_field("nan_value_treatment", "AsIs").to_type(str)
            yield Feature(
                x["flat_feature_index"].to_int(),
                x.get_field("feature_id", "").to_type(str),
                x.get_field(splits_key, []).to_array(dtype),
                treatment == "AsTrue" and x["has_nans"].to_type(bool),
            )

    stored_tables = document.get_field("ctr_data", {})
    tables = {key: _read_json_table(stored_tables[key]) for key in stored_tables.to_type(dict)}
    scale, bias = document.get_field("scale_and_bias", [1, [0]])
    if "oblivious_trees" in document:
        trees = map(_read_json_symmetric_tree, document["oblivious_trees"])
    else:
        trees = map(_read_json_tree, document["trees"])
    metadata = document.get_field("model_info", {}).to_type(dict).items()
    return CatBoostFile(
        list(read_features("float_features", "borders", np.float32)),
        list(read_features("categorical_features", "values", np.int32)),
        [_read_json_ctr(ctr, tables) for ctr in features.get_field("ctrs", [])],
        concatenate_source_trees(trees),
        scale.to_float(),
        bias.to_array(np.float64),
        Field({k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata}, "model_info"),
    )


def _read_json_table(table: Field) -> CtrTable:
    items, stride = table["hash_map"].to_type(list), table["hash_stride"].to_int(2)
    keys = Field([*map(int, items[::stride])], "hash_map").to_array(np.uint64).view(np.int64)
    counts = table["hash_map"].to_array(np.float64, len(keys) * stride).reshape(-1, stride)[:, 1:]
    is_used = keys != _EMPTY_KEY
    return CtrTable(keys[is_used], counts[is_used], table["counter_denominator"].to_int())


def _read_json_ctr(ctr: Field, tables: dict[str, CtrTable]) -> Ctr:
    categories, float_splits, one_hot_splits = [], [], []
    for element in ctr["elements"]:
        kind = element["combination_element"].to_type(str)
        if kind == "float_feature":
            border = float(np.float32(element["border"].to_float()))
            float_splits.append((element["float_feature_index"].to_int(), border))
        elif kind == "cat_feature_value":
            categories.append(element["cat_feature_index"].to_int())
        else:
            value = element["value"].to_int(-(2**31))
            one_hot_splits.append((element["cat_feature_index"].to_int(), value))
    kind, identifier = ctr["ctr_type"].to_type(str), ctr["identifier"].to_type(str)
    require_valid(kind in CTR_TYPES and identifier in tables, "CTR tables")
    keys = "prior_numerator", "prior_denomerator", "shift", "scale"  # [sic]
    return Ctr(
        Projection(tuple(categories), tuple(float_splits), tuple(one_hot_splits)),
        kind,
        tables[identifier],
        ctr["target_border_idx"].to_int(),
        np.array([ctr[key].to_float() for key in keys], np.float32),
        ctr["borders"].to_array(np.float32),
    )


def _read_json_symmetric_tree(tree: Field) -> SourceTrees:
    splits = np.array([x["split_index"].to_int() for x in tree.get_field("splits", [])], np.int64)
    require_valid(len(splits) <= _MAX_DEPTH, "splits")
    values = tree["leaf_values"].to_array(np.float64).reshape(1 << len(splits), -1)
    weights = tree.get_field("leaf_weights", np.ones(len(values))).to_array(float, len(values))
    return _expand_symmetric_tree(splits, values, weights)


def _read_json_tree(root: Field) -> SourceTrees:
    nodes, left, leaf_values = [root], [], []
    for node in nodes:  # Breadth-first: the list grows.
        left.append(len(nodes) if "split" in node else LEAF)
        if "split" in node:
            nodes += node["left"], node["right"]
        else:
            leaf_values.append(node["value"].to_array(np.float64))
    values = np.zeros((len(nodes), len(leaf_values[0])))
    values[np.array(left) == LEAF] = leaf_values
    splits = (node.get_field("split", {}).get_field("split_index", 0) for node in nodes)
    return create_source_trees(
        np.array(left) + 1,
        values,
        left=np.array(left),
        feature_index=np.array([split.to_int() for split in splits]),
        weight=np.array([node.get_field("weight", 1).to_float() for node in nodes]),
    )
