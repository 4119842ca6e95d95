"""Simultaneous descent and ascent, with each epoch's figures and the late snapshots."""

import copy
import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from .._training.batches import Batch, Batches, Rows
from .._training.net import ClassifierNet
from ._figures import count, figures
from ._layers import Model, Players, ReverseGradient, weighted_cross_entropy
from ._objective import Outcomes

# Snapshots are spaced so that this many would span the training.
_SNAPSHOT_SLOTS = 25
# A bounded z keeps even a wrecked model's loss finite; this many times a blind guess's is a wreck too.
_WRECKED = 20
_CPU_BATCH_ROWS, _GPU_BATCH_ROWS = 4096, 32_768


class Candidate(NamedTuple):
    epoch: int
    model: Model
    probabilities: np.ndarray


class Watched(NamedTuple):
    """Rows whose figures are recorded after each epoch."""

    rows: Rows
    outcomes: Outcomes


def _in_order(rows: Rows) -> Iterable[Batch]:
    """Sorted rows in large batches; if they are all the rows, as views, which saves a copy of the table."""
    size = _GPU_BATCH_ROWS if rows.targets.is_cuda else _CPU_BATCH_ROWS
    if len(rows) < len(rows.targets):
        return Batches(rows, size)
    spans: list[Any] = [slice(start, start + size) for start in range(0, len(rows), size)]
    return map(rows.gather, spans)


class CFairNet(ClassifierNet):
    """One backward pass trains all the `Players`.

    The adversaries descend their loss. The encoder and the classifier descend
    `task loss - mu * adversary loss`, with mu rising from 0 over the first `warmup` of the steps.
    """

    module_: Players

    def __init__(
        self,
        module: Players,
        *,
        mu: float,
        warmup: float,
        n_snapshots: int,
        watched: dict[str, Watched],
        **kwargs: Any,
    ) -> None:
        super().__init__(module, **kwargs)
        self.mu, self.warmup, self.n_snapshots, self.watched = mu, warmup, n_snapshots, watched

    def on_train_begin(self, net: Any, X: Any = None, y: Any = None, **kwargs: Any) -> None:
        # A tensor, so that a CUDA graph can follow the ramp.
        self.strength_ = torch.zeros((), dtype=torch.float32, device=self.device)
        self.candidates_: deque[Candidate] = deque(maxlen=self.n_snapshots)

    def before_step(self, dataset: Rows, rows: torch.Tensor) -> None:
        self.strength_.fill_(self.mu * min(1.0, self.steps_done_ / max(1.0, self.warmup * self.total_steps_)))

    def losses(self, y_pred: Any, y: torch.Tensor, X: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        """The task loss, then the adversaries' if there are any."""
        _, logits, z = y_pred
        task_weight, adversary_weight, _ = X["weights"].unbind(1)
        task = weighted_cross_entropy(logits, y, task_weight)
        if self.module_.adversaries is None:
            return [task]
        guesses = self.module_.adversaries(ReverseGradient.apply(z, self.strength_), y)
        return [task, weighted_cross_entropy(guesses, X["group"], adversary_weight)]

    def train_step_single(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        X, y = batch
        y_pred = self.infer(X)
        losses = self.losses(y_pred, y, X)
        sum(losses[1:], losses[0]).backward()
        return {"loss": self._standing(losses, X), "y_pred": y_pred}

    def get_loss(self, y_pred: Any, y_true: torch.Tensor, X: Any = None, training: bool = False) -> Any:
        return self._standing(self.losses(y_pred, y_true, X), X)

    @torch.no_grad()
    def _standing(self, losses: list[torch.Tensor], X: dict[str, torch.Tensor]) -> torch.Tensor:
        """The task loss plus mu times the adversaries' lead over a blind guess.

        The task loss alone is lowest before the adversaries bite, which is where early stopping would end.
        """
        if len(losses) == 1:
            return losses[0]
        return losses[0].add((X["weights"][:, 2].mean() - losses[1]).relu_(), alpha=self.mu)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.module_.eval()
        probabilities = {prefix: self._record(prefix, watched) for prefix, watched in self.watched.items()}
        self.probabilities_ = probabilities[""]
        if len(self.history) % max(1, self.max_epochs // _SNAPSHOT_SLOTS) == 0:
            self._keep_snapshot()

    def _keep_snapshot(self) -> None:
        epoch = len(self.history)
        if not self.candidates_ or self.candidates_[-1].epoch < epoch:
            self.candidates_.append(Candidate(epoch, copy.deepcopy(self.module_.model), self.probabilities_))

    def on_train_end(self, net: Any, X: Any = None, y: Any = None, **kwargs: Any) -> None:
        self._keep_snapshot()
        if self.history[-1, "task_loss"] > _WRECKED * math.log(self.n_classes):
            raise self._diverged(self.history[-1, "task_loss"])

    def _diverged(self, loss: float) -> ValueError:
        return ValueError(
            f"Training diverged: the loss is {loss:.3g} after epoch {len(self.history)}. Lower learning_rate "
            "or mu, scale the inputs (preprocessor='auto' does), or end your module with torch.nn.Tanh."
        )

    def _record(self, prefix: str, watched: Watched) -> np.ndarray:
        probabilities, losses = self._evaluate(watched.rows)
        if not all(map(math.isfinite, losses)):
            raise self._diverged(sum(losses))
        found = figures(count(watched.outcomes, probabilities.argmax(axis=1)))
        found.update(zip(("task_loss", "adversary_loss"), losses, strict=False))
        for name, value in found.items():
            self.history.record(prefix + name, value)
        return probabilities

    @torch.no_grad()
    def _evaluate(self, rows: Rows) -> tuple[np.ndarray, list[float]]:
        logits, sums = [], []
        for X, y in _in_order(rows):
            y_pred = self.infer(X)
            logits.append(y_pred[1])
            sums.append(torch.stack(self.losses(y_pred, y, X)) * len(y))
        probabilities = torch.cat(logits, dim=1).softmax(0).T.cpu().numpy()
        return probabilities, (torch.stack(sums).sum(0) / len(rows)).tolist()

    def late_snapshots(self) -> list[Candidate]:
        """Those of the run's second half, or the weights that a callback with `load_best=True` put back."""
        last, final = self.candidates_[-1], self.module_.model
        if all(map(torch.equal, last.model.parameters(), final.parameters())):
            return [candidate for candidate in self.candidates_ if 2 * candidate.epoch > last.epoch]
        probabilities, (task_loss, *_) = self._evaluate(self.watched[""].rows)
        epoch = int(np.abs(np.array(self.history[:, "task_loss"]) - task_loss).argmin()) + 1
        return [Candidate(epoch, final, probabilities)]
