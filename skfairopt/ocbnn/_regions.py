"""Made-up rows inside a `where=` region, in the user's own columns and units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.columns import as_numbers
from .._data.selection import interval_ends, select
from .._data.table import Table

_WIDE = 1000  # with more columns, those that a region leaves out keep the values of real rows
# Kinds of point, as the chances that a column leaves its real row's value, and that it then goes to an end.
_KINDS = np.array([(0.0, 0.0), (1.0, 0.0), (0.3, 0.5), (1.0, 0.5), (1.0, 1.0)])
_ENOUGH = 16


def is_tabular(table: Table) -> bool:
    return table.named or (table.data.ndim == 2 and len(table.names) <= _WIDE)


def with_columns(table: Table, columns: Mapping[Any, Any]) -> Table:
    """A copy in which some columns have other values."""
    if not columns:
        return table
    if table.named:
        return Table(pd.DataFrame({n: columns[n] if n in columns else table.column(n) for n in table.names}))
    block = np.array(list(columns.values()), dtype=float if table.is_plain(0) else object).T
    if table.is_sparse:
        kept = sparse.diags_array(np.isin(table.names, list(columns), invert=True).astype(float))
        placed = sparse.eye_array(len(table.names), format="csr")[list(columns)]
        return Table(sparse.csr_array(table.data @ kept + sparse.csr_array(block) @ placed))
    data = table.data.astype(block.dtype)
    data[:, list(columns)] = block
    return Table(data)


def by_value(table: Table, numeric: Sequence[Any]) -> Table:
    """The table with its numeric columns as floats, so that how they were kept changes no draw."""
    if not table.named:
        every = len(numeric) == len(table.names) and not table.is_plain(0)
        return Table(table.numbers(numeric)) if every else table
    return with_columns(table, {name: as_numbers(table.column(name), name) for name in numeric})


def stack(tables: Sequence[Table]) -> Table:
    parts = [table.data for table in tables]
    if tables[0].named:
        return Table(pd.concat(parts, ignore_index=True))
    return Table(sparse.vstack(parts) if tables[0].is_sparse else np.concatenate(parts), allow_nd=True)


class InputSpace:
    """The range of the training rows.

    With `on_grid`, columns keep to values that the data has, or to whole numbers, as far as the region
    allows: a transformer of the user's may accept no others.
    """

    def __init__(self, table: Table, rng: np.random.Generator, on_grid: bool) -> None:
        self.table, self.rng, self.on_grid = table, rng, on_grid
        self._levels: dict[Any, Any] = {}

    def draw(self, where: Any, n_typical: int, n_extreme: int) -> Table | None:
        """Points in the region, or None: first like real rows or uniform, then also on faces and corners."""
        if where is None or (not callable(where) and not any(map(callable, where.values()))):
            return self._inside(where, n_typical, n_extreme, reach=0)
        # A function can only be tried out. If it selects nothing near the data, look further away.
        for reach in (0, 1, 4, 20):
            found = self._inside(where, 20 * n_typical, n_extreme, reach)
            if found is not None and len(found) >= min(_ENOUGH, n_typical):
                break
        if found is None or len(found) <= n_typical + n_extreme:
            return found
        return found.take(np.r_[:n_typical, len(found) - n_extreme : len(found)])

    def _inside(self, where: Any, n_typical: int, n_extreme: int, reach: float) -> Table | None:
        kinds = np.r_[self.rng.random(n_typical) < 0.75, self.rng.integers(len(_KINDS), size=n_extreme)]
        rows = self.table.take(self.rng.integers(len(self.table), size=len(kinds)))
        leave, to_end = _KINDS[kinds].T
        conditions = where if isinstance(where, Mapping) else {}
        columns = {}
        for name in self.table.names if is_tabular(self.table) else conditions:
            place = self.rng.random(len(rows))
            place = np.where(self.rng.random(len(rows)) < to_end, place.round(), place)
            condition = conditions.get(name)
            if isinstance(condition, tuple):
                columns[name] = self._between(name, condition, place)
            elif name in conditions and not callable(condition):
                members = np.flatnonzero(select(self.table, {name: condition}))
                columns[name] = self.table.column(name).take(self.rng.choice(members, len(rows)))
            else:
                columns[name] = self._free(name, rows.column(name), place, leave, reach)
        points = with_columns(rows, columns)
        inside = np.flatnonzero(select(points, where))
        return points.take(inside) if len(inside) else None

    def _free(self, name: Any, real: Any, place: np.ndarray, leave: np.ndarray, reach: float) -> Any:
        """A column that the region leaves out."""
        if name not in self._levels:
            levels = pd.Series(self.table.column(name)).dropna().drop_duplicates()
            self._levels[name] = levels.sort_values() if self.table.is_plain(name) else levels
        levels, left = self._levels[name], self.rng.random(len(place)) < leave
        if levels.empty:
            return real
        if self.table.is_plain(name) and real.dtype.kind != "b" and (reach or not self.on_grid):
            low, high = float(levels.iloc[0]), float(levels.iloc[-1])
            values = low + (high - low) * (place * (1 + 2 * reach) - reach)
            return np.where(left, values if real.dtype.kind == "f" else values.round(), real).astype(
                real.dtype
            )
        values = levels.iloc[(place * len(levels)).astype(int).clip(max=len(levels) - 1)]
        return values.reset_index(drop=True).where(left, pd.Series(real)).array

    def _between(self, name: Any, condition: tuple[Any, ...], place: np.ndarray) -> Any:
        """A column held to an interval. An open end stops with the data, or just past the other end."""
        real = self.table.column(name)
        numbers = as_numbers(real, name)
        known = numbers[~np.isnan(numbers)]
        first, last = (known.min(), known.max()) if len(known) else (0.0, 0.0)
        low, high = interval_ends(condition, name)
        room = (last - first) / 10 or 1.0
        low = min(first, high - room) if np.isinf(low) else low
        high = max(last, low + room) if np.isinf(high) else high
        values = (low * (1 - place) + high * place).clip(low, high)
        if real.dtype.kind == "M":
            zone = pd.DatetimeIndex(real[:1]).tz
            return pd.to_datetime(values.round(), unit="s", utc=True).tz_convert(zone)
        if self.on_grid and real.dtype.kind in "iu" and np.ceil(low) <= high:
            return values.round().clip(np.ceil(low), np.floor(high)).astype(np.int64)
        return values


def columns_read(where: Any, points: Table | None, table: Table) -> list[Any] | None:
    """The columns in which a gap takes a row out of a function's region. None means any of them."""
    if not callable(where):
        return []
    if not is_tabular(table):
        return None
    if points is None:
        return table.names
    return [name for name in table.names if not _survives_gap(where, points, name)]


