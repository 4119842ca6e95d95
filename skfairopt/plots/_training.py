"""The game between a model and its multipliers, by epoch."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._core.description import Constraint, listed
from .._core.storage import public
from ..metrics._judging import constraints_of, unwrap
from ._drawing import literal, new_axes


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
