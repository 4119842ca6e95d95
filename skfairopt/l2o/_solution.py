"""Solving a large batch in chunks, and what comes back."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from .._core.storage import public
from .._training.runtime import threads_for
from ._engine import Settings, solve
from ._inputs import Inputs, as_double, check_values
from ._update import Update

# Values in a chunk's vectors, and in its own matrices. On a CPU they stay in the cache.
_CPU_CELLS, _GPU_CELLS = (2**18, 2**21), (2**24, 2**27)
# Threads gain nothing on chunks with fewer values than this: they would wait for the interpreter.
_THREAD_CELLS = 2**17
_COLUMNS = {"objective": float, "error": float, "work": float, "n_iter": np.int64, "fell_back": bool}


@public("skfairopt.l2o")
@dataclass(repr=False, eq=False)
class Solution:
    """What `L2OSolver.solve` returns. Each array has one entry, or row, for each problem.

    Attributes
    ----------
    x : ndarray of shape (problems, n)
        The solution; where `converged` is false, the point with the least objective.
    gap : ndarray
        The relative duality gap of `x`, in float64. NaN for a `Problem` without a dual bound.
    n_iter : ndarray of int
    converged : ndarray of bool
    objective : ndarray
    residual : ndarray or None
        The relative fixed-point residual, for a `Problem` without a dual bound.
    fell_back : ndarray of bool
        Whether the safeguard took the problem away from the rule.
    work : ndarray
        Counted work, in float32 multiply-adds, including the checks and the exact finish.
    objective_history, gap_history : ndarray of shape (problems, max(n_iter) + 1), or None
        With `history=True`, the values at the start and after each iteration. A problem that has stopped
        repeats its final value. Without a dual bound, `gap_history` holds the residual.
    """

    x: np.ndarray
    gap: np.ndarray
    n_iter: np.ndarray
    converged: np.ndarray
    objective: np.ndarray
    residual: np.ndarray | None
    fell_back: np.ndarray
    work: np.ndarray
    objective_history: np.ndarray | None = None
    gap_history: np.ndarray | None = None

    @property
    def certified(self) -> np.ndarray:
        """Whether a duality gap proves each solution."""
        return self.converged & (self.residual is None)

    def __repr__(self) -> str:
        name, errors = ("gap", self.gap) if self.residual is None else ("residual", self.residual)
        return (
            f"<Solution: {self.converged.sum()} of {len(self.x)} converged, largest {name} "
            f"{errors.max():.1e}, median {np.median(self.n_iter):g} iterations>"
        )


def chunk_rows(inputs: Inputs, update: Update, device: torch.device) -> int:
    vectors, matrices = _GPU_CELLS if device.type == "cuda" else _CPU_CELLS
    rows = max(vectors // max(inputs.m, inputs.n), 128) // update.footprint(inputs.n)
    return max(1, rows if inputs.shared else min(rows, matrices // (inputs.m * inputs.n)))


def solve_in_chunks(
    update: Update,
    inputs: Inputs,
    x0: np.ndarray | None,
    shift: float,
    settings: Settings,
    device: torch.device,
    verbose: bool,
) -> Solution:
    # Chunks write into these: small results kept between large temporaries would fragment the heap.
    results = {name: np.empty(len(inputs), dtype) for name, dtype in _COLUMNS.items()}
    results["x"] = np.empty((len(inputs), inputs.n))

    def solve_chunk(rows: slice) -> np.ndarray | None:
        problems = inputs.batch(rows, device, shift)
        start = None if x0 is None else as_double(x0[rows], device)
        if start is not None:
            check_values(start, "x0")
        if shift:
            start = (problems.zeros() if start is None else start) + shift
        ledger = solve(update, problems, start, settings)
        if shift:
            ledger.x -= shift
            # Subtracting a large shift rounds x, and the certificate must hold for what is returned.
            ledger.objective, ledger.error, _ = problems.evaluate(ledger.x + shift)
        for name, values in results.items():
            torch.from_numpy(values[rows]).copy_(getattr(ledger, name))
        return None if ledger.trace is None else torch.stack(ledger.trace, 2).cpu().numpy()

    cells = len(inputs) * (max(inputs.m, inputs.n) if inputs.shared else inputs.n * (inputs.m // 8 + 1))
    workers = 1 if device.type == "cuda" else max(1, min(torch.get_num_threads(), cells // _THREAD_CELLS))
    n_chunks = workers * math.ceil(len(inputs) / chunk_rows(inputs, update, device) / workers)
    size = math.ceil(len(inputs) / n_chunks)
    chunks = [slice(start, start + size) for start in range(0, len(inputs), size)]
    with _mapper(workers, device) as map_:
        done = map_(solve_chunk, chunks)
        traces = list(tqdm(done, total=len(chunks), unit="chunk") if verbose else done)
    return _assemble(results, traces, settings, inputs.certifies)


@contextmanager
def _mapper(workers: int, device: torch.device) -> Iterator[Callable[..., Iterable[Any]]]:
    """One chunk for each core: PyTorch runs a batch of small factorisations on a single thread."""
    with threads_for(large=device.type == "cuda"):
        if workers == 1:
            yield map
            return
        pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)


def _assemble(
    results: dict[str, np.ndarray], traces: list[Any], settings: Settings, certifies: bool
) -> Solution:
    error = results.pop("error")
    gap, residual = (error, None) if certifies else (np.full_like(error, np.nan), error)
    solution = Solution(gap=gap, residual=residual, converged=error <= settings.tol, **results)
    if settings.history:
        length = solution.n_iter.max() + 1
        padded = [np.pad(trace, [(0, 0), (0, 0), (0, length - trace.shape[2])]) for trace in traces]
        stopped = np.arange(length) > solution.n_iter[:, None]
        final = np.stack([solution.objective, error])[:, :, None]
        solution.objective_history, solution.gap_history = np.where(stopped, final, np.concatenate(padded, 1))
    return solution
