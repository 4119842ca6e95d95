"""From encoded rows and an estimator's parameters to a trained mixture."""

import contextlib
import math
import warnings
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch.history import History

from .._core.modules import build_module
from .._data.targets import hold_out
from .._training.batches import Rows
from .._training.features import Features, SparseFeatures, resident
from .._training.runtime import draw_seed, resolve_device, seeded_globals, threads_for
from ._figures import count, figures
from ._layers import Adversaries, Encoder, Model, Players, draw_head, draw_layers
from ._mixture import Snapshot, choose_weights
from ._net import CFairNet, Watched
from ._objective import VARIANTS, Outcomes, Weights, weigh

_STEPS = 320
_BATCHES_PER_EPOCH = 40
_EPOCH_RANGE = (4, 50)
_BATCH_RANGE = (512, 2048)
_WIDEST = 32
_BETAS = (0.2, 0.95)
_ADVERSARY_DECAY = 64
_MOST_ROOM = 0.04
_PENALTY_SCALE = 16
_WATCHED_ROWS = 50_000
_THREADED_BATCH_CELLS = 2**18
_GPU_CELLS = 10**7


def train(
    settings: Any, features: Features, outcomes: Outcomes
) -> tuple[list[Snapshot], np.ndarray, History]:
    """The snapshots, their weights and the history. `settings` has the parameters of `CFairClassifier`."""
    seed = draw_seed(settings.random_state)
    own, dense = settings.module is None, not isinstance(features, SparseFeatures)
    device = resolve_device(settings.device, large=suits_gpu(features))
    fitted_on, watched_rows = _split(outcomes, settings.validation_fraction, np.random.default_rng(seed))
    batch_size, max_epochs = _schedule(settings, len(fitted_on))
    weights = weigh(outcomes, VARIANTS[settings.variant])
    sample = features[:: math.ceil(len(features) / 1024)]
    with (
        threads_for(large=not own or batch_size * features.shape[1] >= _THREADED_BATCH_CELLS),
        contextlib.nullcontext() if own else seeded_globals(seed, device),
    ):
        inputs, labels = resident(features, device), torch.as_tensor(outcomes.labels, device=device)
        extras = {name: torch.as_tensor(values, device=device) for name, values in weights.per_row.items()}

        def rows(index: np.ndarray) -> Rows:
            return Rows(inputs, labels, torch.as_tensor(index, device=device), **extras)

        watched = {name: Watched(rows(index), outcomes.take(index)) for name, index in watched_rows.items()}
        net = CFairNet(
            _players(settings, features[:2], weights, torch.Generator().manual_seed(seed)),
            n_classes=outcomes.n_classes,
            mu=float(settings.mu),
            warmup=settings.warmup,
            n_snapshots=int(settings.n_snapshots),
            watched=watched,
            batch_size=batch_size,
            max_epochs=max_epochs,
            seed=seed,
            device=device,
            graphed=own and dense and settings.optimizer is None,
            callbacks=settings.callbacks,
            verbose=settings.verbose,
            **_optimizer(settings, sample, len(fitted_on)),
        )
        net.run(rows(fitted_on), watched["valid_"].rows if "valid_" in watched else None)
        return *_mix(net, settings), net.history


def suits_gpu(features: Features) -> bool:
    """Sparse batches are cut on the host, and small tables finish before a GPU has started."""
    return not isinstance(features, SparseFeatures) and math.prod(features.shape) >= _GPU_CELLS


