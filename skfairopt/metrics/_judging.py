"""Put a classifier's output beside the rows that it is judged on, ready for the rate algebra."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data.columns import as_categories
from .._data.groupings import as_specs, column_of, columns_of
from .._data.groups import Groups, Sensitive
from .._data.table import Table
from .._data.targets import check_length, encode_labels, fit_labels
from .._measure.cells import Cells, compile_rules
from .._measure.formulas import Measured
from .._measure.intervals import Estimates
from .._measure.sample import Sample, inputs_of, read_clusters, read_sample
from ..rates import RateConstrainedClassifier


@dataclass
class Output:
    """`decisions` holds a class position for each row, or a row of chances. `scores` is called on demand."""

    decisions: np.ndarray
    scores: Callable[[], np.ndarray | None] = lambda: None


@dataclass
class Judged:
    """A classifier's output on a sample."""

    sample: Sample
    output: Output
    pos_label: Any = None

    def _cells(self, constraints: Any, objective: Any = None) -> tuple[Cells, np.ndarray | None]:
        cells = compile_rules(objective, constraints, self.sample, self.pos_label)
        return cells, self.output.scores() if cells.rules.rankings else None

    def measure(self, constraints: Any, objective: Any = None) -> tuple[Cells, Measured]:
        cells, scores = self._cells(constraints, objective)
        return cells, cells.measure(self.output.decisions, scores)

    def estimate(self, constraints: Any, objective: Any = None) -> tuple[Cells, Estimates]:
        """Like `measure`, with intervals."""
        cells, scores = self._cells(constraints, objective)
        return cells, Estimates(cells, self.output.decisions, scores)

    def value(self, expression: Any) -> float:
        cells, measured = self.measure(None, expression)
        return float(cells.rules.objective.value(measured))

    def as_one_group(self) -> "Judged":
        everyone = Sensitive(self.sample.table, None, np.zeros(len(self.sample), dtype=int))
        return replace(self, sample=replace(self.sample, sensitive=everyone))


def judge_predictions(
    y_true: Any, y_pred: Any, *, X: Any = None, y_score: Any = None, pos_label: Any = None, **rows: Any
) -> Judged:
    """`rows` are the options of `read_sample`."""
    check_length(y_pred, len(y_true), "y_pred")
    classes = _classes_among(y_true, y_pred, pos_label)
    sample = read_sample(_as_table(X, len(y_true)), y_true, classes, **rows)
    decisions = encode_labels(y_pred, classes, len(sample), "y_pred")
    scores = None if y_score is None else _by_class(y_score, len(sample))
    return Judged(sample, Output(decisions, lambda: scores), pos_label)


def judge_estimator(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    own_constraints: bool = False,
    pos_label: Any = None,
    sensitive_features: Any = None,
    **rows: Any,
) -> Judged:
    """Predict, and read the rows with the estimator's own groups and positive class unless given others."""
    if isinstance(estimator, BaseEstimator) and is_regressor(estimator):
        raise TypeError(f"Rates need a classifier; {type(estimator).__name__} is a regressor.")
    X_model = _known_columns(estimator, X)
    classes, output = predict(estimator, X_model, y, sensitive_features=sensitive_features)
    steps, final = unwrap(estimator)

    def final_inputs() -> Any:
        data = X_model
        for step in steps:
            data = step.transform(data)
        return data

    inputs = final_inputs if steps else None
    sample = read_rows(
        final, X, y, classes, inputs, own_constraints, sensitive_features=sensitive_features, **rows
    )
    return Judged(sample, output, positive_of(final, pos_label))


def unwrap(estimator: Any) -> tuple[list[Any], Any]:
    """The transformers and the classifier inside searches, pipelines and frozen estimators.

    Other wrappers stay shut: a new threshold or calibration makes a new classifier.
    """
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    if not isinstance(estimator, Pipeline):
        return [], estimator
    steps, final = unwrap(estimator[-1])
    return [*(step for _, step in estimator.steps[:-1] if hasattr(step, "transform")), *steps], final


def positive_of(final: Any, pos_label: Any) -> Any:
    return getattr(final, "pos_label", None) if pos_label is None else pos_label


def constraints_of(final: Any) -> Any:
    return final.constraints if isinstance(final, RateConstrainedClassifier) else None


def predict(
    estimator: Any, X: Any, y: Any, classes: np.ndarray | None = None, sensitive_features: Any = None
) -> tuple[np.ndarray, Output]:
    """The classes, and the estimator's output. A randomised model gives its exact chances."""
    final = unwrap(estimator)[1]
    if getattr(final, "_randomized_", False):
        chances = estimator.predict_proba(X)
        return final.classes_, Output(chances, lambda: chances)
    needs_groups = (
        sensitive_features is not None and "sensitive_features" in signature(estimator.predict).parameters
    )
    predictions = estimator.predict(X, **({"sensitive_features": sensitive_features} if needs_groups else {}))
    check_length(y, len(predictions), "y")
    if classes is None:
        classes = np.asarray(final.classes_) if hasattr(final, "classes_") else _classes_among(y, predictions)

    def scores() -> np.ndarray | None:
        methods = [name for name in ("predict_proba", "decision_function") if hasattr(estimator, name)]
        return _by_class(getattr(estimator, methods[0])(X), len(predictions)) if methods else None

    return classes, Output(encode_labels(predictions, classes, len(y), "The prediction"), scores)


