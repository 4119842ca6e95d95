"""Tune under constraints, and trace what a bound costs."""

from ._tools.refit import BestFeasible, under_constraints
from ._tools.scorers import ConstraintScorer
from ._tools.tradeoff import tradeoff_curve

__all__ = ["BestFeasible", "ConstraintScorer", "tradeoff_curve", "under_constraints"]
