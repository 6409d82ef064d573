"""The fits that digests.py records, by estimator family."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from digest_tables import (
    COMPLETE_COLUMNS,
    MIXED_COLUMNS,
    Case,
    add_identifier,
    aggregate_frequencies,
    duplicate_rows,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import boostwood as bw


def compute_pseudo_huber_gradients(y_true, raw_scores):
    scale = np.sqrt(1 + (raw_scores - y_true) ** 2)
    return (raw_scores - y_true) / scale, 1 / scale


def compute_logistic_gradients(y_true, raw_scores):
    probabilities = 1 / (1 + np.exp(-raw_scores))
    return probabilities - y_true, probabilities * (1 - probabilities)


def compute_softmax_gradients(y_true, raw_scores):
    probabilities = np.exp(raw_scores) / np.exp(raw_scores).sum(axis=1, keepdims=True)
    one_hot = np.eye(raw_scores.shape[1])[y_true.astype(int)]
    return probabilities - one_hot, probabilities * (1 - probabilities)


def score_median_error(estimator, X, y):
    return -np.median(np.abs(estimator.predict(X) - y))


WEIGHTS = {"sample_weight": "weight"}
WEIGHTS_AND_OFFSETS = WEIGHTS | {"offset": "offset"}
REGRESSION_LOSSES = {
    "squared_error": ("continuous", {}),
    "absolute_error": ("continuous", {}),
    "huber": ("continuous", {}),
    "quantile": ("continuous", {"quantile": 0.8}),
    "poisson": ("count", {}),
    "gamma": ("positive", {}),
    "tweedie": ("count", {"tweedie_power": 1.3}),
}


def generate_boost_cases() -> Iterator[tuple[str, Case]]:
    regressor = functools.partial(bw.BoostRegressor, n_estimators=12, n_jobs=1)
    classifier = functools.partial(bw.BoostClassifier, n_estimators=12, n_jobs=1)
    auto = {"n_estimators": "auto", "learning_rate": 0.3}
    stopping = {"n_estimators": 80, "learning_rate": 0.4, "patience": 4}
    weighted, offset = {"fit_columns": WEIGHTS}, {"fit_columns": WEIGHTS_AND_OFFSETS}
    warm_start = {"warm_start_params": {"warm_start": True, "n_estimators": 20}}
    for loss, (target, params) in REGRESSION_LOSSES.items():
        yield loss, Case(regressor(loss, **params), target)
        yield (
            f"{loss}_offset_stopping",
            Case(regressor(loss, **params, **stopping), target, **offset),
        )
        yield f"{loss}_auto", Case(regressor(loss, **params, **auto), target, **weighted)
    for target in ("binary", "multiclass", "many_classes", ["label_0", "label_1"]):
        name = target if isinstance(target, str) else "multilabel"
        yield name, Case(classifier(), target, has_shap=True)
        yield f"{name}_stopping", Case(classifier(**stopping), target, **weighted)
        yield f"{name}_auto", Case(classifier(**auto), target)
        yield f"{name}_warm_start", Case(classifier(), target, **warm_start)
    targets, quantiles = ["continuous", "continuous_2"], {"quantile": [0.1, 0.5, 0.9]}
    validated = {"has_validation_set": True}
    yield from {
        "default_regression": Case(bw.BoostRegressor(n_jobs=1), has_shap=True),
        "default_binary": Case(bw.BoostClassifier(n_jobs=1), "binary", has_shap=True),
        "default_multiclass": Case(bw.BoostClassifier(n_jobs=1), "multiclass", n_rows=400),
        "default_tiny": Case(bw.BoostRegressor(n_jobs=1), n_rows=24),
        "large_auto": Case(regressor(**auto), n_rows=7000, has_shap=True),
        "large_noise": Case(classifier(**auto), "binary", [*MIXED_COLUMNS, "noise_category"], 4000),
        "large_two_threads": Case(regressor(n_jobs=2), n_rows=20_000, **weighted),
        "auto_two_threads": Case(classifier(**auto, n_jobs=2), "binary", n_rows=2500),
        "derived_columns": Case(regressor(derived_columns=True), n_rows=7000),
        "no_derived_columns": Case(regressor(**auto, derived_columns=False)),
        "binary_offset": Case(classifier(**auto), "binary", **offset),
        "offset_column": Case(
            regressor("poisson", offset_column="offset"), "count", [*MIXED_COLUMNS, "offset"]
        ),
        "multioutput": Case(regressor(**stopping), targets),
        "multioutput_auto": Case(regressor(**auto), targets),
        "quantiles": Case(regressor("quantile", **quantiles), **weighted),
        "quantiles_auto": Case(regressor("quantile", **quantiles, **auto)),
        "intervals": Case(regressor(intervals=True), **weighted),
        "intervals_auto": Case(regressor("gamma", intervals=True, **auto), "positive"),
        "intervals_validation": Case(regressor(intervals=True, **stopping), **validated),
        "validation": Case(regressor(), **validated, **offset),
        "validation_stopping": Case(classifier(**stopping), "binary", **validated, **weighted),
        "validation_auto": Case(classifier(**auto), "multiclass", **validated),
        "scoring_name": Case(classifier(**stopping, scoring="roc_auc"), "binary", **weighted),
        "scoring_auto": Case(classifier(**auto, scoring="accuracy"), "multiclass", n_rows=300),
        "scoring_function": Case(regressor(**stopping, scoring=score_median_error)),
        "scoring_validation": Case(regressor(scoring="r2"), **validated, **offset),
        "callback": Case(regressor(), callback_parameter="callback"),
        "callback_auto": Case(classifier(**auto), "binary", callback_parameter="callback"),
        "custom_loss": Case(regressor(compute_pseudo_huber_gradients), **offset),
        "custom_loss_binary": Case(classifier(compute_logistic_gradients, **auto), "binary"),
        "custom_loss_multiclass": Case(classifier(compute_softmax_gradients), "multiclass"),
        "custom_loss_scoring": Case(
            regressor(compute_pseudo_huber_gradients, **stopping, scoring="r2")
        ),
        "poisson_warm_start": Case(regressor("poisson"), "count", **warm_start, **offset),
        "derived_warm_start": Case(regressor(derived_columns=True), **warm_start),
        "auto_warm_start": Case(
            classifier(**auto),
            "multiclass",
            n_rows=300,
            warm_start_params={"warm_start": True, "n_estimators": 120},
        ),
        "class_weight": Case(classifier(class_weight="balanced", **auto), "binary", **weighted),
        "class_weight_dict": Case(classifier(class_weight={0: 3.0}), "multiclass"),
        "monotonic": Case(regressor(monotonic_cst={"x2": 1, "x3": -1}, **auto)),
        "monotonic_quantile": Case(regressor("absolute_error", monotonic_cst={"x3": -1})),
        "interactions": Case(regressor(interaction_cst=[["x0", "x1"], ["x2", "shop"]], **auto)),
        "sampling": Case(regressor(subsample=0.6, max_features=0.5, max_leaf_nodes=9)),
        "max_bins": Case(regressor(max_bins=700), n_rows=2500),
        "groups": Case(regressor(**auto), fit_columns={"groups": "group"}),
        "duplicates": Case(regressor(**auto), preprocess=duplicate_rows),
        "identifier": Case(regressor(**auto), preprocess=add_identifier),
        "frequencies": Case(
            classifier(**auto),
            "binary",
            ["small_integer", "colour", "date"],
            n_rows=7000,
            fit_columns={"sample_weight": "frequency"},
            preprocess=aggregate_frequencies,
        ),
        "sparse": Case(regressor(), is_sparse=True, has_shap=True),
        "sparse_auto": Case(classifier(**auto), "binary", is_sparse=True),
    }.items()


def generate_hist_cases() -> Iterator[tuple[str, Case]]:
    common = {"max_iter": 10, "random_state": 0, "n_jobs": 1}
    regressor = functools.partial(bw.HistGradientBoostingRegressor, **common)
    classifier = functools.partial(bw.HistGradientBoostingClassifier, **common)
    stopping = {"max_iter": 60, "learning_rate": 0.5, "early_stopping": True, "n_iter_no_change": 3}
    weighted = {"fit_columns": WEIGHTS}
    for loss in ("squared_error", "absolute_error", "quantile", "poisson", "gamma"):
        target, params = REGRESSION_LOSSES[loss]
        yield loss, Case(regressor(loss, **params), target)
        yield f"{loss}_stopping", Case(regressor(loss, **params, **stopping), target, **weighted)
    for target in ("binary", "multiclass"):
        yield target, Case(classifier(), target, has_shap=True)
        yield f"{target}_stopping", Case(classifier(**stopping), target, **weighted)
    warm_start = {"warm_start_params": {"warm_start": True, "max_iter": 70}}
    yield from {
        "scoring_name": Case(classifier(**stopping, scoring="roc_auc"), "binary", **weighted),
        "scoring_none": Case(classifier(**stopping, scoring=None), "multiclass"),
        "scoring_function": Case(regressor(**stopping, scoring=score_median_error)),
        "scoring_train": Case(regressor(**stopping, scoring="r2", validation_fraction=None)),
        "stopping_train": Case(regressor(**stopping, validation_fraction=None, tol=0.02)),
        "validation": Case(regressor(**stopping), has_validation_set=True, **weighted),
        "warm_start": Case(regressor(), **warm_start),
        "warm_start_stopping": Case(
            classifier(**stopping | {"max_iter": 3}), "binary", **warm_start
        ),
        "class_weight": Case(classifier(class_weight="balanced", **stopping), "multiclass"),
        "constraints": Case(regressor(monotonic_cst={"x3": -1}, interaction_cst="pairwise")),
        "sampling": Case(regressor(max_features=0.5, max_bins=31, l2_regularization=2.0)),
        "large_two_threads": Case(classifier(n_jobs=2), "binary", n_rows=20_000),
        "sparse": Case(regressor(), is_sparse=True),
    }.items()


def generate_gradient_cases() -> Iterator[tuple[str, Case]]:
    common = {"n_estimators": 10, "random_state": 0, "n_jobs": 1}
    regressor = functools.partial(bw.GradientBoostingRegressor, **common)
    classifier = functools.partial(bw.GradientBoostingClassifier, **common)
    stopping = {"n_estimators": 80, "learning_rate": 0.6, "n_iter_no_change": 3, "subsample": 0.7}
    weighted, complete = {"fit_columns": WEIGHTS}, {"columns": COMPLETE_COLUMNS}
    for loss in ("squared_error", "absolute_error", "huber", "quantile"):
        yield loss, Case(regressor(loss=loss), has_shap=True)
        yield f"{loss}_stopping", Case(regressor(loss=loss, **stopping), **weighted)
    for loss, target in (
        ("log_loss", "binary"),
        ("log_loss", "multiclass"),
        ("exponential", "binary"),
    ):
        yield f"{loss}_{target}", Case(classifier(loss=loss), target)
        yield (
            f"{loss}_{target}_stopping",
            Case(classifier(loss=loss, **stopping), target, **weighted),
        )
    warm_start = {"warm_start_params": {"warm_start": True, "n_estimators": 18}}
    yield from {
        "init_zero": Case(regressor(init="zero")),
        "init_regressor": Case(regressor(init=Ridge(), **stopping), **complete, **weighted),
        "init_classifier": Case(classifier(init=LogisticRegression()), "multiclass", **complete),
        "monitor": Case(regressor(subsample=0.8), callback_parameter="monitor"),
        "warm_start": Case(classifier(subsample=0.8), "multiclass", **warm_start),
        "warm_start_stopping": Case(regressor(n_iter_no_change=3), **warm_start),
        "pruning": Case(regressor(ccp_alpha=0.02, max_features=3, min_impurity_decrease=0.5)),
        "two_threads": Case(regressor(n_jobs=2, max_leaf_nodes=6), n_rows=7000),
        "sparse": Case(classifier(), "binary", is_sparse=True),
    }.items()


def generate_tree_cases() -> Iterator[tuple[str, Case]]:
    regressor = functools.partial(bw.DecisionTreeRegressor, random_state=0, n_jobs=1)
    classifier = functools.partial(bw.DecisionTreeClassifier, random_state=0, n_jobs=1)
    weighted = {"fit_columns": WEIGHTS}
    yield from {
        "squared_error": Case(regressor(), has_shap=True),
        "absolute_error": Case(regressor(criterion="absolute_error"), columns=COMPLETE_COLUMNS),
        "poisson": Case(regressor(criterion="poisson", max_depth=6), "positive", **weighted),
        "gini": Case(classifier(), "binary", **weighted),
        "entropy": Case(classifier(criterion="entropy", class_weight="balanced"), "multiclass"),
        "multioutput": Case(regressor(max_leaf_nodes=20), ["continuous", "continuous_2"]),
        "multilabel": Case(classifier(min_samples_leaf=5), ["label_0", "label_1"]),
        "random_splitter": Case(regressor(splitter="random", max_features=3)),
        "pruning": Case(classifier(ccp_alpha=0.003), "multiclass"),
        "monotonic": Case(regressor(monotonic_cst=[0, 0, -1, 0]), columns=COMPLETE_COLUMNS),
        "two_threads": Case(regressor(n_jobs=2, max_depth=8), n_rows=20_000),
        "sparse": Case(classifier(), "multiclass", is_sparse=True),
    }.items()


def generate_forest_cases() -> Iterator[tuple[str, Case]]:
    common = {"n_estimators": 8, "random_state": 0, "n_jobs": 1}
    for name, regressor_class, classifier_class in (
        ("random", bw.RandomForestRegressor, bw.RandomForestClassifier),
        ("extra", bw.ExtraTreesRegressor, bw.ExtraTreesClassifier),
    ):
        regressor = functools.partial(regressor_class, **common)
        classifier = functools.partial(classifier_class, **common)
        out_of_bag = {"bootstrap": True, "oob_score": True}
        cases = {
            "regression": Case(regressor(max_depth=6), has_shap=True),
            "binary": Case(classifier(**out_of_bag), "binary", fit_columns=WEIGHTS),
            "many_classes": Case(classifier(n_jobs=2), "many_classes"),
            "multioutput": Case(regressor(**out_of_bag, max_samples=0.5), ["count", "positive"]),
            "class_weight": Case(classifier(class_weight="balanced_subsample"), "multiclass"),
            "warm_start": Case(
                regressor(), warm_start_params={"warm_start": True, "n_estimators": 11}
            ),
            "sparse": Case(classifier(), "binary", is_sparse=True),
        }
        yield from ((f"{name}_{suffix}", case) for suffix, case in cases.items())


def generate_adaboost_cases() -> Iterator[tuple[str, Case]]:
    common = {"n_estimators": 10, "random_state": 0, "n_jobs": 1}
    regressor = functools.partial(bw.AdaBoostRegressor, **common)
    classifier = functools.partial(bw.AdaBoostClassifier, **common)
    tree = bw.DecisionTreeClassifier(max_depth=4)
    weighted, complete = {"fit_columns": WEIGHTS}, {"columns": COMPLETE_COLUMNS}
    for loss in ("linear", "square", "exponential"):
        yield loss, Case(regressor(loss=loss, learning_rate=0.7), **weighted)
    for algorithm in ("SAMME", "SAMME.R"):
        yield algorithm, Case(classifier(tree, algorithm=algorithm), "multiclass", **weighted)
    yield from {
        "stumps": Case(classifier(), "binary", has_shap=True),
        "sklearn_classifier": Case(classifier(LogisticRegression()), "binary", **complete),
        "sklearn_regressor": Case(regressor(Ridge()), **complete),
        "sklearn_tree": Case(classifier(DecisionTreeClassifier(max_depth=2)), "binary", **complete),
        "multiboost": Case(bw.MultiBoostClassifier(tree, **common), "multiclass", **weighted),
        "multiboost_default": Case(bw.MultiBoostClassifier(**common), "binary"),
        "schapire": Case(bw.SchapireBoostClassifier(recursion_depth=2, random_state=0), "binary"),
        "schapire_no_partition": Case(
            bw.SchapireBoostClassifier(tree, partition=False, random_state=0), "binary", **weighted
        ),
    }.items()


def generate_bagging_cases() -> Iterator[tuple[str, Case]]:
    common = {"n_estimators": 6, "random_state": 0, "n_jobs": 1}
    regressor = functools.partial(bw.BaggingRegressor, **common)
    classifier = functools.partial(bw.BaggingClassifier, **common)
    iterated = functools.partial(bw.IteratedBaggingRegressor, **common | {"n_estimators": 12})
    weighted, complete = {"fit_columns": WEIGHTS}, {"columns": COMPLETE_COLUMNS}
    yield from {
        "regression": Case(regressor(oob_score=True), has_shap=True),
        "multiclass": Case(classifier(oob_score=True, n_jobs=2), "multiclass", **weighted),
        "patches": Case(regressor(max_samples=0.5, max_features=0.6, bootstrap=False)),
        "bootstrap_features": Case(classifier(bootstrap_features=True), "binary"),
        "warm_start": Case(regressor(), warm_start_params={"warm_start": True, "n_estimators": 9}),
        "boost_member": Case(regressor(bw.BoostRegressor(n_estimators=4))),
        "sklearn_classifier": Case(classifier(LogisticRegression()), "binary", **complete),
        "sklearn_tree": Case(regressor(DecisionTreeRegressor(max_depth=4)), **complete, **weighted),
        "iterated": Case(iterated(bw.DecisionTreeRegressor(max_depth=3)), **weighted),
        "iterated_default": Case(iterated()),
        "iterated_sklearn": Case(iterated(Ridge()), **complete),
    }.items()


def generate_combiner_cases() -> Iterator[tuple[str, Case]]:
    regressors = [
        ("boost", bw.BoostRegressor(n_estimators=5, n_jobs=1)),
        ("forest", bw.RandomForestRegressor(4, max_depth=5, random_state=0, n_jobs=1)),
    ]
    classifiers = [
        ("boost", bw.BoostClassifier(n_estimators=5, n_jobs=1)),
        ("forest", bw.RandomForestClassifier(4, max_depth=5, random_state=0, n_jobs=1)),
    ]
    with_ridge, complete = [*regressors, ("ridge", Ridge())], {"columns": COMPLETE_COLUMNS}
    yield from {
        "voting_regression": Case(bw.VotingRegressor(regressors, weights=[2, 1]), has_shap=True),
        "voting_hard": Case(bw.VotingClassifier(classifiers), "multiclass"),
        "voting_soft": Case(bw.VotingClassifier(classifiers, voting="soft"), "binary"),
        "stacking_regression": Case(bw.StackingRegressor(regressors, cv=3), fit_columns=WEIGHTS),
        "stacking_multiclass": Case(bw.StackingClassifier(classifiers, cv=3), "multiclass"),
        "stacking_sklearn": Case(bw.StackingRegressor(with_ridge, passthrough=True), **complete),
        "blending_regression": Case(bw.BlendingRegressor(regressors, random_state=0)),
        "blending_binary": Case(bw.BlendingClassifier(classifiers, random_state=0), "binary"),
    }.items()


def generate_dask_cases() -> Iterator[tuple[str, Case]]:
    boost_cases = dict(generate_boost_cases())
    for name in (
        "squared_error", "huber", "poisson_offset_stopping", "multiclass", "multilabel",
        "class_weight_dict", "derived_columns", "validation_stopping", "intervals", "callback",
        "derived_warm_start", "offset_column",
    ):  # fmt: skip
        yield name, boost_cases[name]
    # A callback ends these after a few iterations, because each tree takes many round trips.
    for name in ("class_weight", "multiclass_auto", "duplicates"):
        yield name, replace(boost_cases[name], callback_parameter="callback")


FAMILIES = {
    "boost": generate_boost_cases,
    "hist": generate_hist_cases,
    "gradient": generate_gradient_cases,
    "tree": generate_tree_cases,
    "forest": generate_forest_cases,
    "adaboost": generate_adaboost_cases,
    "bagging": generate_bagging_cases,
    "combiner": generate_combiner_cases,
    "dask": generate_dask_cases,
}
