"""Turn the user's descriptions into forms over basic rates, for the groups and classes of some data."""

import copy
import numbers
import operator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from .._core.description import listed
from .._core.options import count
from .._data.groups import as_specs
from .._data.selection import categories_of
from .._data.targets import class_position
from .atoms import DEFINITIONS, Atom, Condition, Factor, GroupKey, group_key, grouping_of, matching_keys
from .checks import Check, Spread
from .expressions import Extreme, FScore, Operation, Rate, RateConstraint, Term, ThresholdMetric
from .forms import Custom, Cut, Envelope, Form, Node, Ranking, Ratio
from .functions import error_rate
from .named import EveryGroup, GroupParity
from .sample import Sample

LOSSES = ("zero_one", "softmax", "hinge", "cross_entropy")
MAX_RATES = 20_000
_CUT_RATES = ("recall", "false_positive_rate", "false_positives_per_positive")


class _NoPositiveClass(ValueError):
    pass


@dataclass(frozen=True)
class _Scope:
    """What an enclosing constraint imposes on the rates inside it."""

    conditions: tuple[Condition, ...] = ()
    positive: tuple[int, ...] | None = None
    label: str = ""


class Plan:
    """An objective and constraints, compiled.

    Attributes
    ----------
    objective, error : Form
        What to minimise, and the plain error rate.
    checks : list of Check
    atoms : list of Atom
        The basic rates that the forms refer to by position.
    factors : list of Factor
    views : list of (int, bool)
        For each ranking metric, its number of thresholds and whether they are free or centred on zero.
    """

    def __init__(self, objective: Any, constraints: Any, sample: Sample, pos_label: Any = None) -> None:
        self.sample = sample
        self._positions: dict[Atom, int] = {}
        self._origins: list[tuple[Rate, str]] = []
        self.factors: list[Factor] = []
        self.readings: list[tuple[np.ndarray, dict[GroupKey, int]]] = []
        self.views: list[tuple[int, bool]] = []
        self.rankings: list[Ranking] = []
        binary = (1,) if len(sample.classes) == 2 else None
        self._scope = _Scope(positive=binary if pos_label is None else self._classes(pos_label))

        self.error = self._form(error_rate(), self._scope)
        if isinstance(objective, RateConstraint | GroupParity | EveryGroup | str):
            raise TypeError(f"objective must be an expression such as 1 - recall(); got {objective!r}.")
        self.objective = self.error if objective is None else self._form(objective, self._scope)
        kinds: Any = (RateConstraint, GroupParity, EveryGroup)
        self.constraints: list[Any] = listed(constraints, kinds, "EqualizedOdds(0.05) or recall() >= 0.7")
        self.checks = [check for at, one in enumerate(self.constraints) for check in self._checks(one, at)]
        if any(form.find(Custom) for check in self.checks for form in check.forms):
            raise ValueError("A Term can be part of the objective only: `predict` cannot be audited on it.")
        self.atoms = list(self._positions)

    def sets_levels(self, checks: list[Check]) -> bool:
        """Whether more is asked than a low error and parities: a floor, a cap or another objective."""
        return self.objective is not self.error or not all(check.compares for check in checks)

    def plain(self) -> Self:
        """The same rates, with the error as the objective."""
        other = copy.copy(self)
        other.objective = self.error
        return other

    def describe(self, atom: int) -> str:
        rate, group = self._origins[atom]
        name = repr(rate._like(self.atoms[atom].name))
        return f"{name} in the group {group}" if group else name

    def _classes(self, labels: Any) -> tuple[int, ...]:
        labels = categories_of(list(labels) if isinstance(labels, tuple) else labels)
        return tuple(sorted({class_position(label, self.sample.classes, "pos_label") for label in labels}))

    def _factor(self, kind: str, source: Any) -> int:
        for position, factor in enumerate(self.factors):
            same = factor.source is source or (kind == "groups" and repr(factor.source) == repr(source))
            if factor.kind == kind and same:
                return position
        self.factors.append(Factor(kind, source))
        self.readings.append(self.factors[-1].read(self.sample))
        return len(self.factors) - 1

    def _within(self, scope: _Scope, where: Any) -> _Scope:
        if where is None:
            return scope
        return replace(scope, conditions=(*scope.conditions, (self._factor("where", where), None)))

    def _each_group(self, scope: _Scope, by: Any) -> list[_Scope]:
        """A scope for each group that has rows in this one."""
        groups = self.sample.sensitive.groups(by)
        factor = self._factor("groups", as_specs(by))
        weights = self.sample.weights
        for position, keys in scope.conditions:
            weights = weights * self.readings[position][0] if keys is None else weights
        present = np.bincount(groups.codes, weights, len(groups)) > 0
        return [
            _Scope((*scope.conditions, (factor, frozenset([group_key(name)]))), scope.positive, str(name))
            for name, has_rows in zip(groups.names, present, strict=True)
            if has_rows
        ]

    def _atom(self, rate: Rate, scope: _Scope, name: str | None = None, view: int = 0) -> int:
        name = name or rate.name
        if rate.loss not in LOSSES or rate.proxy not in (None, *LOSSES):
            raise ValueError(f"In {rate!r}, loss and proxy must be among {list(LOSSES)}.")
        if rate.batch_size is not None:
            count(rate.batch_size, "batch_size")
        conditions = self._within(scope, rate.where).conditions
        if rate.group is not None:
            by = grouping_of(rate.group)
            keys = matching_keys(rate.group, self.sample.sensitive.groups(by), self.sample.strict)
            conditions = (*conditions, (self._factor("groups", as_specs(by)), keys))
        positive = scope.positive if rate.pos_label is None else self._classes(rate.pos_label)
        if DEFINITIONS[name][0] in ("right", "wrong"):
            positive = ()
        elif positive is None:
            raise _NoPositiveClass(
                f"{rate!r} needs a positive class, and y has {len(self.sample.classes)} classes. Give "
                "`pos_label=` (a label or a list of them) to the rate or to the estimator."
            )
        reference = self._factor("reference", rate.reference) if name == "churn" else None
        atom = Atom(name, conditions, positive, reference, view, rate.proxy, rate.loss, rate.batch_size)
        if atom not in self._positions:
            if len(self._positions) == MAX_RATES:
                raise ValueError(f"The constraints need more than the limit of {MAX_RATES} separate rates.")
            self._positions[atom] = len(self._positions)
            self._origins.append((rate, scope.label))
        return self._positions[atom]

    def _form(self, expression: Any, scope: _Scope) -> Form:
        if isinstance(expression, numbers.Real):
            if not np.isfinite(float(expression)):
                raise ValueError(f"Bounds and coefficients must be finite; got {expression}.")
            return Form(constant=float(expression))
        if isinstance(expression, Rate):
            return Form({self._atom(expression, scope): 1.0})
        if not isinstance(expression, Operation):
            return Form(nodes=[(1.0, self._node(expression, scope))])
        left, right = self._form(expression.left, scope), self._form(expression.right, scope)
        if expression.operator in "+-":
            return (operator.add if expression.operator == "+" else operator.sub)(left, right)
        if isinstance(expression.left, numbers.Real):
            return left.constant * right
        return (right.constant if expression.operator == "*" else 1 / right.constant) * left

    def _node(self, expression: Any, scope: _Scope) -> Node:
        if isinstance(expression, FScore):
            beta = check_scalar(expression.beta, "beta", numbers.Real, min_val=0)
            names = ("true_positive_proportion", "false_positive_proportion", "false_negative_proportion")
            hits, false_alarms, misses = (self._atom(expression.rows, scope, name) for name in names)
            return Ratio(hits, false_alarms, misses, beta)
        if isinstance(expression, Extreme):
            by = expression.by
            scopes = [scope] if by is None else self._each_group(scope, None if by is True else by)
            forms = [self._form(one, inner) for inner in scopes for one in expression.expressions]
            return Envelope(1 if expression.name == "upper_bound" else -1, forms)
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
            Cut(target, *(self._atom(metric.rows, scope, name, view) for name in _CUT_RATES))
            for view, target in enumerate(targets.tolist(), first)
        ]
        self.rankings.append(Ranking(metric.name, cuts))
        return self.rankings[-1]

    def _checks(self, constraint: Any, owner: int) -> list[Check]:
        if isinstance(constraint, RateConstraint):
            form, bound = self._form(constraint.expression, self._scope), constraint.bound
            if not isinstance(bound, numbers.Real):
                form, bound = form - self._form(bound, self._scope), 0.0
            signs = {c > 0 for c in [*form.linear.values(), *(c for c, _ in form.nodes)] if c}
            bound = self._form(bound, self._scope).constant
            return [
                Check(repr(constraint), owner, [form], constraint.relation, bound, compares=len(signs) > 1)
            ]

        is_parity = isinstance(constraint, GroupParity)
        names = {"<=": "max_gap", ">=": "min_ratio"} if is_parity else {"<=": "at_most", ">=": "at_least"}
        bounds = {sense: getattr(constraint, name) for sense, name in names.items()}
        bounds = {sense: bound for sense, bound in bounds.items() if bound is not None}
        if not bounds:
            raise ValueError(f"{constraint!r} needs a bound: give {' or '.join(names.values())}.")
        for sense, bound in bounds.items():
            check_scalar(bound, names[sense], numbers.Real)
            if not np.isfinite(bound) or (is_parity and not 0 <= bound <= 1):
                raise ValueError(f"In {constraint!r}, {names[sense]} must be a share between 0 and 1.")

        scopes = self._each_group(self._within(self._scope, constraint.where), constraint.by)
        groups = [scope.label for scope in scopes]
        if self.sample.strict and len(groups) <= is_parity:
            raise ValueError(f"{constraint!r} has no rows to compare: the groups with rows are {groups}.")
        checks: list[Check] = []
        for label, forms in self._by_class(constraint, scopes):
            for sense, bound in bounds.items():
                if is_parity:
                    name = f"{constraint!r}: {'gap' if sense == '<=' else 'ratio'} of {label}"
                    checks.append(Spread(name, owner, forms, sense, bound, groups, compares=True))
                    continue
                for group, form in zip(groups or ["no rows"], forms or [Form(constant=np.nan)], strict=True):
                    checks.append(
                        Check(f"{label} {sense} {bound} in {group}", owner, [form], sense, bound, [group])
                    )
        return checks

    def _by_class(self, constraint: Any, scopes: list[_Scope]) -> list[tuple[str, list[Form]]]:
        """Each of the constraint's rates in each group; for every class, if no class is the positive one."""
        families = []
        for rate in constraint._rates() if isinstance(constraint, GroupParity) else [constraint.rate]:
            try:
                families.append((repr(rate), [self._form(rate, scope) for scope in scopes]))
            except _NoPositiveClass:
                for position, label in enumerate(self.sample.classes.tolist()):
                    forms = [self._form(rate, replace(scope, positive=(position,))) for scope in scopes]
                    families.append((f"{rate!r} for class {label!r}", forms))
        return families
