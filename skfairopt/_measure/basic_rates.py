"""Basic rates, and the rows that they count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.columns import level_key, spelling_key
from .._data.groupings import as_specs
from .._data.groups import Groups
from .._data.selection import membership, row_values
from .sample import Sample

# name: (the decisions that count, the labels of the numerator, the labels of the denominator)
DEFINITIONS = {
    "positive_prediction_rate": ("positive", "any", "any"),
    "negative_prediction_rate": ("negative", "any", "any"),
    "error_rate": ("wrong", "any", "any"),
    "accuracy_rate": ("right", "any", "any"),
    "churn": ("wrong", "any", "any"),
    "recall": ("positive", "positive", "positive"),
    "true_positive_rate": ("positive", "positive", "positive"),
    "false_negative_rate": ("negative", "positive", "positive"),
    "false_positive_rate": ("positive", "negative", "negative"),
    "true_negative_rate": ("negative", "negative", "negative"),
    "true_positive_proportion": ("positive", "positive", "any"),
    "false_negative_proportion": ("negative", "positive", "any"),
    "false_positive_proportion": ("positive", "negative", "any"),
    "true_negative_proportion": ("negative", "negative", "any"),
    "false_positives_per_positive": ("positive", "negative", "positive"),
}

GroupKey = tuple[str, ...]
# The position of a split, and the groups to keep if it is a grouping.
Condition = tuple[int, frozenset[GroupKey] | None]


@dataclass(frozen=True)
class BasicRate:
    """A weighted share of decisions. `reference`, `weight` and `labels` are positions of splits.

    `view` 0 counts the decisions; the others count at a trainable threshold.
    """

    name: str
    conditions: tuple[Condition, ...]
    positive: tuple[int, ...]
    reference: int | None
    weight: int | None
    labels: int | None
    view: int
    proxy: Any
    loss: Any
    batch_size: int | None


def group_key(name: Any) -> GroupKey:
    return tuple(map(level_key, name if isinstance(name, tuple) else (name,)))


@dataclass
class Reading:
    """A split on some rows: a code or a flag for each, or else an amount (for groups, one in each group)."""

    values: np.ndarray
    groups: dict[GroupKey, int]

    @property
    def is_amount(self) -> bool:
        return self.values.dtype.kind == "f"

    def select(self, keys: frozenset[GroupKey] | None, rows: Any = slice(None)) -> np.ndarray:
        """How far each of the rows meets a condition."""
        if keys is None:
            return self.values[rows]
        codes = [self.groups[key] for key in keys if key in self.groups]
        return (
            self.values[rows][:, codes].sum(axis=1) if self.is_amount else np.isin(self.values[rows], codes)
        )


@dataclass
class Split:
    """What tells rows apart: "groups", a "where", a "reference" model, a "weight" or soft "labels"."""

    kind: str
    source: Any

    def read(self, sample: Sample) -> Reading:
        if self.kind == "groups":
            groups = sample.sensitive.groups(self.source)
            codes = {group_key(name): code for code, name in enumerate(groups.names)}
            return Reading(groups.membership(sample.weights), codes)
        if self.kind == "where":
            return Reading(membership(sample.table, self.source, strict=sample.strict), {})
        if self.kind == "reference":
            return Reading(sample.predictions_of(self.source), {})
        return Reading(row_values(sample.table, self.source, self.kind, chances=self.kind == "labels"), {})


def grouping_of(group: Any) -> list[Any] | None:
    """The columns that a rate's `group=` names, if it names any."""
    first = group[0] if isinstance(group, list) and group else group
    return as_specs(list(first)) if isinstance(first, dict) else None


def matching_keys(group: Any, groups: Groups, strict: bool) -> frozenset[GroupKey]:
    """The crossed groups that `group=` means. A lone value may belong to any one of the columns."""
    if isinstance(group, list):
        return frozenset().union(*(matching_keys(one, groups, strict) for one in group))
    wanted = group_key(tuple(group.values()) if isinstance(group, dict) else group)
    known = [group_key(name) for name in groups.names]
    found = [key for key in known if key == wanted]
    if len(wanted) == 1 < len(groups.columns):
        found = [key for key in known if wanted[0] in key]
        if len({at for key in found for at, part in enumerate(key) if part == wanted[0]}) > 1:
            raise ValueError(
                f"group={group!r} is ambiguous: several of {groups.columns} have that value. Name the "
                f"column, as in group={{{groups.columns[0]!r}: {group!r}}}."
            )
    if not found:
        _refuse_misspelt(group, wanted, groups)
    if strict and not found:
        raise ValueError(f"Unknown group {group!r}. The groups of {groups.columns} are {groups.names[:30]}.")
    return frozenset(found)


def _refuse_misspelt(group: Any, wanted: GroupKey, groups: Groups) -> None:
    parts = {part for name in groups.names for part in group_key(name)}
    if set(map(spelling_key, set(wanted) - parts)) & set(map(spelling_key, parts)):
        raise ValueError(
            f"group={group!r} is ambiguous: it differs only in case or spacing from one of "
            f"{groups.names[:30]}. Spell it as the data does."
        )
