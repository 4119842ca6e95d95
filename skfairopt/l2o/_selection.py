"""Choosing a rule, and the moment to try the exact finish, by counted work on sample problems."""

import math
from dataclasses import dataclass, replace

import torch

from ._engine import Settings, solve, step_work
from ._net import Schedule
from ._objectives import Lasso, Problems
from ._update import Update

_FIRST_FINISHES = (4, 8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384, 512)
_MAX_ROWS, _MAX_ITER = 128, 2000
# Counted work that the trials of one rule, and the training under "auto", may each take: some seconds.
_TRIAL_BUDGET, _TRAINING_BUDGET = 1e11, 4e11
# What a training step costs however small it is.
_INTERPRETER_WORK = 3e7


@dataclass(frozen=True)
class Trial:
    work: float
    first_finish: int | None
    n_iter: float


def trial_sample(problems: Problems) -> Problems:
    """As many of the problems as a few hundred iterations on each can afford."""
    rows = int(min(len(problems), _MAX_ROWS, max(4, _TRIAL_BUDGET / (2000 * problems.matrix.product_work))))
    return problems.take(torch.arange(rows, device=problems.signals.device))


def within_budget(schedule: Schedule, update: Update, sample: Problems) -> Schedule:
    """The schedule with fewer batches, perhaps none, if the problems are large."""
    # Reading the matrix costs as much as 16 problems do, and gradients triple the work.
    step = 3 * max(schedule.batch_size, 16) * step_work(update, sample) + _INTERPRETER_WORK
    affordable = int(_TRAINING_BUDGET / (step * schedule.n_steps * schedule.max_epochs))
    return replace(schedule, n_batches=min(schedule.n_batches, affordable))


def try_rule(
    update: Update, sample: Problems, settings: Settings, finish: bool, to_beat: float = math.inf
) -> Trial:
    """The rule's least mean work. A rule that is far behind `to_beat` is cut short."""
    affordable = min(20 * to_beat, 2 * _TRIAL_BUDGET / len(sample)) / step_work(update, sample)
    settings = replace(settings, max_iter=int(min(settings.max_iter, _MAX_ITER, max(affordable, 32))))
    if not (finish and isinstance(sample, Lasso)):
        return _trial(update, sample, settings)
    trials: list[Trial] = []
    for first in _FIRST_FINISHES:
        trials.append(_trial(update, sample, replace(settings, first_finish=first)))
        best = min(trials, key=lambda trial: trial.work)
        hopeless = first * step_work(update, sample) / 2 > min(best.work, to_beat)
        # Once the first finish solves nearly everything, the work has a single minimum.
        past_best = trials[-1].work > (1.0 if trials[-1].n_iter < 1.02 * first else 1.3) * best.work
        if hopeless or past_best or sum(trial.work for trial in trials) * len(sample) > _TRIAL_BUDGET:
            break
    return best


def _trial(update: Update, sample: Problems, settings: Settings) -> Trial:
    ledger = solve(update, sample, None, settings)
    # An unsolved problem would have gone on to cost more.
    work = torch.where(ledger.error <= settings.tol, ledger.work, 4 * ledger.work)
    return Trial(float(work.mean()), settings.first_finish, float(ledger.n_iter.double().mean()))
