"""The penalty Σ l1·|x| + ½·l2·x², and the duality gap of a least-squares problem under it."""

from typing import Any, NamedTuple

import numpy as np

from ..._problems.precision import EPS, OVERLOOKED, ROUNDING
from .compiling import inlined

# What a multiply-add costs here, in those of a float32 matrix product.
COMPILED_WORK = 6
# The entries of a kernel's report on a problem.
OBJECTIVE, GAP, ROUNDS, WORK = range(4)


class Terms(NamedTuple):
    """For each coefficient: the two weights, its column's length, and the reciprocal of that (or 0)."""

    l1: np.ndarray
    l2: np.ndarray
    lengths: np.ndarray
    scales: np.ndarray
    positive: bool


@inlined
def blank_terms(n: int, positive: bool) -> Terms:
    return Terms(np.empty(n), np.empty(n), np.empty(n), np.empty(n), positive)


@inlined
def set_lengths(terms: Terms, squares: np.ndarray) -> None:
    for j in range(len(squares)):
        terms.lengths[j] = np.sqrt(squares[j])
        terms.scales[j] = 1 / terms.lengths[j] if squares[j] > 0 else 0.0


@inlined
def set_alpha(terms: Terms, weights: np.ndarray, l1_ratio: float, alpha: float) -> None:
    for j in range(len(weights)):
        terms.l1[j] = alpha * l1_ratio * weights[j]
        terms.l2[j] = alpha * (1 - l1_ratio) * weights[j]


@inlined
def pull(correlation: float, positive: bool) -> float:
    """How strongly a coefficient at zero is drawn in a direction that it may take."""
    return correlation if positive else abs(correlation)


@inlined
def as_key(value: float) -> Any:
    """Positive numbers are ordered as their bits are, and only a maximum of integers vectorises."""
    return np.float64(value).view(np.int64)


@inlined
def from_key(key: int) -> Any:
    return np.int64(key).view(np.float64)


@inlined
def dot(u: np.ndarray, v: np.ndarray) -> float:
    total = 0.0
    for j in range(len(u)):
        total += u[j] * v[j]
    return total


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Numba takes seconds to compile `target[:] = source`."""
    for j in range(len(source)):
        target[j] = source[j]


@inlined
def n_nonzero(x: np.ndarray) -> int:
    count = 0
    for j in range(len(x)):
        count += x[j] != 0
    return count


@inlined
def coordinate_minimum(terms: Terms, j: int, linear: float, square: float) -> float:
    """The t that minimises ½·square·t² − linear·t plus coefficient j's penalty."""
    excess = pull(linear, terms.positive) - terms.l1[j]
    return np.copysign(excess, linear) / (square + terms.l2[j]) if excess > 0 and square > 0 else 0.0


@inlined
def magnitude(terms: Terms, x: np.ndarray, signal_norm: float) -> float:
    """The size of what is added up in b − Ax, to which rounding is in proportion."""
    total = signal_norm
    for j in range(len(x)):
        total += terms.lengths[j] * abs(x[j])
    return total


@inlined
def certify(
    terms: Terms, x: np.ndarray, c: np.ndarray, rr: float, bb: float, size: float
) -> tuple[float, float]:
    """The objective and the relative gap, from c = Aᵀr, ‖r‖², ‖b‖² and `magnitude`, where r = b − Ax.

    The dual point is r, scaled to be feasible. No scaling suits an unpenalised coefficient, so its
    condition must hold to within rounding, or else the lower bound is zero.
    """
    l1, l2, lengths, _, positive = terms
    penalty = inner = ridged = unpenalised = 0.0
    for j in range(len(x)):
        penalty += abs(x[j]) * (l1[j] + 0.5 * l2[j] * abs(x[j]))
        inner += x[j] * c[j]
        ridged += l2[j]
        unpenalised += 1.0 if l1[j] + l2[j] == 0 else 0.0
    broken = 0
    if unpenalised:
        inner = 0.0
        for j in range(len(x)):
            free, noise = l1[j] + l2[j] == 0, ROUNDING * size * lengths[j]
            inner += 0.0 if free & (abs(c[j]) <= noise) else x[j] * c[j]
            broken += free & (pull(c[j], positive) > noise)
    scale, conjugate = 1.0, 0.0
    if ridged:
        for j in range(len(x)):
            excess = max(pull(c[j], positive) - l1[j], 0.0)
            conjugate += excess * excess / (2 * l2[j]) if l2[j] > 0 else 0.0
    else:
        largest = as_key(1.0)
        for j in range(len(x)):
            largest = max(largest, as_key(pull(c[j], positive) / l1[j] if l1[j] > 0 else 0.0))
        scale = 1 / from_key(largest)
    objective = 0.5 * rr + penalty
    gap = objective if broken else abs(0.5 * (1 - scale) ** 2 * rr + penalty + conjugate - scale * inner)
    if unpenalised and not broken:
        gap = min(objective, gap + max(ROUNDING * size * size - OVERLOOKED * 0.5 * bb, 0.0))
    return objective, gap / max(objective, 0.5 * EPS * bb, 1e-300)


@inlined
def certify_on_gram(
    terms: Terms, x: np.ndarray, q: np.ndarray, c: np.ndarray, bb: float
) -> tuple[float, float, float]:
    """`certify` from q = Aᵀb in place of the residual. Also returns the objective's rounding error."""
    explained, size = 0.0, np.sqrt(bb)
    for j in range(len(x)):
        explained += x[j] * (q[j] + c[j])
        size += terms.lengths[j] * abs(x[j])
    objective, gap = certify(terms, x, c, max(bb - explained, 0.0), bb, size)
    return objective, gap, EPS * size * size
