"""The built-in metrics, by the name that `scoring` takes. Other names are scikit-learn's."""

from boostwood.metrics.accuracy import Accuracy
from boostwood.metrics.base import Metric

CLASSIFICATION_METRICS: dict[str, Metric] = {"accuracy": Accuracy()}
REGRESSION_METRICS: dict[str, Metric] = {}
