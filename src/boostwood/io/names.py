"""The names in a model file, and the Python names that they stand for.

Stored names, on the left of each table, never change. To rename a class, a field or a fitted
attribute, edit the right side. The arrays of `Trees` are named in `tree_encoding`, and the fields
of `Schema` in `data.serialization`. Estimator classes and parameters are stored by public name.
"""

type Records = dict[str, tuple[str, dict[str, str]]]

# The entries of RECORDS that implement `Extractor`. They need format 3.
EXTRACTORS: Records = {
    "TextFeatures": (
        "boostwood.features.text.TextFeatures",
        {name: name for name in ("column", "n_scores", "hashes", "scales", "weights")},
    ),
}
_LOOKUP_FIELDS = "columns operations operands multipliers keys values statistics"
# Each dataclass by its stored kind: its import path, and its fields in stored order. A dot
# selects a field of a nested dataclass.
RECORDS: Records = {
    **EXTRACTORS,
    "Derived": (
        "boostwood.features.transforms.FeatureTransforms",
        {
            "looked_up": "target_encoding.columns",
            "statistics": "target_encoding.encodings",
            "projected": "projection.columns",
            "low": "projection.lower",
            "high": "projection.upper",
            "centre": "projection.center",
            "weights": "projection.weights",
            "crossed": "cross.definitions",
            "factors": "cross.factors",
            "calendar": "calendar",
            "lookups": "lookups",
            "masking": "masking",
        },
    ),
    "Lookups": ("boostwood.features.lookup.Lookups", {"tables": "tables"}),
    "LookupTable": (
        "boostwood.features.lookup.LookupTable",
        {name: name for name in _LOOKUP_FIELDS.split()},
    ),
    "Masking": (
        "boostwood.features.masking.Masking",
        {"columns": "columns", "lower": "lower", "upper": "upper"},
    ),
    "Calendar": (
        "boostwood.features.calendar.Calendar",
        {"definitions": "definitions", "time_zones": "time_zones"},
    ),
    "Intervals": (
        "boostwood.model.intervals.Intervals",
        {"centre": "center", "log_size": "log_scale", "ratios": "ratios", "earlier": "earlier"},
    ),
    "EarlierRatios": (
        "boostwood.model.intervals.EarlierRatios",
        {"time_index": "time_index", "end": "end", "ratios": "ratios"},
    ),
    "ProportionalHazards": (
        "boostwood.model.survival_curves.ProportionalHazards",
        {name: name for name in ("times", "cumulative_hazards", "center")},
    ),
    "AcceleratedFailureTime": (
        "boostwood.model.survival_curves.AcceleratedFailureTime",
        {name: name for name in ("distribution", "shift", "scale")},
    ),
    "Sampler": (
        "boostwood.ensemble.resampling.Sampler",
        {
            "n_rows": "n_rows",
            "n_draws": "n_draws",
            "weights": "weights",
            "replace_rows": "replace_rows",
            "n_columns": "n_columns",
            "n_drawn_columns": "n_drawn_columns",
            "replace_columns": "replace_columns",
        },
    ),
}
# The fields that older formats lack. They are omitted if they are empty.
OPTIONAL_FIELDS = {"calendar", "earlier", "lookups", "masking"}

# Fitted attributes that scikit-learn or the manual names. Both names are equal.
_PUBLIC_ATTRIBUTES = """
    best_iteration_ classes_ do_early_stopping_ estimator_ estimator_errors_ estimator_weights_
    estimators_ feature_names_in_ final_estimator_ is_categorical_ le_ max_features_ n_classes_
    n_estimators_ n_features_in_ n_iter_ n_outputs_ n_trees_per_iteration_ oob_decision_function_
    oob_errors_ oob_improvement_ oob_prediction_ oob_score_ oob_scores_ pruned_columns_ schema_
    stack_method_ train_loss_ train_score_ validation_loss_ validation_score_
    huber_delta_ l2_regularization_ learning_rate_ max_bins_ max_depth_ max_leaf_nodes_
    min_hessian_leaf_ min_samples_leaf_ patience_ subsample_ tweedie_power_
"""
ATTRIBUTES = {name: name for name in _PUBLIC_ATTRIBUTES.split()} | {
    "aggregation_": "aggregation_",
    "algorithm_": "algorithm_",
    "background_": "background_",
    "coded_columns_": "coded_columns_",
    "committees_": "committees_",
    "constant_": "constant_",
    "decision_threshold_": "decision_threshold_",
    "delegate_": "delegate_",
    "derived_": "transforms_",
    "fits_": "fit_records_",
    "has_category_names_": "has_category_names_",
    "has_offset_": "has_offset_",
    "init_estimator_": "init_estimator_",
    "init_score_": "init_score_",
    "intervals_": "intervals_",
    "leaderboard_rows_": "leaderboard_rows_",
    "library_": "library_",
    "link_": "link_",
    "link_scale_": "link_scale_",
    "members_": "members_",
    "metric_curves_": "metric_curves_",
    "multilabel_": "multilabel_",
    "n_quantiles_": "n_quantiles_",
    "n_stages_": "n_stages_",
    "offset_": "offset_",
    "offset_index_": "offset_index_",
    "runs_": "booster_ranges_",
    "sampler_": "sampler_",
    "seed_": "seed_",
    "seeds_": "seeds_",
    "sorted_quantiles_": "sorted_quantiles_",
    "stages_": "stages_",
    "survival_curves_": "survival_curves_",
    "time_index_": "time_index_",
    "tree_scale_": "tree_scale_",
    "trees_": "trees_",
    "zero_is_positive_": "zero_is_positive_",
    # scikit-learn's stacking classes keep these two private.
    "_label_encoder": "_label_encoder",
    "_n_feature_outs": "_n_feature_outs",
}
# Entries for single classes. Each replaces the entry of ATTRIBUTES that has its Python name.
CLASS_ATTRIBUTES = {"BoostClassifier": {"key_": "seed_"}, "BoostRegressor": {"key_": "seed_"}}

# The module of each scikit-learn class that holds only plain data. Its trees do until fitted.
SKLEARN_MODULES = {
    **dict.fromkeys(("LinearRegression", "LogisticRegression", "Ridge", "RidgeCV"), "linear_model"),
    **dict.fromkeys(("DecisionTreeClassifier", "DecisionTreeRegressor"), "tree"),
    **dict.fromkeys(("ExtraTreeClassifier", "ExtraTreeRegressor"), "tree"),
    **dict.fromkeys(("BaggingClassifier", "BaggingRegressor"), "ensemble"),
    **dict.fromkeys(("DummyClassifier", "DummyRegressor"), "dummy"),
    **dict.fromkeys(("KFold", "StratifiedKFold"), "model_selection"),
    "LabelEncoder": "preprocessing",
}


def get_stored_names(class_name: str) -> dict[str, str]:
    """Return the stored name of each fitted attribute of an estimator class, by Python name."""
    entries = ATTRIBUTES | CLASS_ATTRIBUTES.get(class_name, {})
    return {python_name: stored_name for stored_name, python_name in entries.items()}
