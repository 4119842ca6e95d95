"""Frozen classifiers, and mixtures of them."""

import copy
import threading
from dataclasses import dataclass, field

import numpy as np
import torch

from ..._core.storage import storable
from ..._training.features import Features, by_chunks
from .._game.ensemble import logits_of

_SUREST = 30.0


@storable("rates-network")
@dataclass(repr=False)
class NetworkSnapshot:
    """scores = h[:, units:] + relu(h[:, :units]) @ second, where h = x @ first + bias."""

    first: torch.Tensor
    bias: torch.Tensor
    second: torch.Tensor
    _copies: dict[torch.device, list[torch.Tensor]] = field(default_factory=dict, init=False)

    def scores(self, x: torch.Tensor) -> torch.Tensor:
        """In float64, so that a row's decision does not depend on its batch."""
        if x.device not in self._copies:
            self._copies[x.device] = [
                w.to(x.device, torch.float64) for w in (self.first, self.bias, self.second)
            ]
        first, bias, second = self._copies[x.device]
        both = torch.addmm(bias, x.double(), first)
        return torch.addmm(both[:, len(second) :], both[:, : len(second)].relu(), second)

    def __repr__(self) -> str:
        return f"<snapshot: {len(self.first)} inputs, {len(self.second)} hidden units>"


@storable("rates-module")
@dataclass(repr=False)
class ModuleSnapshot:
    """scores = module(x) + basis @ change + offset. The basis is the input of its last linear layer."""

    module: torch.nn.Module
    change: torch.Tensor | None = None
    offset: torch.Tensor | None = None
    _copies: dict[torch.device, torch.nn.Module] = field(default_factory=dict, init=False)

    @torch.no_grad()
    def scores_and_basis(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if x.device not in self._copies:
            self._copies[x.device] = _tapped(copy.deepcopy(self.module).to(x.device))
        _TAP.last = None
        scores = logits_of(self._copies[x.device], x)
        basis = _TAP.last if _TAP.last is not None and _TAP.last.shape[:-1] == (len(x),) else scores
        if self.change is not None and self.offset is not None:
            scores = scores + basis @ self.change.to(x.device) + self.offset.to(x.device)
        return scores, basis

    def scores(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores_and_basis(x)[0].double()

    def __repr__(self) -> str:
        return f"<snapshot of {type(self.module).__name__}>"


_TAP = threading.local()


def _tapped(module: torch.nn.Module) -> torch.nn.Module:
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda _, inputs: setattr(_TAP, "last", inputs[0]))
    return module


Snapshot = NetworkSnapshot | ModuleSnapshot


def by_class(scores: torch.Tensor) -> torch.Tensor:
    """A score for each class along the second axis; a single score is that of the second of two classes."""
    return torch.cat([torch.zeros_like(scores), scores], dim=1) if scores.shape[1] == 1 else scores


def snapshot_scores(snapshots: list[Snapshot], features: Features, device: torch.device) -> np.ndarray:
    """Shape (snapshots, classes, rows)."""
    scores = by_chunks(
        lambda x: torch.stack([one.scores(x).T for one in snapshots]), features.to(device), dim=2
    )
    return by_class(scores).cpu().numpy()


def probabilities_of(scores: np.ndarray) -> np.ndarray:
    """From (..., classes, rows) to (..., rows, classes)."""
    return torch.from_numpy(scores).double().softmax(dim=-2).numpy().swapaxes(-1, -2)


@dataclass
class Mixture:
    snapshots: list[Snapshot]
    weights: np.ndarray
    randomized: bool

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """The mean of the snapshots' probabilities or, if randomised, the chance of each decision."""
        each = probabilities_of(scores)
        if self.randomized:
            each = each.argmax(axis=2)[..., None] == np.arange(each.shape[2])
        return np.einsum("s,srk->rk", self.weights, each, order="C").clip(max=1)

    def mean_scores(self, scores: np.ndarray) -> np.ndarray:
        """The snapshots' mean scores, in which a constant rule counts as no more than very sure."""
        limited = np.clip(scores - scores.mean(axis=1, keepdims=True), -_SUREST, _SUREST)
        return np.tensordot(self.weights, limited, 1)

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        """Of each class against the others, as (classes, rows)."""
        chances = probabilities_of(self.mean_scores(scores)) if self.randomized else self.combine(scores)
        chances = chances.clip(min=1e-300)
        return np.log(chances / (chances @ (1 - np.eye(chances.shape[1])))).T

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """What the rates count: classes or, if randomised, their chances."""
        return probabilities if self.randomized else probabilities.argmax(axis=1)


def draw(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One class for each row."""
    below = chances.cumsum(axis=1)
    return (rng.random((len(chances), 1)) * below[:, -1:] >= below[:, :-1]).sum(axis=1)
