"""Consistency checks between the parts of a loaded estimator.

Each part has been decoded and checked separately. These checks reject sizes that the file's bytes
do not support, and raise at `load` what would otherwise fail at prediction. The state is keyed by
stored names, so renaming a Python attribute cannot disable a check.
"""

from collections.abc import Mapping

import numpy as np
from sklearn.base import BaseEstimator

from boostwood.data.schema import Schema
from boostwood.data.time_zones import UTC
from boostwood.features.calendar import MAX_SECONDS, MIN_SECONDS, PART_NAMES, Calendar
from boostwood.features.cross import RATIO
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.checks import (
    require_array,
    require_indices,
    require_integer,
    require_type,
    require_valid,
)
from boostwood.io.converted_validation import check_converted_state
from boostwood.limits import MAX_ROWS
from boostwood.model.intervals import EarlierRatios, Intervals
from boostwood.model.survival_curves import (
    DISTRIBUTIONS,
    AcceleratedFailureTime,
    ProportionalHazards,
)
from boostwood.model.trees import Trees

type State = Mapping[str, object]

_MEMBER_LISTS = {"estimators_", "members_", "stages_"}
_LINKS = ("identity", "exp", "logistic", "softmax")


def check_fitted_state(state: State) -> None:
    """Check the fitted attributes of one of boostwood's estimators."""
    schema = require_type(state.get("schema_"), "schema", Schema)
    n_columns, n_features = schema.n_columns, schema.n_features
    require_integer(state.get("n_features_in_", n_columns), "n_features_in_", n_columns, n_columns)
    require_valid(not schema.extractors or "derived_" in state, "extractors")
    for extractor in schema.extractors:
        require_integer(extractor.column, "extractors", 0, n_columns - 1)
        require_valid(schema.columns[extractor.column].kind == "category", "extractors")
    require_valid(state.keys() & {"trees_", "delegate_", *_MEMBER_LISTS}, "members")
    require_valid(state.get("link_", "identity") in _LINKS, "link")
    n_members, output_counts = _check_members(state), _check_classes(state)
    _check_pruned_columns(state.get("pruned_columns_", {}), schema)
    check_converted_state(state, schema)
    if "derived_" in state:
        n_features += len(_check_transforms(state["derived_"], schema))
    require_integer(state.get("offset_index_", 0), "offset column", 0, schema.n_columns - 1)
    require_integer(state.get("time_index_", 0), "time column", 0, schema.n_columns - 1)
    if "background_" in state:
        indices, values = require_type(state["background_"], "background", tuple)
        indices = require_array(indices, "background", np.int64, None)
        require_indices(indices, "background", schema.n_features)
        require_valid(
            require_array(values, "background", float, len(indices), None).size, "background"
        )
    if "trees_" in state:
        trees = _check_trees(state["trees_"], n_features, output_counts)
        _check_tree_attributes(state, trees)
        n_members = len(trees)
    if "intervals_" in state:
        _check_intervals(state["intervals_"], n_features)
    if "survival_curves_" in state:
        _check_survival_curves(state["survival_curves_"])
    require_valid(0 < require_type(state.get("tree_scale_", 1.0), "scale", float) <= 1, "scale")
    if "sampler_" in state:
        _check_sampler(state["sampler_"], n_features)
    require_valid(-1 <= require_type(state.get("offset_", 0.0), "offset_", float) <= 0, "offset_")
    for name, curve in require_type(state.get("metric_curves_", {}), "history", dict).items():
        require_array(curve, require_type(name, "history", str), float, None)
    if "decision_threshold_" in state:
        _check_decision_threshold(state["decision_threshold_"], state.get("classes_"))
    _check_votes(state, n_members)
    _check_leaderboard(state.get("leaderboard_rows_", []))


def _check_decision_threshold(threshold: object, classes: object) -> None:
    name = "decision threshold"
    positive_index, probability = require_type(threshold, name, tuple)
    require_integer(positive_index, name, 0, 1)
    require_valid(0 < require_type(probability, name, float) < 1, name)
    require_valid(len(require_type(classes, name, np.ndarray)) == 2, name)


