"""Constraints matched to one fit's columns and outputs, and what they say about given rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from .._core.storage import storable
from .._data.selection import categories_of, select
from .._data.table import Table
from .._data.targets import class_position
from ._constraints import Allow, Avoid, OutputConstraint, SetConstraint, Target, TargetProbability
from ._intervals import EMPTY, complement, is_filled


@storable("ocbnn-rule")
@dataclass
class Rule:
    """A constraint whose `where` uses column names, and whose output or class is a position.

    Attributes
    ----------
    forbidden : ndarray of bool or None
        For a rule on classes, those that it rules out.
    reads : list or None
        If `where` is a function, the columns in which a gap leaves its answer open. None means all.
    """

    constraint: Any
    where: Any
    output: int = 0
    forbidden: np.ndarray | None = None
    reads: list[Any] | None = None

    @property
    def is_hard(self) -> bool:
        return isinstance(self.constraint, SetConstraint)

    def covers(self, table: Table) -> np.ndarray:
        """The rows that are, or with a gap may be, in the region."""
        inside = select(table, self.where, missing=True)
        if self.reads is None:
            return inside | pd.isna(np.asarray(table.data.sum(axis=1)).reshape(len(table), -1)).any(axis=1)
        for name in self.reads:
            inside = inside | pd.isna(table.column(name))
        return inside

    def is_decided(self, table: Table) -> np.ndarray:
        """The rows at which no gap leaves open whether the rule applies, or what it says."""
        inside = select(table, self.where)
        decided = inside == self.covers(table)
        decided[inside] = ~np.isnan(self.values(table, np.flatnonzero(inside))).any(axis=1)
        return decided

    def evaluate(self, items: Sequence[Any], table: Table, rows: np.ndarray) -> np.ndarray:
        """Numbers and functions of X at some rows, as (rows, items)."""
        values = np.empty((len(rows), len(items)))
        X = table.take(rows).for_user() if len(rows) and any(map(callable, items)) else None
        for position, item in enumerate(items if len(rows) else ()):
            result = np.asarray(
                pd.Series(np.ravel(item(X))).fillna(np.nan) if callable(item) else item, float
            )
            if result.size not in (1, len(rows)):
                raise ValueError(f"A function in {self.constraint!r} must return one number for each row.")
            values[:, position] = result
        return values

    def values(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """The interval ends, curves or probability of the constraint at some rows; NaN where undefined."""
        if isinstance(self.constraint, TargetProbability):
            return self.evaluate([self.constraint.probability], table, rows)
        if isinstance(self.constraint, Target):
            return self.evaluate(as_list(self.constraint.y), table, rows)
        if self.is_hard and self.forbidden is None:
            return self.evaluate(_interval_ends(self.constraint), table, rows)
        return np.empty((len(rows), 0))

    def gaps(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """The intervals that this rule forbids at rows of its region."""
        if self._fixed_gaps is not None:
            return self._fixed_gaps.repeat(len(rows), axis=0)
        return self._gaps_between(self.values(table, rows))

    @cached_property
    def _fixed_gaps(self) -> np.ndarray | None:
        ends = _interval_ends(self.constraint)
        return None if any(map(callable, ends)) else self._gaps_between(np.array([ends], dtype=float))

    def _gaps_between(self, ends: np.ndarray) -> np.ndarray:
        if np.isnan(ends).any():
            raise ValueError(
                f"An end of {self.constraint!r} is NaN for some rows, so the rule cannot be kept there. Fill "
                "the gap in X, or make the function return a limit (perhaps infinite) for a missing value."
            )
        intervals = ends.reshape(len(ends), ends.shape[1] // 2, 2)
        return complement(intervals) if isinstance(self.constraint, Allow) else intervals

    def sides(self, names: list[Any] | None, columns: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """`Avoid`'s inequalities at `numeric_columns` and outputs (chains, rows), along a new first axis."""
        X = columns.T if names is None else dict(zip(names, columns, strict=True))
        return torch.stack([h(X, y).expand_as(y) for h in as_list(self.constraint.inequalities)])


def numeric_columns(table: Table) -> tuple[list[Any] | None, torch.Tensor]:
    """The names, if X has any, and values (columns, rows) of what `Avoid`'s functions can read."""
    names = [name for name in table.names if table.is_plain(name)]
    return None if table.names == list(range(len(names))) else names, torch.tensor(table.numbers(names).T)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def _interval_ends(constraint: SetConstraint) -> list[Any]:
    given = as_list(constraint.y)
    ends = []
    for interval in given if given and isinstance(given[0], list | tuple | np.ndarray) else [given]:
        pair = as_list(interval)
        if len(pair) == 2:
            pair = [-np.inf if pair[0] is None else pair[0], np.inf if pair[1] is None else pair[1]]
        numbers = [end for end in pair if not callable(end)]
        readable = len(pair) == 2 and all(isinstance(end, Real) and end == end for end in numbers)
        if not readable or numbers != sorted(numbers):
            raise ValueError(
                f"{constraint!r} needs y=(low, high) with low <= high, or a list of such intervals. An end "
                "is a number, None or a function of X."
            )
        ends += pair
    return ends


