"""Batches of problems min smooth(Ax, b) + alpha·penalty(x), with their duality gaps."""

import copy
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import softplus

from ..._core.storage import public
from .dense import DenseMatrix
from .matrix import Matrix, above_zero
from .penalty import Penalty
from .precision import EPS, OVERLOOKED, ROUNDING


class Evaluation(NamedTuple):
    """For each problem at a point: F, the relative gap (or residual), and the smooth part's gradient."""

    objective: Tensor
    error: Tensor
    gradient: Tensor


def dot(u: Tensor, v: Tensor) -> Tensor:
    """Row-wise inner products, as a column."""
    return vecdot(u, v)[:, None]


@public("skfairopt.l2o")
class Problems:
    """A batch of problems, one for each row of `signals`. This is what a rule's update receives.

    Attributes
    ----------
    matrix
        With `m`, `n`, `column_squares`, and `forward(x)` and `adjoint(r)` on batches of rows.
    signals : Tensor of shape (problems, m)
        Missing entries are zero.
    observed : Tensor of shape (problems, m), or None
        1 for each entry that is known and 0 for the others, if any is missing.
    alpha : float, or Tensor of shape (problems, 1)
    shift : float
        Points are held as x + shift. A rule that feeds x itself to a network subtracts it.
    """

    # Bounds the second derivative of the smooth part with respect to Ax.
    curvature: Tensor | float = 1.0
    # Multiply-adds that the smooth part's slope costs, for each entry of a signal.
    entry_work = 20.0

    def __init__(
        self, matrix: Matrix, signals: Tensor, alpha: Tensor | float, terms: Penalty, shift: float = 0.0
    ) -> None:
        self.matrix, self.signals, self.alpha, self.terms, self.shift = matrix, signals, alpha, terms, shift
        self.observed = None
        if signals.sum().isnan():
            self.observed, self.signals = (signals == signals).to(signals.dtype), signals.nan_to_num()

    def __len__(self) -> int:
        return len(self.signals)

    def take(self, rows: Tensor) -> Self:
        """Some of the problems. Every tensor that they hold has a row for each, or one for all."""
        taken = copy.copy(self)
        for name, values in vars(self).items():
            if isinstance(values, Tensor) and len(values) == len(self):
                setattr(taken, name, values.index_select(0, rows))
        taken.matrix = self.matrix.take(rows)
        return taken

    def zeros(self) -> Tensor:
        """The point x = 0 for each problem."""
        return self.signals.new_zeros(len(self), self.matrix.n)

    @cached_property
    def step_weights(self) -> Tensor:
        """What to divide a step by, so that it suits each column's length and `prox` stays exact."""
        squares = self.matrix.column_squares
        # One weight for all columns saves several passes in each step.
        return squares[:, :1] if torch.allclose(squares, squares[:, :1], rtol=1e-9, atol=0) else squares

    @property
    def lipschitz(self) -> Tensor:
        """The gradient's Lipschitz constant L, as a column."""
        return self.curvature * self.matrix.norm_squared

    @cached_property
    def safe_step(self) -> Tensor:
        """Just under 1/L."""
        return 0.9999 / self.lipschitz

    @cached_property
    def scaled_safe_step(self) -> Tensor:
        """A step for each coordinate that is just as safe, and suits its column's length."""
        return 0.9999 / (self.curvature * self.matrix.scaled_norm_squared * self.step_weights)

    def gradient(self, x: Tensor) -> Tensor:
        """The gradient of the smooth part."""
        return self.matrix.adjoint(self.slope(self.matrix.forward(x)))

    def objective(self, x: Tensor) -> Tensor:
        """F(x) for each problem."""
        return self.smooth(self.matrix.forward(x)) + self._penalty_term(x)

    def evaluate(self, x: Tensor) -> Evaluation:
        """The objective, the relative duality gap and the smooth part's gradient."""
        z = self.matrix.forward(x)
        slope = self.slope(z)
        return self._evaluation(x, z, slope, self.matrix.adjoint(slope))

    def evaluate_zero(self) -> Evaluation:
        z = torch.zeros_like(self.signals)
        return self._evaluation(self.zeros(), z, self.slope(z), self.zero_gradient)

    @cached_property
    def zero_gradient(self) -> Tensor:
        return self.matrix.adjoint(self.slope(torch.zeros_like(self.signals)))

    def penalty(self, x: Tensor) -> Tensor:
        """The penalty, without alpha."""
        return self.terms.value(x)

    def prox(self, u: Tensor, step: Tensor) -> Tensor:
        """The proximal map of `step` times the penalty term."""
        return self.terms.prox(u, step, self.alpha)

    def penalty_slopes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest subgradient of the penalty term, for each coordinate."""
        low, high = self.terms.slopes(x.detach())
        return self.alpha * low, self.alpha * high

    def subgradient(self, x: Tensor) -> Tensor:
        """A subgradient of F."""
        low, high = self.penalty_slopes(x)
        return self.gradient(x) + (low + high) / 2

    def smooth(self, z: Tensor) -> Tensor:
        """The smooth part, from z = Ax."""
        raise NotImplementedError

    def slope(self, z: Tensor) -> Tensor:
        """The gradient of the smooth part with respect to z = Ax."""
        raise NotImplementedError

    def bend(self, z: Tensor) -> Tensor | None:
        """The second derivative of the smooth part with respect to z, or None if it is 1."""
        raise NotImplementedError

    def _smooth_dual(self, theta: Tensor) -> Tensor:
        """Minus the conjugate of the smooth part."""
        raise NotImplementedError

    def _penalty_term(self, x: Tensor) -> Tensor:
        value = self.penalty(x)
        # An infeasible point stays so when alpha is zero.
        return torch.where(value.isinf(), value, (self.alpha * value[:, None])[:, 0])

    def _evaluation(self, x: Tensor, z: Tensor, slope: Tensor, gradient: Tensor) -> Evaluation:
        objective = self.smooth(z) + self._penalty_term(x)
        error = self._error(x, z, objective, slope, gradient)
        return Evaluation(objective, error.masked_fill(objective.isinf(), torch.inf), gradient)

    def _error(self, x: Tensor, z: Tensor, objective: Tensor, slope: Tensor, gradient: Tensor) -> Tensor:
        if self._unpenalised is None:
            scale, conjugate = self.terms.dual_terms(gradient, self.alpha)
            bound = self._smooth_dual(scale * slope) - conjugate
        else:
            bound = self._bound_with_unpenalised(x, z, slope, gradient)
        # An exact fit has no relative gap, so an objective that is lost in rounding counts as this.
        least = EPS * self._zero_objective + 1e-300
        return (objective - bound).abs() / objective.maximum(least)

    @cached_property
    def _zero_objective(self) -> Tensor:
        return self.smooth(torch.zeros_like(self.signals))

    @cached_property
    def _unpenalised(self) -> Tensor | None:
        ones = self.signals.new_ones(1, self.matrix.n)
        unpenalised = self.alpha * self.terms.weights * ones == 0
        return unpenalised if unpenalised.any() else None

    def _bound_with_unpenalised(self, x: Tensor, z: Tensor, slope: Tensor, gradient: Tensor) -> Tensor:
        """No scaling makes a dual point feasible for an unpenalised column, so it is moved along them.

        Their conditions must then hold to within rounding, or else the bound is zero.
        """
        free, lengths, bend = self._unpenalised, self.matrix.column_squares.sqrt(), self.bend(z.detach())
        assert free is not None
        terms = self.signals.norm(dim=1, keepdim=True) + dot(x.detach().abs(), lengths)
        rounding = ROUNDING * (self.curvature * terms + slope.detach().norm(dim=1, keepdim=True))
        noise, hidden = rounding * lengths, (rounding * terms)[:, 0] - OVERLOOKED * self._zero_objective
        move = self.matrix.forward(
            (free / lengths).expand_as(x) if self.terms.positive else self._levelling(gradient, bend)
        )
        move = move if bend is None else bend * move
        change = self.matrix.adjoint(move)
        times: Tensor | float = 1.0
        if self.terms.positive:
            wrong = free & (gradient < -noise) & (change > 0)
            times = torch.where(wrong, -gradient / above_zero(change), 0.0).amax(1, keepdim=True)
        theta, gradient = slope + times * move, gradient + times * change
        broken = (free & ((-gradient if self.terms.positive else gradient.abs()) > noise)).any(1)
        scale, conjugate = self.terms.dual_terms(gradient, self.alpha)
        rounded = dot(x, gradient * (free & (gradient.abs() <= noise)))
        bound = self._smooth_dual(scale * theta) - conjugate + (scale * rounded)[:, 0] - hidden.relu()
        return bound.masked_fill(broken, 0.0).clamp(min=0)

    def _levelling(self, gradient: Tensor, bend: Tensor | None) -> Tensor:
        """Newton's step in the unpenalised coefficients, which cancels their gradient."""
        columns, inverse = self._free_columns, self._free_inverse(bend)
        step = -(gradient[:, None, columns] @ inverse.to(gradient.dtype))[:, 0]
        return torch.zeros_like(gradient).index_copy(1, columns, step)

    @property
    def _free_columns(self) -> Tensor:
        assert self._unpenalised is not None
        return self._unpenalised[0].nonzero()[:, 0]

    def _free_inverse(self, bend: Tensor | None) -> Tensor:
        count = 1 if bend is None and self.matrix.shared else len(self)
        rows = torch.arange(count, device=self.signals.device)
        gram = self.matrix.gram_blocks(self._free_columns.expand(count, -1), rows, bend).nan_to_num(0, 0, 0)
        scales = above_zero(gram.diagonal(dim1=1, dim2=2)).rsqrt()
        scales = scales[:, :, None] * scales[:, None]
        return scales * torch.linalg.pinv(scales * gram, hermitian=True)


