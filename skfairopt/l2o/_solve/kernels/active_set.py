"""The active-set method on a Gram matrix G: minimise ½xᵀGx − qᵀx plus the penalty, exactly."""

import numpy as np

from ..._problems.precision import ROUNDING
from .compiling import inlined
from .factor import Factor, append, remove, solve
from .terms import Terms, as_key, from_key, pull

# A column that the support explains to all but this share of its squared length counts as dependent.
_DEPENDENT = 1e-13
# Each block of columns nominates one in a round. It enters if those before it have left it this share of the
# round's worst violation.
_BLOCK, _ENTRY_SHARE = 32, 0.5


@inlined
def blank_nominees(n: int) -> np.ndarray:
    return np.empty((n + _BLOCK - 1) // _BLOCK, np.int64)


@inlined
def load(G: np.ndarray, terms: Terms, x: np.ndarray, factor: Factor) -> int:
    """Make the support that of x, less its dependent columns. Returns its size."""
    k = 0
    for j in range(len(x)):
        if x[j] != 0:
            pivot = _pivot(G, terms, factor, k, j)
            if pivot > _DEPENDENT * G[j, j] and not (terms.positive and x[j] < 0):
                append(factor, k, j, np.sign(x[j]), x[j], pivot)
                k += 1
    return k


@inlined
def minimise(
    G: np.ndarray,
    q: np.ndarray,
    terms: Terms,
    signal_norm: float,
    factor: Factor,
    k: int,
    c: np.ndarray,
    nominees: np.ndarray,
    max_rounds: int,
) -> tuple[int, int, float, bool]:
    """Go on from the factor's point, and leave c = q − Gx.

    Returns the support's size, the rounds, the work, and whether the factor ran out of room.
    """
    columns, values = factor.columns, factor.values
    rounds, work, full, idle = 0, 0.0, False, 0
    # Rounding can make nearly dependent columns take turns for ever.
    max_rounds = min(max_rounds, 32 * len(q))
    while True:
        _correlate(G, q, factor, k, c)
        work += (k + 4) * len(q)
        if rounds == max_rounds or full or idle == 3:
            return k, rounds, work, full
        size, drift = signal_norm, 0.0
        for a in range(k):
            j = columns[a]
            size += terms.lengths[j] * abs(values[a])
            factor.right[a] = c[j] - terms.l2[j] * values[a] - terms.l1[j] * factor.signs[a]
            drift = max(drift, abs(factor.right[a]) * terms.scales[j])
        noise = 0.5 * ROUNDING * size
        for a in range(k):
            factor.solved[a], c[columns[a]] = c[columns[a]], 0.0
        worst = _nominate(terms, c, nominees)
        for a in range(k):
            c[columns[a]] = factor.solved[a]
        if max(drift, worst) <= noise:
            return k, rounds, work, False
        rounds += 1
        before = k
        if drift > max(noise, 1e-3 * worst):
            k = _settle(factor, k)
            idle += k == before
            work += (1 + before - k) * 2 * k * k
        bar = max(noise, _ENTRY_SHARE * worst)
        for _ in range(len(nominees)):
            j = _next_nominee(nominees, bar)
            if j < 0:
                break
            current = q[j]
            for a in range(k):
                current -= G[j, columns[a]] * values[a]
            excess = pull(current, terms.positive) - terms.l1[j]
            if excess * terms.scales[j] > bar:
                full = k == len(columns)
                if not full:
                    before = k
                    k = _enter(G, terms, factor, k, j, np.sign(current), excess)
                    work += (3 + 2 * (before - k)) * k * k
                    idle = 0


@inlined
def _correlate(G: np.ndarray, q: np.ndarray, factor: Factor, k: int, c: np.ndarray) -> None:
    """Four rows at a time, so that c is read and written less often."""
    S, x = factor.columns, factor.values
    for j in range(len(c)):
        c[j] = q[j]
    for a in range(0, k, 4):
        s0, s1, s2, s3 = S[a], S[min(a + 1, k - 1)], S[min(a + 2, k - 1)], S[min(a + 3, k - 1)]
        x0, x1 = x[a], x[a + 1] if a + 1 < k else 0.0
        x2, x3 = x[a + 2] if a + 2 < k else 0.0, x[a + 3] if a + 3 < k else 0.0
        for j in range(len(c)):
            c[j] -= x0 * G[s0, j] + x1 * G[s1, j] + x2 * G[s2, j] + x3 * G[s3, j]


@inlined
def _nominate(terms: Terms, c: np.ndarray, nominees: np.ndarray) -> float:
    """Each block's worst violation, as a key whose last bits are its place, and the worst of all."""
    l1, scales, positive = terms.l1, terms.scales, terms.positive
    worst = 0
    for block in range(len(nominees)):
        best, first = 0, np.uint64(block * _BLOCK)
        for place in range(min(_BLOCK, len(c) - block * _BLOCK)):
            j = first + np.uint64(place)
            best = max(best, as_key((pull(c[j], positive) - l1[j]) * scales[j]) & -_BLOCK | place)
        nominees[block] = best
        worst = max(worst, best)
    return from_key(worst)


@inlined
def _next_nominee(nominees: np.ndarray, bar: float) -> int:
    """Take out the nominee with the worst violation, or return −1 if none is above the bar."""
    best, key = 0, 0
    for block in range(len(nominees)):
        if nominees[block] > key:
            best, key = block, nominees[block]
    nominees[best] = 0
    return best * _BLOCK + key % _BLOCK if from_key(key) > bar else -1


@inlined
def _pivot(G: np.ndarray, terms: Terms, factor: Factor, k: int, j: int) -> float:
    """What the support leaves of column j's squared length."""
    for a in range(k):
        factor.right[a] = G[j, factor.columns[a]]
    return G[j, j] + terms.l2[j] - solve(factor, k)


@inlined
def _walk(factor: Factor, k: int, sign: float, limit: float) -> tuple[float, int]:
    """Move by up to `limit` times sign·`solved`. Returns the distance, and the position that hit zero."""
    blocking = -1
    for a in range(k):
        speed, room = -sign * factor.solved[a] * factor.signs[a], factor.values[a] * factor.signs[a]
        if speed > 0 and room < speed * limit:
            limit, blocking = max(room, 0.0) / speed, a
    for a in range(k):
        factor.values[a] += limit * sign * factor.solved[a]
    return limit, blocking


@inlined
def _enter(G: np.ndarray, terms: Terms, factor: Factor, k: int, j: int, sign: float, excess: float) -> int:
    """Grow coefficient j while the others stay optimal, dropping those that reach zero on the way."""
    value = 0.0
    while True:
        pivot = max(_pivot(G, terms, factor, k, j), _DEPENDENT * G[j, j])
        distance, blocking = _walk(factor, k, -sign, excess / pivot)
        value, excess = value + sign * distance, excess - distance * pivot
        if blocking < 0:
            append(factor, k, j, sign, value, pivot)
            return k + 1
        remove(factor, k, blocking)
        k -= 1


@inlined
def _settle(factor: Factor, k: int) -> int:
    """Newton's step on the support, whose slopes are in `right`, dropping what reaches zero on the way."""
    while True:
        solve(factor, k)
        share, blocking = _walk(factor, k, 1.0, 1.0)
        if blocking < 0:
            return k
        remove(factor, k, blocking)
        k -= 1
        for a in range(k):
            factor.right[a] = (1 - share) * factor.right[a + (a >= blocking)]
