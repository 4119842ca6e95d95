"""A dense or sparse matrix, as compiled code reads it. A signal's missing entries are NaN."""

from typing import NamedTuple

import numpy as np

from .compiling import inlined
from .terms import copy


class Columns(NamedTuple):
    """A dense matrix (stored by columns if `transposed`), or else the three arrays of the CSC format."""

    dense: np.ndarray
    transposed: bool
    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray


@inlined
def by_rows(A: Columns) -> bool:
    return A.dense.size > 0 and not A.transposed


@inlined
def pass_work(A: Columns) -> float:
    """The cost of reading every entry. A sparse one is found through its index."""
    return A.dense.size + 4.0 * len(A.data)


@inlined
def column_squares(A: Columns, squares: np.ndarray) -> None:
    for j in range(len(squares)):
        total = 0.0
        for i in range(A.dense.shape[1] * A.transposed):
            total += A.dense[j, i] ** 2
        if not A.dense.size:
            for entry in range(A.starts[j], A.starts[j + 1]):
                total += A.data[entry] ** 2
        squares[j] = total
    for i in range(len(A.dense) * by_rows(A)):
        for j in range(len(squares)):
            squares[j] += A.dense[i, j] ** 2


@inlined
def correlate(A: Columns, r: np.ndarray, c: np.ndarray) -> None:
    """Set c = Aᵀr."""
    if A.transposed:
        np.dot(A.dense, r, c)
    elif A.dense.size:
        np.dot(r, A.dense, c)
    else:
        for j in range(len(c)):
            total = 0.0
            for entry in range(A.starts[j], A.starts[j + 1]):
                total += A.data[entry] * r[A.indices[entry]]
            c[j] = total


@inlined
def residual(A: Columns, b: np.ndarray, x: np.ndarray, r: np.ndarray) -> None:
    """Set r = b − Ax where b is known, and 0 elsewhere."""
    copy(b, r)
    support, count = np.empty(len(x), np.uint64), 0
    for j in range(len(x)):
        support[count] = j
        count += x[j] != 0
    for j in support[:count]:
        for i in range(len(r) * A.transposed):
            r[i] -= x[j] * A.dense[j, i]
        if not A.dense.size:
            for entry in range(A.starts[j], A.starts[j + np.uint64(1)]):
                r[A.indices[entry]] -= x[j] * A.data[entry]
    across = count * by_rows(A)
    for i in range(len(r)):
        total = 0.0
        for a in range(across):
            total += A.dense[i, support[a]] * x[support[a]]
        r[i] = r[i] - total if b[i] == b[i] else 0.0


@inlined
def part_of(A: Columns, b: np.ndarray, chosen: np.ndarray, by_columns: bool) -> Columns:
    """A copy of the chosen columns without the missing entries, stored as A is unless `by_columns`."""
    if not A.dense.size:
        return _sparse_part(A, b, chosen)
    dense, m, size = A.dense, len(b), len(chosen)
    part = np.empty((size, m) if A.transposed or by_columns else (m, size))
    if A.transposed:
        for a in range(size):
            for i in range(m):
                part[a, i] = dense[chosen[a], i] if b[i] == b[i] else 0.0
    elif by_columns:
        for i in range(m):
            for a in range(size):
                part[a, i] = dense[i, chosen[a]] if b[i] == b[i] else 0.0
    else:
        count = 0
        for i in range(m):
            for a in range(size * (b[i] == b[i])):
                part[count, a] = dense[i, chosen[a]]
            count += b[i] == b[i]
        part = part[:count]
    return Columns(
        part, A.transposed or by_columns, np.empty(0), np.empty(0, np.uint32), np.empty(0, np.uint64)
    )


@inlined
def _sparse_part(A: Columns, b: np.ndarray, chosen: np.ndarray) -> Columns:
    room, one = np.int64(0), np.uint64(1)
    for j in chosen:
        room += np.int64(A.starts[j + one] - A.starts[j])
    data, indices, starts = np.empty(room), np.empty(room, np.uint32), np.zeros(len(chosen) + 1, np.uint64)
    count = 0
    for a, j in enumerate(chosen):
        for entry in range(A.starts[j], A.starts[j + one]):
            i = A.indices[entry]
            data[count], indices[count] = A.data[entry], i
            count += b[i] == b[i]
        starts[a + 1] = count
    return Columns(np.empty((0, 0)), False, data[:count], indices, starts)


@inlined
def gram_of(part: Columns, m: int) -> np.ndarray:
    dense, transposed, data, indices, starts = part
    if transposed:
        return np.dot(dense, dense.T)
    if not len(starts):
        return np.dot(dense.T, dense)
    size = len(starts) - 1
    G, column = np.empty((size, size)), np.zeros(m)
    for j in range(size):
        for entry in range(starts[j], starts[j + 1]):
            column[indices[entry]] = data[entry]
        for i in range(j + 1):
            total = 0.0
            for entry in range(starts[i], starts[i + 1]):
                total += data[entry] * column[indices[entry]]
            G[i, j] = G[j, i] = total
        for entry in range(starts[j], starts[j + 1]):
            column[indices[entry]] = 0.0
    return G
