"""`confidence=`: test the constraints on rows that had no part in choosing the model.

Candidates are ordered beforehand, from the safest to the most accurate, and tested in that order until
one fails. The chance of passing any candidate that breaks a constraint is then at most the risk of one
test. A candidate passes only if every check does, so several checks need no correction either.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._measure.cells import Cells
from ..._measure.checks import Check
from ..._measure.counts import share
from ..._measure.forms import Measured, Ranking
from .finishing import Candidate, Finisher
from .snapshots import Snapshot, draw

HELD_OUT = 0.3
# Each candidate's margin, as a multiple of the test's own width.
_LADDER = (2.3, 1.8, 1.45, 1.2)


def _refuse_untestable(checks: list[Check]) -> None:
    for check in checks:
        if any(node.name != "roc_auc" for form in check.forms for node in form.find(Ranking)):
            raise ValueError(
                f"confidence= has no valid test for {check.label}. Bound precision() and recall() of the "
                "decisions instead."
            )


def split(cells: Cells, confidence: float | None, seed: int) -> tuple[Cells, Cells | None]:
    """The rows that choose the model, and an unweighted sample of the population that tests it."""
    if confidence is None or not cells.plan.checks:
        return cells, None
    _refuse_untestable(cells.plan.checks)
    rng = np.random.default_rng([seed, 1])
    held = rng.random(len(cells.weights)) < HELD_OUT
    # Keeping rows in proportion to their weight leaves binomial counts, for which the test is exact.
    tested = held & (rng.random(len(held)) * cells.weights.max() < cells.weights)
    choosing = cells.reweighted(cells.weights * ~held)
    choosing.refuse_empty_rates()
    return choosing, cells.reweighted(tested.astype(float))


def certify(
    checks: list[Check],
    testing: Cells,
    finisher: Finisher,
    train: Callable[[list[Check]], list[Snapshot]],
    selection: str,
    confidence: float,
) -> tuple[Candidate, str | None]:
    """The most accurate candidate that passes; or the safest one, with the reason that it failed."""
    risk = 1 - confidence
    pilot = finisher.finish(train(checks), checks, selection)
    foreseen = Measured(pilot.measured.rates, testing.rows, pilot.measured.ranking)
    widths = np.nan_to_num([c.worst_excess(foreseen, risk) - c.excess(foreseen) for c in checks], nan=0.1)
    rooms = np.nan_to_num([check.room(foreseen) for check in checks], nan=0.0)

    def tightened(factor: float) -> list[Check]:
        margins = np.minimum(factor * widths, 0.9 * rooms)
        return [replace(check, margin=margin) for check, margin in zip(checks, margins, strict=True)]

    snapshots = train(tightened(_LADDER[-2]))
    ladder = [finisher.finish(snapshots, tightened(factor), selection) for factor in _LADDER]
    passed = None
    for candidate in ladder:
        decisions = draw(candidate.decisions, finisher.rng) if finisher.randomized else candidate.decisions
        measured = testing.measure(decisions, candidate.probabilities)
        excesses = np.nan_to_num([check.worst_excess(measured, risk) for check in checks], nan=1.0)
        if (excesses > 0).any():
            break
        passed = candidate
    if passed is not None:
        return passed, None

    worst = int(excesses.argmax())
    # The width shrinks with the root of the rows, and must fit twice into the slack that can be had.
    slack = np.fmax(-ladder[0].excesses(checks)[worst], 0.5 * widths[worst])
    rows = len(testing.weights) * max(
        1.5, float(share(2 * widths[worst], min(slack, rooms[worst]) + 1e-3)) ** 2
    )
    return ladder[0], (
        f"{checks[worst].label} cannot be shown to hold with confidence {confidence:g}: on the "
        f"{testing.weights.sum():.0f} held-out rows it is {float(checks[worst].value(measured)):.4g}, and "
        f"may miss its bound {checks[worst].bound:g} by {excesses[worst]:.2g}. That bound needs roughly "
        f"{float(f'{rows:.2g}'):,.0f} rows, and there are {len(testing.weights):,}. Add rows, or loosen it."
    )
