"""Keep a floor, a cap or an objective from being met by memorising.

When a rate has few rows, moving just those rows is the cheapest way to improve it, for the network and for
the repair alike. An intercept cannot single rows out. So the intercepts are tuned on unseen scores, and a
model that its own rows still flatter must beat a rival: a tuned threshold on a network asked for no level.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from ..._measure.checks import Check
from ..._measure.forms import Measured
from .finishing import Candidate, Finisher
from .snapshots import Snapshot, snapshot_probabilities
from .verdict import is_varied, memorised

# In units of a rate: how much better a figure may look on seen rows before the rival is trained, and
# before a selection among snapshots, which knows only the seen rows, is overruled.
_FLATTERY, _GROSS_FLATTERY = 0.02, 0.05
_PRICE = 2.0  # of a miss, in units of the objective

# A last snapshot, and its `RateNet.surprise`.
Run = tuple[Snapshot, np.ndarray]


class _Entry:
    """A run's last snapshot: `tuned` by its intercepts alone, and then repaired into a `candidate`.

    `unseen` measures the tuned one, since no row is unseen by the repair.
    """

    def __init__(self, run: Run, checks: list[Check], finisher: Finisher, on_unseen: bool = True) -> None:
        self.checks, self.cells = checks, finisher.cells
        last, surprise = run
        if self.cells.plan.rankings:
            self.candidate = finisher.finish([last], checks, "last")
            (tuned,) = self.candidate.mixture.snapshots
        else:
            tuned = finisher.thresholded(last, surprise * on_unseen, checks)
            self.candidate, _ = finisher.repair(tuned, checks, spend_slack=False)
        (seen,) = snapshot_probabilities([tuned], finisher.features, finisher.device)
        unseen = softmax(np.log(seen + 1e-300) + surprise.T, axis=1)
        self.tuned, self.unseen = (self.cells.measure(p.argmax(axis=1), p) for p in (seen, unseen))

    def _figures(self, measured: Measured) -> np.ndarray:
        objective = self.cells.plan.objective.value(measured)
        return np.nan_to_num([objective, *(check.excess(measured) for check in self.checks)], nan=1.0)

    def flattery(self) -> float:
        return (self._figures(self.unseen) - self._figures(self.tuned)).max()

    def cost(self) -> float:
        figures = self._figures(self.unseen)
        return figures[0] + _PRICE * figures[1:].max(initial=0)

    def is_usable(self) -> bool:
        varied = bool(self.cells.plan.rankings) or is_varied(self.candidate, self.cells)
        return varied and self.candidate.meets(self.checks)

    def needs_no_repair(self) -> bool:
        return all(check.compares or check.is_met(self.tuned) for check in self.checks)


def earned(
    run: Run,
    checks: list[Check],
    finisher: Finisher,
    usual: Callable[[], Candidate],
    train_plain: Callable[[list[Check]], Run],
    selects: bool,
) -> tuple[Candidate, str | None]:
    """The better of the run and its rival on unseen scores; and the reason, if only memorising is left.

    `usual` finishes the run by its seen rows alone, and `selects` says that the user chose how it does.
    """
    own = _Entry(run, checks, finisher)
    if selects and own.flattery() <= _GROSS_FLATTERY:
        return usual(), None
    if own.is_usable() and own.needs_no_repair() and own.flattery() <= _FLATTERY:
        return own.candidate, None
    plain = train_plain([check for check in checks if check.compares])
    rival = _Entry(plain, checks, finisher)
    if not rival.is_usable():
        # On unseen scores only a constant may be safe, as for a recall of 1.
        rival = _Entry(plain, checks, finisher, on_unseen=False)
    best = min(filter(_Entry.is_usable, (own, rival)), key=_Entry.cost, default=None)
    candidate = usual() if best is None else best.candidate
    suspect = candidate.meets(checks) and is_varied(candidate, finisher.cells) and not rival.needs_no_repair()
    return candidate, memorised((best or own).unseen, checks, finisher.cells) if suspect else None
