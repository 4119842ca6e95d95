"""Each group's rates, with their intervals."""

from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.storage import public
from ..metrics._auditing import group_tables
from ..metrics._judging import Judged, judge_estimator, judge_predictions
from ._drawing import error_arms, literal, new_axes

_USUAL_RATES = ("selection rate", "recall", "false positive rate")


@public("skfairopt.plots")
class GroupRatesDisplay:
    """Each group's rates, with their intervals.

    Create it with `from_estimator` or `from_predictions`, or from the `rates` of an audit.

    Parameters
    ----------
    table : pandas.DataFrame
        Like `Audit.rates`.

    Attributes
    ----------
    errorbars_ : list of matplotlib ErrorbarContainer
        One for each rate.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, rates: Any = _USUAL_RATES, ax: Any = None, **options: Any
    ) -> Self:
        """Plot a fitted classifier's rates on X and y.

        `options` are `sensitive_columns`, `sensitive_features`, `sample_weight` and `pos_label`, as in
        `skfairopt.metrics.audit`. `rates` and `ax` are as in `plot`.
        """
        return cls._of(judge_estimator(estimator, X, y, **options)).plot(ax, rates=rates)

    @classmethod
    def from_predictions(
        cls, y_true: Any, y_pred: Any, *, rates: Any = _USUAL_RATES, ax: Any = None, **options: Any
    ) -> Self:
        """Plot the rates of predictions. `options` are as in `skfairopt.metrics.rate_value`."""
        return cls._of(judge_predictions(y_true, y_pred, **options)).plot(ax, rates=rates)

    @classmethod
    def _of(cls, judged: Judged) -> Self:
        return cls(group_tables(judged, [None], 0.95)[0])

    def plot(self, ax: Any = None, *, rates: Any = _USUAL_RATES) -> Self:
        """Draw on `ax`, or on a new figure.

        `rates` lists any of "selection rate", "recall", "false positive rate", "precision" and "accuracy".
        """
        known = self.table["rate"].unique().tolist()
        names = []
        for rate in [rates] if isinstance(rates, str) else rates:
            found = [name for name in known if name == rate or name.startswith(f"{rate} of ")]
            if not found:
                raise ValueError(f"Unknown rate {rate!r}; the rates are {known}.")
            names += found
        blocks = [self.table[self.table["rate"] == name] for name in names]
        lines = sum(len(block) + 1.5 for block in blocks)
        ax = new_axes(figsize=(6.4, 1 + 0.22 * lines)) if ax is None else ax
        self.errorbars_, ticks, labels, top = [], [], [], 0.0
        for name, block in zip(names, blocks, strict=True):
            places = top + 1 + np.arange(len(block))
            bars = ax.errorbar(
                block["value"], places, xerr=error_arms(block, "value", "low", "high"), fmt="o"
            )
            ax.text(0, top, literal(name), color=bars[0].get_color(), weight="bold", va="center")
            self.errorbars_.append(bars)
            ticks += places.tolist()
            groups = block["by"] + ": " + block["group"] if block["by"].nunique() > 1 else block["group"]
            labels += [f"{literal(g)} (n = {n:,})" for g, n in zip(groups, block["rows"], strict=True)]
            top = places[-1] + 1.5
        ax.set_yticks(ticks, labels)
        ax.set(xlim=(-0.02, 1.02), ylim=(top - 0.7, -0.8), xlabel="Rate, with its interval")
        ax.grid(axis="x", alpha=0.3)
        self.ax_, self.figure_ = ax, ax.figure
        return self
