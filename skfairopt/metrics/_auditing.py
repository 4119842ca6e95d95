"""Audit a fitted classifier: each group's rates, the gaps, and a verdict on each constraint."""

import numbers
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from .._core.storage import public
from .._data.groupings import as_specs
from .._data.targets import obvious_positive
from .._measure.verdicts import build_report
from ..rates import Parity, accuracy_rate, false_positive_rate, positive_prediction_rate, precision, recall
from ._audit_page import render, render_body
from ._judging import Judged, constraints_of, judge_estimator, unwrap

_RATES: dict[str, Any] = {
    "selection rate": positive_prediction_rate,
    "recall": recall,
    "false positive rate": false_positive_rate,
    "precision": precision,
    "accuracy": accuracy_rate,
}
_WORST_FIRST = ("broken", "too few rows to tell", "met")
_COLUMNS = ["constraint", "relation", "bound", "value", "low", "high", "rows", "met_on_rows", "verdict"]


@public("skfairopt.metrics")
@dataclass(repr=False, eq=False)
class Audit:
    """What `audit` found. It prints as text, shows in a notebook, and is true if the verdict is "met".

    Attributes
    ----------
    constraints : pandas.DataFrame
        Each bound with its `value`, the interval `low`, `high`, whether it is `met_on_rows`, and a `verdict`
        on the population: "met" or "broken" if the whole interval says so, else "too few rows to tell".
    rates : pandas.DataFrame
        For each grouping (`by`), `rate` and `group`: `value`, `low`, `high`, and the `rows` that it counts.
    gaps : pandas.DataFrame
        For each grouping and rate: the `gap` and `ratio` between the extreme groups, with their intervals.
    facts : dict
        The model's name, the number of rows, the accuracy, the positive class, and the groups that a
        constraint without `by=` compares.
    level : float
        The confidence of each interval.
    """

    constraints: pd.DataFrame
    rates: pd.DataFrame
    gaps: pd.DataFrame
    facts: dict[str, str]
    level: float

    @property
    def verdict(self) -> str | None:
        """The worst of the constraints' verdicts, or None if there were no constraints."""
        return min(self.constraints["verdict"], key=_WORST_FIRST.index, default=None)

    def __bool__(self) -> bool:
        return self.verdict == "met"

    def to_html(self, path: str | PathLike[str] | None = None, *, title: str = "Model audit") -> str:
        """One page with plots, which loads nothing and runs no script. It is written to `path` if given."""
        page = render(self, title)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str:
        return render_body(self, "Model audit")

    def __repr__(self) -> str:
        facts = {**self.facts, "Verdict": self.verdict or "no constraints"}
        tables = [table for table in (self.constraints, self.gaps, self.rates) if len(table)]
        texts = [table.to_string(index=False, float_format="{:.4f}".format) for table in tables]
        return "\n\n".join(["\n".join(f"{name}: {fact}" for name, fact in facts.items()), *texts])


