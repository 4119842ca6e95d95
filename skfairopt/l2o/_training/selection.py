"""Choosing a rule, and the moment to try the exact finish, by counted work on sample problems."""

import math
from dataclasses import dataclass, replace

import torch

from .._inputs.inputs import Inputs
from .._problems.dense import DenseMatrix
from .._problems.objectives import Lasso, Problems
from .._rules.update import Update
from .._solve.direct import solve_directly
from .._solve.engine import USUAL_FINISH, Settings, solve, step_work

_FIRST_FINISHES = (4, 8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256, 384, 512)
_MAX_ROWS, _MAX_ITER = 128, 2000
# Counted work that the trials of one rule may take: some seconds.
_TRIAL_BUDGET = 1e11


@dataclass(frozen=True)
class Trial:
    work: float
    first_finish: int | None
    n_iter: float


def trial_rows(problems: Problems) -> int:
    """On how many problems like these a few hundred iterations can be afforded."""
    return int(min(_MAX_ROWS, max(4, _TRIAL_BUDGET / (2000 * problems.matrix.product_work))))


def try_compiled(sample: Inputs, settings: Settings) -> Trial:
    solution = solve_directly(sample, settings, verbose=False)
    return Trial(float(solution.work.mean()), None, float(solution.n_iter.mean()))


def try_rule(
    update: Update, sample: Problems, settings: Settings, finish: bool, to_beat: float = math.inf
) -> Trial:
    """The rule's least mean work. A rule that is far behind `to_beat` is cut short."""
    affordable = min(20 * to_beat, 2 * _TRIAL_BUDGET / len(sample)) / step_work(update, sample)
    settings = replace(settings, max_iter=int(min(settings.max_iter, _MAX_ITER, max(affordable, 32))))
    if (
        not (finish and isinstance(sample, Lasso) and isinstance(sample.matrix, DenseMatrix))
        or sample.terms.groups is not None
    ):
        return _trial(update, sample, replace(settings, first_finish=USUAL_FINISH if finish else None))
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
