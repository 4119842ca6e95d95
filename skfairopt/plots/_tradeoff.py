"""The trade-off curve, drawn."""

from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.options import one_of
from .._core.storage import public
from ..model_selection._tradeoff import BOUNDS, tradeoff_curve
from ._drawing import error_arms, literal, new_axes, show_legend

_AGAINST = ("parameter", "value")


@public("skfairopt.plots")
class TradeoffDisplay:
    """Held-out error against a bound, or against the held-out value of the constraint.

    Create it with `from_estimator`, or from a curve. Pass the same `ax` again to compare models.

    Parameters
    ----------
    curve : pandas.DataFrame
        From `skfairopt.model_selection.tradeoff_curve`.

    Attributes
    ----------
    errorbar_ : matplotlib ErrorbarContainer
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, curve: pd.DataFrame) -> None:
        self.curve = curve

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        param_range: Any,
        *,
        against: str = "parameter",
        name: str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Compute the curve and plot it. `options` go to `tradeoff_curve`, and the rest to `plot`."""
        one_of(against, "against", _AGAINST)
        return cls(tradeoff_curve(estimator, X, y, param_range, **options)).plot(
            ax, against=against, name=name
        )

    def plot(
        self, ax: Any = None, *, against: str = "parameter", constraint: int = 0, name: str | None = None
    ) -> Self:
        """Draw on `ax`, or on a new figure.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        against : {"parameter", "value"}, default="parameter"
            Put the parameter on the horizontal axis, or what the constraint came to on held-out rows.
        constraint : int, default=0
            Which of the curve's constraints gives that value.
        name : str, optional
            The label in the legend.
        """
        one_of(against, "against", _AGAINST)
        parameter, quantity = self.curve.columns[0], self.curve["constraint"].unique()[constraint]
        rows = self.curve[self.curve["constraint"] == quantity]
        numeric = pd.api.types.is_numeric_dtype(rows[parameter])
        rows = rows.sort_values(parameter) if numeric else rows
        settings = rows[parameter].map("{:g}".format if numeric else literal)
        ax = new_axes() if ax is None else ax
        style = {"yerr": error_arms(rows, "error", "error_low", "error_high"), "fmt": "o-", "elinewidth": 0.7}
        if against == "value":
            self.errorbar_ = ax.errorbar(
                rows["value"],
                rows["error"],
                xerr=error_arms(rows, "value", "low", "high"),
                label=name,
                **style,
            )
            text = {
                "textcoords": "offset points",
                "fontsize": "small",
                "color": self.errorbar_[0].get_color(),
            }
            for setting, row in zip(settings, rows.itertuples(), strict=True):
                ax.annotate(setting, (row.value, row.error), (4, 4), **text)
            ax.set_xlabel(f"Held-out {literal(quantity)}")
        else:
            self.errorbar_ = ax.errorbar(
                rows[parameter] if numeric else settings, rows["error"], label=name, **style
            )
            is_bound = parameter.rpartition("__")[2] in BOUNDS
            ax.set_xlabel(f"Bound ({parameter})" if is_bound else parameter)
            failed = (rows[parameter] if numeric else settings)[rows["infeasible_folds"] > 0]
            if len(failed):
                on_axis = {"transform": ax.get_xaxis_transform(), "color": self.errorbar_[0].get_color()}
                ax.plot(failed, np.full(len(failed), 0.97), "x", label="infeasible", **on_axis)
        ax.set_ylabel("Held-out error")
        show_legend(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self
