"""Held-out error against a bound, or against any other parameter."""

import numbers
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from .._data.targets import fit_labels
from .._measure.cells import Cells
from .._measure.rules import Rules
from .._measure.sample import Sample
from .._measure.verdicts import build_report
from ..exceptions import InfeasibleError, InfeasibleWarning
from ..metrics._judging import (
    Judged,
    Output,
    constraints_of,
    positive_of,
    predict,
    read_rows,
    refitted_inputs,
    unwrap,
)
from ..rates import DemographicParity, EqualizedOdds, GroupParity, RateConstrainedClassifier, RateConstraint

BOUNDS = ("max_gap", "at_most", "min_ratio", "at_least", "bound")
_LEVEL = 0.95


def tradeoff_curve(
    estimator: Any,
    X: Any,
    y: Any,
    param_range: Any,
    *,
    param_name: str | None = None,
    constraints: Any = None,
    sensitive_columns: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    cv: Any = 5,
    groups: Any = None,
    warm_start: bool = True,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Cross-validate a classifier at each value of a bound, or of another parameter.

    The held-out predictions of all folds are pooled and measured together, since the gaps of small folds
    are inflated by noise.

    Parameters
    ----------
    estimator : classifier
    X, y
    param_range : list
        The values to try.
    param_name : str, optional
        By default the estimator's one bound, such as "constraints__max_gap".
    constraints : constraint or list of them, optional
        What to measure. By default the estimator's own; if it has none, the gaps of equalized odds and
        demographic parity.
    sensitive_columns, sensitive_features, pos_label : optional
        As in `skfairopt.metrics.audit`. `sensitive_features` also goes to a `fit` that takes it.
    sample_weight : array-like of shape (n_samples,), optional
        For both fitting and measuring.
    cv, groups
        As in `sklearn.model_selection.cross_validate`.
    warm_start : bool, default=True
        Let a `RateConstrainedClassifier` share its preprocessing and base model between
        bounds. Anything else is always fitted anew.
    n_jobs : int, optional
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    pandas.DataFrame
        A row for each value and constraint. Its first column is the parameter; `error` has the 95% interval
        `error_low`, `error_high`; and the held-out `value` of the `constraint` has `low`, `high`. If some
        folds were infeasible, `infeasible_folds` counts them and the figures are NaN.
    """
    values, name = list(param_range), param_name or _only_bound(estimator)
    if not values:
        raise ValueError("param_range is empty; give the values to try.")
    candidates = [clone(estimator).set_params(**{name: clone(value, safe=False)}) for value in values]
    X, y, groups, sensitive_features, sample_weight = indexable(
        X, y, groups, sensitive_features, sample_weight
    )
    rows = {"sensitive_features": sensitive_features, "sample_weight": sample_weight}

    steps, final = unwrap(candidates[0])
    own = constraints is None and constraints_of(final) is not None
    inputs = partial(refitted_inputs, steps, X, y) if steps else None
    classes = fit_labels(y, len(y))[0]
    sample = read_rows(final, X, y, classes, inputs, own, sensitive_columns=sensitive_columns, **rows)
    fallback = [EqualizedOdds(1), DemographicParity(1)] if constraints is None else constraints
    asked = [constraints_of(unwrap(one)[1]) if own else fallback for one in candidates]
    pos_label = positive_of(final, pos_label)
    ranks = any([Rules(None, some, sample, pos_label).rankings for some in asked])  # noqa: C419

    tests, tasks = [], []
    paths = _paths(candidates, name) if warm_start else [[at] for at in range(len(values))]
    for train, test in check_cv(cv, y, classifier=True).split(X, sample.labels, groups):
        fold = _Fold(X, y, rows, train, test, classes, ranks)
        tests += [test] * len(paths)
        tasks += [delayed(_run_path)(fold, {at: candidates[at] for at in path}) for path in paths]
    results = Parallel(n_jobs=n_jobs, return_as="generator")(tasks)
    pools = [_Pool(sample) for _ in values]
    for outputs, test in zip(tqdm(results, "Trade-off", len(tasks), disable=not verbose), tests, strict=True):
        for at, output in outputs.items():
            pools[at].add(test, output)

    table = []
    for value, pool, some in zip(values, pools, asked, strict=True):
        if pool.failures:
            warnings.warn(f"At {name}={value!r}: {pool.failures[0]}", FitFailedWarning, stacklevel=2)
        table += [{name: value, **row} for row in pool.figures(some, pos_label)]
    return pd.DataFrame(table)


def _only_bound(estimator: Any) -> str:
    names = [
        name
        for name, value in estimator.get_params().items()
        if "constraints__" in name and name.rpartition("__")[2] in BOUNDS and isinstance(value, numbers.Real)
    ]
    if len(names) != 1:
        raise ValueError(f"Give param_name, the parameter to vary. The estimator's bounds are {names}.")
    return names[0]


def _paths(candidates: list[Any], name: str) -> list[list[int]]:
    """Runs of candidates that differ only in a bound, and so can share their inputs."""
    is_bound = name.startswith("constraints__") and name.rpartition("__")[2] in BOUNDS
    positions = list(range(len(candidates)))
    shares = is_bound and isinstance(candidates[0], RateConstrainedClassifier)
    return [positions] if shares else [[at] for at in positions]


@dataclass
class _Fold:
    X: Any
    y: Any
    rows: dict[str, Any]
    train: np.ndarray
    test: np.ndarray
    classes: np.ndarray
    ranks: bool

    def take(self, index: np.ndarray) -> tuple[Any, Any, dict[str, Any]]:
        rows = {name: _safe_indexing(data, index) for name, data in self.rows.items() if data is not None}
        return _safe_indexing(self.X, index), _safe_indexing(self.y, index), rows


def _run_path(fold: _Fold, path: dict[int, Any]) -> dict[int, Any]:
    """Each candidate's held-out decisions and scores, or the reason why it is infeasible."""
    X_test, y_test, test_rows = fold.take(fold.test)
    outputs: dict[int, Any] = {}
    for at, model in zip(path, _fitted(list(path.values()), *fold.take(fold.train)), strict=True):
        if isinstance(model, str):
            outputs[at] = model
            continue
        classes, output = predict(model, X_test, y_test, fold.classes, test_rows.get("sensitive_features"))
        if len(classes) != len(fold.classes):
            raise ValueError("A fold's training rows lack some class. Use stratified folds.")
        outputs[at] = output.decisions, output.scores() if fold.ranks else None
    return outputs


def _fitted(candidates: list[Any], X: Any, y: Any, rows: dict[str, Any]) -> Iterator[Any]:
    model = clone(candidates[0])
    if len(candidates) == 1:
        try:
            yield model.fit(X, y, **_fit_params(model, rows))
        except InfeasibleError as error:
            yield str(error)
        return
    cells, inputs = model._prepare(X, y, **rows)
    for candidate in candidates:
        rules = Rules(model.objective, candidate.constraints, cells.rules.sample, model.pos_label)
        failure = model._fit_prepared(Cells(rules), inputs)
        if failure is not None and model.on_infeasible == "warn":
            warnings.warn(failure, InfeasibleWarning, stacklevel=2)
        yield model if failure is None or model.on_infeasible == "warn" else failure


def _fit_params(model: Any, rows: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model, Pipeline):
        routed = get_config()["enable_metadata_routing"]
        groups = {name: data for name, data in rows.items() if name == "sensitive_features"}
        params: dict[str, Any] = {}
        for step_name, step in model.steps:
            # The classifier takes the weights. An earlier step takes the groups if it names none itself.
            needs_groups = hasattr(step, "fit") and getattr(step, "sensitive_columns", None) is None
            offered = rows if step is model[-1] else groups if needs_groups else {}
            prefix = "" if routed else f"{step_name}__"
            params |= {prefix + name: data for name, data in _fit_params(step, offered).items()}
        return params
    wanted = bool(rows) and has_fit_parameter(model, "sensitive_features")
    return {name: data for name, data in rows.items() if name == "sample_weight" or wanted}


class _Pool:
    """One candidate's held-out output. A row that is held out several times gets the mean."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.chances, self.scores = np.zeros((2, len(sample), len(sample.classes)))
        self.times = np.zeros(len(sample))
        self.failures: list[str] = []

    def add(self, test: np.ndarray, output: Any) -> None:
        self.times[test] += 1
        if isinstance(output, str):
            self.failures.append(output)
            return
        decisions, scores = output
        if decisions.ndim == 1:
            self.chances[test, decisions] += 1
        else:
            self.chances[test] += decisions
        if scores is not None:
            self.scores[test] += scores

    def figures(self, constraints: Any, pos_label: Any) -> Iterator[dict[str, Any]]:
        times = np.maximum(self.times, 1)[:, None]
        sample = replace(self.sample, weights=self.sample.weights * (self.times > 0))
        judged = Judged(sample, Output(self.chances / times, lambda: self.scores / times), pos_label)
        cells, estimates = judged.estimate(constraints)
        rules = cells.rules
        errors = [
            float(rules.error.value(estimates.measured)),
            *estimates.interval(rules.error, (1 - _LEVEL) / 2),
        ]
        by_name: dict[tuple[int, int], list[list[float]]] = {}
        report = build_report(rules, estimates, level=_LEVEL)
        for bound, row in zip(rules.bounds, report.rows, strict=True):
            by_name.setdefault((bound.owner, bound.sign), []).append(
                [row[k] for k in ("value", "low", "high")]
            )
        for (owner, sign), bounds in by_name.items():
            figures = np.array([*errors, *(sign * np.max(sign * np.array(bounds), axis=0))])
            names = ("error", "error_low", "error_high", "value", "low", "high")
            yield {
                "constraint": _quantity(rules.constraints[owner], sign),
                **dict(zip(names, figures * (np.nan if self.failures else 1), strict=True)),
                "infeasible_folds": len(self.failures),
            }


def _quantity(constraint: Any, sign: int) -> str:
    """What a constraint bounds, without the bound."""
    if isinstance(constraint, RateConstraint):
        fixed = isinstance(constraint.bound, numbers.Real)
        return repr(constraint.expression if fixed else constraint.expression - constraint.bound)
    unbounded = clone(constraint).set_params(
        **{name: None for name in constraint.get_params() if name in BOUNDS}
    )
    words = ("gap", "ratio") if isinstance(constraint, GroupParity) else ("highest", "lowest")
    return f"{repr(unbounded).removesuffix('()')} {words[sign < 0]}"