def check_sklearn_state(state: State) -> None:
    """Check a scikit-learn object. Its bagging starts up to `n_estimators` processes."""
    if "estimators_" in state:
        n_members = _check_members(state)
        require_integer(state.get("n_estimators"), "number of members", n_members, n_members)


def _check_members(state: State) -> int:
    """Check the list of member estimators, and return its length or 0."""
    names, members = state.keys() & _MEMBER_LISTS, []
    require_valid(len(names) <= 1, "members")
    for name in names:
        members = require_type(state[name], "members", list)
        require_valid(
            members and all(isinstance(item, BaseEstimator) for item in members), "members"
        )
    return len(members)


def _check_pruned_columns(placeholders: object, schema: Schema) -> None:
    for index, placeholder in require_type(placeholders, "pruned columns", dict).items():
        require_integer(index, "pruned columns", 0, schema.n_columns - 1)
        require_valid(schema.columns[index].kind == "category", "pruned columns")
        require_valid(isinstance(placeholder, int | str), "pruned columns")


def _check_classes(state: State) -> list[object]:
    """Check the classes, and return the numbers of outputs that the trees may have."""
    classes, counts = state.get("classes_", []), []
    for labels in classes if isinstance(classes, list) else [classes]:
        array = require_type(labels, "classes", np.ndarray)
        require_valid(array.ndim == 1 and len(array), "classes")
        counts.append(len(array))
    require_valid(
        np.array_equal(np.asarray(state.get("n_classes_", counts)).ravel(), counts), "classes"
    )
    if not counts:
        return [state.get("n_outputs_", 1)]
    return [2, 1] if sum(counts) == 2 and "link_" in state else [sum(counts)]


def _check_trees(value: object, n_features: int, output_counts: list[object]) -> Trees:
    trees = require_type(value, "trees", Trees)
    require_valid(len(trees), "trees")
    require_valid(trees.nodes["feature_index"].max() < n_features, "feature index of a split")
    require_valid(len(trees.init_score) in output_counts, "number of outputs")
    return trees


def _check_tree_attributes(state: State, trees: Trees) -> None:
    n_outputs = len(trees.init_score)
    for name in ("n_stages_", "n_trees_per_iteration_"):
        require_integer(state.get(name, 1), name, 1, len(trees))
    require_integer(state.get("n_outputs_", 1), "number of outputs", 1, n_outputs)
    require_array(state.get("init_score_", trees.init_score), "initial score", float, n_outputs)
    if "seeds_" in state:
        seeds = require_type(state["seeds_"], "seeds", np.ndarray)
        require_valid(seeds.dtype.kind == "i" and seeds.shape == (len(trees),), "seeds")
    if "runs_" in state:
        spans = require_array(state["runs_"], "runs_", np.int64, None, 4)
        require_indices(spans, "runs_", len(trees) + 1)


def _check_transforms(value: object, schema: Schema) -> FeatureTransforms:
    transforms = require_type(value, "derived features", FeatureTransforms)
    encoding, projection = transforms.target_encoding, transforms.projection
    cross = transforms.cross
    require_array(cross.definitions, "crosses", np.int64, None, 3)
    for indices in (encoding.columns, projection.columns, cross.columns):
        require_array(indices, "derived features", np.int64, None)
        require_indices(indices, "derived features", schema.n_features)
    require_valid(len(encoding.encodings) == len(encoding.columns), "target encodings")
    for index, values in zip(encoding.columns, encoding.encodings, strict=True):
        require_valid(schema.n_categories[index] and values.dtype.kind == "f", "target encodings")
        require_valid(values.shape == (schema.n_categories[index] + 1,), "target encodings")
    for values in (projection.lower, projection.upper, projection.center):
        require_array(values, "projections", float, len(projection.columns))
    require_array(projection.weights, "projections", float, None, len(projection.columns))
    require_valid(len(projection.columns) or not len(projection.weights), "projections")
    require_array(cross.factors, "crosses", float, len(cross))
    require_indices(cross.definitions[:, 2], "crosses", RATIO + 1)
    _check_calendar(transforms.calendar, schema)
    return transforms


