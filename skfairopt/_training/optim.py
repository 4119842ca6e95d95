"""Adam without PyTorch's compiler, whose import costs more than most of our fits."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.adam import adam


class Adam(torch.optim.Optimizer):
    """`torch.optim.Adam(fused=True)`, with a schedule factor that a CUDA graph can follow.

    It overrides the public methods whose stock versions import `torch._dynamo`.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self._scale = 1.0
        self._gpu_rates: dict[int, torch.Tensor] = {}
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "scheduled": True}
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_scale": self._scale, "_gpu_rates": {}}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append({**self.defaults, **param_group, "params": list(param_group["params"])})

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def set_scale(self, scale: float) -> None:
        """Multiply the rate of every group that does not set `scheduled=False`. Call it outside a graph."""
        self._scale = scale
        for position, group in enumerate(self.param_groups):
            first = group["params"][0]
            if first.is_cuda:
                if position not in self._gpu_rates:
                    self._gpu_rates[position] = torch.empty((), device=first.device)
                self._gpu_rates[position].fill_(self._rate(group))

    def _rate(self, group: dict[str, Any]) -> float:
        return group["lr"] * (self._scale if group["scheduled"] else 1.0)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        loss = None if closure is None else closure()
        for position, group in enumerate(self.param_groups):
            params = [p for p in group["params"] if p.grad is not None]
            states = [self.state[p] for p in params]
            for p, state in zip(params, states, strict=True):
                if not state:
                    state.update(exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
                    state["step"] = torch.zeros((), device=p.device)
            with torch.no_grad():
                adam(
                    params,
                    [p.grad for p in params],
                    [state["exp_avg"] for state in states],
                    [state["exp_avg_sq"] for state in states],
                    [],
                    [state["step"] for state in states],
                    fused=True,
                    amsgrad=False,
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    lr=self._gpu_rates.get(position, self._rate(group)),
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    maximize=False,
                )
        return loss
