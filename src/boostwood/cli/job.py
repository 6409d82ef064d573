"""The options that define the prediction problem. They are saved with the model."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple

from boostwood.cli.terminal import quote_value

STORED_KEY = "job"  # in `Schema.column_formats`


@dataclass(frozen=True)
class JobOptions:
    """Each field holds the command-line option of the same name, or None if it is not given.

    The field names are stored in model files, so they cannot be renamed.
    """

    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None
    group: str | None = None
    time: str | None = None
    metric: str | None = None
    positive: str | None = None
    threshold: float | None = None
    event: str | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise ValueError(f"--threshold must be between 0 and 1, not {self.threshold}.")
        if self.offset is not None and self.exposure is not None:
            raise ValueError("--offset and --exposure are mutually exclusive.")
        for name in ("exposure", "time", "threshold") if self.event is not None else ():
            if getattr(self, name) is not None:
                raise ValueError(f"--{name} does not apply with --event. --target is the duration.")

    @property
    def role_columns(self) -> dict[str, str]:
        """The column name of each option that names one."""
        roles = "weight", "offset", "exposure", "group", "time", "event"
        return {role: name for role in roles if (name := getattr(self, role)) is not None}

    @property
    def offset_column(self) -> str | None:
        """The name of the estimator's input column that holds the offset."""
        return self.offset if self.exposure is None else f"log({self.exposure})"

    def to_document(self) -> dict[str, object]:
        """Return the options that are given, as plain data."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_document(cls, document: object) -> "JobOptions | None":
        """Return the options from the result of `to_document`, or None if it is invalid."""
        types = {field.name: str for field in fields(cls)} | {"threshold": float}
        if isinstance(document, dict) and all(type(v) is types.get(k) for k, v in document.items()):
            return cls(**document)
        return None

    def apply_overrides(self, overrides: "JobOptions") -> "JobOptions":
        """Return these saved options, with those that are given in `overrides`."""
        values = {k: v for k, v in asdict(overrides).items() if v is not None}
        keeps_class = values.get("positive", self.positive) == self.positive
        if self.threshold and not (keeps_class or overrides.threshold):
            raise ValueError(
                f"The saved threshold {self.threshold:g} is for the class "
                f"{quote_value(self.positive)}. Pass --threshold with another --positive."
            )
        return replace(self, **values)


class ModelOptions(NamedTuple):
    """A model file, and the options with which `predict`, `evaluate` and `report` apply it."""

    path: Path
    overrides: JobOptions
    coverage: float | None
    horizons: tuple[float, ...] = ()
