"""Devices, seeds and threads, leaving PyTorch's global state as it was found."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController

CPU = torch.device("cpu")

_GLOBAL_GENERATOR = threading.RLock()


def resolve_device(device: Any, *, large: bool) -> torch.device:
    """The device to train on. "auto" takes a GPU only for `large` work: small work is faster on the CPU."""
    if isinstance(device, str) and device == "auto":
        return torch.device("cuda") if large and torch.cuda.is_available() else CPU
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.") from None
    if resolved.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={device!r}, but PyTorch sees no CUDA device. Use device='auto' or 'cpu'.")
    return resolved


def inference_device(device: Any, *, large: bool) -> torch.device:
    """The device to predict on: a model fitted on a GPU must still work without one."""
    return resolve_device(device, large=large) if large and torch.cuda.is_available() else CPU


def draw_seed(random_state: Any) -> int:
    """One seed for a fit. None takes fresh entropy rather than advancing NumPy's global generator."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators that a user's module draws from, then restore them.

    Threads take turns here, so our own modules use a `torch.Generator` instead.
    """
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def threads_for(*, large: bool) -> Iterator[None]:
    """Run small work on one thread: more are no faster, and would make rounding depend on the job count."""
    if large:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        torch.set_num_threads(before)


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Map work that releases Python's lock over as many threads as PyTorch may use."""
    threads = min(len(items), torch.get_num_threads())
    if threads < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
