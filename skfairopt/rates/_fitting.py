"""The course of a fit: train, finish, test and judge."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from skorch.history import History

from .._measure.cells import Cells
from .._measure.checks import Check
from .._measure.forms import Custom
from .._training.features import Features
from .._training.runtime import threads_for
from ._decide.confidence import certify
from ._decide.finishing import Candidate, Finisher
from ._decide.rival import Run, earned
from ._decide.snapshots import Snapshot
from ._decide.verdict import collapse, miss
from ._game.net import RateNet
from ._game.training import Trainer

THREADED = 2 * 10**7  # entries of the encoded table, above which several threads repay their overhead
_SNAPSHOTS = 12
_FEW_ROWS = 1000  # in the smallest cell


@dataclass
class Fitting:
    """`features` are the training rows as `predict` will see them. A second `run` continues the first."""

    trainer: Trainer
    features: Features
    randomized: bool
    selection: str
    confidence: float | None
    net: RateNet | None = None

    def run(
        self, cells: Cells, choosing: Cells, testing: Cells | None
    ) -> tuple[Candidate, History, str | None]:
        """The model, its history, and the reason why it does not keep its promise, if it does not."""
        checks, trainer = cells.plan.checks, self.trainer
        finisher = Finisher(self.features, trainer.device, choosing, self.randomized, trainer.seed)

        quiet = replace(trainer, callbacks=None, verbose=0)

        def train(checks: list[Check]) -> list[Snapshot]:
            self.net = trainer.run(choosing, checks, _SNAPSHOTS, self.net)
            last = self.net.snapshot()
            if self.net.roles.judged is not None:
                last = finisher.repaired_on(self.net.roles.judged, last, checks)
            return [*self.net.snapshots, last]

        def refit(fewer: list[Check]) -> Candidate:
            return finisher.finish([quiet.run(choosing, fewer, 0).snapshot()], fewer, "last")

        def outcome(net: RateNet) -> Run:
            return net.snapshot(), net.surprise(trainer.features, self.features)

        def train_plain(fewer: list[Check]) -> Run:
            plain = copy.copy(choosing)
            plain.plan = choosing.plan.plain()
            return outcome(quiet.run(plain, fewer, 0))

        def choose() -> tuple[Candidate, str | None]:
            usual = partial(finisher.finish, train(checks), checks, self.selection)
            if self.net is None or not self._may_memorise(cells):
                return usual(), None
            selects = self.randomized or self.selection != "last"
            return earned(outcome(self.net), checks, finisher, usual, train_plain, selects)

        with threads_for(large=math.prod(self.features.shape) > THREADED):
            if testing is None or self.confidence is None:
                candidate, failure = choose()
            else:
                candidate, failure = certify(
                    checks, testing, finisher, train, self.selection, self.confidence
                )
                candidate.measured = cells.measure(candidate.decisions, candidate.probabilities)
            failure = failure or miss(candidate, checks, cells) or collapse(candidate, checks, cells, refit)
        assert self.net is not None
        return candidate, self.net.history, failure

    def _may_memorise(self, cells: Cells) -> bool:
        """Whether our network was asked for a level that rests on few rows, and that can be measured."""
        plan, few = cells.plan, np.bincount(cells.of_row).min() < _FEW_ROWS
        return bool(
            self.trainer.own and few and plan.sets_levels(plan.checks) and not plan.objective.find(Custom)
        )
