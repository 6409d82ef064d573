"""Conversion of scikit-learn's loss objects, which `HistGradientBoosting*` accepts.

Their module is private, so they are recognized by class name.
"""

from typing import Protocol

import numpy as np
from scipy.special import logit

from boostwood.data.types import Array
from boostwood.losses.base import ExternalLoss, Loss
from boostwood.losses.classification import LogisticLoss, SoftmaxLoss
from boostwood.losses.huber import HuberLoss
from boostwood.losses.quantile import AbsoluteErrorLoss, QuantileLoss
from boostwood.losses.squared_error import SquaredErrorLoss
from boostwood.losses.tweedie import GammaLoss, PoissonLoss

_LINKS = {
    "IdentityLink": ("identity", 1.0),
    "LogLink": ("exp", 1.0),
    "LogitLink": ("logistic", 1.0),
    "HalfLogitLink": ("logistic", 2.0),
    "MultinomialLogit": ("softmax", 1.0),
}
_COMPILED_LOSSES = {
    "HalfSquaredError": SquaredErrorLoss(),
    "AbsoluteError": AbsoluteErrorLoss(),
    "HalfPoissonLoss": PoissonLoss(),
    "HalfGammaLoss": GammaLoss(),
    "HalfBinomialLoss": LogisticLoss(),
}
_EPSILON = np.finfo(np.float64).eps


class _LossParameters(Protocol):
    quantile: float
    delta: float


class SklearnLoss(Protocol):
    """An instance of scikit-learn's `BaseLoss`."""

    link: object
    closs: _LossParameters
    differentiable: bool
    is_multiclass: bool

    def __call__(self, y_true: Array, raw_scores: Array, weight: Array | None, /) -> float: ...

    def gradient_hessian(self, y_true: Array, raw_scores: Array, /) -> tuple[Array, Array]: ...

    def fit_intercept_only(self, y_true: Array, weight: Array | None, /) -> Array: ...


def _get_sklearn_class_name(value: object) -> str:
    """Return the name of the class of `value`, or "" if that is not scikit-learn's own."""
    return type(value).__name__ if type(value).__module__.startswith("sklearn.") else ""


def get_link(loss: SklearnLoss) -> tuple[str, float]:
    """Return the `link` and `link_scale` of `loss`."""
    if (name := _get_sklearn_class_name(loss.link)) not in _LINKS:
        raise ValueError(f"The link {type(loss.link).__name__} is not one of scikit-learn's.")
    return _LINKS[name]


def convert_loss(loss: SklearnLoss, n_outputs: int) -> Loss:
    """Return the compiled equivalent of `loss`, or else a loss that calls it."""
    name = _get_sklearn_class_name(loss)
    if name in _COMPILED_LOSSES and n_outputs == 1:
        return _COMPILED_LOSSES[name]
    if name == "HalfMultinomialLoss" and n_outputs > 1:
        return SoftmaxLoss(n_outputs=n_outputs)
    if name == "PinballLoss":
        return QuantileLoss(loss.closs.quantile)
    if name == "HuberLoss":
        return HuberLoss(loss.closs.delta)
    if not loss.differentiable or loss.is_multiclass != (n_outputs > 1):
        raise ValueError(
            f"loss={type(loss).__name__} cannot be boosted on this target: it must be "
            f"differentiable, and have {n_outputs} raw score(s) per row."
        )

    def compute_gradients(target: Array, raw_scores: Array) -> tuple[Array, Array]:
        gradient, hessian = loss.gradient_hessian(target, convert_raw_scores(raw_scores))
        return gradient.reshape(raw_scores.shape), hessian.reshape(raw_scores.shape)

    return ExternalLoss(gradient_function=compute_gradients, n_outputs=n_outputs)


def convert_raw_scores(raw_scores: Array) -> Array:
    """Return raw scores as scikit-learn's losses take them: contiguous, and 1-D for one output."""
    return np.ascontiguousarray(raw_scores[:, 0] if raw_scores.shape[1] == 1 else raw_scores)


def compute_sklearn_init_score(loss: Loss, target: Array, weight: Array | None) -> Array:
    """Return scikit-learn's initial raw scores for a compiled `loss`, of shape (n_outputs,).

    Unlike `Loss.compute_init_score`, it interpolates quantiles, and it rounds as scikit-learn does.
    """
    if isinstance(loss, QuantileLoss):
        if weight is None:
            return np.ravel(np.quantile(target, loss.parameter))
        return np.ravel(np.quantile(target, loss.parameter, weights=weight, method="inverted_cdf"))
    if loss.link == "softmax":
        priors = [np.average(target == index, weights=weight) for index in range(loss.n_outputs)]
        clipped = np.clip(priors, _EPSILON, 1 - _EPSILON)
        return np.ravel(np.log(clipped / np.exp(np.log(clipped).mean())))
    mean = np.average(target, weights=weight)
    if loss.link == "logistic":
        return np.ravel(logit(np.clip(mean, 10 * _EPSILON, 1 - 10 * _EPSILON)))
    return np.ravel(np.log(max(mean, 10 * _EPSILON)) if loss.link == "exp" else mean)
