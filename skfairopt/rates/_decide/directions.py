"""A few directions, linear in a snapshot's last layer, along which the constraints' rates move cheaply."""

from dataclasses import dataclass

import numpy as np
import torch

from ..._measure.cells import Cells
from ..._training.features import Features, as_tensor, by_chunks, take
from .snapshots import Snapshot, by_class

_SAMPLE_ROWS, _ROWS_PER_RATE = 3000, 80
_WIDEST_BASIS = 1200
_MOST_DIRECTIONS, _MOST_ENTRIES = 200, 10**8
_RIDGE = 10.0


@dataclass
class Directions:
    """Direction j adds `offsets[:, j]`, and each part of the basis times `changes[..., j]`, to the scores.

    `scores` is (classes, rows) at the start, and `moves` (directions, outputs, rows).
    """

    start: Snapshot
    changes: list[torch.Tensor]
    offsets: torch.Tensor
    scores: np.ndarray
    moves: np.ndarray

    def move(self, position: np.ndarray) -> np.ndarray:
        """The change in the scores by class."""
        change = np.tensordot(position.astype(np.float32), self.moves, 1)
        return np.vstack([np.zeros_like(change), change]) if len(change) == 1 else change

    def snapshot(self, position: np.ndarray) -> Snapshot:
        if not position.any():
            return self.start
        amounts = as_tensor(position)
        return self.start.shifted([change @ amounts for change in self.changes], self.offsets @ amounts)


def find_directions(
    start: Snapshot,
    features: Features,
    device: torch.device,
    cells: Cells,
    atoms: list[int],
    rng: np.random.Generator,
) -> Directions:
    """The intercepts, and a Newton step for each basic rate in `atoms`; whitened near the boundary."""
    for_rare_rates = cells.greatest(_ROWS_PER_RATE / np.maximum(cells.counts, 1))
    chances = for_rare_rates.clip(min=_SAMPLE_ROWS / np.count_nonzero(cells.weights)).clip(max=1)
    rows = np.flatnonzero((rng.random(len(cells.of_row)) < chances[cells.of_row]) & (cells.weights > 0))
    scores, parts = start.scores_and_basis(take(features, torch.as_tensor(rows, device=device)))
    scores, parts, cell = scores.cpu(), [part.cpu() for part in parts], cells.of_row[rows]
    n_outputs = scores.shape[1]

    # The loss's curvature, floored so that a confident model still has rows to move.
    probabilities = by_class(scores).softmax(dim=1)
    curvature = (1 - probabilities.square().sum(dim=1)) / 2 + 0.005
    weights = as_tensor(cells.weights[rows] / chances[cell]) * curvature
    weights /= weights.sum()
    narrowings = [_narrowing(part, cell, weights, first=at == 0) for at, part in enumerate(parts)]
    basis = torch.cat(
        [part.to_dense() * n if n.ndim == 1 else part @ n for part, n in zip(parts, narrowings, strict=True)],
        1,
    )
    mean = weights @ basis
    basis = (basis - mean) * weights.sqrt()[:, None]
    gram = (basis.T @ basis).double()

    hits, weighted = cells.hits[atoms], (basis * weights.sqrt()[:, None]).numpy()
    pulls = np.stack([hits[:, cell * cells.n_classes + k] @ weighted for k in range(cells.n_classes)])
    pulls = np.diff(pulls, axis=0) if n_outputs == 1 else pulls - pulls.mean(axis=0)
    ridge = _RIDGE / (len(rows) * float(curvature.mean())) * torch.eye(len(gram))
    steps = torch.linalg.solve(gram + ridge, torch.as_tensor(pulls).permute(2, 0, 1).flatten(1))
    most = int(np.clip(_MOST_ENTRIES // (len(cells.of_row) * n_outputs), 4, _MOST_DIRECTIONS))
    steps = _whitened(steps.view(len(gram), n_outputs, len(atoms)), gram, most).float()

    steps = torch.cat([steps.new_zeros(len(gram), n_outputs, n_outputs), steps], dim=2)
    offsets = torch.eye(n_outputs, steps.shape[2]) - torch.einsum("b,bop->op", mean, steps)
    blocks = zip(narrowings, steps.split([n.shape[-1] for n in narrowings]), strict=True)
    changes = [
        n[:, None, None] * block if n.ndim == 1 else torch.tensordot(n, block, 1) for n, block in blocks
    ]
    return Directions(start, changes, offsets, *_on_all_rows(start, features, device, changes, offsets))


def _narrowing(part: torch.Tensor, cell: np.ndarray, weights: torch.Tensor, first: bool) -> torch.Tensor:
    """A scale for each column of a part of the basis or, if it is too wide, a projection on cell means."""
    if part.shape[1] > _WIDEST_BASIS:
        members = torch.nn.functional.one_hot(torch.as_tensor(cell % 64)) * weights[:, None]
        means = part.T @ (members / members.sum(dim=0).clamp(min=1e-12))
        contrasts = means - part.T @ weights[:, None]
        return contrasts * 0.5 / (part @ contrasts).std(dim=0).clamp(min=1e-6)
    if not first:
        return torch.ones(part.shape[1])
    spread = (weights @ (part - weights @ part).square()).sqrt()
    return torch.where(spread > 1e-3, 0.3 / spread, 0.0)  # hidden units have no natural scale


def _whitened(steps: torch.Tensor, gram: torch.Tensor, most: int) -> torch.Tensor:
    """Uncorrelated combinations of the steps, each of which moves the scores by about one."""
    overlaps = steps.flatten(0, 1).T @ torch.tensordot(gram, steps, 1).flatten(0, 1)
    scales = overlaps.diagonal().clamp(min=1e-30).rsqrt()
    values, vectors = torch.linalg.eigh(overlaps * scales * scales[:, None])
    kept = (values > 1e-3).nonzero()[-most:, 0]
    return steps @ (scales[:, None] * vectors[:, kept] / values[kept].sqrt())


def _on_all_rows(
    start: Snapshot,
    features: Features,
    device: torch.device,
    changes: list[torch.Tensor],
    offsets: torch.Tensor,
) -> tuple[np.ndarray, np.ndarray]:
    maps = [change.permute(0, 2, 1).flatten(1).to(device) for change in changes]
    shifts = offsets.T.flatten().to(device)

    def scores_then_moves(x: torch.Tensor) -> torch.Tensor:
        scores, parts = start.scores_and_basis(x)
        moves = sum((part @ matrix for part, matrix in zip(parts, maps, strict=True)), shifts)
        return torch.cat([scores.T, moves.T])

    both = by_chunks(scores_then_moves, features, dim=1).cpu().view(-1, len(offsets), len(features))
    return by_class(both[:1])[0].numpy(), both[1:].numpy()
