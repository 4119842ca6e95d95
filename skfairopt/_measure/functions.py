"""The functions that start a rate expression. Each takes `group=`, `where=` and the options of `Rate`."""

from typing import Any

import numpy as np

from .expressions import Expression, Extreme, FScore, Rate, ThresholdMetric


def positive_prediction_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of rows predicted positive."""
    return Rate("positive_prediction_rate", group=group, where=where, **options)


def negative_prediction_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of rows predicted negative."""
    return Rate("negative_prediction_rate", group=group, where=where, **options)


def error_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of rows predicted wrongly."""
    return Rate("error_rate", group=group, where=where, **options)


def accuracy_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of rows predicted rightly."""
    return Rate("accuracy_rate", group=group, where=where, **options)


def recall(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of positive rows predicted positive."""
    return Rate("recall", group=group, where=where, **options)


def true_positive_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """Another name for `recall`."""
    return Rate("true_positive_rate", group=group, where=where, **options)


def false_negative_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of positive rows predicted negative."""
    return Rate("false_negative_rate", group=group, where=where, **options)


def false_positive_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of negative rows predicted positive."""
    return Rate("false_positive_rate", group=group, where=where, **options)


def true_negative_rate(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of negative rows predicted negative."""
    return Rate("true_negative_rate", group=group, where=where, **options)


def true_positive_proportion(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of all rows that are positive and predicted positive."""
    return Rate("true_positive_proportion", group=group, where=where, **options)


def false_negative_proportion(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of all rows that are positive and predicted negative."""
    return Rate("false_negative_proportion", group=group, where=where, **options)


def false_positive_proportion(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of all rows that are negative and predicted positive."""
    return Rate("false_positive_proportion", group=group, where=where, **options)


def true_negative_proportion(group: Any = None, where: Any = None, **options: Any) -> Rate:
    """The share of all rows that are negative and predicted negative."""
    return Rate("true_negative_proportion", group=group, where=where, **options)


def churn(reference: Any, **options: Any) -> Rate:
    """The share of rows on which the prediction differs from an earlier model's.

    `reference` is that model, fitted and wrapped in `sklearn.frozen.FrozenEstimator`, or the column of X
    that holds its predictions. Such a column is not a model input, and `predict` does not need it.
    """
    if not hasattr(reference, "predict") and np.ndim(reference):
        raise TypeError("churn() holds no rows. Put the earlier predictions in a column of X, and name it.")
    return Rate("churn", reference, **options)


def precision(group: Any = None, where: Any = None, **options: Any) -> FScore:
    """The share of positive predictions that are right. It is undefined, so unmet, if there are none."""
    return FScore(0, recall(group, where, **options))


def f_score(beta: float = 1, **options: Any) -> FScore:
    """The harmonic mean of precision and recall, in which recall weighs `beta`² times as much."""
    return FScore(beta, recall(**options))


def precision_at_recall(target: float, *, include_threshold: bool = True, **options: Any) -> ThresholdMetric:
    """The best precision of any threshold whose recall is at least `target`."""
    return ThresholdMetric("precision_at_recall", target, recall(**options), include_threshold)


def recall_at_precision(target: float, *, include_threshold: bool = True, **options: Any) -> ThresholdMetric:
    """The best recall of any threshold whose precision is at least `target`."""
    return ThresholdMetric("recall_at_precision", target, recall(**options), include_threshold)


def inverse_precision_at_recall(
    target: float, *, include_threshold: bool = True, **options: Any
) -> ThresholdMetric:
    """One over `precision_at_recall`."""
    return ThresholdMetric("inverse_precision_at_recall", target, recall(**options), include_threshold)


def roc_auc(bins: int = 10, *, include_threshold: bool = True, **options: Any) -> ThresholdMetric:
    """The area under the ROC curve. Training follows it at `bins` thresholds."""
    return ThresholdMetric("roc_auc", bins, recall(**options), include_threshold)


def pr_auc(bins: int = 10, *, include_threshold: bool = True, **options: Any) -> ThresholdMetric:
    """The area under the precision-recall curve (average precision), trained at `bins` thresholds."""
    return ThresholdMetric("pr_auc", bins, recall(**options), include_threshold)


def lower_bound(*expressions: Any, by: Any = None) -> Extreme:
    """The least of the expressions, to be maximised or bounded below.

    With `by` (columns, or True for the sensitive columns), the least over all the groups as well.
    """
    return Extreme("lower_bound", _flat(expressions), by=by)


def upper_bound(*expressions: Any, by: Any = None) -> Extreme:
    """The greatest of the expressions, to be minimised or bounded above.

    `upper_bound(error_rate(), by="race")` is the error of the worst-off group; `by=True` takes the
    sensitive columns.
    """
    return Extreme("upper_bound", _flat(expressions), by=by)


def _flat(expressions: tuple[Any, ...]) -> tuple[Expression, ...]:
    if len(expressions) == 1 and not isinstance(expressions[0], Expression):
        expressions = tuple(expressions[0])
    if not expressions:
        raise ValueError("A bound needs at least one expression.")
    return expressions
