"""A typical row, which is nobody's; and tables that mix its values with those of real rows."""

from typing import Any

import numpy as np
import pandas as pd

from .columns import as_categories
from .groups import FEWEST_NAMED
from .table import Table

_SAMPLE_ROWS = 5000


def typical_row(table: Table, names: list[Any]) -> dict[Any, Any]:
    """Rounded medians of numbers, and otherwise the commonest value, or None if even that is rare."""
    some = table.take(slice(None, None, max(1, len(table) // _SAMPLE_ROWS)))
    numeric = [name for name in names if some.is_numeric(name)]
    low, median, high = (
        pd.DataFrame(some.numbers(numeric), dtype=float).quantile([0.25, 0.5, 0.75]).to_numpy()
    )
    unit = 10 ** np.floor(np.log10(np.where(high > low, high - low, np.fmax(abs(median), 1e-30))) - 1)
    row: dict[Any, Any] = {
        name: float(f"{value:.12g}")
        for name, value in zip(numeric, np.round(median / unit) * unit, strict=True)
    }
    for name in names:
        values = None if name in row else some.column(name)
        if values is not None and values.dtype.kind in "mM":
            row[name] = _median_time(values)
        elif values is not None:
            column = as_categories(values, name)
            counts = np.bincount(column.codes + 1)[1:]
            row[name] = column.levels[counts.argmax()] if counts.max(initial=0) >= FEWEST_NAMED else None
    return {name: row[name] for name in names}


def _median_time(values: Any) -> str:
    if values.dtype.kind == "m":
        return str(pd.to_timedelta(pd.Series(values)).median().floor("s"))
    return str(pd.Timestamp(pd.Series(values).median()).normalize())


def mixed_with(table: Table, row: dict[Any, Any], own: dict[Any, np.ndarray]) -> Any:
    """Copies of the table, in each of which a column is its `own` where marked, and otherwise the row's."""
    n_copies, columns = len(next(iter(own.values()))), {}
    for name in table.names:
        values, positions = pd.Series(table.column(name)), np.tile(np.arange(len(table)), (n_copies, 1))
        if name in own:
            positions[~own[name]] = len(table)
            values = pd.concat([values, _like(row[name], values)], ignore_index=True)
        columns[name] = values.array.take(positions.ravel())
    frame = pd.DataFrame(columns, copy=False)
    return frame if table.named else frame.to_numpy()


def _like(value: Any, values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.CategoricalDtype) and value not in values.cat.categories:
        return pd.Series([value], dtype=object)
    return pd.Series([value], dtype=None if values.dtype.kind in "iub" else values.dtype)
