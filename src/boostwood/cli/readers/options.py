"""Command-line options that control how an input file is parsed."""

from dataclasses import dataclass
from enum import StrEnum


class TaskName(StrEnum):
    classification = "classification"
    regression = "regression"
    ranking = "ranking"
    survival = "survival"


class DecimalMark(StrEnum):
    point = "point"
    comma = "comma"


class DateOrder(StrEnum):
    day_first = "day-first"
    month_first = "month-first"


@dataclass(frozen=True)
class ReadOptions:
    """Parsing options. Each field holds the command-line option of the same name."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    date: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()  # The option of `train` and `compare`, not that of `predict`.
    keep_rows: bool = False
    training_encoding: str | None = None  # For a file that is not Unicode. It has no option.
