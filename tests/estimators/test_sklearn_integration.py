"""scikit-learn's configuration, metadata routing and parameter constraints."""

import ast
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import pytest
import sklearn
from every_estimator import (
    create_raw_table,
    create_small_estimator,
    create_target,
    parametrize_estimators,
    predict_output,
)
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import boostwood as bw
from boostwood.errors import InvalidParameterError
from boostwood.estimators.constraints import (
    Hidden,
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)

HUGE_COUNT = 2**32
VALUES = [
    *(None, True, np.False_, -1, 0, 1, 2, np.int32(7), HUGE_COUNT, 0.0, 0.5, 1.0, np.nan, np.inf),
    *("auto", "sqrt", "friedman_mse", [1], {"a": 1}, np.ones(2), sparse.eye_array(2), len),
    *(np.random.RandomState(0), KFold(), tree.DecisionTreeRegressor()),
]
EXTENSIONS = {("estimators", "None"), ("criterion", "'friedman_mse'")}


def list_imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_package_imports_no_private_sklearn_module():
    paths = list(Path(bw.__file__).parent.rglob("*.py"))
    paths = [path for path in paths if "sklearn" in path.read_text("utf-8")]
    names = {name for path in paths for name in list_imported_names(path)}
    private = {name for name in names if name.startswith("sklearn.") and "._" in name}
    assert private == {"sklearn.utils._safe_indexing"}  # a function in its API reference


def is_accepted(validate_params, *arguments):
    try:
        validate_params(*arguments)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize(
    "name", [name for name in bw.__all__ if hasattr(ensemble, name) or hasattr(tree, name)]
)
def test_constraints_accept_same_values_as_sklearn(name):
    sklearn_class = getattr(ensemble, name, None) or getattr(tree, name)
    estimator = sklearn_class([]) if name.startswith(("Stacking", "Voting")) else sklearn_class()
    for key, default in estimator.get_params(deep=False).items():
        for value in [default, *VALUES]:
            setattr(estimator, key, value)
            actual = is_accepted(getattr(bw, name)(**{key: value})._validate_params)
            expected = is_accepted(estimator._validate_params)
            is_extension = actual and (key, repr(value)) in EXTENSIONS
            is_limited = key in ("n_estimators", "max_iter") and value is HUGE_COUNT
            assert actual == expected or is_extension or is_limited, (key, value)
        setattr(estimator, key, default)


@parametrize_estimators()
def test_every_parameter_has_constraints(name):
    estimator = create_small_estimator(name)
    assert estimator.get_params(deep=False).keys() <= estimator._parameter_constraints.keys()


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        (Interval(Integral, 1, None, closed="left"), [1, 2]),
        (Interval(Real, 0, 1, closed="both"), [0, 0.5, 1, 1.0]),
        (Interval(RealNotInt, 0, 1, closed="right"), [0.5, 1.0]),
        (Interval(Real, 0, None, closed="neither"), [0.5, 1, 1.0, 2]),
    ],
)
def test_interval_checks_type_and_bounds(interval, expected):
    values = [-1, 0, 0.5, 1, 1.0, 2, np.inf, np.nan, "1"]
    assert [value for value in values if interval.is_satisfied_by(value)] == expected


def test_constraint_error_lists_visible_options():
    options = [Interval(Integral, 1, None, "left"), StrOptions({"auto"}), Hidden(str), None]
    with pytest.raises(InvalidParameterError) as error_info:
        validate_parameter_constraints({"depth": options}, {"depth": 0}, "Tree")
    assert str(error_info.value) == (
        "The 'depth' parameter of Tree must be an int in the range [1, inf), a str among {'auto'} "
        "or None. Got 0 instead."
    )


@pytest.mark.parametrize(
    ("interface", "expected"), [("sparray", sparse.csr_array), ("spmatrix", sparse.csr_matrix)]
)
def test_decision_path_follows_sparse_interface(interface, expected):
    X, y = create_raw_table(40)
    forest = bw.RandomForestRegressor(2).fit(X, y)
    with sklearn.config_context(sparse_interface=interface):
        assert type(forest.decision_path(X)[0]) is expected
        assert type(bw.DecisionTreeRegressor().fit(X, y).decision_path(X)) is expected


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@parametrize_estimators(exclude=["Voting", "Stacking", "Blending"])
def test_routed_sample_weight_gives_same_model(name):
    X, signal = create_raw_table(60)
    y, weights = create_target(name, signal), np.linspace(0.1, 2, 60)
    model = create_small_estimator(name)
    expected = predict_output(model.fit(X, y, sample_weight=weights), X)
    with sklearn.config_context(enable_metadata_routing=True):
        model = create_small_estimator(name).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(model).fit(X, y, sample_weight=weights)
        assert_array_equal(predict_output(pipeline, X), expected)


@pytest.mark.parametrize(
    "model",
    [bw.VotingRegressor(), bw.StackingRegressor(cv=2), bw.BlendingClassifier(random_state=0)],
    ids=lambda model: type(model).__name__,
)
def test_default_members_receive_routed_sample_weight(model):
    X, signal = create_raw_table(30)
    y, weights = create_target(type(model).__name__, signal), np.linspace(0.1, 2, 30)
    expected = predict_output(model.fit(X, y, sample_weight=weights), X)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(model).fit(X, y, sample_weight=weights)
        assert_array_equal(predict_output(pipeline, X), expected)
