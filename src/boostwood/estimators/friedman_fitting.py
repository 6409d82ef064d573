"""The `fit` of `GradientBoostingRegressor` and `GradientBoostingClassifier`."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from boostwood.binning.bin_mapper import fit_bin_mapper
from boostwood.binning.binned_matrix import BinnedMatrix, add_row_major_bins, build_binned_matrix
from boostwood.boosting.callbacks import Callback, Progress, UserCallback
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.cpu.booster import CpuBooster
from boostwood.boosting.cpu.friedman import FriedmanBooster
from boostwood.boosting.early_stopping import WorstLossStopping
from boostwood.boosting.loop import train_boosters
from boostwood.data.dataset import Dataset
from boostwood.data.sampling import SAMPLE_ROWS
from boostwood.data.types import Array, Encoded, RandomStateLike, TableLike, TargetLike, VectorLike
from boostwood.estimators.base import draw_seed, rollback_on_error
from boostwood.estimators.gradient_base import BaseGradientBoosting, append_trees
from boostwood.estimators.member_input import create_member_input
from boostwood.estimators.tree import resolve_row_count
from boostwood.losses.base import Loss
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool
from boostwood.tree.cart import MAX_EXACT_ROWS, MAX_UINT8_BINS, MAX_UINT16_BINS
from boostwood.tree.constraints import resolve_limit, resolve_max_features
from boostwood.tree.params import TreeParams

type Monitor = Callable[[int, BaseEstimator, dict[str, object]], object]

# Larger trees need finer bins, and search them without histograms of whole nodes.
MAX_SHALLOW_DEPTH, MAX_SHALLOW_LEAVES = 8, 256
# scikit-learn reports twice our value for these losses, and for the binary log loss.
_HALVED_LOSSES = ("squared_error", "absolute_error")
_TREE_PARAMETERS = (
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "min_impurity_decrease",
    "max_features",
    "max_leaf_nodes",
    "ccp_alpha",
)


class BaseFriedmanBoosting(BaseGradientBoosting):
    loss: str
    learning_rate: float
    n_estimators: int
    subsample: float
    criterion: str
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_depth: int | None
    min_impurity_decrease: float
    init: BaseEstimator | str | None
    random_state: RandomStateLike
    max_features: float | str | None
    verbose: int
    max_leaf_nodes: int | None
    n_iter_no_change: int | None
    validation_fraction: float
    tol: float
    ccp_alpha: float
    # For each call of `fit`: its first iteration, its learning rate and its trees' parameters.
    fit_records_: list[tuple[int, float, dict[str, object]]]
    constant_: Array  # the prediction of the default `init`
    init_estimator_: BaseEstimator | None  # the fitted `init`, if that is an estimator

    def _create_loss(self, dataset: Dataset) -> Loss:
        """Validate the target, and return the loss."""
        raise NotImplementedError

    def _compute_constant(self, train_set: Dataset) -> Array:
        """Return the prediction or the class probabilities of the default `init`."""
        raise NotImplementedError

    def _apply_link(self, predictions: Array) -> Array:
        """Return the raw scores of predictions or probabilities, given as a 2-D array."""
        return predictions

    @rollback_on_error
    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_rows, n_columns)
            The training features.
        y : array-like of shape (n_rows,)
            The target values or class labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        monitor : callable, optional
            Called as `monitor(i, self, variables)` after each iteration `i`. Training stops if it
            returns True. `variables` has the keys "i", "X", "y", "sample_weight", "sample_mask"
            and "raw_predictions".

        Returns
        -------
        self
        """
        if self.criterion != "deprecated":
            message = "The parameter `criterion` is deprecated, and has no effect."
            warnings.warn(message, FutureWarning, stacklevel=3)
        dataset = self._read_training_data(X, y, sample_weight)
        if self.n_estimators < self._n_iterations:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to "
                f"estimators_.shape[0]={self._n_iterations} when warm_start==True"
            )
        loss = self._create_loss(dataset)
        self.link_, self.link_scale_ = loss.link, loss.link_scale
        datasets = self._group_categories(self._split_dataset(dataset.drop_zero_weight_rows()))
        self.max_features_ = resolve_max_features(self.max_features, self.schema_.n_columns)
        tree_parameters = {name: getattr(self, name) for name in _TREE_PARAMETERS}
        fit_record = self._n_iterations, self.learning_rate, tree_parameters
        self.fit_records_ = [*vars(self).get("fit_records_", []), fit_record]
        with create_thread_pool(self._count_threads(dataset)) as thread_pool:
            booster = self._create_booster(datasets, loss, thread_pool)
            self._train_booster(booster, datasets[0], monitor)
        return self

    def _split_dataset(self, dataset: Dataset) -> list[Dataset]:
        if self.n_iter_no_change is None:
            return [dataset]
        train_set, validation_set = dataset.split_rows(
            self.validation_fraction, is_classifier(self), self.random_state
        )
        if is_classifier(self) and not np.isin(validation_set.target, train_set.target).all():
            raise ValueError(
                "The training data after the early stopping split is missing some classes. "
                "Try using another random seed."
            )
        return [train_set, validation_set]

    def _initialize_fit(self, train_set: Dataset) -> Array:
        """Draw the seed, fit `init`, and return the init score of the trees."""
        self.seed_, self.init_estimator_ = draw_seed(self.random_state), None
        self.train_score_ = np.zeros(0)
        if self.init is None:
            self.constant_ = self._compute_constant(train_set)
            return self._apply_link(self.constant_[None]).ravel()
        if not isinstance(self.init, str):
            y = self.classes_[train_set.target] if is_classifier(self) else train_set.target
            X = create_member_input(self.init, self.schema_, train_set.features)
            self.init_estimator_ = _fit_init_estimator(self.init, X, y, train_set.weight)
        return np.zeros(self.n_trees_per_iteration_)

    def _predict_offset(self, features: Encoded) -> Array | None:
        if (init := self.init_estimator_) is None:
            return None
        X = create_member_input(init, self.schema_, features)
        if not is_classifier(self):
            return np.asarray(init.predict(X), np.float64).reshape(-1, 1)
        init_probabilities = init.predict_proba(X)
        probabilities = np.zeros((len(init_probabilities), len(self.classes_)))
        class_indices = np.searchsorted(self.classes_, getattr(init, "classes_", self.classes_))
        probabilities[:, class_indices] = init_probabilities
        return self._apply_link(probabilities)

    def _create_tree_params(self, n_rows: int, gain_unit: float) -> TreeParams:
        # A split without gain can enable one with gain, as for XOR. In a deep tree, however, such
        # splits would divide a node of equal gradients into single rows.
        default_min_gain = -1.0 if resolve_limit(self.max_depth) <= MAX_SHALLOW_DEPTH else 0.0
        return TreeParams(
            max_depth=resolve_limit(self.max_depth),
            max_leaf_nodes=resolve_limit(self.max_leaf_nodes),
            min_samples_leaf=resolve_row_count(self.min_samples_leaf, n_rows),
            min_samples_split=max(2, resolve_row_count(self.min_samples_split, n_rows)),
            min_child_weight=self.min_weight_fraction_leaf * (1 - 1e-12),
            min_split_gain=self.min_impurity_decrease * gain_unit or default_min_gain,
            max_features=resolve_limit(self.max_features_),
            exact_thresholds=True,
        )

    def _bin_datasets(self, datasets: list[Dataset], thread_pool: ThreadPool) -> BinnedMatrix:
        is_shallow = (
            resolve_limit(self.max_depth) <= MAX_SHALLOW_DEPTH
            or resolve_limit(self.max_leaf_nodes) <= MAX_SHALLOW_LEAVES
        )
        is_coarse = is_shallow and len(datasets[0]) > MAX_EXACT_ROWS
        max_bins, sample_size = (
            (MAX_UINT8_BINS, SAMPLE_ROWS) if is_coarse else (MAX_UINT16_BINS, None)
        )
        tables = [dataset.features for dataset in datasets]
        bin_mapper = fit_bin_mapper(
            tables[0], self.schema_.n_categories, max_bins, thread_pool.size, sample_size
        )
        bins = build_binned_matrix(bin_mapper, tables, thread_pool)
        if is_shallow and bin_mapper.n_bins.max() <= 256:
            add_row_major_bins(bins, thread_pool)
        return bins

    def _create_booster(
        self, datasets: list[Dataset], loss: Loss, thread_pool: ThreadPool
    ) -> FriedmanBooster:
        train_set = datasets[0]
        init_score = (
            np.zeros(loss.n_outputs) if self._has_trees else self._initialize_fit(train_set)
        )
        labels, mask = self._create_booster_input(datasets)
        if mask is None and self.subsample < 1:
            mask = np.zeros(len(labels), bool)
        gain_unit = 0.25 if self.loss == "absolute_error" else 1.0  # Our gradients are ±1/2.
        config = BoostConfig(
            self._create_tree_params(len(train_set), gain_unit),
            learning_rate=float(self.learning_rate),
            uses_hessian=False,
            tracks_loss=True,
            first_iteration=self._n_iterations,
            seed=self.seed_,
        )
        bins = self._bin_datasets(datasets, thread_pool)
        is_binary_log_loss = loss.name == "log_loss" and loss.n_outputs == 1
        return FriedmanBooster(
            CpuBooster(labels, bins, loss, config, init_score, mask, thread_pool),
            len(train_set),
            self.subsample,
            self.ccp_alpha * gain_unit,
            loss_factor=2.0 if loss.name in _HALVED_LOSSES or is_binary_log_loss else 1.0,
        )

    def _train_booster(
        self, booster: FriedmanBooster, train_set: Dataset, monitor: Monitor | None
    ) -> None:
        previous_trees, first_iteration = vars(self).get("trees_"), self._n_iterations

        def update_attributes() -> None:
            self._record_losses(booster)
            self.trees_ = append_trees(previous_trees, booster.get_trees())
            self.n_estimators_ = self._n_iterations

        def call_monitor(progress: Progress) -> object:
            update_attributes()
            n_rows, weight = len(train_set), train_set.weight
            variables = {  # These mirror scikit-learn's local variables.
                "i": (iteration := first_iteration + progress.round - 1),
                "X": train_set.features,
                "y": train_set.target,
                "sample_weight": np.ones(n_rows) if weight is None else weight,
                "sample_mask": booster.get_in_bag_mask(),
                "raw_predictions": booster.get_raw_scores()[:n_rows].copy(),
            }
            return None if monitor is None else monitor(iteration, self, variables)

        callbacks: list[Callback] = []
        if self.verbose:
            callbacks.append(_IterationLogger(self, booster, first_iteration))
        if monitor is not None:
            callbacks.append(UserCallback(call_monitor))
        if self.n_iter_no_change is not None:
            callbacks.append(WorstLossStopping(self.n_iter_no_change, self.tol))
        train_boosters([booster], self.n_estimators - first_iteration, callbacks)
        update_attributes()

    def _record_losses(self, booster: FriedmanBooster) -> None:
        """Move `booster.batch_losses` to `train_score_` and the out-of-bag attributes."""
        if not (batches := booster.batch_losses):
            return
        train_losses, oob_losses = np.concatenate([losses[1:] for losses in batches]).T
        n_previous, is_sampled = len(self.train_score_), self.subsample < 1
        self.train_score_ = np.append(self.train_score_, train_losses)
        if is_sampled or "oob_scores_" in vars(self):
            scores = vars(self).get("oob_scores_", np.zeros(n_previous))
            improvements = vars(self).get("oob_improvement_", np.zeros(n_previous))
            initial_loss = scores[-1] if n_previous and scores[-1] else batches[0][0, 1]
            new_improvements = -np.diff(oob_losses, prepend=initial_loss)
            self.oob_scores_ = np.append(scores, oob_losses * is_sampled)
            self.oob_improvement_ = np.append(improvements, new_improvements * is_sampled)
            self.oob_score_ = float(self.oob_scores_[-1])
        batches.clear()


