"""One line of a report: a figure that an auditor measures, and its limit."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from .counts import ARM, TAIL, gap, share
from .formulas import Formula, Measured, Ranking

if TYPE_CHECKING:
    from .intervals import Estimates

# Sums of weights round differently in different orders.
TOLERANCE = 1e-12
_ROUNDING = 1e-9  # exactly on a limit, another program's rounding could find it broken
_MOST_PAIRED = 4  # groups
_MOST_ROOM = 0.75  # of a parity's width


@dataclass
class Bound:
    """`formula <= limit` or `formula >= limit`, for a single formula.

    `owner` is the position of the user's constraint, and `groups` names each formula's rows.
    """

    label: str
    owner: int
    formulas: list[Formula]
    relation: str
    limit: float
    groups: list[str] = field(default_factory=list)

    @property
    def sign(self) -> int:
        return 1 if self.relation == "<=" else -1

    @property
    def on_decisions(self) -> bool:
        return not any(formula.find(Ranking) for formula in self.formulas)

    def value(self, measured: Measured) -> np.ndarray:
        return self.formulas[0].value(measured)

    def excess(self, measured: Measured) -> np.ndarray:
        """Positive by as much as the limit is missed; NaN if the figure is undefined."""
        return self.sign * (self.value(measured) - self.limit)

    def is_met(self, measured: Measured) -> bool:
        return bool(self.excess(measured) <= TOLERANCE)

    def shortfall(self, measured: Measured) -> np.ndarray:
        """The sum of the squared misses of the bound's parts."""
        return np.maximum(0, self.excess(measured)) ** 2

    def interval(self, estimates: "Estimates", tail: float) -> tuple[float, float]:
        return estimates.interval(self.formulas[0], tail)

    def tightened(self, measured: Measured, estimates: "Estimates | None", margin: float) -> list["Bound"]:
        """Bounds that leave `margin` standard errors of room, as the 95% interval measures them."""
        arm = 0.0 if estimates is None else estimates.arms(self.formulas[0], TAIL)[int(self.sign > 0)]
        return [replace(self, limit=self.limit - self.sign * float(_room(arm, margin)))]


def _room(arms: Any, margin: float) -> np.ndarray:
    return margin / ARM * np.nan_to_num(arms) + _ROUNDING


