"""Proximal momentum, whose steps and friction a small network plans from the curvature that it meets."""

import torch
from torch import Tensor, nn

from .._problems.objectives import Problems, dot
from .update import State, Update

_BLOCK, _FEATURES = 8, 7
# The network reads the features, their last change, and their distance from a running mean.
MOMENTUM_NETWORK = (3 * _FEATURES, 4 * _BLOCK)
_FORGETTING = 0.2


class MomentumUpdate(Update):
    """x⁺ = prox_κα(x + β·s − α·(g + θ·d)), where s and d are the last changes in x and in its gradient g.

    For least squares, θ = β is Nesterov's method and θ = 0 is the heavy ball. The factor κ raises the
    penalty while the point is far from optimal, which thins the support sooner.
    """

    coordinate_work = 120.0

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def start(self, problems: Problems, x: Tensor) -> State:
        gradient, size = problems.gradient(x), problems.scaled_safe_step
        u = torch.addcmul(x, size, gradient, value=-1)
        new = problems.prox(u, size)
        return {"x": new, "s": new - x, "gradient": gradient, "u": u, "reach": size.expand(len(x), -1)}

    def step(self, problems: Problems, state: State, k: int) -> State:
        x, s, old = state["x"], state["s"], state["gradient"]
        gradient, unit = problems.gradient(x), problems.scaled_safe_step
        if k % _BLOCK == 0:
            state = state | self._plan(state, gradient, unit, k)
        alpha, beta, theta, raised = state["plan"][:, k % _BLOCK].unbind(1)
        u = torch.addcmul(x, beta, s).addcmul_(alpha * unit, old.lerp(gradient, theta), value=-1)
        reach = raised * unit
        new = problems.prox(u, reach)
        return state | {"x": new, "s": new - x, "gradient": gradient, "u": u, "reach": reach}

    def _plan(self, state: State, gradient: Tensor, unit: Tensor, k: int) -> State:
        with torch.no_grad():
            features, distance = _features(state, gradient, unit, k)
            last, mean = state.get("features", features), state.get("mean", features)
            inputs = torch.cat([features, features - last, features - mean], 1)
        outputs = self.network(inputs).to(gradient.dtype).view(-1, 4, _BLOCK, 1)
        length, friction, lead, haste = (outputs / 2).tanh().unbind(1)
        # Untrained, this is Nesterov's method for the curvature along s.
        beta = 1 - 2 * (2 * (features[:, :1, None] - 1) + 2 * (length + friction)).exp()
        beta = beta.clamp(min=-0.5)
        alpha, kappa = (4 * length).exp(), 1 + distance[:, None] * (3 * haste - 2.5).exp()
        plan = torch.stack([alpha, beta, 1 + beta * (1 + 3 * lead), kappa * alpha], 2)
        return {"plan": plan, "features": features, "mean": mean.lerp(features, _FORGETTING)}


def _features(state: State, gradient: Tensor, unit: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Ratios that stay the same when a problem is rescaled or grows, and the distance among them unsquashed.

    They are the long and short secant curvatures, the distance from optimality on the support, the speed,
    the slope along s, the support's churn, and the clock.
    """
    x, s = state["x"], state["s"]
    signs = x.sign()
    support = signs.abs()
    root = unit.sqrt()
    weights, scaled = support * root, s / root
    d, pull = (gradient - state["gradient"]), (state["u"] - x).div_(state["reach"]).mul_(weights)
    sd, slope = dot(s, d), torch.addcmul(pull, gradient, weights)
    ss, hh, dd, pp = (v.norm(dim=1, keepdim=True).square() for v in (scaled, slope, d.mul_(weights), pull))
    logs = (torch.cat([sd, dd, hh, ss], 1) / torch.cat([ss, sd, pp + hh, hh], 1)).log()
    logs = logs.nan_to_num(0.0).clamp(-32, 12) * logs.new_tensor([1 / 4, 1 / 4, 1 / 16, 1 / 6])
    logs = logs.clamp(-3, 2) + logs.new_tensor([1, 0.5, 0.5, -0.5])
    cosine = (dot(slope, scaled) / (hh * ss).sqrt()).nan_to_num(0.0, 0.0, 0.0)
    churn = (signs - (x - s).sign_()).abs_().sum(1, keepdim=True) / (support.sum(1, keepdim=True) + 1)
    clock = torch.full_like(churn, 1 / (1 + k / 8))
    features = torch.cat([logs, 2 * cosine, churn.clamp(max=1).sqrt(), clock], 1).float()
    return features, (hh / pp).sqrt().nan_to_num(0.0, 0.0).clamp(max=10)
