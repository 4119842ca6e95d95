"""Constraints on the output, and the prior terms that express them. They describe; they hold no data."""

from typing import Any

from .._core.description import Constraint, Description
from .._core.storage import public


@public("skfairopt.ocbnn")
class Barrier(Description):
    """The default term for intervals: a quadratic wall, which pushes harder the deeper the violation.

    Parameters
    ----------
    gamma : float, default=1e5
        The log prior loses gamma times the mean squared depth, in standard deviations of y.
    margin : float, default=0.3
        How far inside the allowed set the wall begins, in those units; at most a quarter of an interval.
        It fades to nothing near the training rows, so as not to bias the fit to data that hugs a limit.
    """

    def __init__(self, gamma: float = 1e5, margin: float = 0.3) -> None:
        self.gamma = gamma
        self.margin = margin


@public("skfairopt.ocbnn")
class NegativeExponential(Description):
    """The papers' negative term: gamma times the mean of a soft indicator of violation.

    Parameters
    ----------
    gamma : float, default=1e4
    tau : (float, float), default=(15, 2)
        The slopes of the indicator's two sigmoids.
    """

    def __init__(self, gamma: float = 1e4, tau: tuple[float, float] = (15.0, 2.0)) -> None:
        self.gamma = gamma
        self.tau = tau


@public("skfairopt.ocbnn")
class LogProbability(Description):
    """The default term for classes: as if `gamma` rows in the region had been seen with an allowed class.

    Parameters
    ----------
    gamma : float, default=300
    """

    def __init__(self, gamma: float = 300.0) -> None:
        self.gamma = gamma


@public("skfairopt.ocbnn")
class Dirichlet(Description):
    """The papers' positive term for classes: a Dirichlet density on the probabilities at each point.

    It pulls towards its mode, so it rules a class out only if `gamma * alpha` is at most 1.

    Parameters
    ----------
    gamma : float, default=10
        The concentration of allowed classes.
    alpha : float, default=0.1
        That of forbidden classes, relative to `gamma`.
    """

    def __init__(self, gamma: float = 10.0, alpha: float = 0.1) -> None:
        self.gamma = gamma
        self.alpha = alpha


class OutputConstraint(Constraint):
    """What all constraints have: a region, an output, and a number of points at which the prior acts."""

    where: Any
    n_points: int | None
    output: Any = None


class SetConstraint(OutputConstraint):
    """A set of outputs that is allowed or forbidden."""

    def __init__(
        self,
        y: Any = None,
        *,
        classes: Any = None,
        where: Any = None,
        output: Any = None,
        term: Any = None,
        n_points: int | None = None,
    ) -> None:
        self.y = y
        self.classes = classes
        self.where = where
        self.output = output
        self.term = term
        self.n_points = n_points


@public("skfairopt.ocbnn")
class Allow(SetConstraint):
    """In a region of the inputs, allow only some outputs.

    Parameters
    ----------
    y : (low, high), or a list of them
        For regression: closed intervals in the units of y. An end is a number, None for no limit, or a
        function of X that returns one number for each row.
    classes : list of labels
        For classification.
    where : dict or function, optional
        A dict maps columns to a closed interval `(low, high)`, a category, a list of categories or a
        function of the column. A function takes X and returns a mask. None means everywhere. A row with
        a gap in a column that `where` reads counts as inside.
    output : int or str, optional
        The column of y, if it has several.
    term : Barrier, NegativeExponential, LogProbability or Dirichlet, optional
        How the rule enters the prior. The default is `Barrier()` or `LogProbability()`.
    n_points : int, optional
        Inputs at which the prior applies the rule. The default is 100 for each column of X, up to 600.

    Examples
    --------
    >>> Allow(y=(5, 20), where={"overall_height": (3.5, 4)})
    Allow(y=(5, 20), where={'overall_height': (3.5, 4)})
    """


@public("skfairopt.ocbnn")
class Forbid(SetConstraint):
    """In a region of the inputs, rule out some outputs. The parameters are those of `Allow`.

    An interval's ends are forbidden with it.

    Examples
    --------
    >>> Forbid(classes=["give drug"], where={"systolic": (None, 90)})
    Forbid(classes=['give drug'], where={'systolic': (None, 90)})
    """


@public("skfairopt.ocbnn")
class Avoid(OutputConstraint):
    """Discourage the outputs at which several inequalities all hold. It is not enforced.

    Parameters
    ----------
    inequalities : function or list of functions
        Each is `h(X, y)`, and holds where it is negative. They work on tensors in your units: `X` is a dict
        of the numeric columns (a matrix, if you fit on an array), and `y` has shape (chains, rows).
    where, output, n_points
        As for `Allow`.
    term : NegativeExponential, optional
    """

    def __init__(
        self,
        inequalities: Any,
        *,
        where: Any = None,
        output: Any = None,
        term: Any = None,
        n_points: int | None = None,
    ) -> None:
        self.inequalities = inequalities
        self.where = where
        self.output = output
        self.term = term
        self.n_points = n_points


@public("skfairopt.ocbnn")
class Target(OutputConstraint):
    """Pull the regression towards a curve, or any of several: the papers' Gaussian term. It is not enforced.

    Parameters
    ----------
    y : number, function of X, or a list of them
    where, output
        As for `Allow`.
    std : float, optional
        The deviation around a curve at each point, in the units of y. The default is a quarter of y's own.
    weights : list of float, optional
        Each curve's share of the mixture. The default is equal shares.
    n_points : int, default=100
        Each acts like one observation, so more of them pull harder.
    """

    def __init__(
        self,
        y: Any,
        *,
        where: Any = None,
        std: float | None = None,
        weights: Any = None,
        output: Any = None,
        n_points: int = 100,
    ) -> None:
        self.y = y
        self.where = where
        self.std = std
        self.weights = weights
        self.output = output
        self.n_points = n_points


@public("skfairopt.ocbnn")
class TargetProbability(OutputConstraint):
    """Pull the probability of a class towards a function of the input. It is not enforced.

    Parameters
    ----------
    probability : number or function of X
    label : class label, optional
        The default is the second of two classes.
    where, n_points
        As for `Allow`.
    gamma : float, default=100
        The log prior loses gamma times the mean symmetric Kullback-Leibler divergence.
    """

    def __init__(
        self,
        probability: Any,
        *,
        label: Any = None,
        where: Any = None,
        gamma: float = 100.0,
        n_points: int | None = None,
    ) -> None:
        self.probability = probability
        self.label = label
        self.where = where
        self.gamma = gamma
        self.n_points = n_points
