"""CUDA graphs: small steps are bound by kernel launches, and a replay is a single launch."""

from collections.abc import Callable
from typing import Any

import torch

_WARM_UP_CALLS = 3


class Graphed:
    """Call `step(*tensors)` eagerly a few times, then record it and replay it.

    The step must keep its shapes, hold its state in tensors that it updates in place, and never read a
    value back to the host. Each replay overwrites the tensors that the last call returned.
    """

    def __init__(self, step: Callable[..., Any], generators: tuple[torch.Generator, ...] = ()) -> None:
        self.step, self.generators = step, generators
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.stream: torch.cuda.Stream | None = None

    def __call__(self, *tensors: torch.Tensor) -> Any:
        if self.graph is None:
            self.calls += 1
            usual = torch.cuda.current_stream(tensors[0].device)
            self.stream = self.stream or torch.cuda.Stream(usual.device)
            self.stream.wait_stream(usual)
            with torch.cuda.stream(self.stream):
                self.outputs = self.step(*tensors) if self.calls <= _WARM_UP_CALLS else self._record(tensors)
            usual.wait_stream(self.stream)
        if self.graph is not None:
            for static, tensor in zip(self.inputs, tensors, strict=True):
                static.copy_(tensor)
            self.graph.replay()
        return self.outputs

    def _record(self, tensors: tuple[torch.Tensor, ...]) -> Any:
        self.inputs = [tensor.clone() for tensor in tensors]
        graph = torch.cuda.CUDAGraph()
        for generator in self.generators:
            graph.register_generator_state(generator)  # type: ignore[arg-type]
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            outputs = self.step(*self.inputs)
        finally:
            graph.capture_end()
        self.graph = graph
        return outputs
