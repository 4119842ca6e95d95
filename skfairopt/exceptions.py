"""Errors that skfairopt raises."""

from typing import Any

__all__ = ["InfeasibleError", "InfeasibleWarning"]


class InfeasibleError(ValueError):
    """No useful model was found that meets the constraints.

    Attributes
    ----------
    model : estimator or None
        The closest model, fitted. It does not keep the promise that the message names.
    """

    def __init__(self, message: str, model: Any = None) -> None:
        super().__init__(message)
        self.model = model


class InfeasibleWarning(UserWarning):
    """With `on_infeasible="warn"`, the model was kept although it does not keep its promise."""
