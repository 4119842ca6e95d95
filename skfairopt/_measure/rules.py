"""Turn the user's descriptions into formulas over basic rates, for the groups and classes of some data."""

import numbers
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .._core.description import listed, show
from .._core.options import count, one_of
from .._data.groupings import as_specs
from .._data.selection import categories_of
from .._data.targets import class_position, obvious_positive
from .basic_rates import (
    DEFINITIONS,
    BasicRate,
    Condition,
    Reading,
    Split,
    group_key,
    grouping_of,
    matching_keys,
)
from .bounds import TOLERANCE, Bound, Spread
from .expressions import Extreme, FScore, Operation, Rate, RateConstraint, Term, ThresholdMetric
from .formulas import Custom, Cut, Envelope, Formula, Node, Ranking, Ratio
from .functions import error_rate
from .named import EveryGroup, GroupParity
from .sample import Sample

LOSSES = ("zero_one", "softmax", "hinge", "cross_entropy")
MAX_RATES = 20_000
MAX_CLASSES_IN_TURN = 100
_CUT_RATES = ("recall", "false_positive_rate", "false_positives_per_positive")


class _NoPositiveClass(ValueError):
    pass


@dataclass(frozen=True)
class _Scope:
    """What an enclosing constraint imposes on the rates inside it."""

    conditions: tuple[Condition, ...] = ()
    positive: tuple[int, ...] | None = None
    label: str = ""


