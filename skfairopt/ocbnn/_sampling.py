"""What samplers share: their options, the chains as a module, and the skorch net that advances them."""

import itertools
import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import ClassifierTags, check_scalar

from .._core.description import Description
from .._core.options import count, positive
from .._core.storage import public
from .._training.batches import Batches, Rows
from .._training.graphs import Graphed
from .._training.net import Net
from ._likelihoods import Categorical, weighted
from ._posterior import Evidence, Posterior

_CLIMBING_EPOCHS = 12
_WEAKEST = 1e-4


class Chains(torch.nn.Module):
    """The chains' positions and the draws kept so far, which a `Checkpoint` saves together."""

    draws: torch.Tensor
    n_kept: torch.Tensor

    def __init__(self, posterior: Posterior, position: torch.Tensor, n_draws: int = 0) -> None:
        super().__init__()
        self.posterior = posterior
        self.position = torch.nn.Parameter(position)
        self.register_buffer("draws", position.new_zeros(n_draws, *position.shape))
        self.register_buffer("n_kept", torch.zeros((), dtype=torch.int64))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        """The chains' mean prediction, or mean class probabilities."""
        outputs = self.posterior.outputs(self.position.detach(), X)
        return self.posterior.likelihood.mean(outputs).mean(0).T


class Steps(Batches):
    """Epochs of `n_steps` batches, however many rows there are."""

    def __init__(self, dataset: Rows, batch_size: int, generator: torch.Generator, n_steps: int) -> None:
        super().__init__(dataset, batch_size, generator)
        self.n_steps = n_steps
        passes = Batches(dataset, batch_size, generator)
        self.stream = itertools.chain.from_iterable(passes.indices() for _ in itertools.count())

    def __len__(self) -> int:
        return self.n_steps

    def indices(self) -> list[torch.Tensor]:
        return list(itertools.islice(self.stream, self.n_steps))


@public("skfairopt.ocbnn")
class SamplerNet(Net):
    """A skorch net that moves all chains at once. A new sampler overrides `transition`.

    An epoch is `sampler.thin` transitions. After `sampler.n_warmup` epochs, the positions at the end of
    each epoch are kept. The loss is the chains' negative log predictive density per row.

    Attributes
    ----------
    sampler : Sampler
        The options.
    posterior : Posterior
        Has `log_density(position, evidence)`, `gradient(position, evidence)` and the prior's `std`.
    position : Tensor of shape (chains, size)
        The state, to be changed in place.
    """

    def __init__(self, module: Chains, *, sampler: "Sampler", graphable: bool = False, **kwargs: Any) -> None:
        super().__init__(
            module,
            max_epochs=sampler.n_warmup + sampler.n_draws,
            lr=sampler.learning_rate,
            iterator_train=Steps,
            iterator_train__n_steps=sampler.thin,
            predict_nonlinearity=None,
            **kwargs,
        )
        self.sampler = sampler
        self.graphable = graphable

    @property
    def posterior(self) -> Posterior:
        return self.module.posterior

    @property
    def position(self) -> torch.Tensor:
        return self.module_.position.data

    @property
    def warming_up(self) -> bool:
        return len(self.history) <= self.sampler.n_warmup

    @property
    def stopped_early(self) -> bool:
        """Whether no draw was kept. That does not harm an optimiser."""
        return not self.module_.n_kept and not isinstance(self, AscentNet)

    def start(self, evidence: Evidence) -> None:
        """Set up the sampler's own state, before the first transition."""

    def transition(self, evidence: Evidence) -> None:
        """Advance `position` by one step."""
        raise NotImplementedError

    def draws(self) -> torch.Tensor:
        """The result, of shape (draws, chains, size). A stop during warm-up leaves just the positions."""
        n_kept = int(self.module_.n_kept)
        return self.module_.draws[:n_kept] if n_kept else self.position[None]

    def statistics(self) -> dict[str, float]:
        """What the sampler adds to `diagnostics_`."""
        return {}

    def normal(self, shape: Sequence[int]) -> torch.Tensor:
        """Standard normal noise from the fit's own generator."""
        return torch.randn(shape, generator=self.noise_, device=self.noise_.device)

    def uniform(self, shape: Sequence[int]) -> torch.Tensor:
        """Uniform noise on [0, 1) from the fit's own generator."""
        return torch.rand(shape, generator=self.noise_, device=self.noise_.device)

    def replayed(self, step: Callable[[Evidence], None]) -> Callable[[Evidence], None]:
        """`step`, as a CUDA graph if it can be one. It must work in place and read nothing to the host."""
        if not (self.graphable and self.position.is_cuda):
            return step
        graph = Graphed(lambda *tensors: step(Evidence(*tensors)), (self.noise_,))
        return lambda evidence: graph(*(tensor for tensor in evidence if tensor is not None))

    def constraint_strength(self) -> float:
        """Rules come in slowly, as a wall that is there from the start traps chains on its wrong side."""
        if self.sampler.warm_start:
            return 1.0
        return _WEAKEST ** max(0.0, 1 - 2 * len(self.history) / max(1, self.sampler.n_warmup))

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.noise_ = torch.Generator(self.position.device).manual_seed(self.seed + 1)

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        super().on_epoch_begin(net, **kwargs)
        self.history.record("warmup", self.warming_up)
        self.loss_: torch.Tensor | None = None
        self.posterior.strength.fill_(self.constraint_strength())
        if self.warming_up:
            self.posterior.search(self.position)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if not self.warming_up:
            self.module_.draws[len(self.history) - self.sampler.n_warmup - 1] = self.position
            self.module_.n_kept += 1

    def train_step(self, batch: Any, **fit_params: Any) -> dict[str, Any]:
        with torch.no_grad():
            evidence = self.posterior.evidence(batch[0]["X"], batch[1], batch[0].get("weight"))
            if self.steps_done_ == 1:
                self.start(evidence)
            self.transition(evidence)
            y_pred = self.infer(batch[0]) if self.callbacks else None
            # The loss costs half a gradient, so it is measured once an epoch unless somebody listens.
            if self.callbacks or self.loss_ is None:
                self.loss_ = self.get_loss(y_pred, batch[1], X=batch[0])
        return {"loss": self.loss_, "y_pred": y_pred}

    def get_loss(self, y_pred: Any, y_true: torch.Tensor, X: Any = None, training: bool = False) -> Any:
        likelihood, extra = self.posterior.likelihood, self.posterior.split(self.position)[1]
        outputs = self.posterior.outputs(self.position, X["X"])
        log_prob = likelihood.log_prob(outputs, extra, likelihood.targets(y_true))
        return weighted(math.log(len(log_prob)) - log_prob.logsumexp(0), X.get("weight")).mean()

    # `EpochScoring` hands the net to scikit-learn's scorers, which ask what kind of estimator it is.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.posterior.likelihood, Categorical):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.posterior.likelihood.n_classes)  # type: ignore[union-attr]

    def predict(self, X: Any) -> np.ndarray:
        mean = self.predict_proba(X)
        return mean.argmax(axis=1) if isinstance(self.posterior.likelihood, Categorical) else mean


