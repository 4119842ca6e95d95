"""One line of a report: a figure that an auditor measures, and its bound."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from .counts import gap, share
from .forms import Form, Measured, Ranking

# Sums of weights round differently in different orders.
TOLERANCE = 1e-12
_STAIRS = 16


@dataclass
class Check:
    """`form <= bound` or `form >= bound`, for a single form.

    `owner` is the position of the user's constraint, and `groups` names each form's rows. `compares` says
    that the check sets rows against other rows, as a parity does. `margin` tightens it.
    """

    label: str
    owner: int
    forms: list[Form]
    relation: str
    bound: float
    groups: list[str] = field(default_factory=list)
    compares: bool = False
    margin: float = 0.0

    @property
    def sign(self) -> int:
        return 1 if self.relation == "<=" else -1

    @property
    def on_decisions(self) -> bool:
        return not any(form.find(Ranking) for form in self.forms)

    def value(self, measured: Measured) -> np.ndarray:
        return self.forms[0].value(measured)

    def excess(self, measured: Measured) -> np.ndarray:
        """Positive by as much as the check is missed, in units of a rate; NaN if it is undefined."""
        return self.sign * (self.value(measured) - self.bound) + self.margin

    def shortfall(self, measured: Measured) -> np.ndarray:
        """Like `excess`, but falling whenever any part of the check improves."""
        return self.excess(measured)

    def is_met(self, measured: Measured) -> bool:
        return bool(self.excess(measured) <= TOLERANCE)

    def interval(self, measured: Measured, tail: float) -> tuple[float, float]:
        return self.forms[0].interval(measured, tail)

    def worst_excess(self, measured: Measured, risk: float) -> float:
        """If the population misses the check, this is at most zero with a chance of at most `risk`."""
        return self.sign * (self.interval(measured, risk)[self.sign > 0] - self.bound)

    def room(self, measured: Measured) -> float:
        """The largest margin that any classifier could keep."""
        return np.inf


class Spread(Check):
    """The largest group value minus the smallest (`<=`), or the smallest over the largest (`>=`).

    Either way it says `slope * a - b <= allowance` for every two groups' values a and b.
    """

    @property
    def slope(self) -> float:
        return 1.0 if self.sign > 0 else self.bound

    @property
    def allowance(self) -> float:
        return self.bound if self.sign > 0 else 0.0

    def _values(self, measured: Measured) -> np.ndarray:
        values = np.array([form.value(measured) for form in self.forms])
        return values if len(values) > 1 else np.full((1, *measured.rates.shape[:-1]), np.nan)

    def value(self, measured: Measured) -> np.ndarray:
        values = self._values(measured)
        return gap(values) if self.sign > 0 else share(values.min(axis=0), values.max(axis=0))

    def excess(self, measured: Measured) -> np.ndarray:
        values = self._values(measured)
        largest = values.max(axis=0)
        excess = self.slope * largest - values.min(axis=0) - self.allowance + self.margin
        return excess if self.sign > 0 else np.where(largest > TOLERANCE, excess, np.nan)

    def shortfall(self, measured: Measured) -> np.ndarray:
        """The groups' total distance from the best window of the allowed width."""
        values, half = self._values(measured), (self.allowance - self.margin) / 2
        floors, ceilings = self.slope * values - half, values + half
        level = np.median(np.concatenate([floors, ceilings]), axis=0)
        outside = (np.maximum(0, floors - level) + np.maximum(0, level - ceilings)).sum(axis=0)
        return np.maximum(outside, self.excess(measured))

    def interval(self, measured: Measured, tail: float) -> tuple[float, float]:
        if len(self.forms) < 2:
            return np.nan, np.nan
        limits = np.array([form.interval(measured, tail / len(self.forms)) for form in self.forms])
        a, b = np.nonzero(~np.eye(len(limits), dtype=bool))
        highs, lows = limits[a, 1], limits[b, 0]
        if self.sign > 0:
            return max(0.0, (lows - highs).max()), (highs - lows).max()
        return share(lows, highs).min(), np.fmin(1.0, np.fmin.reduce(share(highs, lows)))

    def worst_excess(self, measured: Measured, risk: float) -> float:
        # Passing wrongly needs one fixed pair of groups to pass. Their rows are independent, so by Fisher's
        # method their two tails multiply to at most `product` with that risk. A staircase of limits covers
        # every way to share it out.
        product = np.exp(-special.chdtri(4, risk) / 2)
        tails = np.minimum(0.5, product ** np.linspace(1, 0, _STAIRS, endpoint=False))
        limits = np.array([[form.interval(measured, tail) for form in self.forms] for tail in tails])
        others = ~np.eye(len(self.forms), dtype=bool)
        stairs = zip(limits[:, :, 1], limits[::-1, :, 0], strict=True)
        excesses = [(self.slope * highs[:, None] - lows)[others].max() for highs, lows in stairs]
        return np.max(excesses) - self.allowance

    def room(self, measured: Measured) -> float:
        return self.allowance + (1 - self.slope) * float(self._values(measured).mean())
