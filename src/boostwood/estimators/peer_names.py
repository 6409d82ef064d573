"""Errors for the parameter names of LightGBM, XGBoost and CatBoost, which name boostwood's."""

import inspect
from collections.abc import Callable, Collection

from boostwood.errors import InvalidParameterError

# The peers' names, by the parameter that replaces them and a remark on its values.
_REPLACEMENTS = {
    ("loss", ""): "objective application loss_function fobj obj",
    ("n_estimators", ""): "num_iterations num_boost_round num_round num_rounds "
    "num_trees n_iter nrounds iterations max_iter",
    ("learning_rate", ""): "eta shrinkage_rate",
    ("max_depth", ""): "depth",
    ("max_leaf_nodes", ""): "num_leaves num_leaf max_leaves",
    ("max_leaf_nodes", "With it, trees grow leaf-wise"): "grow_policy",
    ("min_samples_leaf", ""): "min_child_samples min_data_in_leaf min_data",
    (
        "min_hessian_leaf",
        "",
    ): "min_child_weight min_sum_hessian_in_leaf min_sum_hessian min_hessian",
    ("min_split_gain", ""): "gamma min_split_loss min_gain_to_split",
    ("l1_regularization", ""): "reg_alpha lambda_l1",
    ("l1_regularization", "For a loss's alpha, use quantile or huber_delta"): "alpha",
    ("l2_regularization", ""): "reg_lambda lambda_l2 lambda l2_leaf_reg",
    ("subsample", ""): "bagging_fraction sub_row",
    ("subsample", "Rows are drawn in every iteration"): "subsample_freq bagging_freq "
    "bootstrap_type bagging_temperature sampling_method data_sample_strategy",
    ("max_features", ""): "colsample_bynode feature_fraction_bynode",
    ("max_features", "Features are drawn for each node"): "colsample_bytree colsample_bylevel "
    "feature_fraction sub_feature rsm",
    ("max_bins", ""): "max_bin border_count",
    ("dropout_rate", ""): "drop_rate rate_drop",
    (
        "dropout_rate",
        "A positive value selects DART; for plain boosting, omit it",
    ): "boosting boosting_type booster",
    ("dropout_skip_rate", ""): "skip_drop",
    ("categorical_features", "Strings and categorical types need no listing"): "cat_features "
    "categorical_feature categorical_column enable_categorical feature_types",
    ("monotonic_cst", ""): "monotone_constraints monotone_constraint",
    ("interaction_cst", ""): "interaction_constraints",
    ("class_weight", "For example, class_weight={1: 10}"): "scale_pos_weight class_weights",
    ("class_weight", "Its value is 'balanced'"): "is_unbalance auto_class_weights",
    ("quantile", ""): "quantile_alpha",
    ("huber_delta", ""): "huber_slope",
    ("tweedie_power", ""): "tweedie_variance_power",
    ("scoring", "It takes scikit-learn's scorers, or a list of them"): "metric metrics "
    "eval_metric feval custom_metric",
    ("scoring", "Its first entry decides early stopping"): "first_metric_only",
    ("patience", ""): "early_stopping_rounds early_stopping_round od_wait od_type n_iter_no_change",
    ("patience", "The model ends at the best iteration"): "use_best_model",
    ("warm_start", "Set it on the fitted or loaded model"): "init_model xgb_model",
    ("checkpoint_directory", ""): "save_snapshot snapshot_file snapshot_freq snapshot_interval",
    ("device", "Its values are 'cpu' and 'cuda'"): "device_type task_type gpu_id",
    ("n_jobs", ""): "num_threads num_thread nthread nthreads thread_count",
    ("random_state", ""): "seed random_seed bagging_seed feature_fraction_seed",
    ("verbose", ""): "verbosity silent logging_level verbose_eval",
    ("X_val", "Pass y_val with it, and further sets as validation_sets"): "eval_set valid_sets "
    "evals eval_X",
    ("y_val", ""): "eval_y",
    ("validation_sets", "Its keys are the names"): "eval_names valid_names",
    ("sample_weight", ""): "weight",
    ("sample_weight_val", ""): "eval_sample_weight sample_weight_eval_set",
    ("offset", ""): "init_score base_margin baseline base_score",
    ("offset_val", ""): "eval_init_score base_margin_eval_set",
    ("groups", "It holds each row's label, and BoostRanker ranks within it"): "group qid group_id",
    ("groups_val", "It holds each row's label"): "eval_group eval_qid",
    ("top_k", "It is the one cutoff of NDCG, in training and in validation"): "eval_at "
    "ndcg_eval_at lambdarank_truncation_level lambdarank_num_pair_per_sample",
    ("gain", "Its values are 'exponential' and 'linear'"): "label_gain ndcg_exp_gain",
    ("distribution", ""): "aft_loss_distribution",
    ("callback", "It takes a function or a list of functions"): "callbacks",
}
# The peers' names that no parameter replaces, by what to do.
_ADVICE = {
    "Omit it: it is read from the data": "num_class num_classes classes_count feature_name",
    "Omit it: training is always deterministic, and on histograms": "tree_method deterministic "
    "force_col_wise force_row_wise predictor",
    "Omit it: NaN and None are missing values": "missing use_missing zero_as_missing nan_mode",
    "Omit it: it has no equivalent": "max_delta_step max_drop uniform_drop one_drop sample_type "
    "normalize_type linear_tree path_smooth extra_trees cat_smooth cat_l2 max_cat_threshold "
    "max_cat_to_onehot one_hot_max_size random_strength min_data_in_bin subsample_for_bin "
    "boost_from_average num_parallel_tree use_label_encoder allow_writing_files train_dir",
    "Read feature_importances_, or split_counts_ of Boost*": "importance_type",
    "Read history_ of Boost* after fit": "evals_result",
    "Use apply": "pred_leaf",
    "Use explain": "pred_contrib pred_contribs pred_interactions",
    "Use to_model().predict_raw": "raw_score output_margin",
    "Use staged_predict": "num_iteration iteration_range ntree_limit ntree_end start_iteration",
}
# The peers' objectives and metrics, by the value of `loss` or `scoring` that replaces them.
_VALUES = {
    "loss": {
        "log_loss": "binary multiclass softmax binary:logistic multi:softprob multi:softmax "
        "Logloss MultiClass",
        "squared_error": "regression regression_l2 l2 mse rmse reg:squarederror RMSE",
        "absolute_error": "regression_l1 l1 mae reg:absoluteerror MAE",
        "cross_entropy": "xentropy reg:logistic CrossEntropy",
        "quantile": "reg:quantileerror Quantile",
        "poisson": "count:poisson Poisson",
        "gamma": "reg:gamma",
        "tweedie": "reg:tweedie Tweedie",
        "ndcg": "lambdarank rank:ndcg",
        "cox": "survival:cox Cox",
        "aft": "survival:aft SurvivalAft",
    },
    "scoring": {
        "roc_auc": "auc AUC",
        "average_precision": "aucpr PRAUC",
        "neg_log_loss": "binary_logloss multi_logloss logloss mlogloss Logloss",
        "accuracy": "binary_error multi_error error merror Accuracy",
        "neg_root_mean_squared_error": "rmse RMSE",
        "neg_mean_squared_error": "l2 mse",
        "neg_mean_absolute_error": "l1 mae MAE",
        "neg_mean_absolute_percentage_error": "mape MAPE",
    },
}
_PEER_REPLACEMENTS = {name: key for key, names in _REPLACEMENTS.items() for name in names.split()}
_PEER_ADVICE = {name: advice for advice, names in _ADVICE.items() for name in names.split()}
PEER_NAMES = frozenset(_PEER_REPLACEMENTS | _PEER_ADVICE)


