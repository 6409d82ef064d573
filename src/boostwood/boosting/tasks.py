"""Classification and regression: how `Boost*` encodes a target and maps it to losses.

Several targets, labels or quantiles are boosted separately, on the same folds and bins.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.calibration import Calibration, CalibrationInput, shift_intercept
from boostwood.boosting.params import BoostParams
from boostwood.data.dataset import Dataset
from boostwood.data.folds import assign_folds
from boostwood.data.targets import (
    encode_labels,
    encode_numeric_target,
    extract_target_column,
    match_labels,
    split_target_columns,
)
from boostwood.data.types import Array, TargetLike
from boostwood.losses.base import Loss
from boostwood.losses.classification import LogisticLoss, SoftmaxLoss
from boostwood.losses.custom import CustomLoss
from boostwood.losses.registry import create_regression_losses

MAX_ENCODING_TARGETS = 8


class OutputConfig(NamedTuple):
    """One loss on one column of the target."""

    loss: Loss
    target_index: int
    outputs: slice  # its columns of the raw scores
    init_score: Array


@dataclass(frozen=True)
class Task(ABC):
    """What the first training target determines. Targets have shape (n_rows, n_targets)."""

    params: BoostParams
    n_outputs: int  # raw scores per row
    link: str

    allows_missing_groups: ClassVar[bool] = True  # Rows without a label then form one group.

    @property
    def n_classes(self) -> int:
        """The number of classes if the target holds class indices, otherwise 0."""
        return 0

    @abstractmethod
    def encode_target(self, y: TargetLike, n_rows: int) -> Array:
        """Encode and validate a further target: of a validation set, warm start or partition."""

    @abstractmethod
    def create_outputs(self, train_set: Dataset) -> list[OutputConfig]:
        """Return the losses with their initial scores, in the order of the raw scores."""

    @abstractmethod
    def compute_encoding_targets(self, train_set: Dataset) -> Array:
        """Return what derived features should predict, of shape (n_encoding_targets, n_rows)."""

    def validate_dataset(self, dataset: Dataset) -> None:  # noqa: B027
        """Raise ValueError if the target, weights and groups of a local dataset do not agree."""

    def can_validate(self, train_set: Dataset) -> bool:
        """Return whether a training set that has enough rows can be divided into folds."""
        return True

    def adjust_time_mask(self, train_set: Dataset, mask: Array) -> Array:
        """Return the validation rows of a time order, given the `mask` of the latest rows."""
        return mask

    def compute_grouping_target(self, train_set: Dataset) -> Array:
        """Return the class indices or numbers by which to group many categories."""
        return train_set.target

    def adjust_config(self, config: BaggingConfig, train_set: Dataset) -> BaggingConfig:
        """Return the resolved `config` with this task's own values for "auto" parameters."""
        return config

    def sample_trial_rows(self, train_set: Dataset, size: int) -> Array:
        """Return the local indices of about `size` rows, for the trial fits of a feature search."""
        return train_set.sample_indices(size)

    def calibrate_trees(self, fit: CalibrationInput) -> Calibration:
        """Return the final trees, with anything else that is fitted to their raw scores."""
        return Calibration(fit.trees)

    def apply_class_weight(self, dataset: Dataset, train_set: Dataset) -> Dataset:
        return dataset

    def assign_folds(
        self, dataset: Dataset, n_folds: int, seed: int, stratify: bool = True
    ) -> Array:
        """Return the fold index of each row. A group is never split between folds."""
        classes = dataset.target[:, 0] if stratify and self.n_classes else None
        return assign_folds(len(dataset), n_folds, seed, classes, dataset.group, dataset.collective)


@dataclass(frozen=True)
class Classification(Task):
    """The target is a column of class indices or, if multilabel, a 0/1 column per label."""

    classes: Array
    is_multilabel: bool

    @property
    def n_classes(self) -> int:
        return 0 if self.is_multilabel else len(self.classes)

    def encode_target(self, y: TargetLike, n_rows: int) -> Array:
        if not self.is_multilabel:
            return match_labels(y, self.classes, n_rows)[:, None]
        target = _encode_indicators(self.params, y, n_rows)
        if target.shape[1:] != (self.n_outputs,):
            raise ValueError(
                f"y must have the {self.n_outputs} columns of the training labels, "
                f"but has shape {target.shape}."
            )
        return target

    def create_outputs(self, train_set: Dataset) -> list[OutputConfig]:
        loss: Loss = LogisticLoss()
        if self.link == "softmax":
            if self.params.monotonic_cst is not None:
                raise ValueError(
                    "monotonic_cst is not supported for three or more classes, "
                    f"and y has {self.n_classes}."
                )
            loss = SoftmaxLoss(n_outputs=self.n_outputs)
        outputs = [
            _create_output(loss, train_set, index, index)
            for index in range(train_set.target.shape[1])
        ]
        if not callable(self.params.loss):
            return outputs
        custom_loss = CustomLoss(function=self.params.loss, n_outputs=loss.n_outputs)
        return [output._replace(loss=custom_loss) for output in outputs]

    def compute_encoding_targets(self, train_set: Dataset) -> Array:
        if self.link == "logistic":
            return train_set.target.T[:MAX_ENCODING_TARGETS].astype(np.float64)
        counts = train_set.collective.count_indices(train_set.target[:, 0], self.n_classes)
        most_frequent = np.argsort(-counts, kind="stable")[:MAX_ENCODING_TARGETS]
        return np.array(most_frequent[:, None] == train_set.target.T, np.float64)

    def apply_class_weight(self, dataset: Dataset, train_set: Dataset) -> Dataset:
        """Multiply the weights of `dataset` by `class_weight`, balanced on `train_set`."""
        class_weight, labels = self.params.class_weight, self.classes.tolist()
        if class_weight is None:
            return dataset
        if isinstance(class_weight, str):
            weight = train_set.get_row_weights()
            totals = train_set.collective.compute_sum(weight, train_set.target[:, 0], len(labels))
            factors = 1 / np.maximum(totals, 1e-300)
        else:
            # A cross-validation fold may lack a class, provided that all its classes are listed.
            unknown = [label for label in class_weight if label not in labels]
            if unknown and not set(labels) <= set(class_weight):
                raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
            factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
            if not ((factors > 0) & np.isfinite(factors)).all():
                raise ValueError(
                    f"class_weight must be positive and finite, not {class_weight!r}. "
                    "To ignore a class, drop its rows."
                )
        weight = factors[dataset.target[:, 0]]
        return replace(
            dataset, weight=weight if dataset.weight is None else weight * dataset.weight
        )


