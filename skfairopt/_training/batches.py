"""skorch's dataset and iterator, as slices of tensors that already sit on the device."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from skorch.dataset import Dataset

from .features import Features, RowIndex, take

Batch = tuple[dict[str, torch.Tensor], torch.Tensor]


class Rows(Dataset):
    """Per-row tensors on one device. A batch is `({"X": features, **extras}, y)`.

    `index` restricts the set to some rows without copying them.
    """

    def __init__(
        self, features: Features, y: torch.Tensor, index: torch.Tensor | None = None, **extras: torch.Tensor
    ) -> None:
        self.tensors: dict[str, Features] = {"X": features, **extras}
        self.targets = y
        self.index = torch.arange(len(y), device=y.device) if index is None else index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, positions: RowIndex) -> Batch:
        return self.gather(self.index[positions])

    def gather(self, rows: torch.Tensor) -> Batch:
        """The batch of these rows of the underlying tensors."""
        return {name: take(tensor, rows) for name, tensor in self.tensors.items()}, take(self.targets, rows)

    @property
    def X(self) -> "Rows":
        """With `y`, what skorch's scoring callbacks read when they do not cache."""
        return self

    @property
    def y(self) -> torch.Tensor:
        return take(self.targets, self.index)


class Batches:
    """Batches of equal size in a new order each epoch, or all rows in order if there is no `generator`."""

    def __init__(self, dataset: Rows, batch_size: int, generator: torch.Generator | None = None, **_: Any):
        self.dataset, self.batch_size, self.generator = dataset, batch_size, generator

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)

    def indices(self) -> list[torch.Tensor]:
        """One epoch's rows, batch by batch."""
        index = self.dataset.index
        if self.generator is None or len(self) == 1:
            return list(index.split(self.batch_size))
        order = torch.randperm(len(index), generator=self.generator).to(index.device)
        # A short last batch would be noisy and need its own CUDA graph, so a few rows come twice.
        size = math.ceil(len(index) / len(self))
        order = torch.cat([order, order[: size * len(self) - len(index)]])
        return list(index[order].split(size))

    def __iter__(self) -> Iterator[Batch]:
        return map(self.dataset.gather, self.indices())