def _resolved(where: Any, table: Table) -> Any:
    select(table, where, strict=True)
    return (
        {table.resolve(name): test for name, test in where.items()} if isinstance(where, Mapping) else where
    )


def regression_rule(constraint: OutputConstraint, table: Table, outputs: list[Any]) -> Rule:
    if isinstance(constraint, TargetProbability) or getattr(constraint, "classes", None) is not None:
        raise ValueError(f"{constraint!r} speaks of classes; use it with OCBNNClassifier.")
    if isinstance(constraint, SetConstraint):
        _interval_ends(constraint)
    output = 0 if constraint.output is None and len(outputs) == 1 else constraint.output
    if output not in outputs and output not in range(len(outputs)):
        raise ValueError(f"{constraint!r} must name one column of y with output=; y has {outputs}.")
    return Rule(
        constraint, _resolved(constraint.where, table), outputs.index(output) if output in outputs else output
    )


def class_rule(constraint: Any, table: Table, classes: np.ndarray) -> Rule:
    where = _resolved(constraint.where, table)
    if isinstance(constraint, TargetProbability):
        if constraint.label is None and len(classes) > 2:
            raise ValueError(f"{constraint!r} must name one of {classes.tolist()} with label=.")
        label = classes[1] if constraint.label is None else constraint.label
        return Rule(constraint, where, class_position(label, classes, repr(constraint)))
    if isinstance(constraint, Avoid | Target) or constraint.y is not None or constraint.classes is None:
        raise ValueError(
            f"OCBNNClassifier takes Allow or Forbid with classes=, and TargetProbability; got {constraint!r}."
        )
    labels = (
        list(constraint.classes)
        if isinstance(constraint.classes, tuple)
        else categories_of(constraint.classes)
    )
    named = np.isin(
        range(len(classes)), [class_position(label, classes, repr(constraint)) for label in labels]
    )
    return Rule(constraint, where, forbidden=~named if isinstance(constraint, Allow) else named)


def allowed_intervals(
    rules: Sequence[Rule], covered: Sequence[np.ndarray], table: Table, n_outputs: int
) -> np.ndarray:
    """What the rules leave, each on its `covered` rows, as (rows, outputs, intervals, 2)."""
    parts = [np.full((len(table), n_outputs, 0, 2), EMPTY)]
    for rule, inside in zip(rules, covered, strict=True):
        if inside.any():
            gaps = rule.gaps(table, np.flatnonzero(inside))
            parts.append(np.full((len(table), n_outputs, *gaps.shape[1:]), EMPTY))
            parts[-1][inside, rule.output] = gaps
    forbidden = np.concatenate(parts, axis=2)
    allowed = complement(forbidden.reshape(len(table) * n_outputs, *forbidden.shape[2:]))
    allowed = allowed.reshape(len(table), n_outputs, -1, 2)
    _refuse_empty(~is_filled(allowed[:, :, 0]).all(axis=1), rules, covered, table)
    return allowed


def forbidden_classes(
    rules: Sequence[Rule], covered: Sequence[np.ndarray], table: Table, n_classes: int
) -> np.ndarray:
    """What the rules rule out, each on its `covered` rows, as a mask (rows, classes)."""
    forbidden = np.zeros((len(table), n_classes), dtype=bool)
    for rule, inside in zip(rules, covered, strict=True):
        forbidden[inside] |= rule.forbidden
    _refuse_empty(forbidden.all(axis=1), rules, covered, table)
    return forbidden


def _refuse_empty(empty: Any, rules: Sequence[Rule], covered: Sequence[np.ndarray], table: Table) -> None:
    if not empty.any():
        return
    row = empty.argmax()
    culprits = [rule for rule, inside in zip(rules, covered, strict=True) if inside[row]]
    names = [
        name
        for rule in culprits
        for name in (rule.where if isinstance(rule.where, dict) else rule.reads or ())
    ]
    witness = {name: pd.Series(table.column(name)).iloc[[row]].tolist()[0] for name in names}
    hint = "A row with a gap counts as inside every region that it might be in: fill the gap."
    raise ValueError(
        f"Contradictory constraints: nothing is left by {' and '.join(repr(r.constraint) for r in culprits)}"
        f"{f' at {witness}' if witness else ''}. "
        + (hint if any(map(pd.isna, witness.values())) else "Regions and intervals include their ends.")
    )
