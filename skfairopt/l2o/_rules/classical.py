"""Hand-designed updates."""

import torch
from torch import Tensor

from .._problems.objectives import Problems, dot
from .update import State, Update


class _FixedStep(Update):
    """The user's step, or else the safe one."""

    def __init__(self, step: float | None) -> None:
        super().__init__()
        self.size = step

    def _size(self, problems: Problems) -> Tensor:
        return problems.safe_step if self.size is None else problems.signals.new_full((1, 1), self.size)


class IstaUpdate(_FixedStep):
    def __init__(self, step: float | None) -> None:
        super().__init__(step)
        self.convergent = step is None

    def step(self, problems: Problems, state: State, k: int) -> State:
        size = self._size(problems)
        return {"x": problems.prox(state["x"] - size * problems.gradient(state["x"]), size)}


class SubgradientUpdate(_FixedStep):
    def step(self, problems: Problems, state: State, k: int) -> State:
        return {"x": state["x"] - self._size(problems) * problems.subgradient(state["x"])}


class FistaUpdate(IstaUpdate):
    def __init__(self, step: float | None, restart: bool) -> None:
        super().__init__(step)
        self.restart = restart

    def start(self, problems: Problems, x: Tensor) -> State:
        return {"x": x, "y": x, "t": x.new_ones(len(x), 1)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        y, t, size = state["y"], state["t"], self._size(problems)
        x = problems.prox(torch.addcmul(y, size, problems.gradient(y), value=-1), size)
        moved = x - state["x"]
        if self.restart:
            t = torch.where(dot((y - x) / size, moved) > 0, 1.0, t)
        next_t = 0.5 + (0.25 + t * t).sqrt()
        return {"x": x, "y": torch.addcmul(x, (t - 1) / next_t, moved), "t": next_t}


class ScaledFistaUpdate(FistaUpdate):
    """Restarted FISTA, with each coordinate's step suited to its column's length."""

    def __init__(self) -> None:
        super().__init__(None, restart=True)

    def _size(self, problems: Problems) -> Tensor:
        return problems.scaled_safe_step


class BarzilaiBorweinUpdate(Update):
    """Proximal gradient with the long and short secant steps in turn, measured in unit columns.

    It never needs the spectral norm, which costs more than a solve when each problem has its own matrix.
    """

    coordinate_work = 150.0

    def start(self, problems: Problems, x: Tensor) -> State:
        gradient = problems.gradient(x)
        direction = gradient / problems.step_weights
        image = problems.matrix.forward(direction)
        size = (dot(direction, gradient) / dot(image, image)).nan_to_num(1.0, 1.0) / problems.curvature
        return {"x": x, "gradient": gradient, "size": size}

    def step(self, problems: Problems, state: State, k: int) -> State:
        weights = problems.step_weights
        sizes = state["size"] / weights
        x = problems.prox(torch.addcmul(state["x"], sizes, state["gradient"], value=-1), sizes)
        gradient = problems.gradient(x)
        s, d = x - state["x"], gradient - state["gradient"]
        # The short step ignores coordinates that stayed put: the next step will not meet their curvature.
        sd = dot(s, d)
        size = sd / dot(d * s.sign().abs() / weights, d) if k % 2 else dot(s * weights, s) / sd
        size = torch.where((size > 0) & (size < torch.inf), size, state["size"])
        return {"x": x, "gradient": gradient, "size": size.minimum(100 * state["size"])}


def adam_moments(state: State, h: Tensor, betas: tuple[float, float], k: int) -> tuple[State, Tensor, Tensor]:
    """The new moments, the corrected mean, and the corrected root mean square."""
    mean, square = state["mean"].lerp(h, 1 - betas[0]), state["square"].lerp(h * h, 1 - betas[1])
    root = (square / (1 - betas[1] ** (k + 1))).sqrt() + 1e-8
    return {"mean": mean, "square": square}, mean / (1 - betas[0] ** (k + 1)), root


class AdamUpdate(Update):
    """Adam on a subgradient; with `hyper_lr`, its rate follows the hypergradient."""

    def __init__(self, lr: float, betas: tuple[float, float], hyper_lr: float = 0.0) -> None:
        super().__init__()
        self.lr, self.betas, self.hyper_lr = lr, betas, hyper_lr

    def start(self, problems: Problems, x: Tensor) -> State:
        zeros = torch.zeros_like(x)
        return {"x": x, "mean": zeros, "square": zeros, "d": zeros, "lr": x.new_full((len(x), 1), self.lr)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        h, lr = problems.subgradient(state["x"]), state["lr"]
        if self.hyper_lr:
            lr = (lr + self.hyper_lr * dot(h, state["d"])).clamp(min=1e-8)
        moments, mean, root = adam_moments(state, h, self.betas, k)
        d = mean / root
        return {"x": state["x"] - lr * d, "d": d, "lr": lr, **moments}


class ShampooUpdate(_FixedStep):
    coordinate_work = 1e5

    def footprint(self, n: int) -> int:
        return n

    def start(self, problems: Problems, x: Tensor) -> State:
        return {"x": x, "outer": x.new_zeros(*x.shape, x.shape[1]), "rho": x.new_full((len(x), 1), 1e-8)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        h = problems.subgradient(state["x"])
        outer, rho = torch.baddbmm(state["outer"], h[:, :, None], h[:, None]), state["rho"] + dot(h, h)
        # One overflowing problem must not make the factorisation fail for its neighbours.
        values, vectors = torch.linalg.eigh(outer.nan_to_num(0.0, 0.0, 0.0))
        scales = (rho * (values.clamp(min=0) + 1e-8)) ** -0.25
        direction = ((h[:, None] @ vectors) * scales[:, None]) @ vectors.mT
        return {"x": state["x"] - self._size(problems) * direction[:, 0], "outer": outer, "rho": rho}
