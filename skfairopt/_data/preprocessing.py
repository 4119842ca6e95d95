"""From the user's X to model inputs, the same way at `fit` and afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import check_array

from .._core.storage import storable
from .._training.features import Features, SparseFeatures, as_tensor
from .encoding import Ramps, SparseEncoder, TableEncoder, fit_sparse_encoder, fit_table_encoder
from .groupings import as_specs, column_of
from .table import Table

# Sparse input up to these sizes is encoded exactly like the same numbers given dense.
_DENSE_COLUMNS, _DENSE_CELLS = 1000, 5 * 10**7


@storable("preprocessing")
@dataclass
class Preprocessing:
    """The columns seen at `fit`, those that feed the model, and their encoder (None passes through)."""

    names: list[Any]
    named: bool
    inputs: list[Any]
    encoder: Any
    row_shape: tuple[int, ...]

    @property
    def used(self) -> list[Any]:
        """The columns that the encoder reads."""
        return self.encoder.columns if isinstance(self.encoder, TableEncoder) else self.inputs

    def read(self, X: Any, owner: str) -> Table:
        """X under the names of `fit`: frames are matched by name, and arrays by position."""
        table = Table(X, allow_nd=len(self.row_shape) > 1)
        if table.named and self.named:
            missing = [name for name in self.used if name not in table.positions]
            if missing:
                raise ValueError(f"X lacks columns that {owner} was fitted on: {missing[:20]}.")
        elif len(table.names) != len(self.names):
            raise ValueError(
                f"X has {len(table.names)} features, but {owner} is expecting {len(self.names)} features "
                "as input."
            )
        elif table.data.shape[2:] != self.row_shape[1:]:
            raise ValueError(f"Rows of X have shape {table.data.shape[1:]}, but had {self.row_shape} at fit.")
        else:
            table.names = self.names
        table.order = self.names
        return table

    def transform(self, table: Table) -> Features:
        if isinstance(self.encoder, TableEncoder | SparseEncoder):
            return self.encoder.transform(table)
        if self.encoder is None:
            return _passed_through(table, self.inputs)
        return _numeric(self.encoder.transform(self.raw_inputs(table)))

    def raw_inputs(self, table: Table) -> Any:
        """The input columns, untouched, for a user's transformer or estimator."""
        if self.named and not table.named:
            table = Table(table.for_user())
        selected = table.select(self.inputs)
        return selected.to_numpy() if table.named and not self.named else selected

    def describe_on(self, estimator: Any) -> None:
        """Set scikit-learn's attributes for the input."""
        estimator.n_features_in_ = len(self.names)
        if self.named and all(isinstance(name, str) for name in self.names):
            estimator.feature_names_in_ = np.array(self.names, dtype=object)


def read_for_fit(X: Any, preprocessor: Any) -> Table:
    """Images and other rows of several dimensions are taken only as they are."""
    return Table(X, allow_nd=isinstance(preprocessor, str) and preprocessor == "passthrough")


def input_columns(table: Table, hidden: Sequence[Any]) -> list[Any]:
    inputs = [name for name in table.names if name not in hidden]
    if not inputs:
        raise ValueError(
            f"X has {len(table.names)} feature(s), all of them sensitive, so the model has no inputs. Add "
            "columns, or set use_sensitive=True."
        )
    return inputs


def fit_preprocessing(
    preprocessor: Any, table: Table, y: Any, *, ramps: Ramps, hidden: Sequence[Any] = ()
) -> tuple[Preprocessing, Features]:
    """Fit `preprocessor` ("auto", "passthrough" or a transformer) on all but the `hidden` columns."""
    inputs = input_columns(table, hidden)
    encoder: Any = None
    features: Features
    if hasattr(preprocessor, "fit_transform"):
        encoder = clone(preprocessor)
        features = _numeric(_fit_transformer(encoder, table, y, inputs, hidden))
    elif not isinstance(preprocessor, str) or preprocessor not in ("auto", "passthrough"):
        raise ValueError(
            f"preprocessor must be 'auto', 'passthrough' or a transformer; got {preprocessor!r}."
        )
    elif preprocessor == "passthrough":
        features = _passed_through(table, inputs)
    elif table.is_sparse and (len(inputs) > _DENSE_COLUMNS or len(inputs) * len(table) > _DENSE_CELLS):
        encoder = fit_sparse_encoder(table, inputs)
        features = encoder.transform(table)
    else:
        encoder, features = fit_table_encoder(table, inputs, ramps)
    return Preprocessing(table.names, table.named, inputs, encoder, table.data.shape[1:]), features


def _fit_transformer(transformer: Any, table: Table, y: Any, inputs: list[Any], hidden: Sequence[Any]) -> Any:
    """A transformer with `sensitive_columns` of its own gets hidden ones as groups, never as inputs."""
    own = [column_of(spec) for spec in as_specs(getattr(transformer, "sensitive_columns", None))]
    if hidden and own:
        if any(not isinstance(column, str) and table.resolve(column) not in hidden for column in own):
            raise ValueError(
                f"The preprocessor's sensitive_columns {own} have a position that the estimator does not "
                "hide. Give both the same sensitive_columns, or name the columns."
            )
        index = table.data.index if table.named else None
        groups = pd.DataFrame({column: table.column(column) for column in own}, index=index)
        return transformer.fit_transform(table.select(inputs), np.asarray(y), sensitive_features=groups)
    try:
        return transformer.fit_transform(table.select(inputs), y)
    except (ValueError, KeyError, IndexError) as error:
        if hidden:
            error.add_note(
                f"The preprocessor is not shown the columns {list(hidden)}, which are not model inputs. "
                "`use_sensitive=` makes sensitive columns inputs."
            )
        raise


def _passed_through(table: Table, inputs: list[Any]) -> Features:
    return _numeric(table.numbers(inputs) if table.named else table.select(inputs))


def _numeric(data: Any) -> Features:
    matrix = check_array(data, accept_sparse="csr", dtype=np.float32, allow_nd=True, input_name="X")
    if not sparse.issparse(matrix):
        return as_tensor(matrix)
    return SparseFeatures(sparse.csr_array(matrix))
