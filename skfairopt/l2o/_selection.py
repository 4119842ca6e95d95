"""Choosing a rule, and the moment to try the exact finish, by counted work on sample problems."""

import math
from dataclasses import dataclass, replace

import torch

from ._engine import Settings, solve, step_work
from ._objectives import Lasso, Problems
from ._update import Update

_FIRST_FINISHES = (4, 8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384, 512)
_MAX_ROWS, _MAX_ITER = 128, 2000
# Counted work that the trials of one rule, and the training under "auto", may each take: some seconds.
TRIAL_BUDGET, TRAINING_BUDGET = 1e11, 5e11


@dataclass(frozen=True)
class Trial:
    work: float
    first_finish: int | None
    n_iter: float


def trial_sample(problems: Problems) -> Problems:
    """As many of the problems as a few hundred iterations on each can afford."""
    rows = int(min(len(problems), _MAX_ROWS, max(4, TRIAL_BUDGET / (2000 * problems.matrix.product_work))))
    return problems.take(torch.arange(rows, device=problems.signals.device))


def try_rule(
    update: Update, sample: Problems, settings: Settings, finish: bool, to_beat: float = math.inf
) -> Trial:
    """The rule's least mean work. A rule that is far behind `to_beat` is cut short."""
    affordable = min(20 * to_beat, 2 * TRIAL_BUDGET / len(sample)) / step_work(update, sample)
    settings = replace(settings, max_iter=int(min(settings.max_iter, _MAX_ITER, max(affordable, 32))))
    if not (finish and isinstance(sample, Lasso)):
        return _trial(update, sample, settings)
    trials: list[Trial] = []
    for first in _FIRST_FINISHES:
        trials.append(_trial(update, sample, replace(settings, first_finish=first)))
        best = min(trials, key=lambda trial: trial.work)
        hopeless = first * step_work(update, sample) / 2 > min(best.work, to_beat)
        if (
            hopeless
            or trials[-1].work > 1.3 * best.work
            or sum(t.work for t in trials) * len(sample) > TRIAL_BUDGET
        ):
            break
    return best


def _trial(update: Update, sample: Problems, settings: Settings) -> Trial:
    ledger = solve(update, sample, None, settings)
    # An unsolved problem would have gone on to cost more.
    work = torch.where(ledger.error <= settings.tol, ledger.work, 4 * ledger.work)
    return Trial(float(work.mean()), settings.first_finish, float(ledger.n_iter.double().mean()))
