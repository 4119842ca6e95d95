"""Sets of closed intervals, one set for each row: arrays (rows, intervals, 2), padded with `EMPTY`."""

import numpy as np

EMPTY = -np.inf  # both ends of a slot that holds no interval


def is_filled(intervals: np.ndarray) -> np.ndarray:
    low, high = intervals[..., 0], intervals[..., 1]
    return (low <= high) & (high > -np.inf) & (low < np.inf)


def complement(intervals: np.ndarray) -> np.ndarray:
    """The floats in none of the intervals, as disjoint intervals in order. There is always one slot."""
    intervals = np.where(is_filled(intervals)[..., None], intervals, EMPTY)
    rows = np.arange(len(intervals))[:, None]
    intervals = intervals[rows, intervals[..., 0].argsort(axis=1)]
    between = np.full((len(intervals), intervals.shape[1] + 1, 2), (-np.inf, np.inf))
    between[:, 1:, 0] = _step(np.maximum.accumulate(intervals[..., 1], axis=1), np.inf)
    between[:, :-1, 1] = _step(intervals[..., 0], -np.inf)
    filled = is_filled(between)
    between[~filled] = EMPTY
    return between[rows, (~filled).argsort(axis=1, kind="stable")[:, : filled.sum(axis=1).max(initial=1)]]


def _step(ends: np.ndarray, towards: float) -> np.ndarray:
    return np.where(np.isinf(ends), ends, np.nextafter(ends, towards))


def contains(intervals: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether each of `values` (rows, any) lies in its row's set."""
    x = values[..., None]
    return np.logical_or.reduce((intervals[:, None, :, 0] <= x) & (x <= intervals[:, None, :, 1]), axis=2)


def nearest(intervals: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The closest point of its row's set to each of `values` (rows, any)."""
    clipped = values[..., None].clip(intervals[:, None, :, 0], intervals[:, None, :, 1])
    closest = np.abs(clipped - values[..., None]).argmin(axis=2)
    return np.take_along_axis(clipped, closest[..., None], axis=2)[..., 0]


def shrink(intervals: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Move each end inwards by its row's `margin`, or by a quarter of a short interval."""
    with np.errstate(invalid="ignore"):
        inset = np.fmin(margin[:, None], (intervals[..., 1] - intervals[..., 0]) / 4)
    return intervals + inset[..., None] * (1, -1)
