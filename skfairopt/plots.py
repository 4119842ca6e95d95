"""Displays in scikit-learn's style. matplotlib is imported only when one is drawn."""

from ._tools.band_display import PredictiveBandDisplay
from ._tools.convergence_display import ConvergenceDisplay
from ._tools.rate_displays import GroupRatesDisplay, TradeoffDisplay, TrainingDisplay

__all__ = [
    "ConvergenceDisplay",
    "GroupRatesDisplay",
    "PredictiveBandDisplay",
    "TradeoffDisplay",
    "TrainingDisplay",
]
