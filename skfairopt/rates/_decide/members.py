"""A trained module as members, whose last layers can be adjusted and merged into one snapshot."""

import copy

import numpy as np
import torch

from ..._training.features import Features, by_chunks
from .._game.ensemble import MEMBERS, Ensemble
from .snapshots import ModuleSnapshot, NetworkSnapshot, Snapshot, by_class

# What is added to the scores: (members, hidden units, outputs), (members, inputs, outputs), (members,
# outputs).
Change = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Members:
    """The user's module, which is a single member."""

    def __init__(self, module: torch.nn.Module) -> None:
        frozen = copy.deepcopy(module).cpu().eval()
        frozen.zero_grad()
        self._plain = ModuleSnapshot(frozen)

    def outputs(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Scores (members, outputs, rows), hidden units (members, units, rows), and the adjustable inputs."""
        scores, hidden = self._plain.scores_and_basis(x)
        return scores.T[None], hidden.T[None], hidden[:, :0]

    def snapshot(self, change: Change | None = None) -> Snapshot:
        if change is None:
            return self._plain
        return ModuleSnapshot(self._plain.module, change[0][0], change[2][0])

    def mean_outputs(
        self, features: Features, shares: torch.Tensor, change: Change | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores by class, and the outputs of `change`, with each row's `shares` of the members."""
        done, n_changed = 0, 0 if change is None else change[2].shape[1]

        def means(x: torch.Tensor) -> torch.Tensor:
            nonlocal done
            scores, hidden, inputs = self.outputs(x)
            each, done = [by_class(scores)], done + len(x)
            if change is not None:
                on_hidden, on_inputs, offset = (part.to(x.device) for part in change)
                by_input = (inputs @ on_inputs.transpose(0, 1).flatten(1)).T.reshape(
                    len(offset), n_changed, len(x)
                )
                each.append(on_hidden.mT @ hidden + by_input + offset[..., None])
            return (torch.cat(each, dim=1) * shares[:, None, done - len(x) : done].to(x.device)).sum(dim=0)

        both = by_chunks(means, features, dim=1).cpu().numpy()
        return both[: len(both) - n_changed], both[len(both) - n_changed :]


class EnsembleMembers(Members):
    """The default network. Monotone inputs cannot be adjusted."""

    def __init__(self, module: Ensemble) -> None:
        self.module = module.requires_grad_(False)
        module.split(module.bias.T)[1].sub_(module.threshold[:, 0])
        module.threshold.zero_()

    def outputs(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        linear, hidden = self.module.layer(x)
        scores = self.module.combine(x, linear, self.module.second.bmm(hidden))
        return scores, hidden, x * self.module.free if self.module.monotone else x

    def blend(self, on_base: float, on_own: float, offset: np.ndarray) -> None:
        """Make the scores `on_base` times the base model's, plus `on_own` times their own, plus `offset`."""
        module = self.module
        for weight in (module.first, module.bias.T):
            module.split(weight)[1].mul_(on_own)
        module.second.mul_(on_own)
        module.kept.mul_(on_own).add_(on_base)
        module.split(module.bias.T)[1].add_(module.bias.new_tensor(offset) + on_base * module.prior[:, 0])

    def snapshot(self, change: Change | None = None) -> Snapshot:
        """The members' mean, as a single wider network."""
        module = self.module

        def merged(matrix: torch.Tensor, added: torch.Tensor | float) -> torch.Tensor:
            hidden, linear = module.split(matrix.cpu())
            return torch.cat([hidden.flatten(1), linear.mean(dim=1) + added], dim=1)

        second, on_inputs, offset = module.second.cpu().mT, torch.zeros(()), torch.zeros(())
        if change is not None:
            second, offset = second + change[0], change[2].mean(dim=0)
            on_inputs = change[1].mean(dim=0) * module.free.cpu()[:, None]
        first = merged(module.first, on_inputs)
        if module.residual:
            kept = module.kept.mean().cpu()
            first[-module.n_outputs :, -module.n_outputs :] += kept * torch.eye(module.n_outputs)
            offset = offset - kept * module.prior[:, 0].cpu()
        return NetworkSnapshot(first, merged(module.bias.T, offset)[0], second.flatten(0, 1) / MEMBERS)


def members_of(module: torch.nn.Module) -> Members:
    return EnsembleMembers(module) if isinstance(module, Ensemble) else Members(module)
