"""Matrices that are known by their products: a pair of functions, or a sparse matrix."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .dense import DenseMatrix
from .matrix import Matrix, Rotation, above_zero

Product = Callable[[Tensor], Tensor]

# The power method then falls a few per cent short, and gradient steps stay stable up to a third too long.
_POWER_STEPS, _NORM_MARGIN = 20, 1.05
_DENSE_CELLS = 2**27
# Values in a batch of unit vectors.
_PROBE_CELLS = 2**17


class Operator(NamedTuple):
    """Ax and Aᵀr, each on a batch of float64 rows."""

    forward: Product
    adjoint: Product
    shape: tuple[int, int]


class _NumpyProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, apply: Any, transpose: Any) -> Tensor:
        context.pair = transpose, apply
        return _through_numpy(apply, rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return _NumpyProduct.apply(gradient, *context.pair), None, None


def _through_numpy(apply: Callable[[np.ndarray], np.ndarray], rows: Tensor) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(apply(rows.numpy(force=True)))).to(rows.device)


def numpy_operator(forward: Any, adjoint: Any, shape: tuple[int, int]) -> Operator:
    """From two functions on arrays of rows. Training can differentiate through them."""

    def product(apply: Any, transpose: Any) -> Product:
        return lambda rows: (
            _NumpyProduct.apply(rows, apply, transpose) if rows.requires_grad else _through_numpy(apply, rows)
        )

    return Operator(product(forward, adjoint), product(adjoint, forward), shape)


def random_signs(size: int, device: torch.device) -> Tensor:
    """A row that is the same at each call, so that a solve repeats."""
    signs = 2.0 * np.random.default_rng(size).integers(2, size=(1, size)) - 1
    return torch.from_numpy(signs).to(device)


class ImplicitMatrix(Matrix):
    def __init__(self, operator: Operator, device: torch.device, groups: Tensor | None = None) -> None:
        self.operator, self.device, self.groups = operator, device, groups
        self.m, self.n = operator.shape
        # Its cost is unknown, so it is taken for a Fourier transform and its inverse.
        self.product_work = 20 * (self.m + self.n) * math.log2(self.m + self.n)

    def forward(self, x: Tensor) -> Tensor:
        return self.operator.forward(x)

    def adjoint(self, r: Tensor) -> Tensor:
        return self.operator.adjoint(r)

    @cached_property
    def norm_squared(self) -> Tensor:
        return self._squared_norm(1.0)

    @cached_property
    def scaled_norm_squared(self) -> Tensor:
        return self.norm_squared / self.column_squares[:, :1]

    def gram_blocks(self, columns: Tensor, rows: Tensor, weights: Tensor | None) -> Tensor:
        blocks = [
            self.gram(chosen, chosen, None if weights is None else weights[row])
            for chosen, row in zip(columns, rows, strict=True)
        ]
        return torch.stack(blocks)

    def gram(self, these: Tensor, those: Tensor, weights: Tensor | None) -> Tensor:
        """The weighted products of some columns with others, at two products for each of `these`."""
        parts = []
        for part in these.split(max(1, _PROBE_CELLS // max(self.m, self.n))):
            units = torch.zeros(len(part), self.n, dtype=torch.float64, device=self.device)
            columns = self.forward(units.scatter_(1, part[:, None], 1.0))
            parts.append(self.adjoint(columns if weights is None else columns * weights)[:, those])
        return torch.cat(parts)

    def _squares(self) -> Tensor:
        """The same estimate of their mean for all."""
        mean = self.forward(random_signs(self.n, self.device)).square().sum() / self.n
        return mean.expand(1, self.n)

    def _squared_norm(self, scales: Tensor | float) -> Tensor:
        vector = random_signs(self.n, self.device)
        for _ in range(_POWER_STEPS):
            vector = scales * self.adjoint(self.forward(scales * vector / above_zero(vector.norm())))
        return above_zero(_NORM_MARGIN * vector.norm(dim=1, keepdim=True))


class SparseMatrix(ImplicitMatrix):
    def __init__(self, values: Any, device: torch.device, groups: Tensor | None = None) -> None:
        self.values, transposed = values, values.T
        operator = numpy_operator(lambda x: (values @ x.T).T, lambda r: (transposed @ r.T).T, values.shape)
        super().__init__(operator, device, groups)
        self.product_work = 50.0 * (values.nnz + self.n)

    @cached_property
    def scaled_norm_squared(self) -> Tensor:
        return self._squared_norm(self.column_squares.rsqrt())

    @cached_property
    def rotation(self) -> Rotation:
        if self.m * self.n > _DENSE_CELLS:
            raise ValueError(
                f"ADMM factorises a dense copy of the matrix, and one of shape {self.values.shape} is past "
                f"the limit of {_DENSE_CELLS:,} entries. Choose another rule."
            )
        return DenseMatrix(torch.from_numpy(self.values.toarray()).to(self.device), self.groups).rotation

    def gram(self, these: Tensor, those: Tensor, weights: Tensor | None) -> Tensor:
        left, right = (self.values[:, columns.numpy(force=True)] for columns in (these, those))
        if weights is not None:
            left = left.multiply(weights.numpy(force=True)[:, None])
        return torch.from_numpy((left.T @ right).toarray()).to(self.device)

    def _squares(self) -> Tensor:
        return torch.from_numpy(self.values.power(2).sum(axis=0)).to(self.device)[None]
