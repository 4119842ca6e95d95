"""Whether a finished rule keeps its promise, and the words for when it does not."""

import numpy as np
from scipy import special

from ..._measure.bounds import Bound
from ..._measure.constancy import is_nearly_constant, variety
from ..._measure.verdicts import BROKEN, verdict
from .deciding import TOLERATED, Decider
from .outcome import Outcome

FEWEST_COMPARED = 30


def failure(outcome: Outcome, decider: Decider, on_seen: bool = True) -> str | None:
    """Why the rule is refused, if it is. Without `on_seen`, the training rows need not meet the bounds."""
    return (
        _small_groups(outcome)
        or (_missed(outcome) if on_seen else None)
        or _constant(outcome, decider)
        or _memorised(outcome)
    )


def _small_groups(outcome: Outcome) -> str | None:
    rules, estimates = outcome.cells.rules, outcome.seen
    for bound in filter(rules.compares_groups, rules.bounds):
        rows = {
            at: estimates.rows[at] for formula in bound.formulas for at in estimates.shares_within(formula)
        }
        # A share that the decisions leave undefined is a miss, not a small group.
        few = sorted((n, at) for at, n in rows.items() if 0 < n < FEWEST_COMPARED - 0.5)
        if few:
            named = "; ".join(f"{rules.describe(at)} rests on {n:.0f}" for n, at in few[:5])
            return (
                f"{bound.label} compares groups that are too small to say anything of new rows. Each rate "
                f"needs {FEWEST_COMPARED} independent rows, but {named}. Merge groups with skfairopt.Pool, "
                "or leave them out with skfairopt.Known."
            )
    return None


def _missed(outcome: Outcome) -> str | None:
    missed = outcome.missed()
    if not missed:
        return None
    lines = _misses(missed, [float(bound.value(outcome.seen.measured)) for bound in missed])
    chance = "" if outcome.randomized else ", or set randomized=True"
    return f"No model was found that meets the constraints. In the closest, {lines}. Loosen a bound{chance}."


def _constant(outcome: Outcome, decider: Decider) -> str | None:
    cells = outcome.cells
    if not cells.rules.bounds or not is_nearly_constant(outcome.decisions, cells):
        return None
    rows, reference = decider.unseen_cells.weights, decider.unconstrained(outcome)
    # A handful of rows on either side proves nothing.
    if variety(reference, rows) * np.count_nonzero(rows) < 5 or not is_nearly_constant(
        outcome.decisions, cells, variety(reference, rows)
    ):
        return None
    return (
        f"The constraints {cells.rules.constraints} leave only a nearly constant model: "
        f"{variety(outcome.decisions, cells.weights):.1%} of its decisions depart from the usual one, "
        f"against {variety(reference, rows):.1%} without them. Loosen a bound."
    )


def _memorised(outcome: Outcome) -> str | None:
    """Name the bounds that the unseen scores miss by more than chance."""
    estimates, missed = outcome.unseen, []
    for bound in outcome.cells.rules.bounds:
        value = float(bound.value(estimates.measured))
        if (
            verdict(bound, *np.nan_to_num(bound.interval(estimates, special.ndtr(-TOLERATED)), nan=value))
            == BROKEN
        ):
            missed.append(bound)
    if not missed:
        return None
    lines = _misses(missed, [float(bound.value(estimates.measured)) for bound in missed])
    return (
        "The constraints could be met only by memorising these rows. On scores from a model that never "
        f"saw the row, {lines}. Loosen a bound, or add rows or columns."
    )


def _misses(bounds: list[Bound], values: list[float]) -> str:
    lines = []
    for bound, value in zip(bounds[:5], values, strict=False):
        how = f"{value:.4g}, which misses the bound {bound.limit:g} by {abs(value - bound.limit):.2g}"
        lines.append(f"{bound.label} is {'undefined' if np.isnan(value) else how}")
    return "; ".join(lines) + (f" (and {len(bounds) - 5} more)" if len(bounds) > 5 else "")
