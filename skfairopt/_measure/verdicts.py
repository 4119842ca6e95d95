"""What some rows say of each bound, laid out as a report."""

from typing import Any

import numpy as np

from .bounds import Bound, Spread
from .formulas import Formula
from .intervals import Estimates
from .report import ConstraintReport
from .rules import Rules

MET, BROKEN, UNKNOWN = "met", "broken", "too few rows to tell"


def verdict(bound: Bound, low: float, high: float) -> str:
    """What an interval says about the population."""
    best, worst = (low, high) if bound.sign > 0 else (high, low)
    if bound.sign * (worst - bound.limit) <= 0:
        return MET
    return BROKEN if bound.sign * (best - bound.limit) > 0 else UNKNOWN


def _rows_of(formula: Formula, estimates: Estimates) -> int:
    """The rows behind the formula's least populated share. A precision rests on the flagged rows alone."""
    return int(min(estimates.counts[estimates.shares_within(formula)], default=0))


def build_report(rules: Rules, estimates: Estimates, note: str = "", level: float = 0.95) -> ConstraintReport:
    """`note` says which rows these are."""
    tail, measured = (1 - level) / 2, estimates.measured
    rows: list[dict[str, Any]] = []
    details: list[dict[str, Any]] = []
    for bound in rules.bounds:
        value, (low, high) = float(bound.value(measured)), bound.interval(estimates, tail)
        counts = [_rows_of(formula, estimates) for formula in bound.formulas]
        rows.append(
            {
                "constraint": bound.label,
                "relation": bound.relation,
                "bound": float(bound.limit),
                "value": value,
                "low": low,
                "high": high,
                "rows": sum(counts),
                "met": bound.is_met(measured),
                "verdict": UNKNOWN if np.isnan(value) else verdict(bound, low, high),
            }
        )
        if isinstance(bound, Spread):
            for group, formula, count in zip(bound.groups, bound.formulas, counts, strict=True):
                low, high = estimates.interval(formula, tail)
                figures = {"value": float(formula.value(measured)), "low": low, "high": high, "rows": count}
                details.append({"constraint": bound.label, "group": group, **figures})
    guide = (
        f"`met` is about the value. The verdict is about the population, from the {level:.0%} interval "
        f"between `low` and `high`. Positive class: {rules.positive_class}."
    )
    return ConstraintReport(rows, f"{note} {guide}".strip(), details)
