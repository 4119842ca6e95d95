"""Runs an update on a batch until each problem is certified, with a safeguard that does not trust it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._problems.dense import DenseMatrix
from .._problems.objectives import Lasso, Logistic, Problems
from .._rules.classical import ScaledFistaUpdate
from .._rules.splitting import ConvergentAdmmUpdate
from .._rules.update import State, Update
from . import implicit_finish
from .finish import finish

# When the exact finish is first tried, if no trial has chosen the moment.
USUAL_FINISH = 24
_CHECK_EVERY = 4
_FINISH_GROWTH = 1.6
# A finish may cost this many times the iterations before it.
_FINISH_BUDGET = 10
# Between two reviews the iteration count doubles, and the gap must shrink by this factor.
_FIRST_REVIEW, _REQUIRED_PROGRESS = 64, 4
_FALLBACK_FINISH = 32
# An objective that has fallen by less than this share of itself has only been rounded differently.
_UNCHANGED = 1e-13
# Rounding alone now and then gives a gap that is a little smaller.
_ANY_PROGRESS = 1.1
# While the gap stands still, the objective must be on course to fall by this share of it.
_USEFUL_FALL = 0.01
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
    """Bad conditioning slows ADMM less, but it needs the finish for the last digits, and groups have none."""
    splits = isinstance(problems, Lasso) and isinstance(problems.matrix, DenseMatrix)
    if not splits or problems.observed is not None:
        return [_FISTA]
    return [_ADMM, _FISTA] if problems.terms.groups is None else [_FISTA, _ADMM]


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
        wanted = settings.first_finish is not None and problems.terms.groups is None
        dense = isinstance(problems.matrix, DenseMatrix)
        # Newton's rounds cost more than an easy logistic problem does, so only a fallback takes them.
        finishable = isinstance(problems, Lasso) or (isinstance(problems, Logistic) and offset > 0)
        self.finishing = wanted and dense and finishable
        self.forming = wanted and not dense and isinstance(problems, Lasso)
        self.formed_at = torch.zeros_like(ledger.work)
        self.stepped = problems
        # A fallback stays in float64, so that it also rescues a problem that float32 cannot hold.
        if self.finishing and isinstance(problems, Lasso) and not offset:
            self.stepped = problems.single()
        start = ledger.x.index_select(0, rows).to(self.stepped.signals.dtype)
        self.state: State = self.update.start(self.stepped, start)
        self._note_progress(_FIRST_REVIEW // 2)

    def complete(self) -> None:
        for stop in self._stops():
            self._advance(stop)
            objective, error = self._check()
            left = ~(error <= self.settings.tol)
            if self.settings.safeguard and self.offset + stop < self.settings.max_iter:
                lost = left & self._failing(objective)
                if self.fallbacks:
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
            # Checks and overshoot together cost least if the interval grows as the root of the count.
            interval = _CHECK_EVERY * max(1, math.isqrt(stop) // _CHECK_EVERY)
            stop = math.ceil(stop * _FINISH_GROWTH) if self.finishing else stop + interval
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
        if self.forming:
            x, objective, error = self._formed(x, objective, error)
        self.ledger.offer(self.rows, x, objective, error)
        self.ledger.record(self.offset + self.k, self.rows, objective, error)
        return objective, error

    def _formed(self, x: Tensor, objective: Tensor, error: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Finish the problems whose supports are cheaper to form than it is to go on iterating."""
        assert isinstance(self.problems, Lasso)
        spent = self.ledger.work[self.rows]
        due = implicit_finish.pays(self.problems, x, error, spent, self.settings.tol)
        due &= (spent >= 2 * self.formed_at[self.rows]) & objective.isfinite()
        chosen = (due & (error > self.settings.tol)).nonzero()[:, 0]
        if not len(chosen):
            return x, objective, error
        budget = _FINISH_BUDGET * float(spent[chosen].min())
        done = implicit_finish.finish(self.problems.take(chosen), x[chosen], self.settings.tol, budget)
        rows = self.rows[chosen]
        self.ledger.work[rows] += done.work
        self.formed_at[rows] = self.ledger.work[rows]
        objective[chosen], error[chosen] = done.objective, done.error
        return x.index_copy(0, chosen, done.x), objective, error

    def _failing(self, objective: Tensor) -> Tensor:
        """Problems on which the update has diverged, stalled, or had its share of the iterations.

        A convergent update has stalled only if the objective is hardly falling either.
        """
        failing = ~objective.isfinite()
        if self.fallbacks and 2 * self.k >= self.settings.max_iter - self.offset:
            return torch.ones_like(failing)
        if self.k >= 2 * self.reviewed_at:
            ledger, rows = self.ledger, self.rows
            progress = self.reviewed_gap[rows] / ledger.least_gap[rows]
            if self.update.convergent:
                best = ledger.objective[rows]
                fall = self.reviewed_objective[rows] - best - _UNCHANGED * best.abs()
                # With momentum, the fall can grow as the square of the iteration count.
                reach = fall * (self.settings.max_iter / self.k) ** 2
                failing |= ~(progress > _ANY_PROGRESS) & ~(reach > _USEFUL_FALL * ledger.least_gap[rows])
            else:
                failing |= ~(progress >= _REQUIRED_PROGRESS)
            self._note_progress(self.k)
        return failing

    def _note_progress(self, k: int) -> None:
        self.reviewed_at, self.reviewed_gap = k, self.ledger.least_gap.clone()
        self.reviewed_objective = self.ledger.objective.clone()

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
