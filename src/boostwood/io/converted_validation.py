"""The checks of `validation` for the parts that only a converted model has."""

from collections.abc import Mapping

import numpy as np

from boostwood.data.schema import Schema
from boostwood.features.lookup import FLOOR, NOT_AT_MOST, Lookups, LookupTable
from boostwood.features.masking import Masking
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.checks import require_array, require_indices, require_type, require_valid
from boostwood.model.trees import Trees


def check_converted_state(state: Mapping[str, object], schema: Schema) -> None:
    """Check the attributes of a converted estimator. Any other must have none of its transforms."""
    transforms = state.get("derived_", FeatureTransforms())
    transforms = require_type(transforms, "derived features", FeatureTransforms)
    tables = require_type(
        require_type(transforms.lookups, "lookups", Lookups).tables, "lookups", list
    )
    masking = require_type(transforms.masking, "masking", Masking)
    for table in tables:
        _check_table(require_type(table, "lookups", LookupTable), schema)
    require_indices(
        require_array(masking.columns, "masking", np.int64, None), "masking", schema.n_columns
    )
    require_valid(type(masking.lower) is type(masking.upper) is float, "masking")
    if "library_" not in state:
        require_valid(not tables and not len(masking), "derived features")
        return
    require_type(state["library_"], "library", str)
    require_type(state.get("link_scale_"), "link", float)
    require_valid({"derived_", "link_", "has_category_names_"} <= state.keys(), "converted model")
    if "classes_" in state:
        require_valid({"multilabel_", "zero_is_positive_"} <= state.keys(), "classes")
    else:
        quantiles = require_array(state.get("sorted_quantiles_"), "quantiles", float, None)
        require_valid(len(quantiles) in (0, state.get("n_outputs_")), "quantiles")
    coded_columns = require_array(state.get("coded_columns_"), "coded columns", np.int64, None)
    require_indices(coded_columns, "coded columns", schema.n_columns)
    n_trees = len(require_type(state.get("trees_"), "trees", Trees))
    require_valid(state.get("aggregation_") in ("sum", "mean", "weighted_median"), "aggregation")
    if state["aggregation_"] == "weighted_median":
        require_array(state.get("estimator_weights_"), "estimator weights", float, n_trees)


def _check_table(table: LookupTable, schema: Schema) -> None:
    n_terms = len(require_array(table.columns, "lookups", np.int64, None))
    require_indices(table.columns, "lookups", schema.n_columns)
    require_array(table.operations, "lookups", np.int64, n_terms)
    require_indices(table.operations, "lookups", NOT_AT_MOST + 1)
    require_array(table.operands, "lookups", float, n_terms)
    require_array(table.multipliers, "lookups", np.int64, n_terms)
    n_keys = len(require_array(table.keys, "lookups", np.int64, None))
    width = require_array(table.values, "lookups", np.float32, n_keys + 1, None).shape[1]
    statistics = require_type(table.statistics, "lookups", list)
    require_valid((table.operations <= FLOOR).any(), "lookups")
    require_valid(width and len(statistics) in (0, width), "lookups")
    require_valid(all(isinstance(statistic, str) for statistic in statistics), "lookups")
