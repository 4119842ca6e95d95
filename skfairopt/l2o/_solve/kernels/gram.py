"""Solving on a Gram matrix, by the active set or by coordinate descent, whichever the support suits."""

import numpy as np

from .active_set import blank_nominees, load, minimise
from .compiling import borrowed, compiled, inlined, keep
from .descent import descend_on_gram
from .factor import Factor, blank_factor, borrowed_factor
from .terms import (
    COMPILED_WORK,
    GAP,
    OBJECTIVE,
    ROUNDS,
    WORK,
    Terms,
    blank_terms,
    certify_on_gram,
    copy,
    n_nonzero,
    set_alpha,
    set_lengths,
)

# Descent aims at this share of `tol`, so that its answers are nearly as exact as the active set's.
MARGIN = 1e-3
# The support from which descent is tried: a factor of that size no longer fits in the nearest caches.
_LARGE_SUPPORT = 256


@inlined
def first_capacity(G: np.ndarray, terms: Terms) -> int:
    """Zero if a column's squared cosines with the others add up to little, since descent is then quickest."""
    crosstalk = 0.0
    for j in range(len(G) - 1, 0, -1):
        for i in range(j):
            crosstalk += 2 * (G[j, i] * terms.scales[i] * terms.scales[j]) ** 2
        if crosstalk > 0.25 * len(G):
            return min(len(G), _LARGE_SUPPORT)
    return 0


@inlined
def solve_on_gram(
    G: np.ndarray,
    q: np.ndarray,
    terms: Terms,
    bb: float,
    x: np.ndarray,
    c: np.ndarray,
    factor: Factor,
    k: int,
    nominees: np.ndarray,
    tol: float,
    max_rounds: int,
) -> tuple[int, int, float]:
    """Improve x in place, and leave c = q − Gx. `factor` holds x's `k` columns, unless `k` is −1.

    Returns the new `k`, the rounds and the work.
    """
    rounds, work, own = 0, 0.0, True
    while True:
        if k >= 0 or n_nonzero(x) < len(factor.columns):
            k = load(G, terms, x, factor) if k < 0 else k
            k, taken, cost, full = minimise(
                G, q, terms, np.sqrt(bb), factor, k, c, nominees, max_rounds - rounds
            )
            rounds, work = rounds + taken, work + cost
            for j in range(len(x)):
                x[j] = 0.0
            for a in range(k):
                x[factor.columns[a]] = factor.values[a]
            if not full:
                return k if own else -1, rounds, work
        reached, cost = descend_on_gram(G, q, terms, bb, x, c, MARGIN * tol)
        rounds, work = min(rounds + 1, max_rounds), work + cost
        if reached:
            return -1, rounds, work
        factor, k, own = blank_factor(min(len(x), 2 * max(n_nonzero(x), len(factor.columns))) + 1), -1, False


@compiled
def solve_rows(
    G: np.ndarray,
    correlations: np.ndarray,
    signal_squares: np.ndarray,
    weights: np.ndarray,
    l1_ratio: float,
    positive: bool,
    alphas: np.ndarray,
    warm: bool,
    tol: float,
    max_rounds: int,
    first: int,
    X: np.ndarray,
    report: np.ndarray,
) -> int:
    """Fill `X` and `report`, both indexed by alpha and then by row, for the rows from `first` on.

    With `warm`, `X[0]` holds the starts. The gap is NaN where a Gram matrix is too coarse to prove it.
    Returns the number of problems that are left unproved.
    """
    n, unproved, last_alpha = len(G), 0, -1.0
    own_terms, own_c, own_nominees = blank_terms(n, positive), np.empty(n), blank_nominees(n)
    l1, l2, lengths, scales, _ = own_terms
    terms = Terms(borrowed(l1), borrowed(l2), borrowed(lengths), borrowed(scales), positive)
    c, nominees = borrowed(own_c), borrowed(own_nominees)
    # The caller holds these.
    G, correlations, X = borrowed(G), borrowed(correlations), borrowed(X)
    for j in range(n):
        c[j] = G[j, j]
    set_lengths(terms, c)
    own_factor = blank_factor(first_capacity(G, terms))
    factor = borrowed_factor(own_factor)
    for row in range(len(correlations)):
        q, bb, at = correlations[row], signal_squares[row], first + row
        k = -1 if warm or not len(factor.columns) else 0
        for step in range(len(alphas)):
            x = X[step, at]
            if step:
                copy(X[step - 1, at], x)
            elif not warm and (k < 0 or bb != bb):
                x.fill(0.0)
            if alphas[step, at] != last_alpha:
                last_alpha = alphas[step, at]
                set_alpha(terms, weights, l1_ratio, last_alpha)
            objective, gap, rounds, work = np.nan, np.nan, 0, 0.0
            if bb == bb:
                k = -1 if step and l1_ratio < 1 else k
                k, rounds, work = solve_on_gram(G, q, terms, bb, x, c, factor, k, nominees, tol, max_rounds)
                objective, gap, rounding = certify_on_gram(terms, x, q, c, bb)
                if rounding > MARGIN * tol * objective:
                    gap = np.nan
            report[OBJECTIVE, step, at], report[GAP, step, at] = objective, gap
            report[ROUNDS, step, at], report[WORK, step, at] = rounds, COMPILED_WORK * work
            unproved += not gap <= tol
    keep((own_terms, own_c, own_nominees, own_factor))
    return unproved
