"""One column of raw data, read as numbers or as categories whatever type it was kept in."""

import datetime
import numbers
import re
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

_MISSING_NUMBERS = frozenset({"?", "-", ".", "na", "n/a", "#n/a", "nan", "<na>", "none", "null", "nat"})
_BOOLEANS = {"true": 1.0, "false": 0.0}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?$")
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]? ?\d[\d,.' ]*[%$€£)]?$|\d+/\d+/\d+$")
_WHOLE_NUMBER = re.compile(r"-?\d+\.0$")
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, pd.Period)
_SCALARS = (str, bytes, numbers.Real, Decimal, np.bool_, *_TIMES, pd.Interval, UUID, Enum)
# Text with more levels than this, nearly all of them numbers, is a damaged numeric column.
_FEW_LEVELS = 12


@dataclass
class Categories:
    """Row i has the value `levels[codes[i]]`, or none if its code is -1."""

    codes: np.ndarray
    levels: list[Any]

    def map(self, per_level: Any, missing: Any) -> np.ndarray:
        """Spread one value per level over the rows."""
        return np.array([*per_level, missing])[self.codes]


def level_key(value: Any) -> str:
    """A name under which 1, 1.0, "1" and "1.0", or True and "true", are the same category."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, numbers.Real | Decimal) and float(value).is_integer():
        return str(int(value))  # type: ignore[arg-type]
    text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
    if _WHOLE_NUMBER.match(text):
        return text.removesuffix(".0")
    return str(int(_BOOLEANS[text.lower()])) if text.lower() in _BOOLEANS else text


def spelling_key(value: Any) -> str:
    """A name that also ignores case and spacing."""
    return "".join(level_key(value).split()).casefold()


def as_categories(values: Any, name: Any) -> Categories:
    """The distinct values in order of appearance. Blank text counts as missing."""
    try:
        codes, uniques = pd.factorize(values)
        levels = uniques.tolist()
    except (TypeError, NotImplementedError):
        levels = [value for value in values if not isinstance(value, _SCALARS) and value is not None]
    for level in levels:
        if not isinstance(level, _SCALARS):
            raise TypeError(
                f"Column {name!r} holds a {type(level).__name__}; each argument must be a string, a date "
                "or a number. Unpack that column or drop it."
            )
    filled = np.array([not isinstance(level, str) or bool(level.strip()) for level in levels], dtype=bool)
    if not filled.all():
        codes = np.append(np.where(filled, filled.cumsum() - 1, -1), -1)[codes]
        levels = [level for level, keep in zip(levels, filled, strict=True) if keep]
    return Categories(codes, levels)


def as_number(value: Any) -> float | None:
    """The value as a number, dates and durations in seconds; NaN if it marks a gap; None if it is text."""
    if isinstance(value, str):
        text = value.strip().lower()
        if text in _MISSING_NUMBERS:
            return np.nan
        if text in _BOOLEANS:
            return _BOOLEANS[text]
        try:
            # Python reads "18_25" as 1825, but in a table it is a label.
            return (
                pd.Timestamp(value).timestamp() if _ISO_DATE.match(value) else float(text.replace("_", "x"))
            )
        except ValueError:
            return None
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value).timestamp()
    if isinstance(value, pd.Period):
        return value.start_time.timestamp()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, numbers.Real | Decimal | np.bool_) else None


def _typed_numbers(values: Any) -> np.ndarray | None:
    """The column as floats if its type says that it is numeric."""
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported.")
    if kind in "biuf":
        if isinstance(values, np.ndarray):
            return values.astype(np.float64, copy=False)
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    if kind in "mM":
        times = pd.to_timedelta(values) if kind == "m" else pd.to_datetime(values, utc=True)
        origin = pd.Timedelta(0) if kind == "m" else pd.Timestamp(0, tz="UTC")
        return np.asarray((times - origin) / pd.Timedelta(seconds=1), dtype=np.float64)
    return None


def as_numbers(values: Any, name: Any) -> np.ndarray:
    """The column as float64 with NaN for gaps, or an error that shows the first value that is no number."""
    typed = _typed_numbers(values)
    if typed is not None:
        return typed
    column = as_categories(values, name)
    parsed = [as_number(level) for level in column.levels]
    if None in parsed:
        raise ValueError(
            f"Column {name!r} must hold numbers, but has {column.levels[parsed.index(None)]!r}. "
            "Correct that value or leave it empty."
        )
    return column.map(parsed, np.nan)


def read_column(values: Any, name: Any) -> np.ndarray | Categories:
    """Decide what a column is: numbers (also if kept as text, dates or booleans) or categories."""
    typed = _typed_numbers(values)
    if typed is not None:
        return typed
    column = as_categories(values, name)
    probe = column.levels[:200]
    if isinstance(values.dtype, pd.CategoricalDtype):
        # Whole numbers and text are codes by declaration. Many fractions or dates are measurements.
        measured = len(probe) > _FEW_LEVELS and values.dtype.categories.dtype.kind in "fmM"
        if not measured or all(isinstance(level, float) and level.is_integer() for level in probe):
            return column
    parsed = [as_number(level) for level in probe]
    text = [level for level, number in zip(probe, parsed, strict=True) if number is None]
    if not text and not np.isnan(np.array(parsed, dtype=float)).all():
        return as_numbers(values, name)
    words = [level for level in text if not _FORMATTED_NUMBER.match(str(level).strip())]
    if text and len(probe) > _FEW_LEVELS and len(words) <= 0.1 * len(probe):
        raise ValueError(
            f"Column {name!r} looks like numbers or dates kept as text, but {text[0]!r} cannot be read "
            "without guessing. Convert it (pandas.to_numeric, pandas.to_datetime), or give it pandas' "
            "'category' type if its values are codes."
        )
    return column


def check_spelling(levels: list[Any], what: str) -> None:
    """Refuse values that differ only in case, spacing or type: they may or may not be the same."""
    seen: dict[str, Any] = {}
    for level in levels:
        twin = seen.setdefault(spelling_key(level), level)
        if twin is not level:
            raise ValueError(
                f"{what} has both {twin!r} and {level!r}, which is ambiguous: they differ only in case, "
                "spacing or type. Spell them alike if they are the same, or rename one."
            )
