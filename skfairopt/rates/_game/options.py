"""Options of the default network."""

from typing import Any

from sklearn.utils import check_scalar

from ..._core.description import Description
from ..._core.storage import public


@public("skfairopt.rates")
class Network(Description):
    """Options of the default network: boosted trees' scores, corrected by the mean of four small networks.

    Each of the four is a linear model plus one ReLU layer.

    Parameters
    ----------
    hidden_units : int or "auto", default="auto"
        For each member. 0 gives a model that is linear in the preprocessed features.
    alpha : float or "auto", default="auto"
        The penalty alpha/2·‖weights‖² beside the mean loss. "auto" adapts it during training.
    trees : bool or "auto", default="auto"
        Whether to start from the trees. "auto" does, unless there is a `base_estimator`, no hidden unit,
        wide sparse input or more than 50 classes.
    """

    def __init__(
        self, hidden_units: int | str = "auto", alpha: float | str = "auto", trees: bool | str = "auto"
    ) -> None:
        self.hidden_units = hidden_units
        self.alpha = alpha
        self.trees = trees


def auto_or(value: Any, name: str, kind: type, least: float, default: Any) -> Any:
    return (
        default
        if isinstance(value, str) and value == "auto"
        else check_scalar(value, name, kind, min_val=least)
    )
