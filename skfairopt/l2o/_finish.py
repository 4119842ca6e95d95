"""The exact finish for the LASSO: guess the support, solve on it in float64, and repair the guess."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ._matrix import Matrix
from ._objectives import Lasso, soft_threshold

# Keeps dependent columns solvable. It pulls towards the last point, so it vanishes at a fixed point.
_RIDGE = 1e-11
# A column enters if it breaks optimality by this share of the worst violation.
_ENTRY_SHARE = 0.25
_MAX_ROUNDS = 40


class Finished(NamedTuple):
    x: Tensor
    objective: Tensor
    error: Tensor
    work: Tensor


def finish(problems: Lasso, x: Tensor, tol: float, budget: float) -> Finished:
    """Active-set rounds from the signs of x, each lowering the objective.

    A problem leaves them once its gap is at most `tol` or its work is past the `budget`.
    """
    result = Finished(torch.empty_like(x), *x.new_zeros(3, len(x)))
    x = x.nan_to_num(0.0, 0.0, 0.0)
    rows, signs = torch.arange(len(x), device=x.device), x.sign()
    for _ in range(_MAX_ROUNDS):
        sizes = signs.abs().sum(1)
        # A solution needs at most m columns, so a far larger support is no guess worth repairing.
        crowded = sizes > problems.matrix.m + 16
        sizes.masked_fill_(crowded, 0)
        settled = _descend(problems, x, signs, sizes.long())
        objective, error, gradient = problems.evaluate(x)
        result.work.index_add_(0, rows, _round_work(problems.matrix, sizes))
        result.objective[rows], result.error[rows] = objective, error
        result.x.index_copy_(0, rows, x)
        left = ((error > tol) & ~crowded & (result.work[rows] < budget)).nonzero()[:, 0]
        if not len(left):
            break
        if len(left) < len(rows):
            problems = problems.take(left)
            rows, x, signs, settled, gradient = (
                values.index_select(0, left) for values in (rows, x, signs, settled, gradient)
            )
        signs.addcmul_(_entering(gradient, signs, problems.alpha), settled[:, None])
    return result


def _entering(gradient: Tensor, signs: Tensor, alpha: float) -> Tensor:
    excess = soft_threshold(gradient, alpha).mul_(signs.abs().sub_(1))
    return soft_threshold(excess, _ENTRY_SHARE * excess.abs().amax(1, keepdim=True)).sign_()


def _descend(problems: Lasso, x: Tensor, signs: Tensor, sizes: Tensor) -> Tensor:
    """Move x, in place, towards the minimiser with these signs, until a coefficient reaches zero.

    That column leaves `signs`. Returns 1 for the rows that got all the way.
    """
    settled = x.new_ones(len(x))
    supports = _supports(signs, sizes)
    for rows, width in _similar_sizes(problems.matrix, sizes):
        columns = supports[rows, :width]
        used = (torch.arange(width, device=x.device) < sizes[rows, None]).to(x.dtype)
        cells = rows[:, None] * x.shape[1] + columns
        old, sign = x.take(cells) * used, signs.take(cells) * used
        target = (problems.correlation.take(cells) - problems.alpha * sign) * used
        new = _solve(problems.matrix.gram_blocks(columns, rows), target, old, used)
        flipped = new * sign < 0
        reach = torch.where(flipped, old / (old - new), 1.0)
        share = reach.amin(1, keepdim=True)
        blocking = flipped & (reach <= share)
        # Padding repeats column 0, so values are added, not assigned.
        x.put_(cells, -old, accumulate=True)
        x.put_(cells, old.lerp(new, share).masked_fill_(blocking, 0), accumulate=True)
        signs.put_(cells, -sign * blocking, accumulate=True)
        settled[rows] = (share[:, 0] == 1).to(x.dtype)
    return settled


def _supports(signs: Tensor, sizes: Tensor) -> Tensor:
    """Each row's non-zero columns, moved to the front and padded with column 0."""
    width = int(sizes.max())
    present = signs.abs()
    slots = present.cumsum(1).mul_(present).clamp_(max=width + 1).long()
    columns = torch.arange(signs.shape[1], device=signs.device).expand_as(slots)
    return slots.new_zeros(len(slots), width + 2).scatter_(1, slots, columns)[:, 1:-1]


def _similar_sizes(matrix: Matrix, sizes: Tensor) -> Iterator[tuple[Tensor, int]]:
    """Groups of rows that pad to a common width with little waste, and in bounded memory."""
    ordered, order = sizes.sort(descending=True, stable=True)
    cells, start = 2**26 if sizes.is_cuda else 2**17, 0
    while start < len(order) and (width := int(ordered[start])):
        height = width if matrix.keeps_gram else max(width, matrix.m // 8)
        count = max(1, cells // (width * height))
        yield order[start : start + count].sort().values, width
        start += count


def _solve(gram: Tensor, target: Tensor, old: Tensor, used: Tensor) -> Tensor:
    gram.mul_(used[:, :, None]).mul_(used[:, None])
    diagonal = gram.diagonal(dim1=1, dim2=2)
    # A zero column gets a ridge so weak that its coefficient overshoots zero, and so leaves.
    ridge = torch.where(diagonal > 0, _RIDGE * diagonal, 1e-100)
    diagonal += ridge
    factor = torch.linalg.cholesky_ex(gram.mT).L
    half = torch.linalg.solve_triangular(factor, torch.addcmul(target, ridge, old)[:, :, None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, :, 0] * used


def _round_work(matrix: Matrix, sizes: Tensor) -> Tensor:
    gram = 0 if matrix.keeps_gram else sizes * matrix.m * (3 * sizes + 100)
    return sizes**2 * (300 + sizes) + gram + 2 * matrix.product_work + 600 * matrix.n
