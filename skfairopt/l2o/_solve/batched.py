"""Running a rule on all the problems of a call, a chunk at a time."""

from typing import Any

import numpy as np
import torch

from ..._training.runtime import threads_for
from .._inputs.arrays import as_double
from .._inputs.inputs import Inputs
from .._rules.update import Update
from .chunks import map_chunks
from .engine import Settings, solve
from .solution import Solution

# Values in a chunk's vectors, and in its own matrices. On a CPU they stay in the cache.
_CPU_CELLS, _GPU_CELLS = (2**18, 2**21), (2**24, 2**27)
# Threads gain nothing on chunks with fewer values than this: they would wait for the interpreter.
_THREAD_CELLS = 2**17
_COLUMNS = {"objective": float, "error": float, "work": float, "n_iter": np.int64, "fell_back": bool}


def solve_batched(
    update: Update, inputs: Inputs, settings: Settings, device: torch.device, verbose: bool
) -> Solution:
    """The solution at each of the alphas, each starting from the last."""
    # Chunks write into these: small results kept between large temporaries would fragment the heap.
    results = {name: np.empty(inputs.alphas.shape, dtype) for name, dtype in _COLUMNS.items()}
    results["x"], shift = np.empty((*inputs.alphas.shape, inputs.n)), inputs.shift

    def solve_chunk(rows: slice) -> np.ndarray | None:
        start = as_double(inputs.starts(rows), device) if inputs.warm else None
        for step, problems in enumerate(inputs.batches(rows, device)):
            ledger = solve(update, problems, start, settings)
            start = ledger.x
            if shift:
                ledger.x = ledger.x - shift
                # Subtracting a large shift rounds x, and the certificate must hold for what is returned.
                ledger.objective, ledger.error, _ = problems.evaluate(ledger.x + shift)
            for name, values in results.items():
                torch.from_numpy(values[step, rows]).copy_(getattr(ledger, name))
        return None if ledger.trace is None else torch.stack(ledger.trace, 2).cpu().numpy()

    cells = len(inputs) * (max(inputs.m, inputs.n) if inputs.shared else inputs.n * (inputs.m // 8 + 1))
    workers = max(1, min(torch.get_num_threads(), len(inputs), cells // _THREAD_CELLS))
    # The user's operator may not be safe to call from two threads, so it keeps PyTorch's own.
    alone = device.type == "cuda" or inputs.matrix_free
    with threads_for(large=alone):
        size = _chunk_rows(inputs, update, device)
        traces = map_chunks(solve_chunk, len(inputs), size, 1 if alone else workers, verbose)
    return _assemble(results, traces, settings, inputs.certifies)


def _chunk_rows(inputs: Inputs, update: Update, device: torch.device) -> int:
    vectors, matrices = _GPU_CELLS if device.type == "cuda" else _CPU_CELLS
    # A dense matrix is read once for each chunk, so that needs enough rows to repay it.
    rows = max(vectors // max(inputs.m, inputs.n), 128 * inputs.dense) // update.footprint(inputs.n)
    return max(1, rows if inputs.shared else min(rows, matrices // (inputs.m * inputs.n)))


def _assemble(
    results: dict[str, np.ndarray], traces: list[Any], settings: Settings, certifies: bool
) -> Solution:
    error = results.pop("error")
    gap, residual = (error, None) if certifies else (np.full_like(error, np.nan), error)
    solution = Solution(gap=gap, residual=residual, converged=error <= settings.tol, **results)
    if settings.history:
        length = solution.n_iter.max() + 1
        padded = [np.pad(trace, [(0, 0), (0, 0), (0, length - trace.shape[2])]) for trace in traces]
        stopped = np.arange(length) > solution.n_iter[..., None]
        final = np.stack([solution.objective, error])[..., None]
        histories = np.where(stopped, final, np.concatenate(padded, 1)[:, None])
        solution.objective_history, solution.gap_history = histories
    return solution
