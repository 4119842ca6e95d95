"""Solving without the whole Gram matrix: each round takes the support and the worst violators only."""

import sys

import numpy as np

from ..._problems.precision import ROUNDING
from . import GRAM_COLUMNS
from .active_set import blank_nominees
from .columns import Columns, column_squares, correlate, gram_of, part_of, pass_work, residual
from .compiling import compiled, inlined
from .descent import descend_on_columns
from .factor import blank_factor
from .gram import MARGIN, first_capacity, solve_on_gram
from .terms import (
    COMPILED_WORK,
    GAP,
    OBJECTIVE,
    ROUNDS,
    WORK,
    Terms,
    as_key,
    blank_terms,
    certify,
    copy,
    dot,
    from_key,
    magnitude,
    n_nonzero,
    pull,
    set_alpha,
    set_lengths,
)

_FIRST_SIZE = 32
# Descent on some columns shrinks the worst violation by this factor before all columns are read again.
_DESCENT_GAIN = 0.03


@compiled
def widen(terms: Terms, x: np.ndarray, c: np.ndarray, bb: float, entering: int) -> tuple[np.ndarray, float]:
    """The support with about `entering` of the worst violators; and the worst violation."""
    scores, worst = np.empty(len(x)), 0
    for j in range(len(x)):
        outside = pull(c[j], terms.positive) - terms.l1[j]
        inside = abs(c[j] - terms.l2[j] * x[j] - np.copysign(terms.l1[j], x[j]))
        worst = max(worst, as_key((inside if x[j] != 0 else outside) * terms.scales[j]))
        scores[j] = np.inf if x[j] != 0 else outside * terms.scales[j]
    size = n_nonzero(x)
    wanted = size + entering
    low, high = 0.5 * ROUNDING * magnitude(terms, x, np.sqrt(bb)), from_key(worst)
    count = _count_above(scores, low)
    for _ in range(24):
        if count <= wanted + entering // 2:
            break
        middle = (low + high) / 2
        above = _count_above(scores, middle)
        low, high, count = (middle, high, above) if above >= wanted else (low, middle, count)
    # Violations that tie are taken in order, as far as there is room.
    chosen, count, room = np.empty(count, np.uint64), 0, 2 * entering
    for j in range(len(x)):
        if scores[j] > low and (scores[j] > high or room > 0):
            chosen[count] = j
            count, room = count + 1, room - (x[j] == 0)
    return chosen[:count], from_key(worst)


@inlined
def _count_above(scores: np.ndarray, bar: float) -> int:
    count = 0
    for j in range(len(scores)):
        count += scores[j] > bar
    return count


@inlined
def _part(terms: Terms, chosen: np.ndarray, x: np.ndarray) -> tuple[Terms, np.ndarray]:
    part, values = blank_terms(len(chosen), terms.positive), np.empty(len(chosen))
    for a, j in enumerate(chosen):
        part.l1[a], part.l2[a], values[a] = terms.l1[j], terms.l2[j], x[j]
    return part, values


@compiled
def solve_on_part(
    G: np.ndarray, chosen: np.ndarray, terms: Terms, x: np.ndarray, c: np.ndarray, bb: float, tol: float
) -> float:
    """Minimise over the chosen columns, whose Gram matrix is G, from x and c = Aᵀ(b − Ax). Returns the work.

    The linear term comes from c, so each round also corrects what the rounding of G did to the last.
    """
    (part, values), q, left = _part(terms, chosen, x), np.empty(len(G)), np.empty(len(G))
    for a, j in enumerate(chosen):
        q[a], left[a] = c[j] + dot(G[a], values), G[a, a]
    set_lengths(part, left)
    factor, nominees = blank_factor(first_capacity(G, part)), blank_nominees(len(G))
    work = solve_on_gram(G, q, part, bb, values, left, factor, -1, nominees, tol, sys.maxsize)[2]
    for a, j in enumerate(chosen):
        x[j] = values[a]
    return work


