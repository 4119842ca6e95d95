"""The built-in penalties: weighted ℓ₁ or group norms, a share of ridge, and a floor at zero."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import softshrink


def soft_threshold(u: Tensor, threshold: Tensor | float) -> Tensor:
    if isinstance(threshold, float):
        return softshrink(u, threshold)
    return u - u.minimum(threshold).maximum(-threshold)


@dataclass
class Penalty:
    """Σ w·(l1_ratio·‖x_g‖ + (1 − l1_ratio)·½‖x_g‖²) over the groups, which by default are the coefficients.

    `weights` and `groups` have an entry for each coefficient, and a group's weights are equal.
    """

    l1_ratio: float = 1.0
    positive: bool = False
    weights: Tensor | float = 1.0
    groups: Tensor | None = None

    def single(self) -> "Penalty":
        return self if isinstance(self.weights, float) else replace(self, weights=self.weights.float())

    @cached_property
    def l1(self) -> Tensor | float:
        return self.l1_ratio * self.weights

    @cached_property
    def l2(self) -> Tensor | float:
        return (1 - self.l1_ratio) * self.weights

    @property
    def ridged(self) -> bool:
        return self.l1_ratio < 1

    def value(self, x: Tensor) -> Tensor:
        total = _weighted_sum(self._magnitudes(x), self._group_l1)
        if self.ridged:
            total = total + 0.5 * _weighted_sum(x * x, self.l2)
        return total.masked_fill(x.amin(1) < 0, torch.inf) if self.positive else total

    def prox(self, u: Tensor, step: Tensor, alpha: Tensor | float) -> Tensor:
        """It is exact if a group's steps are equal."""
        x = self.shrink(u, step * (alpha * self.l1))
        return x / (1 + step * (alpha * self.l2)) if self.ridged else x

    def shrink(self, u: Tensor, threshold: Tensor | float) -> Tensor:
        """Each group, made feasible and then shortened by `threshold`."""
        if self.groups is None:
            return (u - threshold).relu() if self.positive else soft_threshold(u, threshold)
        u = u.relu() if self.positive else u
        return u * (1 - threshold * self._spread(self._magnitudes(u).clamp(min=1e-150).reciprocal())).relu()

    def slopes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest subgradient for each coefficient, leaving aside the floor."""
        if self.groups is None:
            direction = x.sign()
            at_zero = 1 - direction.abs()
        else:
            norms = self._spread(self._magnitudes(x))
            direction, at_zero = x / norms.clamp(min=1e-150), 1 - norms.sign()
        middle = self.l1 * direction + self.l2 * x
        return middle - self.l1 * at_zero, middle + self.l1 * at_zero

    def dual_terms(self, gradient: Tensor, alpha: Tensor | float) -> tuple[Tensor, Tensor | float]:
        """The scale, as a column, that makes a dual point feasible, and the penalty's conjugate there.

        Unpenalised coefficients are left out.
        """
        pull = self._magnitudes(gradient.neg().relu() if self.positive else gradient)
        bound = alpha * self._group_l1
        if self.ridged:
            ridge = alpha * (1 - self.l1_ratio) * self._group_weights
            conjugate = ((pull - bound).relu().square() * _inverse(2 * ridge)).sum(1)
            return torch.ones_like(pull[:, :1]), conjugate
        return (pull * _inverse(bound)).amax(1, keepdim=True).clamp(min=1).reciprocal(), 0.0

    def _magnitudes(self, x: Tensor) -> Tensor:
        """One for each group."""
        if self.groups is None:
            return x.abs()
        squares = x.new_zeros(len(x), self._n_groups).scatter_add_(1, self.groups.expand_as(x), x * x)
        # The root has no derivative at zero, and training must not meet that.
        return squares.clamp(min=1e-300).sqrt() * squares.sign() if x.requires_grad else squares.sqrt_()

    def _spread(self, values: Tensor) -> Tensor:
        assert self.groups is not None
        return values.gather(1, self.groups.expand(len(values), -1))

    @cached_property
    def _n_groups(self) -> int:
        assert self.groups is not None
        return int(self.groups.max()) + 1

    @cached_property
    def _group_weights(self) -> Tensor | float:
        if self.groups is None or isinstance(self.weights, float):
            return self.weights
        return self.weights.new_empty(self._n_groups).scatter_(0, self.groups, self.weights)

    @cached_property
    def _group_l1(self) -> Tensor | float:
        return self.l1_ratio * self._group_weights


def _weighted_sum(values: Tensor, weights: Tensor | float) -> Tensor:
    return weights * values.sum(1) if isinstance(weights, float) else values @ weights


def _inverse(values: Tensor | float) -> Tensor | float:
    """Zero stays zero."""
    if isinstance(values, float):
        return 1 / values if values else 0.0
    return torch.where(values > 0, values.reciprocal(), 0.0)
