"""Checks on single options, each returning the value that it accepts."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from sklearn.utils import check_scalar


def positive(value: Any, name: str, below: float | None = None) -> float:
    # NaN passes every bound, but does not equal itself.
    if check_scalar(value, name, Real, min_val=0, max_val=below, include_boundaries="neither") != value:
        raise ValueError(f"{name} must be a positive number; got {value!r}.")
    return float(value)


def count(value: Any, name: str) -> int:
    return int(check_scalar(value, name, Integral, min_val=1))


def one_of(value: Any, name: str, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {list(allowed)}; got {value!r}.")
    return value
