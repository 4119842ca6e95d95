"""Scorers for searches and cross-validation, which find the groups themselves."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.metrics import get_scorer

from .._core.description import Constraint, Description
from .._core.storage import public
from .._measure.cells import Cells
from .._measure.constancy import is_nearly_constant
from .._measure.formulas import Measured
from ..rates import Expression, FScore, Rate, ThresholdMetric
from ._judging import Judged, judge_estimator
from ._parity import NAMED, spread

_BETTER_HIGH = ("accuracy", "recall", "true_", "precision", "roc_auc", "pr_auc")
_BETTER_LOW = ("error", "false_", "churn", "inverse")


class _Scorer(Description):
    """Under metadata routing, groups and weights are requested by default."""

    __metadata_request__score: ClassVar[dict[str, bool]] = {"sensitive_features": True, "sample_weight": True}

    sensitive_columns: Any
    pos_label: Any

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None
    ) -> Any:
        return self.score(estimator, X, y, sample_weight, sensitive_features)

    def score(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None
    ) -> Any:
        """The same as calling the scorer."""
        judged = judge_estimator(
            estimator,
            X,
            y,
            pos_label=self.pos_label,
            sensitive_columns=self.sensitive_columns,
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
        )
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._score(judged, lambda scoring: get_scorer(scoring)(estimator, X, y, **weights))

    def _score(self, judged: Judged, score_with: Any) -> Any:
        raise NotImplementedError

    def _accept_sample_weight(self) -> bool:
        """A weighted search asks this of every scorer in a dict."""
        return True


@public("skfairopt.metrics")
class RateScorer(_Scorer):
    """What `rate_scorer` returns."""

    def __init__(
        self, metric: Any, sign: int = 1, sensitive_columns: Any = None, pos_label: Any = None
    ) -> None:
        self.metric = metric
        self.sign = sign
        self.sensitive_columns = sensitive_columns
        self.pos_label = pos_label

    def _score(self, judged: Judged, score_with: Any = None) -> float:
        if isinstance(self.metric, str):
            return self.sign * spread(judged, *NAMED[self.metric])
        if isinstance(self.metric, Expression):
            return self.sign * judged.value(self.metric)
        return self.sign * float(np.min(slacks(*judged.measure(self.metric))))


def rate_scorer(
    metric: Any,
    *,
    sensitive_columns: Any = None,
    pos_label: Any = None,
    greater_is_better: bool | None = None,
) -> RateScorer:
    """A picklable scorer for `scoring=`. A randomised model is scored in expectation.

    Parameters
    ----------
    metric : function, str, Expression or constraint
        A named metric of this module, or its name; a rate expression; or a constraint, whose score is its
        slack: the distance to the bound, negative when it is missed.
    sensitive_columns : column, Bands, Pool or list of them, optional
        Columns of the X that is scored. Without them, the groups are the routed `sensitive_features` or
        the estimator's own `sensitive_columns`.
    pos_label : label or list of labels, optional
        By default the estimator's own.
    greater_is_better : bool, optional
        If false, the score is negated, as it is by default for differences and error rates. A compound
        expression needs it.
    """
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", None)
    if name in NAMED:
        metric = name
    elif not isinstance(metric, Expression | Constraint):
        raise ValueError(
            f"metric must be a rate expression, a constraint or one of {list(NAMED)}; got {metric!r}."
        )
    rising = _is_better_high(metric) if greater_is_better is None else greater_is_better
    return RateScorer(metric, 1 if rising else -1, sensitive_columns, pos_label)


def _is_better_high(metric: Any) -> bool:
    if isinstance(metric, str):
        return NAMED[metric][1]
    if isinstance(metric, Constraint | FScore):
        return True
    if isinstance(metric, Rate | ThresholdMetric) and metric.name.startswith(_BETTER_HIGH + _BETTER_LOW):
        return metric.name.startswith(_BETTER_HIGH)
    raise ValueError(
        f"Say whether {metric!r} should be high or low, with rate_scorer(..., greater_is_better=)."
    )


def slacks(cells: Cells, measured: Measured) -> list[float]:
    """Each constraint's least distance to a bound: negative if missed, NaN if undefined."""
    distances: list[list[float]] = [[] for _ in cells.rules.constraints]
    for bound in cells.rules.bounds:
        distance = bound.sign * (bound.limit - float(bound.value(measured)))
        distances[bound.owner].append(max(distance, 0.0) if bound.is_met(measured) else distance)
    return [float(np.min(some)) for some in distances]


def slack_names(count: int) -> list[str]:
    return ["slack"] if count == 1 else [f"slack_{position}" for position in range(count)]


@public("skfairopt.model_selection")
class ConstraintScorer(_Scorer):
    """The scores that `under_constraints` selects by, from one call to `predict`."""

    def __init__(
        self, constraints: Any, scoring: Any = None, sensitive_columns: Any = None, pos_label: Any = None
    ) -> None:
        self.constraints = constraints
        self.scoring = scoring
        self.sensitive_columns = sensitive_columns
        self.pos_label = pos_label

    def _score(self, judged: Judged, score_with: Any) -> dict[str, float]:
        cells, measured = judged.measure(self.constraints)
        if self.scoring is None:
            score = 1 - float(cells.rules.error.value(measured))
        elif isinstance(self.scoring, RateScorer) and self.scoring.sensitive_columns is None:
            pos_label = judged.pos_label if self.scoring.pos_label is None else self.scoring.pos_label
            score = self.scoring._score(replace(judged, pos_label=pos_label))
        else:
            score = score_with(self.scoring)
        decisions = judged.output.decisions
        named = zip(slack_names(len(cells.rules.constraints)), slacks(cells, measured), strict=True)
        return {"score": score, **dict(named), "constant": float(is_nearly_constant(decisions, cells))}
