"""Coordinate descent, for supports so large or so loosely coupled that a factorisation would cost more."""

import numpy as np

from .columns import Columns, pass_work
from .compiling import inlined
from .terms import Terms, certify_on_gram, coordinate_minimum, copy

# Descent is allowed this many passes however small the support.
_FREE_PASSES = 32


@inlined
def _too_slow(first: float, last: float, passes: int, goal: float, size: int, cost: float) -> bool:
    """Whether, at the rate so far, reaching the goal would cost more than to factorise a support of `size`.

    `first` and `last` are what those passes gained in the objective, which goes as the gap's square.
    """
    if passes < 3:
        return False
    needed = passes * 2 * np.log(goal) / np.log(last / first)
    return not 0 < needed <= _FREE_PASSES + float(size) ** 3 / cost


@inlined
def descend_on_gram(
    G: np.ndarray, q: np.ndarray, terms: Terms, bb: float, x: np.ndarray, c: np.ndarray, goal: float
) -> tuple[bool, float]:
    """Improve x in place, and leave c = q − Gx. Returns whether the gap reached `goal`, and the work."""
    n, passes, first, work = len(x), 0, 0.0, 0.0
    copy(q, c)
    for j in range(n):
        if x[j] != 0:
            _subtract_row(G, j, x[j], c)
    while True:
        gain, size = 0.0, 0
        for j in range(n):
            move = coordinate_minimum(terms, j, c[j] + G[j, j] * x[j], G[j, j]) - x[j]
            if move != 0:
                x[j] += move
                _subtract_row(G, j, move, c)
                gain += G[j, j] * move * move
                size += 1
        passes, work, first = passes + 1, work + (size + 16) * n, max(first, gain)
        if certify_on_gram(terms, x, q, c, bb)[1] <= goal:
            return True, work
        if _too_slow(first, gain, passes, goal, size, (size + 16) * n):
            return False, work


@inlined
def _subtract_row(G: np.ndarray, j: int, times: float, c: np.ndarray) -> None:
    for i in range(len(c)):
        c[i] -= times * G[j, i]


@inlined
def descend_on_columns(
    A: Columns,
    terms: Terms,
    x: np.ndarray,
    r: np.ndarray,
    least_move: float,
    goal: float,
    max_passes: int,
) -> tuple[bool, float]:
    """Improve x and its residual r in place, until no column moves r by more than `least_move`.

    A is stored by columns. Returns whether it was fast enough, and the work.
    """
    dense, transposed, data, indices, starts = A
    first, cost = 0.0, 2 * pass_work(A) + 16 * len(x)
    for passes in range(1, max_passes + 1):
        gain, largest, size = 0.0, 0.0, 0
        for j in range(len(x)):
            square = terms.lengths[j] ** 2
            linear = square * x[j]
            if transposed:
                for i in range(len(r)):
                    linear += dense[j, i] * r[i]
            else:
                for entry in range(starts[j], starts[j + 1]):
                    linear += data[entry] * r[indices[entry]]
            move = coordinate_minimum(terms, j, linear, square) - x[j]
            if move != 0:
                x[j] += move
                if transposed:
                    for i in range(len(r)):
                        r[i] -= move * dense[j, i]
                else:
                    for entry in range(starts[j], starts[j + 1]):
                        r[indices[entry]] -= move * data[entry]
                gain, largest, size = gain + square * move**2, max(largest, square * move**2), size + 1
        first = max(first, gain)
        if largest <= least_move**2:
            return True, passes * cost
        if _too_slow(first, gain, passes, goal, size, cost):
            return False, passes * cost
    return True, max_passes * cost
