"""Splitting many problems into chunks, and running those on the cores."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from tqdm.auto import tqdm

from ..._training.runtime import threads_for

T = TypeVar("T")


def map_chunks(
    solve: Callable[[slice], T], count: int, most_rows: int, workers: int, verbose: bool
) -> list[T]:
    """Chunks of equal size, as many for each worker. Each worker's own operations stay on one thread."""
    size = math.ceil(count / (workers * math.ceil(count / most_rows / workers)))
    chunks = [slice(start, start + size) for start in range(0, count, size)]
    if workers == 1:
        return [solve(rows) for rows in (tqdm(chunks, unit="chunk") if verbose else chunks)]
    with threads_for(large=False):
        pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
        try:
            done = pool.map(solve, chunks)
            return list(tqdm(done, total=len(chunks), unit="chunk") if verbose else done)
        finally:
            pool.shutdown(cancel_futures=True)
