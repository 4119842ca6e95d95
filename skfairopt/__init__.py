"""scikit-learn estimators that obey rules."""

from ._core.groups import Bands, Pool
from ._core.report import ConstraintReport
from .cfair import CFairClassifier

__version__ = "0.1.0"

__all__ = ["Bands", "CFairClassifier", "ConstraintReport", "Pool"]
