"""The default network: a few small members, each of which never sees one fold of the rows.

Every row thus has a score from a member that did not learn it. Those scores tell the multipliers how
the constraints fare on new rows, and tell the penalty how much is being memorised.
"""

import math

import torch

MEMBERS = 4


class Ensemble(torch.nn.Module):
    """Members with a linear path and one ReLU layer, side by side in one matrix. `forward` averages them.

    With `residual`, the last `n_outputs` features are a base model's scores, which the members correct.
    `signs` has 1 or -1 for each feature in which the scores may only rise or fall, and otherwise 0.
    """

    def __init__(
        self,
        n_features: int,
        hidden_units: int,
        prior: torch.Tensor,
        generator: torch.Generator,
        residual: bool,
        signs: torch.Tensor,
    ) -> None:
        super().__init__()
        self.hidden_units, self.n_outputs, self.residual = hidden_units, len(prior), residual
        first = torch.randn(n_features, MEMBERS, hidden_units + len(prior), generator=generator)
        bias = torch.randn(MEMBERS, hidden_units + len(prior), generator=generator) * 0.5
        first[..., hidden_units:], bias[:, hidden_units:] = 0, prior
        second = torch.randn(MEMBERS, len(prior), hidden_units, generator=generator)
        self.first = torch.nn.Parameter(first.flatten(1) / math.sqrt(n_features))
        self.bias = torch.nn.Parameter(bias.view(-1, 1))
        self.second = torch.nn.Parameter(second * 0.5 / math.sqrt(max(1, hidden_units)))
        # The share of the base's departure from the prior that is kept. It starts at zero, so that
        # the network first learns what it can alone, and it is not penalised.
        self.kept = torch.nn.Parameter(torch.zeros(MEMBERS, 1, 1), requires_grad=residual)
        # Moved by the game alone, when the rest learns only the risk.
        self.threshold = torch.nn.Parameter(torch.zeros(len(prior), 1))
        self.prior = torch.nn.Buffer(prior[:, None], persistent=False)
        self.free = torch.nn.Buffer(signs == 0, persistent=False)
        self.monotone = bool(signs.any())
        if self.monotone:
            # A monotone feature reaches the scores along the linear path alone, with a weight of its sign.
            limits = torch.zeros(2, n_features, MEMBERS, hidden_units + len(prior))
            limits[0, signs == 0], limits[1, signs == 0] = -math.inf, math.inf
            limits[0, signs < 0, :, -1], limits[1, signs > 0, :, -1] = -math.inf, math.inf
            self.limits = torch.nn.Buffer(limits.flatten(2), persistent=False)
            self.project()

    def project(self) -> None:
        if self.monotone:
            self.first.data.clamp_(*self.limits)
            self.kept.data.clamp_(min=0)

    def layer(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The linear path's scores (members, outputs, rows), and the hidden units (members, units, rows)."""
        both = (
            (x @ self.first).T.contiguous() + self.bias if x.is_sparse else self.bias.addmm(self.first.T, x.T)
        )
        hidden, linear = both.view(MEMBERS, -1, len(x)).split([self.hidden_units, self.n_outputs], dim=1)
        return linear, hidden.relu()

    def paths(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The linear path's scores and the hidden layer's."""
        linear, hidden = self.layer(x)
        return linear, self.second.bmm(hidden)

    def members(self, x: torch.Tensor) -> torch.Tensor:
        return self.combine(x, *self.paths(x)) - self.threshold.detach()

    def combine(self, x: torch.Tensor, linear: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        own = linear + hidden
        return own.addcmul(self.kept, x[:, -self.n_outputs :].T - self.prior) if self.residual else own

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.members(x).mean(dim=0).T

    def split(self, matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Views of the hidden and the linear columns of something shaped like `first`."""
        return matrix.view(len(matrix), MEMBERS, -1).split([self.hidden_units, self.n_outputs], dim=2)


def member_scores(module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Scores as (members, outputs, rows). A user's module is a single member."""
    return module.members(x) if isinstance(module, Ensemble) else logits_of(module, x).T[None]


def logits_of(module: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    output = module(x.to_dense())
    return (output[0] if isinstance(output, tuple) else output).reshape(len(x), -1)


class Penalty:
    """An L2 penalty with separate strengths for the plain inputs, the ramps and the hidden layer.

    At the best strength, a part's penalty alpha·‖w‖² equals its optimism: how much better it explains the
    rows that it learned than the same rows unseen. That is MacKay's evidence rule, with the number of
    effective parameters measured by cross-fitting. `adapt` moves each strength towards that balance.
    """

    START, LEAST, MOST = (3.0, 100.0, 10.0), 0.3, 3000.0  # in units of 1 / rows
    PACE = 0.6
    # Ramps also carry a column's straight trend, and would be paid for what the plain input can do alone.
    CAUTIONS = (1.0, 2.0, 1.0)

    def __init__(self, module: Ensemble, ramps: slice, n_rows: float, fixed: float | None) -> None:
        self.caution = module.first.new_tensor(self.CAUTIONS)
        self.module, self.ramps, self.n_rows, self.adapts = module, ramps, n_rows, fixed is None
        self.alphas = module.first.new_tensor([c / n_rows if fixed is None else fixed for c in self.START])
        self.optimism = torch.zeros_like(self.alphas)
        self.on_first = torch.empty_like(module.first, requires_grad=False)
        self.on_second = self.alphas[2]
        self._spread()

    def _spread(self) -> None:
        hidden, linear = self.module.split(self.on_first)
        linear.copy_(self.alphas[0])
        linear[self.ramps] = self.alphas[1]
        hidden.copy_(self.alphas[2])

    def add_gradient(self) -> None:
        for weight, alpha in ((self.module.first, self.on_first), (self.module.second, self.on_second)):
            assert weight.grad is not None
            weight.grad.addcmul_(weight.detach(), alpha, value=1 / MEMBERS)

    @torch.no_grad()
    def adapt(self, x: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> None:
        """`weights` is (members, 1, rows), and zero where a member skips a row."""
        linear, hidden = self.module.paths(x)
        scores = self.module.combine(x, linear, hidden)
        if self.module.n_outputs == 1:
            residuals = labels - scores.sigmoid()
        else:
            classes = torch.arange(self.module.n_outputs, device=labels.device)[:, None]
            residuals = (labels == classes).float() - scores.softmax(dim=1)
        _, coefficients = self.module.split(self.module.first)
        curves = coefficients[self.ramps]
        curved = (
            torch.zeros_like(linear) if x.is_sparse else torch.einsum("bd,dmo->mob", x[:, self.ramps], curves)
        )
        parts = torch.stack([linear - curved, curved, hidden])
        contrast = (weights - (weights == 0) * weights.sum(dim=0)) * residuals / weights.sum()
        centred = parts - parts.mean(dim=-1, keepdim=True)
        self.optimism.lerp_((centred * contrast).sum(dim=(1, 2, 3)), 0.5)

        on_curves = curves.square().sum()
        norms = [coefficients.square().sum() - on_curves, on_curves, self.module.second.square().sum()]
        paid = self.alphas * torch.stack(norms) / MEMBERS / self.caution
        imbalance = (self.optimism - paid) / (self.optimism.abs() + paid + 0.3 / self.n_rows)
        self.alphas.mul_((self.PACE * imbalance).exp()).clamp_(
            self.LEAST / self.n_rows, self.MOST / self.n_rows
        )
        self._spread()
