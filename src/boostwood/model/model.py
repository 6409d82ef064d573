"""`Model`: a fitted tree ensemble, independent of the estimator that trained it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit

from boostwood.data.offsets import read_offset_column
from boostwood.data.recoding import can_recode, recode_features
from boostwood.data.schema import Schema
from boostwood.data.types import Array, Encoded, TableLike
from boostwood.features.background import Background
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.aggregation import (
    compute_committee_votes,
    compute_vote_fractions,
    compute_weighted_median,
)
from boostwood.model.decision_threshold import DecisionThreshold, apply_threshold
from boostwood.model.links import compute_binary_probabilities, compute_softmax
from boostwood.model.predict import find_leaves, predict_trees
from boostwood.model.trees import Trees

type Aggregation = Literal["sum", "mean", "weighted_median", "majority", "one_hot"]

NO_TRANSFORMS = FeatureTransforms()


@dataclass(slots=True, eq=False)
class Model:
    """A fitted ensemble, as prediction, explanation and export take it.

    A model has either `trees` or `members`. Their aggregate is the raw score, of shape
    (n_rows, n_outputs), which the inverse link maps to predictions or probabilities.

    A model only references the arrays of its estimator, and caches are held by `Trees`. So
    `to_model` returns a new one on each call, and none is stale after a refit or `set_params`.

    Attributes
    ----------
    schema : Schema
        Encodes the input columns.
    trees : Trees or None
        They split on the features of `schema`, followed by those of `transforms`.
    classes : sequence of ndarray
        The labels of each target. Empty for regression.
    link : {"identity", "exp", "logistic", "softmax", "isolation"}
        The function that maps raw scores to predictions. "isolation" maps the relative path length
        of an isolation forest to its `score_samples`.
    link_scale : float
        Multiplies the raw scores before "logistic" and "softmax".
    aggregation : {"sum", "mean", "weighted_median", "majority", "one_hot"}
        How the trees or the members are combined. With "one_hot", each tree has its own raw score,
        which is the index of a column of an embedding.
    n_averaged : int
        The divisor of a "mean" of trees.
    tree_weights : ndarray
        The weights of a "weighted_median".
    committees : ndarray of shape (n_committees, 3)
        The voters of a "majority" of trees. See `compute_committee_votes`.
    members : sequence of (float, Model)
        Weighted models, whose predictions or probabilities are aggregated.
    intercept : float
        Added to a "sum" of members.
    transforms : FeatureTransforms
        Computes the derived features.
    background : tuple or None
        Synthetic rows, for attributing derived features to the input columns.
    offset_index : int or None
        The input column that is added to the raw scores.
    is_multilabel : bool
        Whether each output is an independent binary label.
    zero_is_positive : bool
        Whether a binary raw score of 0 predicts the second class.
    has_votes : bool
        Whether the leaves of a "sum" hold votes. They can tie, so the order of summation matters.
    sorts_outputs : bool
        Whether the outputs are quantiles, which are sorted in each row.
    quantiles : sequence of float
        The quantile of each output, if `sorts_outputs`.
    anomaly_threshold : float
        With the link "isolation", a lower prediction is an outlier.
    decision_threshold : tuple or None
        The index of the positive class of two, and the probability from which it is predicted.
    name : str
        The estimator's class name, for messages.
    """

    schema: Schema
    trees: Trees | None = None
    classes: Sequence[Array] = ()
    link: str = "identity"
    link_scale: float = 1.0
    aggregation: Aggregation = "sum"
    n_averaged: int = 1
    tree_weights: Sequence[float] | Array = ()
    committees: Sequence[Sequence[int]] | Array = ()
    members: Sequence[tuple[float, "Model"]] = ()
    intercept: float = 0.0
    transforms: FeatureTransforms = NO_TRANSFORMS
    background: Background | None = None
    offset_index: int | None = None
    is_multilabel: bool = False
    zero_is_positive: bool = False
    has_votes: bool = False
    sorts_outputs: bool = False
    quantiles: Sequence[float] = ()
    anomaly_threshold: float = 0.0
    decision_threshold: DecisionThreshold | None = None
    name: str = "Model"

    @property
    def n_outputs(self) -> int:
        if self.trees is not None:
            return len(self.trees.init_score)
        return len(self.classes[0]) if self.classes else self.members[0][1].n_outputs

    @property
    def n_leaves(self) -> int:
        trees = self.get_trees()
        return (len(trees.nodes) + len(trees)) // 2

    @property
    def n_targets(self) -> int:
        if self.classes and not self.is_multilabel:
            return len(self.classes)
        return 1 if self.sorts_outputs else self.n_outputs

    @property
    def output_names(self) -> list[str]:
        if len(self.classes) > 1:
            pairs = enumerate(self.classes)
            return [f"y{i}={label}" for i, labels in pairs for label in labels.tolist()]
        if self.classes:
            return [str(label) for label in self.classes[0].tolist()[-self.n_outputs :]]
        if self.sorts_outputs:
            return [f"quantile {quantile:g}" for quantile in self.quantiles]
        if self.link == "isolation":
            return ["relative path length"]
        return ["prediction"] if self.n_outputs == 1 else [f"y{i}" for i in range(self.n_outputs)]

    def get_trees(self) -> Trees:
        """Return `trees`, or raise TypeError if the model has none."""
        if self.trees is None:
            raise TypeError(f"This {self.name} has no trees of its own.")
        return self.trees

    def predict_raw(self, X: TableLike, n_jobs: int | None = None) -> Array:
        """Return the raw scores of a table, including its offset column, by [row, output]."""
        return self._compute_offset_scores(self.schema.encode_table(X, self.name, n_jobs), n_jobs)

    def _compute_offset_scores(self, encoded: Encoded, n_jobs: int | None) -> Array:
        raw_scores = self.compute_raw_scores(encoded, n_jobs)
        if self.offset_index is not None:
            raw_scores += read_offset_column(encoded, self.schema, self.offset_index)
        return raw_scores

    def compute_raw_scores(self, encoded: Encoded, n_jobs: int | None = None) -> Array:
        """Return the raw scores of the output of `schema.encode_table`, without any offset."""
        if self.trees is None:
            return self._aggregate_members(encoded, n_jobs)
        if self.transforms is not NO_TRANSFORMS:
            encoded = self.transforms.append_features(encoded, n_jobs)
        if self.aggregation in ("sum", "mean", "one_hot"):
            return predict_trees(self.trees, encoded, n_jobs, self.n_averaged)
        predictions = predict_each_tree(self.trees, encoded, bool(self.classes), n_jobs)
        if self.aggregation == "weighted_median":
            return compute_weighted_median(predictions, np.asarray(self.tree_weights))[:, None]
        votes = compute_committee_votes(predictions, np.asarray(self.committees))
        return compute_vote_fractions(votes, len(self.classes[0]))

    def _aggregate_members(self, encoded: Encoded, n_jobs: int | None) -> Array:
        terms = []
        for weight, member in self.members:
            self.check_member_columns(member)
            recoded = recode_features(encoded, self.schema, member.schema)
            raw_scores = member._compute_offset_scores(recoded, n_jobs)
            if self.aggregation == "majority":  # Members are fitted on class indices.
                output = np.eye(self.n_outputs)[member.convert_to_labels(raw_scores)]
            else:
                output = member.apply_inverse_link(raw_scores).reshape(len(raw_scores), -1)
            terms.append(weight * output)
        total = np.sum(terms, axis=0)
        if self.aggregation == "sum":
            return np.asarray(total + self.intercept)
        return np.asarray(total / sum(weight for weight, _ in self.members))

    def apply_inverse_link(self, raw_scores: Array, n_jobs: int | None = 1) -> Array:
        """Return a regressor's predictions, or a classifier's probabilities by [row, class]."""
        link, scores = self.link, raw_scores
        if self.classes:
            if link == "softmax":
                return compute_softmax(scores, self.link_scale, n_jobs)
            if link == "logistic" and scores.shape[1] == 1 and not self.is_multilabel:
                return compute_binary_probabilities(scores, self.link_scale, n_jobs)
        elif self.sorts_outputs:
            return np.sort(scores, axis=1)  # Sorting never increases the summed pinball loss.
        elif scores.shape[1] == 1:
            scores = scores.ravel()
        if link == "identity":
            return scores
        if link == "isolation":
            return np.asarray(-np.exp2(-scores))
        return np.asarray(np.exp(scores) if link == "exp" else expit(self.link_scale * scores))

    def convert_to_labels(self, raw_scores: Array) -> Array:
        """Return a classifier's labels, with a column for each target if it has several."""
        if self.decision_threshold:
            probabilities = self.apply_inverse_link(raw_scores)
            return self.classes[0].take(apply_threshold(probabilities, self.decision_threshold))
        if self.is_multilabel:
            return (raw_scores > 0).astype(np.int64)
        if len(self.classes) > 1:
            pairs = zip(self.classes, self.split_by_target(raw_scores), strict=True)
            columns = [labels.take(scores.argmax(axis=1)) for labels, scores in pairs]
            is_mixed = len({column.dtype.kind in "biuf" for column in columns}) > 1
            return np.column_stack([c.astype(object) for c in columns] if is_mixed else columns)
        labels = self.classes[0]
        if raw_scores.shape[1] > 1:
            return labels.take(raw_scores.argmax(axis=1))
        # Comparing a Python float saves a microsecond in one-row prediction.
        scores = raw_scores.item() if len(raw_scores) == 1 else raw_scores[:, 0]
        is_positive = scores >= 0 if self.zero_is_positive else scores > 0
        if isinstance(is_positive, bool):
            return labels[-1:].copy() if is_positive else labels[:1].copy()
        return labels.take(is_positive, mode="clip")  # There may be only one class.

    def split_by_target(self, probabilities: Array) -> list[Array]:
        """Split the columns of a multi-output classifier's probabilities by target."""
        return np.split(probabilities, np.cumsum([*map(len, self.classes[:-1])], dtype=int), axis=1)

    def check_member_columns(self, member: "Model") -> None:
        """Raise TypeError unless the input of `member` can be computed from this model's."""
        if not can_recode(self.schema.columns, member.schema.columns):
            raise TypeError(f"Its member {member.name} encodes the columns differently.")

    def check_additive(self) -> None:
        """Raise TypeError unless the raw score is a weighted sum of leaf values."""
        if self.aggregation == "majority" and self.members:
            raise TypeError("A hard vote is not a sum of trees. Use voting='soft'.")
        if self.aggregation == "one_hot":
            raise TypeError("It transforms rows, and predicts nothing.")
        if self.aggregation not in ("sum", "mean"):
            raise TypeError("Its prediction is not a sum or a mean of trees.")
        for _, member in self.members:
            if member.link != "identity":
                raise TypeError(f"Its member {member.name} predicts through a link function.")
            if member.offset_index is not None:
                raise TypeError(f"Its member {member.name} adds an offset_column to its trees.")
            member.check_additive()
            self.check_member_columns(member)

    def split_into_terms(self) -> list["Model"]:
        """Return models with trees, whose raw scores sum to this one's. See `check_additive`.

        Weights are multiplied into the leaf values, and the first term has the whole initial score.
        """
        if self.trees is not None:
            if self.aggregation != "mean":
                return [self]
            return [replace(self, trees=self.trees.scale_values(1 / self.n_averaged), n_averaged=1)]
        total = np.sum([weight for weight, _ in self.members]) if self.aggregation == "mean" else 1
        terms = [
            (term, term.get_trees().scale_values(weight / total))
            for weight, member in self.members
            for term in member.split_into_terms()
        ]
        init_score = np.sum([trees.init_score for _, trees in terms], axis=0) + self.intercept
        return [
            replace(term, trees=replace(trees, init_score=init_score * (index == 0)))
            for index, (term, trees) in enumerate(terms)
        ]


def predict_each_tree(
    trees: Trees, encoded: Encoded, is_classifier: bool, n_jobs: int | None = None
) -> Array:
    """Return each tree's class index or value, by [row, tree]."""
    node_values = trees.get_cached(_find_node_labels) if is_classifier else trees.values[:, 0]
    return np.asarray(node_values.take(find_leaves(trees, encoded, n_jobs) + trees.roots[:-1]))


def _find_node_labels(trees: Trees) -> Array:
    return np.asarray(trees.values.argmax(axis=1))
