"""Displays of group rates, of the trade-off curve, and of the game during training."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._core.description import Constraint, listed
from .._core.storage import public
from .auditing import group_tables
from .drawing import literal, new_axes
from .judging import Judged, constraints_of, judge_estimator, judge_predictions, unwrap
from .tradeoff import BOUNDS, tradeoff_curve

_USUAL_RATES = ("selection rate", "recall", "false positive rate")


def _arms(rows: pd.DataFrame, value: str, low: str, high: str) -> np.ndarray:
    return np.array([rows[value] - rows[low], rows[high] - rows[value]]).clip(min=0)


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
            bars = ax.errorbar(block["value"], places, xerr=_arms(block, "value", "low", "high"), fmt="o")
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
        _check_against(against)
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
        _check_against(against)
        parameter, quantity = self.curve.columns[0], self.curve["constraint"].unique()[constraint]
        rows = self.curve[self.curve["constraint"] == quantity]
        numeric = pd.api.types.is_numeric_dtype(rows[parameter])
        rows = rows.sort_values(parameter) if numeric else rows
        settings = rows[parameter].map("{:g}".format if numeric else literal)
        ax = new_axes() if ax is None else ax
        style = {"yerr": _arms(rows, "error", "error_low", "error_high"), "fmt": "o-", "elinewidth": 0.7}
        if against == "value":
            self.errorbar_ = ax.errorbar(
                rows["value"], rows["error"], xerr=_arms(rows, "value", "low", "high"), label=name, **style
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
        if ax.get_legend_handles_labels()[1]:
            ax.legend(fontsize="small")
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _check_against(against: str) -> None:
    if against not in ("parameter", "value"):
        raise ValueError(f"against must be 'parameter' or 'value'; got {against!r}.")


@public("skfairopt.plots")
class TrainingDisplay:
    """Each constraint's violation and multiplier by epoch. Create it with `from_estimator`.

    Violations are means over an epoch's batches, before `fit` makes the model exactly feasible.

    Parameters
    ----------
    violations, multipliers : ndarray of shape (epochs, constraints)
    names : list of str

    Attributes
    ----------
    lines_ : list of two lists of matplotlib Line2D
    ax_ : two matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, violations: np.ndarray, multipliers: np.ndarray, names: list[str]) -> None:
        self.violations, self.multipliers, self.names = violations, multipliers, names

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the `history_` of a fitted `RateConstrainedClassifier`, alone or in a pipeline or search."""
        final = unwrap(estimator)[1]
        names = [repr(one) for one in listed(constraints_of(final), Constraint, "recall() >= 0.7")]
        if not names:
            raise ValueError("TrainingDisplay needs a RateConstrainedClassifier with constraints.")
        check_is_fitted(final)
        violations, multipliers = (np.array(final.history_[:, key]) for key in ("violations", "multipliers"))
        return cls(violations, multipliers, names).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on a pair of axes, or on a new figure."""
        ax = new_axes(2, 1, sharex=True) if ax is None else np.ravel(ax)
        if len(ax) != 2:
            raise ValueError(f"ax must be two axes, for the violations and the multipliers; got {len(ax)}.")
        epochs = np.arange(1, len(self.violations) + 1)
        marker = "." if len(epochs) < 30 else None
        self.lines_ = []
        for axes, values, label in zip(
            ax, (self.violations, self.multipliers), ("Violation (met below 0)", "Multiplier"), strict=True
        ):
            self.lines_.append(axes.plot(epochs, values, marker=marker))
            axes.set_ylabel(label)
            axes.xaxis.get_major_locator().set_params(integer=True)
        ax[0].axhline(0, color="0.5", linestyle=":", linewidth=1)
        ax[0].legend(self.lines_[0], map(literal, self.names), fontsize="small")
        ax[1].set_xlabel("Epoch")
        self.ax_, self.figure_ = ax, ax[0].figure
        return self
