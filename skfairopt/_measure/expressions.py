"""Rate expressions as users write them: descriptions that hold no data."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any

from .._core.description import Constraint, Description, show
from .._core.storage import public

_public = public("skfairopt.rates")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


@_public
class Expression(Description):
    """A quantity measured on a classifier's output.

    Add and subtract expressions and numbers, multiply and divide by numbers, and compare with `<=` or `>=`
    to get a constraint.
    """

    __array_ufunc__ = None  # so that a NumPy number on the left defers to us

    def __add__(self, other: Any) -> "Operation":
        return Operation(self, "+", _operand(other))

    def __radd__(self, other: Any) -> "Operation":
        return Operation(_operand(other), "+", self)

    def __sub__(self, other: Any) -> "Operation":
        return Operation(self, "-", _operand(other))

    def __rsub__(self, other: Any) -> "Operation":
        return Operation(_operand(other), "-", self)

    def __neg__(self) -> "Operation":
        return Operation(-1, "*", self)

    def __mul__(self, other: Any) -> "Operation":
        return Operation(self, "*", _factor(other))

    def __rmul__(self, other: Any) -> "Operation":
        return Operation(_factor(other), "*", self)

    def __truediv__(self, other: Any) -> "Operation":
        if _factor(other) == 0:
            raise ZeroDivisionError("Cannot divide a rate by zero.")
        return Operation(self, "/", _factor(other))

    def __le__(self, other: Any) -> "RateConstraint":
        return RateConstraint(self, "<=", _operand(other))

    def __ge__(self, other: Any) -> "RateConstraint":
        return RateConstraint(self, ">=", _operand(other))

    def __lt__(self, other: Any) -> "RateConstraint":
        raise TypeError("Compare rates with <= or >=; strict bounds are not supported.")

    __gt__ = __lt__

    def _call(self, name: str, *positional: Any) -> str:
        """Print as the function call that made this expression."""
        options = [
            f"{p.name}={show(getattr(self, p.name))}"
            for p in inspect.signature(type(self)).parameters.values()
            if p.kind is p.KEYWORD_ONLY and repr(getattr(self, p.name)) != repr(p.default)
        ]
        return f"{name}({', '.join([*map(show, positional), *options])})"


def _operand(value: Any) -> Any:
    if isinstance(value, Expression):
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"Rates combine with rates and numbers; got {value!r}.")
    return value if type(value) is int else float(value)


def _factor(value: Any) -> float:
    if isinstance(value, Expression):
        raise TypeError(
            "Rates can be multiplied and divided only by numbers. Write a / b >= 0.8 as a >= 0.8 * b."
        )
    return _operand(value)


@_public
class Operation(Expression):
    """The sum or difference of two expressions, or an expression scaled by a number."""

    def __init__(self, left: Any, operator: str, right: Any) -> None:
        self.left = left
        self.operator = operator
        self.right = right

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        def side(operand: Any, weakest: int) -> str:
            loose = isinstance(operand, Operation) and _PRECEDENCE[operand.operator] < weakest
            return f"({operand!r})" if loose else repr(operand)

        level = _PRECEDENCE[self.operator]
        if self.operator == "*" and self.left == -1:
            return f"-{side(self.right, 3)}"
        return f"{side(self.left, level)} {self.operator} {side(self.right, level + 1)}"


@_public
class RateConstraint(Constraint):
    """`expression <= bound` or `expression >= bound`. A search reaches the bound as `constraints__bound`."""

    def __init__(self, expression: Expression, relation: str, bound: Any) -> None:
        self.expression = expression
        self.relation = relation
        self.bound = bound

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.expression!r} {self.relation} {self.bound!r}"


@_public
class Rate(Expression):
    """A weighted share of decisions. Functions such as `recall` make these, and pass on their options.

    Parameters
    ----------
    name : str
        The name of the function.
    reference : FrozenEstimator, str or int, optional
        For `churn`, the earlier model or the column of its predictions.
    group : value, tuple, dict or list of them, optional
        Count only this group: a value of the sensitive column, a tuple for crossed columns, or
        `{"sex": "Female"}` to name the column. A list counts several groups together.
    where : dict or function, optional
        Count only these rows. A dict maps columns to a closed interval `(low, high)` with None for an
        open end, a category, a list of categories, or a function of the column. A function takes X and
        returns a mask, or numbers from 0 to 1 for rows that belong in part.
    weight : column or function, optional
        Weigh the rows of this rate alone, as by the amount of a loan. A function takes X.
    labels : column or function, optional
        Soft labels: each row's chance of being positive, in place of y. The column is not a model input.
    pos_label : label or list of labels, optional
        The positive classes, if not the estimator's `pos_label`.
    proxy : {"softmax", "hinge", "cross_entropy", "zero_one"} or function, optional
        The differentiable stand-in that the model descends. The default is cross-entropy for an error
        rate in the objective, and softmax elsewhere. A function takes logits of shape (rows, classes) and
        returns, in that shape, a stand-in for whether each class is the decision.
    loss : {"zero_one", "softmax", "hinge", "cross_entropy"} or function, default="zero_one"
        The value that the multipliers ascend. Bounds are verified on `predict` whatever this is.
    batch_size : int, optional
        Draw at least this many of the rate's own rows into every batch.
    """

    def __init__(
        self,
        name: str,
        reference: Any = None,
        *,
        group: Any = None,
        where: Any = None,
        weight: Any = None,
        labels: Any = None,
        pos_label: Any = None,
        proxy: Any = None,
        loss: Any = "zero_one",
        batch_size: int | None = None,
    ) -> None:
        self.name = name
        self.reference = reference
        self.group = group
        self.where = where
        self.weight = weight
        self.labels = labels
        self.pos_label = pos_label
        self.proxy = proxy
        self.loss = loss
        self.batch_size = batch_size

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return self._call(self.name, *([] if self.reference is None else [self.reference]))

    def _like(self, name: str) -> "Rate":
        """Another rate on the same rows, with the same options."""
        return Rate(**{**self.get_params(deep=False), "name": name})


@_public
class FScore(Expression):
    """The F-score of the rows that `rows` counts; with `beta=0`, their precision."""

    def __init__(self, beta: float, rows: Rate) -> None:
        self.beta = beta
        self.rows = rows

    @property
    def numerator(self) -> Expression:
        """(1 + beta²) times the proportion of true positives."""
        return self.rows._like("true_positive_proportion") * (1 + self.beta**2)

    @property
    def denominator(self) -> Expression:
        """The numerator, plus the proportions of false positives and, times beta², false negatives."""
        false_negatives = self.rows._like("false_negative_proportion")
        return self.numerator + self.beta**2 * false_negatives + self.rows._like("false_positive_proportion")

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        if self.beta == 0:
            return self.rows._call("precision")
        return self.rows._call("f_score", *([] if self.beta == 1 else [self.beta]))


@_public
class ThresholdMetric(Expression):
    """A metric of the ranking, such as `roc_auc`. `setting` is its target rate or its number of bins."""

    def __init__(self, name: str, setting: float, rows: Rate, include_threshold: bool = True) -> None:
        self.name = name
        self.setting = setting
        self.rows = rows
        self.include_threshold = include_threshold

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = self.rows._call(self.name, self.setting)
        return call if self.include_threshold else f"{call[:-1]}, include_threshold=False)"


@_public
class Extreme(Expression):
    """The least (`lower_bound`) or greatest (`upper_bound`) of several expressions."""

    def __init__(self, name: str, expressions: tuple[Expression, ...], *, by: Any = None) -> None:
        self.name = name
        self.expressions = expressions
        self.by = by

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return self._call(self.name, *self.expressions)


@_public
class Term(Expression):
    """A differentiable term of the objective, such as a regulariser.

    Parameters
    ----------
    function : callable
        `function(module, scores)` returns a scalar tensor. `scores` are the logits of a batch: one
        column for two classes, else one for each class.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return self._call("Term", self.function)
