"""Displays in scikit-learn's style. matplotlib is imported only when one is drawn."""

from ._tools.band_display import PredictiveBandDisplay
from ._tools.convergence_display import ConvergenceDisplay
from ._tools.group_display import GroupRatesDisplay
from ._tools.tradeoff_display import TradeoffDisplay
from ._tools.training_display import TrainingDisplay

__all__ = [
    "ConvergenceDisplay",
    "GroupRatesDisplay",
    "PredictiveBandDisplay",
    "TradeoffDisplay",
    "TrainingDisplay",
]
