"""A regressor's predictive band along one column, over the regions that its rules forbid."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.storage import public
from .._data.columns import as_numbers
from .._data.table import Table
from ._drawing import literal, new_axes


@public("skfairopt.plots")
class PredictiveBandDisplay:
    """The prediction and its interval along one column, with forbidden outputs shaded.

    Build it with `from_estimator`.

    Parameters
    ----------
    grid, prediction : ndarray of shape (n_points,)
    interval : ndarray of shape (n_points, 2)
    forbidden : ndarray of shape (n_points, n_intervals, 2), optional
        The ends of the forbidden intervals, perhaps infinite, and NaN in unused slots.
    draws : ndarray of shape (n_points, n_draws), optional
    data : pair of arrays, optional
        Observed values of the column and of y.
    coverage : float, default=0.9
    xlabel, ylabel : str

    Attributes
    ----------
    ax_, figure_, line_, band_
        The matplotlib objects, once plotted.
    """

    def __init__(
        self,
        *,
        grid: np.ndarray,
        prediction: np.ndarray,
        interval: np.ndarray,
        forbidden: np.ndarray | None = None,
        draws: np.ndarray | None = None,
        data: tuple[np.ndarray, np.ndarray] | None = None,
        coverage: float = 0.9,
        xlabel: str = "x",
        ylabel: str = "y",
    ) -> None:
        self.grid = grid
        self.prediction = prediction
        self.interval = interval
        self.forbidden = forbidden
        self.draws = draws
        self.data = data
        self.coverage = coverage
        self.xlabel = xlabel
        self.ylabel = ylabel

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        feature: Any = None,
        limits: tuple[float, float] | None = None,
        at: Mapping[Any, Any] | None = None,
        output: int = 0,
        coverage: float = 0.9,
        n_draws: int = 0,
        grid_resolution: int = 300,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot a fitted `OCBNNRegressor`, or any regressor with its `predict_interval`.

        Parameters
        ----------
        estimator : fitted regressor
        X : table
            Gives the range of `feature`. The other columns are held at their middle or commonest value.
        y : array-like, optional
            Draws the rows as points.
        feature : column name or position, optional
            Needed if X has several columns.
        limits : (low, high), optional
            The range to plot. The default is that of X.
        at : dict, optional
            Other values at which to hold columns.
        output : int, default=0
            The position of the output, if there are several.
        coverage : float, default=0.9
        n_draws : int, default=0
            How many of the posterior's curves to draw.
        grid_resolution : int, default=300
        ax : matplotlib Axes, optional
        **kwargs
            For the prediction's line.
        """
        table = Table(X)
        if feature is None and len(table.names) > 1:
            raise ValueError(f"X has {len(table.names)} columns; choose the one to plot with feature=.")
        feature = table.resolve(0 if feature is None else feature)
        values = as_numbers(table.column(feature), feature)
        low, high = (np.nanmin(values), np.nanmax(values)) if limits is None else limits
        grid = np.linspace(low, high, grid_resolution)
        if isinstance(table.column(feature).dtype, pd.CategoricalDtype):
            # Between the codes lie only unseen categories.
            grid = np.unique(values[(low <= values) & (values <= high)])
        held = {name: _typical(table, name) for name in table.names}
        held |= {table.resolve(name): value for name, value in (at or {}).items()}
        frame = pd.DataFrame(held | {feature: grid})
        rows = frame if table.named else frame.to_numpy()
        prediction = estimator.predict(rows)
        chosen = np.s_[:, output] if prediction.ndim > 1 else np.s_[:]
        display = cls(
            grid=grid,
            prediction=prediction[chosen],
            interval=estimator.predict_interval(rows, coverage)[chosen],
            forbidden=estimator.forbidden_intervals(rows)[chosen]
            if hasattr(estimator, "forbidden_intervals")
            else None,
            draws=estimator.sample_y(rows, n_draws, 0, noise=False)[chosen] if n_draws else None,
            data=None if y is None else (values, np.asarray(y, dtype=float)[chosen]),
            coverage=coverage,
            xlabel=literal(feature) if table.named else f"x{feature}",
            ylabel=literal(getattr(y, "name", None) or "y"),
        )
        return display.plot(ax=ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw on `ax`, or on a new figure. `kwargs` go to the prediction's line."""
        self.ax_ = ax = new_axes() if ax is None else ax
        self.figure_ = ax.figure
        (self.line_,) = ax.plot(self.grid, self.prediction, **{"label": "prediction", "zorder": 3, **kwargs})
        colour = self.line_.get_color()
        label = f"{self.coverage:.0%} interval"
        self.band_ = ax.fill_between(self.grid, *self.interval.T, color=colour, alpha=0.2, lw=0, label=label)
        if self.draws is not None:
            ax.plot(self.grid, self.draws, color=colour, alpha=0.3, lw=0.6)
        if self.data is not None:
            ax.scatter(*self.data, s=14, color="black", zorder=4, label="data")
        if self.forbidden is not None:
            self._shade(self.forbidden)
        ax.set(xlabel=self.xlabel, ylabel=self.ylabel, xlim=(self.grid[0], self.grid[-1]))
        ax.legend(fontsize="small")
        return self

    def _shade(self, forbidden: np.ndarray) -> None:
        """Infinite ends reach far past the view, so that it can still be widened."""
        bottom, top = self.ax_.get_ylim()
        reach, label = 100 * (top - bottom), "forbidden"
        for ends in forbidden.clip(bottom - reach, top + reach).transpose(1, 2, 0):
            if not np.isnan(ends).all():
                shade = self.ax_.fill_between(self.grid, *ends, color="tab:red", alpha=0.18, lw=0)
                if label and ((ends[0] < top) & (ends[1] > bottom)).any():  # the first one in view
                    shade.set_label(label)
                    label = ""
        self.ax_.set_ylim(bottom, top)


def _typical(table: Table, name: Any) -> Any:
    """A value that the column really has, so that any preprocessor accepts it."""
    column = pd.Series(table.column(name)).dropna()
    if column.empty:
        return np.nan
    return (
        column.sort_values().iloc[len(column) // 2]
        if table.is_plain(name)
        else column.value_counts().idxmax()
    )
