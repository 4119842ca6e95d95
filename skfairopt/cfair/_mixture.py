"""Snapshots of the model: their saved form, the choice of their weights, and their weighted mean."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch

from .._core.storage import storable
from .._training.features import Features, by_chunks
from ._figures import count, figures
from ._layers import Encoder, Model, Perceptron, encode
from ._objective import Outcomes, Variant

Votes = tuple[int, ...]

_CHUNK_ROWS = 512
_VOTES = 5
_SHRINKAGE_ROWS = 50


@storable("cfair-snapshot")
@dataclass(repr=False, eq=False)
class Snapshot:
    """The model after one epoch. `encoder` is a list of (weight, bias) or a copy of the user's module."""

    epoch: int
    encoder: Any
    head: list[tuple[torch.Tensor, torch.Tensor]]
    _built: dict[torch.device, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, model: Model, epoch: int) -> "Snapshot":
        """Take over a model that nothing else uses."""
        model.cpu().eval().requires_grad_(False).zero_grad()
        encoder = model.encoder.layers if isinstance(model.encoder, Encoder) else model.encoder
        return cls(epoch, encoder, model.head.layers)

    def __repr__(self) -> str:
        return f"Snapshot(epoch={self.epoch})"

    def on(self, device: torch.device) -> tuple[torch.nn.Module, Perceptron]:
        """The encoder and the head. Ours run in float64, so that a row's result is the same in any batch."""
        if device not in self._built:
            own = not isinstance(self.encoder, torch.nn.Module)
            encoder = Encoder(self.encoder).double() if own else copy.deepcopy(self.encoder)
            self._built[device] = encoder.to(device), Perceptron(self.head).double().to(device)
        return self._built[device]


@torch.no_grad()
def blend(
    snapshots: Sequence[Snapshot],
    weights: np.ndarray,
    features: Features,
    device: torch.device,
    *,
    classify: bool,
) -> np.ndarray:
    """The weighted mean of the snapshots' representations or, to `classify`, of their probabilities."""
    models = [snapshot.on(device) for snapshot in snapshots]
    dtype = torch.float64 if isinstance(models[0][0], Encoder) else torch.float32
    shares = torch.tensor(weights, dtype=torch.float64, device=device)

    def mean(chunk: torch.Tensor) -> torch.Tensor:
        x = chunk.to(dtype)
        outputs = [encode(encoder, x).double() for encoder, _ in models]
        if classify:
            outputs = [head(z).softmax(0) for (_, head), z in zip(models, outputs, strict=True)]
        return (shares[:, None, None] * torch.stack(outputs)).sum(dim=0).T

    return np.ascontiguousarray(by_chunks(mean, features.to(device), _CHUNK_ROWS).cpu().numpy())


def choose_weights(
    probabilities: Sequence[np.ndarray], rows: Outcomes, variant: Variant, mu: float
) -> np.ndarray:
    """Share a few votes among the snapshots so that the mixture's error plus its gaps is low.

    The figures are those of the mixture's own argmax, which is not linear in the weights: hence a local
    search, from the latest snapshots and from the best single one.
    """
    decisions = np.array([chances.argmax(axis=1) for chances in probabilities])
    contested = (decisions != decisions[0]).any(axis=0)
    settled = count(rows.take(~contested), decisions[0, ~contested])
    rows, open_chances = rows.take(contested), [chances[contested] for chances in probabilities]

    @cache
    def cost(votes: Votes) -> float:
        mixed = np.sum([open_chances[i] for i in votes], axis=0)
        found = figures(settled + count(rows, mixed.argmax(axis=1)), _SHRINKAGE_ROWS)
        error = found["balanced_error" if variant.balanced else "error"]
        return error + min(mu, 1.0) * sum(found[name] for name in variant.gaps)

    latest_first = range(len(probabilities))[::-1]
    spread = tuple(sorted(latest_first[vote % len(latest_first)] for vote in range(_VOTES)))
    single = min(((i,) * _VOTES for i in latest_first), key=cost)
    votes = min((_improve(start, latest_first, cost) for start in (spread, single)), key=cost)
    return np.bincount(votes, minlength=len(probabilities)) / _VOTES


def _improve(votes: Votes, snapshots: range, cost: Callable[[Votes], float]) -> Votes:
    """Move one vote at a time, for as long as that lowers the cost."""
    while True:
        moves = (tuple(sorted((*votes[:v], i, *votes[v + 1 :]))) for v in range(_VOTES) for i in snapshots)
        best = min(moves, key=cost)
        if cost(best) >= cost(votes):
            return votes
        votes = best
