"""The problems of one call, checked, and handed out in float64 a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from .._problems.custom import problem_class
from .._problems.implicit import ImplicitMatrix, Operator, SparseMatrix
from .._problems.matrix import Matrix
from .._problems.objectives import Problems
from .arrays import LARGEST, as_double, check_values
from .matrices import MatrixCache, check_operator, checked_dense
from .penalties import PenaltyOptions, check_unpenalised

Rows = slice | np.ndarray


@dataclass
class Inputs:
    """`signals` is an array or a CSR matrix, and `alphas` has a row for each step of a path."""

    signals: Any
    matrix: Any
    problem: Any
    penalty: PenaltyOptions
    alphas: np.ndarray
    cache: MatrixCache
    x0: np.ndarray | None = None
    shift: float = 0.0
    _implicit: dict[torch.device, Matrix] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.build = problem_class(self.problem)
        self.kind = self.problem if isinstance(self.problem, str) else "custom"
        self.certifies = self.kind != "custom" or self.problem.dual is not None
        self.dense, self.matrix_free = isinstance(self.matrix, np.ndarray), isinstance(self.matrix, Operator)
        self.shared = len(self.matrix.shape) == 2
        self.warm = self.x0 is not None or self.shift != 0
        self.m, self.n = self.matrix.shape[-2:]
        count, length = self.signals.shape
        if length != self.m:
            hint = " For a dictionary with one atom per row, pass its transpose." * (length == self.n)
            raise ValueError(
                f"Each signal has {length} entries, but the matrix has {self.m} rows (its shape is "
                f"{self.matrix.shape}).{hint}"
            )
        if not self.shared and len(self.matrix) != count:
            raise ValueError(f"There are {count} signals but {len(self.matrix)} matrices; give one for each.")
        if self.kind == "custom" and not self.penalty.plain:
            raise ValueError(
                "positive, l1_ratio, groups and penalty_weights shape the built-in penalty. A Problem brings "
                "its own, so leave them at their defaults."
            )
        if self.x0 is not None and self.x0.shape not in ((self.n,), (count, self.n)):
            raise ValueError(f"x0 must have shape {(count, self.n)} or {(self.n,)}; got {self.x0.shape}.")

    def __len__(self) -> int:
        return self.signals.shape[0]

    def take(self, rows: np.ndarray) -> Self:
        """Some of the sample's problems."""
        matrix = self.matrix if self.shared else self.matrix[rows]
        return replace(self, signals=self.signals[rows], matrix=matrix, alphas=self.alphas[:, rows])

    @property
    def incomplete(self) -> bool:
        """Whether any entry of a signal is missing."""
        return bool(np.isnan(self.signals.sum()))

    def read(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Some signals, with NaN where an entry is missing, and their squared norms."""
        block = self.signals[rows]
        signals = np.asarray(block if type(block) is np.ndarray else block.toarray(), np.float64)
        squares = np.einsum("ij,ij->i", signals, signals)
        if not squares.max() <= LARGEST**2:
            check_values(signals, "A signal", missing=self.kind != "custom")
        if self.kind == "logistic" and ((signals < 0) | (signals > 1)).any():
            raise ValueError("The labels of a logistic problem must lie in [0, 1]. Recode -1 as 0.")
        return signals, squares

    def starts(self, rows: slice) -> np.ndarray:
        """Points are held as x + shift."""
        x0 = np.zeros(self.n) if self.x0 is None else self.x0
        starts = np.broadcast_to(x0, (len(self), self.n))[rows].astype(np.float64)
        check_values(starts, "x0")
        starts += self.shift
        return starts.clip(min=0) if self.penalty.positive else starts

    def batches(self, rows: Rows, device: torch.device) -> Iterator[Problems]:
        """Some problems at each step of the path."""
        check_unpenalised(self.penalty)
        terms, signals = self.penalty.on(device), as_double(self.read(rows)[0], device)
        matrix = self._matrix(rows, terms.groups, device)
        for alphas in self.alphas[:, rows]:
            alpha = float(alphas[0]) if np.ptp(alphas) == 0 else as_double(alphas[:, None], device)
            yield self.build(matrix, signals, alpha, terms, self.shift)

    def check(self, device: torch.device) -> None:
        """Look at every value now, although `fit` may use only some of the problems, or none."""
        size = max(1, 2**20 // (self.m if self.shared else self.m * self.n))
        for start in range(0, len(self), size):
            self.read(rows := slice(start, start + size))
            if not self.shared:
                check_values(self.matrix[rows], "matrix")
        if self.matrix_free:
            check_operator(self.matrix, device)
        elif self.shared:
            check_values(self.matrix if self.dense else self.matrix.data, "matrix")
        if self.kind == "custom":
            next(self.batches(slice(2), device)).evaluate_zero()

    def _matrix(self, rows: Rows, groups: torch.Tensor | None, device: torch.device) -> Matrix:
        if not self.shared:
            return checked_dense(self.matrix[rows], groups, device)
        if self.dense:
            return self.cache.get(self.matrix, groups, device)
        if device not in self._implicit:
            if sparse.issparse(self.matrix):
                check_values(self.matrix.data, "matrix")
                self._implicit[device] = SparseMatrix(self.matrix, device, groups)
            else:
                check_operator(self.matrix, device)
                self._implicit[device] = ImplicitMatrix(self.matrix, device, groups)
        return self._implicit[device]
