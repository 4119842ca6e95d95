"""Which rows each batch holds and each member learns, with weights that keep every rate unbiased."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ..._data.targets import hold_out
from ..._measure.cells import Cells
from ..._training.batches import Batches, Rows
from ..._training.features import Features

_ROWS_PER_RATE = 16


def _quotas(cells: Cells, sizes: np.ndarray, batch_size: int) -> np.ndarray:
    """How many rows each cell adds to every batch, so that no rate's rows are too rare to be seen."""
    if batch_size >= sizes.sum():
        return np.zeros_like(sizes)
    least = np.clip(2 * batch_size // cells.size, 2, _ROWS_PER_RATE)
    wanted = np.array([atom.batch_size or least for atom in cells.plan.atoms])
    shares = np.minimum(1, wanted / np.maximum(1, cells.members @ sizes))
    shares[shares <= batch_size / sizes.sum()] = 0
    return np.ceil(cells.greatest(shares) * sizes).astype(int)


class CellBatches(Batches):
    """Ordinary batches of the common cells' rows, each topped up with a quota of every rare cell's."""

    def __init__(self, dataset: Rows, batch_size: int, generator: torch.Generator, quota: np.ndarray) -> None:
        super().__init__(dataset, batch_size, generator)
        index = dataset.index
        cell = dataset.tensors["cell"][index].cpu()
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


def folds(cells: Cells, rows: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal each cell's `rows` out evenly among the folds; other rows get -1."""
    shuffled = rng.permutation(np.flatnonzero(rows))
    order = shuffled[np.argsort(cells.of_row[shuffled].astype(np.min_scalar_type(cells.size)), kind="stable")]
    dealt = np.full(len(rows), -1)
    dealt[order] = np.arange(len(order)) % n_folds
    return dealt


def _standing_in(cells: Cells, uses: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Weights (rows, members) under which a batch's used (row, member) pairs stand for their whole cell."""
    used = np.bincount(cells.of_row, cells.weights * uses.sum(axis=1), cells.size)
    scale = cells.cell_weights / np.where(used > 0, used * chances, np.inf)
    return uses * (cells.weights * scale[cells.of_row]).astype(np.float32)[:, None]


@dataclass
class Roles:
    """Masks of the rows that train and validate, and the per-row arrays of their batches.

    `learns` is (rows, members). In two-dataset training, `judged` marks the rows that move the multipliers.
    """

    training: np.ndarray
    validating: np.ndarray
    learns: np.ndarray
    judged: np.ndarray | None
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
    """`validated` and `judged` are the shares of the rows that are kept from the loss for those jobs."""
    rng = np.random.default_rng(seed)
    training = cells.weights > 0
    validating, judging = np.zeros_like(training), np.zeros_like(training)
    for held, fraction in ((validating, validated), (judging, judged)):
        if fraction:
            free = training & ~validating
            held[free] = hold_out(cells.of_row[free], fraction, rng)
    training &= ~validating
    learning = training & ~judging

    unseen = folds(cells, learning, members, rng)[:, None] == np.arange(members)
    learns = learning[:, None] & (~unseen if members > 1 else True)
    # Seen rows flatter a floor or a cap, so those are judged on unseen scores. A gap can err either way and
    # must hold on the seen rows too, so there both count equally.
    judges = unseen.astype(np.uint8)
    if all(check.compares for check in cells.plan.checks):
        judges = learns + max(1, members - 1) * judges
    if judged:
        # A cell too small to spare a row is judged on the rows that it has.
        spared = np.bincount(cells.of_row[judging], minlength=cells.size) > 0
        judges = np.where(spared[cells.of_row, None], judging[:, None], judges)

    sizes = np.bincount(cells.of_row[training], minlength=cells.size)
    quota = _quotas(cells, sizes, batch_size)
    chances = _draws_per_batch(sizes, quota, batch_size)
    learn, judge = (_standing_in(cells, uses, chances) for uses in (learns, judges))
    if validated:
        learn[validating, 0] = (
            cells.weights[validating] / cells.weights[validating].mean() * cells.weights.sum()
        )
    arrays = {"cell": cells.of_row, "learn": learn, "judge": judge, "y": cells.labels[cells.of_row]}
    return Roles(training, validating, learns, judges.any(axis=1) if judged else None, quota, arrays)
