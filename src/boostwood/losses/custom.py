"""A user's loss: a function from the target and the raw scores to the gradient and the hessian."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss


@dataclass(frozen=True, kw_only=True)
class CustomLoss(Loss):
    """`function` receives copies of its arguments, and the raw scores of one output as a vector."""

    function: Callable[[Array, Array], object]

    is_compiled = False
    is_nonnegative = False

    def _call_function(self, target: Array, raw_scores: Array) -> tuple[Array, Array]:
        result = self.function(target.copy(), raw_scores)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError("A loss function must return two arrays: (gradient, hessian).")
        return np.asarray(result[0], np.float64), np.asarray(result[1], np.float64)

    def compute_gradients(self, target: Array, raw_scores: Array) -> tuple[Array, Array]:
        argument = (raw_scores[:, 0] if self.n_outputs == 1 else raw_scores).copy()
        gradient, hessian = self._call_function(target, argument)
        _validate_gradients(gradient, hessian, argument.shape)
        hessian = np.broadcast_to(hessian, argument.shape)
        return gradient.reshape(raw_scores.shape), hessian.reshape(raw_scores.shape)

    def compute_init_score(self, dataset: Dataset) -> Array:
        """Return the root of the mean gradient of a single output, or 0 if none is found."""
        target = dataset.target
        offset = dataset.get_row_offsets()
        # The hessian is not checked: it may be 0 far from the target.
        _validate_gradients(
            self._call_function(target, offset.copy())[0], np.ones(()), offset.shape
        )

        def compute_mean_gradient(constant: float) -> float:
            with np.errstate(all="ignore"):
                gradient, _ = self._call_function(target, offset + constant)
                return float(np.average(gradient, weights=dataset.weight))

        direction, start = -np.sign(compute_mean_gradient(0.0)), 0.0
        for stop in direction * 2.0 ** np.arange(64 if direction else 0):
            if not np.isfinite(mean_gradient := compute_mean_gradient(stop)):
                break
            if mean_gradient * direction >= 0:
                root = scipy.optimize.brentq(
                    compute_mean_gradient, start, stop, xtol=1e-300, rtol=1e-12, disp=False
                )
                return np.array([root])
            start = stop
        return np.zeros(1)


def _validate_gradients(gradient: Array, hessian: Array, shape: tuple[int, ...]) -> None:
    if gradient.shape != shape or hessian.shape not in (shape, ()):
        raise ValueError(
            "The loss function's gradient and hessian must have the shape of the raw scores, "
            f"{shape}, not {gradient.shape} and {hessian.shape}."
        )
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        raise ValueError("The loss function returned a gradient or hessian that is not finite.")
    if not (hessian > 0).any() and gradient.any():
        raise ValueError(
            "The loss function's hessian is nowhere positive. Return a hessian of 1 instead."
        )