def read_rows(
    final: Any,
    X: Any,
    y: Any,
    classes: np.ndarray,
    final_inputs: Callable[[], Any] | None,
    own_constraints: bool,
    *,
    sensitive_columns: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    cluster_column: Any = None,
) -> Sample:
    """What the caller names is read from X, and what the classifier names from the classifier's own input.

    The two differ behind the steps of a pipeline, whose output `final_inputs` gives.
    """
    own_columns = sensitive_columns is None and getattr(final, "sensitive_columns", None) is not None
    own_columns = own_columns and (sensitive_features is None or _names_features(final, sensitive_features))
    columns = final.sensitive_columns if own_columns else sensitive_columns
    given = inner = _as_table(X, len(y))
    if own_columns or own_constraints:
        inner = _named_as_at_fit(
            final, given if final_inputs is None else Table(final_inputs(), allow_nd=True)
        )
    table, group_table = inner if own_constraints else given, inner if own_columns else given
    sample = read_sample(
        group_table,
        y,
        classes,
        sensitive_columns=columns,
        sensitive_features=sensitive_features,
        sample_weight=sample_weight,
    )
    sample.clusters = read_clusters(given, cluster_column)
    if own_constraints:
        sample.expected_groups = getattr(final, "_groups_", {})
    if table is group_table:
        return sample
    return replace(sample, table=table, sensitive=_TwoTables(table, sample.sensitive, sensitive_features))


def refitted_inputs(steps: list[Any], X: Any, y: Any) -> Any:
    """X after unfitted steps, for finding the rows that a constraint names."""
    for step in steps:
        X = clone(step).fit_transform(X, y)
    return X


class _TwoTables(Sensitive):
    """A constraint's `by=` reads the constraint's table, while the default groups come from another."""

    def __init__(self, table: Table, default: Sensitive, features: Any) -> None:
        super().__init__(table, None, features)
        self.default, self.specs = default, default.specs

    def groups(self, by: Any = None) -> Groups:
        declared = [column_of(spec) for spec in self.specs]
        if all(spec in declared for spec in as_specs(by)):
            return self.default.groups(by)
        return super().groups(by)


def _names_features(final: Any, features: Any) -> bool:
    """Whether the classifier's `sensitive_columns` pick from `features`, as `Bands` of one may."""
    names = list(getattr(features, "columns", [getattr(features, "name", None)]))
    return all(column in names for spec in as_specs(final.sensitive_columns) for column in columns_of(spec))


def _as_table(X: Any, n_rows: int) -> Table:
    """Without columns (no X, or a list of texts), a table that only counts the rows."""
    if X is not None and (len(X.shape) > 1 if hasattr(X, "shape") else np.ndim(X[0]) > 0):
        return Table(X, allow_nd=True)
    return Table(np.zeros((n_rows, 1), dtype=bool))


def _named_as_at_fit(final: Any, table: Table) -> Table:
    names = list(getattr(final, "feature_names_in_", table.names))
    if not table.named and len(names) == len(table.names):
        table.names = names
    table.order = names
    return table


def _known_columns(estimator: Any, X: Any) -> Any:
    """X may carry sensitive columns that the estimator was never given."""
    names = list(getattr(estimator, "feature_names_in_", []))
    if not names or names == list(getattr(X, "columns", names)):
        return X
    return inputs_of(estimator, Table(X))


def _by_class(scores: Any, n_rows: int) -> np.ndarray:
    scores = np.asarray(scores, dtype=float)
    check_length(scores, n_rows, "y_score")
    if np.isnan(scores).any():
        raise ValueError("The scores contain NaN, so they cannot be ranked.")
    return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def _classes_among(y_true: Any, y_pred: Any, pos_label: Any = None) -> np.ndarray:
    """The sorted labels of both. A lone label is joined by `pos_label`, or by its partner among 0 and 1."""
    levels = []
    for name, labels in (("y_true", y_true), ("y_pred", y_pred)):
        values = labels if hasattr(labels, "iloc") and labels.ndim == 1 else np.ravel(labels)
        levels += as_categories(values, name).levels
    if len({isinstance(level, str) for level in levels}) > 1:
        raise ValueError(f"The labels and predictions mix text and numbers: {levels[:10]}. Use one type.")
    levels = list(dict.fromkeys(levels))
    if len(levels) == 1 and np.ndim(pos_label) == 0 and pos_label not in (None, levels[0]):
        levels.append(pos_label)
    elif len(levels) == 1 and levels[0] in (0, 1):
        levels = [0, 1]
    return np.array(levels) if len(levels) == 1 else fit_labels(levels, len(levels))[0]
