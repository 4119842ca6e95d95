"""scikit-learn estimators that obey rules."""

from ._data.groupings import Bands, Known, Pool, Proxy
from ._measure.report import ConstraintReport
from .cfair import CFairClassifier
from .l2o import L2OSolver
from .ocbnn import OCBNNClassifier, OCBNNRegressor
from .rates import RateConstrainedClassifier

__version__ = "0.1.0"

__all__ = [
    "Bands",
    "CFairClassifier",
    "ConstraintReport",
    "Known",
    "L2OSolver",
    "OCBNNClassifier",
    "OCBNNRegressor",
    "Pool",
    "Proxy",
    "RateConstrainedClassifier",
]
