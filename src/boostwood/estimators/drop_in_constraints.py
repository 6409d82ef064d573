"""The valid values of the parameters that have one meaning throughout scikit-learn's ensembles.

An estimator overrides the entries that differ for it. A test compares them with scikit-learn's.
"""

from numbers import Integral, Real

from boostwood.estimators.constraints import (
    HasMethods,
    Interval,
    ParameterConstraints,
    RealNotInt,
    StrOptions,
)

COUNT = Interval(Integral, 1, None, closed="left")
FRACTION = Interval(RealNotInt, 0, 1, closed="right")
OPEN_UNIT_INTERVAL = Interval(Real, 0, 1, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_AT_LEAST_TWO = Interval(Integral, 2, None, closed="left")

DROP_IN_CONSTRAINTS: ParameterConstraints = {
    "bootstrap": ["boolean"],
    "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
    "ccp_alpha": [NON_NEGATIVE],
    "cv": ["cv_object", StrOptions({"prefit"})],
    "estimator": [HasMethods(["fit", "predict"]), None],
    "estimators": [list, None],
    "final_estimator": [None, HasMethods(["fit"])],
    "learning_rate": [Interval(Real, 0, None, closed="neither")],
    "max_depth": [COUNT, None],
    "max_features": [COUNT, FRACTION, StrOptions({"sqrt", "log2"}), None],
    "max_leaf_nodes": [_AT_LEAST_TWO, None],
    "min_impurity_decrease": [NON_NEGATIVE],
    "min_samples_leaf": [COUNT, Interval(RealNotInt, 0, 1, closed="neither")],
    "min_samples_split": [_AT_LEAST_TWO, FRACTION],
    "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
    "monotonic_cst": ["array-like", dict, None],
    "n_estimators": [COUNT],
    "n_jobs": [Integral, None],
    "passthrough": ["boolean"],
    "random_state": ["random_state"],
    "splitter": [StrOptions({"best", "random"})],
    "stack_method": [StrOptions({"auto", "predict", "predict_proba", "decision_function"})],
    "tol": [NON_NEGATIVE],
    "validation_fraction": [OPEN_UNIT_INTERVAL],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
    "weights": ["array-like", None],
}