@dataclass(frozen=True)
class _IterationLogger(Callback):
    """Prints scikit-learn's progress table. With `verbose=1`, the interval between its lines grows
    tenfold at each power of 10."""

    estimator: BaseFriedmanBoosting
    booster: FriedmanBooster
    first_iteration: int
    start_time: float = field(default_factory=time.perf_counter)

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        return 1

    def check_stop(self, history: Sequence[Progress]) -> None:
        estimator, n_completed = self.estimator, history[-1].round
        is_sampled, iteration = estimator.subsample < 1, self.first_iteration + n_completed
        estimator._record_losses(self.booster)
        if not n_completed:
            titles = ["Train Loss", *["OOB Improve"] * is_sampled, "Remaining Time"]
            print(f"{'Iter':>10}", *(f"{title:>16}" for title in titles), "")
        elif estimator.verbose > 1 or n_completed % 10 ** (len(str(n_completed)) - 1) == 0:
            seconds_per_iteration = (time.perf_counter() - self.start_time) / n_completed
            remaining = seconds_per_iteration * (estimator.n_estimators - iteration)
            values = [estimator.train_score_[-1]]
            values += [estimator.oob_improvement_[-1]] if is_sampled else []
            print(f"{iteration:>10}", *(f"{x:>16.4f}" for x in values), f"{remaining:>15.2f}s")


def _fit_init_estimator(
    init: BaseEstimator, X: object, y: Array, weight: Array | None
) -> BaseEstimator:
    estimator = clone(init, safe=False)
    try:
        estimator.fit(X, y, **({} if weight is None else {"sample_weight": weight}))
    except (TypeError, ValueError) as error:
        message = str(error)
        if "unexpected keyword argument 'sample_weight'" in message or "__parameter" in message:
            raise ValueError(
                f"The initial estimator {type(init).__name__} does not support sample weights."
            ) from error
        raise
    return estimator
