"""`TableBooster`: a CPU booster that can evaluate trees on its own rows, and so edit its model."""

from collections.abc import Sequence

import numpy as np

from boostwood.boosting.cpu.booster import CpuBooster
from boostwood.data.types import Array, Encoded
from boostwood.model.predict import predict_trees
from boostwood.model.trees import Trees


class TableBooster(CpuBooster):
    tables: Sequence[Encoded]  # the features of the binned rows; set before the first iteration

    @property
    def n_threads(self) -> int:
        return self.state.grower.thread_pool.size

    def _predict_rows(self, trees: Trees) -> Array:
        return np.concatenate([predict_trees(trees, x, self.n_threads) for x in self.tables])

    def _set_raw_scores(self, raw_scores: Array) -> None:
        self.get_raw_scores()[:] = raw_scores
        self._gradients, self._is_evaluated = None, False
