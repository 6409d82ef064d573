"""An embedding of rows by the leaves of totally random trees (Moosmann et al. 2007)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import check_random_state

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_rows
from boostwood.data.targets import check_sample_weight
from boostwood.data.types import Array, CategoricalFeatures, RandomStateLike, TableLike, VectorLike
from boostwood.ensemble.resampling import Sampler
from boostwood.estimators.base import rollback_on_error, store_parameters, wrap_prediction
from boostwood.estimators.drop_in_constraints import DROP_IN_CONSTRAINTS
from boostwood.estimators.forest import BaseForest
from boostwood.estimators.tree import DecisionTreeRegressor
from boostwood.estimators.tree_view import SparseOutput, create_indicator_matrix, sort_leaves
from boostwood.model.model import Model
from boostwood.model.trees import Trees
from boostwood.tree.target import create_regression_target

_TREE_PARAMETERS = (
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "max_leaf_nodes",
    "min_impurity_decrease",
    "categorical_features",
)


class RandomTreesEmbedding(TransformerMixin, BaseForest):
    """A sparse one-hot encoding of the leaves that a row reaches in trees with random splits.

    It accepts text, dates and missing values. The other parameters and the attributes are those
    of `sklearn.ensemble.RandomTreesEmbedding`.

    Parameters
    ----------
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The names or indices, or a mask, of numeric columns to treat as categorical. Text columns
        always are.
    n_jobs : int or None, default=None
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X = {"sky": ["sun", "rain", "sun"], "wind": [3.0, 9.0, 5.0]}
    >>> RandomTreesEmbedding(n_estimators=4, max_depth=1).fit_transform(X).shape
    (3, 8)
    """

    bootstrap = oob_score = False
    _parameter_constraints = DROP_IN_CONSTRAINTS | {"sparse_output": ["boolean"]}

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = 5,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        sparse_output: bool = True,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
        warm_start: bool = False,
        categorical_features: CategoricalFeatures = "from_dtype",
    ) -> None:
        store_parameters(self, locals())

    @property
    def estimator(self) -> DecisionTreeRegressor:
        """An unfitted tree with this embedding's parameters."""
        parameters = {name: getattr(self, name) for name in _TREE_PARAMETERS}
        return DecisionTreeRegressor(splitter="random", max_features=1, **parameters)

    @rollback_on_error
    def fit(self, X: TableLike, y: object = None, sample_weight: VectorLike | None = None) -> Self:
        """Grow the trees, as extremely randomized trees of one candidate split on a random target.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        """
        features = self._encode_training_table(X, self.categorical_features)
        n_rows = count_rows(features)
        weights = check_sample_weight(sample_weight, n_rows)
        noise = self._encode_target(check_random_state(self.random_state).rand(n_rows), n_rows)
        dataset = Dataset(self.schema_, features, noise, weights)
        sampler = Sampler(n_rows, None, weights)
        self._fit_trees(self.estimator, dataset, create_regression_target(noise), sampler)
        return self

    @wrap_prediction
    def transform(self, X: TableLike) -> SparseOutput | Array:
        """Return a column for each leaf of each tree, which is 1 in the rows that reach it.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to transform. Columns are matched by name if they have names.
        """
        features, model = self._encode_input(X), self._create_model()
        columns = model.compute_raw_scores(features, self.n_jobs).astype(np.int32)
        index_dtype = sparse.get_index_dtype(maxval=columns.size)
        row_starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=index_dtype)
        shape = len(columns), model.n_leaves
        matrix = create_indicator_matrix(columns.ravel(), row_starts, shape, np.float64)
        return matrix if self.sparse_output else matrix.toarray()

    def fit_transform(
        self, X: TableLike, y: object = None, sample_weight: VectorLike | None = None
    ) -> SparseOutput | Array:
        """Fit to `X`, and return `transform(X)`. The parameters are those of `fit`."""
        X = read_arrow_stream(X)
        return self.fit(X, y, sample_weight).transform(X)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return ``randomtreesembedding_{tree}_{leaf}`` for each column of `transform`.

        Parameters
        ----------
        input_features : sequence of str, default=None
            Only validated against the names of the training columns.
        """
        self._check_fitted()
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        pairs = enumerate(sort_leaves(self.trees_)[1])
        names = [f"randomtreesembedding_{tree}_{leaf}" for tree, ids in pairs for leaf in ids]
        return np.array(names, object)

    @property
    def one_hot_encoder_(self) -> OneHotEncoder:
        """A fitted encoder that maps the result of `apply` to that of `transform`."""
        self._check_fitted()
        categories = sort_leaves(self.trees_)[1]
        encoder = OneHotEncoder(categories=categories, sparse_output=self.sparse_output)
        return encoder.fit([[ids[0] for ids in categories]])

    def _create_model(self) -> Model:
        return Model(self.schema_, self.trees_.get_cached(_number_leaves), aggregation="one_hot")


def _number_leaves(trees: Trees) -> Trees:
    """Return `trees` with each leaf's column of the embedding as its value, and an output each."""
    leaves, _ = sort_leaves(trees)
    values = np.zeros_like(trees.values)
    values[leaves, 0] = np.arange(len(leaves))
    return replace(
        trees, values=values, outputs=np.arange(len(trees)), init_score=np.zeros(len(trees))
    )