@inlined
def _solve(
    A: Columns, b: np.ndarray, terms: Terms, x: np.ndarray, tol: float, max_rounds: int
) -> tuple[float, float, int, float]:
    """Replace x by the best point that is met. Returns the objective, the gap, the rounds and the work."""
    r, c, bb = np.empty(len(b)), np.empty(len(x)), 0.0
    for i in range(len(b)):
        bb += b[i] ** 2 if b[i] == b[i] else 0.0
    rounds, work, least_objective, least_gap, idle = 0, 0.0, np.inf, np.inf, 0
    best, best_objective, best_gap = np.empty(len(x)), np.inf, np.inf
    dense, descending, descended = A.dense.size > 0, True, False
    # A round reads every entry, so it can afford as many columns as cost that much to solve on.
    least = max(_FIRST_SIZE, len(b) // 16 if dense else len(x) // 32)
    while True:
        residual(A, b, x, r)
        correlate(A, r, c)
        work += pass_work(A)
        objective, gap = certify(terms, x, c, dot(r, r), bb, magnitude(terms, x, np.sqrt(bb)))
        idle = 0 if objective < (1 - ROUNDING) * least_objective or gap < 0.5 * least_gap else idle + 1
        if not rounds or gap <= tol or objective < least_objective:
            copy(x, best)
            best_objective, best_gap = objective, gap
        least_objective, least_gap = np.fmin(objective, least_objective), np.fmin(gap, least_gap)
        if gap <= (tol if descended or idle else MARGIN * tol) or rounds >= max_rounds or idle == 3:
            copy(best, x)
            return best_objective, best_gap, rounds, work
        rounds += 1
        if not objective <= bb:
            # Zero is a better start, after one that was far away or a factor that rounding has ruined.
            x.fill(0.0)
            continue
        chosen, worst = widen(terms, x, c, bb, max(least, n_nonzero(x)))
        if not len(chosen):
            continue
        # Dense columns are loosely coupled only if they are long, and a few are better factorised.
        descended = descending and (not dense or 2 * _FIRST_SIZE < len(chosen) <= len(b) // 4)
        descended |= len(chosen) > GRAM_COLUMNS
        columns = part_of(A, b, chosen, descended)
        if descended:
            (part, values), squares = _part(terms, chosen, x), np.empty(len(chosen))
            column_squares(columns, squares)
            set_lengths(part, squares)
            # Once hardly a column enters, there is no reason to stop short and look for more.
            settled = len(chosen) <= 1.02 * n_nonzero(x)
            least_move = worst * (
                min(_DESCENT_GAIN, max(tol / gap, _DESCENT_GAIN**2)) if settled else _DESCENT_GAIN
            )
            descending, cost = descend_on_columns(columns, part, values, r, least_move, tol, max_rounds)
            work, least = work + cost, least if descending else _FIRST_SIZE
            for a, j in enumerate(chosen):
                x[j] = values[a]
        else:
            work += pass_work(columns) * len(chosen) / (4 if dense else 2)
            work += solve_on_part(gram_of(columns, len(b)), chosen, terms, x, c, bb, tol)


@compiled
def solve_rows(
    stack: np.ndarray,
    transposed: bool,
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    signals: np.ndarray,
    weights: np.ndarray,
    l1_ratio: float,
    positive: bool,
    alphas: np.ndarray,
    tol: float,
    max_rounds: int,
    first: int,
    X: np.ndarray,
    report: np.ndarray,
) -> float:
    """Solve the problems whose gap in `report` is not yet within `tol`, for the rows from `first` on.

    `stack` has one dense matrix, one for each row, or one that is empty. A problem starts from its own
    entry of `X`, or from the last alpha's if it has not been tried. Returns the largest squared length of
    a column, at once if that is not finite.
    """
    n = len(weights)
    terms, squares, largest = blank_terms(n, positive), np.empty(n), 0.0
    for row in range(len(signals)):
        A, at = Columns(stack[min(row, len(stack) - 1)], transposed, data, indices, starts), first + row
        if row < len(stack):
            column_squares(A, squares)
            set_lengths(terms, squares)
            largest = max(largest, squares.max())
            if not np.isfinite(squares.sum()):
                return np.inf
        for step in range(len(alphas)):
            if report[GAP, step, at] <= tol:
                continue
            if step and np.isnan(report[OBJECTIVE, step, at]):
                copy(X[step - 1, at], X[step, at])
            set_alpha(terms, weights, l1_ratio, alphas[step, at])
            left = max_rounds - int(report[ROUNDS, step, at])
            objective, gap, rounds, work = _solve(A, signals[row], terms, X[step, at], tol, left)
            report[OBJECTIVE, step, at], report[GAP, step, at] = objective, gap
            report[ROUNDS, step, at] += rounds
            report[WORK, step, at] += COMPILED_WORK * work
    return largest
