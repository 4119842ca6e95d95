"""Checks that every array of the user's gets: its values, its masked entries and its labels."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array
from torch import Tensor

from ..._data.table import Table

# Inside this range, and its reciprocal for alpha, no objective overflows or underflows in float64.
LARGEST = 1e60


def as_double(values: np.ndarray, device: torch.device) -> Tensor:
    """It shares the user's memory where it can: do not write to it."""
    array = np.require(values, np.float64, ["C", "W"])
    return torch.from_numpy(array if min(array.strides) >= 0 else array.copy()).to(device)


def unmasked(values: Any) -> Any:
    """Masked entries become NaN. A plain conversion would read whatever lies under the mask."""
    if isinstance(values, list | tuple) and any(np.ma.isMaskedArray(part) for part in values):
        values = np.ma.stack(values)
    return (
        np.where(np.ma.getmaskarray(values), np.nan, values.data) if np.ma.isMaskedArray(values) else values
    )


def as_floats(values: Any, name: str) -> np.ndarray:
    """An array of any shape, with NaN for whatever is missing."""
    if type(values) is np.ndarray and values.dtype.kind == "f":
        return values
    if isinstance(values, pd.DataFrame):
        table = Table(values.set_axis(range(values.shape[1]), axis=1))
        return table.numbers(table.names)
    values = values.numpy(force=True) if isinstance(values, Tensor) else unmasked(values)
    options = {"allow_nd": True, "ensure_2d": False, "ensure_min_samples": 0, "ensure_all_finite": False}
    return check_array(values, dtype=(np.float64, np.float32), input_name=name, **options)


def check_values(values: np.ndarray, name: str, missing: bool = False) -> None:
    """Refuse infinity, values that are too large, and NaN unless entries may be `missing`."""
    flat = values.ravel(order="K")
    # Not the BLAS, whose threads would go on spinning beside those of the solve.
    if float(np.einsum("i,i->", flat, flat)) <= LARGEST**2:
        return
    if np.isinf(flat).any() or (not missing and np.isnan(flat).any()):
        found = "infinity" if missing else "NaN or infinity, or a missing value"
        raise ValueError(f"{name} contains {found}. Correct those entries.")
    if float(np.fmax.reduce(np.abs(flat))) > LARGEST:
        raise ValueError(f"{name} contains values beyond ±{LARGEST:g}. Rescale those entries.")


def labels_of(values: Any, axis: int) -> list[Any] | None:
    return values.axes[axis].tolist() if isinstance(values, pd.DataFrame | pd.Series) else None


def check_order(labels: list[Any] | None, expected: list[Any] | None, these: str, those: str) -> None:
    """Arrays meet by position, so labels that would pair them otherwise are a mistake."""
    if labels is None or expected is None or labels == expected:
        return
    known = set(expected)
    displaced = (isinstance(a, str) and a != b and a in known for a, b in zip(labels, expected, strict=False))
    if set(labels) == known or any(displaced):
        raise ValueError(
            f"{these} have the labels of {those}, but in another order. Put them in the same order with "
            ".loc, or pass an array to pair them by position."
        )
