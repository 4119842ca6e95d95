"""What `fit` does: build a rule's update, train it, and try it on the sample."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.history import History
from torch import Tensor

from .._core.modules import build_module
from .._training.runtime import CPU, resolve_device, seeded_globals, threads_for
from . import _learned_rules as learned
from . import _rules as designed
from ._engine import Settings
from ._inputs import Inputs, as_double
from ._matrix import Matrix
from ._objectives import Problems
from ._rules import Context, Rule
from ._selection import Trial, trial_sample, try_rule, within_budget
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
# "auto" does not train with no more iterations than this to save, or fewer problems to learn from.
_FEW_ITERATIONS, _FEW_PROBLEMS = 12, 16
# Batch size times state size from which training uses every thread, or a GPU.
_LARGE_BATCH = 2**18


def build_update(rule: Rule, problem: str, m: int, module: Any, seed: int) -> Update:
    if rule.lasso_only and problem != "lasso":
        raise ValueError(f"The rule {rule!r} solves only the LASSO; this problem is {problem}.")
    update = rule.build(Context(problem, m, torch.Generator().manual_seed(seed)))
    if module is not None:
        if rule.network_shape is None:
            raise ValueError(f"`module` replaces the network of 'light' or 'learned_admm', not of {rule!r}.")
        n_inputs, n_outputs = rule.network_shape
        sample = torch.zeros(2, n_inputs, dtype=torch.float32)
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
        update = self._trained(rule)
        return self._tried(rule, update) if self.finish else Fitted(rule, update, Trial(math.nan, None, 0))

    def choose(self) -> Fitted:
        """Try the fast hand-designed rules, and train a rule if that could save anything."""
        if self.module is not None:
            return self.fit(learned.Light())
        self.inputs.check()
        splits = self.problem == "lasso" and self.inputs.shared
        # With a matrix for each problem, the rules that need its norm spend more on that than on solving.
        names = ["admm"] * splits + ["bb"] + ["fista_restart"] * self.inputs.shared
        tried = [self._tried(rule := RULES[name](), self._trained(rule)) for name in names]
        best = min(tried, key=lambda fitted: fitted.trial.work)
        asked = self.training is not None or bool(self.callbacks)
        promising = self.inputs.shared and len(self.inputs) >= _FEW_PROBLEMS
        if asked or (promising and best.trial.n_iter > _FEW_ITERATIONS):
            rule = learned.LearnedADMM() if splits else learned.Light()
            tried.append(self._tried(rule, self._trained(rule, budgeted=not asked)))
        return min(tried, key=lambda fitted: fitted.trial.work)

    def _tried(self, rule: Rule, update: Update) -> Fitted:
        # Always on the CPU and one thread, so that a seed fixes the choice.
        with threads_for(large=False):
            to_beat = min(self.trials.values(), default=math.inf)
            trial = try_rule(update, self._trial_sample, self.settings, self.finish, to_beat)
        self.trials[repr(rule)] = trial.work
        return Fitted(rule, update, trial)

    def _trained(self, rule: Rule, budgeted: bool = False) -> Update:
        update = build_update(rule, self.problem, self.inputs.m, self.module, self.seed)
        options, n = self.training or MetaTraining(), self.inputs.n
        if options.problems is not None:
            n = options.problems(1, random_state=self.seed).matrix.shape[-1]
        schedule = schedule_for(options, rule, n)
        if budgeted:
            schedule = within_budget(schedule, update, self._trial_sample)
        large = schedule.batch_size * n * update.footprint(n) >= _LARGE_BATCH
        device = resolve_device(self.device, large=large)
        if list(update.parameters()) and schedule.n_batches:
            users_module = nullcontext() if self.module is None else seeded_globals(self.seed, device)
            with threads_for(large=large), users_module:
                self.history = meta_train(
                    rule,
                    update,
                    self._sample(device)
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
