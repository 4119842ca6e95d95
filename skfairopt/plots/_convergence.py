"""A solver's progress by iteration."""

from typing import Any, Self

import numpy as np

from .._core.storage import public
from ._drawing import new_axes, show_legend

# An exact answer has no place on a logarithmic axis, so it is drawn at the precision of float64.
_FLOOR = 1e-16


@public("skfairopt.plots")
class ConvergenceDisplay:
    """The median error of a batch of problems by iteration, with a band between the quartiles.

    Create it with `from_estimator` or `from_solution`. Pass the same `ax` again to compare rules.

    Parameters
    ----------
    errors : ndarray of shape (problems, iterations + 1)
    quantity : str, default="Relative duality gap"
    name : str, optional
        The curve's label.
    tol : float, optional
        Drawn as a dotted line.

    Attributes
    ----------
    line_, band_ : matplotlib artists
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        errors: np.ndarray,
        *,
        quantity: str = "Relative duality gap",
        name: str | None = None,
        tol: float | None = None,
    ) -> None:
        self.errors, self.quantity, self.name, self.tol = errors, quantity, name, tol

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        B: Any,
        x0: Any = None,
        *,
        matrix: Any = None,
        shift: float = 0.0,
        optimum: Any = None,
        name: str | None = None,
        ax: Any = None,
        **line_options: Any,
    ) -> Self:
        """Solve problems with a fitted `L2OSolver`, and plot its progress.

        Parameters
        ----------
        estimator : L2OSolver
        B, x0, matrix, shift
            As in `L2OSolver.solve`.
        optimum : array of shape (problems,), optional
            The optimal objectives F*. With them the plot shows (F − F*)/F* instead of the gap.
        name : str, optional
            By default the rule.
        ax : matplotlib Axes, optional
        **line_options
            For `Axes.plot`.
        """
        solution = estimator.solve(B, x0, matrix=matrix, shift=shift, history=True)
        name = repr(estimator.rule_).removesuffix("()") if name is None else name
        tol = estimator.tol if optimum is None else None
        return cls.from_solution(solution, optimum=optimum, name=name, tol=tol, ax=ax, **line_options)

    @classmethod
    def from_solution(
        cls,
        solution: Any,
        *,
        optimum: Any = None,
        name: str | None = None,
        tol: float | None = None,
        ax: Any = None,
        **line_options: Any,
    ) -> Self:
        """Plot the result of `solve(..., history=True)`. The options are those of `from_estimator`."""
        if solution.gap_history is None:
            raise ValueError("This solution has no history. Call solve(B, history=True).")
        errors = solution.gap_history
        quantity = "Relative duality gap" if solution.residual is None else "Fixed-point residual"
        if optimum is not None:
            best = np.reshape(optimum, (-1, 1))
            if len(best) != len(errors):
                raise ValueError(f"optimum has {len(best)} values for {len(errors)} problems.")
            errors = (solution.objective_history - best) / np.where(best == 0, 1, np.abs(best))
            quantity = "(F − F*) / F*"
        return cls(errors, quantity=quantity, name=name, tol=tol).plot(ax, **line_options)

    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = new_axes() if ax is None else ax
        # A problem that diverged counts as the worst, so that it cannot flatter the median.
        errors = np.where(np.isnan(self.errors), np.inf, self.errors).clip(min=_FLOOR)
        low, median, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=0, method="nearest")
        (self.line_,) = ax.plot(median, **{"label": self.name, **line_options})
        self.band_ = ax.fill_between(
            range(len(median)), low, high, color=self.line_.get_color(), alpha=0.15, lw=0
        )
        if self.tol is not None:
            ax.axhline(self.tol, color="0.5", linestyle=":", linewidth=1)
        ax.set(xlabel="Iteration", ylabel=self.quantity, yscale="log")
        show_legend(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self
