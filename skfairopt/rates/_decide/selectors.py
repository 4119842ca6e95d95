"""Choosing among the snapshots of a run, from their exact objectives and constraints."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.stats import rankdata


def _arrays(objectives: Any, constraints: Any) -> tuple[np.ndarray, np.ndarray]:
    f, g = np.asarray(objectives, dtype=float), np.asarray(constraints, dtype=float)
    g = g[:, None] if g.ndim == 1 else g
    if f.ndim != 1 or not len(f) or len(g) != len(f) or not (np.isfinite(f).all() and np.isfinite(g).all()):
        raise ValueError("Give one finite objective and one row of finite constraints for each snapshot.")
    return f, g


def shrink(objectives: Any, constraints: Any) -> np.ndarray:
    """The best distribution over snapshots that meets the constraints in expectation, or comes closest.

    Parameters
    ----------
    objectives : array of shape (snapshots,)
    constraints : array of shape (snapshots, m)
        Positive where violated.

    Returns
    -------
    ndarray of shape (snapshots,)
        Chances, at most m + 1 of them above zero.
    """
    f, g = _arrays(objectives, constraints)
    return best_mixture(np.vstack([f, g.T]), sparse.csr_array((g.shape[1] + 1, 0)))


def best_mixture(values: np.ndarray, by_variable: sparse.csr_array) -> np.ndarray:
    """`shrink` for rows (objective first, a column for each snapshot) that also depend on free variables."""
    n_snapshots, n_variables = values.shape[1], by_variable.shape[1]
    slack = np.append(0.0, -np.ones(len(values) - 1))[:, None]
    rows = sparse.hstack([sparse.csr_array(values), by_variable, sparse.csr_array(slack)], format="csr")
    total = np.append(np.ones(n_snapshots), np.zeros(n_variables + 1))[None]

    def solve(cost: np.ndarray, most_slack: float | None) -> Any:
        bounds = [(0, None)] * n_snapshots + [(None, None)] * n_variables + [(0, most_slack)]
        # The simplex method ends on a vertex, which is what keeps the mixture small.
        return linprog(cost, rows[1:], np.zeros(len(values) - 1), total, [1.0], bounds, method="highs-ds")

    closest = solve(np.append(np.zeros(n_snapshots + n_variables), 1.0), None)
    best = solve(rows[[0]].toarray()[0], max(0.0, closest.fun))
    weights = (best if best.success else closest).x[:n_snapshots]
    weights = np.where(weights > 1e-10, weights, 0.0)
    return weights / weights.sum()


def best_index(
    objectives: Any, constraints: Any, *, rank_objective: bool = True, rank_each: bool = False
) -> int:
    """The snapshot whose worse rank, by objective or by violation, is best. It need not be feasible.

    Parameters
    ----------
    objectives : array of shape (snapshots,)
    constraints : array of shape (snapshots, m)
    rank_objective : bool, default=True
        If false, the objective only breaks ties, so a feasible snapshot wins whenever there is one.
    rank_each : bool, default=False
        Rank each constraint's violation, not just the largest.
    """
    f, g = _arrays(objectives, constraints)
    violations = g.clip(min=0).T if rank_each and g.size else [g.max(axis=1, initial=0)]
    ranks = rankdata([*violations, *([f] if rank_objective else [])], method="min", axis=1)
    return int(np.lexsort((-np.arange(len(f)), f, ranks.max(axis=0)))[0])
