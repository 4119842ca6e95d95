"""What rules and certificates ask of the matrix A, however it is held."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


class Rotation(NamedTuple):
    """A's unit-length columns as basis·rows, with orthonormal basis vectors and orthogonal rows."""

    basis: "Matrix"
    rows: "Matrix"
    row_squares: Tensor


class Matrix:
    """One matrix for all problems if `shared`, or one for each. What is derived is computed once.

    Attributes
    ----------
    m, n : int
    product_work : float
        The cost of `forward` on one problem, in float32 multiply-adds.
    """

    m: int
    n: int
    shared = True
    product_work: float
    # The group of each column, if the penalty has groups.
    groups: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        """Ax for each row x."""
        raise NotImplementedError

    def adjoint(self, r: Tensor) -> Tensor:
        """Aᵀr for each row r."""
        raise NotImplementedError

    def take(self, rows: Tensor) -> "Matrix":
        return self

    @cached_property
    def column_squares(self) -> Tensor:
        """Squared column norms, of shape (1 or problems, n), by which steps are scaled.

        Zero columns get a typical value. A group gets its mean, since its members must share one step.
        """
        squares = self._squares()
        if self.groups is not None:
            index = self.groups.expand_as(squares)
            means = torch.zeros_like(squares).scatter_reduce_(1, index, squares, "mean", include_self=False)
            squares = means.gather(1, index)
        return torch.where(squares == 0, above_zero(squares.mean(1, keepdim=True)), squares)

    @cached_property
    def norm_squared(self) -> Tensor:
        """The squared spectral norm, of shape (1 or problems, 1)."""
        raise NotImplementedError

    @cached_property
    def scaled_norm_squared(self) -> Tensor:
        """The same after dividing each column by the root of its `column_squares`."""
        raise NotImplementedError

    @cached_property
    def rotation(self) -> Rotation:
        raise NotImplementedError

    def gram_blocks(self, columns: Tensor, rows: Tensor, weights: Tensor | None) -> Tensor:
        """AᵀA, or Aᵀ·diag(weights)·A, restricted to `columns[i]` for each problem `rows[i]`."""
        raise NotImplementedError

    def _squares(self) -> Tensor:
        raise NotImplementedError


def above_zero(values: Tensor) -> Tensor:
    return torch.where(values > 0, values, 1.0)
