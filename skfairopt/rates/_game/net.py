"""The skorch net: the model descends the proxies while the multipliers ascend the exact values."""

import copy
from typing import Any

import numpy as np
import torch

from ..._training.batches import Rows
from ..._training.net import ClassifierNet
from .ensemble import Ensemble, Penalty, member_scores
from .multipliers import Multipliers
from .relaxation import Costs, Relaxation

_ADAPTATIONS = 24
_WARM_UP = 0.12


class Referee(torch.nn.Module):
    """The criterion: the inequalities and their multipliers. `paces` scale each constraint's ascent."""

    def __init__(
        self, relaxation: Relaxation, costs: Costs, multipliers: Multipliers, paces: np.ndarray
    ) -> None:
        super().__init__()
        self.relaxation, self.costs, self.multipliers = relaxation, costs, multipliers
        self.full_paces = torch.nn.Buffer(torch.tensor(paces), persistent=False)
        self.paces = torch.nn.Buffer(torch.tensor(paces), persistent=False)
        self.epoch_total = torch.nn.Buffer(torch.zeros_like(self.paces), persistent=False)

    def forward(self, scores: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return self.relaxation.proxies(self.costs, scores, slots, weights)

    def ascend(self, scores: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor) -> None:
        violations = self.relaxation.exact(self.costs, scores, slots, weights)[1:]
        self.epoch_total.add_(violations)
        self.multipliers.update(violations * self.paces)


class RateNet(ClassifierNet):
    """Batches carry `slots`, and weights by member: `learn` for the proxies and `judge` for the exact values.

    `owners` gives the user's constraint behind each constraint row. `n_snapshots` are kept from the last
    two thirds of the run. With `threshold_only` the game moves just the network's threshold, and the rest of
    it descends the log loss.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        *,
        penalty: Penalty | None,
        owners: list[int],
        n_snapshots: int,
        threshold_only: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(module, **kwargs)
        self.penalty, self.owners, self.n_snapshots = penalty, np.array(owners, dtype=int), n_snapshots
        self.threshold_only = threshold_only
        self.snapshots: list[torch.nn.Module] = []

    def infer(self, x: Any, **fit_params: Any) -> torch.Tensor:
        return member_scores(self.module_, x["X"]).mean(dim=0).T

    def get_loss(
        self, y_pred: torch.Tensor, y_true: Any, X: Any = None, training: bool = False
    ) -> torch.Tensor:
        """The objective's proxy on validation rows."""
        weights = _weights(X, "learn").sum(dim=0, keepdim=True) / len(y_pred)
        return self.criterion_(y_pred.T[None], X["slots"].T, weights)[0] + self._terms(y_pred)

    def _terms(self, y_pred: torch.Tensor) -> Any:
        return sum(c * term.function(self.module_, y_pred) for c, term in self.criterion_.relaxation.terms)

    def train_step_single(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        rows, referee = batch[0], self.criterion_
        scores = member_scores(self.module_, rows["X"])
        weights = _weights(rows, "learn")
        if self.threshold_only:
            threshold = self.module_.threshold
            _log_loss(scores + threshold.detach(), batch[1], weights).backward()
            scores = scores.detach() - (threshold - threshold.detach())
        proxies = referee(scores, rows["slots"].T, weights)
        y_pred = scores.mean(dim=0).T if self.callbacks or referee.relaxation.terms else None
        if referee.relaxation.terms:
            proxies = torch.cat([proxies[:1] + self._terms(y_pred), proxies[1:]])  # type: ignore[arg-type]
        proxies.backward(referee.multipliers.weights)
        if self.penalty is not None:
            self.penalty.add_gradient()
        if len(self.owners):
            referee.ascend(scores.detach(), rows["slots"].T, _weights(rows, "judge"))
        return {"loss": proxies.detach()[0], "y_pred": y_pred}

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        step = super().train_step(batch)
        self.criterion_.relaxation.project()
        if isinstance(self.module_, Ensemble):
            self.module_.project()
        return step

    def before_step(self, dataset: Rows, rows: torch.Tensor) -> None:
        done, total = self.steps_done_, self.total_steps_
        # A fresh network breaks its bounds by far, which would wind the multipliers up; and a network
        # whose learning rate has fallen cannot follow them.
        pace = min(1.0, done / (_WARM_UP * total)) ** 2 * self.rate_scale(done / total)
        torch.mul(self.criterion_.full_paces, pace, out=self.criterion_.paces)
        if self.penalty is not None and self.penalty.adapts and _due(done, total, 0.08, 0.8, _ADAPTATIONS):
            batch, labels = dataset.gather(rows)
            self.penalty.adapt(batch["X"], labels, _weights(batch, "learn")[:, :1])
        if _due(done, total, 1 / 3, 1.0, self.n_snapshots):
            self.snapshots.append(copy.deepcopy(self.module_))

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


def _log_loss(scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    scores = torch.nn.functional.pad(scores, (0, 0, 1, 0)) if scores.shape[1] == 1 else scores
    losses = torch.nn.functional.cross_entropy(scores, labels.expand(len(scores), -1), reduction="none")
    return (losses * weights[:, 0]).sum() / weights.sum()


def _weights(rows: dict[str, torch.Tensor], role: str) -> torch.Tensor:
    """Shape (members, layers, rows)."""
    weights = rows[role].T.contiguous()[:, None]
    return weights * rows["scales"].T if "scales" in rows else weights


def _due(step: int, total: int, start: float, end: float, times: int) -> bool:
    """Whether `step` is one of about `times` that are evenly spread between two shares of the run."""
    every = max(1, round((end - start) * total / max(1, times)))
    return times > 0 and start * total <= step < end * total and step % every == 0
