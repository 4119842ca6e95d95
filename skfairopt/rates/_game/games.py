"""The games between a model and its constraints, as cloneable options."""

import numbers
from functools import partial

import torch
from sklearn.utils import check_scalar

from ..._core.description import Description
from ..._core.options import count, positive
from ..._core.storage import public
from .multipliers import LagrangeMultipliers, Multipliers, NetworkMultipliers, SimplexMultipliers

_public = public("skfairopt.rates")
_MOST_SWAPPED = 500
_USUAL_RATES = {
    ("swap", "multiplicative"): 1.0,
    ("swap", "additive"): 0.1,
    ("external", "multiplicative"): 0.3,
    ("external", "additive"): 0.05,
}


@_public
class Game(Description):
    """A rule for moving the multipliers."""

    def start(self, n_constraints: int, features: torch.Tensor | None = None) -> Multipliers:
        """Fresh multipliers. `features` has a row for each constraint; only a network reads it."""
        raise NotImplementedError


@_public
class Lagrangian(Game):
    """Projected ascent on non-negative multipliers.

    Parameters
    ----------
    learning_rate : float, default=0.08
    radius : float, optional
        The most that the multipliers may sum to.
    damping : float, default=0.6
        Adds this multiple of the recent violation to each multiplier, which calms oscillation. Zero
        gives the textbook game.
    """

    def __init__(
        self, learning_rate: float = 0.08, radius: float | None = None, damping: float = 0.6
    ) -> None:
        self.learning_rate = learning_rate
        self.radius = radius
        self.damping = damping

    def start(self, n_constraints: int, features: torch.Tensor | None = None) -> Multipliers:
        radius = None if self.radius is None else positive(self.radius, "radius")
        damping = check_scalar(self.damping, "damping", numbers.Real, min_val=0)
        return LagrangeMultipliers(
            n_constraints, positive(self.learning_rate, "learning_rate"), damping, radius
        )


@_public
class ProxyLagrangian(Game):
    """The game of Cotter, Jiang and Sridharan (2019): objective and constraints share one unit of weight.

    Parameters
    ----------
    regret : {"swap", "external"}, default="swap"
    update : {"multiplicative", "additive"}, default="multiplicative"
    learning_rate : float, optional
        By default between 0.05 and 1, to suit the other two options.
    minimum : float, optional
        No weight falls below this over the number of weights. By default 0.001 for multiplicative
        updates, which could not leave zero, and 0 for additive ones.
    """

    def __init__(
        self,
        regret: str = "swap",
        update: str = "multiplicative",
        learning_rate: float | None = None,
        minimum: float | None = None,
    ) -> None:
        self.regret = regret
        self.update = update
        self.learning_rate = learning_rate
        self.minimum = minimum

    def start(self, n_constraints: int, features: torch.Tensor | None = None) -> Multipliers:
        if self.regret not in ("swap", "external") or self.update not in ("multiplicative", "additive"):
            raise ValueError(
                f"In {self!r}, regret must be 'swap' or 'external' and update 'multiplicative' or 'additive'."
            )
        swap, additive = self.regret == "swap", self.update == "additive"
        if swap and n_constraints > _MOST_SWAPPED:
            raise ValueError(
                f"Swap regret takes at most {_MOST_SWAPPED} constraints, and there are {n_constraints}. Use "
                "regret='external' or game='lagrangian'."
            )
        rate, minimum = _USUAL_RATES[self.regret, self.update], 0.0 if additive else 0.001
        rate = rate if self.learning_rate is None else positive(self.learning_rate, "learning_rate")
        minimum = minimum if self.minimum is None else self.minimum
        edges = "left" if additive else "neither"
        check_scalar(minimum, "minimum", numbers.Real, min_val=0, max_val=1, include_boundaries=edges)
        return SimplexMultipliers(n_constraints, rate, swap, additive, minimum)


@_public
class NetworkLagrangian(Game):
    """The Lagrangian with multipliers from a small network, for very many constraints.

    The estimator describes each constraint to the network by the mean inputs of the rows that it weighs.

    Parameters
    ----------
    hidden_units : int, default=32
    learning_rate : float, default=0.05
    """

    def __init__(self, hidden_units: int = 32, learning_rate: float = 0.05) -> None:
        self.hidden_units = hidden_units
        self.learning_rate = learning_rate

    def start(self, n_constraints: int, features: torch.Tensor | None = None) -> Multipliers:
        features = torch.eye(n_constraints) if features is None else features
        if features.ndim != 2 or len(features) != n_constraints:
            raise ValueError(f"features must have one row for each of the {n_constraints} constraints.")
        units = count(self.hidden_units, "hidden_units")
        return NetworkMultipliers(
            features.cpu(), units, positive(self.learning_rate, "learning_rate"), seed=0
        )


GAMES = {
    "lagrangian": Lagrangian,
    "proxy-lagrangian": ProxyLagrangian,
    "external-regret": partial(ProxyLagrangian, regret="external"),
    "network": NetworkLagrangian,
}
