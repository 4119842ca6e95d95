"""Meta-training as skorch nets. A row of their data set is the number of a problem."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from skorch.callbacks import EarlyStopping
from torch import Tensor

from ..._training.batches import Batches, Rows
from ..._training.net import Net
from .._problems.objectives import Problems
from .._rules.classical import BarzilaiBorweinUpdate
from .._rules.update import State
from .._solve.engine import USUAL_FINISH, Settings, solve

LOSSES = ("mean", "weighted_sum", "log_gap")
# Gaps below this earn no more reward, and the gap is read at every fourth step, as a solve reads it.
_GAP_FLOOR, _GAP_EVERY = 1e-7, 4


@dataclass(frozen=True)
class Schedule:
    """`MetaTraining` with nothing left to a default."""

    loss: str
    n_steps: int
    unroll: int
    batch_size: int
    n_batches: int
    max_epochs: int
    lr: float
    lr_decay: float | None
    clip: float
    start: str


class MetaNet(Net):
    """Runs the update on a batch, with one optimiser step after each unrolled segment."""

    def __init__(self, module: Any, *, draw: Callable[[Tensor], Problems], schedule: Schedule, **kwargs: Any):
        sizes: dict[str, Any] = {"max_epochs": schedule.max_epochs, "batch_size": schedule.batch_size}
        super().__init__(module, lr=schedule.lr, **sizes, **kwargs)
        self.draw, self.schedule = draw, schedule
        self._best: tuple[float, Any] = (math.inf, None)

    def rate_scale(self, progress: float) -> float:
        decay = self.schedule.lr_decay
        return super().rate_scale(progress) if decay is None else decay ** (len(self.history) - 1)

    def get_iterator(self, dataset: Rows, training: bool = False) -> Any:
        return super().get_iterator(dataset, True) if training else Batches(dataset, max(self.batch_size, 32))

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        losses = []
        for loss, x in self._segments(batch[1], training=True):  # noqa: B007
            self.optimizer_.zero_grad()
            if loss.requires_grad:
                loss.backward()
            self._clip()
            named = list(self.get_all_learnable_params())
            self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
            self.optimizer_.step()
            losses.append(loss.detach())
        return {"loss": torch.stack(losses).mean(), "y_pred": x.detach()}

    def validation_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        with torch.no_grad():
            losses, points = zip(*self._segments(batch[1], training=False), strict=True)
        return {"loss": torch.stack(losses).mean(), "y_pred": points[-1]}

    def infer(self, x: Any, **fit_params: Any) -> Any:
        return self.validation_step((x, x["X"]))["y_pred"]

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        loss = self.history[-1].get("valid_loss", math.inf)
        if loss < self._best[0]:
            self._best = (loss, copy.deepcopy(self.module_.state_dict()))

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self._best[1] is not None:
            self.module_.load_state_dict(self._best[1])

    def _clip(self) -> None:
        """A segment that diverged teaches nothing, and must not poison the weights."""
        parameters = [p for p in self.module_.parameters() if p.grad is not None]
        for parameter in parameters:
            parameter.grad.nan_to_num_(0.0, 0.0, 0.0).clamp_(-1e15, 1e15)
        torch.nn.utils.clip_grad_norm_(parameters, self.schedule.clip)

    def _start(self, problems: Problems, numbers: Tensor) -> Tensor:
        x = problems.zeros()
        if self.schedule.start == "zero":
            return x
        generator = torch.Generator().manual_seed(self.seed + int(numbers.sum()))
        return torch.randn(x.shape, generator=generator).to(x)

    def _segments(self, numbers: Tensor, training: bool) -> Iterator[tuple[Tensor, Tensor]]:
        """Each segment's loss and last point."""
        problems, update, schedule = self.draw(numbers), self.module_, self.schedule
        x = self._start(problems, numbers)
        first = problems.objective(x)
        state: State = update.start(problems, x)
        for begin in range(0, schedule.n_steps, schedule.unroll):
            end, terms = min(begin + schedule.unroll, schedule.n_steps), []
            for k in range(begin, end):
                state = update.step(problems, state, k)
                if schedule.loss != "log_gap" or (k + 1) % _GAP_EVERY == 0 or k + 1 == end:
                    x = update.point(problems, state)
                    terms.append(self._term(problems, x, first))
            yield self._combine(torch.stack(terms), training), x
            state = {name: values.detach() for name, values in state.items()}

    def _term(self, problems: Problems, x: Tensor, first: Tensor) -> Tensor:
        if self.schedule.loss != "log_gap":
            return problems.objective(x).mean()
        objective, error, _ = problems.evaluate(x)
        # A relative gap saturates near 1, so divergence needs a term of its own.
        growth = ((objective - first).relu() / (first.abs() + 1e-150)).log1p()
        return ((error + _GAP_FLOOR).log() + growth).mean()

    def _combine(self, terms: Tensor, training: bool) -> Tensor:
        if training and self.schedule.loss == "weighted_sum":
            weights = torch.arange(1, len(terms) + 1).to(terms)
            return terms @ weights / weights.sum()
        return terms.mean()