class Lasso(Problems):
    """½‖Ax − b‖² over the known entries, plus the penalty term."""

    def single(self) -> Self:
        """A float32 copy, for steps that only need to find the support."""
        assert isinstance(self.matrix, DenseMatrix)
        single = copy.copy(self)
        for name, values in vars(self).items():
            if isinstance(values, Tensor) and values.is_floating_point():
                setattr(single, name, values.float())
        single.matrix, single.terms = self.matrix.single, self.terms.single()
        return single

    def smooth(self, z: Tensor) -> Tensor:
        residual = self.slope(z)
        return 0.5 * vecdot(residual, residual)

    def slope(self, z: Tensor) -> Tensor:
        return z - self.signals if self.observed is None else (z - self.signals) * self.observed

    def bend(self, z: Tensor) -> Tensor | None:
        return self.observed

    def _smooth_dual(self, theta: Tensor) -> Tensor:
        return -vecdot(theta, self.signals) - 0.5 * vecdot(theta, theta)

    def _free_inverse(self, bend: Tensor | None) -> Tensor:
        return self._constant_free_inverse

    @cached_property
    def _constant_free_inverse(self) -> Tensor:
        return super()._free_inverse(self.observed)


class Logistic(Problems):
    """The mean of softplus(Ax) − b·Ax over the known labels, plus the penalty term."""

    entry_work = 100.0

    def __init__(
        self, matrix: Matrix, signals: Tensor, alpha: Tensor | float, terms: Penalty, shift: float = 0.0
    ) -> None:
        super().__init__(matrix, signals, alpha, terms, shift)
        observed = self.observed
        self.count = float(matrix.m) if observed is None else observed.sum(1, keepdim=True).clamp(min=1)
        self.shares = 1 / self.count if observed is None else observed / self.count
        self.curvature = 0.25 / self.count

    def smooth(self, z: Tensor) -> Tensor:
        # The default threshold of 20 would drop terms that float64 can see.
        return ((softplus(z, threshold=40) - self.signals * z) * self.shares).sum(1)

    def slope(self, z: Tensor) -> Tensor:
        return (z.sigmoid() - self.signals) * self.shares

    def bend(self, z: Tensor) -> Tensor:
        return (z.sigmoid() * (-z).sigmoid()).clamp(min=1e-200) * self.shares

    def _smooth_dual(self, theta: Tensor) -> Tensor:
        p, tiny = self.signals + self.count * theta, torch.finfo(theta.dtype).tiny
        entropy = -(
            (p * p.clamp(min=tiny).log() + (1 - p) * (1 - p).clamp(min=tiny).log()) * self.shares
        ).sum(1)
        # The conjugate is infinite outside [0, 1], and zero is a bound too.
        return entropy.masked_fill((p - 0.5).abs().amax(1) > 0.5 + ROUNDING, 0.0)
