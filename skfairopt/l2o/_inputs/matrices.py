"""Reading the user's matrix: dense, a stack, sparse, a LinearOperator or a pair of functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator
from sklearn.utils import check_array
from torch import Tensor

from ..._core.storage import storable
from .._problems.dense import DenseMatrix
from .._problems.implicit import Operator, numpy_operator, random_signs
from .arrays import LARGEST, as_double, as_floats, check_values

# A sparse matrix is faster held dense if it is this small, or has this share of its entries.
_SMALL_CELLS, _DENSE_SHARE = 2**14, 1 / 4


def read_matrix(matrix: Any, m: int, device: torch.device) -> Any:
    """An array, a CSC array or an `Operator`. Values are checked as they are used, which saves a pass."""
    if isinstance(matrix, LinearOperator):
        return numpy_operator(_row_by_row(matrix.matvec), _row_by_row(matrix.rmatvec), matrix.shape)
    if isinstance(matrix, tuple | list) and len(matrix) == 2 and all(map(callable, matrix)):
        forward, adjoint = matrix
        return Operator(forward, adjoint, (m, _image(adjoint, random_signs(m, device), "adjoint").shape[1]))
    if callable(matrix):
        raise TypeError("A matrix given by functions must be the pair (forward, adjoint).")
    if sparse.issparse(matrix):
        cells = math.prod(matrix.shape)
        if cells > _SMALL_CELLS and matrix.nnz < _DENSE_SHARE * cells and matrix.ndim == 2:
            return _canonical(matrix)
        matrix = matrix.toarray()
    values = as_floats(matrix, "matrix")
    if values.ndim not in (2, 3) or not values.size:
        raise ValueError(f"matrix must have shape (m, n), or (problems, m, n); got {values.shape}.")
    if values.ndim == 3:
        return values
    return np.asarray(values, np.float64, order="F" if values.flags.f_contiguous else "C")


def _canonical(matrix: Any) -> sparse.csc_array:
    if matrix.dtype != np.float64:
        matrix = check_array(matrix, accept_sparse=True, dtype=np.float64, ensure_all_finite=False)
    matrix = matrix.tocsc()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return sparse.csc_array(matrix)


def _row_by_row(product: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """SciPy's own `matmat` hands `matvec` columns of shape (n, 1), which an FFT would silently misread."""
    # Each is copied, since the user's function may reuse its buffer.
    return lambda rows: np.stack([product(row).copy() for row in rows])


def _image(product: Callable[[Tensor], Tensor], rows: Tensor, name: str) -> Tensor:
    try:
        with torch.no_grad():
            image = product(rows)
    except RuntimeError as error:
        error.add_note(f"The matrix's {name} product got float64 rows of shape {tuple(rows.shape)}.")
        raise
    if (
        not isinstance(image, Tensor)
        or image.ndim != 2
        or len(image) != len(rows)
        or image.dtype != rows.dtype
    ):
        found = (
            f"{image.dtype} of shape {tuple(image.shape)}"
            if isinstance(image, Tensor)
            else type(image).__name__
        )
        raise ValueError(
            f"The matrix's {name} product must give one float64 row for each of its {len(rows)}, since a "
            f"certificate needs that precision; got {found}."
        )
    return image


def check_operator(operator: Operator, device: torch.device) -> None:
    """A wrong adjoint would make every certificate false, so ⟨Ax, r⟩ = ⟨x, Aᵀr⟩ is tried on two pairs."""
    m, n = operator.shape
    rng = np.random.default_rng(0)
    x, r = (as_double(rng.standard_normal((2, size)), device) for size in (n, m))
    z, g = _image(operator.forward, x, "forward"), _image(operator.adjoint, r, "adjoint")
    if z.shape != r.shape:
        raise ValueError(f"Each signal has {m} entries, but the matrix's forward product gives {z.shape[1]}.")
    check_values(z.numpy(force=True), "matrix")
    mismatch = float((z @ r.T - x @ g.T).abs().max())
    if not mismatch <= 1e-9 * float(z.norm() + g.norm()):
        raise ValueError(
            "The matrix's two products are not each other's transpose in float64: for random x and r, "
            f"⟨Ax, r⟩ and ⟨x, Aᵀr⟩ differ by {mismatch:.2g}."
        )


def checked_dense(values: np.ndarray, groups: Tensor | None, device: torch.device) -> DenseMatrix:
    matrix = DenseMatrix(as_double(values, device), groups)
    if not matrix.column_squares.max() <= LARGEST**2:
        check_values(values, "matrix")
    return matrix


@storable("l2o.matrix_cache")
@dataclass
class MatrixCache:
    """What has been derived from the last dense shared matrix, on each device. It is rebuilt, never saved."""

    entries: dict[torch.device, tuple[np.ndarray, Any, DenseMatrix]] = field(init=False, default_factory=dict)
    # What the last plain call to the compiled rule left for the next.
    repeated: Any = field(init=False, default=None)

    def get(self, values: np.ndarray, groups: Tensor | None, device: torch.device) -> DenseMatrix:
        entry, grouping = self.entries.get(device), None if groups is None else groups.tolist()
        if entry is None or entry[1] != grouping or not np.array_equal(entry[0], values):
            private = np.array(values, order="C")
            entry = self.entries[device] = (private, grouping, checked_dense(private, groups, device))
        return entry[2]
