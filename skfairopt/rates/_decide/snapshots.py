"""Frozen classifiers, and mixtures of them."""

import copy
import threading
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from ..._core.storage import storable
from ..._training.features import Features, by_chunks
from .._game.ensemble import MEMBERS, Ensemble, logits_of


@storable("rates-network")
@dataclass(repr=False)
class NetworkSnapshot:
    """scores = h[:, units:] + relu(h[:, :units]) @ second, where h = x @ first + bias.

    Its *basis*, in which the scores are linear, is the hidden layer followed by the inputs.
    """

    first: torch.Tensor
    bias: torch.Tensor
    second: torch.Tensor
    _copies: dict[tuple, list[torch.Tensor]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, module: Ensemble) -> Self:
        """The members' mean, as a single wider network."""

        def merged(matrix: torch.Tensor) -> torch.Tensor:
            hidden, linear = module.split(matrix.detach().cpu())
            return torch.cat([hidden.flatten(1), linear.mean(dim=1)], dim=1)

        first = merged(module.first)
        if module.residual:
            first[-module.n_outputs :, -module.n_outputs :] += torch.eye(module.n_outputs)
        second = module.second.detach().cpu().transpose(1, 2).flatten(0, 1) / MEMBERS
        return cls(first, merged(module.bias.T)[0], second)

    def scores_and_basis(self, x: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        key = (x.device, x.dtype)
        if key not in self._copies:
            self._copies[key] = [weight.to(*key) for weight in (self.first, self.bias, self.second)]
        first, bias, second = self._copies[key]
        both = torch.addmm(bias, x, first)
        hidden = both[:, : len(second)].relu()
        return torch.addmm(both[:, len(second) :], hidden, second), [hidden, x]

    def scores(self, x: torch.Tensor) -> torch.Tensor:
        """In float64, so that a row's decision does not depend on its batch."""
        return self.scores_and_basis(x.double())[0]

    def shifted(self, changes: list[torch.Tensor], offset: torch.Tensor) -> Self:
        """The snapshot whose scores gain `offset`, and each part of the basis times its change."""
        first, bias, units = self.first.clone(), self.bias.clone(), len(self.second)
        first[:, units:] += changes[1]
        bias[units:] += offset
        return replace(self, first=first, bias=bias, second=self.second + changes[0])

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

    @classmethod
    def of(cls, module: torch.nn.Module) -> Self:
        frozen = copy.deepcopy(module).cpu().eval()
        frozen.zero_grad()
        return cls(frozen)

    @torch.no_grad()
    def scores_and_basis(self, x: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        if x.device not in self._copies:
            self._copies[x.device] = _tapped(copy.deepcopy(self.module).to(x.device))
        _TAP.last = None
        scores = logits_of(self._copies[x.device], x)
        basis = _TAP.last if _TAP.last is not None and _TAP.last.shape[:-1] == (len(x),) else scores
        if self.change is not None and self.offset is not None:
            scores = scores + basis @ self.change.to(x.device) + self.offset.to(x.device)
        return scores, [basis]

    def scores(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores_and_basis(x)[0].double()

    def shifted(self, changes: list[torch.Tensor], offset: torch.Tensor) -> Self:
        if self.change is None or self.offset is None:
            return replace(self, change=changes[0], offset=offset)
        return replace(self, change=self.change + changes[0], offset=self.offset + offset)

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


def snapshot_probabilities(snapshots: list[Snapshot], features: Features, device: torch.device) -> np.ndarray:
    """Shape (snapshots, rows, classes)."""
    scores = by_chunks(
        lambda x: torch.stack([one.scores(x).T for one in snapshots]), features.to(device), dim=2
    )
    return by_class(scores).softmax(dim=1).cpu().numpy().transpose(0, 2, 1)


@dataclass
class Mixture:
    snapshots: list[Snapshot]
    weights: np.ndarray
    randomized: bool

    def probabilities(self, features: Features, device: torch.device) -> np.ndarray:
        """The mean of the snapshots' probabilities or, if randomised, the chance of each decision."""
        each = snapshot_probabilities(self.snapshots, features, device)
        if self.randomized:
            each = each.argmax(axis=2)[..., None] == np.arange(each.shape[2])
        return np.einsum("s,srk->rk", self.weights, each, order="C")

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """What the rates count: classes or, if randomised, their chances."""
        return probabilities if self.randomized else probabilities.argmax(axis=1)


def draw(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One class for each row."""
    below = chances.cumsum(axis=1)
    return (rng.random((len(chances), 1)) * below[:, -1:] >= below[:, :-1]).sum(axis=1)
