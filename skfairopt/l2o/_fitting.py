"""What `fit` does: build a rule's update, train it, and try it on the sample."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.history import History
from torch import Tensor

from .._core.modules import build_module
from .._core.runtime import CPU, resolve_device, seeded_globals, threads_for
from . import _learned_rules as learned
from . import _rules as designed
from ._engine import Settings, step_work
from ._inputs import Inputs, as_double
from ._matrix import Matrix
from ._objectives import Problems
from ._rules import Context, Rule
from ._selection import TRAINING_BUDGET, Trial, trial_sample, try_rule
from ._training import MetaTraining, meta_train, schedule_for
from ._update import Update

RULES: dict[str, Callable[[], Rule]] = {
    "learned_admm": learned.LearnedADMM,
    "light": learned.Light,
    "go_math": learned.GoMathL2O,
    "math": learned.MathL2O,
    "lstm": learned.CoordinateLSTM,
    "rnnprop": learned.RNNprop,
    "ada_lista": learned.AdaLISTA,
    "admm": designed.ADMM,
    "bb": designed.BarzilaiBorwein,
    "ista": designed.ISTA,
    "fista": designed.FISTA,
    "fista_restart": partial(designed.FISTA, restart=True),
    "subgradient": designed.Subgradient,
    "adam": designed.Adam,
    "adam_hd": designed.AdamHD,
    "shampoo": designed.Shampoo,
}
_SAMPLE_ROWS, _SAMPLE_CELLS = 2048, 2**24
# With no more iterations than this to save, "auto" does not train.
_FEW_ITERATIONS = 12
# Batch size times state size from which training uses every thread, or a GPU.
_LARGE_BATCH = 2**18


def build_update(rule: Rule, problem: str, m: int, module: Any, seed: int) -> Update:
    if rule.lasso_only and problem != "lasso":
        raise ValueError(f"The rule {rule!r} solves only the LASSO; this problem is {problem}.")
    update = rule.build(Context(problem, m, torch.Generator().manual_seed(seed)))
    if module is not None:
        if rule.network_shape is None:
            raise ValueError(f"`module` replaces the network of 'light' or 'learned_admm', not of {rule!r}.")
        sample, n_outputs = torch.zeros(2, rule.network_shape[0]), rule.network_shape[1]
        with seeded_globals(seed, CPU):
            update.network = network = build_module(module, sample, n_outputs)
        if network(sample).shape != (2, n_outputs):
            raise ValueError(f"For {rule!r}, the module must give {n_outputs} outputs for each row.")
    return update


class Fitted(NamedTuple):
    rule: Rule
    update: Update
    trial: Trial


@dataclass
class Fitting:
    inputs: Inputs
    problem: str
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
        self.inputs.check()
        update = self._trained(rule, math.inf)
        return self._tried(rule, update) if self.finish else Fitted(rule, update, Trial(math.nan, None, 0))

    def choose(self) -> Fitted:
        """Try the fast hand-designed rules, and train a rule if that could save anything."""
        if self.module is not None:
            return self.fit(learned.Light())
        self.inputs.check()
        splits = self.problem == "lasso" and self.inputs.shared
        # With a matrix for each problem, the rules that need its norm spend more on that than on solving.
        names = ["admm"] * splits + ["bb"] + ["fista_restart"] * self.inputs.shared
        tried = [self._tried(rule := RULES[name](), self._trained(rule, 0)) for name in names]
        best = min(tried, key=lambda fitted: fitted.trial.work)
        asked = self.training is not None or bool(self.callbacks)
        if asked or (self.inputs.shared and best.trial.n_iter > _FEW_ITERATIONS):
            rule = learned.LearnedADMM() if splits else learned.Light()
            tried.append(self._tried(rule, self._trained(rule, math.inf if asked else TRAINING_BUDGET)))
        return min(tried, key=lambda fitted: fitted.trial.work)

    def _tried(self, rule: Rule, update: Update) -> Fitted:
        # Always on the CPU and one thread, so that a seed fixes the choice.
        with threads_for(large=False):
            to_beat = min(self.trials.values(), default=math.inf)
            trial = try_rule(update, self._trial_sample, self.settings, self.finish, to_beat)
        self.trials[repr(rule)] = trial.work
        return Fitted(rule, update, trial)

    def _trained(self, rule: Rule, budget: float) -> Update:
        update = build_update(rule, self.problem, self.inputs.m, self.module, self.seed)
        options = self.training or MetaTraining()
        generated = None if options.problems is None else options.problems(1, random_state=self.seed)
        n = self.inputs.n if generated is None else generated.matrix.shape[-1]
        schedule = schedule_for(options, rule, n)
        large = schedule.batch_size * n * update.footprint(n) >= _LARGE_BATCH
        device = resolve_device(self.device, large=large)
        if not list(update.parameters()):
            return update
        if budget < math.inf:
            # Reading the matrix costs as much as 16 problems do, and gradients triple the work.
            step = 3 * max(schedule.batch_size, 16) * step_work(update, self._trial_sample)
            affordable = int(budget / (step * schedule.n_steps * schedule.max_epochs))
            if affordable < 2:
                return update
            schedule = replace(schedule, n_batches=min(schedule.n_batches, affordable))
        source = (
            self._sample(device) if generated is None else partial(self._generate, options.problems, device)
        )
        net_options = {
            "seed": self.seed,
            "callbacks": self.callbacks,
            "device": device,
            "verbose": self.verbose,
        }
        users_module = nullcontext() if self.module is None else seeded_globals(self.seed, device)
        with threads_for(large=large), users_module:
            self.history = meta_train(rule, update, source, schedule, self.validation_fraction, **net_options)
        return update.cpu()

    def _sample(self, device: torch.device) -> Problems:
        inputs = self.inputs
        cells = max(inputs.m, inputs.n) if inputs.shared else inputs.m * inputs.n
        rows = np.random.default_rng(self.seed).permutation(len(inputs))
        return inputs.batch(rows[: min(_SAMPLE_ROWS, max(4, _SAMPLE_CELLS // cells))], device)

    @cached_property
    def _trial_sample(self) -> Problems:
        return trial_sample(self._sample(CPU))

    def _generate(self, generator: Any, device: torch.device, numbers: Tensor) -> Problems:
        drawn = [generator(1, random_state=self.seed + number) for number in numbers.tolist()]
        matrices = np.stack([one.matrix.reshape(one.matrix.shape[-2:]) for one in drawn])
        signals = as_double(np.concatenate([one.signals for one in drawn]), device)
        return self.inputs.build(Matrix(as_double(matrices, device)), signals, self.inputs.alpha)
