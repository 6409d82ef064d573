"""A directory of checkpoints, each in the container and the tree encoding of a model file."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from boostwood.boosting.checkpoints import Checkpoint
from boostwood.data.types import PathLike
from boostwood.io.archive import VERSION, read_archive, write_archive
from boostwood.io.checks import require_array, require_type, require_valid
from boostwood.io.tree_encoding import decode_trees, encode_trees


class CheckpointDirectory:
    """Implements `CheckpointStore`. Concurrent fits may share a directory."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        try:  # Fails before training, and not at the first save.
            self._path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._path).close()
        except OSError as error:
            message = f"checkpoint_directory is not a writable directory: {error.strerror}"
            raise OSError(error.errno, message, str(path)) from None

    def read_checkpoint(self, key: str) -> Checkpoint | None:
        if not (path := self._get_path(key)).exists():
            return None
        try:
            document = require_type(read_archive(path), "checkpoint", dict)
            require_valid(document.get("key") == key, "key")
            return Checkpoint(
                decode_trees(require_type(document.get("trees"), "trees", dict)),
                require_array(document.get("loss_sums"), "loss sums", float, None, 2),
                require_array(document.get("loss_scales"), "loss scales", float, 2),
                require_array(document.get("gradient_checksums"), "checksums", np.int64, None),
            )
        except ValueError as error:
            raise ValueError(f"The checkpoint {path} cannot be read: delete it. {error}") from None

    def write_checkpoint(self, key: str, checkpoint: Checkpoint) -> None:
        """Warn if the file cannot be written: an error would discard the fit that it protects."""
        document = checkpoint._asdict() | {"key": key, "trees": encode_trees(checkpoint.trees)}
        try:
            write_archive(self._get_path(key), document, VERSION)
        except OSError as error:
            message = f"A checkpoint was not saved in {self._path}: {error.strerror}."
            warnings.warn(message, stacklevel=2)

    def _get_path(self, key: str) -> Path:
        return self._path / f"{key}.checkpoint"
