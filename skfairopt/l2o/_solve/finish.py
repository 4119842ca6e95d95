"""The exact finish on a dense matrix, in batches: guess the support, solve on it, and repair the guess.

A LASSO is solved on its support at once. A logistic problem takes one damped Newton step in each round.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .._problems.dense import DenseMatrix
from .._problems.objectives import Lasso, Logistic
from .._problems.penalty import soft_threshold

# Keeps dependent columns solvable. It pulls towards the last point, so it vanishes at a fixed point.
_RIDGE = 1e-11
# A column enters if it breaks optimality by this share of the worst violation.
_ENTRY_SHARE = 0.1
_MAX_ROUNDS, _MAX_THOROUGH_ROUNDS, _MAX_HALVINGS = 24, 200, 40


class Finished(NamedTuple):
    x: Tensor
    objective: Tensor
    error: Tensor
    work: Tensor


class _Quadratic(NamedTuple):
    """A smooth part ½‖Ax‖² − correlation·x, with the squares weighted if there are `weights`."""

    correlation: Tensor
    weights: Tensor | None = None


def finish(problems: Lasso | Logistic, x: Tensor, tol: float, budget: float, thorough: bool) -> Finished:
    """Active-set rounds from the signs of x, each lowering the objective.

    A problem leaves them once its gap is at most `tol`, a round gains nothing, or its work is past the
    `budget`. Without a ridge a solution needs at most m columns, so a far larger support is left for more
    iterations to thin. They never will if columns nearly repeat, so a `thorough` finish takes any support
    that the budget can factorise.
    """
    max_size = max(problems.matrix.m + 16, int((budget / 4) ** (1 / 3)) if thorough else 0)
    max_size = problems.matrix.n if problems.terms.ridged else max_size
    x, work = x.nan_to_num(0.0, 0.0, 0.0), x.new_zeros(len(x))
    x = x.relu() if problems.terms.positive else x
    result = Finished(x, *x.new_full((3, len(x)), torch.inf))
    rows, signs = torch.arange(len(x), device=x.device), x.sign()
    for _ in range(_MAX_THOROUGH_ROUNDS if thorough else _MAX_ROUNDS):
        if isinstance(problems, Lasso):
            model = _Quadratic(-problems.zero_gradient, problems.observed)
            crowded = _descend(problems, model, x, signs, work, budget, max_size)
        else:
            crowded = _newton_step(problems, x, signs, work, budget, max_size)
        objective, error, gradient = problems.evaluate(x)
        work += 2 * problems.matrix.product_work + 500 * problems.matrix.n
        gaining = (objective < (1 - 1e-3 * tol) * result.objective[rows]) | (error < 0.5 * result.error[rows])
        result.objective[rows], result.error[rows], result.work[rows] = objective, error, work
        if x is not result.x:
            result.x.index_copy_(0, rows, x)
        left = ((error > tol) & gaining & ~crowded & (work < budget)).nonzero()[:, 0]
        if not len(left):
            break
        if len(left) < len(rows):
            problems = problems.take(left)
            rows, x, work, gradient = (values.index_select(0, left) for values in (rows, x, work, gradient))
        signs = _widened(problems, x.sign(), gradient)
    return result


def _widened(problems: Lasso | Logistic, signs: Tensor, gradient: Tensor) -> Tensor:
    """The signs, with those of the columns outside the support that break optimality the most."""
    excess = problems.terms.shrink(-gradient, problems.alpha * problems.terms.l1).mul_(1 - signs.abs())
    return soft_threshold(excess, _ENTRY_SHARE * excess.abs().amax(1, keepdim=True)).sign_().add_(signs)


def _newton_step(
    problems: Logistic, x: Tensor, signs: Tensor, work: Tensor, budget: float, max_size: int
) -> Tensor:
    """`_descend` on the quadratic model at x, with the move halved until the true objective falls."""
    matrix, old = problems.matrix, x.clone()
    z = matrix.forward(old)
    weights = problems.bend(z).clamp(min=1e-12 * problems.shares)
    model = _Quadratic(matrix.adjoint(weights * z - problems.slope(z)), weights)
    crowded = _descend(problems, model, x, signs, work, budget, max_size)
    # The last steps still shrink the gap when they change the objective by less than its rounding.
    ceiling = (1 + 1e-13) * problems.objective(old)
    work += 4 * matrix.product_work
    for _ in range(_MAX_HALVINGS):
        worse = problems.objective(x) > ceiling
        if not worse.any():
            break
        x[worse] = x[worse].lerp(old[worse], 0.5)
        work += worse * matrix.product_work
    return crowded


def _descend(
    problems: Lasso | Logistic,
    model: _Quadratic,
    x: Tensor,
    signs: Tensor,
    work: Tensor,
    budget: float,
    max_size: int,
) -> Tensor:
    """Minimise over the points with these signs, updating `x` and `work`. Returns the rows left out."""
    matrix, terms = problems.matrix, problems.terms
    assert isinstance(matrix, DenseMatrix)
    sizes, supports = _supports(signs, max_size)
    crowded = sizes > max_size
    sizes.masked_fill_(crowded, 0)
    for rows, width in _similar_sizes(sizes, 0 if matrix.keeps_gram(model.weights) else matrix.m // 8):
        columns, size = supports[rows, :width], sizes[rows]
        used = (torch.arange(width, device=x.device) < size[:, None]).to(x.dtype)
        cells = rows[:, None] * x.shape[1] + columns
        old, sign = x.take(cells) * used, signs.take(cells) * used
        target = model.correlation.take(cells).sub_(sign * _at(problems.alpha * terms.l1, x, cells))
        gram = matrix.gram_blocks(columns, rows, model.weights)
        if terms.ridged:
            gram.diagonal(dim1=1, dim2=2).add_(_at(problems.alpha * terms.l2, x, cells))
        solve_work = size.double() ** 2 * (200 + size) + 20_000
        new, solves = _keep_signs(gram, target, old, sign, (budget - work[rows]) / solve_work)
        work.index_add_(0, rows, solves * solve_work + matrix.gram_work(size, model.weights))
        # Padding repeats column 0, so values are added, not assigned.
        x.put_(cells, -old, accumulate=True).put_(cells, new, accumulate=True)
    return crowded


def _at(values: Tensor | float, x: Tensor, cells: Tensor) -> Tensor | float:
    return values if isinstance(values, float) else values.expand_as(x).take(cells)


def _keep_signs(
    gram: Tensor, target: Tensor, x: Tensor, sign: Tensor, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    """Walk towards the minimiser; whenever a coefficient reaches zero, drop it and solve again.

    Returns the new points, and the number of solves, which stops at `allowed`.
    """
    result, solves = torch.empty_like(x), torch.empty_like(allowed)
    rows = torch.arange(len(x), device=x.device)
    for count in range(1, x.shape[1] + 2):
        new = _solve(gram, target, x, sign.abs())
        flipped = new * sign < 0
        reach = torch.where(flipped, x / (x - new), 1.0)
        share = reach.amin(1, keepdim=True)
        blocking = flipped & (reach <= share)
        x, sign = x.lerp(new, share).masked_fill_(blocking, 0), sign.masked_fill(blocking, 0)
        result[rows], solves[rows] = x, count
        left = ((share[:, 0] < 1) & (allowed > count)).nonzero()[:, 0]
        if not len(left):
            break
        rows, gram, target, x, sign, allowed = (
            values.index_select(0, left) for values in (rows, gram, target, x, sign, allowed)
        )
    return result, solves


def _supports(signs: Tensor, max_size: int) -> tuple[Tensor, Tensor]:
    """Each row's number of non-zero columns, and those columns, padded with column 0."""
    present = signs.abs().int()
    counts = present.cumsum(1, dtype=torch.int32)
    sizes = counts[:, -1].long()
    width = min(int(sizes.max()), max_size)
    slots = counts.mul_(present).clamp_(max=width + 1).long()
    columns = torch.arange(signs.shape[1], device=signs.device).expand_as(slots)
    return sizes, slots.new_zeros(len(slots), width + 2).scatter_(1, slots, columns)[:, 1:-1]


def _similar_sizes(sizes: Tensor, least_height: int) -> Iterator[tuple[Tensor, int]]:
    """Groups of rows that pad to a common width with little waste, and in bounded memory."""
    ordered, order = sizes.sort(descending=True, stable=True)
    cells, start = 2**26 if sizes.is_cuda else 2**18, 0
    while start < len(order) and (width := int(ordered[start])):
        count = max(1, cells // (width * max(width, least_height)))
        yield order[start : start + count].sort().values, width
        start += count


def _solve(gram: Tensor, target: Tensor, x: Tensor, used: Tensor) -> Tensor:
    """The minimiser on the `used` columns. The others are cut out of `gram`, in place."""
    gram.mul_(used[:, :, None]).mul_(used[:, None])
    diagonal = gram.diagonal(dim1=1, dim2=2)
    plain = diagonal.clone()
    # A zero column gets a ridge so weak that its coefficient overshoots zero, and so leaves.
    ridge = (_RIDGE * plain).clamp_(min=1e-200)
    diagonal += ridge
    factor = torch.linalg.cholesky_ex(gram.mT).L
    diagonal.copy_(plain)
    right = torch.addcmul(target, ridge, x).mul_(used)[:, :, None]
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, :, 0]
