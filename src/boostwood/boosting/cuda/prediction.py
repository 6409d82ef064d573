"""Prediction, generated features and row hashes on the GPU, with a thread for each row."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.struct import (
    Bytes2D,
    Floats,
    Floats2D,
    Int64s,
    Int64s2D,
    Struct,
    create_array_type,
)
from boostwood.binning.thresholds import find_category_bin
from boostwood.boosting.cuda.device import get_device, view_flat
from boostwood.boosting.cuda.intrinsics import get_grid_index, get_grid_size
from boostwood.boosting.cuda.upload import ChunkTable, stream_table
from boostwood.data.encoded import count_features, count_rows
from boostwood.data.hashing import hash_dense_row
from boostwood.data.matrix_view import MatrixView, read_dense_value
from boostwood.data.types import Encoded
from boostwood.features.calendar import compute_calendar_feature
from boostwood.features.cross import compute_scalar_cross
from boostwood.features.projection import compute_projection_term
from boostwood.features.target_encoding import encode_category
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.predict import check_feature_count
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees


class _Transforms(Struct):
    """The arrays of `FeatureTransforms`."""

    encoded_columns: Int64s
    encoding_values: Floats
    encoding_offsets: Int64s
    projected_columns: Int64s
    projection_terms: Floats2D
    cross_definitions: Int64s2D
    cross_factors: Floats
    calendar_definitions: Int64s2D
    zone_offsets: Floats2D


def _pack_transforms(transforms: FeatureTransforms) -> _Transforms:
    values, offsets = transforms.target_encoding.packed_encodings
    calendar_definitions, zone_offsets = transforms.calendar.packed_definitions
    return _Transforms(
        encoded_columns=np.ascontiguousarray(transforms.target_encoding.columns, np.int64),
        encoding_values=values,
        encoding_offsets=offsets,
        projected_columns=np.ascontiguousarray(transforms.projection.columns, np.int64),
        projection_terms=transforms.projection.packed_terms,
        cross_definitions=np.ascontiguousarray(transforms.cross.definitions, np.int64),
        cross_factors=np.ascontiguousarray(transforms.cross.factors, np.float64),
        calendar_definitions=calendar_definitions,
        zone_offsets=zone_offsets,
    )


class _FeatureArguments(Struct):
    transforms: _Transforms
    table: MatrixView
    features: Floats2D  # by [generated feature, row]


def _generate_features(arguments: _FeatureArguments) -> None:
    transforms, table, features = arguments.transforms, arguments.table, arguments.features
    values, offsets = transforms.encoding_values, transforms.encoding_offsets
    terms, crosses = transforms.projection_terms, transforms.cross_definitions
    calendar = transforms.calendar_definitions
    n_encodings, n_projections = len(transforms.encoded_columns), terms.shape[1] - 3
    for row in range(get_grid_index(), table.n_rows, get_grid_size()):
        for k in range(n_encodings):
            code = read_dense_value(table, row, transforms.encoded_columns[k])
            features[k, row] = encode_category(values, offsets[k], offsets[k + 1], code)
        for k in range(n_projections):
            projection = 0.0
            for j in range(len(terms)):
                x = read_dense_value(table, row, transforms.projected_columns[j])
                bounds = terms[j, 0], terms[j, 1]
                projection += compute_projection_term(x, bounds, terms[j, 2], terms[j, 3 + k])
            features[n_encodings + k, row] = projection
        for k in range(len(crosses)):
            a = read_dense_value(table, row, crosses[k, 0])
            b = read_dense_value(table, row, crosses[k, 1])
            cross = compute_scalar_cross(a, b, crosses[k, 2], transforms.cross_factors[k])
            features[n_encodings + n_projections + k, row] = cross
        for k in range(len(calendar)):
            x = read_dense_value(table, row, calendar[k, 0])
            value = compute_calendar_feature(calendar, transforms.zone_offsets, k, x)
            features[n_encodings + n_projections + len(crosses) + k, row] = value


class _PredictionArguments(Struct):
    table: MatrixView
    nodes: Annotated[np.ndarray, create_array_type(NODE)]
    values: Floats2D
    roots: Int64s
    outputs: Int64s
    category_bitsets: Bytes2D
    init_score: Floats
    sums: Floats2D  # by [row, output]


@inline
def _find_leaf(model: _PredictionArguments, tree: int, row: int) -> int:
    root = index = model.roots[tree]
    while model.nodes[index].feature_index != LEAF:
        node = model.nodes[index]
        x = read_dense_value(model.table, row, node.feature_index)
        goes_right = x > node.threshold if x == x else not node.missing_left
        if node.bitset_index != NO_BITSET:
            bin = find_category_bin(x)
            goes_right = (model.category_bitsets[node.bitset_index, bin >> 3] >> (bin & 7)) & 1 == 0
        index = root + node.left + goes_right
    return index


def _sum_trees(model: _PredictionArguments) -> None:
    for row in range(get_grid_index(), model.table.n_rows, get_grid_size()):
        if len(model.init_score) == 1:
            score = model.init_score[0]
            for tree in range(len(model.outputs)):
                score += model.values[_find_leaf(model, tree, row), 0]
            model.sums[row, 0] = score
            continue
        for k in range(len(model.init_score)):
            model.sums[row, k] = model.init_score[k]
        for tree in range(len(model.outputs)):
            leaf = _find_leaf(model, tree, row)
            for k in range(model.values.shape[1]):
                model.sums[row, model.outputs[tree] + k] += model.values[leaf, k]


class _HashArguments(Struct):
    table: MatrixView
    hashes: Int64s


def _hash_rows(arguments: _HashArguments) -> None:
    for row in range(get_grid_index(), arguments.table.n_rows, get_grid_size()):
        arguments.hashes[row] = hash_dense_row(arguments.table, row)


def _stream_features(
    derived: FeatureTransforms, encoded: Encoded, n_threads: int, extra_row_bytes: int = 0
) -> Iterator[tuple[slice, MatrixView, np.ndarray]]:
    """Yield each chunk's rows, its table with the generated features, and those by themselves."""
    device, features = get_device(), None
    chunk, packed = ChunkTable(count_features(encoded) + len(derived)), None
    for rows, columns in stream_table(encoded, n_threads, extra_row_bytes + 8 * len(derived)):
        if features is None:  # the first chunk is the largest
            features = device.allocate_array((len(derived), rows.stop), np.float64)
            packed = device.upload_struct(_pack_transforms(derived)) if len(derived) else None
        generated = [(features[k : k + 1].ctypes.data, 8, False) for k in range(len(derived))]
        table = chunk.update_table(rows, np.vstack([columns, *generated]))
        if packed is not None:
            arguments = _FeatureArguments(transforms=packed, table=table, features=features)
            device.launch_kernel(_generate_features, arguments)
        yield rows, table, features


