"""The skorch net: the model descends the proxies while the multipliers ascend the exact values."""

from typing import Any

import numpy as np
import torch

from ..._training.batches import Rows
from ..._training.features import Features, by_chunks
from ..._training.net import ClassifierNet
from .._decide.snapshots import ModuleSnapshot, NetworkSnapshot, Snapshot, by_class
from .ensemble import Ensemble, Penalty, member_scores
from .multipliers import Multipliers
from .relaxation import Costs, Relaxation
from .sampling import Roles

_ADAPTATIONS = 24
_WARM_UP = 0.12


class Referee(torch.nn.Module):
    """The criterion: the relaxed problem and its multipliers. `paces` scale each constraint's ascent."""

    def __init__(
        self, relaxation: Relaxation, costs: Costs, multipliers: Multipliers, paces: np.ndarray
    ) -> None:
        super().__init__()
        self.relaxation, self.costs, self.multipliers = relaxation, costs, multipliers
        self.full_paces = torch.nn.Buffer(torch.tensor(paces), persistent=False)
        self.paces = torch.nn.Buffer(torch.tensor(paces), persistent=False)
        self.epoch_total = torch.nn.Buffer(torch.zeros_like(self.paces), persistent=False)

    def forward(self, scores: torch.Tensor, cells: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return self.relaxation.proxies(self.costs, scores, cells, weights)

    def ascend(self, scores: torch.Tensor, cells: torch.Tensor, weights: torch.Tensor) -> None:
        violations = self.relaxation.exact(self.costs, scores, cells, weights)[1:]
        self.epoch_total.add_(violations)
        self.multipliers.update(violations * self.paces)


class RateNet(ClassifierNet):
    """Batches carry `cell`, and weights by member: `learn` for the proxies and `judge` for the exact values.

    `owners` gives the user's constraint behind each constraint row. `n_snapshots` are kept from the last
    two thirds of the run. `uneven` says that the game may pull far harder on some rows than on others.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        *,
        penalty: Penalty | None,
        owners: list[int],
        roles: Roles,
        uneven: bool,
        n_snapshots: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(module, **kwargs)
        self.penalty, self.owners, self.n_snapshots = penalty, np.array(owners, dtype=int), n_snapshots
        self.roles, self.uneven = roles, uneven
        self.snapshots: list[Snapshot] = []

    def snapshot(self) -> Snapshot:
        module = self.module_
        return NetworkSnapshot.of(module) if isinstance(module, Ensemble) else ModuleSnapshot.of(module)

    def infer(self, x: Any, **fit_params: Any) -> torch.Tensor:
        return member_scores(self.module_, x["X"]).mean(dim=0).T

    def get_loss(
        self, y_pred: torch.Tensor, y_true: Any, X: Any = None, training: bool = False
    ) -> torch.Tensor:
        """The objective's proxy on validation rows."""
        weights = X["learn"].sum(dim=1)[None, None] / len(y_pred)
        return self.criterion_(y_pred.T[None], X["cell"], weights)[0] + self._terms(y_pred)

    def _terms(self, y_pred: torch.Tensor) -> Any:
        return sum(c * term.function(self.module_, y_pred) for c, term in self.criterion_.relaxation.terms)

    def train_step_single(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        rows, referee = batch[0], self.criterion_
        scores = member_scores(self.module_, rows["X"])
        proxies = referee(scores, rows["cell"], _by_member(rows["learn"]))
        y_pred = scores.mean(dim=0).T if self.callbacks or referee.relaxation.terms else None
        if referee.relaxation.terms:
            proxies = torch.cat([proxies[:1] + self._terms(y_pred), proxies[1:]])  # type: ignore[arg-type]
        proxies.backward(referee.multipliers.weights)
        if self.penalty is not None:
            self.penalty.add_gradient()
        if len(self.owners):
            referee.ascend(scores.detach(), rows["cell"], _by_member(rows["judge"]))
        return {"loss": proxies.detach()[0], "y_pred": y_pred}

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        step = super().train_step(batch)
        self.criterion_.relaxation.project()
        return step

    def before_step(self, dataset: Rows, rows: torch.Tensor) -> None:
        done, total = self.steps_done_, self.total_steps_
        # A fresh network breaks its bounds by far, which would wind the multipliers up; and a network
        # whose learning rate has fallen cannot follow them.
        pace = min(1.0, done / (_WARM_UP * total)) ** 2 * self.rate_scale(done / total)
        torch.mul(self.criterion_.full_paces, pace, out=self.criterion_.paces)
        if self.penalty is not None and self.penalty.adapts and _due(done, total, 0.08, 0.8, _ADAPTATIONS):
            batch, labels = dataset.gather(rows)
            weights = _by_member(batch["learn"])
            self.penalty.adapt(batch["X"], labels, weights, self._stakes(batch["cell"], weights))
        if _due(done, total, 1 / 3, 1.0, self.n_snapshots):
            self.snapshots.append(self.snapshot())

    def _stakes(self, cells: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """How hard the game pulls on each row at a tie, as a multiple of the plain loss's pull.

        A floor on recall can pull on a few rows a hundred times harder, and they are memorised first.
        """
        ones = torch.ones_like(weights[:1])
        if not self.uneven:
            return ones.flatten()
        n_outputs = self.module_.n_outputs
        ties = ones.new_zeros(1, n_outputs, len(cells), requires_grad=True)
        proxies = self.criterion_(ties, cells, ones * weights.sum())
        (pulls,) = torch.autograd.grad(proxies, ties, self.criterion_.multipliers.weights)
        return pulls[0].abs().amax(dim=0) / (1 - 1 / max(2, n_outputs))

    @torch.no_grad()
    def surprise(self, learned: Features, deployed: Features) -> np.ndarray:
        """How much higher each (class, row) scores in the members that never saw the row than in `predict`.

        `deployed` are the features as `predict` sees them, when a base estimator may have seen the row too.
        """
        scores = self._member_scores(learned)
        seen = scores if deployed is learned else self._member_scores(deployed)
        unseen = _by_member(torch.as_tensor(~self.roles.learns))
        difference = (scores * unseen).sum(dim=0) / unseen.sum(dim=0) - seen.mean(dim=0)
        return by_class(difference.T).T.numpy()

    def _member_scores(self, features: Features) -> torch.Tensor:
        return by_chunks(self.module_.members, features, dim=2).cpu()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if not np.isfinite(self.history[-1, "train_loss"]):
            raise ValueError("Training diverged: the loss is not finite. Lower learning_rate, or scale X.")
        referee, mine = self.criterion_, self.owners >= 0
        weights = referee.multipliers.weights.cpu().numpy()
        means = referee.epoch_total.cpu().numpy() / self.history[-1, "train_batch_count"]
        violations = np.full(self.owners.max(initial=-1) + 1, -np.inf)
        np.maximum.at(violations, self.owners[mine], means[mine])
        self.history.record("violations", violations.tolist())
        self.history.record("multipliers", np.bincount(self.owners[mine], weights[1:][mine]).tolist())
        self.history.record("max_violation", float(violations.max(initial=0)))
        referee.epoch_total.zero_()


def _by_member(weights: torch.Tensor) -> torch.Tensor:
    return weights.T.contiguous()[:, None]


def _due(step: int, total: int, start: float, end: float, times: int) -> bool:
    """Whether `step` is one of about `times` that are evenly spread between two shares of the run."""
    every = max(1, round((end - start) * total / max(1, times)))
    return times > 0 and start * total <= step < end * total and step % every == 0
