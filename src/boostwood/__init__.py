"""boostwood: fast tree ensembles for tables as they come."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Names are imported on first use, so that `boostwood --help` loads neither NumPy nor Numba.
if TYPE_CHECKING:
    from boostwood import plot as plot
    from boostwood.estimators.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from boostwood.estimators.adaboost import AdaBoostRegressor as AdaBoostRegressor
    from boostwood.estimators.adaboost import MultiBoostClassifier as MultiBoostClassifier
    from boostwood.estimators.auto import AutoClassifier as AutoClassifier
    from boostwood.estimators.auto import AutoRegressor as AutoRegressor
    from boostwood.estimators.bagging import BaggingClassifier as BaggingClassifier
    from boostwood.estimators.bagging import BaggingRegressor as BaggingRegressor
    from boostwood.estimators.blending import BlendingClassifier as BlendingClassifier
    from boostwood.estimators.blending import BlendingRegressor as BlendingRegressor
    from boostwood.estimators.boost_classifier import BoostClassifier as BoostClassifier
    from boostwood.estimators.boost_ranker import BoostRanker as BoostRanker
    from boostwood.estimators.boost_regressor import BoostRegressor as BoostRegressor
    from boostwood.estimators.boost_survival import BoostSurvival as BoostSurvival
    from boostwood.estimators.converted import ConvertedClassifier as ConvertedClassifier
    from boostwood.estimators.converted import ConvertedRegressor as ConvertedRegressor
    from boostwood.estimators.converted import convert as convert
    from boostwood.estimators.embedding import RandomTreesEmbedding as RandomTreesEmbedding
    from boostwood.estimators.forest import ExtraTreesClassifier as ExtraTreesClassifier
    from boostwood.estimators.forest import ExtraTreesRegressor as ExtraTreesRegressor
    from boostwood.estimators.forest import RandomForestClassifier as RandomForestClassifier
    from boostwood.estimators.forest import RandomForestRegressor as RandomForestRegressor
    from boostwood.estimators.gradient_boosting import (
        GradientBoostingClassifier as GradientBoostingClassifier,
    )
    from boostwood.estimators.gradient_boosting import (
        GradientBoostingRegressor as GradientBoostingRegressor,
    )
    from boostwood.estimators.hist_gradient_boosting import (
        HistGradientBoostingClassifier as HistGradientBoostingClassifier,
    )
    from boostwood.estimators.hist_gradient_boosting import (
        HistGradientBoostingRegressor as HistGradientBoostingRegressor,
    )
    from boostwood.estimators.isolation_forest import IsolationForest as IsolationForest
    from boostwood.estimators.iterated_bagging import (
        IteratedBaggingRegressor as IteratedBaggingRegressor,
    )
    from boostwood.estimators.schapire import SchapireBoostClassifier as SchapireBoostClassifier
    from boostwood.estimators.stacking import StackingClassifier as StackingClassifier
    from boostwood.estimators.stacking import StackingRegressor as StackingRegressor
    from boostwood.estimators.storage import load as load
    from boostwood.estimators.tree import DecisionTreeClassifier as DecisionTreeClassifier
    from boostwood.estimators.tree import DecisionTreeRegressor as DecisionTreeRegressor
    from boostwood.estimators.voting import VotingClassifier as VotingClassifier
    from boostwood.estimators.voting import VotingRegressor as VotingRegressor

_MODULES = {
    "AdaBoostClassifier": "estimators.adaboost",
    "AdaBoostRegressor": "estimators.adaboost",
    "MultiBoostClassifier": "estimators.adaboost",
    "AutoClassifier": "estimators.auto",
    "AutoRegressor": "estimators.auto",
    "BaggingClassifier": "estimators.bagging",
    "BaggingRegressor": "estimators.bagging",
    "BlendingClassifier": "estimators.blending",
    "BlendingRegressor": "estimators.blending",
    "BoostClassifier": "estimators.boost_classifier",
    "BoostRanker": "estimators.boost_ranker",
    "BoostRegressor": "estimators.boost_regressor",
    "ConvertedClassifier": "estimators.converted",
    "ConvertedRegressor": "estimators.converted",
    "convert": "estimators.converted",
    "BoostSurvival": "estimators.boost_survival",
    "RandomTreesEmbedding": "estimators.embedding",
    "ExtraTreesClassifier": "estimators.forest",
    "ExtraTreesRegressor": "estimators.forest",
    "RandomForestClassifier": "estimators.forest",
    "RandomForestRegressor": "estimators.forest",
    "GradientBoostingClassifier": "estimators.gradient_boosting",
    "GradientBoostingRegressor": "estimators.gradient_boosting",
    "HistGradientBoostingClassifier": "estimators.hist_gradient_boosting",
    "HistGradientBoostingRegressor": "estimators.hist_gradient_boosting",
    "IsolationForest": "estimators.isolation_forest",
    "IteratedBaggingRegressor": "estimators.iterated_bagging",
    "SchapireBoostClassifier": "estimators.schapire",
    "StackingClassifier": "estimators.stacking",
    "StackingRegressor": "estimators.stacking",
    "load": "estimators.storage",
    "DecisionTreeClassifier": "estimators.tree",
    "DecisionTreeRegressor": "estimators.tree",
    "VotingClassifier": "estimators.voting",
    "VotingRegressor": "estimators.voting",
}

# Only `convert` creates these classes, so a loop that fits every estimator must not find them.
__all__ = sorted(name for name in _MODULES if not name.startswith("Converted"))


def __getattr__(name: str) -> object:
    if name == "plot":  # not in __all__, since it needs an extra
        return importlib.import_module("boostwood.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'boostwood' has no attribute {name!r}")
    return getattr(importlib.import_module(f"boostwood.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
