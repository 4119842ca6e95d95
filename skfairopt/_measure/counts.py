"""Weighted counts of decisions, the rates made of them, and their intervals."""

import numpy as np
from scipy import special

TAIL = 0.025  # beyond each end of the usual interval
ARM = float(special.ndtri(1 - TAIL))  # the length of its arms, in standard errors


def tally(
    cells: np.ndarray, decisions: np.ndarray, weights: np.ndarray, n_cells: int, n_classes: int
) -> np.ndarray:
    """The weight given to each class in each cell, shape (n_cells, n_classes).

    `decisions` holds one class per row, or one row of chances per row.
    """
    if decisions.ndim == 2:
        return np.column_stack([np.bincount(cells, weights * chance, n_cells) for chance in decisions.T])
    return np.bincount(cells * n_classes + decisions, weights, n_cells * n_classes).reshape(
        n_cells, n_classes
    )


def share(hits: np.ndarray, total: np.ndarray) -> np.ndarray:
    """`hits / total`, and NaN where there is nothing to count."""
    return hits / np.where(total > 0, total, np.nan)


def gap(rates: np.ndarray) -> np.ndarray:
    """The largest minus the smallest along the first axis; NaN if any rate is undefined."""
    return rates.max(axis=0) - rates.min(axis=0)


def clopper_pearson(rate: np.ndarray, rows: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Exact binomial limits for a rate, each of which fails with a chance of at most `tail`."""
    hits = np.clip(np.nan_to_num(rate), 0, 1) * rows
    misses = rows - hits
    low = np.where(hits > 1e-9, special.betaincinv(hits, misses + 1, tail), 0.0)
    high = np.where(misses > 1e-9, special.betaincinv(hits + 1, misses, 1 - tail), 1.0)
    return low, high
