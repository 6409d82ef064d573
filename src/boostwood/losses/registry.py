"""The table of compiled losses. To add a loss, write its file and import its class here.

The kernels' dispatch, their cache key and the values of `BoostRegressor`'s parameter `loss` all
follow from these imports.
"""

# ruff: noqa: F401

from collections.abc import Mapping

from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.losses.classification import ExponentialLoss, LogisticLoss, SoftmaxLoss
from boostwood.losses.cross_entropy import CrossEntropyLoss
from boostwood.losses.custom import CustomLoss
from boostwood.losses.huber import HuberLoss
from boostwood.losses.log_cosh import LogCoshLoss
from boostwood.losses.quantile import AbsoluteErrorLoss, QuantileLoss
from boostwood.losses.squared_error import SquaredErrorLoss
from boostwood.losses.tweedie import GammaLoss, PoissonLoss, TweedieLoss

LOSSES: list[type[Loss]] = [
    value
    for value in list(globals().values())
    if isinstance(value, type) and Loss in value.__mro__[1:] and value is not CustomLoss
]
_CLASSIFICATION_LOSSES = ExponentialLoss, LogisticLoss, SoftmaxLoss
REGRESSION_LOSSES = {loss.name: loss for loss in LOSSES if loss not in _CLASSIFICATION_LOSSES}


def create_regression_losses(params: Mapping[str, object], target: Array) -> list[Loss]:
    """Return the loss of each output, for a `target` of shape (n_rows, n_targets)."""
    loss, selected_value = params["loss"], None
    for name, loss_type in REGRESSION_LOSSES.items():
        value = params.get(loss_type.parameter_name or "")
        if value is None or (isinstance(value, str) and value == "auto"):
            continue
        if loss != name:
            raise ValueError(
                f"{loss_type.parameter_name} is for loss={name!r}, but loss is {loss!r}."
            )
        selected_value = value
    if callable(loss):
        return [CustomLoss(function=loss)] * target.shape[1]
    return REGRESSION_LOSSES[str(loss)].create_losses(selected_value, target)
