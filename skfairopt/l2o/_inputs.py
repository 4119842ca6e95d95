"""The user's signals and matrices, checked, and turned into float64 batches a chunk at a time."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor

from .._core.storage import storable
from .._data.table import Table
from .._training.runtime import CPU
from ._matrix import Matrix
from ._objectives import Logistic, Problems
from ._problem import problem_class

# Inside this range, and its reciprocal for alpha, no objective overflows or underflows in float64.
LARGEST = 1e60
_DENSE_CELLS = 2**27


def as_double(values: np.ndarray, device: torch.device) -> Tensor:
    """It shares the user's memory where it can: do not write to it."""
    array = np.require(values, np.float64, ["C", "W"])
    return torch.from_numpy(array if min(array.strides) >= 0 else array.copy()).to(device)


def check_values(values: Tensor, name: str) -> None:
    low, high = values.aminmax()
    if not (-low <= LARGEST and high <= LARGEST):
        found = f"values beyond ±{LARGEST:g}" if values.isfinite().all() else "NaN or infinity"
        raise ValueError(f"{name} contains {found}. Correct or rescale those entries.")


def read_matrix(matrix: Any) -> np.ndarray:
    """Its values are checked as they are used, which saves a pass over a large stack."""
    if sparse.issparse(matrix) and math.prod(matrix.shape) > _DENSE_CELLS:
        raise ValueError(
            f"The matrix is held dense, and one of shape {matrix.shape} is past the limit of "
            f"{_DENSE_CELLS:,} entries. For a large sparse matrix, use scikit-learn's Lasso."
        )
    values = matrix.toarray() if sparse.issparse(matrix) else matrix
    if type(values) is not np.ndarray or values.dtype.kind != "f":
        values = check_array(
            values, allow_nd=True, ensure_2d=False, ensure_all_finite=False, input_name="matrix"
        )
    if values.ndim not in (2, 3) or not values.size:
        raise ValueError(f"matrix must have shape (m, n), or (problems, m, n); got {values.shape}.")
    return values


def check_row_labels(matrix: Any, names: list[Any]) -> None:
    """Rows meet a signal's entries by position, so names that say otherwise are a mistake."""
    labels = matrix.index.tolist() if isinstance(matrix, pd.DataFrame) else names
    if labels != names and set(labels) == set(names) and all(isinstance(name, str) for name in names):
        raise ValueError(
            "The matrix's rows have the names of the signals' columns, but in another order. "
            "Pass matrix.loc[X.columns]."
        )


def _checked(values: Tensor) -> Matrix:
    matrix = Matrix(values)
    if not matrix.column_squares.max() <= LARGEST**2:
        check_values(values, "matrix")
    return matrix


@storable("l2o.matrix_cache")
@dataclass
class MatrixCache:
    """The factorisations of the last shared matrix, on each device. They are rebuilt, never saved."""

    entries: dict[torch.device, tuple[np.ndarray, Matrix]] = field(init=False, default_factory=dict)

    def get(self, values: np.ndarray, device: torch.device) -> Matrix:
        entry = self.entries.get(device)
        if entry is None or not np.array_equal(entry[0], values):
            private = np.array(values, dtype=np.float64, order="C")
            entry = self.entries[device] = (private, _checked(as_double(private, device)))
        return entry[1]


class Inputs:
    """The problems of one call."""

    def __init__(
        self,
        table: Table,
        names: list[Any],
        matrix: np.ndarray,
        problem: Any,
        alpha: float,
        cache: MatrixCache,
    ) -> None:
        self.table, self.names, self.matrix, self.alpha, self.cache = table, names, matrix, alpha, cache
        self.build = problem_class(problem)
        self.certifies = isinstance(problem, str) or problem.dual is not None
        self.shared = matrix.ndim == 2
        self.m, self.n = matrix.shape[-2:]
        if len(names) != self.m:
            hint = " For a dictionary with one atom per row, pass its transpose." * (len(names) == self.n)
            raise ValueError(
                f"Each signal has {len(names)} entries, but the matrix has {self.m} rows (its shape is "
                f"{matrix.shape}).{hint}"
            )
        if not self.shared and len(matrix) != len(table):
            raise ValueError(f"There are {len(table)} signals but {len(matrix)} matrices; give one for each.")

    def __len__(self) -> int:
        return len(self.table)

    def batch(self, rows: slice | np.ndarray, device: torch.device, shift: float = 0.0) -> Problems:
        if self.shared:
            matrix = self.cache.get(self.matrix, device)
        else:
            matrix = _checked(as_double(self.matrix[rows], device))
        return self.build(matrix, self._signals(rows, device), self.alpha, shift)

    def check(self) -> None:
        """Look at every value now, although `fit` may use only some of the problems."""
        size = max(1, 2**20 // (self.m if self.shared else self.m * self.n))
        for start in range(0, len(self), size):
            self._signals(rows := slice(start, start + size), CPU)
            check_values(as_double(self.matrix if self.shared else self.matrix[rows], CPU), "matrix")

    def _signals(self, rows: slice | np.ndarray, device: torch.device) -> Tensor:
        signals = as_double(self.table.take(rows).numbers(self.names), device)
        check_values(signals, "A signal")
        if self.build is Logistic and (signals.min() < 0 or signals.max() > 1):
            raise ValueError("The labels of a logistic problem must lie in [0, 1]. Recode -1 as 0.")
        return signals

    def starts(self, x0: Any) -> np.ndarray:
        """One starting point for each problem, from one for each or one for all."""
        values = check_array(x0, ensure_2d=False, ensure_all_finite=False, input_name="x0")
        if values.shape not in ((self.n,), (len(self), self.n)):
            raise ValueError(f"x0 must have shape {(len(self), self.n)} or {(self.n,)}; got {values.shape}.")
        return np.broadcast_to(values, (len(self), self.n))
