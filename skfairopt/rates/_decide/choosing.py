"""Decide, then verify: the rule that a fit returns, and what is to be said of it."""

from dataclasses import dataclass, replace

from scipy import special

from ..._data.groups import FEWEST_NAMED
from ..._measure.cells import Cells
from ..._measure.report import ConstraintReport
from ..._measure.verdicts import MET, build_report, verdict
from .confidence import certify, margins
from .deciding import Decider
from .mixtures import shrunk
from .outcome import Outcome
from .verdict import failure

_DEPENDABLE = 0.1  # the tail of the interval that must clear a bound


@dataclass
class Choice:
    """`on_seen` is false if the bounds were given up on the training rows, for the sake of new ones."""

    outcome: Outcome
    failure: str | None
    on_seen: bool = True


@dataclass
class Chooser:
    """`users_model` says that a module or base estimator of the user's may have memorised the rows."""

    decider: Decider
    mixes: bool
    randomized: bool
    users_model: bool

    def _outcome(self, margin: float) -> Outcome:
        decided = self.decider.decide(margin)
        return shrunk(self.decider, decided, self.randomized) if self.mixes else decided

    def with_margin(self, margin: float) -> Choice:
        outcome = self._outcome(margin)
        choice = Choice(outcome, failure(outcome, self.decider))
        if self.users_model and self.decider.has_unseen and self.decider.bounds:
            free = replace(self.decider.decide(margin, on_seen=False), randomized=self.randomized)
            met = all(bound.is_met(free.unseen.measured) for bound in free.cells.rules.bounds)
            spoilt = choice.failure or not self.decider.is_affordable(
                outcome.unseen.measured, free.unseen.measured
            )
            if met and spoilt and not failure(free, self.decider, on_seen=False):
                return Choice(free, None, on_seen=not free.missed())
        return choice

    def with_confidence(self, confidence: float, testing: Cells, everyone: Cells) -> Choice:
        pilot = self.decider.outcome([self.decider.scored(self.decider.start)])
        ladder = [self.with_margin(margin) for margin in margins(pilot, testing, confidence)]
        outcome, reason = certify([one.outcome for one in ladder], testing, confidence, self.decider.rng)
        on_seen = next(one.on_seen for one in ladder if one.outcome is outcome)
        outcome = replace(outcome, cells=everyone)
        return Choice(outcome, reason or failure(outcome, self.decider, on_seen), on_seen)


def expectation(choice: Choice, decider: Decider, margin: float) -> ConstraintReport | None:
    """What to expect on new rows. A model keeps this, so it names no group that could be one person."""
    outcome, rules = choice.outcome, choice.outcome.cells.rules
    if rules.bounds and not decider.has_unseen:
        return None
    notes = ["What to expect on new rows: each row was scored by a model that never saw it."]
    if not choice.on_seen:
        notes.append("The model memorises, so the bounds hold for new rows but not for the training rows.")
    if rules.bounds and max(0, outcome.margin) < margin:
        notes.append(
            f"The margin is {max(0, outcome.margin):g} standard errors: more would have cost too much."
        )
    report = build_report(rules, outcome.unseen, " ".join(notes))
    for row, bound in zip(report.rows, rules.bounds, strict=True):
        row["dependable"] = verdict(bound, *bound.interval(outcome.unseen, _DEPENDABLE)) == MET
        if len(bound.groups) == 1 and row["rows"] < FEWEST_NAMED:
            row["constraint"] = row["constraint"].removesuffix(bound.groups[0]) + "a very small group"
    for row in report.details:
        row["group"] = "a very small group" if row["rows"] < FEWEST_NAMED else row["group"]
    if not all(row["dependable"] for row in report.rows):
        cause = (
            "the margin is too small"
            if margin < special.ndtri(1 - _DEPENDABLE)
            else "there are too few rows for it"
        )
        report.note += f" A bound that is not dependable may well be missed on new rows: {cause}."
    return report
