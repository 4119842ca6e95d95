"""Running the compiled active-set method on all the problems of a call."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from ..._training.runtime import threads_for
from .._inputs.arrays import LARGEST, check_values
from .._inputs.inputs import Inputs
from .chunks import map_chunks
from .engine import Settings
from .kernels import GRAM_COLUMNS
from .solution import Solution

# Without the whole Gram matrix, a problem costs about as much as forming so many of its columns.
_COLUMNS_PER_PROBLEM = 16
# Values in a chunk's vectors, which then stay in the cache; and the least rows for an efficient product.
_CHUNK_CELLS, _CHUNK_ROWS = 2**17, 64
# Values in a chunk's own matrices, which may have to be converted.
_STACK_CELLS = 2**21
# Problems times matrix entries from which threads repay their start.
THREAD_WORK = 2**22


def solve_directly(inputs: Inputs, settings: Settings, verbose: bool) -> Solution:
    """The solution at each of the alphas, each starting from the last."""
    solution = _Call(inputs, settings).solve(verbose)
    if settings.history:
        # The method is deterministic, so stopping it sooner shows where it has been.
        counts = range(solution.n_iter.max())
        stages = [*(_Call(inputs, replace(settings, max_iter=k)).solve(False) for k in counts), solution]
        solution.objective_history = np.stack([stage.objective for stage in stages], -1)
        solution.gap_history = np.stack([stage.gap for stage in stages], -1)
    return solution


def solution_from(x: np.ndarray, report: np.ndarray, tol: float) -> Solution:
    gap, n_iter = report[1], report[2].astype(np.int64)
    return Solution(x, gap, n_iter, gap <= tol, report[0], None, np.zeros(gap.shape, bool), report[3])


def frozen(values: np.ndarray) -> np.ndarray:
    """Numba compiles anew for each layout, and for arrays that cannot be written, so all are made alike."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


_NO_CSC = tuple(frozen(np.empty(0, dtype)) for dtype in (np.float64, np.uint32, np.uint64))


class _Call:
    def __init__(self, inputs: Inputs, settings: Settings) -> None:
        self.inputs, self.tol, self.max_iter = inputs, settings.tol, settings.max_iter
        penalty, n = inputs.penalty, inputs.n
        weights = np.ones(n) if penalty.weights is None else penalty.weights
        self.terms = (frozen(weights), penalty.l1_ratio, penalty.positive, frozen(inputs.alphas))
        self.x = np.empty((*inputs.alphas.shape, n))
        self.report = np.zeros((4, *inputs.alphas.shape))
        self.report[:2] = np.nan
        self.gram: np.ndarray | None = None

    def solve(self, verbose: bool) -> Solution:
        inputs, matrix = self.inputs, self.inputs.matrix
        entries, count = inputs.m * inputs.n if inputs.dense else matrix.nnz + inputs.n, inputs.alphas.size
        whole = inputs.dense and inputs.shared and inputs.n <= min(GRAM_COLUMNS, _COLUMNS_PER_PROBLEM * count)
        work = count * entries * (1 if whole else _COLUMNS_PER_PROBLEM)
        workers = min(torch.get_num_threads(), len(inputs)) if work >= THREAD_WORK else 1
        if whole:
            # Threads of the BLAS would go on spinning while the workers run.
            with threads_for(large=workers == 1), np.errstate(all="ignore"):
                self.gram = matrix.T @ matrix
            self._check_matrix(self.gram.trace(), matrix)
        size = max(_CHUNK_CELLS // max(inputs.m, inputs.n), 1 if self.gram is None else _CHUNK_ROWS)
        size = size if inputs.shared else max(1, _STACK_CELLS // entries)
        map_chunks(self._solve_chunk, len(inputs), size, workers, verbose)
        return solution_from(self.x, self.report, self.tol)

    def _solve_chunk(self, rows: slice) -> None:
        inputs = self.inputs
        signals, squares = inputs.read(rows)
        if inputs.warm or self.gram is None:
            self.x[0, rows] = inputs.starts(rows) if inputs.warm else 0.0
        unproved = True
        if self.gram is not None:
            from .kernels import gram

            options = (inputs.warm, self.tol, self.max_iter, rows.start)
            unproved = gram.solve_rows(
                self.gram, signals @ inputs.matrix, squares, *self.terms, *options, self.x, self.report
            )
        if unproved:
            self._solve_on_working_sets(rows, signals, self.max_iter)
        if inputs.shift:
            # Subtracting a large shift rounds x, and the certificate must hold for what is returned.
            returned = self.x[:, rows] - inputs.shift
            self.x[:, rows], self.report[1, :, rows] = returned + inputs.shift, np.nan
            self._solve_on_working_sets(rows, signals, 0)
            self.x[:, rows] = returned

    def _solve_on_working_sets(self, rows: slice, signals: np.ndarray, max_iter: int) -> None:
        from .kernels import working_set

        inputs = self.inputs
        matrix = self._shared_columns if inputs.shared else self._stack(inputs.matrix[rows])
        options = (self.tol, max_iter, rows.start)
        largest = working_set.solve_rows(*matrix, frozen(signals), *self.terms, *options, self.x, self.report)
        self._check_matrix(largest, matrix[0] if inputs.dense else matrix[2])

    @cached_property
    def _shared_columns(self) -> tuple:
        matrix = self.inputs.matrix
        if self.inputs.dense:
            return self._stack(matrix[None])
        indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        arrays = (np.empty((1, 0, 0)), matrix.data, indices, matrix.indptr.astype(np.uint64))
        stack, *csc = map(frozen, arrays)
        return stack, False, *csc

    @staticmethod
    def _stack(values: np.ndarray) -> tuple:
        values = values.astype(np.float64, copy=False)
        transposed = values.mT.flags.c_contiguous
        return frozen(values.mT if transposed else values), transposed, *_NO_CSC

    @staticmethod
    def _check_matrix(squares: float, values: np.ndarray) -> None:
        if not squares <= LARGEST**2:
            check_values(values, "matrix")
