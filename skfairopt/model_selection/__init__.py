"""Tune under constraints, and trace what a bound costs."""

from ..metrics._scorers import ConstraintScorer
from ._refit import BestFeasible, under_constraints
from ._tradeoff import tradeoff_curve

__all__ = ["BestFeasible", "ConstraintScorer", "tradeoff_curve", "under_constraints"]
