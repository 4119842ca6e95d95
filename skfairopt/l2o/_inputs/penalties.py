"""Reading the options that shape the penalty."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_scalar

from .._problems.penalty import Penalty
from .arrays import LARGEST, as_floats, check_order, check_values, labels_of, unmasked

# Each unpenalised column has to be formed for the certificate.
_MOST_UNPENALISED = 4096


class PenaltyOptions(NamedTuple):
    """`Penalty` in NumPy. None stands for equal weights, or for no groups."""

    l1_ratio: float
    positive: bool
    weights: np.ndarray | None
    groups: np.ndarray | None

    @property
    def plain(self) -> bool:
        return self.l1_ratio == 1 and not self.positive and self.weights is None and self.groups is None

    def on(self, device: torch.device) -> Penalty:
        weights = 1.0 if self.weights is None else torch.tensor(self.weights, device=device)
        groups = None if self.groups is None else torch.tensor(self.groups, device=device)
        return Penalty(self.l1_ratio, self.positive, weights, groups)


def read_penalty(
    l1_ratio: Any, positive: Any, weights: Any, groups: Any, n: int, columns: list[Any] | None
) -> PenaltyOptions:
    """`columns` are the labels of the matrix's columns, if it has any."""
    if not 0 <= check_scalar(l1_ratio, "l1_ratio", Real) <= 1:
        raise ValueError(f"l1_ratio must lie in [0, 1]; got {l1_ratio!r}.")
    check_scalar(positive, "positive", (bool, np.bool_))
    if groups is not None:
        check_order(labels_of(groups, 0), columns, "The groups", "the matrix's columns")
        groups = _group_numbers(groups, n)
    if weights is not None:
        check_order(labels_of(weights, 0), columns, "The penalty_weights", "the matrix's columns")
        weights = _weights(weights, groups, n)
    return PenaltyOptions(float(l1_ratio), bool(positive), weights, groups)


def _group_numbers(groups: Any, n: int) -> np.ndarray:
    """For each column, the number of its group, from 0 on."""
    if isinstance(groups, Integral):
        if groups < 1 or n % int(groups):
            raise ValueError(
                f"groups={groups} is a group's size, so it must divide the matrix's {n} columns."
            )
        return np.arange(n) // int(groups)
    if isinstance(groups, list | tuple) and groups and all(np.ndim(group) == 1 for group in groups):
        members = np.concatenate(groups)
        if not np.array_equal(np.sort(members), np.arange(n)):
            raise ValueError(
                f"The lists in groups must hold each of the positions 0 to {n - 1} exactly once."
            )
        return np.repeat(np.arange(len(groups)), [len(group) for group in groups])[np.argsort(members)]
    labels = np.asarray(unmasked(groups))
    if labels.shape != (n,) or pd.isna(labels).any():
        raise ValueError(
            f"groups must be a size, lists of positions, or a label for each of the matrix's {n} columns, "
            f"with none missing; got shape {labels.shape}."
        )
    return pd.factorize(labels, sort=True)[0].astype(np.int64)


def _weights(weights: Any, groups: np.ndarray | None, n: int) -> np.ndarray:
    values = as_floats(weights, "penalty_weights").astype(np.float64)
    check_values(values, "penalty_weights")
    if groups is not None and values.shape == (groups.max() + 1,) != (n,):
        values = values[groups]
    if values.shape != (n,):
        raise ValueError(
            f"penalty_weights must have an entry for each of the matrix's {n} columns, or for each group; "
            f"got shape {values.shape}."
        )
    if values.min() < 0:
        raise ValueError("penalty_weights must not be negative.")
    if groups is not None:
        firsts = np.unique(groups, return_index=True)[1]
        if not np.array_equal(values, values[firsts][groups]):
            raise ValueError("The columns of a group must have equal penalty_weights.")
    return values


def check_unpenalised(penalty: PenaltyOptions) -> None:
    if (
        penalty.weights is not None
        and not penalty.positive
        and (penalty.weights == 0).sum() > _MOST_UNPENALISED
    ):
        raise ValueError(f"At most {_MOST_UNPENALISED} of the penalty_weights may be zero under this rule.")


def read_alphas(alpha: Any, name: str, positive: bool) -> np.ndarray:
    """A number or a list of them, as an array of the same shape."""
    if isinstance(alpha, Real):
        values, low, high = np.array(alpha, np.float64), float(alpha), float(alpha)
    else:
        values = as_floats(alpha, name).astype(np.float64)
        low, high = values.min(initial=1, where=(values != 0) | (not positive)), values.max(initial=1)
    if not (1 / LARGEST <= low <= high <= LARGEST or (positive and low == high == 0)):
        raise ValueError(
            f"{name} must lie between {1 / LARGEST:g} and {LARGEST:g}, or be 0 with positive=True; got "
            f"{high if low >= 1 / LARGEST else low}."
        )
    return values
