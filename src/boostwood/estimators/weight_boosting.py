"""The base of the ensembles that reweight rows. Their members may be any estimator."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_random_state, get_tags

from boostwood.data.targets import encode_labels, encode_numeric_target, extract_target_column
from boostwood.data.types import Array, Encoded, TableLike, TargetLike, VectorLike
from boostwood.ensemble.learners import BaseLearner, EstimatorLearner, TreeLearner, predict_member
from boostwood.ensemble.reweighting import normalize_weights
from boostwood.estimators.averaging import BaseCartEstimator
from boostwood.estimators.base import EnsembleMixin
from boostwood.estimators.member_input import create_member_input
from boostwood.estimators.tree import (
    BaseDecisionTree,
    DecisionTreeClassifier,
    convert_to_native_tree,
    resolve_tree_threads,
)
from boostwood.model.model import predict_each_tree
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.parallel.thread_pool import create_thread_pool

# AdaBoost.R2 concentrates its weight on few rows, so it needs exact thresholds on larger data.
MAX_EXACT_R2_ROWS = 10_000


class BaseWeightBoosting(EnsembleMixin, BaseCartEstimator):
    """Decision trees are stored in `trees_`, and any other members in `members_`."""

    classes_: Array

    def _create_default_estimator(self) -> BaseDecisionTree:
        raise NotImplementedError

    def _get_estimator(self) -> BaseEstimator:
        return self._create_default_estimator() if self.estimator is None else self.estimator

    def _get_classes_per_output(self) -> list[Array]:
        return [self.classes_] if is_classifier(self) else []

    @property
    def _uses_probabilities(self) -> bool:
        """Whether the members contribute class probabilities instead of labels."""
        return False

    def __sklearn_tags__(self) -> Tags:
        tags, estimator = super().__sklearn_tags__(), self.estimator
        if hasattr(estimator, "__sklearn_tags__") and convert_to_native_tree(estimator) is None:
            member = get_tags(estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = member.allow_nan, member.sparse
        return tags

    def _encode_target(self, y: TargetLike, n_rows: int) -> Array:
        if not is_classifier(self):
            return encode_numeric_target(extract_target_column(y, n_rows))[:, None]
        self.classes_, class_indices = encode_labels(y, n_rows)
        self.n_classes_ = len(self.classes_)
        return class_indices[:, None]

    @contextlib.contextmanager
    def _open_learner(
        self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None
    ) -> Iterator[tuple[BaseLearner, Array, Array]]:
        """Yield a learner, the target values or class indices, and weights that sum to 1."""
        estimator, rng = self._get_estimator(), check_random_state(self.random_state)
        tree, is_regression = convert_to_native_tree(estimator), not is_classifier(self)
        if tree is not None and is_classifier(tree) == is_regression:
            raise ValueError(
                f"{type(self).__name__} cannot boost estimator={type(tree).__name__}. Pass a "
                f"{'regressor' if is_regression else 'classifier'}."
            )
        categorical_features = "auto" if tree is None else tree.categorical_features
        dataset = self._create_dataset(X, y, sample_weight, categorical_features)
        y, n_rows = dataset.target[:, 0], len(dataset)
        weights = normalize_weights(dataset.get_row_weights())
        if tree is None:
            matrix = create_member_input(estimator, dataset.schema, dataset.features)
            options = vars(self).get("classes_"), self._uses_probabilities, DecisionTreeClassifier()
            yield EstimatorLearner(rng, estimator, matrix, y, *options), y, weights
            return
        tree._validate_params()
        (dataset, target), classes = self._group_categories(dataset), self._get_classes_per_output()
        with create_thread_pool(resolve_tree_threads(self.n_jobs, dataset)) as thread_pool:
            exact = is_regression and n_rows <= MAX_EXACT_R2_ROWS
            context = tree._create_context(dataset, target, thread_pool, classes, exact=exact)
            fitter = context.create_fitter(thread_pool, count_weights=is_regression)
            yield TreeLearner(rng, fitter), y, weights

    def _set_members(self, members: Sequence[Trees | BaseEstimator], seeds: Sequence[int]) -> None:
        if isinstance(members[0], Trees):
            self.trees_, self.seeds_ = concatenate_trees(members), np.array(seeds, np.int64)
        else:
            self.members_: list[BaseEstimator] = list(members)

    @property
    def estimator_(self) -> BaseEstimator:
        """The unfitted estimator that the members are clones of."""
        self._check_fitted()
        return self._get_estimator()

    @property
    def estimators_(self) -> list[BaseEstimator]:
        """The fitted members. Decision trees are read-only views."""
        self._check_fitted()
        return self._get_cached("views", self._create_views) if self._has_trees else self.members_

    def _create_views(self) -> list[BaseEstimator]:
        tree = convert_to_native_tree(self.estimator) or self._create_default_estimator()
        classes = self._get_classes_per_output()
        return [
            tree._create_view(self.trees_[i : i + 1], self.schema_, classes, random_state=seed)
            for i, seed in enumerate(self.seeds_.tolist())
        ]

    def _get_external_estimator(self) -> object:
        return None if self._has_trees else self.members_[-1]

    def _iterate_member_outputs(self, features: Encoded) -> Iterator[tuple[Array, Array]]:
        """Iterate over the `values` and `leaves` of each of `members_`, as in `FittedLearner`."""
        matrix = create_member_input(self._get_estimator(), self.schema_, features)
        classes, is_soft = vars(self).get("classes_"), self._uses_probabilities
        return (predict_member(member, matrix, classes, is_soft) for member in self.members_)

    def _predict_members(self, X: TableLike) -> Array:
        """Return the predicted values or class indices as [row, member]."""
        features, has_classes = self._encode_input(X), is_classifier(self)
        if self._has_trees:
            return predict_each_tree(self.trees_, features, has_classes, self.n_jobs)
        outputs = self._iterate_member_outputs(features)
        return np.column_stack(
            [(v.argmax(axis=1) if has_classes else v[:, 0])[leaves] for v, leaves in outputs]
        )