def _survives_gap(where: Any, points: Table, name: Any) -> bool:
    try:
        return bool(select(with_columns(points, {name: np.full(len(points), np.nan)}), where).all())
    except (TypeError, ValueError, AttributeError):  # such as a text method on the emptied column
        return False


def overlaps(points: Table, wheres: Sequence[Any], rng: np.random.Generator) -> Table:
    """Move each point into as many of the regions as chance and their overlap allow.

    The points should include each region's corners: an overlap of boxes has a corner made of theirs.
    """
    boxes = [where for where in wheres if isinstance(where, Mapping) and where]
    names = list(dict.fromkeys(name for box in boxes for name in box))
    donors, passes, possible = {}, {}, {}
    for name in names:
        tests = np.array([select(points, {name: box[name]} if name in box else None) for box in boxes])
        passes[name], donors[name] = np.unique(tests, axis=1, return_index=True)
        possible[name] = np.ones((len(points), len(donors[name])), dtype=bool)
    eagerness = rng.random(len(points))
    for position in rng.permutation(len(boxes)):
        narrowed = {name: possible[name] & passes[name][position] for name in boxes[position]}
        joins = np.all([values.any(axis=1) for values in narrowed.values()], axis=0)
        joins &= rng.random(len(points)) < eagerness
        for name, values in narrowed.items():
            possible[name][joins] = values[joins]
    choices = {
        name: (values * (1 + rng.random(values.shape))).argmax(axis=1) for name, values in possible.items()
    }
    return with_columns(
        points, {name: points.column(name).take(donors[name][choices[name]]) for name in names}
    )