class AscentNet(SamplerNet):
    """A net whose transition is an Adam step. On its own it climbs the posterior, as a warm start."""

    def ascent(self, evidence: Evidence) -> None:
        """Set the parameters' `grad` to minus the direction of improvement."""
        self.module_.position.grad = self.posterior.gradient(self.position, evidence).neg_()

    def start(self, evidence: Evidence) -> None:
        self.step_ = self.replayed(self._step)

    def transition(self, evidence: Evidence) -> None:
        self.step_(evidence)

    def _step(self, evidence: Evidence) -> None:
        self.ascent(evidence)
        self.optimizer_.step()
        if self.posterior.log_noise_floor is not None:
            self.posterior.split(self.position)[1].clamp_(min=self.posterior.log_noise_floor)


@public("skfairopt.ocbnn")
class Sampler(Description):
    """The options of a sampler. A subclass sets `net`, and takes any of these in its constructor.

    Attributes
    ----------
    net : subclass of SamplerNet
    n_chains : int
    n_warmup, n_draws : int
        Epochs before the first kept draw, and draws kept of each chain, one an epoch.
    thin : int
        Transitions in an epoch.
    batch_size : int or None
        Rows in a transition; None is all of them.
    warm_start : int
        Adam steps that bring the chains near a mode before the first epoch.
    learning_rate : float
        Adam's.
    """

    net: ClassVar[type[SamplerNet]]
    n_chains: int = 4
    n_warmup: int = 40
    n_draws: int = 50
    thin: int = 1
    batch_size: int | None = None
    warm_start: int = 300
    learning_rate: float = 0.03

    def validate(self) -> None:
        """Raise on an option out of range."""
        for name, least in {"n_chains": 1, "n_warmup": 0, "n_draws": 1, "thin": 1, "warm_start": 0}.items():
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        if self.batch_size is not None:
            count(self.batch_size, "batch_size")
        positive(self.learning_rate, "learning_rate")


def some_rows(rows: Rows, index: torch.Tensor) -> Rows:
    """These rows of the underlying tensors, with any weights rescaled to average 1 over them."""
    weight = rows.tensors.get("weight")
    extras = {"weight": weight / weight[index].mean()} if isinstance(weight, torch.Tensor) else {}
    return Rows(rows.tensors["X"], rows.targets, index, **extras)


def climbing(n_steps: int, learning_rate: float) -> Sampler:
    """The options of a run that only warms up."""
    options = Sampler()
    options.n_warmup, options.n_draws, options.thin = _CLIMBING_EPOCHS, 0, -(-n_steps // _CLIMBING_EPOCHS)
    options.warm_start, options.learning_rate = 0, learning_rate
    return options


def run_sampler(
    sampler: Sampler, posterior: Posterior, train: Rows, valid: Rows | None, callbacks: Any, **options: Any
) -> SamplerNet:
    """Start the chains from the prior, warm them, and sample. `options` go to the nets."""
    options["batch_size"] = sampler.batch_size or len(train)
    position = posterior.starting_points(sampler.n_chains, torch.Generator().manual_seed(options["seed"] + 2))
    if sampler.warm_start and (posterior.n_rows or posterior.terms):
        climb = climbing(sampler.warm_start, sampler.learning_rate)
        position = AscentNet(Chains(posterior, position), sampler=climb, **options).run(train).position
    chains = Chains(posterior, position, sampler.n_draws)
    return sampler.net(chains, sampler=sampler, callbacks=callbacks, **options).run(train, valid)
