"""Constraint terms of the log prior, as functions of the outputs (chains, outputs, points)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ._likelihoods import class_logits

_SURE = 1e-3  # probabilities are kept this far from 0 and 1 where a logit is taken


def autograd(function: Callable[[torch.Tensor], torch.Tensor], at: torch.Tensor) -> torch.Tensor:
    with torch.enable_grad():
        leaf = at.detach().requires_grad_()
        return torch.autograd.grad(function(leaf).sum(), leaf)[0]


def soft_negative(z: torch.Tensor, tau: tuple[float, float]) -> torch.Tensor:
    """A soft indicator of z < 0."""
    return torch.sigmoid(-2 * tau[0] * z) * torch.sigmoid(-2 * tau[1] * z)


def moderated(mean: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
    """Logits whose probabilities approximate the mean over normal logits."""
    return mean / (1 + torch.pi / 8 * variance).sqrt()


@dataclass
class Term:
    """A rule at `n_points` of the candidate inputs in `pool`.

    `pool_rule` has what the rule says at each candidate, along its last axis; `rule` and `points` are the
    chosen candidates' share. They change in place, so that a CUDA graph follows them.
    """

    pool: torch.Tensor
    pool_rule: torch.Tensor
    n_points: int
    output: int

    def __post_init__(self) -> None:
        self.n_points = min(self.n_points, len(self.pool))
        self.chosen = torch.arange(self.n_points, device=self.pool.device)
        self.points = self.pool.index_select(0, self.chosen)
        self.rule = self.pool_rule.index_select(-1, self.chosen)

    @property
    def searches(self) -> bool:
        return len(self.pool) > self.n_points

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        """One value for each chain."""
        raise NotImplementedError

    def gradient(self, outputs: torch.Tensor) -> torch.Tensor:
        return autograd(self.log_prob, outputs)

    def depth(self, outputs: torch.Tensor, rule: torch.Tensor) -> torch.Tensor:
        """How badly each chain breaks the rule at each point; positive if it does."""
        raise NotImplementedError

    def expected_loss(self, mean: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
        """What the amortized prior minimises, for normal outputs of shape (1, outputs, points)."""
        spread = variance.sqrt()
        return -self.log_prob(torch.cat([mean - spread, mean + spread])).mean() / self.n_points

    def take_worst(self, outputs: torch.Tensor) -> None:
        """Swap the safest points for the candidates where `outputs`, on the whole pool, do worst."""
        depth = self.depth(outputs, self.pool_rule).amax(0).nan_to_num_()
        # The first quarter stays, so that the points still cover the whole region.
        movable = self.chosen[self.n_points // 4 :]
        others = depth.index_fill(0, self.chosen, -torch.inf)
        worst, entering = others.topk(min(max(1, self.n_points // 8), len(depth) - self.n_points))
        safest, leaving = depth[movable].topk(len(entering), largest=False)
        movable[leaving] = torch.where(worst > safest, entering, movable[leaving])
        self.points.copy_(self.pool.index_select(0, self.chosen))
        self.rule.copy_(self.pool_rule.index_select(-1, self.chosen))


@dataclass
class GapTerm(Term):
    """A rule of shape (2, gaps, points): the two ends of each forbidden interval, perhaps infinite."""

    gamma: float

    def ends(self, outputs: torch.Tensor, rule: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """How far the output is above each gap's lower end and below its upper end."""
        f = outputs.narrow(1, self.output, 1)
        low, high = rule.unbind()
        return f - low, high - f

    def depth(self, outputs: torch.Tensor, rule: torch.Tensor) -> torch.Tensor:
        return torch.minimum(*self.ends(outputs, rule)).amax(1)

    def expected_loss(self, mean: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
        std = variance.narrow(1, self.output, 1).sqrt()
        above, below = (torch.special.ndtr(end.clamp(-1e6, 1e6) / std) for end in self.ends(mean, self.rule))
        return (above + below - 1).clamp(min=0).sum(1).mean()


@dataclass
class BarrierTerm(GapTerm):
    """-gamma times the mean squared depth inside the gaps, which come already widened by a margin."""

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        return -self.gamma * torch.minimum(*self.ends(outputs, self.rule)).relu().square().sum(1).mean(1)

    def gradient(self, outputs: torch.Tensor) -> torch.Tensor:
        above, below = self.ends(outputs, self.rule)
        way_out = torch.minimum(above, below).relu_().copysign_(above.sub_(below))
        pull = way_out.sum(1, keepdim=True).mul_(2 * self.gamma / self.n_points)
        others = (0, 0, self.output, outputs.shape[1] - 1 - self.output)
        return pull if outputs.shape[1] == 1 else torch.nn.functional.pad(pull, others)


@dataclass
class NegativeExponentialTerm(GapTerm):
    tau: tuple[float, float]

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        above, below = self.ends(outputs, self.rule)
        inside = soft_negative(-above, self.tau) * soft_negative(-below, self.tau)
        return -self.gamma * inside.sum(1).mean(1)


@dataclass
class InequalityTerm(Term):
    """The negative exponential term on the set where all of `sides(rule, f)` are negative."""

    gamma: float
    tau: tuple[float, float]
    sides: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        sides = self.sides(self.rule, outputs[:, self.output])
        return -self.gamma * soft_negative(sides, self.tau).prod(0).mean(1)

    def depth(self, outputs: torch.Tensor, rule: torch.Tensor) -> torch.Tensor:
        return -self.sides(rule, outputs[:, self.output]).amax(0)


@dataclass
class GaussianTerm(Term):
    """A rule of shape (curves, points); at each point, a normal mixture around the curves."""

    std: float
    log_weights: torch.Tensor

    def _components(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        z = (self.rule - outputs.narrow(1, self.output, 1)) / self.std
        return z, self.log_weights[:, None] - 0.5 * z * z

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        return self._components(outputs)[1].logsumexp(1).sum(1)

    def gradient(self, outputs: torch.Tensor) -> torch.Tensor:
        z, log_shares = self._components(outputs)
        pull = torch.zeros_like(outputs)
        pull[:, self.output] = (log_shares.softmax(1) * z).sum(1) / self.std
        return pull


@dataclass
class ClassTerm(Term):
    """A rule of shape (classes, points): 0 for an allowed class and -inf for a forbidden one.

    The term is gamma times the mean log probability of the allowed classes.
    """

    gamma: float

    def _log_allowed(self, outputs: torch.Tensor, rule: torch.Tensor) -> torch.Tensor:
        return (class_logits(outputs).log_softmax(1) + rule).logsumexp(1)

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        return self.gamma * self._log_allowed(outputs, self.rule).mean(1)

    def gradient(self, outputs: torch.Tensor) -> torch.Tensor:
        logits = class_logits(outputs)
        pull = (logits + self.rule).softmax(1).sub_(logits.softmax(1)).mul_(self.gamma / self.n_points)
        return pull[:, -outputs.shape[1] :]

    def depth(self, outputs: torch.Tensor, rule: torch.Tensor) -> torch.Tensor:
        logits = class_logits(outputs)
        return logits.masked_fill(rule == 0, -torch.inf).amax(1) - (logits + rule).amax(1)

    def expected_loss(self, mean: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
        return 1 - self._log_allowed(moderated(mean, variance), self.rule).exp().mean()


@dataclass
class DirichletTerm(ClassTerm):
    """A Dirichlet density on the probabilities: gamma for allowed classes, gamma·alpha for the others."""

    alpha: float

    def _exponents(self) -> torch.Tensor:
        return self.gamma * torch.where(self.rule == 0, 1.0, self.alpha) - 1

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        return (self._exponents() * class_logits(outputs).log_softmax(1)).sum((1, 2))

    def gradient(self, outputs: torch.Tensor) -> torch.Tensor:
        exponents = self._exponents()
        return (exponents - exponents.sum(0) * class_logits(outputs).softmax(1))[:, -outputs.shape[1] :]


@dataclass
class ProbabilityTerm(Term):
    """A rule of shape (points,): the wanted probability of class `output`.

    The term is -gamma times the mean symmetric Kullback-Leibler divergence from it.
    """

    gamma: float

    def log_prob(self, outputs: torch.Tensor) -> torch.Tensor:
        logits = class_logits(outputs)
        others = torch.cat([logits[:, : self.output], logits[:, self.output + 1 :]], dim=1)
        log_odds = logits[:, self.output] - others.logsumexp(1)
        wanted = self.rule.clamp(_SURE, 1 - _SURE)
        return -self.gamma * ((log_odds.sigmoid() - wanted) * (log_odds - wanted.logit())).mean(1)

    def expected_loss(self, mean: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
        return -self.log_prob(moderated(mean, variance))[0] / self.gamma
