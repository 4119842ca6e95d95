"""`where=`: the rows that a constraint applies to, in the user's column names and units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .columns import as_categories, as_number, as_numbers, level_key, spelling_key
from .table import Table


def where_columns(where: Any) -> list[Any]:
    """The columns that a selection names; a function of the whole table names none."""
    return list(where) if isinstance(where, Mapping) else []


def interval_ends(condition: tuple[Any, ...], column: Any) -> tuple[float, float]:
    """The closed interval `(low, high)` as numbers; None leaves an end open."""
    ends = [open_ if end is None else as_number(end) for end, open_ in zip(condition, (-np.inf, np.inf))]  # noqa: B905
    if len(condition) != 2 or ends[0] is None or ends[1] is None or not ends[0] <= ends[1]:
        raise ValueError(
            f"where[{column!r}] is {condition!r}, but a tuple means an interval (low, high) with "
            "low <= high. Give categories as a list."
        )
    return ends[0], ends[1]


def categories_of(condition: Any) -> list[Any]:
    return list(condition) if pd.api.types.is_list_like(condition) else [condition]


def select(table: Table, where: Any, *, missing: bool = False, strict: bool = False) -> np.ndarray:
    """Mark the rows that `where` selects.

    Parameters
    ----------
    where : None, dict or function
        A dict maps columns to a closed interval `(low, high)`, a category, a list of categories or a
        function of the column; a row must pass them all. A function takes X and returns a mask.
    missing : bool
        Whether a row with a gap in a named column passes that column's test.
    strict : bool
        Refuse a category that no row has, which at `fit` is a misspelling.
    """
    if callable(where):
        return _as_mask(where(table.for_user()), len(table), missing)
    if where is not None and not isinstance(where, Mapping):
        raise TypeError(
            "where must be a dict such as {'age': (18, 65), 'job': ['clerk']} or a function of X: "
            f"constraints name columns, not rows. Got a {type(where).__name__}."
        )
    chosen = np.ones(len(table), dtype=bool)
    for column, condition in (where or {}).items():
        chosen &= _passes(table.column(column), column, condition, missing, strict)
    return chosen


def membership(table: Table, where: Any, *, strict: bool = False) -> np.ndarray:
    """Like `select`, but a function may also give shares from 0 to 1."""
    if not callable(where):
        return select(table, where, strict=strict)
    result = np.asarray(where(table.for_user()))
    if result.dtype.kind == "f":
        return _checked(result, len(table), "A `where` function", chances=True)
    return _as_mask(result, len(table), False)


def row_values(table: Table, source: Any, what: str, *, chances: bool = False) -> np.ndarray:
    """A number of zero or more for each row, from a column or a function of X."""
    if not callable(source) and np.ndim(source):
        raise TypeError(f"{what}= holds no rows. Put the values in a column of X, and name it.")
    if callable(source):
        return _checked(np.asarray(source(table.for_user()), dtype=float), len(table), f"{what}=", chances)
    return _checked(as_numbers(table.column(source), source), len(table), f"{what}={source!r}", chances)


def _checked(values: np.ndarray, n_rows: int, what: str, chances: bool) -> np.ndarray:
    if values.shape != (n_rows,):
        raise ValueError(f"{what} must give one number per row; got shape {values.shape}.")
    wrong = ~((values >= 0) & (values <= (1 if chances else np.finfo(float).max)))
    if wrong.any():
        allowed = "numbers from 0 to 1" if chances else "finite numbers of zero or more"
        raise ValueError(
            f"{what} must give {allowed}, but {wrong.sum()} rows do not, such as {values[wrong][0]}."
        )
    return values.astype(float, copy=False)


def _passes(values: Any, column: Any, condition: Any, missing: bool, strict: bool) -> np.ndarray:
    if callable(condition):
        return np.where(
            pd.isna(values), missing, _as_mask(condition(pd.Series(values)), len(values), missing)
        )
    if isinstance(condition, tuple):
        low, high = interval_ends(condition, column)
        numbers = as_numbers(values, column)
        if values.dtype == np.float32:  # 0.1 must still equal the 0.1 that was stored
            low, high = float(np.float32(low)), float(np.float32(high))
        return np.where(np.isnan(numbers), missing, (low <= numbers) & (numbers <= high))
    categories = as_categories(values, column)
    keys = [level_key(level) for level in categories.levels]
    wanted = {level_key(category): category for category in categories_of(condition)}
    unknown = [category for key, category in wanted.items() if key not in keys]
    if strict and unknown:
        raise ValueError(
            f"No rows have {column!r} equal to {unknown[0]!r}; its values include {categories.levels[:20]}. "
            "A list names categories; an interval is a tuple (low, high)."
        )
    spellings = {spelling_key(key): category for key, category in wanted.items()}
    for key, level in zip(keys, categories.levels, strict=True):
        if key not in wanted and spelling_key(key) in spellings:
            raise ValueError(
                f"Column {column!r} has {level!r} and `where` has {spellings[spelling_key(key)]!r}, which is "
                "ambiguous: they differ only in case or spacing. Spell them alike, or list both."
            )
    return categories.map([key in wanted for key in keys], missing)


def _as_mask(result: Any, n_rows: int, missing: bool) -> np.ndarray:
    mask = np.asarray(result)
    if mask.dtype == object:
        mask = np.where(pd.isna(mask), missing, mask).astype(bool)
    if mask.shape != (n_rows,) or mask.dtype != bool:
        raise ValueError(f"A `where` function must return one boolean per row; got {mask.dtype}{mask.shape}.")
    return mask
