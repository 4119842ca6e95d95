"""From a rule and points in its region to a term of the prior, in the network's units."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar

from .._core.encoding import TableEncoder
from .._core.preprocessing import Preprocessing
from .._core.selection import select, where_columns
from .._core.table import Table
from . import _terms
from ._constraints import (
    Avoid,
    Barrier,
    Dirichlet,
    LogProbability,
    NegativeExponential,
    OutputConstraint,
    Target,
    TargetProbability,
)
from ._diagnostics import squared_distances
from ._intervals import complement, shrink
from ._regions import InputSpace, by_value, columns_read, overlaps, stack
from ._rules import Rule, numeric_columns

MAX_CONSTRAINTS = 200
_POOL = 4096  # candidates among which the warm-up searches for violations
_PROBES = 2048


@dataclass
class Site:
    """A rule and any made-up rows found in its region, of which the first `n_points` are typical."""

    rule: Rule
    points: Table | None
    n_points: int


def input_space(
    table: Table,
    preprocessing: Preprocessing,
    constraints: Sequence[OutputConstraint],
    rng: np.random.Generator,
) -> InputSpace:
    """Numbers are drawn as floats, unless a user's function or transformer may need the types of `fit`."""
    encoder = preprocessing.encoder
    if isinstance(encoder, TableEncoder) and not _calls_user([c.get_params(False) for c in constraints]):
        tests = [test for c in constraints if isinstance(c.where, dict) for test in c.where.items()]
        as_categories = {table.resolve(name) for name, test in tests if not isinstance(test, tuple)}
        table = by_value(table, [name for name in encoder.numeric if name not in as_categories])
    return InputSpace(table, rng, on_grid=hasattr(encoder, "fit_transform"))


def _calls_user(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_calls_user, value.values() if isinstance(value, dict) else value))
    return callable(value)


def locate(rule: Rule, space: InputSpace) -> Site:
    """Draw the rule's points, leaving out those at which its functions are undefined."""
    n_points = rule.constraint.n_points
    n_points = min(600, 100 * len(space.table.names)) if n_points is None else n_points
    check_scalar(n_points, "n_points", Integral, min_val=1, max_val=100_000)
    searched = not isinstance(rule.constraint, Target | TargetProbability)
    points = space.draw(rule.where, n_points, min(_POOL, 10 * n_points + 64) if searched else 0)
    rule.reads = columns_read(rule.where, None if points is None else _spread(points, 256), space.table)
    if points is not None:
        defined = np.flatnonzero(rule.is_decided(points))
        points = points.take(defined) if len(defined) else None
    if points is None:
        problem = f"No input was found at which {rule.constraint!r} applies"
        if not rule.is_hard:
            raise ValueError(f"{problem}. Give `where` as a dict of intervals.")
        warnings.warn(f"{problem}, so it does not shape the prior. Give `where` as a dict.", stacklevel=6)
    return Site(rule, points, n_points)


def _spread(points: Table, count: int) -> Table:
    return points.take(np.unique(np.linspace(0, len(points) - 1, count).astype(int)))


def check_consistent(sites: Sequence[Site], allowed: Callable[..., Any], rng: np.random.Generator) -> None:
    """Let `allowed(rules, covered, table)` raise where the regions overlap and their rules leave nothing."""
    rules = [site.rule for site in sites if site.rule.is_hard]
    pools = [site.points for site in sites if site.rule.is_hard and site.points is not None]
    if not pools:
        return
    probes = stack([_spread(pool, max(64, _PROBES // len(pools))) for pool in pools])
    if len(rules) > 1:
        probes = stack([probes, overlaps(probes, [rule.where for rule in rules], rng)])
    allowed(rules, [select(probes, rule.where) & rule.is_decided(probes) for rule in rules], probes)


def is_visible(rule: Rule, table: Table, preprocessing: Preprocessing) -> bool:
    """False if the region hangs on a column that the network lacks: its term would bend the whole fit."""
    if not isinstance(preprocessing.encoder, TableEncoder):
        return True
    unseen = set(where_columns(rule.where)) - set(preprocessing.encoder.columns)
    return bool(select(table, {name: rule.where[name] for name in unseen}, missing=True).all())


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
            return _terms.ProbabilityTerm, wanted, (_positive(constraint.gamma, "gamma"),)
        if rule.forbidden is not None:
            term = _term(constraint, LogProbability, Dirichlet)
            says = np.where(rule.forbidden, -np.inf, 0.0)[:, None].repeat(len(points), axis=1)
            if isinstance(term, Dirichlet):
                return _terms.DirichletTerm, says, (term.gamma, _positive(term.alpha, "alpha"))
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
    return y_scale / 4 if constraint.std is None else _positive(constraint.std, "std")


def _positive(value: Any, name: str) -> float:
    return float(check_scalar(value, name, Real, min_val=0, max_val=np.inf, include_boundaries="neither"))


def _term(constraint: Any, *kinds: type) -> Any:
    """The constraint's term, which must be of one of these kinds; the first is the default."""
    term = kinds[0]() if constraint.term is None else constraint.term
    if not isinstance(term, kinds):
        raise ValueError(
            f"The term of {constraint!r} must be {' or '.join(f'{k.__name__}()' for k in kinds)}."
        )
    _positive(term.gamma, "gamma")  # type: ignore[attr-defined]
    if isinstance(term, NegativeExponential) and not (np.shape(term.tau) == (2,) and min(term.tau) > 0):
        raise ValueError(f"tau must be two positive slopes, such as (15, 2); got {term.tau!r}.")
    return term
