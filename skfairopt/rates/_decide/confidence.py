"""`confidence=`: test the constraints on rows that had no part in choosing the model.

Candidates are ordered beforehand, from the safest to the most accurate, and tested in that order until
one fails. The chance of passing any candidate that breaks a constraint is then at most the risk of one
test. A candidate passes only if every bound does, so several bounds need no correction either.
"""

import numpy as np
from scipy import special

from ..._measure.bounds import Bound, Spread
from ..._measure.cells import Cells
from ..._measure.counts import clopper_pearson, share
from ..._measure.formulas import Envelope, Formula, Measured, Node, Ranking, Ratio
from .._folds import hold_out_test
from .outcome import Outcome
from .snapshots import draw

_SPARE = (3.0, 2.0, 1.2, 0.5)  # each candidate's room beyond the test's own width, in standard errors
_STAIRS = 16


def split(cells: Cells, seed: int) -> tuple[Cells, Cells]:
    """The rows that choose the model, and independent, unweighted draws from the population that test it."""
    for bound in cells.rules.bounds:
        layers = cells.members[[at for formula in bound.formulas for at in formula.basic_rates()]].indices
        rankings = [node.name for formula in bound.formulas for node in formula.find(Ranking)]
        if set(rankings) - {"roc_auc"} or (layers >= cells.size).any():
            raise ValueError(
                f"confidence= has no exact test for {bound.label}. It tests roc_auc, and rates of the "
                "decisions without weight=, soft labels, partial membership or a Proxy."
            )
    rng, weights = np.random.default_rng([seed, 1]), cells.weights
    units = np.arange(len(weights)) if cells.clusters is None else cells.clusters
    totals = np.bincount(units, weights)
    held = hold_out_test(cells, seed)
    # Keeping clusters, and then one row of each, in proportion to their weight leaves binomial counts.
    kept = rng.random(len(totals)) * totals.max() < totals
    order = np.argsort(share(rng.exponential(size=len(weights)), weights))
    chosen = order[np.unique(units[order], return_index=True)[1]]
    tested = np.bincount(chosen[kept[units[chosen]]], minlength=len(weights)) * held * 1.0
    choosing = cells.reweighted(weights * ~held)
    choosing.refuse_empty_rates(" beside those that confidence= holds out")
    return choosing, cells.reweighted(tested)


def margins(pilot: Outcome, testing: Cells, confidence: float) -> list[float]:
    """The candidates' margins, in standard errors of the unseen scores."""
    ratio = np.sqrt(pilot.unseen.rows[0] / max(1, testing.counts[0]))  # of the test's errors to theirs
    return [
        ratio * 1.2 * special.ndtri(max(confidence, 0.5)) + spare * np.hypot(1, ratio) for spare in _SPARE
    ]


def certify(
    ladder: list[Outcome], testing: Cells, confidence: float, rng: np.random.Generator
) -> tuple[Outcome, str | None]:
    """The last candidate that passes; or the first, with the reason that it failed."""
    bounds, passed = testing.rules.bounds, None
    for candidate in ladder:
        decisions = draw(candidate.decisions, rng) if candidate.randomized else candidate.decisions
        measured = testing.measure(decisions, candidate.probabilities)
        excesses = np.nan_to_num(
            [worst_excess(b, measured, testing.counts, 1 - confidence) for b in bounds], nan=1.0
        )
        if (excesses > 0).any():
            break
        passed = candidate
    if passed is not None:
        return passed, None

    bound = bounds[excesses.argmax()]
    # The test's width shrinks with the root of the rows, and must fit twice into the slack that can be had.
    slack = np.nan_to_num(-bound.excess(ladder[0].unseen.measured))
    width = excesses.max() - np.nan_to_num(
        worst_excess(bound, measured, np.full(len(testing.counts), 1e12), 0.4)
    )
    rows = len(testing.weights) * max(1.5, (2 * width / max(slack, width / 10, 1e-9)) ** 2)
    return ladder[0], (
        f"{bound.label} cannot be shown to hold with confidence {confidence:g}: on "
        f"{testing.weights.sum():.0f} independent held-out rows it is {float(bound.value(measured)):.4g}, "
        f"and may miss its bound {bound.limit:g} by {excesses.max():.2g}. That bound needs roughly "
        f"{float(f'{rows:.2g}'):,.0f} rows, and there are {len(testing.weights):,}. Add rows, or loosen it."
    )


def worst_excess(bound: Bound, measured: Measured, rows: np.ndarray, risk: float) -> float:
    """If the population misses the bound, this is at most zero with a chance of at most `risk`."""
    if not isinstance(bound, Spread):
        return bound.sign * (
            _limits(bound.formulas[0], measured, rows, risk)[int(bound.sign > 0)] - bound.limit
        )
    # Passing wrongly needs one fixed pair of groups to pass. Their rows are independent, so by Fisher's
    # method their two tails multiply to at most `product` with that risk. A staircase of limits covers
    # every way to share it out.
    product = np.exp(-special.chdtri(4, risk) / 2)
    tails = np.minimum(0.5, product ** np.linspace(1, 0, _STAIRS, endpoint=False))
    limits = np.array(
        [[_limits(formula, measured, rows, tail) for formula in bound.formulas] for tail in tails]
    )
    others = ~np.eye(len(bound.formulas), dtype=bool)
    stairs = zip(limits[:, :, 1], limits[::-1, :, 0], strict=True)
    return (
        np.max([(bound.slope * highs[:, None] - lows)[others].max() for highs, lows in stairs])
        - bound.allowance
    )


def _limits(formula: Formula, measured: Measured, rows: np.ndarray, tail: float) -> np.ndarray:
    """Exact limits, by the union bound: the parts share `tail` equally."""
    tail /= max(1, len(formula.linear) + len(formula.nodes))
    parts = [
        c * np.array(clopper_pearson(measured.rates[at], rows[at], tail)) for at, c in formula.linear.items()
    ]
    parts += [c * _node_limits(node, measured, rows, tail) for c, node in formula.nodes]
    return formula.constant + np.sort(np.reshape(parts, (-1, 2))).sum(axis=0)


def _node_limits(node: Node, measured: Measured, rows: np.ndarray, tail: float) -> np.ndarray:
    if isinstance(node, Envelope):
        each = np.array([_limits(one, measured, rows, tail / len(node.formulas)) for one in node.formulas])
        return node.sign * (node.sign * each).max(axis=0)
    if isinstance(node, Ratio):
        # Precision and recall are binomial given their denominators, and the score rises with both.
        hits, square = measured.rates[node.hits], node.beta**2
        totals = hits + measured.rates[[node.false_alarms, node.misses]]
        counts = np.nan_to_num(totals * rows[node.hits])
        precision, recall = np.array(
            clopper_pearson(share(hits, totals), counts, tail / 2 if square else tail)
        ).T
        return np.nan_to_num(
            share((1 + square) * precision * recall, square * precision + recall) if square else precision
        )
    # The area under the ROC curve: Hoeffding's bound for a two-sample U-statistic.
    width = np.sqrt(-np.log(tail) / (2 * max(1e-9, rows[list(node.basic_rates())].min())))
    return node.value(measured) + np.array([-width, width])