@dataclass
class Spread(Bound):
    """The largest group value minus the smallest (`<=`), or the smallest over the largest (`>=`).

    Either way it says `slope * a - b <= allowance` for every two groups' values a and b. A fit may let
    each group stray by a `leeway` beyond that, or hold it in by a negative one.
    """

    leeway: Any = 0.0

    @property
    def slope(self) -> float:
        return 1.0 if self.sign > 0 else self.limit

    @property
    def allowance(self) -> float:
        return self.limit if self.sign > 0 else 0.0

    def _values(self, measured: Measured) -> np.ndarray:
        values = np.array([formula.value(measured) for formula in self.formulas])
        return values if len(values) > 1 else np.full((1, *measured.rates.shape[:-1]), np.nan)

    def value(self, measured: Measured) -> np.ndarray:
        values = self._values(measured)
        if self.sign > 0:
            return gap(values)
        largest = values.max(axis=0)
        return share(values.min(axis=0), np.where(largest > TOLERANCE, largest, 0))

    def shortfall(self, measured: Measured) -> np.ndarray:
        """The groups' squared distances from the nearest window of the allowed width."""
        values, halves = self._values(measured).T, self.allowance / 2 + self.leeway
        floors, ceilings = self.slope * values - halves, values + halves
        level = (floors.max(axis=-1, keepdims=True) + ceilings.min(axis=-1, keepdims=True)) / 2
        for _ in range(5):  # Newton's method
            outside = np.concatenate([(floors - level).clip(min=0), (ceilings - level).clip(max=0)], axis=-1)
            level = (
                level + (outside.sum(axis=-1) / np.maximum(1, np.count_nonzero(outside, axis=-1)))[..., None]
            )
        return np.square(outside).sum(axis=-1)

    def _pairs(self, estimates: "Estimates", tail: float) -> tuple[np.ndarray, ...]:
        """For every two groups: a and its arm above, b and its arm below, and their correlation."""
        values = self._values(estimates.measured)
        below, above = np.array([estimates.arms(formula, tail) for formula in self.formulas]).T
        a, b = _others(len(values))
        correlation = estimates.correlation([estimates.shares(formula) for formula in self.formulas])
        return values[a], above[a], values[b], below[b], correlation[a, b]

    def interval(self, estimates: "Estimates", tail: float) -> tuple[float, float]:
        """The figure is within a limit only if the one worst pair is, but any pair may seem to break one."""
        n_pairs = len(self.formulas) * (len(self.formulas) - 1) / 2
        if not n_pairs:
            return np.nan, np.nan
        worst, any_pair = self._pairs(estimates, tail), self._pairs(estimates, tail / n_pairs)
        if self.sign > 0:
            return float(np.maximum(0, -_most_difference(*any_pair).min())), float(
                _most_difference(*worst).max()
            )
        return float(_least_ratio(*worst).min()), float(1 / np.maximum(1, _least_ratio(*any_pair).max()))

    def for_training(self, estimates: "Estimates", margin: float) -> "Spread":
        """Narrowed by about the margin, but with leeway for a group whose own noise would not fit.

        `estimates` are those of a classifier that treats the groups alike.
        """
        arm = abs(self.interval(estimates, TAIL)[int(self.sign > 0)] - self.value(estimates.measured))
        width = self.limit if self.sign > 0 else 1 - self.limit
        aim = replace(self, limit=self.limit - self.sign * min(float(_room(arm, margin)), _MOST_ROOM * width))
        noise = np.array([estimates.arms(one, 0.5 / len(self.formulas)).mean() for one in self.formulas])
        window = aim.allowance + (1 - aim.slope) * self._values(estimates.measured).mean()
        return replace(aim, leeway=np.nan_to_num(noise - window / 2).clip(min=0))

    def tightened(self, measured: Measured, estimates: "Estimates | None", margin: float) -> list[Bound]:
        """A bound for every two groups; or for many groups, a parity in which each keeps its own room."""
        n_groups = len(self.formulas)
        if margin < 0:  # a tolerance, which the luckless pair among many needs more of
            margin = special.ndtri(special.ndtr(margin) / special.comb(n_groups, 2))
        window = self.allowance + (1 - self.slope) * np.nan_to_num(self._values(measured)).mean()
        most = _MOST_ROOM * window + _ROUNDING
        if n_groups > _MOST_PAIRED:
            own = (
                0
                if estimates is None
                else np.mean([estimates.arms(one, TAIL) for one in self.formulas], axis=1)
            )
            return [replace(self, leeway=-np.minimum(_room(own * np.sqrt(2), margin), most) / 2)]
        arms = np.zeros(n_groups * (n_groups - 1))
        if estimates is not None:
            _, above, _, below, correlation = self._pairs(estimates, TAIL)
            arms = _most_difference(0, self.slope * above, 0, below, correlation)
        return [
            Bound(
                self.label,
                self.owner,
                [self.slope * self.formulas[a] - self.formulas[b]],
                "<=",
                self.allowance - room,
            )
            for a, b, room in zip(*_others(n_groups), np.minimum(_room(arms, margin), most), strict=True)
        ]


def _others(n_groups: int) -> tuple[np.ndarray, ...]:
    return np.nonzero(~np.eye(n_groups, dtype=bool))


def _most_difference(a: Any, above: Any, b: Any, below: Any, correlation: np.ndarray) -> np.ndarray:
    """The upper limit of a - b."""
    return a - b + np.sqrt((above**2 + below**2 - 2 * correlation * above * below).clip(min=0))


def _least_ratio(a: Any, above: Any, b: Any, below: Any, correlation: np.ndarray) -> np.ndarray:
    """The lower limit of b / a: the t at which the upper limit of t·a - b is zero (Donner and Zou, 2012)."""
    half, constant = a * b - correlation * above * below, (b**2 - below**2).clip(min=0)
    root = half + np.sqrt((half**2 - (a**2 - above**2) * constant).clip(min=0))
    return np.where(b <= below, 0, share(constant, root))
