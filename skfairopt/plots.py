"""Displays in scikit-learn's style. matplotlib is imported only when one is drawn."""

from ._tools.band_display import PredictiveBandDisplay
from ._tools.convergence_display import ConvergenceDisplay

__all__ = ["ConvergenceDisplay", "PredictiveBandDisplay"]
