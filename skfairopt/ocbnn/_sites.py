"""Where each rule acts: made-up rows in its region, and the check that overlapping rules agree."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .._data.encoding import TableEncoder
from .._data.preprocessing import Preprocessing
from .._data.selection import select, where_columns
from .._data.table import Table
from ._constraints import OutputConstraint, Target, TargetProbability
from ._regions import InputSpace, by_value, columns_read, overlaps, stack
from ._rules import Rule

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