class _StopAfterLastStage(EarlyStopping):
    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.stage_ == len(net.module_.layers) * len(_STAGE_RATES):
            raise KeyboardInterrupt


_STAGE_RATES = (1.0, 0.2, 0.02)
_LAYER_DECAY = 0.3


class LayerwiseNet(MetaNet):
    """Ada-LISTA's regression on solutions, one more layer at a time, each in three stages.

    A stage ends when an epoch brings no improvement, or after the schedule's `max_epochs`.
    """

    def __init__(self, module: Any, **kwargs: Any) -> None:
        super().__init__(module, **kwargs)
        self.max_epochs = self.schedule.max_epochs * len(module.layers) * len(_STAGE_RATES)
        self.stage_, self._stage_losses = 0, [math.inf]
        self._solutions: dict[int, Tensor] = {}

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [*super().get_default_callbacks(), ("last_stage", _StopAfterLastStage())]

    def rate_scale(self, progress: float) -> float:
        return 1.0

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        super().on_epoch_begin(net, **kwargs)
        self.history.record("layers", self.stage_ // len(_STAGE_RATES) + 1)

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        """A stage shortens each parameter's move. That leaves the optimiser's rate to a scheduler."""
        module, (layer, stage) = self.module_, divmod(self.stage_, len(_STAGE_RATES))
        shares = [(module.w1, _LAYER_DECAY**layer), (module.w2, _LAYER_DECAY**layer)]
        for age, parameter in enumerate(reversed(list(module.layers)[: layer + 1])):
            shares.append((parameter, _LAYER_DECAY**age if stage or not age else 0.0))
        before = [parameter.detach().clone() for parameter, _ in shares]
        step = super().train_step(batch, **fit_params)
        with torch.no_grad():
            for (parameter, share), old in zip(shares, before, strict=True):
                parameter.copy_(old.lerp(parameter, share * _STAGE_RATES[stage]))
        return step

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch, losses = self.history[-1], self._stage_losses
        losses.append(epoch.get("valid_loss", epoch["train_loss"]))
        if not losses[-1] < losses[-2] or len(losses) > self.schedule.max_epochs:
            self.stage_, self._stage_losses = self.stage_ + 1, [math.inf]

    def _segments(self, numbers: Tensor, training: bool) -> Iterator[tuple[Tensor, Tensor]]:
        problems = self.draw(numbers)
        state = self.module_.start(problems, self._start(problems, numbers))
        for k in range(self.history[-1, "layers"]):
            state = self.module_.step(problems, state, k)
        yield (state["x"] - self._solved(problems, numbers)).square().sum(1).mean(), state["x"]

    def _solved(self, problems: Problems, numbers: Tensor) -> Tensor:
        keys = numbers.tolist()
        if not self._solutions.keys() >= set(keys):
            settings = Settings(1e-6, 10_000, first_finish=USUAL_FINISH)
            solutions = solve(BarzilaiBorweinUpdate(), problems, None, settings).x
            self._solutions.update(zip(keys, solutions, strict=True))
        return torch.stack([self._solutions[key] for key in keys])
