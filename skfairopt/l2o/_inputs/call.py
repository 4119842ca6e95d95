"""Putting a call's arguments and the solver's parameters together, once their labels agree."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .arrays import LARGEST, as_floats, check_order, labels_of
from .inputs import Inputs
from .penalties import read_alphas, read_penalty
from .signals import Signals


def read_call(
    solver: Any,
    signals: Signals,
    source: Any,
    matrix: Any,
    x0: Any = None,
    alpha: Any = None,
    path: np.ndarray | None = None,
    shift: float = 0.0,
) -> Inputs:
    """`source` is the matrix as the user gave it, with any labels, and `matrix` is what was read from it."""
    if not abs(check_scalar(shift, "shift", Real)) <= LARGEST:
        raise ValueError(f"shift must be finite; got {shift!r}.")
    columns, count = labels_of(source, 1), signals.values.shape[0]
    check_order(labels_of(source, 0), signals.names, "The matrix's rows", "the signals' columns")
    check_order(labels_of(alpha, 0), signals.rows, "The alphas", "the signals")
    if x0 is not None:
        check_order(labels_of(x0, -1), columns, "The entries of x0", "the matrix's columns")
        if np.ndim(x0) == 2:
            check_order(labels_of(x0, 0), signals.rows, "The rows of x0", "the signals")
        x0 = as_floats(x0, "x0")
    options = (solver.l1_ratio, solver.positive, solver.penalty_weights, solver.groups)
    penalty = read_penalty(*options, matrix.shape[-1], columns)
    if path is None:
        alpha = check_scalar(solver.alpha, "alpha", Real) if alpha is None else alpha
        alphas = _one_step(read_alphas(alpha, "alpha", penalty.positive), count)
    else:
        alphas = _steps(path, count)
    return Inputs(
        signals.values, matrix, solver.problem, penalty, alphas, solver.matrix_cache_, x0, float(shift)
    )


def _one_step(alpha: np.ndarray, count: int) -> np.ndarray:
    if alpha.shape not in ((), (count,)):
        raise ValueError(
            f"alpha must be a number, or one for each of the {count} rows; got shape {alpha.shape}."
        )
    return np.full((1, count), alpha)


def _steps(path: np.ndarray, count: int) -> np.ndarray:
    if not (path.size and path.ndim and path.shape[1:] in ((), (count,))):
        raise ValueError(f"alphas must have shape (steps,) or (steps, {count}); got {path.shape}.")
    return np.full((len(path), count), path.reshape(len(path), -1))
