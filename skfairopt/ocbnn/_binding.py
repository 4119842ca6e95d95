"""From a rule and points in its region to a term of the prior, in the network's units."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar

from .._core.options import positive
from .._data.preprocessing import Preprocessing
from .._data.table import Table
from . import _terms
from ._constraints import (
    Avoid,
    Barrier,
    Dirichlet,
    LogProbability,
    NegativeExponential,
    Target,
    TargetProbability,
)
from ._diagnostics import squared_distances
from ._intervals import complement, shrink
from ._rules import Rule, numeric_columns


@dataclass
class TermBuilder:
    """Builds terms on a device, for a network that predicts (y - offset) / scale."""

    preprocessing: Preprocessing
    offset: np.ndarray
    scale: np.ndarray
    device: torch.device
    seen: torch.Tensor | None  # a sample of the encoded training rows

    def build(self, rule: Rule, points: Table, n_points: int) -> _terms.Term:
        pool = self.preprocessing.transform(points)[:]
        kind, says, options = self._describe(rule, points, pool)
        pool_rule = torch.tensor(says).float().to(self.device)
        return kind(pool.to(self.device), pool_rule, n_points, rule.output, *options)

    def _remoteness(self, pool: torch.Tensor) -> np.ndarray:
        """For each point, from 0 at a training row to 1 at half a typical row's length from all of them."""
        if self.seen is None:
            return np.ones(len(pool))
        typical = self.seen.square().sum() / len(self.seen) + 1e-12
        return (4 * squared_distances(pool, self.seen).amin(1) / typical).clamp(0, 1).sqrt().numpy()

    def _describe(
        self, rule: Rule, points: Table, pool: torch.Tensor
    ) -> tuple[type[_terms.Term], np.ndarray, tuple[Any, ...]]:
        """The kind of term, what the rule says at each point, and the term's options."""
        constraint, rows = rule.constraint, np.arange(len(points))
        if isinstance(constraint, TargetProbability):
            wanted = rule.values(points, rows)[:, 0]
            if wanted.min() < 0 or wanted.max() > 1:
                raise ValueError(f"{constraint!r} gives probabilities outside [0, 1] in its region.")
            return _terms.ProbabilityTerm, wanted, (_finite_positive(constraint.gamma, "gamma"),)
        if rule.forbidden is not None:
            term = _term(constraint, LogProbability, Dirichlet)
            says = np.where(rule.forbidden, -np.inf, 0.0)[:, None].repeat(len(points), axis=1)
            if isinstance(term, Dirichlet):
                return _terms.DirichletTerm, says, (term.gamma, _finite_positive(term.alpha, "alpha"))
            return _terms.ClassTerm, says, (term.gamma,)
        offset, scale = float(self.offset[rule.output]), float(self.scale[rule.output])
        if isinstance(constraint, Target):
            curves = (rule.values(points, rows).T - offset) / scale
            std = target_std(constraint, scale) / scale
            return _terms.GaussianTerm, curves, (std, self._log_weights(constraint, len(curves)))
        if isinstance(constraint, Avoid):
            term, (names, columns) = _term(constraint, NegativeExponential), numeric_columns(points)
            options = (term.gamma, term.tau, lambda at, f: rule.sides(names, at, offset + scale * f))
            return _terms.InequalityTerm, np.nan_to_num(columns.numpy()), options
        term, gaps = _term(constraint, Barrier, NegativeExponential), rule.gaps(points, rows)
        if isinstance(term, Barrier):
            check_scalar(term.margin, "margin", Real, min_val=0)
            gaps = complement(shrink(complement(gaps), term.margin * scale * self._remoteness(pool)))
            return _terms.BarrierTerm, (gaps.T - offset) / scale, (term.gamma,)
        return _terms.NegativeExponentialTerm, (gaps.T - offset) / scale, (term.gamma, term.tau)

    def _log_weights(self, constraint: Target, n_curves: int) -> torch.Tensor:
        weights = np.ones(n_curves) if constraint.weights is None else np.asarray(constraint.weights, float)
        if weights.shape != (n_curves,) or not n_curves or not (weights > 0).all():
            raise ValueError(f"{constraint!r} needs at least one curve, and one positive weight for each.")
        return torch.tensor(np.log(weights / weights.sum()), dtype=torch.float32, device=self.device)


def target_std(constraint: Target, y_scale: float) -> float:
    return y_scale / 4 if constraint.std is None else _finite_positive(constraint.std, "std")


def _finite_positive(value: Any, name: str) -> float:
    return positive(value, name, below=np.inf)


def _term(constraint: Any, *kinds: type) -> Any:
    """The constraint's term, which must be of one of these kinds; the first is the default."""
    term = kinds[0]() if constraint.term is None else constraint.term
    if not isinstance(term, kinds):
        raise ValueError(
            f"The term of {constraint!r} must be {' or '.join(f'{k.__name__}()' for k in kinds)}."
        )
    _finite_positive(term.gamma, "gamma")  # type: ignore[attr-defined]
    if isinstance(term, NegativeExponential) and not (np.shape(term.tau) == (2,) and min(term.tau) > 0):
        raise ValueError(f"tau must be two positive slopes, such as (15, 2); got {term.tau!r}.")
    return term
