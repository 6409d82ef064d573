"""The size limits of input data and model files. docs/data.md lists them for users."""

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**22
MAX_CLASSES = 2**16 - 1
MAX_ESTIMATORS = 10**7  # boosting iterations or base estimators
MAX_RESAMPLE_ROWS = 10**8  # drawn for one base estimator, unless the table has more rows
MAX_GROUP_CELLS = 2**28  # groups of `interaction_cst` times columns
MAX_GPU_COLUMNS = 2**16
MAX_GPU_LEAVES = 2**14  # for leaf-wise growth, where ranking the splits takes quadratic time

# Every row has a raw score per class, so with more classes than this, rows * classes is limited.
MAX_UNRESTRICTED_CLASSES = 1000
MAX_CLASS_CELLS = 2**28

# Squared targets and their sums must neither overflow nor underflow.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-100, 1e100

# A column drops its singleton categories (those with one row) if it has more than HIGH_CARDINALITY
# categories, or if the singletons exceed both MAX_SINGLETON_CATEGORIES and half of the rows.
# It then retains the MAX_CATEGORIES most frequent ones.
MAX_SINGLETON_CATEGORIES = 10
HIGH_CARDINALITY = 255
MAX_CATEGORIES = 2**15

# A decompressed model file may take BASE_MODEL_BYTES plus MAX_EXPANSION times its file size.
MAX_MODEL_BYTES = 2**34
BASE_MODEL_BYTES = 2**28
MAX_EXPANSION = 64
MAX_NESTING = 64

# For a model that is converted from another library.
MAX_CONVERTED_VALUES = 2**28  # nodes times values per node; also the cells of one lookup table
MAX_EXACT_CATEGORIES = 2**24  # in one column, whose codes are float32


def check_limit(count: int, limit: int, unit: str) -> None:
    """Raise ValueError if `count` exceeds `limit`. `unit` names what is counted."""
    if count > limit:
        raise ValueError(f"Got {count:,} {unit}, but boostwood supports at most {limit:,}.")