def _split(
    outcomes: Outcomes, fraction: float | None, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The training rows, and the rows behind the history's figures, by the prefix of their keys."""
    held = hold_out(outcomes.cells, fraction, rng) if fraction else np.zeros(len(outcomes), dtype=bool)
    training = np.flatnonzero(~held)
    watched = {"": training}
    if len(training) > _WATCHED_ROWS:
        watched[""] = np.sort(rng.choice(training, _WATCHED_ROWS, replace=False))
    if fraction:
        watched["valid_"] = np.flatnonzero(held)
    return training, watched


def _schedule(settings: Any, n_rows: int) -> tuple[int, int]:
    """The game takes about the same number of steps to settle, whatever the number of rows."""
    batch_size, max_epochs = settings.batch_size, settings.max_epochs
    if batch_size == "auto":
        batch_size = np.clip(math.ceil(n_rows / _BATCHES_PER_EPOCH), *_BATCH_RANGE)
    if max_epochs == "auto":
        max_epochs = np.clip(round(_STEPS / math.ceil(n_rows / batch_size)), *_EPOCH_RANGE)
    return int(batch_size), int(max_epochs)


def _players(settings: Any, sample: torch.Tensor, weights: Weights, generator: torch.Generator) -> Players:
    # The logits need one direction fewer than there are classes; any further one could only carry a leak.
    width = (
        min(len(weights.classes) - 1, _WIDEST) if settings.n_components == "auto" else settings.n_components
    )
    encoder: torch.nn.Module
    if settings.module is None:
        if sample.ndim > 2:
            raise ValueError("Rows of several dimensions need your own `module=`; or flatten them.")
        hidden = np.atleast_1d(settings.hidden_layer_sizes).tolist()
        encoder = Encoder(draw_layers([sample.shape[1], *hidden, width], generator))
    else:
        encoder = build_module(settings.module, sample, width)
        with torch.no_grad():
            z = encoder(sample)
        if not isinstance(z, torch.Tensor) or z.ndim != 2:
            raise ValueError("module is the encoder: it must return one tensor of shape (rows, components).")
        width = z.shape[1]
    model = Model(encoder, draw_head(width, torch.from_numpy(weights.classes), generator))
    if weights.groups is None:
        return Players(model, None)
    blind = torch.from_numpy(weights.groups)
    return Players(model, Adversaries(width, settings.adversary_size, blind, generator))


def _optimizer(settings: Any, sample: torch.Tensor, n_rows: int) -> dict[str, Any]:
    # Memorised rows show the adversaries no gap, so the penalty grows with the inputs' room to memorise.
    room = float(sample.square().sum()) / len(sample) / n_rows
    penalty = settings.alpha * _PENALTY_SCALE * min(room, _MOST_ROOM) ** 1.5
    groups: list[tuple[str, dict[str, Any]]] = [("model.encoder.*", {"weight_decay": penalty})]
    options = {"lr": settings.learning_rate, "optimizer__param_groups": groups}
    if settings.optimizer is not None:
        return options | {"optimizer": settings.optimizer}
    # Adversaries that never slow down end close to their best response. Their decay matters only
    # for a few hundred rows, where they would make the encoder chase sampling noise.
    groups.append(("adversaries.*", {"scheduled": False, "weight_decay": _ADVERSARY_DECAY / n_rows**2}))
    return options | {"optimizer__betas": _BETAS}


def _mix(net: CFairNet, settings: Any) -> tuple[list[Snapshot], np.ndarray]:
    """Weigh the late snapshots, and add the mixture's figures to the last epoch's record."""
    variant, outcomes = VARIANTS[settings.variant], net.watched[""].outcomes
    candidates = net.late_snapshots()
    probabilities = [candidate.probabilities for candidate in candidates]
    weights = choose_weights(probabilities, outcomes, variant, settings.mu)
    decisions = np.tensordot(weights, probabilities, 1).argmax(axis=1)
    for name, value in figures(count(outcomes, decisions)).items():
        net.history.record(f"mixture_{name}", value)
    if variant.adversarial and (decisions == decisions[0]).all():
        warnings.warn(
            "The model predicts one class for every training row, so its gaps say nothing. Lower mu or "
            "alpha, raise max_epochs, or, if a class is rare, use variant='cfair'.",
            ConvergenceWarning,
            stacklevel=5,
        )
    chosen = np.flatnonzero(weights)
    return [Snapshot.of(candidates[i].model, candidates[i].epoch) for i in chosen], weights[chosen]
