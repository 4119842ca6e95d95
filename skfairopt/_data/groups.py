"""Groups of rows, from sensitive columns of X or from `sensitive_features`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .._core.description import Description
from .._core.storage import public
from .columns import Categories, as_categories, as_numbers, check_spelling, level_key
from .selection import categories_of
from .table import Table
from .targets import check_length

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


@dataclass
class Groups:
    """Row i is in the group `names[codes[i]]`. A name is a value, or a tuple when columns are crossed."""

    codes: np.ndarray
    names: list[Any]
    columns: list[Any]

    def __len__(self) -> int:
        return len(self.names)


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
    return spec.column if isinstance(spec, Bands | Pool) else spec


class Sensitive:
    """The sensitive attributes of some rows, read on demand.

    Parameters
    ----------
    table : Table
    columns : the estimator's `sensitive_columns`
    features : the caller's `sensitive_features`
    y : the labels as given, whose pandas index is compared with that of `features`
    """

    def __init__(self, table: Table, columns: Any = None, features: Any = None, y: Any = None) -> None:
        self.table = table
        self.specs = as_specs(columns)
        self.features = None if features is None else _feature_table(features, table, y)
        if self.features is not None and not self.specs:
            self.specs = list(self.features.names)
        elif self.features is not None and not any(self._is_feature(spec) for spec in self.specs):
            raise ValueError(
                f"Both sensitive_columns={columns!r} and sensitive_features were given. Use one of them."
            )
        self._cache: dict[str, Groups] = {}

    def _is_feature(self, spec: Any) -> bool:
        return self.features is not None and column_of(spec) in self.features.positions

    def columns_in_table(self, by: Any = None) -> list[Any]:
        """The columns of X that are sensitive, counting those that `by` names."""
        names = []
        for spec in [*self.specs, *as_specs(by)]:
            column = column_of(spec)
            if not self._is_feature(spec):
                names.append(self.table.resolve(column))
            elif isinstance(column, str) and column in self.table.positions:
                names.append(column)
        return list(dict.fromkeys(names))

    def groups(self, by: Any = None) -> Groups:
        """The crossed groups of the columns in `by`, or of all the sensitive columns, in sorted order."""
        declared = {column_of(spec): spec for spec in self.specs}
        specs = [s if isinstance(s, Description) else declared.get(s, s) for s in as_specs(by)] or self.specs
        if not specs:
            raise ValueError(
                "Groups are needed, but none were given. Set `sensitive_columns=` to columns of X, or pass "
                "`sensitive_features=`. A search gives those to its scorers only under metadata routing."
            )
        if repr(specs) not in self._cache:
            self._cache[repr(specs)] = _cross([self._read(s) for s in specs], [column_of(s) for s in specs])
        return self._cache[repr(specs)]

    def _read(self, spec: Any) -> Categories:
        name = column_of(spec)
        source = self.features if self.features is not None and self._is_feature(spec) else self.table
        values = source.column(name)
        column = spec._read(values) if isinstance(spec, Bands | Pool) else _read_sensitive(values, name)
        if (column.codes < 0).any():
            raise ValueError(
                f"The sensitive column {name!r} has {(column.codes < 0).sum()} missing values. Drop those "
                "rows, or fill in a value such as 'unknown' to make them a group."
            )
        return column


def _feature_table(features: Any, table: Table, y: Any) -> Table:
    check_length(features, len(table), "sensitive_features")
    if isinstance(features, pd.Series | pd.DataFrame):
        for name, other in (("X", table.data), ("y", y)):
            if isinstance(other, pd.Series | pd.DataFrame) and not features.index.equals(other.index):
                raise ValueError(
                    f"The pandas index of sensitive_features differs from that of {name}, so their rows may "
                    "not correspond. Align them with .loc, or pass .to_numpy() to pair them by position."
                )
    if not hasattr(features, "columns"):
        name = getattr(features, "name", None) or "sensitive_features"
        values = features if isinstance(features, pd.Series) else np.asarray(features, dtype=object)
        features = pd.DataFrame({name: values}) if values.ndim == 1 else pd.DataFrame(values)
    return Table(features)


def _read_sensitive(values: Any, name: Any) -> Categories:
    return _as_groups(as_categories(values, name), name, values.dtype)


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
    _check_count(len(levels), [name])
    check_spelling(levels, f"The sensitive column {name!r}")
    if all(isinstance(level, pd.Interval) for level in levels):
        numbers, numeric = np.array([level.left for level in levels]), True
    order = np.argsort(numbers if numeric else [str(level) for level in levels])
    return Categories(column.map(np.argsort(order), -1), [levels[position] for position in order])


def _check_count(count: int, columns: list[Any]) -> None:
    if count > MAX_GROUPS:
        raise ValueError(
            f"{columns} make {count} groups; the limit is {MAX_GROUPS}. Merge values with Pool or Bands, or "
            "bound each column separately with `by=`."
        )


def _cross(columns: list[Categories], column_names: list[Any]) -> Groups:
    codes: np.ndarray = np.zeros(len(columns[0].codes), dtype=np.intp)
    names: list[tuple[Any, ...]] = [()]
    for column in columns:
        size = len(column.levels)
        codes, present = pd.factorize(codes * size + column.codes, sort=True)
        _check_count(len(present), column_names)
        names = [(*names[pair // size], column.levels[pair % size]) for pair in present]
    return Groups(codes, [name if len(columns) > 1 else name[0] for name in names], column_names)


def hidden_columns(table: Table, sensitive: list[Any], use_sensitive: Any) -> list[Any]:
    """The sensitive columns of X that `use_sensitive` keeps from the model."""
    if not isinstance(use_sensitive, bool | np.bool_):
        used = [table.resolve(column) for column in as_specs(use_sensitive)]
        return [name for name in sensitive if name not in used]
    if use_sensitive and not sensitive:
        raise ValueError(
            "use_sensitive=True needs the groups as columns of X, named in `sensitive_columns`, because "
            "`predict` takes only X."
        )
    return [] if use_sensitive else sensitive
