"""The raw scores and leaves of a fitted `Boost*` estimator, on its device and with offsets."""

import warnings
from collections.abc import Iterator

import numpy as np

from boostwood.boosting.backend import Backend
from boostwood.data.encoded import count_rows
from boostwood.data.offsets import OffsetLike, read_offset, read_offset_column
from boostwood.data.types import Array, Encoded, TableLike
from boostwood.estimators.additive import AdditiveEstimator
from boostwood.estimators.base import (
    wrap_prediction,
)
from boostwood.features.background import Background
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.model import Model
from boostwood.model.predict import find_leaves, iterate_stage_sums
from boostwood.model.serving import create_row_scorer
from boostwood.model.trees import Trees


class BoostPredictor(AdditiveEstimator):
    _is_scorer_copy = False  # True on the copy that `scoring` receives

    device: str
    trees_: Trees
    transforms_: FeatureTransforms
    booster_ranges_: Array
    n_iter_: int
    n_outputs_: int
    link_: str
    background_: Background | None = None
    has_offset_ = False
    offset_index_: int | None = None

    def _create_backend(self) -> Backend:
        if self.device == "cpu":
            return Backend(self.n_jobs)
        if self.device != "cuda":  # `set_params` after `fit` is not validated.
            raise ValueError(f'device must be "cpu" or "cuda", not {self.device!r}.')
        from boostwood.boosting.cuda.backend import CudaBackend

        return CudaBackend(self.n_jobs)

    def _create_model(self) -> Model:
        return Model(
            self.schema_,
            self.trees_,
            link=self.link_,
            transforms=self.transforms_,
            background=self.background_,
            offset_index=self.offset_index_,
        )

    @wrap_prediction
    def apply(self, X: TableLike) -> Array:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : data frame, array, sparse matrix or dict
            The rows. A dict holds columns, or the values of one row.

        Returns
        -------
        ndarray of int32, of shape (n_rows, n_trees)
            Node indices within each tree, as in the column "node" of `to_frame`.
        """
        features = self._encode_input(X)
        features = self.transforms_.append_features(features, self.n_jobs)
        return find_leaves(self.trees_, features, self.n_jobs)

    def _encode_input(self, X: TableLike) -> Encoded:
        """Encode `X` in host memory, for the methods that run on the CPU."""
        if self.device != "cpu" and hasattr(type(X), "__cuda_array_interface__"):
            X = self._create_backend().convert_input(X, is_table=False)
        return super()._encode_input(X)

    def _predict_single_row(self, X: TableLike) -> float | None:
        """Return the raw score of one row by the fast path, or None if that does not apply."""
        if self._is_scorer_copy:
            return None
        try:
            score_row = self.trees_.predictor_cache[create_row_scorer]
        except (AttributeError, KeyError):
            if not (type(X) is dict or (type(X) is np.ndarray and X.shape[:1] == (1,))):
                return None
            self._check_fitted()
            if self.has_offset_ or self.offset_index_ is not None:
                return None
            score_row = create_row_scorer(self._create_model())
            self.trees_.predictor_cache[create_row_scorer] = score_row
        raw_score: float | None = score_row(X)
        return raw_score

    def _predict_score_vector(self, X: TableLike, offset: OffsetLike) -> Array:
        """Return the raw scores of a model with one output, of shape (n_rows,)."""
        score = self._predict_single_row(X) if offset is None else None
        return self._predict_raw_scores(X, offset)[:, 0] if score is None else np.array([score])

    def _predict_raw_scores(self, X: TableLike, offset: OffsetLike = None) -> Array:
        """Return the raw scores, of shape (n_rows, n_outputs). An `X` on the GPU stays there."""
        X = self._create_backend().convert_input(X, is_table=True)
        return self._predict_encoded(super()._encode_input(X), offset)

    def _predict_encoded(self, features: Encoded, offset: OffsetLike) -> Array:
        raw_scores = self._create_backend().predict_raw_scores(
            self.trees_, self.transforms_, features
        )
        if (offsets := self._read_offset(features, offset)) is not None:
            raw_scores += offsets
        return raw_scores

    def _iterate_raw_scores(self, X: TableLike, offset: OffsetLike = None) -> Iterator[Array]:
        """Return an iterator over the raw scores after each iteration."""
        features = self._encode_input(X)
        offsets, booster_ranges = self._read_offset(features, offset), self.booster_ranges_.tolist()
        stages = (
            [
                range(first + size * (iteration - start), first + size * (iteration - start + 1))
                for first, size, start, stop in booster_ranges
                if start <= iteration < stop
            ]
            for iteration in range(min(self.n_iter_, len(self.trees_)))
        )
        sums = iterate_stage_sums(
            self.trees_, self.transforms_.append_features(features), stages, self.n_jobs
        )
        return sums if offsets is None else (raw_scores + offsets for raw_scores in sums)

    def _read_offset(self, features: Encoded, offset: OffsetLike) -> Array | None:
        """Return the offsets of `features`, from `offset_column` or from the argument `offset`."""
        if self.offset_index_ is not None:
            if offset is not None:
                raise ValueError("This model reads its offset from offset_column: pass no offset.")
            return read_offset_column(features, self.schema_, self.offset_index_)
        if offset is not None:
            offset = self._create_backend().convert_input(offset, is_table=False)
        elif self.has_offset_ and not self._is_scorer_copy:
            warnings.warn(
                "The model was fitted with an offset, but none is given, so it predicts for an "
                "offset of 0. Pass offset (0 if that is intended), or fit with offset_column.",
                stacklevel=2,
            )
        return read_offset(offset, count_rows(features), self.n_outputs_)
