"""The matrix of a batch of problems: one that they share, or one for each."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

# A Gram matrix with more columns than this (128 MB) is not kept.
_GRAM_COLUMNS = 4096


class Rotation(NamedTuple):
    """A matrix with unit columns, written as `basis @ rows` with both factors orthogonal."""

    basis: "Matrix"
    rows: "Matrix"
    row_squares: Tensor


class Matrix:
    """Values of shape (m, n), or (problems, m, n). Vectors are rows; what is derived is computed once."""

    def __init__(self, values: Tensor, exact: "Matrix | None" = None) -> None:
        self.values = values
        self.shared = values.ndim == 2
        self.m, self.n = values.shape[-2:]
        # A float32 copy of a shared matrix is factorised in float64.
        self._exact = exact

    def forward(self, x: Tensor) -> Tensor:
        # A row times a matrix is several times faster in batches than a matrix times a column.
        return linear(x, self.values) if self.shared else torch.bmm(x[:, None], self.values.mT)[:, 0]

    def adjoint(self, r: Tensor) -> Tensor:
        return r @ self.values if self.shared else torch.bmm(r[:, None], self.values)[:, 0]

    @property
    def product_work(self) -> float:
        """The cost of `forward`, in float32 multiply-adds. A matrix used once is bound by memory."""
        return self.m * self.n * self.values.element_size() / 4 * (1 if self.shared else 4)

    def take(self, rows: Tensor) -> "Matrix":
        if self.shared:
            return self
        taken = Matrix(self.values.index_select(0, rows))
        for name in vars(self).keys() & {"column_squares", "norm_squared", "scaled_norm_squared"}:
            setattr(taken, name, getattr(self, name)[rows])
        if "rotation" in vars(self):
            basis, rotated, squares = self.rotation
            taken.rotation = Rotation(basis.take(rows), rotated.take(rows), squares[rows])
        return taken

    @cached_property
    def single(self) -> "Matrix":
        single = Matrix(self.values.float(), Matrix(self.values) if self.shared else None)
        single.column_squares = self.column_squares.float()
        return single

    @cached_property
    def column_squares(self) -> Tensor:
        """Squared column norms, of shape (1 or problems, n). Zero columns get a typical value."""
        stack = self.values.reshape(-1, self.m, self.n)
        ones = stack.new_ones(1, self.m)
        squares = torch.cat(
            [torch.bmm(ones.expand(len(part), 1, -1), part * part)[:, 0] for part in _in_cache(stack)]
        )
        return torch.where(squares == 0, _positive(squares.mean(1, keepdim=True)), squares)

    @cached_property
    def norm_squared(self) -> Tensor:
        """The squared spectral norm, of shape (1 or problems, 1)."""
        return _squared_norm(self.values)

    @cached_property
    def scaled_norm_squared(self) -> Tensor:
        """The same after scaling every column to unit length."""
        return _squared_norm(self._unit_columns())

    @cached_property
    def rotation(self) -> Rotation:
        unit = (self._exact or self)._unit_columns().double()
        if self.m <= self.n:
            basis = torch.linalg.eigh(unit @ unit.mT).eigenvectors
        else:
            basis = torch.linalg.svd(unit, full_matrices=False).U
        rows = (basis.mT @ unit).to(self.values.dtype)
        squares = rows.square().sum(-1).reshape(-1, rows.shape[-2])
        return Rotation(Matrix(basis.to(rows.dtype)), Matrix(rows), squares)

    def keeps_gram(self, weights: Tensor | None) -> bool:
        return weights is None and self.shared and self.n <= _GRAM_COLUMNS

    def gram_work(self, sizes: Tensor, weights: Tensor | None) -> Tensor:
        """The cost of `gram_blocks`, for blocks of these sizes."""
        return 100 * sizes**2 if self.keeps_gram(weights) else sizes * self.m * (3 * sizes + 100)

    def gram_blocks(self, columns: Tensor, rows: Tensor, weights: Tensor | None) -> Tensor:
        """AᵀA, or Aᵀ·diag(weights)·A, restricted to `columns[i]` for each problem `rows[i]`."""
        count, width = columns.shape
        if self.keeps_gram(weights):
            narrow = columns.int()
            flat = (narrow * self.n)[:, :, None] + narrow[:, None, :]
            return self._gram.index_select(0, flat.view(-1)).view(count, width, width)
        if self.shared:
            chosen = self.values.mT[columns].mT
        else:
            starts = (rows[:, None] * self.m + torch.arange(self.m, device=rows.device)) * self.n
            flat = starts[:, :, None] + columns[:, None]
            chosen = self.values.view(-1).index_select(0, flat.view(-1)).view(count, self.m, width)
        return chosen.mT @ (chosen if weights is None else chosen * weights[rows, :, None])

    @cached_property
    def _gram(self) -> Tensor:
        return (self.values.mT @ self.values).view(-1)

    def _unit_columns(self) -> Tensor:
        scales = self.column_squares.rsqrt()
        return self.values * (scales if self.shared else scales[:, None])


def _in_cache(stack: Tensor) -> tuple[Tensor, ...]:
    """Parts small enough that a temporary of their size stays in a CPU's cache."""
    return (stack,) if stack.is_cuda else stack.split(max(1, 2**16 // stack[0].numel()))


def _positive(values: Tensor) -> Tensor:
    return torch.where(values > 0, values, 1.0)


def _squared_norm(values: Tensor) -> Tensor:
    wide = (values if values.shape[-2] <= values.shape[-1] else values.mT).double()
    return _positive(torch.linalg.eigvalsh(wide @ wide.mT)[..., -1].reshape(-1, 1)).to(values.dtype)
