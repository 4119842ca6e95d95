"""What `fit` does: build a rule's update, train it, and try it on the sample."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.history import History
from torch import Tensor

from ..._training.runtime import CPU, resolve_device, seeded_globals, threads_for
from .._inputs.inputs import Inputs
from .._problems.objectives import Problems
from .._rules.designed import FISTA, BarzilaiBorwein, Rule
from .._rules.learned import LearnedADMM, Light
from .._rules.names import build_update
from .._rules.update import CompiledUpdate, Update
from .._solve.automatic import applies, check_fits, default_rule
from .._solve.engine import Settings
from .options import MetaTraining, meta_train, schedule_for
from .selection import Trial, trial_rows, try_compiled, try_rule

_SAMPLE_ROWS, _SAMPLE_CELLS = 2048, 2**24
# Batch size times state size from which training uses every thread, or a GPU.
_LARGE_BATCH = 2**18


class Fitted(NamedTuple):
    rule: Rule
    update: Update
    trial: Trial


@dataclass
class Fitting:
    inputs: Inputs
    settings: Settings
    finish: bool
    training: MetaTraining | None
    module: Any
    validation_fraction: float | None
    callbacks: Any
    device: Any
    seed: int
    verbose: int
    trials: dict[str, float] = field(default_factory=dict)
    history: History = field(default_factory=History)

    def fit(self, rule: Rule) -> Fitted:
        """Train the rule that the user named."""
        check_fits(rule, self.inputs)
        update = self._trained(rule)
        if self.finish and self.inputs.dense:
            return self._tried(rule, update)
        return Fitted(rule, update, Trial(math.nan, None, 0))

    def choose(self) -> Fitted:
        """Train a rule, and keep it if it counts less work than those that need no training."""
        if self.module is not None:
            return self.fit(Light())
        trained = LearnedADMM() if applies(LearnedADMM(), self.inputs, CPU) else Light()
        # With a matrix for each problem, FISTA spends more on its norm than on solving.
        rules = [
            default_rule(self.inputs, CPU),
            BarzilaiBorwein(),
            *[FISTA(restart=True)] * self.inputs.shared,
        ]
        distinct = {repr(rule): rule for rule in rules}.values()
        tried = [self._tried(rule, self._built(rule)) for rule in distinct]
        tried.append(self._tried(trained, self._trained(trained)))
        return min(tried, key=lambda fitted: fitted.trial.work)

    def _tried(self, rule: Rule, update: Update) -> Fitted:
        # Always on the CPU and one thread, so that a seed fixes the choice.
        with threads_for(large=False):
            rows = self._rows[: trial_rows(self._batch(self._rows[:1], CPU))]
            if isinstance(update, CompiledUpdate):
                trial = try_compiled(self.inputs.take(rows), self.settings)
            else:
                to_beat = min(self.trials.values(), default=math.inf)
                trial = try_rule(update, self._batch(rows, CPU), self.settings, self.finish, to_beat)
        self.trials[repr(rule)] = trial.work
        return Fitted(rule, update, trial)

    def _built(self, rule: Rule) -> Update:
        return build_update(rule, self.inputs.kind, self.inputs.m, self.module, self.seed)

    def _trained(self, rule: Rule) -> Update:
        update = self._built(rule)
        if rule.pretrained and self.training is None and not self.callbacks:
            return update
        options, n = self.training or MetaTraining(), self.inputs.n
        if options.problems is not None:
            n = options.problems(1, random_state=self.seed).matrix.shape[-1]
            penalty = self.inputs.penalty
            if n != self.inputs.n and not (penalty.weights is None and penalty.groups is None):
                raise ValueError(
                    f"The generated problems have {n} columns, but groups and penalty_weights are for "
                    f"{self.inputs.n}."
                )
        schedule = schedule_for(options, rule, n)
        large = schedule.batch_size * n * update.footprint(n) >= _LARGE_BATCH
        device = resolve_device(self.device, large=large and self.inputs.dense)
        if list(update.parameters()):
            users_module = nullcontext() if self.module is None else seeded_globals(self.seed, device)
            with threads_for(large=large), users_module:
                self.history = meta_train(
                    rule,
                    update,
                    self._batch(self._rows, device)
                    if options.problems is None
                    else partial(self._generate, options.problems, device),
                    schedule,
                    self.validation_fraction,
                    seed=self.seed,
                    callbacks=self.callbacks,
                    device=device,
                    verbose=self.verbose,
                )
        return update.cpu()

    @cached_property
    def _rows(self) -> np.ndarray:
        """The sample, shuffled, and cut to what is cheap to hold."""
        inputs = self.inputs
        cells = max(inputs.m, inputs.n) if inputs.shared else inputs.m * inputs.n
        rows = np.random.default_rng(self.seed).permutation(len(inputs))
        return rows[: min(_SAMPLE_ROWS, max(4, _SAMPLE_CELLS // cells))]

    def _batch(self, rows: np.ndarray, device: torch.device) -> Problems:
        return next(self.inputs.batches(rows, device))

    def _generate(self, generator: Any, device: torch.device, numbers: Tensor) -> Problems:
        drawn = [generator(1, random_state=self.seed + number) for number in numbers.tolist()]
        matrices = np.stack([one.matrix.reshape(one.matrix.shape[-2:]) for one in drawn])
        signals = np.concatenate([one.signals for one in drawn])
        alphas = np.full((1, len(drawn)), self.inputs.alphas[0, 0])
        return next(
            replace(self.inputs, signals=signals, matrix=matrices, alphas=alphas).batches(slice(None), device)
        )
