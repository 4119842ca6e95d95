"""Model inputs that stay resident on a device and hand out batches of rows."""

import warnings
from collections.abc import Callable, Iterator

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


Features = torch.Tensor | ExpandedFeatures | SparseFeatures


def take(source: Features, rows: RowIndex) -> torch.Tensor:
    if isinstance(source, torch.Tensor) and isinstance(rows, torch.Tensor):
        return source.index_select(0, rows)  # twice as fast as source[rows]
    return source[rows]


def chunks(features: Features, size: int = 1024) -> Iterator[torch.Tensor]:
    """All rows in order. On a CPU, small chunks stay in the cache."""
    for start in range(0, len(features), size):
        yield features[start : start + size]


def resident(features: Features, device: torch.device) -> Features:
    """Move to the device for training, encoding the whole table once if it is small."""
    features = features.to(device)
    if isinstance(features, ExpandedFeatures) and len(features) * features.shape[1] <= 2**24:
        whole = features.compact.new_empty(features.shape)
        for part, chunk in zip(whole.split(2048), chunks(features, 2048), strict=True):
            part.copy_(chunk)
        return whole
    return features


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Share an array's memory as float32 where possible. The tensor is only ever read."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))
