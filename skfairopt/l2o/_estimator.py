"""The estimator."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._core.description import choose
from .._core.estimator import Estimator, all_or_nothing
from .._core.options import count, positive
from .._core.storage import public
from .._data.preprocessing import Preprocessing
from .._data.table import Table
from .._training.runtime import draw_seed, inference_device
from ._engine import USUAL_FINISH, Settings
from ._fitting import RULES, Fitting, build_update
from ._inputs import LARGEST, Inputs, MatrixCache, check_row_labels, read_matrix
from ._rules import BarzilaiBorwein, Rule
from ._solution import Solution, solve_in_chunks
from ._training import MetaTraining

# Problems times matrix entries from which a GPU should repay its start-up, launches and transfers.
_GPU_WORK = 10**9


@public("skfairopt")
class L2OSolver(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Solve many sparse problems of one kind with a learned optimiser, and certify every answer.

    For each row b of the input, the LASSO minimises ½‖Ax − b‖² + alpha‖x‖₁.

    Parameters
    ----------
    matrix : array of shape (m, n), optional
        The A that all problems share, with one atom in each column: the transpose of `SparseCoder`'s
        dictionary. Problems with their own matrices pass them to `fit` and `solve` instead. With
        neither, A is the identity.
    alpha : float, default=0.1
        It equals `SparseCoder`'s `transform_alpha`, and m times the `alpha` of scikit-learn's `Lasso`.
    problem : {"lasso", "logistic"} or Problem, default="lasso"
        "logistic" minimises mean(softplus(Ax) − b·Ax) + alpha‖x‖₁, for labels b in [0, 1].
    rule : str or Rule, default="auto"
        Learned: "learned_admm", "light", "go_math", "math", "lstm", "rnnprop", "ada_lista". Hand-designed:
        "admm", "bb", "ista", "fista", "fista_restart", "subgradient", "adam", "adam_hd", "shampoo".
        "auto" tries the fast ones on the sample and keeps the one that counts the least work.
    tol : float, default=1e-6
        The largest relative duality gap of a converged solution.
    max_iter : int, default=10000
    finish : bool or "auto", default="auto"
        Once the rule has found a LASSO's support, solve on it exactly. "auto" does so under
        `rule="auto"`, and leaves a rule that you name to converge by itself.
    safeguard : bool, default=True
        Hand a problem to a convergent method, with an exact finish, if the rule diverges or stalls on it.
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
    weights_ : dict of Tensor
        What the rule learned; empty for a hand-designed one.
    first_finish_ : int or None
        The iteration after which the exact finish is first tried.
    trials_ : dict
        The mean counted work on the sample, for each rule that was tried.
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
    >>> solver = L2OSolver(data.matrix, alpha=0.1, random_state=0).fit(data.signals[:200])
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
        """Learn from sample problems. No solutions are needed.

        Parameters
        ----------
        X : array or frame of shape (problems, m)
            One signal b in each row.
        y : ignored
        matrix : array of shape (problems, m, n) or (m, n), optional
            The sample's matrices. They are not kept.
        """
        table = Table(X)
        self.columns_ = Preprocessing(table.names, table.named, table.names, None, table.data.shape[1:])
        self.columns_.describe_on(self)
        self.needs_matrix_, self.matrix_cache_ = matrix is not None, MatrixCache()
        check_row_labels(self.matrix if matrix is None else matrix, table.names)
        inputs = self._inputs(table, table.names, matrix)
        if self.validation_fraction:
            positive(self.validation_fraction, "validation_fraction", below=1)
        if not isinstance(self.training, MetaTraining | None):
            raise TypeError(f"training must be a MetaTraining; got {self.training!r}.")
        fitting = Fitting(
            inputs=inputs,
            problem=self._problem_name,
            settings=self._settings(),
            finish=self._finishes(),
            training=self.training,
            module=self.module,
            validation_fraction=self.validation_fraction,
            callbacks=self.callbacks,
            device=self.device,
            seed=draw_seed(self.random_state),
            verbose=self.verbose,
        )
        fitted = fitting.choose() if self._automatic else fitting.fit(choose("rule", self.rule, RULES, Rule))
        self.rule_, self.first_finish_ = fitted.rule, fitted.trial.first_finish
        self.weights_ = {name: values.cpu() for name, values in fitted.update.state_dict().items()}
        self.trials_, self.history_ = fitting.trials, fitting.history
        self.n_iter_ = max(1, len(fitting.history))
        return self

    def solve(
        self, B: Any, x0: Any = None, *, matrix: Any = None, shift: float = 0.0, history: bool = False
    ) -> Solution:
        """Solve one problem for each row of `B`.

        Parameters
        ----------
        B : array or frame of shape (problems, m)
        x0 : array of shape (problems, n) or (n,), optional
            Starting points; zero by default.
        matrix : array of shape (problems, m, n) or (m, n), optional
            These problems' matrices, which may differ in size from those at `fit`.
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
        solution = self._solve(B, x0, matrix, shift, history)
        if not solution.converged.all():
            advice = "raise max_iter or tol" if self.safeguard else "turn the safeguard on, or raise max_iter"
            warnings.warn(
                f"{(~solution.converged).sum()} of {len(solution.x)} problems did not reach tol={self.tol:g} "
                f"in {self.max_iter} iterations. `solve(...).converged` marks them; {advice}.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return solution

    def transform(self, X: Any) -> np.ndarray:
        """The solution for each row of `X`: its code in the shared matrix."""
        return self.solve(X).x

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Ax for each code x in `X`."""
        check_is_fitted(self)
        table, matrix = Table(X), self._matrix(None)
        if matrix.ndim != 2 or len(table.names) != matrix.shape[1]:
            raise ValueError(
                f"Codes of length {len(table.names)} do not fit a matrix of shape {matrix.shape}."
            )
        return table.numbers(table.names) @ matrix.T

    def score(self, X: Any, y: Any = None, *, matrix: Any = None) -> float:
        """How cheaply these problems are solved: one point more is ten times less counted work.

        It is −log₁₀ of the mean work, less 100 times the share of problems left unsolved. It compares
        rules; it says nothing of how good `alpha` or `matrix` is.
        """
        solution = self._solve(X, None, matrix, 0.0, False)
        return float(-np.log10(solution.work.mean()) - 100 * (~solution.converged).mean())

    def _solve(self, B: Any, x0: Any, matrix: Any, shift: float, history: bool) -> Solution:
        check_is_fitted(self)
        values = self._matrix(matrix)
        if values.shape[-2] == self.n_features_in_:
            inputs = self._inputs(self.columns_.read(B, type(self).__name__), self.columns_.names, values)
        else:
            inputs = self._inputs(table := Table(B), table.names, values)
        if not abs(check_scalar(shift, "shift", Real)) <= LARGEST:
            raise ValueError(f"shift must be finite; got {shift!r}.")
        on_request = not (isinstance(self.device, str) and self.device == "auto")
        large = inputs.shared and len(inputs) * inputs.m * inputs.n >= _GPU_WORK
        device = inference_device(self.device, large=large or on_request)
        rule, weights = self.rule_, self.weights_
        if self._automatic and self.module is None and rule.lasso_only and not inputs.shared:
            # ADMM would have to factorise every matrix.
            rule, weights = BarzilaiBorwein(), {}
        update = build_update(rule, self._problem_name, self.n_features_in_, self.module, seed=0)
        update.load_state_dict(weights)
        first_finish = (self.first_finish_ or USUAL_FINISH) if self._finishes() else None
        settings = replace(self._settings(), first_finish=first_finish, history=history)
        starts = None if x0 is None else inputs.starts(x0)
        return solve_in_chunks(
            update.to(device).eval(), inputs, starts, shift, settings, device, self.verbose > 0
        )

    def _matrix(self, given: Any) -> np.ndarray:
        if given is not None or self.matrix is not None:
            return read_matrix(self.matrix if given is None else given)
        if self.needs_matrix_:
            raise ValueError(
                "This solver was fitted on problems that brought their matrices, so call "
                "solve(B, matrix=...). To use `transform`, give the constructor a shared matrix."
            )
        return read_matrix(sparse.eye_array(self.n_features_in_))

    def _inputs(self, table: Table, names: list[Any], matrix: Any) -> Inputs:
        if not 1 / LARGEST <= positive(self.alpha, "alpha") <= LARGEST:
            raise ValueError(f"alpha must lie between {1 / LARGEST:g} and {LARGEST:g}; got {self.alpha!r}.")
        return Inputs(table, names, self._matrix(matrix), self.problem, float(self.alpha), self.matrix_cache_)

    def _settings(self) -> Settings:
        safeguard = check_scalar(self.safeguard, "safeguard", (bool, np.bool_))
        return Settings(positive(self.tol, "tol"), count(self.max_iter, "max_iter"), safeguard)

    def _finishes(self) -> bool:
        if self.finish not in ("auto", True, False):
            raise ValueError(f"finish must be 'auto', True or False; got {self.finish!r}.")
        return self._automatic if self.finish == "auto" else bool(self.finish)

    @property
    def _automatic(self) -> bool:
        return isinstance(self.rule, str) and self.rule == "auto"

    @property
    def _problem_name(self) -> str:
        return self.problem if isinstance(self.problem, str) else "custom"

    @property
    def _n_features_out(self) -> int:
        return self._matrix(None).shape[-1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
