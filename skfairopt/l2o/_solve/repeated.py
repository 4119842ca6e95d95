"""A short way for a solver that is called again and again on a few signals.

Reading the parameters and forming the Gram matrix cost several times what one signal does, so both are kept
for as long as the parameters and the matrix's values stay the same.
"""

from functools import cached_property
from operator import is_
from typing import Any

import numpy as np

from .._inputs.arrays import LARGEST
from .._inputs.inputs import Inputs
from .direct import THREAD_WORK, frozen, solution_from
from .engine import Settings
from .solution import Solution

# Beyond this many entries, the matrix or its Gram matrix is too large to keep for the sake of a few signals.
_MOST_CELLS = 2**20
# With more signals than this, the long way's fixed cost no longer shows.
_MOST_ROWS = 128


class Repeated:
    """What a plain call found out. `source` is the user's array, and `parameters` are the solver's."""

    def __init__(self, parameters: tuple, source: np.ndarray, inputs: Inputs, settings: Settings) -> None:
        self.parameters, self.source, self.m, self.n = parameters, source, inputs.m, inputs.n
        self.penalty, self.alpha, self.settings = inputs.penalty, inputs.alphas[0, 0], settings
        self.most_rows, self.stale = min(_MOST_ROWS, THREAD_WORK // (self.m * self.n)), False

    @staticmethod
    def suits(source: Any, inputs: Inputs) -> bool:
        small = max(inputs.m, inputs.n) * inputs.n <= _MOST_CELLS
        return (
            small
            and type(source) is np.ndarray
            and source.ndim == 2
            and source.dtype.kind in "biuf"
            and inputs.penalty.weights is None
        )

    @cached_property
    def _kept(self) -> tuple:
        """Made at the second call, so that a solver that is used once does not pay for it."""
        from .kernels.gram import solve_rows

        matrix, alphas = self.source.astype(np.float64), frozen(np.full((1, self.most_rows), self.alpha))
        terms = (frozen(np.ones(self.n)), self.penalty.l1_ratio, self.penalty.positive, alphas)
        options = (*terms, False, self.settings.tol, self.settings.max_iter, 0)
        with np.errstate(all="ignore"):
            gram = matrix.T @ matrix
        return (
            bytearray(self.source.ravel("K").data),
            matrix,
            gram,
            gram.trace() <= LARGEST**2,
            options,
            solve_rows,
        )

    def solve(self, parameters: tuple, B: Any) -> Solution | None:
        """None if anything has changed or is unusual, which leaves the call to the long way."""
        self.stale = self.stale or not all(map(is_, parameters, self.parameters))
        plain = type(B) is np.ndarray and B.dtype.kind == "f" and B.shape[1:] == (self.m,)
        if self.stale or not (plain and 0 < len(B) <= self.most_rows):
            return None
        signals = B.astype(np.float64, copy=False)
        if not np.vdot(signals, signals) <= LARGEST**2:
            return None
        values, matrix, gram, finite, options, solve_rows = self._kept
        self.stale |= not (finite and values == self.source.ravel("K").data)
        x, report = np.empty((1, len(B), self.n)), np.empty((4, 1, len(B)))
        if self.stale or solve_rows(
            gram, signals.dot(matrix), np.vecdot(signals, signals), *options, x, report
        ):
            return None
        return solution_from(x[0], report[:, 0], self.settings.tol)
