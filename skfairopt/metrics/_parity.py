"""Gaps and ratios between groups, and the value of any rate expression, from predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._measure.counts import share
from ..rates import (
    Expression,
    Parity,
    accuracy_rate,
    false_positive_rate,
    positive_prediction_rate,
    precision,
    recall,
)
from ._judging import Judged, judge_predictions

# Each metric's rates, and whether it is a ratio.
NAMED: dict[str, tuple[list[Expression], bool]] = {}


def spread(
    judged: Judged,
    rates: list[Expression],
    as_ratio: bool,
    method: str = "between_groups",
    agg: str = "worst_case",
) -> float:
    """How far the groups are apart in each rate, combined by `agg`, for the class where that is worst."""
    if method not in ("between_groups", "to_overall") or agg not in ("worst_case", "mean"):
        raise ValueError(
            "method must be 'between_groups' or 'to_overall', and agg 'worst_case' or 'mean'; "
            f"got {method!r} and {agg!r}."
        )
    parities = [Parity(rate, min_ratio=0) if as_ratio else Parity(rate, max_gap=1) for rate in rates]
    cells, measured = judged.measure(parities)
    if method == "between_groups":
        spreads = np.array([bound.value(measured) for bound in cells.rules.bounds])
    else:
        groups, overall = (
            np.array([[formula.value(figures) for formula in bound.formulas] for bound in owner.rules.bounds])
            for owner, figures in ((cells, measured), judged.as_one_group().measure(parities))
        )
        low, high = np.minimum(groups, overall), np.maximum(groups, overall)
        spreads = share(low, high).min(axis=1) if as_ratio else (high - low).max(axis=1)
    by_class = spreads.reshape(len(rates), -1)
    return float((np.min if as_ratio else np.max)(by_class.mean(axis=0) if agg == "mean" else by_class))


def rate_value(expression: Expression, y_true: Any, y_pred: Any, **options: Any) -> float:
    """The value of a rate expression, such as `recall(group="female") - recall()`. NaN if undefined.

    Parameters
    ----------
    expression : Expression
        From `skfairopt.rates`.
    y_true, y_pred : array-like of shape (n_samples,)
        Labels of any type.
    **options
        `sensitive_features`, `sample_weight` and `pos_label`; `X`, for `where=`, `churn` and
        `sensitive_columns`; and `y_score`, for ranking metrics such as `roc_auc`.

    Examples
    --------
    >>> from skfairopt.rates import recall
    >>> rate_value(recall(group="a"), ["no", "yes", "yes"], ["no", "no", "yes"], sensitive_features=[*"baa"])
    0.5
    """
    return judge_predictions(y_true, y_pred, **options).value(expression)


def rate_difference(
    expression: Expression, y_true: Any, y_pred: Any, *, method: str = "between_groups", **options: Any
) -> float:
    """The largest group value of any expression minus the smallest. `options` are as in `rate_value`."""
    return spread(judge_predictions(y_true, y_pred, **options), [expression], False, method)


def rate_ratio(
    expression: Expression, y_true: Any, y_pred: Any, *, method: str = "between_groups", **options: Any
) -> float:
    """The smallest group value of any expression over the largest. `options` are as in `rate_value`."""
    return spread(judge_predictions(y_true, y_pred, **options), [expression], True, method)


_DOCSTRING = """{summary}

    On several classes it is that of the worst class, unless `pos_label` is given. It is NaN if some
    group's rate is undefined, or if there is only one group.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        Labels of any type.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_attributes)
        Several columns are crossed.
    method : {{"between_groups", "to_overall"}}, default="between_groups"
        Compare the groups with each other, or each with all the rows.
    sample_weight : array-like of shape (n_samples,), optional
    agg : {{"worst_case", "mean"}}, default="worst_case"
        How to combine the figures of two rates.
    pos_label : label or list of labels, optional
        The positive classes. It is needed if the result depends on it, unless the labels are such as yes/no.
    """


def _metric(name: str, rates: list[Expression], what: str) -> Callable[..., float]:
    as_ratio = name.endswith("_ratio")
    NAMED[name] = rates, as_ratio

    def metric(
        y_true: Any,
        y_pred: Any,
        *,
        sensitive_features: Any,
        method: str = "between_groups",
        sample_weight: Any = None,
        agg: str = "worst_case",
        pos_label: Any = None,
    ) -> float:
        rows = {"sensitive_features": sensitive_features, "sample_weight": sample_weight}
        return spread(
            judge_predictions(y_true, y_pred, pos_label=pos_label, **rows), rates, as_ratio, method, agg
        )

    summary = (
        "The smallest group's {} over the largest." if as_ratio else "The largest gap between groups in {}."
    )
    metric.__doc__ = _DOCSTRING.format(summary=summary.format(what))
    # Under its public name, the function pickles like any other.
    metric.__name__, metric.__qualname__, metric.__module__ = name, name, "skfairopt.metrics"
    return metric


def _pair(stem: str, what: str, *rates: Expression) -> tuple[Callable[..., float], Callable[..., float]]:
    return _metric(f"{stem}_difference", list(rates), what), _metric(f"{stem}_ratio", list(rates), what)


demographic_parity_difference, demographic_parity_ratio = _pair(
    "demographic_parity", "selection rate", positive_prediction_rate()
)
equal_opportunity_difference, equal_opportunity_ratio = _pair("equal_opportunity", "recall", recall())
equalized_odds_difference, equalized_odds_ratio = _pair(
    "equalized_odds", "recall or false positive rate", recall(), false_positive_rate()
)
false_positive_rate_difference, false_positive_rate_ratio = _pair(
    "false_positive_rate", "false positive rate", false_positive_rate()
)
accuracy_score_difference, accuracy_score_ratio = _pair("accuracy_score", "accuracy", accuracy_rate())
predictive_parity_difference, predictive_parity_ratio = _pair("predictive_parity", "precision", precision())
