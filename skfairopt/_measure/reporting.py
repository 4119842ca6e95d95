"""Measure checks on some rows, and lay the figures out as a report."""

from typing import Any

import numpy as np

from .cells import Cells
from .checks import Check
from .forms import Form, Measured, Ratio
from .report import ConstraintReport


def on_new_data(check: Check, low: float, high: float) -> str:
    """What the interval says about the population."""
    best, worst = (low, high) if check.sign > 0 else (high, low)
    if check.sign * (worst - check.bound) <= 0:
        return "met"
    return "broken" if check.sign * (best - check.bound) > 0 else "too few rows to tell"


def _rows_of(form: Form, cells: Cells, unweighted: Measured) -> int:
    """The rows behind the form's least populated rate. A precision rests on the flagged rows alone."""
    counts = [cells.counts[atom] for atom in form.atoms()]
    counts += [
        np.nan_to_num(node.denominator.value(unweighted)) * cells.counts[node.hits]
        for node in form.find(Ratio)
        if not node.beta
    ]
    return round(min(counts, default=0))


def build_report(
    cells: Cells, measured: Measured, decisions: np.ndarray, level: float = 0.95
) -> ConstraintReport:
    """`measured` has the rates of `decisions`."""
    tail, counting = (1 - level) / 2, cells.reweighted((cells.weights > 0).astype(float))
    unweighted = counting.from_tallies(counting.tally(decisions))
    rows: list[dict[str, Any]] = []
    details: list[dict[str, Any]] = []
    for check in cells.plan.checks:
        value, met = float(check.value(measured)), check.is_met(measured)
        low, high = map(float, check.interval(measured, tail))
        counts = [_rows_of(form, cells, unweighted) for form in check.forms]
        rows.append(
            {
                "constraint": check.label,
                "relation": check.relation,
                "bound": float(check.bound),
                "value": value,
                "low": low,
                "high": high,
                "rows": sum(counts),
                "met": met,
                "verdict": "undefined" if np.isnan(value) else "met" if met else "broken",
                "on_new_data": on_new_data(check, low, high),
            }
        )
        for group, form, count in zip(check.groups * check.compares, check.forms, counts, strict=False):
            low, high = map(float, form.interval(measured, tail))
            figures = {"value": float(form.value(measured)), "low": low, "high": high, "rows": count}
            details.append({"constraint": check.label, "group": group, **figures})
    note = (
        f"The verdict is about these rows. low and high bound the population's value with {level:.0%} "
        "confidence, and on_new_data follows from them; both assume that the model never saw these rows."
    )
    return ConstraintReport(rows, note, details)