def generate_features(
    derived: FeatureTransforms, encoded: Encoded, n_threads: int
) -> list[np.ndarray]:
    """Return `derived.compute_features(encoded)`, on the host."""
    columns = np.empty((len(derived), count_rows(encoded)))
    for rows, table, features in _stream_features(derived, encoded, n_threads):
        for k, column in enumerate(columns):
            feature = view_flat(features[k : k + 1], np.float64)
            get_device().download_array(feature[: table.n_rows], column[rows])
    return list(columns)


def predict_scores(
    trees: Trees, derived: FeatureTransforms, encoded: Encoded, n_threads: int
) -> np.ndarray:
    """Return the sums of `trees` by [row, output], added in the CPU's order."""
    device, n_outputs = get_device(), len(trees.init_score)
    check_feature_count(trees, count_features(encoded) + len(derived))
    names = "nodes", "values", "roots", "outputs", "category_bitsets", "init_score"
    model = _PredictionArguments.create_partial(
        **{name: device.upload_array(getattr(trees, name)) for name in names}
    )
    sums = np.empty((count_rows(encoded), n_outputs))
    for rows, model.table, _ in _stream_features(derived, encoded, n_threads, 8 * n_outputs):
        if "sums" not in model:
            model.sums = device.allocate_array((rows.stop, n_outputs), np.float64)
        device.launch_kernel(_sum_trees, model)
        device.download_array(model.sums[: model.table.n_rows], sums[rows])
    return sums


def hash_rows(encoded: Encoded, n_threads: int) -> np.ndarray:
    device, hashes = get_device(), np.empty(count_rows(encoded), np.int64)
    for rows, table, _ in _stream_features(FeatureTransforms(), encoded, n_threads, 8):
        arguments = _HashArguments(table=table, hashes=device.allocate_array(table.n_rows))
        device.launch_kernel(_hash_rows, arguments)
        device.download_array(arguments.hashes, hashes[rows])
    return hashes
