"""Matplotlib plots of fitted models.

Each function draws on `ax`, or on a new figure, and returns the axes. None modifies `rcParams`.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "boostwood.plot requires Matplotlib. Install it with: pip install 'boostwood[plot]'"
    ) from error

from boostwood.plot.adaboost import adaboost_rounds
from boostwood.plot.importance import importances
from boostwood.plot.learning_curves import learning_curve
from boostwood.plot.out_of_bag import oob_curve
from boostwood.plot.partial_dependence import effect
from boostwood.plot.shap import shap_summary, waterfall
from boostwood.plot.stages import boosting_stages
from boostwood.plot.tree_diagram import tree

__all__ = [
    "adaboost_rounds",
    "boosting_stages",
    "effect",
    "importances",
    "learning_curve",
    "oob_curve",
    "shap_summary",
    "tree",
    "waterfall",
]
