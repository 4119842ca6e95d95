"""What the two estimators share: parameters, fitting and the report."""

import copy
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._core.description import choose, listed
from .._core.estimator import Estimator
from .._core.modules import build_module
from .._core.options import count
from .._data.encoding import NO_RAMPS
from .._data.preprocessing import fit_preprocessing
from .._data.table import Table
from .._data.targets import hold_out
from .._measure.report import ConstraintReport
from .._training.batches import Rows
from .._training.features import Features, SparseFeatures, as_tensor, resident
from .._training.runtime import CPU, draw_seed, resolve_device, seeded_globals, threads_for
from ._binding import TermBuilder
from ._constraints import Avoid, OutputConstraint
from ._diagnostics import diagnose, missed_structure, mixing_problem
from ._ensemble import Ensemble
from ._hmc import HMC
from ._likelihoods import Likelihood
from ._networks import Network, Perceptron, UserNetwork
from ._pilot import Choice, Pilot, usual_gains
from ._posterior import Posterior
from ._priors import AmortizedPrior, NormalPrior, read_prior
from ._regions import InputSpace
from ._rules import Rule
from ._sampling import Sampler, SamplerNet, run_sampler, some_rows
from ._sgld import SGLD
from ._sites import MAX_CONSTRAINTS, Site, check_consistent, input_space, is_visible, locate
from ._terms import Term
from ._variational import BBB, SVGD

_SAMPLERS = {"auto": Sampler, "hmc": HMC, "svgd": SVGD, "sgld": SGLD, "bbb": BBB}
# Work is counted in multiplications by one chain, in one pass over a batch; an activation costs about 25.
_HMC_WORK, _LARGE_WORK = 1.6e7, 2e7
_KEPT_WEIGHTS, _WEIGHT_STEPS = 2**24, 1e8
_BLOCK = 1024
_MOST_MISSED = 0.1
_NOTE = (
    "raw_violation is the share of the networks' outputs, before enforcement, that break the rule on the "
    "rows in its region; violation is that share for `predict`."
)


