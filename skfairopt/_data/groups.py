"""Groups of rows, from sensitive columns of X or from `sensitive_features`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._core.description import Description
from .columns import Categories, as_numbers, level_key
from .groupings import Known, Proxy, as_specs, check_count, column_of, columns_of, read_grouping
from .selection import categories_of
from .table import Table
from .targets import check_length

FEWEST_NAMED = 10  # rows in a group whose name a saved model may hold
_ROUNDING = 0.02  # in a sum of probabilities


@dataclass
class Groups:
    """Row i is in the group `names[codes[i]]`, or in none if its code is -1.

    A name is a value, or a tuple when columns are crossed. Under a proxy, `chances` takes the place of
    `codes`. It has a column for each name, and then any columns for people who are not compared.
    """

    codes: np.ndarray
    names: list[Any]
    columns: list[Any]
    chances: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.names)

    def sizes(self, weights: np.ndarray) -> np.ndarray:
        if self.chances is not None:
            return weights @ self.chances[:, : len(self)]
        return np.bincount(self.codes + 1, weights, len(self) + 1)[1:]

    def nameable(self) -> list[Any]:
        """The names that are too common to identify a person."""
        sizes = self.sizes(np.ones(len(self.codes)))
        return [name for name, size in zip(self.names, sizes, strict=True) if size >= FEWEST_NAMED]

    def membership(self, weights: np.ndarray) -> np.ndarray:
        """The codes; or under a proxy, the signed weights whose mean is the least-squares estimate."""
        if self.chances is None:
            return self.codes
        gram = self.chances.T * weights @ self.chances
        if np.linalg.matrix_rank(gram, hermitian=True, rtol=1e-9) < len(gram):
            raise ValueError(f"The probabilities of the {self.columns} do not tell the groups apart.")
        return self.chances @ np.linalg.inv(gram)[:, : len(self)] * self.sizes(weights)

    def recorded(self, user: str) -> "Groups":
        if self.chances is not None or (self.codes < 0).any():
            raise ValueError(f"{user} needs every row's group, so it takes neither Proxy nor Known.")
        return self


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
        return self.features is not None and columns_of(spec)[0] in self.features.positions

    def columns_in_table(self, by: Any = None) -> list[Any]:
        """The columns of X that are sensitive, counting those that `by` names."""
        names = []
        for spec in [*self.specs, *as_specs(by)]:
            for column in columns_of(spec):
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
            self._cache[repr(specs)] = _cross([self._read(spec) for spec in specs])
        return self._cache[repr(specs)]

    def _read(self, spec: Any) -> Groups:
        source = self.features if self.features is not None and self._is_feature(spec) else self.table
        inner = spec.column if isinstance(spec, Known) else spec
        if isinstance(inner, Proxy):
            groups = _read_proxy(inner, source)
        else:
            column = read_grouping(inner, source.column(column_of(spec)))
            column = _without(column, spec.unknown) if isinstance(spec, Known) else column
            groups = Groups(column.codes, column.levels, [column_of(spec)])
        if (groups.codes < 0).any() and not isinstance(spec, Known):
            raise ValueError(
                f"The sensitive column {column_of(spec)!r} has {(groups.codes < 0).sum()} missing values. "
                f"Leave those rows out of the comparison with skfairopt.Known({spec!r}), or fill in a "
                "value such as 'unknown' to make them a group."
            )
        return groups


def _without(column: Categories, unknown: Any) -> Categories:
    dropped = {level_key(value) for value in categories_of(unknown)}
    kept = np.array([level_key(level) not in dropped for level in column.levels], dtype=bool)
    levels = [level for level, keep in zip(column.levels, kept, strict=True) if keep]
    return Categories(column.map(np.where(kept, kept.cumsum() - 1, -1), -1), levels)


def _read_proxy(proxy: Proxy, table: Table) -> Groups:
    chances = np.column_stack([as_numbers(table.column(name), name) for name in proxy.columns.values()])
    rest = 1 - chances.sum(axis=1)
    if (chances < 0).any() or (rest < -_ROUNDING).any():
        raise ValueError(f"In {proxy!r}, each row's probabilities must be shares that sum to at most 1.")
    chances = np.column_stack([chances, rest]) if (rest > _ROUNDING).any() else chances
    chances[np.isnan(rest)] = 0
    return Groups(np.where(np.isnan(rest), -1, 0), list(proxy.columns), [column_of(proxy)], chances)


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


def _cross(parts: list[Groups]) -> Groups:
    columns = [column for part in parts for column in part.columns]
    known = np.all([part.codes >= 0 for part in parts], axis=0)
    codes: np.ndarray = np.zeros(known.sum(), dtype=np.intp)
    names: list[tuple[Any, ...]] = [()]
    for part in parts:
        if part.chances is None:
            codes, present = pd.factorize(codes * len(part) + part.codes[known], sort=True)
            check_count(len(present), columns)
            names = [(*names[pair // len(part)], part.names[pair % len(part)]) for pair in present]
    groups = Groups(np.full(len(known), -1), names, columns)
    groups.codes[known] = codes
    proxies = [(at, part) for at, part in enumerate(parts) if part.chances is not None]
    if len(proxies) > 1:
        raise ValueError("Two proxies cannot be crossed. Bound each separately with `by=`.")
    for at, proxy in proxies:
        within = groups.codes[:, None, None] == np.arange(len(names))
        groups.chances = (within * np.asarray(proxy.chances)[:, :, None]).reshape(len(known), -1)
        groups.names = [(*others[:at], name, *others[at:]) for name in proxy.names for others in names]
    groups.names = [name if len(parts) > 1 else name[0] for name in groups.names]
    return groups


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