def _check_calendar(value: object, schema: Schema) -> None:
    calendar = require_type(value, "calendar", Calendar)
    definitions = require_array(calendar.definitions, "calendar", np.int64, None, 4)
    columns, parts, starts, lengths = definitions.T
    require_indices(columns, "calendar", schema.n_columns)
    require_indices(parts, "calendar", len(PART_NAMES))
    require_valid(all(schema.columns[j].kind == "datetime" for j in columns), "calendar")
    require_valid(
        ((lengths > 0) & (starts >= MIN_SECONDS) & (starts <= MAX_SECONDS)).all(), "calendar"
    )
    require_valid(
        len(require_type(calendar.time_zones, "calendar", list)) == len(calendar), "calendar"
    )
    for j, name in zip(columns, calendar.time_zones, strict=True):
        require_valid(
            name in (schema.columns[j].time_zone or UTC, UTC), "time zone of a calendar feature"
        )


def _check_intervals(value: object, n_features: int) -> None:
    intervals = require_type(value, "intervals", Intervals)
    _check_trees(intervals.center, n_features, [1])
    _check_trees(intervals.log_scale, n_features + 1, [1])
    require_array(intervals.ratios, "intervals", float, None)
    if intervals.earlier is not None:
        earlier = require_type(intervals.earlier, "intervals", EarlierRatios)
        require_integer(earlier.time_index, "intervals", 0, n_features - 1)
        require_type(earlier.end, "intervals", float)
        require_array(earlier.ratios, "intervals", float, None)


def _check_survival_curves(value: object) -> None:
    name = "survival curves"
    if isinstance(value, AcceleratedFailureTime):
        shift, scale = (require_type(x, name, float) for x in (value.shift, value.scale))
        is_known = require_type(value.distribution, name, str) in DISTRIBUTIONS
        require_valid(is_known and np.isfinite([shift, scale]).all() and scale > 0, name)
        return
    curves = require_type(value, name, ProportionalHazards)
    n_knots = len(require_array(curves.times, name, float, None))
    require_valid(n_knots and np.isfinite(require_type(curves.center, name, float)), name)
    for values in (curves.times, require_array(curves.cumulative_hazards, name, float, n_knots)):
        require_valid(np.isfinite(values).all() and (np.diff(values, prepend=0) >= 0).all(), name)


def _check_sampler(value: object, n_features: int) -> None:
    from boostwood.ensemble.resampling import Sampler  # Other estimators do not import it.

    sampler = require_type(value, "sampler", Sampler)
    require_integer(sampler.n_rows, "sampler", 1, MAX_ROWS)
    require_integer(1 if sampler.n_draws is None else sampler.n_draws, "sampler", 1, MAX_ROWS)
    require_integer(sampler.n_columns, "sampler", 0, n_features)
    require_integer(sampler.n_drawn_columns, "sampler", 0, n_features)


def _check_votes(state: State, n_members: int) -> None:
    if "estimator_weights_" in state:
        weights = require_array(state["estimator_weights_"], "estimator weights", float, None)
        require_valid(len(weights) >= n_members, "estimator weights")
    if "committees_" in state:
        voters = require_array(state["committees_"], "committees", np.int64, None, 3)
        is_earlier = ~voters < np.arange(len(voters))[:, None]
        require_valid((is_earlier & (voters < n_members)).all(), "committees")


def _check_leaderboard(rows: object) -> None:
    for row in require_type(rows, "leaderboard", list):
        types = list(map(type, require_type(row, "leaderboard", tuple)))
        require_valid(types == [str, float, float, float], "leaderboard")
