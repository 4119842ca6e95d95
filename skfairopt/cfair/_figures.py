"""The paper's measures of a classifier, from counts indexed by group, label and decision."""

import numpy as np

from .._measure.counts import gap, share, tally
from ._objective import Outcomes


def count(rows: Outcomes, decisions: np.ndarray) -> np.ndarray:
    """Weighted counts indexed by group, label and decision."""
    n_groups, n_classes = rows.n_groups, rows.n_classes
    cells = rows.groups * n_classes + rows.labels
    counts = tally(cells, decisions, rows.weights, n_groups * n_classes, n_classes)
    return counts.reshape(n_groups, n_classes, n_classes)


def figures(counts: np.ndarray, shrinkage: float = 0) -> dict[str, float]:
    """The errors and, given several groups, the gaps. A group with no rows of a label sits out that label.

    With `shrinkage`, each group's rates are padded with that many rows at the overall rate, so that the
    noise of a tiny group does not set the gap.
    """
    totals = counts.sum(axis=2)
    wrong = totals - counts.diagonal(axis1=1, axis2=2)
    found = {
        "error": wrong.sum() / totals.sum(),
        "balanced_error": np.nanmean(share(wrong.sum(axis=0), totals.sum(axis=0))),
    }
    if len(counts) > 1:
        sizes = totals.sum(axis=1, keepdims=True)
        errors = wrong.sum(axis=1, keepdims=True)
        found["joint_error"] = np.nansum(share(errors, sizes))
        found["error_gap"] = _largest_gap(errors, sizes, shrinkage)
        found["demographic_parity_gap"] = _largest_gap(counts.sum(axis=1), sizes, shrinkage)
        found["equalized_odds_gap"] = max(
            _largest_gap(counts[:, label], totals[:, [label]], shrinkage)
            for label in np.flatnonzero(totals.any(axis=0))
        )
    return {name: float(value) for name, value in found.items()}


def _largest_gap(hits: np.ndarray, sizes: np.ndarray, shrinkage: float) -> float:
    present = sizes[:, 0] > 0
    overall = hits.sum(axis=0) / sizes.sum()
    return gap(share(hits[present] + shrinkage * overall, sizes[present] + shrinkage)).max()
