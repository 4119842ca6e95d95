"""The `X` that users pass, as named columns, whichever library holds it."""

import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from .columns import as_numbers


class Table:
    """A pandas, polars or Arrow frame, an array or a sparse matrix. An array's columns are named 0, 1, ...

    Attributes
    ----------
    data : pandas.DataFrame, ndarray or CSR matrix
    names : list
    named : bool
        Whether the names came with the data.
    order : list
        The names that positions refer to: those of `fit`, even if a later frame is reordered.
    """

    def __init__(self, X: Any, *, allow_nd: bool = False) -> None:
        if nw.dependencies.is_polars_lazyframe(X):
            raise TypeError("X is a polars LazyFrame. Call its collect() first.")
        if type(X) is dict or (isinstance(X, list) and X and isinstance(X[0], dict)):
            raise TypeError("X must be a table. Make one from dicts with pandas.DataFrame([row, ...]).")
        if not isinstance(X, pd.DataFrame | np.ndarray) and nw.dependencies.is_into_dataframe(X):
            X = _to_pandas(X)
        self.named = isinstance(X, pd.DataFrame)
        if self.named:
            if not X.columns.is_unique:
                repeated = X.columns[X.columns.duplicated()].unique().tolist()
                raise ValueError(f"X has several columns named {repeated}. Rename or drop the repeats.")
            if 0 in X.shape:
                check_array(np.empty(X.shape))
        elif not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, allow_nd=allow_nd)
        self.data = X
        self.names: list[Any] = X.columns.tolist() if self.named else list(range(X.shape[1]))
        self.order = self.names

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.data)

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _plain(self) -> np.ndarray:
        """Which columns are NumPy numbers, and so can be read together."""
        if not self.named:
            return np.full(len(self.names), self.data.dtype.kind in "biuf")
        return np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in self.data.dtypes])

    def is_plain(self, name: Any) -> bool:
        return bool(self._plain[self.positions[name]])

    def is_numeric(self, name: Any) -> bool:
        """Whether the column's type says that it holds numbers, and not booleans."""
        return (self.column(name) if self.named else self.data).dtype.kind in "iuf"

    def resolve(self, column: Any) -> Any:
        """The name of a column given by name or position."""
        if isinstance(column, str | numbers.Integral | tuple) and column in self.positions:
            return column
        if isinstance(column, numbers.Integral) and -len(self.order) <= int(column) < len(self.order):
            column = self.order[int(column)]
            if column in self.positions:
                return column
        known = ", ".join(map(repr, self.names[:30])) + (", ..." if len(self.names) > 30 else "")
        known = known if self.named else f"{len(self.names)} unnamed columns"
        raise ValueError(
            f"Unknown column {column!r}. X has {known}. Behind a Pipeline step, columns are that step's "
            "output; to keep the raw names and units, pass the step as `preprocessor=` instead."
        )

    def column(self, column: Any) -> Any:
        """One column as a one-dimensional NumPy or pandas array."""
        position = self.positions[self.resolve(column)]
        if self.named:
            series = self.data[self.data.columns[position]]
            return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
        return self.data[:, [position]].toarray().ravel() if self.is_sparse else self.data[:, position]

    def numbers(self, names: Sequence[Any]) -> np.ndarray:
        """Several columns as a matrix, NaN marking gaps. It may be the user's memory: do not write to it."""
        positions = [self.positions[name] for name in names]
        # Taking a frame's columns one by one is faster until there are dozens.
        if (not self.named or len(names) > 24) and self._plain[positions].all():
            block = self.select(names)
            return block.toarray() if self.is_sparse else np.asarray(block, dtype=_float_type(block))
        matrix = np.empty((len(self), len(names)), order="F")
        for position, name in enumerate(names):
            matrix[:, position] = as_numbers(self.column(name), name)
        return matrix

    def select(self, names: Sequence[Any]) -> Any:
        """Some columns, as a frame, array or sparse matrix like the data."""
        if list(names) == self.names:
            return self.data
        positions = [self.positions[name] for name in names]
        return self.data.take(positions, axis=1) if self.named else self.data[:, positions]

    def take(self, rows: np.ndarray | slice) -> "Table":
        """Some rows, by position."""
        taken = Table(self.data.iloc[rows] if self.named else self.data[rows], allow_nd=True)
        taken.names, taken.order = self.names, self.order
        return taken

    def with_reversed(self, name: Any) -> "Table":
        """A copy in which one column runs backwards."""
        other, at = self.take(slice(None)), self.positions[name]
        other.data = self.data.copy()
        if self.named:
            other.data.isetitem(at, self.data.iloc[::-1, at].array)
        else:
            other.data[:, [at]] = self.data[::-1][:, [at]]
        return other

    def for_user(self) -> Any:
        """What a user's function receives: a frame if the columns have names, else the array."""
        if self.named or self.names == list(range(len(self.names))):
            return self.data
        return pd.DataFrame(self.data.toarray() if self.is_sparse else self.data, columns=self.names)


def _float_type(block: Any) -> type:
    single = np.all(block.dtypes == np.float32) if hasattr(block, "dtypes") else block.dtype == np.float32
    return np.float32 if single else np.float64


def _to_pandas(X: Any) -> pd.DataFrame:
    """Column by column, because polars' own conversion needs pyarrow."""
    columns = {}
    for series in nw.from_native(X, eager_only=True).iter_columns():
        if series.dtype in (nw.Categorical, nw.Enum):
            columns[series.name] = pd.Categorical(series.cast(nw.String).to_numpy())
        else:
            values = series.to_numpy()
            columns[series.name] = pd.Series(values, dtype=values.dtype if values.dtype == object else None)
    return pd.DataFrame(columns, copy=False)
