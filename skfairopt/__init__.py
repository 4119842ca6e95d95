"""scikit-learn estimators that obey rules."""

from ._core.groups import Bands, Pool
from ._core.report import ConstraintReport

__version__ = "0.1.0"

__all__ = ["Bands", "ConstraintReport", "Pool"]
