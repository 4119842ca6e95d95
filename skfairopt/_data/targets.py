"""Labels, weights and validation rows."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_scalar, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .columns import as_categories, check_spelling, level_key, spelling_key

MAX_CLASSES = 1000


def check_length(values: Any, n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows and "
            f"{name} has {len(values)}. Give one entry per row."
        )


def _read_labels(y: Any, n_rows: int) -> tuple[np.ndarray, list[Any]]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if not isinstance(y, pd.Series):
        y = np.asarray(y)
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
    check_length(y, n_rows, "y")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    labels = as_categories(y, "y")
    if (labels.codes < 0).any():
        raise ValueError(
            f"Input y contains NaN: {(labels.codes < 0).sum()} labels are missing. Drop those rows."
        )
    return labels.codes, labels.levels


def fit_labels(y: Any, n_rows: int, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them."""
    codes, levels = _read_labels(y, n_rows)
    if len({isinstance(level, str) for level in levels}) > 1:
        raise ValueError("Unknown label type: y mixes text and numbers. Convert it to one type.")
    classes, order = np.unique(levels, return_inverse=True)
    if classes.dtype.kind == "f":
        check_classification_targets(check_array(classes, ensure_2d=False, input_name="y").repeat(3))
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes)} classes; the limit is {MAX_CLASSES}.")
    check_spelling(levels, "y")
    codes = order[codes]
    present = np.flatnonzero(np.bincount(codes, weights))
    if len(present) < 2:
        raise ValueError(
            f"y has only one class, {classes[present].tolist()}; a classifier needs weighted rows of two."
        )
    dtype = getattr(y, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufUS":
        return classes.astype(dtype), codes
    return classes.astype(object) if classes.dtype.kind == "U" else classes, codes


def class_position(label: Any, classes: np.ndarray, what: str) -> int:
    keys = [level_key(known) for known in classes.tolist()]
    if level_key(label) not in keys:
        raise ValueError(f"{what} has {label!r}, which is not one of the classes {classes.tolist()}.")
    return keys.index(level_key(label))


def obvious_positive(classes: np.ndarray) -> Any:
    """The positive one of two labels such as 0/1, -1/1, yes/no or true/false; otherwise None."""
    keys = [spelling_key(label) for label in classes.tolist()]
    for negative, positive in (("0", "1"), ("-1", "1"), ("no", "yes")):
        if sorted(keys) == [negative, positive]:
            return classes[keys.index(positive)]
    return None


def encode_labels(y: Any, classes: np.ndarray, n_rows: int, what: str = "y") -> np.ndarray:
    """Each row's position among known classes."""
    codes, levels = _read_labels(y, n_rows)
    return np.array([class_position(level, classes, what) for level in levels])[codes]


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Non-negative weights, scaled so that those above zero average 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1:
        raise ValueError("sample_weight must be one-dimensional.")
    check_length(weights, n_rows, "sample_weight")
    if (weights < 0).any():
        raise ValueError("sample_weight has negative values; weights must be zero or more.")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights / weights[weights > 0].mean()


def hold_out(strata: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Mark about `fraction` of each stratum's rows, never a stratum's last one."""
    check_scalar(
        fraction, "validation_fraction", (int, float), min_val=0, max_val=1, include_boundaries="left"
    )
    order = np.lexsort((rng.random(len(strata)), strata))
    marked = np.diff(np.floor(np.arange(len(strata) + 1) * fraction + 0.5)) > 0
    marked[np.flatnonzero(np.diff(strata[order], prepend=-1))] = False
    if fraction and not marked.any():
        raise ValueError(f"A fraction of {fraction} leaves no rows to hold out among {len(strata)}.")
    held = np.empty(len(strata), dtype=bool)
    held[order] = marked
    return held
