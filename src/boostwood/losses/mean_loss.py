"""The mean loss of a dataset that no booster holds."""

from collections.abc import Callable

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood._jit.vector import load, store
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.losses.coupled import CoupledLoss
from boostwood.losses.dispatch import compute_loss_terms, get_loss_index
from boostwood.model.links import compute_log_likelihoods
from boostwood.parallel.thread_pool import create_serial_pool


def bind_mean_loss(loss: Loss, dataset: Dataset) -> Callable[[Array], float]:
    """Return a function from raw scores, by [row, output], to the mean loss that a booster reports
    for such validation rows. `dataset` has a one-dimensional target, and `loss` is not external."""
    n_rows = len(dataset)
    if isinstance(loss, CoupledLoss):
        evaluator = loss.create_evaluator(dataset, np.ones(n_rows, bool), create_serial_pool())
        gradients = np.zeros((2, n_rows + 8))

        def evaluate_scores(raw_scores: Array) -> float:
            loss_sums = evaluator.evaluate_scores(raw_scores[:, 0], gradients, True)
            return float(loss_sums[1] / evaluator.weight_sums[1])

        return evaluate_scores
    target, values = np.zeros((2, n_rows + 8))
    target[:n_rows] = dataset.target

    def compute_mean_loss(raw_scores: Array) -> float:
        values[:n_rows] = raw_scores[:, 0]
        if loss.link == "softmax":
            values[:n_rows] = compute_log_likelihoods(dataset.target, raw_scores)
        _replace_by_losses(get_loss_index(loss), float(loss.parameter), target, values)
        return float(np.average(values[:n_rows], weights=dataset.weight))

    return compute_mean_loss


@kernel
def _replace_by_losses(loss_index: int, parameter: float, target: Array, values: Array) -> None:
    for row in range(0, len(values) - 8, 8):
        terms = compute_loss_terms(
            loss_index, parameter, load(target, row, 8), load(values, row, 8)
        )
        store(values, row, terms[0])