@dataclass(frozen=True)
class Regression(Task):
    n_quantiles: int  # 0 unless `quantile` is a list

    def encode_target(self, y: TargetLike, n_rows: int) -> Array:
        task, target = _infer_regression(self.params, y, n_rows, is_training=False)
        actual, expected = ((x.n_outputs, x.link, x.n_quantiles) for x in (task, self))
        if actual != expected:
            raise ValueError(
                f"y and loss give (outputs, link, quantiles) = {actual}, "
                f"but the model was fitted with {expected}."
            )
        return target

    def create_outputs(self, train_set: Dataset) -> list[OutputConfig]:
        losses = _create_losses(self.params, train_set.sample_values(train_set.target))
        return [
            _create_output(loss, train_set, index % train_set.target.shape[1], index)
            for index, loss in enumerate(losses)
        ]

    def compute_encoding_targets(self, train_set: Dataset) -> Array:
        """Remove the offsets from the targets, and clip outliers, which would dominate a mean."""
        targets = train_set.target.T[:MAX_ENCODING_TARGETS]
        if train_set.offset is not None:
            offsets = train_set.offset.T[: len(targets)]
            targets = targets / np.exp(offsets) if self.link == "exp" else targets - offsets
        tail = 0.001 if self.params.loss == "squared_error" else 0.02
        sample = train_set.sample_values(targets.T).T
        lower, upper = np.quantile(sample, [tail, 1 - tail], axis=1, keepdims=True)
        return np.asarray(np.clip(targets, lower, upper))

    def calibrate_trees(self, fit: CalibrationInput) -> Calibration:
        if self.link != "exp":
            return Calibration(fit.trees)
        trees = shift_intercept(fit.trees, fit.train_set, fit.predict_train_set())
        return Calibration(trees, init_score=fit.trees.init_score)


def read_target(
    params: BoostParams, y: TargetLike, n_rows: int, task: Task | None = None
) -> tuple[Task, Array]:
    """Return the task and the encoded target. If `task` is None, infer it from `y`."""
    if task is not None:
        return task, task.encode_target(y, n_rows)
    if not params.is_classifier:
        return _infer_regression(params, y, n_rows, is_training=True)
    if len(split_target_columns(y, n_rows)) > 1:
        target = _encode_indicators(params, y, n_rows)
        n_labels = target.shape[1]
        return Classification(params, n_labels, "logistic", np.arange(n_labels), True), target
    classes, class_indices = encode_labels(y, n_rows)
    if len(classes) < 2:
        raise ValueError(
            f"y has one class, {classes.tolist()[0]!r}, among the rows of positive "
            "sample_weight; a classifier needs two."
        )
    n_outputs, link = (1, "logistic") if len(classes) == 2 else (len(classes), "softmax")
    return Classification(params, n_outputs, link, classes, False), class_indices[:, None]


def _encode_indicators(params: BoostParams, y: TargetLike, n_rows: int) -> Array:
    target = encode_numeric_target(y, n_rows)
    if not np.isin(target, (0, 1)).all():
        raise ValueError("A y of several columns is multilabel, and must hold only 0 and 1.")
    if params.class_weight is not None:
        raise ValueError("class_weight needs a y of one column. Use sample_weight instead.")
    return target


def _infer_regression(
    params: BoostParams, y: TargetLike, n_rows: int, is_training: bool
) -> tuple[Regression, Array]:
    if len(split_target_columns(y, n_rows)) <= 1:
        y = extract_target_column(y, n_rows)
    target = encode_numeric_target(y, n_rows).reshape(n_rows, -1)
    losses = _create_losses(params, target)
    losses[0].validate_target(target, is_training)
    n_quantiles = len(losses) if np.asarray(params.loss_params.get("quantile")).ndim else 0
    return Regression(params, len(losses), losses[0].link, n_quantiles), target


def _create_losses(params: BoostParams, target: Array) -> list[Loss]:
    return create_regression_losses({"loss": params.loss, **params.loss_params}, target)


def _create_output(
    loss: Loss, train_set: Dataset, target_index: int, first_output: int
) -> OutputConfig:
    outputs = slice(first_output, first_output + loss.n_outputs)
    init_score = loss.compute_init_score(train_set.select_output(target_index, outputs))
    return OutputConfig(loss, target_index, outputs, init_score)
