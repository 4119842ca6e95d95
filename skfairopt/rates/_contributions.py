"""Each column's part in a score: its Shapley value against a baseline row, over a few fixed orders."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .._data.table import Table
from .._data.typical import mixed_with

MOST_COLUMNS = 1000
_SCORES_A_ROW, _ENTRIES = 64, 2 * 10**6


def contributions(
    score: Callable[[Any], np.ndarray], table: Table, baseline: dict[Any, Any], classes: np.ndarray
) -> pd.DataFrame:
    """`score` gives (classes, rows) for some X, and `classes` picks one for each row of the table.

    The columns take their own values one after another. Each order is also run backwards, which is exact for
    interactions of two columns.
    """
    width, rng = len(baseline), np.random.default_rng(0)
    turns = np.array([rng.permutation(width) for _ in range(max(1, _SCORES_A_ROW // (2 * width + 2)))])
    turns = np.vstack([turns, width - 1 - turns])
    own = {name: (turns[:, at, None] < np.arange(width + 1)).ravel() for at, name in enumerate(baseline)}
    size = max(1, _ENTRIES // (len(turns) * (width + 1) * len(table.names)))
    parts, starts = np.empty((len(table), width)), np.empty(len(table))
    for first in range(0, len(table), size):
        rows = slice(first, first + size)
        scores = score(mixed_with(table.take(rows), baseline, own)).reshape(
            -1, len(turns), width + 1, len(classes[rows])
        )
        scores = np.take_along_axis(scores, classes[None, None, None, rows], axis=0)[0]
        parts[rows] = np.take_along_axis(np.diff(scores, axis=1), turns[..., None], axis=1).mean(axis=0).T
        starts[rows] = scores[0, 0]
    frame = pd.DataFrame(parts, getattr(table.data, "index", None), list(baseline))
    frame = frame.reindex(columns=table.names, fill_value=0.0)
    frame.attrs = {
        "baseline": baseline,
        "baseline_score": starts.tolist() if np.ptp(classes) else float(starts[0]),
    }
    return frame
