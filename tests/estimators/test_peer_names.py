"""The parameter names of LightGBM, XGBoost and CatBoost raise errors that name boostwood's."""

import inspect
import pickle

import pytest

import boostwood as bw
from boostwood.cli.methods import check_parameters
from boostwood.estimators import peer_names

X, Y = [[0], [1]] * 10, [0, 1] * 10
CLASSES = [getattr(bw, name) for name in bw.__all__ if name.startswith("Boost")]


def test_replacements_exist_and_peer_names_do_not():
    methods = [method for x in CLASSES for method in (x.__init__, x.fit)]
    names = {name for method in methods for name in inspect.signature(method).parameters}
    assert {replacement for replacement, _ in peer_names._REPLACEMENTS} <= names
    assert not names & peer_names.PEER_NAMES


def test_constructor_lists_every_peer_name():
    with pytest.raises(TypeError) as error:
        bw.BoostClassifier(num_leaves=31, max_depth=3, scale_pos_weight=5, callbacks=[])
    assert str(error.value).splitlines() == [
        "BoostClassifier has no parameter 'num_leaves'. Use max_leaf_nodes.",
        "BoostClassifier has no parameter 'scale_pos_weight'. Use class_weight. For example, "
        "class_weight={1: 10}.",
        "BoostClassifier has no parameter 'callbacks'. Use callback in fit. It takes a function "
        "or a list of functions.",
    ]


@pytest.mark.parametrize(
    ("call", "error_class", "message"),
    [
        (lambda x: x.set_params(reg_lambda=1), ValueError, r"Use l2_regularization\."),
        (lambda x: x.set_params(tree_method="hist"), ValueError, "Omit it"),
        (lambda x: x.set_params(loss="regression_l1").fit(X, Y), ValueError, "'absolute_error'"),
        (lambda x: x.set_params(scoring=["r2", "mae"]).fit(X, Y), ValueError, "Use 'neg_mean_abs"),
        (lambda x: check_parameters([x], ["eval_set"]), ValueError, "Use --validation"),
        (lambda x: x.set_params(colour=1), ValueError, "Invalid parameter 'colour'"),
        (
            lambda x: x.fit(X, Y, eval_set=[]),
            TypeError,
            "fit has no parameter 'eval_set'. Use X_val",
        ),
        (lambda x: x.fit(X, Y, early_stopping_rounds=5), TypeError, "patience in the constructor"),
        (lambda x: x.fit(X, Y).predict(X, pred_leaf=True), TypeError, "Use apply"),
        (lambda x: check_parameters([x], ["eta"]), ValueError, "'eta' in --set. Use learning_rate"),
    ],
)
def test_method_names_replacement(call, error_class, message):
    with pytest.raises(error_class, match=message):
        call(bw.BoostRegressor(n_estimators=1))


def test_callback_of_peer_names_replacements():
    callback = type("_EarlyStoppingCallback", (), {"__module__": "lightgbm.callback"})()
    with pytest.raises(TypeError, match=r"not the callbacks of lightgbm\. Use patience"):
        bw.BoostRegressor().fit(X, Y, callback=[print, callback])


def test_other_estimators_name_only_their_own_parameters():
    with pytest.raises(TypeError, match="Use max_leaf_nodes"):
        bw.RandomForestClassifier(num_leaves=31)
    with pytest.raises(
        TypeError, match="corresponds to l1_regularization, which this estimator lacks"
    ):
        bw.RandomForestClassifier(reg_alpha=1)
    model = bw.HistGradientBoostingRegressor(max_iter=3)
    assert pickle.loads(pickle.dumps(model)).max_iter == 3


def test_member_may_have_peer_name():
    model = bw.VotingRegressor([("booster", bw.BoostRegressor())]).set_params(booster="drop")
    assert model.estimators == [("booster", "drop")]
