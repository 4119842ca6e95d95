"""The exact finish on a matrix that is known by its products: form the columns that matter, and no others."""

import math

import numpy as np
import torch
from torch import Tensor

from .._problems.implicit import ImplicitMatrix
from .._problems.objectives import Lasso
from .finish import Finished
from .kernels import GRAM_COLUMNS

# A column costs two products, and the rule has found most of those that matter, so few enter at a time.
_LEAST_ENTERING = 8
# The measured cost of solving on a large support, with its exchanges, over the cube of its size.
_FACTOR_WORK = 10
# Early forecasts of the iterations that are left are poor, so they stop at this many times those so far.
_FARTHEST_FORECAST = 4


def pays(problems: Lasso, x: Tensor, error: Tensor, spent: Tensor, tol: float) -> Tensor:
    """Whether to form each support costs less than to go on shrinking the gap at the pace so far."""
    sizes = x.count_nonzero(1).double()
    cost = sizes * (2 * problems.matrix.product_work + _FACTOR_WORK * sizes**2)
    ahead = math.log(tol) / error.clamp(max=0.5).log() - 1
    return cost <= spent * ahead.clamp(max=_FARTHEST_FORECAST)


def finish(problems: Lasso, x: Tensor, tol: float, budget: float) -> Finished:
    """Each problem in turn, from x, until its gap is within `tol` or its work past the `budget`."""
    rows = torch.arange(len(x), device=x.device)
    parts = [_finish_one(problems.take(row), x[row], tol, budget) for row in rows.split(1)]
    return Finished(*(torch.cat(values) for values in zip(*parts, strict=True)))


def _finish_one(problem: Lasso, start: Tensor, tol: float, budget: float) -> Finished:
    from .kernels.terms import COMPILED_WORK, Terms
    from .kernels.working_set import solve_on_part, widen

    matrix, penalty, ones = problem.matrix, problem.terms, torch.ones_like(start)
    assert isinstance(matrix, ImplicitMatrix)
    norms = matrix.column_squares.sqrt()
    arrays = (problem.alpha * penalty.l1, problem.alpha * penalty.l2, norms, 1 / norms)
    l1, l2, lengths, scales = ((values * ones)[0].numpy(force=True) for values in arrays)
    terms, bb = Terms(l1, l2, lengths, scales, penalty.positive), float(problem.signals.square().sum())
    gram = _GrowingGram(matrix, None if problem.observed is None else problem.observed[0])
    x, work, idle = start[0].numpy(force=True).copy(), 0.0, 0
    unknown = start.new_full((1,), torch.inf)
    best = (start, unknown, unknown)
    while True:
        point = torch.tensor(x[None], device=start.device)
        objective, error, gradient = problem.evaluate(point)
        work += 2 * matrix.product_work
        improved = error <= tol or objective < best[1]
        best, idle = ((point, objective, error), 0) if improved else (best, idle + 1)
        c = -gradient[0].numpy(force=True)
        chosen = widen(terms, x, c, bb, _LEAST_ENTERING + np.count_nonzero(x) // 8)[0]
        new = np.setdiff1d(chosen.astype(np.int64), gram.columns, assume_unique=True)
        room = len(chosen) and len(gram.columns) + len(new) <= GRAM_COLUMNS
        if error <= tol or idle == 2 or work > budget or not room:
            return Finished(*best, torch.full_like(error, work))
        gram.add(new)
        work += 2 * len(new) * matrix.product_work
        # Columns that have been paid for stay on offer.
        work += COMPILED_WORK * solve_on_part(gram.values, gram.columns.view(np.uint64), terms, x, c, bb, tol)


class _GrowingGram:
    def __init__(self, matrix: ImplicitMatrix, weights: Tensor | None) -> None:
        self.matrix, self.weights = matrix, weights
        self.columns, self.values = np.empty(0, np.int64), np.empty((0, 0))

    def add(self, new: np.ndarray) -> None:
        if len(new):
            old, self.columns = len(self.columns), np.concatenate([self.columns, new])
            these, those = (torch.from_numpy(c).to(self.matrix.device) for c in (new, self.columns))
            rows = self.matrix.gram(these, those, self.weights).numpy(force=True)
            self.values = np.block([[self.values, rows[:, :old].T], [rows]])
