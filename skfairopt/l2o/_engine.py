"""Runs an update on a batch until each problem is certified, with a safeguard that does not trust it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ._classical import ScaledFistaUpdate
from ._finish import finish
from ._objectives import Lasso, Logistic, Problems
from ._splitting import ConvergentAdmmUpdate
from ._update import State, Update

# When the exact finish is first tried, if no trial has chosen the moment.
USUAL_FINISH = 24
_CHECK_EVERY = 4
_FINISH_GROWTH = 1.6
# A finish may cost this many times the iterations before it.
_FINISH_BUDGET = 10
# Between two reviews the iteration count doubles, and the gap must shrink by this factor.
_FIRST_REVIEW, _REQUIRED_PROGRESS = 64, 4
_FALLBACK_FINISH = 32
# Convergent methods. They hold no state, so every solve can use the same two.
_ADMM, _FISTA = ConvergentAdmmUpdate(), ScaledFistaUpdate()


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int
    safeguard: bool = True
    # The iteration after which a LASSO first tries the exact finish; None for never.
    first_finish: int | None = None
    history: bool = False


class Ledger:
    """Each problem's best point so far, and what it has cost."""

    def __init__(self, problems: Problems, x0: Tensor | None, settings: Settings) -> None:
        self.tol = settings.tol
        self.x = problems.zeros() if x0 is None else x0.clone()
        self.objective, self.error, _ = problems.evaluate_zero() if x0 is None else problems.evaluate(x0)
        self.least_gap = self.error * self.objective.abs()
        self.work = torch.full_like(self.error, problems.matrix.product_work)
        self.n_iter = torch.zeros_like(self.error, dtype=torch.long)
        self.fell_back = torch.zeros_like(self.error, dtype=torch.bool)
        self.trace = [torch.stack([self.objective, self.error])] if settings.history else None

    def offer(self, rows: Tensor, x: Tensor, objective: Tensor, error: Tensor) -> None:
        self.least_gap[rows] = torch.fmin(self.least_gap[rows], error * objective.abs())
        better = (
            objective.isfinite() & ((error <= self.tol) | ~(objective > self.objective[rows]))
        ).nonzero()
        if len(better) < len(rows):
            rows, x, objective, error = (t.index_select(0, better[:, 0]) for t in (rows, x, objective, error))
        self.x.index_copy_(0, rows, x)
        self.objective[rows], self.error[rows] = objective, error

    def record(self, k: int, rows: Tensor, objective: Tensor, error: Tensor) -> None:
        if self.trace is not None:
            if k == len(self.trace):
                self.trace.append(torch.full_like(self.trace[0], torch.nan))
            self.trace[k][:, rows] = torch.stack([objective, error])


def solve(update: Update, problems: Problems, x0: Tensor | None, settings: Settings) -> Ledger:
    with torch.no_grad():
        ledger = Ledger(problems, x0, settings)
        rows = (~(ledger.error <= settings.tol)).nonzero()[:, 0]
        if len(rows):
            unsolved = problems if len(rows) == len(problems) else problems.take(rows)
            updates = [update, *(_fallbacks(problems) if settings.safeguard else [])]
            _Run(updates, unsolved, rows, ledger, settings, offset=0).complete()
    return ledger


def _fallbacks(problems: Problems) -> list[Update]:
    """ADMM comes first where it applies, since bad conditioning slows it less."""
    return [_ADMM, _FISTA] if isinstance(problems, Lasso) else [_FISTA]


def step_work(update: Update, problems: Problems) -> float:
    matrix, width = problems.matrix, problems.signals.element_size() / 4
    return 2 * matrix.product_work + width * (
        update.coordinate_work * matrix.n + problems.entry_work * matrix.m
    )