def audit(
    estimator: Any,
    X: Any,
    y: Any,
    constraints: Any = None,
    *,
    sensitive_columns: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    cluster_column: Any = None,
    pos_label: Any = None,
    level: float = 0.95,
) -> Audit:
    """Measure any fitted classifier on rows that it has not seen.

    Parameters
    ----------
    estimator : classifier, Pipeline or search
        A randomised `RateConstrainedClassifier` is measured in expectation.
    X, y
        X may have sensitive columns that the estimator was not fitted on.
    constraints : constraint or list of them, optional
        By default the estimator's own, if it has any.
    sensitive_columns : column, Bands, Pool or list of them, optional
        The columns of X whose crossed values make the groups. By default the estimator's own.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_attributes), optional
        The groups, if they are not columns of X. A `predict` that asks for them gets them too.
    sample_weight : array-like of shape (n_samples,), optional
    cluster_column : str or int, optional
        A column of X whose equal values mark rows that are not independent. By default the estimator's own.
    pos_label : label or list of labels, optional
        By default the estimator's own, or the obvious one of labels such as yes/no. Otherwise each class is
        measured in turn, and a constraint that depends on the positive class is refused.
    level : float, default=0.95
        The confidence of each interval.

    Returns
    -------
    Audit
    """
    check_scalar(level, "level", numbers.Real, min_val=0, max_val=1, include_boundaries="neither")
    final = unwrap(estimator)[1]
    own = constraints is None and constraints_of(final) is not None
    judged = judge_estimator(
        estimator,
        X,
        y,
        own_constraints=own,
        pos_label=pos_label,
        sensitive_columns=sensitive_columns,
        sensitive_features=sensitive_features,
        sample_weight=sample_weight,
        cluster_column=getattr(final, "cluster_column", None) if cluster_column is None else cluster_column,
    )
    cells, estimates = judged.estimate(constraints_of(final) if own else constraints)
    verdicts = [
        {**row, "met_on_rows": row["met"]} for row in build_report(cells.rules, estimates, level=level).rows
    ]
    named = [split.source for split in cells.rules.splits if split.kind == "groups"]
    # With no constraint to judge, the groups are all there is to show, so their absence must raise.
    default = [None] if judged.sample.sensitive.specs or not verdicts else []
    rates, gaps = group_tables(judged, [*default, *named], level)
    low, high = estimates.interval(cells.rules.error, (1 - level) / 2)
    accuracy = 1 - cells.rules.error.value(estimates.measured)
    facts = {
        "Model": type(final).__name__
        + (", measured in expectation" if judged.output.decisions.ndim > 1 else ""),
        "Rows": f"{np.count_nonzero(cells.weights):,}{'' if sample_weight is None else ', weighted'}",
        "Accuracy": f"{accuracy:.3f} ({1 - high:.3f} to {1 - low:.3f})",
        "Positive class": str(positives[0]) if len(positives := _positives(judged)) == 1 else "each in turn",
    }
    if judged.sample.sensitive.specs:
        facts["Groups"] = rates["by"].iloc[0]
    return Audit(pd.DataFrame(verdicts, columns=_COLUMNS), rates, gaps, facts, level)


def _positives(judged: Judged) -> list[Any]:
    """The positive class; or if there is none, each class in turn."""
    classes = judged.sample.classes
    positive = obvious_positive(classes) if judged.pos_label is None else judged.pos_label
    return classes.tolist() if positive is None else [positive]


def group_tables(judged: Judged, groupings: list[Any], level: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The usual rates in each group, and their gaps and ratios, for each distinct grouping."""
    rates: list[dict[str, Any]] = []
    gaps: list[dict[str, Any]] = []
    seen: list[Any] = []
    for by in groupings:
        groups = judged.sample.sensitive.groups(by)
        if (groups.columns, groups.names) not in seen:
            seen.append((groups.columns, groups.names))
            title = " × ".join(map(str, groups.columns))
            repeats = sum(columns == groups.columns for columns, _ in seen)
            title += f" ({repeats})" if repeats > 1 else ""
            names = {str(name): _group_text(name) for name in groups.names}
            some_rates, some_gaps = _one_grouping(judged, as_specs(by) or None, level)
            rates += [
                {"by": title, **row, "group": names.get(row["group"], row["group"])} for row in some_rates
            ]
            gaps += [{"by": title, **row} for row in some_gaps]
    columns = ["by", "rate", "group", "value", "low", "high", "rows"]
    return pd.DataFrame(rates, columns=columns), pd.DataFrame(gaps)


def _group_text(name: Any) -> str:
    return ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _one_grouping(judged: Judged, by: Any, level: float) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    positives = _positives(judged)
    asked = {
        name + (f" of {label}" if len(positives) > 1 and name != "accuracy" else ""): rate(pos_label=label)
        for name, rate in _RATES.items()
        for label in positives
    }
    cells, estimates = judged.estimate([Parity(rate, 1, 0, by=by) for rate in asked.values()])
    names, report = list(asked), build_report(cells.rules, estimates, level=level)
    # Each rate has two bounds, a gap and then a ratio, with the same figures for its groups.
    size = len(cells.rules.bounds[0].groups)
    details = {name: report.details[2 * at * size : (2 * at + 1) * size] for at, name in enumerate(names)}
    gaps = [
        {"rate": name, **_figures("gap", gap), **_figures("ratio", ratio)}
        for name, gap, ratio in zip(names, report.rows[::2], report.rows[1::2], strict=True)
    ]
    return [{"rate": name, **row} for name, rows in details.items() for row in rows], gaps


def _figures(name: str, row: dict[str, Any]) -> dict[str, float]:
    return {name: row["value"], f"{name}_low": row["low"], f"{name}_high": row["high"]}
