"""Displays in scikit-learn's style. matplotlib is imported only when one is drawn."""

from ._band import PredictiveBandDisplay
from ._contribution import ContributionDisplay
from ._convergence import ConvergenceDisplay
from ._group import GroupRatesDisplay
from ._tradeoff import TradeoffDisplay
from ._training import TrainingDisplay

__all__ = [
    "ContributionDisplay",
    "ConvergenceDisplay",
    "GroupRatesDisplay",
    "PredictiveBandDisplay",
    "TradeoffDisplay",
    "TrainingDisplay",
]
