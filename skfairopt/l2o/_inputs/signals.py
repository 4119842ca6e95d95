"""Reading the signals, whatever holds them, with their entries in the order of the matrix's rows."""

from typing import Any, NamedTuple

import numpy as np

from ..._data.preprocessing import Preprocessing
from ..._data.table import Table
from .arrays import labels_of, unmasked


class Signals(NamedTuple):
    """An array or a CSR matrix, and the labels of its columns and of its rows, if it has any."""

    values: Any
    names: list[Any] | None
    rows: list[Any] | None


def fit_signals(X: Any, solver: Any) -> Signals:
    """Also records the columns on the solver."""
    table = Table(unmasked(X))
    solver.columns_ = Preprocessing(table.names, table.named, table.names, None, table.data.shape[1:])
    solver.columns_.describe_on(solver)
    return _signals(table, table.names, table.named, X)


def read_signals(B: Any, solver: Any = None, matrix: Any = None, own_matrix: bool = False) -> Signals:
    """A frame is matched to the columns of `fit` by name, unless its matrix has other rows."""
    table = Table(unmasked(B))
    if solver is None or (labels_of(matrix, 0) == table.names and table.named):
        return _signals(table, table.names, table.named, B)
    columns, m = solver.columns_, np.shape(matrix)[-2:-1] if hasattr(matrix, "shape") else ()
    if own_matrix and (m or (len(table.names),)) != (solver.n_features_in_,):
        return _signals(table, table.names, table.named, B)
    return _signals(columns.read(table.data, type(solver).__name__), columns.names, columns.named, B)


def _signals(table: Table, names: list[Any], named: bool, source: Any) -> Signals:
    plain = not table.named and table.data.dtype.kind in "biuf"
    values = table.data if plain else table.numbers(names)
    return Signals(values, names if named else labels_of(source, 1), labels_of(source, 0))
