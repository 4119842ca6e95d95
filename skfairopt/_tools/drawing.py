"""What the displays share."""

from typing import Any


def new_axes(*grid: int, **options: Any) -> Any:
    from matplotlib import pyplot

    return pyplot.subplots(*grid, layout="constrained", **options)[1]


def literal(text: Any) -> str:
    """Keep matplotlib from reading a name such as "$10 to $20" as mathematics."""
    return str(text).replace("$", r"\$")