class Rules:
    """An objective and constraints, compiled.

    Attributes
    ----------
    objective, error : Formula
        What to minimise, and the plain error rate.
    bounds : list of Bound
    basic_rates : list of BasicRate
        The formulas refer to these by position.
    splits : list of Split
    guessed : set of int
        The basic rates whose positive class is a guess: the later of two labels that do not say which it is.
    groups : dict
        The names of the groups that each grouping had, within its stratum.
    views : list of (int, bool)
        For each ranking metric, its number of thresholds and whether they are free or centred on zero.
    """

    def __init__(self, objective: Any, constraints: Any, sample: Sample, pos_label: Any = None) -> None:
        self.sample = sample
        self._positions: dict[BasicRate, int] = {}
        self._origins: list[tuple[Rate, str]] = []
        self.splits: list[Split] = []
        self.readings: list[Reading] = []
        self.views: list[tuple[int, bool]] = []
        self.rankings: list[Ranking] = []
        self.ratios: list[Ratio] = []
        self.guessed: set[int] = set()
        self.groups: dict[str, list[Any]] = {}
        pos_label = obvious_positive(sample.classes) if pos_label is None else pos_label
        self._guesses = pos_label is None and len(sample.classes) == 2
        guess = (1,) if self._guesses else None
        self._scope = _Scope(positive=guess if pos_label is None else self._classes(pos_label))
        self.positive_class = "each in turn" if pos_label is None else str(pos_label)
        if self._guesses:
            self.positive_class = f"{sample.classes[1]} (the bounds mean the same for {sample.classes[0]})"

        self.error = self._formula(error_rate(), self._scope)
        if isinstance(objective, RateConstraint | GroupParity | EveryGroup | str):
            raise TypeError(f"objective must be an expression such as 1 - recall(); got {objective!r}.")
        self.objective = self.error if objective is None else self._formula(objective, self._scope)
        kinds: Any = (RateConstraint, GroupParity, EveryGroup)
        self.constraints: list[Any] = listed(constraints, kinds, "EqualizedOdds(0.05) or recall() >= 0.7")
        self.bounds = [bound for at, one in enumerate(self.constraints) for bound in self._bounds(one, at)]
        if any(formula.find(Custom) for bound in self.bounds for formula in bound.formulas):
            raise ValueError("A Term can be part of the objective only: `predict` cannot be audited on it.")
        self.basic_rates = list(self._positions)

    @property
    def asks_nothing(self) -> bool:
        """Whether a low error is all that is wanted."""
        return self.objective is self.error and not self.bounds

    def describe(self, position: int) -> str:
        """A basic rate in words; or, after those, a ratio."""
        if position >= len(self.basic_rates):
            hits = self.ratios[position - len(self.basic_rates)].hits
            return f"the precision or F-score behind {self.describe(hits)}"
        rate, group = self._origins[position]
        name = repr(rate._like(self.basic_rates[position].name))
        return f"{name} in the group {group}" if group else name

    def compares_groups(self, bound: Bound) -> bool:
        """Whether the bound sets some rows against others, as a parity does."""
        parts = sum(len(formula.linear) + len(formula.nodes) for formula in bound.formulas)
        rates = (self.basic_rates[at] for formula in bound.formulas for at in formula.basic_rates())
        return parts > 1 and len({rate.conditions for rate in rates}) > 1

    def _classes(self, labels: Any) -> tuple[int, ...]:
        labels = categories_of(list(labels) if isinstance(labels, tuple) else labels)
        return tuple(sorted({class_position(label, self.sample.classes, "pos_label") for label in labels}))

    def _split(self, kind: str, source: Any) -> int:
        for position, split in enumerate(self.splits):
            named = kind == "groups" or isinstance(source, str)
            if split.kind == kind and (
                split.source is source or (named and repr(split.source) == repr(source))
            ):
                return position
        self.splits.append(Split(kind, source))
        self.readings.append(self.splits[-1].read(self.sample))
        return len(self.splits) - 1

    def _within(self, scope: _Scope, where: Any) -> _Scope:
        if where is None:
            return scope
        return replace(scope, conditions=(*scope.conditions, (self._split("where", where), None)))

    def _each_group(self, scope: _Scope, by: Any) -> list[_Scope]:
        """A scope for each group that has rows in this one, or that the sample is expected to have."""
        groups, split = self.sample.sensitive.groups(by), self._split("groups", as_specs(by))
        strata = [position for position, keys in scope.conditions if keys is None]
        sizes = groups.sizes(
            np.prod([self.sample.weights, *(self.readings[at].values for at in strata)], axis=0)
        )
        key = repr([groups.columns, as_specs(by), *(_text(self.splits[at].source) for at in strata)])
        names = {group_key(name): name for name, size in zip(groups.names, sizes, strict=True) if size > 0}
        self.groups[key] = [names[group_key(name)] for name in groups.nameable() if group_key(name) in names]
        for name in self.sample.expected_groups.get(key, []):
            names.setdefault(group_key(name), name)
        return [
            _Scope((*scope.conditions, (split, frozenset([group]))), scope.positive, str(name))
            for group, name in names.items()
        ]

    def _basic_rate(self, rate: Rate, scope: _Scope, name: str | None = None, view: int = 0) -> int:
        name = name or rate.name
        if rate.proxy is not None and not callable(rate.proxy):
            one_of(rate.proxy, "proxy", LOSSES)
        if not callable(rate.loss):
            one_of(rate.loss, "loss", LOSSES)
        if rate.batch_size is not None:
            count(rate.batch_size, "batch_size")
        if rate.labels is not None and (len(self.sample.classes) != 2 or name == "churn"):
            raise ValueError(f"In {rate!r}, soft labels need two classes and a rate other than churn.")
        conditions = self._within(scope, rate.where).conditions
        if rate.group is not None:
            by = grouping_of(rate.group)
            keys = matching_keys(rate.group, self.sample.sensitive.groups(by), self.sample.strict)
            conditions = (*conditions, (self._split("groups", as_specs(by)), keys))
        positive = scope.positive if rate.pos_label is None else self._classes(rate.pos_label)
        if DEFINITIONS[name][0] in ("right", "wrong") and rate.labels is None:
            positive = ()
        elif positive is None:
            raise _NoPositiveClass(
                f"{rate!r} needs a positive class, and y has {len(self.sample.classes)} classes. Give "
                "`pos_label=` (a label or a list of them) to the rate or to the estimator."
            )
        reference, weight, labels = (
            None if getattr(rate, kind) is None else self._split(kind, getattr(rate, kind))
            for kind in ("reference", "weight", "labels")
        )
        losses = rate.proxy, rate.loss, rate.batch_size
        basic = BasicRate(name, conditions, positive, reference, weight, labels, view, *losses)
        if basic not in self._positions:
            if len(self._positions) == MAX_RATES:
                raise ValueError(f"The constraints need more than the limit of {MAX_RATES} separate rates.")
            self._positions[basic] = len(self._positions)
            self._origins.append((rate, scope.label))
        if positive and rate.pos_label is None and self._guesses:
            self.guessed.add(self._positions[basic])
        return self._positions[basic]

    def _formula(self, expression: Any, scope: _Scope) -> Formula:
        if isinstance(expression, numbers.Real):
            if not np.isfinite(float(expression)):
                raise ValueError(f"Bounds and coefficients must be finite; got {expression}.")
            return Formula(constant=float(expression))
        if isinstance(expression, Rate):
            return Formula({self._basic_rate(expression, scope): 1.0})
        if not isinstance(expression, Operation):
            return Formula(nodes=[(1.0, self._node(expression, scope))])
        left, right = self._formula(expression.left, scope), self._formula(expression.right, scope)
        if expression.operator in "+-":
            return (operator.add if expression.operator == "+" else operator.sub)(left, right)
        if isinstance(expression.left, numbers.Real):
            return left.constant * right
        return (right.constant if expression.operator == "*" else 1 / right.constant) * left

    def _node(self, expression: Any, scope: _Scope) -> Node:
        if isinstance(expression, FScore):
            beta = check_scalar(expression.beta, "beta", numbers.Real, min_val=0)
            names = ("true_positive_proportion", "false_positive_proportion", "false_negative_proportion")
            hits, false_alarms, misses = (self._basic_rate(expression.rows, scope, name) for name in names)
            self.ratios.append(Ratio(hits, false_alarms, misses, beta))
            return self.ratios[-1]
        if isinstance(expression, Extreme):
            by = expression.by
            scopes = [scope] if by is None else self._each_group(scope, None if by is True else by)
            formulas = [self._formula(one, inner) for inner in scopes for one in expression.expressions]
            return Envelope(1 if expression.name == "upper_bound" else -1, formulas)
        if isinstance(expression, ThresholdMetric):
            return self._ranking(expression, scope)
        if isinstance(expression, Term):
            return Custom(expression.function)
        raise TypeError(f"Expected a rate expression such as recall(), or a number; got {expression!r}.")

    def _ranking(self, metric: ThresholdMetric, scope: _Scope) -> Ranking:
        if len(self.sample.classes) != 2:
            raise ValueError(f"{metric!r} ranks rows by one score, so it needs two classes.")
        if metric.name.endswith("auc"):
            bins = check_scalar(metric.setting, "bins", numbers.Integral, min_val=1, max_val=200)
            targets = (np.arange(bins) + 0.5) / bins
        else:
            limits: Any = {"min_val": 0, "max_val": 1, "include_boundaries": "right"}
            targets = np.array([check_scalar(metric.setting, "target", numbers.Real, **limits)])
        first = 1 + sum(size for size, _ in self.views)
        self.views.append((len(targets), metric.include_threshold))
        cuts = [
            Cut(target, *(self._basic_rate(metric.rows, scope, name, view) for name in _CUT_RATES))
            for view, target in enumerate(targets.tolist(), first)
        ]
        self.rankings.append(Ranking(metric.name, cuts))
        return self.rankings[-1]

    def _bounds(self, constraint: Any, owner: int) -> list[Bound]:
        if isinstance(constraint, RateConstraint):
            formula, limit = self._formula(constraint.expression, self._scope), constraint.bound
            if not isinstance(limit, numbers.Real):
                formula, limit = formula - self._formula(limit, self._scope), 0.0
            relation = one_of(constraint.relation, "relation", ("<=", ">="))
            return [Bound(repr(constraint), owner, [formula], relation, _limit(limit, formula, constraint))]

        is_parity = isinstance(constraint, GroupParity)
        names = {"<=": "max_gap", ">=": "min_ratio"} if is_parity else {"<=": "at_most", ">=": "at_least"}
        limits = {sense: getattr(constraint, name) for sense, name in names.items()}
        limits = {sense: limit for sense, limit in limits.items() if limit is not None}
        if not limits:
            raise ValueError(f"{constraint!r} needs a bound: give {' or '.join(names.values())}.")
        for sense, limit in limits.items():
            check_scalar(limit, names[sense], numbers.Real)
            if is_parity and not 0 <= limit <= 1:
                raise ValueError(f"In {constraint!r}, {names[sense]} must be a share between 0 and 1.")

        scopes = self._each_group(self._within(self._scope, constraint.where), constraint.by)
        groups = [scope.label for scope in scopes]
        if self.sample.strict and len(groups) <= is_parity:
            raise ValueError(f"{constraint!r} has no rows to compare: the groups with rows are {groups}.")
        bounds: list[Bound] = []
        for label, formulas in self._by_class(constraint, scopes):
            for sense, limit in limits.items():
                if is_parity:
                    name = f"{constraint!r}: {'gap' if sense == '<=' else 'ratio'} of {label}"
                    bounds.append(Spread(name, owner, formulas, sense, limit, groups))
                    continue
                bounds += [
                    Bound(
                        f"{label} {sense} {limit} in {group}",
                        owner,
                        [one],
                        sense,
                        _limit(limit, one, constraint),
                        [group],
                    )
                    for group, one in zip(
                        groups or ["no rows"], formulas or [Formula(constant=np.nan)], strict=True
                    )
                ]
        return bounds

    def _by_class(self, constraint: Any, scopes: list[_Scope]) -> list[tuple[str, list[Formula]]]:
        """Each of the constraint's rates in each group; for every class, if no class is the positive one."""
        families = []
        for rate in constraint._rates() if isinstance(constraint, GroupParity) else [constraint.rate]:
            try:
                families.append((repr(rate), [self._formula(rate, scope) for scope in scopes]))
            except _NoPositiveClass:
                if len(self.sample.classes) > MAX_CLASSES_IN_TURN:
                    raise ValueError(
                        f"{constraint!r} would hold for each of {len(self.sample.classes)} classes; the "
                        f"limit is {MAX_CLASSES_IN_TURN}. Name the classes that matter with `pos_label=`."
                    ) from None
                for position, label in enumerate(self.sample.classes.tolist()):
                    formulas = [self._formula(rate, replace(scope, positive=(position,))) for scope in scopes]
                    families.append((f"{rate!r} for class {label!r}", formulas))
        return families


def _limit(limit: Any, formula: Formula, constraint: Any) -> float:
    low, high = formula.range()
    if not np.isfinite(limit) or limit < low - TOLERANCE or limit > high + TOLERANCE:
        raise ValueError(
            f"In {constraint!r}, the bound must be finite and within the figure's range, {low:g} to "
            f"{high:g}. Rates are shares: write 5% as 0.05."
        )
    return float(limit)


def _text(where: Any) -> str:
    """The same in every process, which a function's address is not."""
    return (
        repr({name: show(one) for name, one in where.items()}) if isinstance(where, Mapping) else show(where)
    )
