"""A table of constraints and verdicts, as text, HTML or a data frame."""

import html
from collections.abc import Sequence
from typing import Any

import pandas as pd

from .._core.storage import public


@public("skfairopt")
class ConstraintReport:
    """One row for each constraint. It prints as a table, and shows as HTML in a notebook.

    Attributes
    ----------
    rows : list of dict
        Each has at least "constraint" and "met".
    note : str
        How to read the figures.
    details : list of dict
        The figures behind the rows, such as each group's rate.
    """

    def __init__(
        self, rows: Sequence[dict[str, Any]], note: str = "", details: Sequence[dict[str, Any]] = ()
    ) -> None:
        self.rows = list(rows)
        self.note = note
        self.details = list(details)

    @property
    def met(self) -> bool:
        """Whether every constraint is met on these rows."""
        return all(row["met"] for row in self.rows)

    def __bool__(self) -> bool:
        return self.met

    def to_frame(self, details: bool = False) -> pd.DataFrame:
        """The rows, or the details behind them, as a pandas data frame."""
        rows = self.details if details else self.rows
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["constraint", "met"])

    def _tables(self) -> list[pd.DataFrame]:
        return [pd.DataFrame(rows) for rows in (self.rows, self.details) if rows]

    def __repr__(self) -> str:
        tables = [table.to_string(index=False, float_format=_figure) for table in self._tables()]
        return "\n\n".join([*tables, self.note]).rstrip() if tables else "No constraints."

    def to_html(self) -> str:
        """The tables as a fragment of HTML. `skfairopt.metrics.audit` makes a whole page, with plots."""
        with pd.option_context("display.max_colwidth", None):
            tables = [table.to_html(index=False, float_format=_figure, border=0) for table in self._tables()]
        return "\n".join([*tables, f"<p>{html.escape(self.note if tables else 'No constraints.')}</p>"])

    _repr_html_ = to_html


def _figure(value: float) -> str:
    return f"{value:.4f}"
