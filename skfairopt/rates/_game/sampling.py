"""Which rows each batch holds and each member learns, with weights that keep every rate unbiased."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ..._measure.cells import Cells
from ..._training.batches import Batches, Rows
from ..._training.features import Features
from .._folds import deal

_ROWS_PER_RATE = 16


def _quotas(cells: Cells, sizes: np.ndarray, batch_size: int) -> np.ndarray:
    """How many rows each cell adds to every batch, so that no rate's rows are too rare to be seen."""
    if batch_size >= sizes.sum():
        return np.zeros_like(sizes)
    least = np.clip(2 * batch_size // cells.size, 2, _ROWS_PER_RATE)
    wanted = np.array([rate.batch_size or least for rate in cells.rules.basic_rates])
    shares = np.minimum(1, wanted / np.maximum(1, cells.members @ np.tile(sizes, 1 + len(cells.scales))))
    shares[shares <= batch_size / sizes.sum()] = 0
    return np.ceil(cells.greatest(shares) * sizes).astype(int)


class CellBatches(Batches):
    """Ordinary batches of the common cells' rows, each topped up with a quota of every rare cell's."""

    def __init__(self, dataset: Rows, batch_size: int, generator: torch.Generator, quota: np.ndarray) -> None:
        super().__init__(dataset, batch_size, generator)
        index = dataset.index
        cell = dataset.tensors["slots"][index][:, 0].cpu()
        quotas = torch.as_tensor(quota)
        rare = quotas[cell] > 0
        common = index[~rare.to(index.device)]
        self.common = Batches(Rows(dataset.targets, dataset.targets, common), batch_size, generator)
        self.n_batches = len(self.common) or math.ceil(len(index) / int(quotas.sum()))
        self.rare_rows, self.rare_cells = index.cpu()[rare], cell[rare]
        sizes = torch.bincount(self.rare_cells, minlength=len(quota))
        # One slot for each rare row of a batch: its cell's first position and size, its stride and its place.
        self.slots = [v.repeat_interleave(quotas) for v in (sizes.cumsum(0) - sizes, sizes, quotas)]
        self.places = torch.arange(int(quotas.sum())) - (quotas.cumsum(0) - quotas).repeat_interleave(quotas)

    def __len__(self) -> int:
        return self.n_batches

    def indices(self) -> list[torch.Tensor]:
        if not len(self.places):
            return self.common.indices()
        shuffled = torch.randperm(len(self.rare_rows), generator=self.generator)
        by_cell = self.rare_rows[shuffled[self.rare_cells[shuffled].argsort(stable=True)]]
        first, size, stride = self.slots
        turns = torch.arange(len(self))[:, None] * stride + self.places
        rare = by_cell[first + turns % size].to(self.dataset.index.device)
        return list(
            torch.cat([torch.stack(self.common.indices()), rare], dim=1) if len(self.common) else rare
        )


def _draws_per_batch(sizes: np.ndarray, quota: np.ndarray, batch_size: int) -> np.ndarray:
    """The chance that a given row of each cell is in a batch."""
    n_batches = max(1, math.ceil(sizes[quota == 0].sum() / batch_size))
    return np.where(quota > 0, quota / np.maximum(sizes, 1), 1 / n_batches)


def _standing_in(cells: Cells, uses: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Weights (rows, members) under which a batch's used (row, member) pairs stand for their whole cell."""
    used = np.bincount(cells.of_row, cells.weights * uses.sum(axis=1), cells.size)
    scale = cells.slot_weights[: cells.size] / np.where(used > 0, used * chances, np.inf)
    return uses * (cells.weights * scale[cells.of_row]).astype(np.float32)[:, None]


@dataclass
class Roles:
    """Masks of the rows that train and validate, and the per-row arrays of their batches.

    `learns` is (rows, members).
    """

    training: np.ndarray
    validating: np.ndarray
    learns: np.ndarray
    quota: np.ndarray
    arrays: dict[str, np.ndarray]

    def datasets(self, features: Features, device: torch.device) -> tuple[Rows, Rows | None]:
        tensors = {name: torch.as_tensor(array, device=device) for name, array in self.arrays.items()}
        train, valid = (
            Rows(features, index=torch.as_tensor(np.flatnonzero(rows), device=device), **tensors)
            for rows in (self.training, self.validating)
        )
        return train, valid if len(valid) else None


def assign_roles(
    cells: Cells, members: int, batch_size: int, validated: float, judged: float, seed: int
) -> Roles:
    """`validated` and `judged` are the shares of the rows that are kept from the loss for those jobs.

    Each of several members also leaves out one fold. The multipliers follow the scores of unseen rows.
    """
    rng = np.random.default_rng(seed)
    lots = deal(cells, rng) if validated or judged else np.where(cells.weights > 0, 0, np.nan)
    validating, training = lots < validated, lots >= validated
    learns = (lots >= validated + judged * (1 - validated))[:, None]
    if members > 1:
        learns = learns & (np.floor(deal(cells, rng) * members)[:, None] != np.arange(members))
    judges = training[:, None] & ~(
        learns.any(axis=1, keepdims=True).repeat(members, axis=1) if judged else learns
    )
    # A cell too small to spare a row is judged on the rows that it has.
    spared = np.bincount(cells.of_row, judges.any(axis=1), cells.size) > 0
    judges |= learns & ~spared[cells.of_row, None]

    sizes = np.bincount(cells.of_row[training], minlength=cells.size)
    quota = _quotas(cells, sizes, batch_size)
    chances = _draws_per_batch(sizes, quota, batch_size)
    learn, judge = (_standing_in(cells, uses, chances) for uses in (learns, judges))
    if validating.any():
        scale = cells.weights.sum() / cells.weights[validating].mean()
        learn[validating, 0] = cells.weights[validating] * scale
    arrays = {
        "slots": cells.slots().T.copy(),
        "learn": learn,
        "judge": judge,
        "y": cells.labels[cells.of_row],
    }
    if len(cells.scales):
        arrays["scales"] = np.pad(cells.scales.T, ((0, 0), (1, 0)), constant_values=1).astype(np.float32)
    return Roles(training, validating, learns, quota, arrays)
