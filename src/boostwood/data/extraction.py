"""The `Extractor` protocol, for features that need the raw cells of a column."""

from typing import Protocol, runtime_checkable

from boostwood.data.series import RawColumn
from boostwood.data.types import Array


@runtime_checkable
class Extractor(Protocol):
    """Plain data that computes numeric features from the cells of one categorical column.

    A `Schema` appends them to the encoded columns. Extractors compare by identity. A feature that
    needs only encoded values is a `FeatureTransform`.
    """

    @property
    def column(self) -> int:
        """The index of the source column."""

    def __len__(self) -> int:
        """Return the number of features."""

    def get_feature_names(self, label: str) -> list[str]:
        """Return a display name for each feature, given the source column's label."""

    def extract_features(self, raw: RawColumn) -> Array:
        """Return floats of shape (len(self), n_rows). A row gets the same bits in any batch."""

    def is_valid(self) -> bool:
        """Return whether the fields, as read from a model file, are consistent."""
