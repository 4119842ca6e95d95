"""Model inputs that stay resident on a device and hand out batches of rows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse

RowIndex = slice | torch.Tensor


class ExpandedFeatures:
    """A compact table whose wide encoding is computed one batch at a time."""

    def __init__(self, compact: torch.Tensor, expand: Callable[[torch.Tensor], torch.Tensor], width: int):
        self.compact, self.expand = compact, expand
        self.shape = (len(compact), width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: RowIndex) -> torch.Tensor:
        return self.expand(take(self.compact, rows))

    def to(self, device: torch.device) -> "ExpandedFeatures":
        return ExpandedFeatures(self.compact.to(device), self.expand, self.shape[1])


class SparseFeatures:
    """A CSR matrix whose batches are sparse tensors. `batch @ weights` works on them, with gradients."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device | str = "cpu") -> None:
        self.matrix, self.device = matrix, device
        self.shape: tuple[int, int] = matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: RowIndex) -> torch.Tensor:
        batch = self.matrix[rows if isinstance(rows, slice) else rows.cpu().numpy()].tocoo()
        indices = torch.from_numpy(np.vstack(batch.coords).astype(np.int64))
        values = torch.from_numpy(batch.data)
        return torch.sparse_coo_tensor(indices, values, batch.shape, check_invariants=False).to(self.device)

    def to(self, device: torch.device) -> "SparseFeatures":
        return SparseFeatures(self.matrix, device)


class JoinedFeatures:
    """Dense features followed by more columns, without a copy of either."""

    def __init__(self, features: "Features", extra: torch.Tensor) -> None:
        self.features, self.extra = features, extra
        self.shape: tuple[int, int] = (len(extra), features.shape[1] + extra.shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: RowIndex) -> torch.Tensor:
        return torch.cat([take(self.features, rows), take(self.extra, rows)], dim=1)

    def to(self, device: torch.device) -> "JoinedFeatures":
        return JoinedFeatures(self.features.to(device), self.extra.to(device))


Features = torch.Tensor | ExpandedFeatures | SparseFeatures | JoinedFeatures


def take(source: Features, rows: RowIndex) -> torch.Tensor:
    if isinstance(source, torch.Tensor) and isinstance(rows, torch.Tensor):
        return source.index_select(0, rows)  # twice as fast as source[rows]
    return source[rows]


def compact_table(features: Features) -> np.ndarray:
    """Dense features on the CPU, with one column for each number, flag and category."""
    table: Any = features.compact if isinstance(features, ExpandedFeatures) else features
    return table.numpy()


def by_chunks(
    function: Callable[[torch.Tensor], torch.Tensor], features: Features, size: int = 1024, dim: int = 0
) -> torch.Tensor:
    """`function` of all the rows, which run along `dim` of its result. `size` rows stay in a CPU's cache.

    Results go straight into one tensor: kept in a list, they pin gigabytes of freed heap between them.
    """
    head = features[:size]
    size, part = (size if head.is_cpu else 32 * size), function(head)
    if len(head) == len(features):
        return part
    whole = part.new_empty(*part.shape[:dim], len(features), *part.shape[dim + 1 :])
    whole.narrow(dim, 0, len(head)).copy_(part)
    for start in range(len(head), len(features), size):
        part = function(features[start : start + size])
        whole.narrow(dim, start, part.shape[dim]).copy_(part)
    return whole


def resident(features: Features, device: torch.device) -> Features:
    """Move to the device for training, encoding the whole table once if it is small."""
    features = features.to(device)
    if isinstance(features, ExpandedFeatures | JoinedFeatures) and len(features) * features.shape[1] <= 2**24:
        return by_chunks(lambda x: x, features, 2048)
    return features


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Share an array's memory as float32 where possible. The tensor is only ever read."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))
