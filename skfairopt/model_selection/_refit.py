"""Choose a search's best candidate among those that meet some bounds."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from .._core.description import Constraint, Description, listed
from .._core.storage import public
from .._measure.bounds import TOLERANCE
from ..exceptions import InfeasibleError
from ..metrics._scorers import ConstraintScorer, rate_scorer, slack_names
from ..rates import Expression


@public("skfairopt.model_selection")
class BestFeasible(Description):
    """A `refit=` rule: the best mean score among the candidates whose other scores are within bounds.

    A candidate with a failed fold or an undefined score is rejected. If none is left, the search raises
    `InfeasibleError`, naming the closest.

    Parameters
    ----------
    best : str, default="score"
        The key of `scoring` to maximise.
    at_least, at_most : dict, optional
        Bounds on other keys of `scoring`. They apply to the scores, in which gaps are negated.
    across : {"mean", "every"}, default="mean"
        Whether the mean of the folds must be within the bounds, or every fold.
    """

    def __init__(
        self,
        best: str = "score",
        at_least: Mapping[str, float] | None = None,
        at_most: Mapping[str, float] | None = None,
        across: str = "mean",
    ) -> None:
        self.best = best
        self.at_least = at_least
        self.at_most = at_most
        self.across = across

    def __call__(self, results: Mapping[str, Any]) -> int:
        """The position in `cv_results_` of the candidate to refit."""
        scores, misses = _folds(results, self.best).mean(axis=0), self._misses(results)
        worst = np.max([np.zeros_like(scores), *misses.values()], axis=0)
        worst[~np.isfinite(scores)] = np.nan
        if (worst <= TOLERANCE).any():
            return int(np.where(worst <= TOLERANCE, scores, -np.inf).argmax())
        failed = int(np.isnan(worst).sum())
        message = f"None of the {len(scores)} candidates meets the bounds across folds."
        if failed:
            message += f" {failed} had a fold that failed to fit or an undefined rate."
        if failed < len(scores):
            closest = int(np.nanargmin(worst))
            missed = [f"{name} by {miss[closest]:.2g}" for name, miss in misses.items() if miss[closest] > 0]
            message += f" The closest, {results['params'][closest]}, misses {' and '.join(missed)}."
        raise InfeasibleError(f"{message} Widen the grid or loosen a bound; refit=False keeps cv_results_.")

    # A search's own `score` looks its `refit` up in the dict of scorers, so the rule stands for its key.
    def __hash__(self) -> int:
        return hash(self.best)

    def __eq__(self, other: object) -> bool:
        return self.best == other if isinstance(other, str) else self is other

    def feasible(self, results: Mapping[str, Any]) -> np.ndarray:
        """Mark the candidates in `cv_results_` that the rule chooses among."""
        scored = np.isfinite(_folds(results, self.best)).all(axis=0)
        return np.all([scored, *(miss <= TOLERANCE for miss in self._misses(results).values())], axis=0)

    def _misses(self, results: Mapping[str, Any]) -> dict[str, np.ndarray]:
        combine = _combiner(self.across)
        return {
            f"{name} {relation} {bound:g}": combine(sign * (_folds(results, name) - bound), axis=0)
            for bounds, relation, sign in ((self.at_least, ">=", -1), (self.at_most, "<=", 1))
            for name, bound in (bounds or {}).items()
        }


def _combiner(across: str) -> Any:
    if across not in ("mean", "every"):
        raise ValueError(f"across must be 'mean' or 'every'; got {across!r}.")
    return np.mean if across == "mean" else np.max


def _folds(results: Mapping[str, Any], name: str) -> np.ndarray:
    """One score, by fold and candidate."""
    keys = [key for key in results if re.fullmatch(rf"split\d+_test_{re.escape(name)}", key)]
    if not keys:
        known = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
        raise ValueError(
            f"The search has no score named {name!r}; its scores are {known}. If the scorer failed in every "
            "fold, error_score='raise' shows why. Scorers get `sensitive_features` only under metadata "
            "routing."
        )
    return np.array([results[key] for key in keys], dtype=float)


def under_constraints(
    constraints: Any,
    *,
    scoring: Any = None,
    sensitive_columns: Any = None,
    pos_label: Any = None,
    across: str = "mean",
) -> dict[str, Any]:
    """The arguments that make a search pick its best candidate that meets `constraints` on held-out folds.

    Write `GridSearchCV(model, grid, **under_constraints(EqualizedOdds(0.05)))`, for any classifier.
    `cv_results_` then has the scores "score", "slack" (or "slack_0", "slack_1", ... for several
    constraints) and "constant". A candidate that predicts one class in most folds is rejected.

    Parameters
    ----------
    constraints : constraint or list of them
    scoring : str, scorer or Expression, optional
        What to maximise, if not accuracy.
    sensitive_columns, pos_label : optional
        As in `skfairopt.metrics.rate_scorer`.
    across : {"mean", "every"}, default="mean"
        As in `BestFeasible`.

    Returns
    -------
    dict
        With the keys "scoring" and "refit".
    """
    constraints = listed(constraints, Constraint, "EqualizedOdds(0.05) or recall() >= 0.7")
    if not constraints:
        raise ValueError("Give at least one constraint for the held-out folds to meet.")
    _combiner(across)
    scoring = rate_scorer(scoring) if isinstance(scoring, Expression) else scoring
    if isinstance(scoring, str):
        get_scorer(scoring)  # a misspelling should not wait for the fits
    floors = dict.fromkeys(slack_names(len(constraints)), 0.0)
    return {
        "scoring": ConstraintScorer(constraints, scoring, sensitive_columns, pos_label),
        "refit": BestFeasible("score", floors, {"constant": 0.5}, across),
    }
