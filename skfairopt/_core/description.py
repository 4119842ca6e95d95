"""Small cloneable objects that describe a constraint or an algorithm's options."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

T = TypeVar("T")


class Description(BaseEstimator):
    """Parameters only: the constructor stores its arguments, and searches reach them by name."""

    # Notebooks show the text, not scikit-learn's diagram of an unfitted estimator.
    _repr_html_ = _repr_mimebundle_ = None

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        written = (
            f"{p.name}={show(getattr(self, p.name))}"
            for p in inspect.signature(type(self)).parameters.values()
            if repr(getattr(self, p.name)) != repr(p.default)
        )
        return f"{type(self).__name__}({', '.join(written)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(default_params(type(self)) | state)


class Constraint(Description):
    """A rule for a model to obey."""

    def __bool__(self) -> bool:
        raise TypeError(
            f"The constraint {self!r} has no truth value. `low <= rate <= high` and `a and b` would "
            "lose half of themselves: write a list, such as [rate >= low, rate <= high]."
        )


def default_params(cls: type) -> dict[str, Any]:
    """What stands in for a parameter that was added after an object was saved."""
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def show(value: Any) -> str:
    """`repr`, but functions go by name, not by address, and a model by its kind, not its whole diagram."""
    if hasattr(value, "predict"):
        inner = type(value.estimator).__name__ if isinstance(value, FrozenEstimator) else "..."
        return f"{type(value).__name__}({inner})"
    return value.__name__ if inspect.isfunction(value) else repr(value)


def listed(constraints: Any, kind: type[T] | tuple[type[T], ...], example: str) -> list[T]:
    """The `constraints` parameter (None, one, or several) as a list."""
    if constraints is None:
        return []
    items = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"constraints must be objects such as {example}; got {item!r}.")
    return items


def choose(parameter: str, value: Any, shorthands: Mapping[str, Any], kind: type[T]) -> T:
    """Resolve a parameter that is a string shorthand or an options object to a private copy."""
    if isinstance(value, kind):
        return clone(value, safe=False)
    if isinstance(value, str) and value in shorthands:
        return shorthands[value]()
    raise ValueError(f"{parameter} must be one of {list(shorthands)} or a {kind.__name__}; got {value!r}.")
