"""Rates, gaps and ratios as metrics and scorers, and the audit of a fitted classifier."""

from ._auditing import Audit, audit
from ._leak import group_leak
from ._parity import (
    accuracy_score_difference,
    accuracy_score_ratio,
    demographic_parity_difference,
    demographic_parity_ratio,
    equal_opportunity_difference,
    equal_opportunity_ratio,
    equalized_odds_difference,
    equalized_odds_ratio,
    false_positive_rate_difference,
    false_positive_rate_ratio,
    predictive_parity_difference,
    predictive_parity_ratio,
    rate_difference,
    rate_ratio,
    rate_value,
)
from ._scorers import RateScorer, rate_scorer

__all__ = [
    "Audit",
    "RateScorer",
    "accuracy_score_difference",
    "accuracy_score_ratio",
    "audit",
    "demographic_parity_difference",
    "demographic_parity_ratio",
    "equal_opportunity_difference",
    "equal_opportunity_ratio",
    "equalized_odds_difference",
    "equalized_odds_ratio",
    "false_positive_rate_difference",
    "false_positive_rate_ratio",
    "group_leak",
    "predictive_parity_difference",
    "predictive_parity_ratio",
    "rate_difference",
    "rate_ratio",
    "rate_scorer",
    "rate_value",
]
