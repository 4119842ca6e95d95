"""The fitted model: draws of the weights, evaluated in float64 so that a row's batch does not matter."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .._core.storage import storable
from .._training.features import Features
from .._training.runtime import inference_device, threads_for
from ._networks import Network

_CPU_CELLS, _GPU_CELLS = 2**19, 2**27  # activations at a time
_GPU_WORK = 3e8


@storable("ocbnn-ensemble")
@dataclass
class Ensemble:
    """A network and its weights, of shape (draws, n_weights)."""

    network: Network
    weights: torch.Tensor

    @cached_property
    def _double(self) -> torch.Tensor:
        return self.weights.double()

    def outputs(self, features: Features, rows: slice = slice(None), device: Any = "cpu") -> np.ndarray:
        """Of shape (rows, outputs, draws)."""
        first, last, _ = rows.indices(len(features))
        work = len(features) * self.weights.numel()
        device = inference_device(device, large=work > _GPU_WORK)
        weights = self._double.to(device)
        step = max(
            64, (_CPU_CELLS if device.type == "cpu" else _GPU_CELLS) // (len(weights) * self.network.width)
        )
        parts = []
        with torch.no_grad(), threads_for(large=work > _GPU_WORK):
            for start in range(first, last, step):
                design = self.network.design(features[start : min(start + step, last)].to(device).double())
                parts.append(
                    self.network.forward(weights, design).permute(2, 1, 0).contiguous().cpu().numpy()
                )
        return np.concatenate(parts)
