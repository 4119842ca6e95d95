"""The options of meta-training, and running it on sample or generated problems."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from skorch.history import History
from torch import Tensor

from ..._core.description import Description
from ..._core.options import count, one_of, positive
from ..._core.storage import public
from ..._training.batches import Rows
from .._problems.objectives import Problems
from .._rules.designed import Rule
from .._rules.learned import AdaLISTA
from .._rules.update import Update
from .net import LOSSES, LayerwiseNet, MetaNet, Schedule

_VALIDATION_BATCHES = 4


@public("skfairopt.l2o")
class MetaTraining(Description):
    """How a rule is trained. None leaves an option to the rule, whose defaults suit a laptop.

    Parameters
    ----------
    loss : {"mean", "weighted_sum", "log_gap"}, optional
        Over a segment: the mean objective, the objective weighted by the step's number, or the mean
        logarithm of the duality gap. None of them needs solutions.
    n_steps : int, optional
        Iterations on each batch of problems.
    unroll : int, optional
        Iterations in a segment. The weights change, and gradients stop, after each.
    batch_size, n_batches, max_epochs : int, optional
        An epoch is `n_batches` batches, however many sample problems there are.
    lr : float, optional
    lr_decay : float, optional
        The factor on the rate after each epoch. By default it falls linearly over the second half.
    clip : float, default=1.0
        The largest norm of a gradient.
    start : {"zero", "normal"}, default="zero"
        The starting points in training.
    problems : callable, optional
        Train on generated problems instead of the sample. It is called as
        `problems(1, random_state=seed)` for each, like `functools.partial(make_lasso, shape=(20, 40))`.
    """

    def __init__(
        self,
        loss: str | None = None,
        n_steps: int | None = None,
        unroll: int | None = None,
        batch_size: int | None = None,
        n_batches: int | None = None,
        max_epochs: int | None = None,
        lr: float | None = None,
        lr_decay: float | None = None,
        clip: float = 1.0,
        start: str = "zero",
        problems: Callable[..., Any] | None = None,
    ) -> None:
        self.loss = loss
        self.n_steps = n_steps
        self.unroll = unroll
        self.batch_size = batch_size
        self.n_batches = n_batches
        self.max_epochs = max_epochs
        self.lr = lr
        self.lr_decay = lr_decay
        self.clip = clip
        self.start = start
        self.problems = problems

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The settings of the Go-Math-L2O paper, which take hours on a CPU, with any `changes`."""
        sizes = {"n_steps": 100, "unroll": 20, "batch_size": 128, "n_batches": 500, "max_epochs": 3}
        return cls(**{**sizes, "loss": "weighted_sum", "lr_decay": 0.1, "start": "normal", **changes})


def schedule_for(options: MetaTraining, rule: Rule, n: int) -> Schedule:
    """The options, checked, with the rule's defaults for problems of `n` unknowns."""
    defaults = dict(rule.training_defaults)
    defaults["batch_size"] = int(np.clip(defaults.pop("coordinates") // n, 2, 64))
    values = defaults | {name: value for name, value in options.get_params().items() if value is not None}
    sizes = ("n_steps", "unroll", "batch_size", "n_batches", "max_epochs")
    return Schedule(
        loss=one_of(values["loss"], "loss", LOSSES),
        lr=positive(values["lr"], "lr"),
        lr_decay=None if options.lr_decay is None else positive(options.lr_decay, "lr_decay"),
        clip=positive(options.clip, "clip"),
        start=one_of(options.start, "start", ("zero", "normal")),
        **{name: count(values[name], name) for name in sizes},
    )


def meta_train(
    rule: Rule,
    update: Update,
    source: Problems | Callable[[Tensor], Problems],
    schedule: Schedule,
    validation_fraction: float | None,
    **net_options: Any,
) -> History:
    """Train `update` in place, on shuffled sample problems or on those that `source` makes from numbers."""
    size = schedule.n_batches * schedule.batch_size
    sampled = isinstance(source, Problems)
    available = len(source) if isinstance(source, Problems) else size
    n_valid = int(np.ceil((validation_fraction or 0) * available))
    n_valid = min(n_valid, available - 1, max(16, _VALIDATION_BATCHES * schedule.batch_size))
    train = n_valid + torch.arange(size) % (available - n_valid if sampled else size)
    draw = source.take if isinstance(source, Problems) else source
    net_class = LayerwiseNet if isinstance(rule, AdaLISTA) else MetaNet
    net = net_class(update, draw=draw, schedule=schedule, **net_options)
    train, valid = train.to(net.device), torch.arange(n_valid, device=net.device)
    return net.run(Rows(train, train), Rows(valid, valid) if n_valid else None).history
