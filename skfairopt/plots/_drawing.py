"""What the displays share."""

from typing import Any

import numpy as np
import pandas as pd


def new_axes(*grid: int, **options: Any) -> Any:
    from matplotlib import pyplot

    return pyplot.subplots(*grid, layout="constrained", **options)[1]


def show_legend(ax: Any) -> None:
    """matplotlib warns of a legend in which nothing has a label."""
    if ax.get_legend_handles_labels()[1]:
        ax.legend(fontsize="small")


def error_arms(rows: pd.DataFrame, value: str, low: str, high: str) -> np.ndarray:
    """The lengths that `errorbar` takes, from the columns of a value and of its interval's ends."""
    return np.array([rows[value] - rows[low], rows[high] - rows[value]]).clip(min=0)


def literal(text: Any) -> str:
    """Keep matplotlib from reading a name such as "$10 to $20" as mathematics."""
    return str(text).replace("$", r"\$")
