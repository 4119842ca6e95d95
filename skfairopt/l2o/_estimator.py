"""The estimator."""

from dataclasses import replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from .._core.description import choose
from .._core.estimator import Estimator, all_or_nothing
from .._core.options import count, positive
from .._core.storage import public
from .._training.runtime import draw_seed, inference_device, resolve_device
from ._inputs.arrays import as_double, check_order, labels_of
from ._inputs.call import read_call
from ._inputs.inputs import Inputs
from ._inputs.matrices import MatrixCache, read_matrix
from ._inputs.penalties import read_alphas
from ._inputs.signals import fit_signals, read_signals
from ._rules.designed import ADMM, ActiveSet, Rule
from ._rules.learned import LearnedADMM
from ._rules.names import RULES, build_update
from ._solve.automatic import applies, check_fits, default_rule, repays_gpu
from ._solve.batched import solve_batched
from ._solve.direct import solve_directly
from ._solve.engine import USUAL_FINISH, Settings
from ._solve.repeated import Repeated
from ._solve.solution import Solution, first_alpha, warned
from ._training.fitting import Fitting
from ._training.options import MetaTraining

# A fixed-point residual cannot be brought much below this in float64.
_LEAST_RESIDUAL = 1e-14


@public("skfairopt")
class L2OSolver(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Solve many sparse problems of one kind, and certify every answer with a duality gap.

    For each row b of the input, the LASSO minimises ½‖Ax − b‖² + alpha‖x‖₁. Entries of b that are missing
    (NaN or masked) are left out of the sum.

    Parameters
    ----------
    matrix : array, sparse matrix, LinearOperator or pair of functions, of shape (m, n), optional
        The A that all problems share, with one atom in each column: the transpose of `SparseCoder`'s
        dictionary. A pair is (Ax, Aᵀr), each on a batch of rows in a float64 tensor. Problems with their own
        matrices pass them to `fit` and `solve` instead. With neither, A is the identity.
    alpha : float, default=0.1
        It equals `SparseCoder`'s `transform_alpha`, and m times the `alpha` of scikit-learn's `Lasso`. With
        `positive=True` it may be 0, which is non-negative least squares.
    problem : {"lasso", "logistic"} or Problem, default="lasso"
        "logistic" minimises mean(softplus(Ax) − b·Ax) + alpha‖x‖₁, for labels b in [0, 1].
    rule : str or Rule, default="auto"
        Learned: "momentum", "learned_admm", "light", "go_math", "math", "lstm", "rnnprop", "ada_lista".
        Hand-designed: "active_set", "admm", "bb", "ista", "fista", "fista_restart", "subgradient", "adam",
        "adam_hd", "shampoo". "auto" takes the one that suits each call, and trains only if you pass
        `training`, `callbacks` or `module`.
    tol : float, default=1e-6
        The largest relative duality gap of a converged solution.
    positive : bool, default=False
        Keep every coefficient at or above zero.
    l1_ratio : float in [0, 1], default=1.0
        The penalty is l1_ratio·‖x‖₁ + (1 − l1_ratio)·½‖x‖², as in scikit-learn's `ElasticNet`.
    groups : int, array of shape (n,) or list of lists, optional
        A size for consecutive groups, a label for each column, or each group's positions. The sum of the
        groups' Euclidean norms then takes the place of ‖x‖₁.
    penalty_weights : array of shape (n,) or (groups,), optional
        A factor on each coefficient's, or group's, penalty. Zero leaves it unpenalised.
    max_iter : int, default=10000
    finish : bool or "auto", default="auto"
        Once the rule has found a LASSO's support, solve on it exactly. "auto" does so under
        `rule="auto"`, and leaves a rule that you name to converge by itself.
    safeguard : bool, default=True
        Hand a problem to a convergent method, with an exact finish, if the rule diverges or stalls on it,
        and give up if that stalls too.
    training : MetaTraining, optional
    module : torch.nn.Module class or instance, optional
        Replaces the network of "light" (which "auto" then means) or "learned_admm". A constructor that
        asks for `n_features` and `n_outputs` gets them.
    validation_fraction : float or None, default=0.1
        Sample problems held out, up to four batches, to record `valid_loss` and keep the best epoch.
    callbacks : list of skorch callbacks, optional
    device : str, default="auto"
        "auto" takes a GPU for large batches only.
    random_state : int, RandomState or Generator, optional
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    rule_ : Rule
        Under "auto", the rule for the sample. A call with another kind of matrix may take another.
    weights_ : dict of Tensor
        What the rule learned; empty for a hand-designed one.
    first_finish_ : int or None
        The iteration after which the exact finish is first tried.
    trials_ : dict
        The mean counted work on the sample, for each rule that was tried; empty if none was.
    n_iter_ : int
        Epochs of meta-training, or 1 if there were none.
    history_ : skorch History
        One row for each epoch of meta-training; empty if there was none.
    n_features_in_ : int
    feature_names_in_ : ndarray

    Examples
    --------
    >>> from skfairopt.l2o import L2OSolver, make_lasso
    >>> data = make_lasso(300, shape=(20, 40), random_state=0)
    >>> solver = L2OSolver(data.matrix, alpha=0.1).fit(data.signals[:200])
    >>> solution = solver.solve(data.signals[200:])
    >>> solution.x.shape, bool(solution.converged.all())
    ((100, 40), True)
    """

    def __init__(
        self,
        matrix: Any = None,
        alpha: float = 0.1,
        problem: Any = "lasso",
        rule: str | Rule = "auto",
        tol: float = 1e-6,
        *,
        positive: bool = False,
        l1_ratio: float = 1.0,
        groups: Any = None,
        penalty_weights: Any = None,
        max_iter: int = 10_000,
        finish: bool | str = "auto",
        safeguard: bool = True,
        training: MetaTraining | None = None,
        module: Any = None,
        validation_fraction: float | None = 0.1,
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.matrix = matrix
        self.alpha = alpha
        self.problem = problem
        self.rule = rule
        self.tol = tol
        self.positive = positive
        self.l1_ratio = l1_ratio
        self.groups = groups
        self.penalty_weights = penalty_weights
        self.max_iter = max_iter
        self.finish = finish
        self.safeguard = safeguard
        self.training = training
        self.module = module
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, *, matrix: Any = None) -> Self:
        """Check sample problems, and train on them if the rule learns. No solutions are needed.

        Parameters
        ----------
        X : array or frame of shape (problems, m)
            One signal b in each row.
        y : ignored
        matrix : optional
            The sample's matrices, as in `solve`. They are not kept.
        """
        signals = fit_signals(X, self)
        self.needs_matrix_, self.matrix_cache_ = matrix is not None, MatrixCache()
        source = self.matrix if matrix is None else matrix
        inputs = read_call(self, signals, source, self._matrix(source, signals.values.shape[1]))
        settings, finish = self._settings(inputs), self._finishes()
        inputs.check(resolve_device(self.device, large=False))
        if self.validation_fraction:
            positive(self.validation_fraction, "validation_fraction", below=1)
        if not isinstance(self.training, MetaTraining | None):
            raise TypeError(f"training must be a MetaTraining; got {self.training!r}.")
        self.first_finish_, self.trials_, self.history_, self.n_iter_ = None, {}, History(), 1
        if self._automatic and self.training is None and self.module is None and not self.callbacks:
            self.rule_, self.weights_ = default_rule(inputs, self._device(inputs)), {}
            return self
        options = (self.training, self.module, self.validation_fraction, self.callbacks, self.device)
        fitting = Fitting(inputs, settings, finish, *options, draw_seed(self.random_state), self.verbose)
        fitted = fitting.choose() if self._automatic else fitting.fit(choose("rule", self.rule, RULES, Rule))
        self.rule_, self.first_finish_ = fitted.rule, fitted.trial.first_finish
        self.weights_ = {name: values.cpu() for name, values in fitted.update.state_dict().items()}
        self.trials_, self.history_ = fitting.trials, fitting.history
        self.n_iter_ = max(1, len(fitting.history))
        return self

    def solve(
        self,
        B: Any,
        x0: Any = None,
        *,
        alpha: Any = None,
        matrix: Any = None,
        shift: float = 0.0,
        history: bool = False,
    ) -> Solution:
        """Solve one problem for each row of `B`.

        Parameters
        ----------
        B : array or frame of shape (problems, m)
        x0 : array of shape (problems, n) or (n,), optional
            Starting points; zero by default.
        alpha : float or array of shape (problems,), optional
            In place of the constructor's.
        matrix : optional
            A stack of shape (problems, m, n), or one matrix in any form that the constructor takes. It may
            differ in size from that at `fit`.
        shift : float, default=0.0
            Minimise F(x + shift), to test a rule away from its training distribution.
        history : bool, default=False
            Also return the objective and the gap after every iteration.

        Returns
        -------
        Solution
            With `x`, `gap`, `n_iter` and `converged` for each row.

        Warns
        -----
        ConvergenceWarning
            If any row has not converged.
        """
        plain = x0 is None and alpha is None and matrix is None and shift == 0 and not history
        repeated = plain and hasattr(self, "matrix_cache_") and self.matrix_cache_.repeated
        if repeated and (solution := repeated.solve(_PARAMETERS(self), B)):
            return solution
        solution = first_alpha(self._solve(B, matrix, history, plain, x0=x0, alpha=alpha, shift=shift))
        return warned(solution, self.tol, self.max_iter, self.safeguard)

    def path(self, B: Any, alphas: Any, *, matrix: Any = None) -> Solution:
        """Solve each row of `B` at each of `alphas`, starting each from the solution before it.

        Parameters
        ----------
        B, matrix
            As in `solve`.
        alphas : array of shape (steps,) or (steps, problems)
            They are taken in the order given. From large to small is fastest.

        Returns
        -------
        Solution
            Its arrays have the steps as their first axis, so `x` has shape (steps, problems, n).
        """
        solution = self._solve(B, matrix, path=read_alphas(alphas, "alphas", self.positive))
        return warned(solution, self.tol, self.max_iter, self.safeguard)

    def transform(self, X: Any) -> np.ndarray:
        """The solution for each row of `X`: its code in the shared matrix."""
        return self.solve(X).x

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Ax for each code x in `X`."""
        check_is_fitted(self)
        check_order(labels_of(X, 1), labels_of(self.matrix, 1), "The codes' columns", "the matrix's columns")
        codes, matrix = read_signals(X).values, self._matrix(self.matrix, self.n_features_in_)
        if len(matrix.shape) != 2 or codes.shape[1] != matrix.shape[1]:
            raise ValueError(f"Codes of length {codes.shape[1]} do not fit a matrix of shape {matrix.shape}.")
        codes = codes.toarray() if sparse.issparse(codes) else codes
        if hasattr(matrix, "forward"):
            return matrix.forward(as_double(codes, self._named_device)).numpy(force=True)
        return codes @ matrix.T

    def score(self, X: Any, y: Any = None, *, matrix: Any = None) -> float:
        """How cheaply these problems are solved: one point more is ten times less counted work.

        It is −log₁₀ of the mean work, less 100 times the share of problems left unsolved. It compares
        rules; it says nothing of how good `alpha` or `matrix` is.
        """
        solution = self._solve(X, matrix)
        return float(-np.log10(solution.work.mean()) - 100 * (~solution.converged).mean())

    def _solve(
        self, B: Any, matrix: Any, history: bool = False, plain: bool = False, **call: Any
    ) -> Solution:
        if not hasattr(self, "rule_"):
            check_is_fitted(self)
        source = self.matrix if matrix is None else matrix
        signals = read_signals(B, self, source, own_matrix=matrix is not None)
        inputs = read_call(self, signals, source, self._matrix(source, signals.values.shape[1]), **call)
        settings, device = self._settings(inputs, history), self._device(inputs)
        rule, weights = self.rule_, self.weights_
        if self._automatic and self.module is None and not (self.trials_ and applies(rule, inputs, device)):
            rule, weights = default_rule(inputs, device), {}
        check_fits(rule, inputs)
        if isinstance(rule, ActiveSet):
            last = self.matrix_cache_.repeated
            if plain and (last is None or last.stale) and Repeated.suits(source, inputs):
                self.matrix_cache_.repeated = Repeated(_PARAMETERS(self), source, inputs, settings)
            return solve_directly(inputs, settings, self.verbose > 0)
        update = build_update(rule, inputs.kind, self.n_features_in_, self.module, seed=0)
        if weights:
            update.load_state_dict(weights)
        if self._finishes():
            settings = replace(settings, first_finish=self.first_finish_ or USUAL_FINISH)
        return solve_batched(update.to(device).eval(), inputs, settings, device, self.verbose > 0)

    def _matrix(self, source: Any, m: int) -> Any:
        if source is None and self.needs_matrix_:
            raise ValueError(
                "This solver was fitted on problems that brought their matrices, so call "
                "solve(B, matrix=...). To use `transform`, give the constructor a shared matrix."
            )
        return read_matrix(
            sparse.eye_array(m, format="csc") if source is None else source, m, self._named_device
        )

    def _device(self, inputs: Inputs) -> torch.device:
        return inference_device(self.device, large=True) if repays_gpu(inputs) else self._named_device

    def _settings(self, inputs: Inputs, history: bool = False) -> Settings:
        safeguard = check_scalar(self.safeguard, "safeguard", (bool, np.bool_))
        tol = positive(self.tol, "tol")
        # A residual bounds the distance to a solution only when multiplied by the condition number.
        tol = tol if inputs.certifies else min(tol, max(tol**2, _LEAST_RESIDUAL))
        return Settings(tol, count(self.max_iter, "max_iter"), safeguard, history=history)

    def _finishes(self) -> bool:
        if self.finish not in ("auto", True, False):
            raise ValueError(f"finish must be 'auto', True or False; got {self.finish!r}.")
        return self._automatic if self.finish == "auto" else bool(self.finish)

    @property
    def _automatic(self) -> bool:
        return isinstance(self.rule, str) and self.rule == "auto"

    @property
    def _named_device(self) -> torch.device:
        """The CPU, unless the user asks for a GPU and there is one."""
        return inference_device(
            self.device, large=not (isinstance(self.device, str) and self.device == "auto")
        )

    @property
    def _n_features_out(self) -> int:
        return self._matrix(self.matrix, self.n_features_in_).shape[-1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        splits = isinstance(self.rule, ADMM | LearnedADMM) or self.rule in ("admm", "learned_admm")
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, isinstance(self.problem, str) and not splits
        return tags


_PARAMETERS = attrgetter(*L2OSolver().get_params(deep=False))