class _Run:
    """The first of `updates` on a batch, from iteration `offset` on. What it fails goes to the next."""

    def __init__(
        self,
        updates: list[Update],
        problems: Problems,
        rows: Tensor,
        ledger: Ledger,
        settings: Settings,
        offset: int,
    ) -> None:
        self.update, *self.fallbacks = updates
        self.problems, self.rows, self.ledger = problems, rows, ledger
        self.settings, self.offset, self.k = settings, offset, 0
        # Newton's rounds cost more than an easy logistic problem does, so only a fallback takes them.
        finishable = isinstance(problems, Lasso) or (isinstance(problems, Logistic) and offset > 0)
        self.finishing = finishable and settings.first_finish is not None
        self.stepped = problems
        # A fallback stays in float64, so that it also rescues a problem that float32 cannot hold.
        if self.finishing and isinstance(problems, Lasso) and not offset:
            self.stepped = problems.single()
        start = ledger.x.index_select(0, rows).to(self.stepped.signals.dtype)
        self.state: State = self.update.start(self.stepped, start)
        self.reviewed_at, self.reviewed_gap = _FIRST_REVIEW // 2, ledger.least_gap.clone()

    def complete(self) -> None:
        for stop in self._stops():
            self._advance(stop)
            objective, error = self._check()
            left = ~(error <= self.settings.tol)
            if self.fallbacks and self.offset + stop < self.settings.max_iter:
                lost = left & self._failing(objective)
                self._fall_back(lost.nonzero()[:, 0])
                left &= ~lost
            kept = left.nonzero()[:, 0]
            if not len(kept):
                return
            if len(kept) < len(self.rows):
                self._keep(kept)

    def _stops(self) -> Iterator[int]:
        last = self.settings.max_iter - self.offset
        stop = (self.finishing and self.settings.first_finish) or _CHECK_EVERY
        while stop < last:
            yield stop
            stop = math.ceil(stop * _FINISH_GROWTH) if self.finishing else stop + _CHECK_EVERY
        yield last

    def _point(self) -> Tensor:
        return self.update.point(self.stepped, self.state).double()

    def _advance(self, stop: int) -> None:
        self.ledger.work[self.rows] += (stop - self.k) * step_work(self.update, self.stepped)
        self.ledger.n_iter[self.rows] = self.offset + stop
        while self.k < stop:
            self.state = self.update.step(self.stepped, self.state, self.k)
            self.k += 1
            if self.settings.history and self.k < stop:
                self.ledger.record(
                    self.offset + self.k, self.rows, *self.problems.evaluate(self._point())[:2]
                )

    def _check(self) -> tuple[Tensor, Tensor]:
        x, problems = self._point(), self.problems
        work: Tensor | float
        if self.finishing and isinstance(problems, Lasso | Logistic):
            budget = _FINISH_BUDGET * (self.offset + self.k) * step_work(self.update, self.stepped)
            diverged = ~x.sum(1).isfinite()
            x, objective, error, work = finish(
                problems, x, self.settings.tol, budget, thorough=self.offset > 0
            )
            objective.masked_fill_(diverged & (error > self.settings.tol), torch.nan)
        else:
            objective, error, _ = problems.evaluate(x)
            work = 2 * problems.matrix.product_work + 100 * problems.matrix.n
            work += 6 * problems.entry_work * problems.matrix.m
        self.ledger.work[self.rows] += work
        self.ledger.offer(self.rows, x, objective, error)
        self.ledger.record(self.offset + self.k, self.rows, objective, error)
        return objective, error

    def _failing(self, objective: Tensor) -> Tensor:
        """Problems on which the rule has diverged, stalled, or had its share of the iterations."""
        failing = ~objective.isfinite() | (2 * self.k >= self.settings.max_iter - self.offset)
        if self.k >= 2 * self.reviewed_at and not self.update.convergent:
            progress = self.reviewed_gap[self.rows] / self.ledger.least_gap[self.rows]
            failing |= ~(progress >= _REQUIRED_PROGRESS)
            self.reviewed_at, self.reviewed_gap = self.k, self.ledger.least_gap.clone()
        return failing

    def _fall_back(self, lost: Tensor) -> None:
        if len(lost):
            rows = self.rows[lost]
            self.ledger.fell_back[rows] = True
            settings = replace(self.settings, first_finish=_FALLBACK_FINISH)
            problems, offset = self.problems.take(lost), self.offset + self.k
            # After a start that was far away, zero may be a better point than any that the rule has met.
            self.ledger.offer(rows, problems.zeros(), *problems.evaluate_zero()[:2])
            _Run(self.fallbacks, problems, rows, self.ledger, settings, offset).complete()

    def _keep(self, kept: Tensor) -> None:
        same = self.stepped is self.problems
        self.problems, self.rows = self.problems.take(kept), self.rows[kept]
        self.stepped = self.problems if same else self.stepped.take(kept)
        self.state = {name: values.index_select(0, kept) for name, values in self.state.items()}
