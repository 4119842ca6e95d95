"""The skorch net that every training loop extends."""

import contextlib
import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer, LRScheduler
from tqdm.auto import tqdm

from .batches import Batches, Rows
from .graphs import Graphed
from .optim import Adam


class _EarlyStop(Exception):
    """skorch stops early by raising KeyboardInterrupt; this tells that apart from Ctrl-C."""


class Net(NeuralNet):
    """A `NeuralNet` over resident `Rows`. Build it, then call `run(train, valid)`.

    Subclasses override skorch's own hooks (`get_loss`, `train_step_single`, `train_step`, `on_epoch_end`)
    and may override `rate_scale`. `get_loss` receives the batch's dict of tensors as `X`.

    Without user callbacks, nobody listens to single batches: they are not announced or recorded, no value
    is read back from the device within an epoch, and with `graphed=True` a GPU replays each step as a CUDA
    graph (see `Graphed` for what that asks of a step).
    """

    def __init__(
        self,
        module: Any,
        *,
        seed: int,
        callbacks: Any = None,
        graphed: bool = False,
        criterion: Any = torch.nn.Identity,
        optimizer: Any = Adam,
        iterator_train: Any = Batches,
        **kwargs: Any,
    ) -> None:
        if callbacks is not None and not isinstance(callbacks, list | tuple):
            callbacks = [callbacks]
        super().__init__(
            module,
            criterion=criterion,
            optimizer=optimizer,
            iterator_train=iterator_train,
            iterator_valid=Batches,
            callbacks=copy.deepcopy(list(callbacks)) if callbacks else None,
            **{"train_split": None, "verbose": 0, **kwargs},
        )
        self.seed = seed
        self.graphed = graphed

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())]

    def rate_scale(self, progress: float) -> float:
        """The factor on the learning rate after `progress` of the steps, unless the user schedules it."""
        return min(1.0, 2 * (1 - progress))

    def before_step(self, dataset: Rows, rows: torch.Tensor) -> None:
        """A hook for work that must stay outside a CUDA graph."""

    def run(self, train: Rows, valid: Rows | None = None) -> Self:
        """Train for `max_epochs`. `EarlyStopping` ends that quietly; Ctrl-C propagates."""
        self.initialize()
        self.generator_ = torch.Generator().manual_seed(self.seed)
        self.steps_done_ = 0
        self._replay: Graphed | None = None
        self._best_loss = {"train": math.inf, "valid": math.inf}
        self._own_schedule = not any(isinstance(cb, LRScheduler) for _, cb in self.callbacks_)
        batches = self.get_iterator(train, training=True)
        valid_batches = None if valid is None else self.get_iterator(valid, training=False)
        self.total_steps_ = self.max_epochs * len(batches)
        datasets = {"dataset_train": train, "dataset_valid": valid}
        self.notify("on_train_begin", X=train, y=train.y)
        epochs = range(self.max_epochs)
        with torch.enable_grad(), contextlib.suppress(_EarlyStop):
            for _ in tqdm(epochs, unit="epoch") if self.verbose else epochs:
                self.notify("on_epoch_begin", **datasets)
                self.run_single_epoch(batches, True, "train", self.train_step)
                self.run_single_epoch(valid_batches, False, "valid", self.validation_step)
                self.notify("on_epoch_end", **datasets)
        self.notify("on_train_end", X=train, y=train.y)
        self._replay = None
        self._set_mode(training=False)
        return self

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        getattr(self, method_name)(self, **cb_kwargs)
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **cb_kwargs)
            except KeyboardInterrupt:
                if isinstance(callback, EarlyStopping):
                    raise _EarlyStop from None
                raise

    def get_iterator(self, dataset: Rows, training: bool = False) -> Any:
        if not training:
            return Batches(dataset, max(self.batch_size, 2048))
        options = self.get_params_for("iterator_train")
        return self.iterator_train(dataset, self.batch_size, generator=self.generator_, **options)

    def infer(self, x: Any, **fit_params: Any) -> Any:
        return self.module_(x["X"])

    def train_step_single(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        y_pred = self.infer(batch[0])
        loss = self.get_loss(y_pred, batch[1], X=batch[0], training=True)
        loss.backward()
        return {"loss": loss, "y_pred": y_pred}

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        self.optimizer_.zero_grad()
        step = self.train_step_single(batch)
        self.apply_gradients(batch)
        return step

    def apply_gradients(self, batch: Any) -> None:
        """Show the gradients to any callbacks, which may change them, then take the optimiser's step."""
        if self.callbacks:
            named = list(self.get_all_learnable_params())
            self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
        self.optimizer_.step()

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Callable[..., Any], **fit_params: Any
    ) -> None:
        if iterator is None:
            return
        self._set_mode(training)
        losses, sizes = [], []
        for rows in iterator.indices():
            if training:
                self._advance_schedule()
                self.before_step(iterator.dataset, rows)
            if self.callbacks:
                loss = self._announced_step(iterator.dataset.gather(rows), training, prefix, step_fn)
            elif training and self.graphed and rows.is_cuda:
                self._replay = self._replay or Graphed(
                    lambda rows: step_fn(iterator.dataset.gather(rows))["loss"].detach()
                )
                loss = self._replay(rows).clone()
            else:
                loss = step_fn(iterator.dataset.gather(rows))["loss"]
            losses.append(loss.detach())
            sizes.append(len(rows))
        mean = float(np.dot(torch.stack(losses).tolist(), sizes) / sum(sizes))
        self.history.record(f"{prefix}_batch_count", len(losses))
        self.history.record(f"{prefix}_loss", mean)
        self.history.record(f"{prefix}_loss_best", mean < self._best_loss[prefix])
        self._best_loss[prefix] = min(self._best_loss[prefix], mean)

    def _announced_step(self, batch: Any, training: bool, prefix: str, step_fn: Callable[..., Any]) -> Any:
        self.notify("on_batch_begin", batch=batch, training=training)
        step = step_fn(batch)
        self.history.record_batch(f"{prefix}_loss", step["loss"].item())
        self.history.record_batch(f"{prefix}_batch_size", len(batch[1]))
        self.notify("on_batch_end", batch=batch, training=training, **step)
        return step["loss"]

    def _advance_schedule(self) -> None:
        if isinstance(self.optimizer_, Adam):
            progress = self.steps_done_ / self.total_steps_
            self.optimizer_.set_scale(self.rate_scale(progress) if self._own_schedule else 1.0)
        self.steps_done_ += 1

    def _set_mode(self, training: bool) -> None:
        """Once an epoch: skorch does it every step, walking all the submodules."""
        for value in vars(self).values():
            if isinstance(value, torch.nn.Module):
                value.train(training)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_replay": None}


class ClassifierNet(ClassifierMixin, Net):
    """A net that scikit-learn's scorers, and so `EpochScoring`, see as a classifier of classes 0, 1, ...

    `y_pred`, or its first item, holds logits: one column for each class, or a single one for class 1.
    """

    def __init__(self, module: Any, *, n_classes: int, **kwargs: Any) -> None:
        super().__init__(module, predict_nonlinearity=class_probabilities, **kwargs)
        self.n_classes = n_classes

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.n_classes)

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)


def class_probabilities(logits: torch.Tensor) -> torch.Tensor:
    """Probabilities along the last axis; a single logit is that of the second of two classes."""
    if logits.shape[-1] == 1:
        return torch.cat([-logits, logits], dim=-1).sigmoid()
    return logits.softmax(dim=-1)
