"""A matrix that is held as a tensor: one for all problems, or a stack with one for each."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import linear

from .matrix import Matrix, Rotation, above_zero

# A Gram matrix with more columns than this (128 MB) is not kept.
_GRAM_COLUMNS = 4096


class DenseMatrix(Matrix):
    def __init__(self, values: Tensor, groups: Tensor | None = None, exact: "DenseMatrix | None" = None):
        self.values, self.groups = values, groups
        self.shared = values.ndim == 2
        self.m, self.n = values.shape[-2:]
        # A matrix that is used once is bound by memory.
        self.product_work = self.m * self.n * values.element_size() / 4 * (1 if self.shared else 4)
        # A float32 copy of a shared matrix is factorised in float64.
        self._exact = exact

    def forward(self, x: Tensor) -> Tensor:
        # A row times a matrix is several times faster in batches than a matrix times a column.
        return linear(x, self.values) if self.shared else torch.bmm(x[:, None], self.values.mT)[:, 0]

    def adjoint(self, r: Tensor) -> Tensor:
        return r @ self.values if self.shared else torch.bmm(r[:, None], self.values)[:, 0]

    def take(self, rows: Tensor) -> "DenseMatrix":
        if self.shared:
            return self
        taken = DenseMatrix(self.values.index_select(0, rows), self.groups)
        for name in vars(self).keys() & {"column_squares", "norm_squared", "scaled_norm_squared"}:
            setattr(taken, name, getattr(self, name)[rows])
        if "rotation" in vars(self):
            basis, rotated, squares = self.rotation
            taken.rotation = Rotation(basis.take(rows), rotated.take(rows), squares[rows])
        return taken

    @cached_property
    def single(self) -> "DenseMatrix":
        exact = DenseMatrix(self.values, self.groups) if self.shared else None
        single = DenseMatrix(self.values.float(), self.groups, exact)
        single.column_squares = self.column_squares.float()
        return single

    def _squares(self) -> Tensor:
        stack = self.values.reshape(-1, self.m, self.n)
        ones = stack.new_ones(1, self.m)
        return torch.cat(
            [torch.bmm(ones.expand(len(part), 1, -1), part * part)[:, 0] for part in _in_cache(stack)]
        )

    @cached_property
    def norm_squared(self) -> Tensor:
        return _squared_norm(self.values)

    @cached_property
    def scaled_norm_squared(self) -> Tensor:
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
        return Rotation(DenseMatrix(basis.to(rows.dtype)), DenseMatrix(rows), squares)

    def keeps_gram(self, weights: Tensor | None) -> bool:
        return weights is None and self.shared and self.n <= _GRAM_COLUMNS

    def gram_work(self, sizes: Tensor, weights: Tensor | None) -> Tensor:
        """The cost of `gram_blocks`, for blocks of these sizes."""
        return 100 * sizes**2 if self.keeps_gram(weights) else sizes * self.m * (3 * sizes + 100)

    def gram_blocks(self, columns: Tensor, rows: Tensor, weights: Tensor | None) -> Tensor:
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


def _squared_norm(values: Tensor) -> Tensor:
    wide = (values if values.shape[-2] <= values.shape[-1] else values.mT).double()
    return above_zero(torch.linalg.eigvalsh(wide @ wide.mT)[..., -1].reshape(-1, 1)).to(values.dtype)
