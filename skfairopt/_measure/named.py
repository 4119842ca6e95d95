"""Constraints that compare groups, or hold in each of them."""

from typing import Any

from .._core.description import Constraint
from .._core.storage import public
from .expressions import Expression
from .functions import accuracy_rate, false_positive_rate, positive_prediction_rate, precision, recall

_public = public("skfairopt.rates")


@_public
class GroupParity(Constraint):
    """What the parity constraints share. On multiclass labels they hold for every class.

    Parameters
    ----------
    max_gap : float, optional
        The most that the largest group rate may exceed the smallest.
    min_ratio : float, optional
        The least that the smallest group rate may be, as a share of the largest. 0.8 is the four-fifths
        rule.
    by : column, Bands, Pool or list of them, optional
        The columns whose crossed values make the groups, if not all the sensitive columns.
    where : dict or function, optional
        Apply only to these rows; see `Rate`.
    """

    def __init__(
        self, max_gap: float | None = None, min_ratio: float | None = None, by: Any = None, where: Any = None
    ) -> None:
        self.max_gap = max_gap
        self.min_ratio = min_ratio
        self.by = by
        self.where = where

    def _rates(self) -> list[Expression]:
        raise NotImplementedError


@_public
class DemographicParity(GroupParity):
    """Every group is predicted positive about equally often. See `GroupParity` for the parameters."""

    def _rates(self) -> list[Expression]:
        return [positive_prediction_rate()]


@_public
class EqualOpportunity(GroupParity):
    """Every group has about the same recall. See `GroupParity` for the parameters."""

    def _rates(self) -> list[Expression]:
        return [recall()]


@_public
class PredictiveEquality(GroupParity):
    """Every group has about the same false positive rate. See `GroupParity` for the parameters."""

    def _rates(self) -> list[Expression]:
        return [false_positive_rate()]


@_public
class EqualizedOdds(GroupParity):
    """Both `EqualOpportunity` and `PredictiveEquality`. See `GroupParity` for the parameters."""

    def _rates(self) -> list[Expression]:
        return [recall(), false_positive_rate()]


@_public
class AccuracyParity(GroupParity):
    """Every group has about the same accuracy. See `GroupParity` for the parameters."""

    def _rates(self) -> list[Expression]:
        return [accuracy_rate()]


@_public
class PredictiveParity(GroupParity):
    """Every group has about the same precision. See `GroupParity` for the parameters."""

    def _rates(self) -> list[Expression]:
        return [precision()]


@_public
class Parity(GroupParity):
    """Every group has about the same value of any expression, as in `Parity(f_score(), max_gap=0.05)`."""

    def __init__(
        self,
        rate: Expression,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        by: Any = None,
        where: Any = None,
    ) -> None:
        super().__init__(max_gap, min_ratio, by, where)
        self.rate = rate

    def _rates(self) -> list[Expression]:
        return [self.rate]


@_public
class EveryGroup(Constraint):
    """A floor or a cap on an expression in every group, as in `EveryGroup(recall(), at_least=0.6)`.

    Parameters
    ----------
    rate : Expression
    at_least, at_most : float, optional
    by, where : optional
        As in `GroupParity`.
    """

    def __init__(
        self,
        rate: Expression,
        at_least: float | None = None,
        at_most: float | None = None,
        by: Any = None,
        where: Any = None,
    ) -> None:
        self.rate = rate
        self.at_least = at_least
        self.at_most = at_most
        self.by = by
        self.where = where