class OCBNN(Estimator):
    """A Bayesian network with constraints. Subclasses say what y is, and what a rule means for it."""

    def __init__(
        self,
        constraints: Any = None,
        *,
        enforce: bool = True,
        sampler: Any = "auto",
        prior: Any = None,
        hidden_layer_sizes: Any = "auto",
        activation: str = "rbf",
        module: Any = None,
        preprocessor: Any = "auto",
        validation_fraction: float = 0.0,
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.constraints = constraints
        self.enforce = enforce
        self.sampler = sampler
        self.prior = prior
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.module = module
        self.preprocessor = preprocessor
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = isinstance(self.preprocessor, str) and self.preprocessor == "auto"
        return tags

    def _rule(self, constraint: OutputConstraint, table: Table) -> Rule:
        raise NotImplementedError

    def _permitted(self, rules: Sequence[Rule], covered: Sequence[np.ndarray], table: Table) -> np.ndarray:
        """What hard rules say about each row. It raises if they leave a row nothing."""
        raise NotImplementedError

    def _violations(self, rule: Rule, table: Table, y: Any) -> dict[str, float]:
        """The report's figures for rows that are all in the rule's region."""
        raise NotImplementedError

    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        """The offset and scale that turn the network's outputs into y, or into logits."""
        raise NotImplementedError

    def _keep_extra(self, likelihood: Any, extra: torch.Tensor) -> None:
        """Store the draws of the likelihood's own parameters."""

    def _spread(self, predictions: torch.Tensor) -> torch.Tensor:
        """The uncertainty, in the network's units, against which the error of each prediction is judged."""
        raise NotImplementedError

    def _fit(
        self,
        table: Table,
        y: Any,
        likelihood: Likelihood,
        targets: torch.Tensor | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        """Sample the posterior, or without `targets` the prior. `y` is for the user's preprocessor."""
        check_scalar(self.enforce, "enforce", (bool, np.bool_))
        if targets is not None and weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            table, y, targets, weights = table.take(kept), np.asarray(y)[kept], targets[kept], weights[kept]
        seed = draw_seed(self.random_state)
        rng = np.random.default_rng(seed)
        self._preprocessing_, features = fit_preprocessing(self.preprocessor, table, y, ramps=NO_RAMPS)
        self._preprocessing_.describe_on(self)
        space = input_space(table, self._preprocessing_, self._constraints(), rng)
        sites = self._sites(space)
        probed = torch.from_numpy(rng.permutation(len(features))[:1024])
        probe = features[probed]
        network = self._network(probe, likelihood.n_outputs, seed)
        row_work = network.n_weights + 25 * network.width
        self.sampler_ = self._sampler(0 if targets is None else len(table), row_work, network.n_weights)
        batch = min(self.sampler_.batch_size or len(table), len(table)) + sum(site.n_points for site in sites)
        large = self.sampler_.n_chains * batch * row_work > _LARGE_WORK
        portable = not (isinstance(features, SparseFeatures) or self._has_user_functions())
        device = resolve_device(self.device, large=large and portable)
        with threads_for(large=large), torch.no_grad():
            builder = TermBuilder(
                self._preprocessing_, *self._units(), device, None if targets is None else probe
            )
            terms = [
                builder.build(site.rule, site.points, site.n_points)
                for site in sites
                if site.points is not None and is_visible(site.rule, table, self._preprocessing_)
            ]
            train, valid = self._split(resident(features, device), targets, weights, rng, device)
            options = {"seed": seed, "device": device, "verbose": self.verbose}
            options["graphable"] = portable and self.module is None
            evidence = None if targets is None else train
            posterior = self._posterior(network, likelihood.to(device), terms, probe, evidence, options)
            net = run_sampler(self.sampler_, posterior, train, valid, self.callbacks, **options)
            self._keep(net, posterior, probe)
            if targets is not None:
                self._check_residuals(likelihood, probe, targets[probed])
            self._reports_ = self._fresh_reports(space)

    def _constraints(self) -> list[OutputConstraint]:
        return listed(self.constraints, OutputConstraint, "Allow(y=(0, 1)) or Forbid(classes=['a'])")

    def _sites(self, space: InputSpace) -> list[Site]:
        constraints = self._constraints()
        if len(constraints) > MAX_CONSTRAINTS:
            raise ValueError(f"There are {len(constraints)} constraints; the limit is {MAX_CONSTRAINTS}.")
        self._rules_ = [self._rule(clone(constraint), space.table) for constraint in constraints]
        sites = [locate(rule, space) for rule in self._rules_]
        check_consistent(sites, self._permitted, space.rng)
        return sites

    def _network(self, probe: torch.Tensor, n_outputs: int, seed: int) -> Network:
        if self.module is not None:
            sample = probe.narrow_copy(0, 0, min(2, len(probe))).to_dense()
            with seeded_globals(seed, CPU):
                return UserNetwork.checked(build_module(self.module, sample, n_outputs), sample, n_outputs)
        if probe.ndim != 2:
            raise ValueError(
                f"Rows of X have shape {tuple(probe.shape[1:])}; flatten them, or give a `module`."
            )
        if self.activation not in ("rbf", "relu"):
            raise ValueError(f"activation must be 'rbf' or 'relu'; got {self.activation!r}.")
        hidden = self.hidden_layer_sizes
        if isinstance(hidden, str) and hidden == "auto":
            hidden = min(50, max(8, 400_000 // probe.shape[1]))
        sizes = [count(n, "hidden_layer_sizes") for n in np.atleast_1d(hidden)]
        return Perceptron([probe.shape[1], *sizes, n_outputs], self.activation)

    def _sampler(self, n_rows: int, row_work: int, n_weights: int) -> Sampler:
        sampler = choose("sampler", self.sampler, _SAMPLERS, Sampler)
        if isinstance(self.sampler, str) and self.sampler == "auto":
            sampler = HMC()
            if n_rows * row_work > _HMC_WORK:
                # Each step touches every weight, so very wide input gets fewer steps.
                steps = int(min(np.clip(n_rows // 20, 1500, 5000), max(600, _WEIGHT_STEPS / n_weights)))
                sampler = SGLD(warm_start=steps, thin=50 if steps >= 1500 else 12)
            sampler.n_draws = min(sampler.n_draws, max(4, _KEPT_WEIGHTS // (sampler.n_chains * n_weights)))
        sampler.validate()
        return sampler

    def _split(
        self,
        features: Features,
        targets: torch.Tensor | None,
        weights: Any,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[Rows, Rows | None]:
        if targets is None:
            return Rows(features, torch.zeros(1, 1, device=device)), None
        strata = np.zeros(len(targets), dtype=int) if targets.is_floating_point() else targets.numpy()
        held = torch.from_numpy(hold_out(strata, self.validation_fraction, rng)).to(device)
        extras = {"weight": as_tensor(weights).to(device)} if np.ptp(weights) else {}
        rows = Rows(features, targets.to(device), **extras)
        train, valid = (some_rows(rows, part.nonzero()[:, 0]) for part in (~held, held))
        return train, valid if len(valid) else None

    def _posterior(
        self,
        network: Network,
        likelihood: Likelihood,
        terms: list[Term],
        probe: torch.Tensor,
        train: Rows | None,
        options: dict[str, Any],
    ) -> Posterior:
        prior = NormalPrior() if self.prior is None else self.prior
        if isinstance(network, UserNetwork):
            std, floor = network.prior_std().to(options["device"]), None
        else:
            power = float(probe.square().sum()) / len(probe) or 1.0
            gains, floor = Choice(usual_gains(likelihood))
            if train is not None and isinstance(prior, NormalPrior) and prior.std is None:
                gains, floor = Pilot(network, power, train, terms, **options).choose(likelihood)
            std = network.prior_std(power, gains).to(options["device"])
        if isinstance(prior, AmortizedPrior):
            prior, terms = prior.learn(network, terms, std, likelihood.typical_noise, options["seed"]), []
        mean, std, log_prior = read_prior(prior, std)
        self.prior_ = prior if log_prior else NormalPrior(mean.cpu().numpy(), std.cpu().numpy())
        posterior = Posterior(
            network, likelihood, mean, std, 0 if train is None else len(train), terms, log_prior
        )
        posterior.log_noise_floor = floor
        return posterior

    def _has_user_functions(self) -> bool:
        """They may hold CPU tensors, or read values back to the host, which a CUDA graph cannot record."""
        ours = isinstance(self.prior, NormalPrior | AmortizedPrior | None)
        return not ours or any(isinstance(rule.constraint, Avoid) for rule in self._rules_)

    def _keep(self, net: SamplerNet, posterior: Posterior, probe: torch.Tensor) -> None:
        draws = net.draws()
        if not draws.isfinite().all():
            raise ValueError("Sampling diverged to non-finite weights. Scale the data, or use sampler='hmc'.")
        weights, extra = posterior.split(draws.flatten(0, 1))
        self._ensemble_ = Ensemble(posterior.network, weights.cpu().contiguous())
        self._keep_extra(posterior.likelihood, extra)
        self.history_ = net.history
        rows = probe.narrow_copy(0, 0, min(64, len(probe))).to(draws.device)
        predictions = torch.stack(
            [posterior.likelihood.mean(posterior.outputs(d, rows)) for d in draws]
        ).cpu()
        self.diagnostics_ = {"acceptance": math.nan, "divergences": 0, **net.statistics()}
        self.diagnostics_ |= diagnose(predictions.flatten(2).double(), self._spread(predictions).flatten())
        problem = mixing_problem(self.diagnostics_, len(draws) * draws.shape[1])
        problem = "a callback stopped it during its warm-up" if net.stopped_early else problem
        if problem and posterior.n_rows:
            warnings.warn(
                f"The sampler mixed poorly: {problem}. Predictions and intervals may be unreliable; see "
                "diagnostics_. Sample for longer, as with sampler=HMC(n_warmup=100, n_steps=100).",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _check_residuals(self, likelihood: Likelihood, probe: torch.Tensor, y: torch.Tensor) -> None:
        """Chains that take a pattern for noise mix well, so only the residuals can tell."""
        network, weights = self._ensemble_.network, self._ensemble_.weights[-8:]
        fitted = likelihood.mean(network.forward(weights, network.design(probe))).mean(0)
        missed = self.diagnostics_["missed_structure"] = missed_structure(
            probe, likelihood.targets(y), fitted
        )
        if missed > _MOST_MISSED and self.prior is None and self.module is None:
            warnings.warn(
                f"The network underfits: neighbouring rows share residuals worth at least {missed:.0%} of "
                "the variance of y. Drop irrelevant columns, raise hidden_layer_sizes, or check with "
                "constraint_report(X, y) that no rule contradicts the data.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _read(self, X: Any) -> Table:
        if not hasattr(self, "_ensemble_"):  # the full check is a twentieth of a one-row prediction
            check_is_fitted(self)
        table = self._preprocessing_.read(X, type(self).__name__)
        # The user's functions get what they got at `fit`.
        return Table(table.data.to_numpy()) if table.named and not self._preprocessing_.named else table

    def _outputs(self, table: Table) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block of rows with the networks' outputs on it, (rows, outputs, draws)."""
        features, (offset, scale) = self._preprocessing_.transform(table), self._units()
        for start in range(0, len(table), _BLOCK):
            rows = slice(start, start + _BLOCK)
            yield (
                rows,
                self._ensemble_.outputs(features, rows, self.device) * scale[:, None] + offset[:, None],
            )

    @staticmethod
    def _generator(n_samples: int, random_state: Any) -> np.random.Generator:
        count(n_samples, "n_samples")
        return np.random.default_rng(draw_seed(random_state))

    def _enforced(self, table: Table) -> tuple[list[Rule], list[np.ndarray]]:
        """The rules to enforce, and the rows that each covers."""
        rules = [rule for rule in self._rules_ if rule.is_hard and self.enforce]
        return rules, [rule.covers(table) for rule in rules]

    def constraint_report(self, X: Any = None, y: Any = None) -> ConstraintReport:
        """How often the raw networks break each rule, and whether `predict` does.

        Parameters
        ----------
        X : table, optional
            Each rule is judged on the rows in its region. Without X, it was judged at `fit` on up to 256
            fresh points spread over that region.
        y : array-like, optional
            Adds "data_violation": the share of those rows whose own y breaks the rule.

        Returns
        -------
        ConstraintReport
            A `Target` counts as broken beyond two `std` of every curve, and a `TargetProbability` beyond 0.1.
        """
        check_is_fitted(self)
        if X is None:
            return ConstraintReport(self._reports_[bool(self.enforce)], _NOTE)
        table = self._read(X)
        y = None if y is None else self._read_y(y, len(table))
        return ConstraintReport([self._report_row(rule, table, y) for rule in self._rules_], _NOTE)

    def _read_y(self, y: Any, n_rows: int) -> np.ndarray:
        raise NotImplementedError

    def _fresh_reports(self, space: InputSpace) -> list[list[dict[str, Any]]]:
        """The report's rows without and with enforcement, which can be switched after `fit`."""
        points = [self._fresh_points(rule, space) for rule in self._rules_]
        twin = copy.copy(self)
        return [
            list(map(twin.set_params(enforce=enforce)._report_row, self._rules_, points))
            for enforce in (False, True)
        ]

    def _fresh_points(self, rule: Rule, space: InputSpace) -> Table | None:
        points = space.draw(rule.where, 256, 0)
        if points is not None:
            # Gaps copied from real rows could put a point under rules that never meet.
            usable = np.ones(len(points), dtype=bool)
            for other in self._rules_:
                usable &= other.is_decided(points)
            points = points.take(np.flatnonzero(usable)) if usable.any() else None
        return points

    def _report_row(self, rule: Rule, table: Table | None, y: np.ndarray | None = None) -> dict[str, Any]:
        rows = np.empty(0, dtype=int) if table is None else np.flatnonzero(rule.covers(table))
        if table is not None and not rule.is_hard:  # a target that is undefined can be neither met nor missed
            rows = rows[~np.isnan(rule.values(table, rows)).any(axis=1)]
        figures = {"raw_violation": math.nan, "violation": math.nan}
        if table is not None and len(rows):
            figures = self._violations(rule, table.take(rows), None if y is None else y[rows])
        figures = {name: float(figure) for name, figure in figures.items()}
        # With no row to judge, only enforcement can vouch for a rule.
        met = figures["violation"] == 0 if len(rows) else bool(rule.is_hard and self.enforce)
        return {"constraint": repr(rule.constraint), "rows": len(rows), **figures, "met": met}
