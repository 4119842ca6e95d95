"""How users say what the groups are: a column as it is, cut into bands, pooled, or known only in part."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .._core.description import Description
from .._core.storage import public
from .columns import Categories, as_categories, as_numbers, check_spelling, level_key
from .selection import categories_of

MAX_GROUPS = 1000
_MAX_NUMERIC_LEVELS = 30


@public("skfairopt")
class Bands(Description):
    """Groups from a numeric column, cut at `edges`. A value on an edge belongs to the band above it.

    Parameters
    ----------
    column : str or int
    edges : list of float
        Increasing. `Bands("age", [25, 60])` gives the groups "age < 25", "25 <= age < 60" and "age >= 60".
    """

    def __init__(self, column: Any, edges: Sequence[float]) -> None:
        self.column = column
        self.edges = edges

    def _read(self, values: Any) -> Categories:
        edges = np.atleast_1d(np.asarray(self.edges, dtype=float))
        if edges.ndim != 1 or not len(edges) or not (np.diff(edges) > 0).all() or np.isnan(edges).any():
            raise ValueError(f"{self!r} needs one or more increasing edges.")
        numbers = as_numbers(values, self.column)
        if np.isinf(numbers).any():
            raise ValueError(f"Column {self.column!r} has infinite values. Correct or drop those rows.")
        names = [
            f"{self.column} < {edges[0]:.12g}",
            *(f"{low:.12g} <= {self.column} < {high:.12g}" for low, high in pairwise(edges)),
            f"{self.column} >= {edges[-1]:.12g}",
        ]
        cuts = edges.astype(np.float32) if values.dtype == np.float32 else edges
        return Categories(np.where(np.isnan(numbers), -1, np.digitize(numbers, cuts)), names)


@public("skfairopt")
class Pool(Description):
    """Groups from a column, with some of its values merged into one group.

    Parameters
    ----------
    column : str or int
    values : list
        The values to merge.
    into : str, default="Other"
        The merged group's name. If the column has that value, the merged rows join it.
    """

    def __init__(self, column: Any, values: Sequence[Any], into: Any = "Other") -> None:
        self.column = column
        self.values = values
        self.into = into

    def _read(self, values: Any) -> Categories:
        column = as_categories(values, self.column)
        merged = {level_key(value) for value in [*categories_of(self.values), self.into]}
        names = [self.into if level_key(level) in merged else level for level in column.levels]
        positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
        pooled = Categories(column.map([positions[name] for name in names], -1), list(positions))
        return _as_groups(pooled, self.column, values.dtype)


@public("skfairopt")
class Proxy(Description):
    """Groups that are not recorded, from columns with each row's probability of belonging to them.

    A group's rate is estimated by least squares on the probabilities. That is unbiased if they are
    calibrated, and if, within a group, they say nothing more about a row's label and decision.

    Parameters
    ----------
    columns : dict
        From each group's name to its column. If a row's probabilities sum to less than 1, the rest
        belongs to other people, who are not compared.
    """

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.columns = columns


@public("skfairopt")
class Known(Description):
    """Leave rows of unknown group out of the comparison. The model still learns from them.

    Parameters
    ----------
    column : str, int, Bands, Pool or Proxy
        A row is left out where this is missing.
    unknown : list, optional
        Other values that mean the same, such as "declined to say".
    """

    def __init__(self, column: Any, unknown: Sequence[Any] = ()) -> None:
        self.column = column
        self.unknown = unknown


def as_specs(columns: Any) -> list[Any]:
    """`sensitive_columns` or `by` as a list of names, positions, `Bands` and `Pool`s."""
    if columns is None:
        return []
    if isinstance(columns, dict):
        return [name if edges is None else Bands(name, edges) for name, edges in columns.items()]
    if isinstance(columns, pd.Series | pd.DataFrame):
        raise TypeError(
            "Name the sensitive columns, or pass their values as `fit(..., sensitive_features=)`."
        )
    return list(columns) if isinstance(columns, list | tuple | np.ndarray | pd.Index) else [columns]


def column_of(spec: Any) -> Any:
    """The column that a grouping reads; for a proxy, a name for its columns together."""
    if isinstance(spec, Proxy):
        return f"proxy for {', '.join(map(str, spec.columns))}"
    return column_of(spec.column) if isinstance(spec, Bands | Pool | Known) else spec


def columns_of(spec: Any) -> list[Any]:
    inner = spec.column if isinstance(spec, Known) else spec
    return list(inner.columns.values()) if isinstance(inner, Proxy) else [column_of(inner)]


def read_grouping(spec: Any, values: Any) -> Categories:
    if isinstance(spec, Bands | Pool):
        return spec._read(values)
    return _as_groups(as_categories(values, spec), spec, values.dtype)


def _as_groups(column: Categories, name: Any, dtype: Any) -> Categories:
    """Refuse values that make no sensible groups, and sort the rest."""
    levels = column.levels
    numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").to_numpy(dtype=float)
    numeric = not np.isnan(numbers).any()
    if numeric and np.isinf(numbers).any():
        raise ValueError(f"The sensitive column {name!r} has infinite values. Correct or drop those rows.")
    declared = isinstance(dtype, pd.CategoricalDtype)
    many = len(levels) > (10 if (numbers % 1 > 0).any() else _MAX_NUMERIC_LEVELS)
    # Codes count up from 0 or 1 without a gap; ages and incomes do not.
    codes = numeric and many and numbers.min() in (0, 1) and (np.diff(np.sort(numbers)) == 1).all()
    if numeric and many and not declared and not (codes and len(column.codes) >= 10 * len(levels)):
        raise ValueError(
            f"The sensitive column {name!r} looks continuous: it has {len(levels)} different numbers. Bin it "
            f"at band edges of your choice, as in skfairopt.Bands({name!r}, [{np.median(numbers):g}]), or "
            "give it pandas' 'category' type if the numbers are codes."
        )
    check_count(len(levels), [name])
    check_spelling(levels, f"The sensitive column {name!r}")
    if all(isinstance(level, pd.Interval) for level in levels):
        numbers, numeric = np.array([level.left for level in levels]), True
    order = np.argsort(numbers if numeric else [str(level) for level in levels])
    return Categories(column.map(np.argsort(order), -1), [levels[position] for position in order])


def check_count(count: int, columns: list[Any]) -> None:
    if count > MAX_GROUPS:
        raise ValueError(
            f"{columns} make {count} groups; the limit is {MAX_GROUPS}. Merge values with Pool or Bands, or "
            "bound each column separately with `by=`."
        )