def reject_peer_value(parameter: str, value: object) -> None:
    """Raise an error if `value` is a peer's name for a value of `loss` or `scoring`."""
    for replacement, names in _VALUES[parameter].items() if isinstance(value, str) else ():
        if value in names.split():
            raise InvalidParameterError(f"{parameter}={value!r} is not valid. Use {replacement!r}.")


def reject_peer_callbacks(callback: object) -> None:
    """Raise TypeError if `callback` is, or lists, a callback of a peer."""
    for function in callback if isinstance(callback, list | tuple) else [callback]:
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        if package in ("lightgbm", "xgboost", "catboost"):
            raise TypeError(
                f"callback takes functions of a Progress, not the callbacks of {package}. Use "
                "patience for early stopping, verbose for logging, and history_ for the metrics."
            )


def get_replacement(name: str) -> str | None:
    """Return the parameter that replaces a peer's parameter, if there is one."""
    return _PEER_REPLACEMENTS.get(name, (None, ""))[0]


def describe_peer_name(estimator_class: type, name: str, caller: str = "__init__") -> str | None:
    """Return what replaces the peer's parameter `name` of the method `caller`, if anything does."""
    if name in _PEER_ADVICE:
        return f"{_PEER_ADVICE[name]}."
    replacement, remark = _PEER_REPLACEMENTS.get(name, ("", ""))
    for method, location in (("__init__", " in the constructor"), ("fit", " in fit")):
        if replacement in inspect.signature(getattr(estimator_class, method)).parameters:
            return f"Use {replacement}{location * (method != caller)}. {remark}".rstrip(". ") + "."
    return f"It corresponds to {replacement}, which this estimator lacks." if replacement else None


def reject_peer_names(
    estimator_class: type,
    names: Collection[str],
    method: Callable[..., object],
    error_class: type[Exception] = TypeError,
) -> None:
    """Raise an error that lists those of `names` that `method` lacks and a peer has."""
    if PEER_NAMES.isdisjoint(names):
        return
    parameters = inspect.signature(method).parameters
    if any(x.kind == x.VAR_KEYWORD for x in parameters.values()):
        return
    owner = f"{estimator_class.__name__}.{method.__name__}".removesuffix(".__init__")
    lines = [
        f"{owner} has no parameter {name!r}. {advice}"
        for name in names
        if name not in parameters
        and (advice := describe_peer_name(estimator_class, name, method.__name__))
    ]
    if lines:
        raise error_class("\n".join(lines)) from None
