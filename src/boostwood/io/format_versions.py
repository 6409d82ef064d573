"""The format version that each part of a model file needs."""

from boostwood.data.serialization import GROUPED, ORDERED_DATE, ORDINAL, ZONED
from boostwood.io.names import EXTRACTORS

_TRAINING_DEFAULTS = {
    "min_hessian_leaf": "auto",
    "min_split_gain": 0.0,
    "l1_regularization": 0.0,
    "dropout_rate": 0.0,
    "dropout_skip_rate": 0.5,
}
CONVERTED_CLASSES = ("ConvertedClassifier", "ConvertedRegressor")  # Not in `boostwood.__all__`.

# The kinds and parameters that format 1 lacks. Such a parameter is omitted if it has its default.
_FORMAT_VERSIONS = {"SparseTrees": 2, GROUPED: 2, ORDINAL: 2, "offset_column": 2}
_FORMAT_VERSIONS |= dict.fromkeys(
    [
        ZONED,
        ORDERED_DATE,
        "AcceleratedFailureTime",
        "Calendar",
        "ProportionalHazards",
        *CONVERTED_CLASSES,
        "EarlierRatios",
        "job",
        "time_column",
        "text_features",
        "max_time",
        "top_k",
        "contamination",
        "sparse_output",
        "cross_entropy",
        *_TRAINING_DEFAULTS,
        *EXTRACTORS,
    ],
    3,
)
OMITTED_DEFAULTS: list[tuple[str, object]] = [
    ("offset_column", None),
    ("time_column", "auto"),
    ("text_features", "auto"),
]
OMITTED_DEFAULTS += _TRAINING_DEFAULTS.items()


def find_format_version(document: object) -> int:
    """Return the lowest version that holds `document`, so that older releases can load it."""
    if isinstance(document, dict):
        names = document.get("kind"), document.get("class"), *document.get("parameters", ())
        names += (*document.get("spellings", ()),)  # A schema's options for the command line.
        names += (document.get("parameters", {}).get("loss"),)
        version = max(_FORMAT_VERSIONS.get(str(name), 1) for name in names)
        return max(version, find_format_version(list(document.values())))
    if isinstance(document, list | tuple):
        return max(map(find_format_version, document), default=1)
    return 1
