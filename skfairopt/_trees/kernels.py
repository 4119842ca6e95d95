"""The inner loops of growing and reading trees. Numba compiles them once, and caches the result on disk."""

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_BLOCK = 128  # rows that descend a tree side by side, so that the processor need not wait for any one
_unsigned = np.uint64  # a signed index costs a test for wrapping around


@_compiled
def _count(
    codes: np.ndarray, width: int, rows: np.ndarray, pulls: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """Sum the rows' pulls by bin."""
    out.fill(0)
    for row in rows:
        if width == 2:  # unrolled, this is three times faster
            first, second = pulls[row, 0], pulls[row, 1]
            for column in range(codes.shape[1]):
                at = _unsigned(2) * (starts[column] + codes[row, column])
                out[at] += first
                out[at + _unsigned(1)] += second
        else:
            for column in range(codes.shape[1]):
                at = _unsigned(width) * (starts[column] + codes[row, column])
                for k in range(width):
                    out[at + _unsigned(k)] += pulls[row, k]


@_compiled
def _best_split(
    sums: np.ndarray,
    starts: np.ndarray,
    unordered: np.ndarray,
    signs: np.ndarray,
    ridge: float,
    least: float,
    toll: float,
) -> tuple[int, int, float]:
    """The column and bin whose gain most exceeds `toll`, if any; and a value between the two sides'."""
    last = sums.shape[1] - 1
    total, part = np.zeros(last + 1, np.float32), np.zeros(last + 1, np.float32)
    for at in range(starts[1]):
        for k in range(last + 1):
            total[k] += sums[at, k]
    best, found = toll + 1e-6, (-1, 0, 0.0)
    for k in range(last):
        best += total[k] ** 2 / (total[last] + ridge)
    for column in range(len(unordered)):
        kept = np.float32(not unordered[column])
        part.fill(0)
        pull = mass = np.float32(0)
        for at in range(starts[column], starts[column + 1]):
            pull, mass = kept * pull + sums[at, 0], kept * mass + sums[at, last]
            inside, outside = pull * pull, (total[0] - pull) ** 2
            for k in range(1, last):
                part[k] = kept * part[k] + sums[at, k]
                inside += part[k] * part[k]
                outside += (total[k] - part[k]) ** 2
            rest = total[last] - mass
            if min(mass, rest) >= least and inside / (mass + ridge) + outside / (rest + ridge) > best:
                below, above = pull / (mass + ridge), (total[0] - pull) / (rest + ridge)
                if signs[column] * (above - below) >= 0:
                    best = inside / (mass + ridge) + outside / (rest + ridge)
                    found = column, int(np.int64(at - starts[column])), float(below + above) / 2
    return found


@_compiled
def grow(
    codes: np.ndarray,
    starts: np.ndarray,
    unordered: np.ndarray,
    signs: np.ndarray,
    pulls: np.ndarray,
    curvatures: np.ndarray,
    depth: int,
    ridge: float,
    least: float,
    toll: float,
    nodes: np.ndarray,
    values: np.ndarray,
    leaves: np.ndarray,
) -> int:
    """One Newton step, as a tree. Fill `nodes`, `values` and each row's leaf, and return the node count.

    `pulls` has each output's negative gradient, and then the sum of the `curvatures`. A node is (column,
    least code, greatest code, first child): rows with such a code go to the second child. A leaf is its own
    child.
    """
    width, n_bins = pulls.shape[1], np.int64(starts[-1])
    rows, spare = np.empty(len(codes), np.uint32), np.empty(len(codes), np.uint32)
    for row in range(len(rows)):
        rows[row] = row
    sums, mass = np.empty((depth + 1, n_bins * width), np.float32), np.empty(width - 1, np.float32)
    _count(codes, width, rows, pulls, starts, sums[0])
    n_nodes, pending = 1, [(0, 0, 0, len(rows), 0, -np.inf, np.inf)]
    while pending:
        node, level, first, end, slot, floor, ceiling = pending.pop()
        column, code, middle = -1, 0, 0.0
        if level < depth:
            column, code, middle = _best_split(
                sums[slot].reshape(n_bins, width), starts, unordered, signs, ridge, least, toll
            )
        values[node].fill(0)
        if column < 0:
            nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = 0, 1, 0, node
            mass.fill(ridge)
            for row in rows[first:end]:
                leaves[row] = node
                for k in range(width - 1):
                    values[node, k] += pulls[row, k]
                    mass[k] += curvatures[row, k]
            for k in range(width - 1):
                values[node, k] = min(max(values[node, k] / mass[k], floor), ceiling)
            continue

        low, high = (code, code) if unordered[column] else (code + 1, 255)
        nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = column, low, high, n_nodes
        cut, moved = first, 0
        for row in rows[first:end]:
            second = (codes[row, column] >= low) & (codes[row, column] <= high)
            rows[_unsigned(cut)], spare[_unsigned(moved)] = row, row
            cut, moved = cut + 1 - second, moved + second
        for at in range(moved):
            rows[cut + at] = spare[at]
        # The larger child's sums are what the smaller one leaves of the parent's.
        larger = int(2 * cut < first + end)
        for child in (larger, 1 - larger):
            start, stop = (cut, end) if child else (first, cut)
            side, middle = signs[column] * (2 * child - 1), min(max(middle, floor), ceiling)
            lowest, highest = middle if side > 0 else floor, middle if side < 0 else ceiling
            pending.append(
                (n_nodes + child, level + 1, start, stop, slot + (child != larger), lowest, highest)
            )
        n_nodes += 2
        if level + 1 < depth:
            _count(codes, width, rows[start:stop], pulls, starts, sums[slot + 1])
            for at in range(n_bins * width):
                sums[slot, at] -= sums[slot + 1, at]
    return n_nodes


@_compiled
def add_trees(
    codes: np.ndarray, roots: np.ndarray, nodes: np.ndarray, values: np.ndarray, depth: int, out: np.ndarray
) -> None:
    """Add each row's leaf values to `out`."""
    at = np.empty(_BLOCK, np.uint32)
    for first in range(0, len(codes), _BLOCK):
        block, sums = codes[first : first + _BLOCK], out[first : first + _BLOCK]
        for root in roots:
            tree, leaves = nodes[root:], values[root:]
            at.fill(0)
            for _ in range(depth):
                for row in range(len(block)):
                    node = at[row]
                    code = block[row, tree[node, 0]]
                    at[row] = tree[node, 3] + ((code >= tree[node, 1]) & (code <= tree[node, 2]))
            for row in range(len(block)):
                for k in range(out.shape[1]):
                    sums[row, k] += leaves[at[row], k]


@_compiled
def to_bins(table: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    """Count the edges below each value. A column has 255 of them, padded with infinity."""
    for row in range(len(table)):
        for column in range(table.shape[1]):
            code = 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                code += step * (table[row, column] > edges[column, _unsigned(code + step - 1)])
            out[row, column] = code
