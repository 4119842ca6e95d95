"""The weights that come with the package. `scripts/train_l2o_rules.py` writes them."""

from functools import cache
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor


@cache
def shipped_weights(name: str) -> dict[str, Tensor]:
    """For `load_state_dict`, which copies them."""
    with (files(__package__) / "weights" / f"{name}.npz").open("rb") as file:
        return {key: torch.from_numpy(values) for key, values in np.load(file).items()}
