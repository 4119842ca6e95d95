"""Whether a fitted model keeps its promise, and the words for when it does not."""

from collections.abc import Callable

import numpy as np

from ..._measure.cells import Cells
from ..._measure.checks import Check
from ..._measure.forms import Measured
from .finishing import Candidate

# A model is nearly constant if it departs from its usual decision this much less often than it would
# without the constraints that compare groups, or without any.
_COLLAPSE_BY_COMPARISON, _COLLAPSE = 0.15, 0.02
# No sensible model varies much more than the labels do, which usually spares the refit.
_MOST_VARIETY = 1.2
# Unseen scores come from one member, which does a little worse than the mean of all.
_CHANCE, _LONE_MEMBER = 0.025, 0.02
_ASKS_FOR_A_SHARE = ("positive_prediction_rate", "negative_prediction_rate", "churn")


def variety(candidate: Candidate, cells: Cells) -> float:
    """The share of decisions that depend on the row: if deterministic, all but the commonest class."""
    decisions, weights = candidate.decisions, cells.weights
    if decisions.ndim == 1:
        return 1 - np.bincount(decisions, weights).max() / weights.sum()
    usual = np.median(decisions[weights > 0], axis=0)
    return float(np.average(np.abs(decisions - usual).sum(axis=1), weights=weights) / 2)


def _asks_for_a_share(checks: list[Check], cells: Cells) -> bool:
    atoms = (atom for check in checks for atom in check.forms[0].atoms())
    return any(cells.plan.atoms[atom].name in _ASKS_FOR_A_SHARE for atom in atoms)


def _label_variety(cells: Cells) -> float:
    return 1 - np.bincount(cells.labels, cells.cell_weights).max() / cells.weights.sum()


def is_varied(candidate: Candidate, cells: Cells) -> bool:
    """Whether a floor or a cap cannot be said to have left only a constant."""
    return variety(candidate, cells) >= _COLLAPSE * _MOST_VARIETY * _label_variety(cells)


def collapse(
    candidate: Candidate, checks: list[Check], cells: Cells, refit: Callable[[list[Check]], Candidate]
) -> str | None:
    """Say so if only a nearly constant model was left. `refit` trains under fewer checks, for comparison."""
    found = variety(candidate, cells)
    levels = [check for check in checks if not check.compares]
    trials = [(levels, _COLLAPSE_BY_COMPARISON)] * (len(levels) < len(checks))
    trials += [([], _COLLAPSE)] * (bool(levels) and not _asks_for_a_share(levels, cells))
    for fewer, least in trials:
        if found < least * (0.5 if fewer else _MOST_VARIETY * _label_variety(cells)):
            reference = variety(refit(fewer), cells)
            # A handful of rows on either side proves nothing.
            if found < least * reference and reference > 4 / np.count_nonzero(cells.weights):
                blamed = [check for check in checks if all(check is not other for other in fewer)]
                named = [cells.plan.constraints[at] for at in sorted({check.owner for check in blamed})]
                return (
                    f"The constraints {named} leave only a nearly constant model: {found:.1%} of its "
                    f"decisions depart from the usual one, against {reference:.1%} without them."
                    f"{_advice(blamed, candidate, cells)}"
                )
    return None


def memorised(unseen: Measured, checks: list[Check], cells: Cells) -> str | None:
    """Name a floor or a cap that the unseen scores miss by more than chance would explain."""
    for check in checks:
        value = float(check.value(unseen))
        if check.compares or np.isnan(value) or _asks_for_a_share([check], cells):
            continue
        hopeful = check.interval(unseen, _CHANCE)[check.sign < 0]
        if check.sign * (hopeful - check.bound) > _LONE_MEMBER:
            return (
                f"{check.label} could be met only by memorising these rows: scored by the parts of the "
                f"network that never saw them, it is {value:.3g}. Loosen a bound, or add rows or columns."
            )
    return None


def miss(candidate: Candidate, checks: list[Check], cells: Cells) -> str | None:
    """Name the checks that are not met, and by how much."""
    broken = [check for check in checks if not check.is_met(candidate.measured)]
    if not broken:
        return None
    lines = []
    for check in broken[:5]:
        value = float(check.value(candidate.measured))
        how = f"{value:.4g}, which misses the bound {check.bound:g} by {abs(value - check.bound):.2g}"
        lines.append(f"{check.label} is {'undefined' if np.isnan(value) else how}")
    more = f" (and {len(broken) - 5} more)" if len(broken) > 5 else ""
    return (
        f"No model was found that meets the constraints. In the closest, {'; '.join(lines)}{more}."
        f"{_advice(broken, candidate, cells)}"
    )


def _advice(checks: list[Check], candidate: Candidate, cells: Cells) -> str:
    """Point at groups in which a single row moves a rate by a good part of the bound."""
    small: dict[str, float] = {}
    for check in checks:
        room = min(check.room(candidate.measured), 0.05)
        for group, form in zip(check.groups, check.forms, strict=False):
            rows = min((cells.counts[atom] for atom in form.atoms()), default=np.inf)
            if rows * room < 2 and rows < 100:
                small[group] = min(rows, small.get(group, np.inf))
    chance = "" if candidate.mixture.randomized else ", or set randomized=True"
    if not small:
        return f" Loosen a bound{chance}."
    smallest = sorted(small.items(), key=lambda item: item[1])[:5]
    named = ", ".join(f"{group} ({rows:.0f} rows in its rate)" for group, rows in smallest)
    return f" Too small for this bound: {named}. Merge groups with skfairopt.Pool, loosen the bound{chance}."
