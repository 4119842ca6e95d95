"""The reasons behind one decision, or behind many."""

from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.options import count
from .._core.storage import public
from ._drawing import literal, new_axes


@public("skfairopt.plots")
class ContributionDisplay:
    """Each column's part in the score: bars for one row, and a dot for each of many.

    Parameters
    ----------
    contributions : pandas.DataFrame
        From `RateConstrainedClassifier.contributions`.

    Attributes
    ----------
    ax_, figure_
    """

    def __init__(self, contributions: pd.DataFrame) -> None:
        self.contributions = contributions

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, max_columns: int = 12, ax: Any = None, **options: Any
    ) -> Self:
        """Plot the contributions for the rows of X. `options` go to the estimator's `contributions`."""
        return cls(estimator.contributions(X, **options)).plot(ax, max_columns=max_columns)

    def plot(self, ax: Any = None, *, max_columns: int = 12) -> Self:
        """Draw on `ax`, or on a new figure. The smallest columns beyond `max_columns` are added together."""
        sizes = self.contributions.abs().mean().sort_values(ascending=False, kind="stable")
        used, most = sizes.index[sizes > 0], count(max_columns, "max_columns")
        parts = [(str(name), self.contributions[name]) for name in used[:most]]
        if len(used) > most:
            parts.append((f"{len(used) - most} others", self.contributions[used[most:]].sum(axis=1)))
        ax = new_axes(figsize=(6.4, 1.2 + 0.3 * len(parts))) if ax is None else ax
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(self.contributions))
        for place, (_, values) in enumerate(parts):
            colours = np.where(values > 0, "tab:blue", "tab:red")
            if len(values) == 1:
                ax.barh(place, values, color=colours)
            else:
                ax.scatter(values, place + jitter, s=6, c=colours, alpha=0.4, linewidths=0)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_yticks(range(len(parts)), [literal(name) for name, _ in parts])
        ax.set(ylim=(len(parts) - 0.4, -0.6), xlabel="Part in the score, against the baseline row")
        self.ax_, self.figure_ = ax, ax.figure
        return self
