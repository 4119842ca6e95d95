"""The support, and the inverse P of the Cholesky factor of its Gram matrix, as columns come and go.

With the inverse, a solve is two passes of independent products. A substitution would wait on each row.
"""

from typing import NamedTuple

import numpy as np

from .compiling import borrowed, inlined


class Factor(NamedTuple):
    """The first k entries of each array are in use. `rows` is lower triangular, zero-padded to fours."""

    rows: np.ndarray
    columns: np.ndarray
    signs: np.ndarray
    values: np.ndarray
    right: np.ndarray
    solved: np.ndarray


@inlined
def blank_factor(capacity: int) -> Factor:
    size = capacity + 8 - capacity % 8
    columns = np.zeros(capacity, np.uint64)
    return Factor(
        np.empty((size, size)), columns, np.empty(size), np.empty(size), np.zeros(size), np.empty(size)
    )


@inlined
def borrowed_factor(factor: Factor) -> Factor:
    rows, columns, signs, values, right, solved = factor
    return Factor(
        borrowed(rows),
        borrowed(columns),
        borrowed(signs),
        borrowed(values),
        borrowed(right),
        borrowed(solved),
    )


@inlined
def solve(factor: Factor, k: int) -> float:
    """Set `solved` to PᵀP·`right`, and return ‖P·`right`‖². It takes four rows at a time."""
    P, g, u = factor.rows, factor.right, factor.solved
    for a in range(k + 4 - k % 4):
        u[a] = 0.0
    total = 0.0
    for i in range(0, k, 4):
        w0 = w1 = w2 = w3 = 0.0
        for a in range(i + 4):
            w0 += P[i, a] * g[a]
            w1 += P[i + 1, a] * g[a]
            w2 += P[i + 2, a] * g[a]
            w3 += P[i + 3, a] * g[a]
        w1, w2, w3 = w1 if i + 1 < k else 0.0, w2 if i + 2 < k else 0.0, w3 if i + 3 < k else 0.0
        total += w0 * w0 + w1 * w1 + w2 * w2 + w3 * w3
        for a in range(i + 4):
            u[a] += w0 * P[i, a] + w1 * P[i + 1, a] + w2 * P[i + 2, a] + w3 * P[i + 3, a]
    return total


@inlined
def append(factor: Factor, k: int, column: int, sign: float, value: float, pivot: float) -> None:
    """Add a column, after `solve` on its products with the support. `pivot` is what they leave of it."""
    scale = 1 / np.sqrt(pivot)
    for i in range(k, k + 4 * (k % 4 == 0)):
        for a in range(k + 4):
            factor.rows[i, a] = 0.0
    for a in range(k):
        factor.rows[k, a] = -scale * factor.solved[a]
    factor.rows[k, k] = scale
    factor.columns[k], factor.signs[k], factor.values[k] = column, sign, value


@inlined
def remove(factor: Factor, k: int, position: int) -> None:
    """Rotations gather the column's entries into one carried row, which is then left out."""
    P, carried = factor.rows, factor.solved
    weight = P[position, position]
    for a in range(k):
        carried[a] = P[position, a] if a < position else 0.0
    squares = weight * weight
    for i in range(max(position, 0), k - 1):
        entry = P[i + 1, position]
        squares += entry * entry
        norm = np.sqrt(squares)
        cosine, sine, weight = weight / norm, entry / norm, norm
        for a in range(i + 1):
            below = P[i + 1, a] if a < position else P[i + 1, a + 1]
            P[i, a] = cosine * below - sine * carried[a]
            carried[a] = cosine * carried[a] + sine * below
        factor.columns[i], factor.signs[i] = factor.columns[i + 1], factor.signs[i + 1]
        factor.values[i] = factor.values[i + 1]
