"""The options of the learned rules."""

from numbers import Real
from typing import ClassVar

from sklearn.utils import check_scalar

from ..._core.description import Description
from ..._core.options import count, one_of
from ..._core.storage import public
from . import recurrent
from .designed import ADMM, Context, Rule
from .light import LIGHT_NETWORK, LightUpdate
from .lista import AdaListaUpdate
from .momentum import MOMENTUM_NETWORK, MomentumUpdate
from .recurrent import HeadSpec, Shape
from .shipped import shipped_weights
from .splitting import ADMM_NETWORK
from .update import Update, controller

_PUBLIC = "skfairopt.l2o"


def _loaded(rule: Rule, update: Update, name: str) -> Update:
    if check_scalar(rule.pretrained, "pretrained", bool):
        if repr(rule) != repr(type(rule)(pretrained=True)):  # type: ignore[call-arg]
            raise ValueError(
                f"The weights that come with the package are for the default options, not for {rule!r}."
            )
        update.load_state_dict(shipped_weights(name))
    return update


def _paper_weights(name: str, context: Context) -> str:
    """A problem of the user's own takes the LASSO's, as it takes its heads."""
    return f"{name}_{'logistic' if context.problem == 'logistic' else 'lasso'}"


@public(_PUBLIC)
class LearnedMomentum(Rule):
    """Proximal momentum. Every eighth iteration, a small network plans each problem's steps and friction.

    It reads only ratios, such as secant curvatures, so one set of weights serves problems of any size.

    Parameters
    ----------
    pretrained : bool, default=True
        Start from the weights that come with the package. `fit` then trains only if it is given `training`
        or `callbacks`.
    """

    training_defaults: ClassVar = Rule.training_defaults | {
        "n_steps": 96,
        "unroll": 96,
        "n_batches": 20,
        "lr": 1e-3,
    }

    def __init__(self, pretrained: bool = True) -> None:
        self.pretrained = pretrained

    def build(self, context: Context) -> Update:
        sizes = [MOMENTUM_NETWORK[0], 32, 32, MOMENTUM_NETWORK[1]]
        return _loaded(self, MomentumUpdate(controller(sizes, context.generator)), "momentum")


@public(_PUBLIC)
class Light(Rule):
    """A small network gives each problem its step and two momenta, every fourth iteration.

    Parameters
    ----------
    width : int, default=32
        Of each of the two hidden layers.
    """

    network_shape = LIGHT_NETWORK

    def __init__(self, width: int = 32) -> None:
        self.width = width

    def build(self, context: Context) -> Update:
        width = count(self.width, "width")
        return LightUpdate(controller([LIGHT_NETWORK[0], width, width, LIGHT_NETWORK[1]], context.generator))


@public(_PUBLIC)
class LearnedADMM(Rule):
    """ADMM for the LASSO, in which a small network resets each problem's penalty every fourth iteration.

    Parameters
    ----------
    width : int, default=16
        Of the hidden layer.
    """

    lasso_only = True
    network_shape = ADMM_NETWORK
    training_defaults: ClassVar = Rule.training_defaults | {
        "n_steps": 32,
        "unroll": 16,
        "n_batches": 25,
        "lr": 2e-2,
    }

    def __init__(self, width: int = 16) -> None:
        self.width = width

    def build(self, context: Context) -> Update:
        update = ADMM().build(context)
        sizes = [ADMM_NETWORK[0], count(self.width, "width"), ADMM_NETWORK[1]]
        update.network = controller(sizes, context.generator)
        return update


@public(_PUBLIC)
class Head(Description):
    """One output of Go-Math-L2O's or Math-L2O's network: `scale` times an activation.

    Parameters
    ----------
    activation : {"sigmoid", "softplus", "exp", "identity", "tanh", "well"}, default="sigmoid"
        "tanh" is 2·tanh(u), and "well" is 1 − exp(−u²).
    scale : float, default=1.0
    learn_scale : bool, default=False
        Train the multiplier, starting from `scale`.
    """

    def __init__(self, activation: str = "sigmoid", scale: float = 1.0, learn_scale: bool = False) -> None:
        self.activation = activation
        self.scale = scale
        self.learn_scale = learn_scale


def _head_specs(
    defaults: dict[str, Head | None], chosen: dict[str, Head | None] | None
) -> dict[str, HeadSpec]:
    specs = {}
    for name, head in (defaults | (chosen or {})).items():
        one_of(name, "The name of a head", defaults)
        if isinstance(head, Head):
            activation = one_of(head.activation, "activation", recurrent.ACTIVATIONS)
            specs[name] = HeadSpec(activation, check_scalar(head.scale, "scale", Real), head.learn_scale)
        elif head is not None:
            raise TypeError(f"heads[{name!r}] must be a Head, or None to turn it off; got {head!r}.")
    return specs


class _RecurrentRule(Rule):
    training_defaults: ClassVar = {
        "loss": "mean",
        "n_steps": 100,
        "unroll": 20,
        "coordinates": 1024,
        "n_batches": 15,
        "max_epochs": 4,
        "lr": 1e-2,
    }
    width: int
    depth: int
    state_scale: float

    def _shape(self) -> Shape:
        scale = check_scalar(self.state_scale, "state_scale", Real, min_val=0)
        return Shape(count(self.width, "width"), count(self.depth, "depth"), scale)


# Rules that end in a prox can close the gap, and learn much faster from it than from the objective.
_PROXIMAL_DEFAULTS = _RecurrentRule.training_defaults | {"loss": "log_gap", "n_steps": 60, "n_batches": 20}


@public(_PUBLIC)
class GoMathL2O(_RecurrentRule):
    """Go-Math-L2O (CVPR 2024): a coordinate-wise LSTM that reads gradients only, never x.

    Its heads set x⁺ = prox_R(x − R·g − Q·v − b₁) and v⁺ = B·v + (1 − B)·G − b₂.

    Parameters
    ----------
    gradient_map : {"default", "long_horizon", "standard"}, default="default"
        G is x − x⁺ − b₁, that over R, or that less Q·v over R.
    q_scaling : {"one", "sqrt_step", "step", "step_squared"}, default="one"
        The factor on Q: 1, or a power of the step 1/L.
    heads : dict, optional
        Replaces any of "R", "Q", "B", "b1" and "b2" by a `Head`, or by None to turn it off: a factor
        then is 1 and a bias 0. The biases are off by default.
    width, depth : int, default=20, 2
        Of the LSTM.
    state_scale : float, default=0.0
        The standard deviation of the LSTM's first state, a fixed draw. The paper has 1.
    pretrained : bool, default=False
        Start from the weights that come with the package, which need the default options. `fit` then trains
        only if it is given `training` or `callbacks`.
    """

    training_defaults: ClassVar = _PROXIMAL_DEFAULTS

    def __init__(
        self,
        gradient_map: str = "default",
        q_scaling: str = "one",
        heads: dict[str, Head | None] | None = None,
        width: int = 20,
        depth: int = 2,
        state_scale: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        self.gradient_map = gradient_map
        self.q_scaling = q_scaling
        self.heads = heads
        self.width = width
        self.depth = depth
        self.state_scale = state_scale
        self.pretrained = pretrained

    def build(self, context: Context) -> Update:
        defaults = {"R": Head(scale=2.0), "Q": Head(scale=2.0), "B": Head(), "b1": None, "b2": None}
        if context.problem == "logistic":
            defaults |= {"R": Head("softplus"), "Q": Head("softplus", 10.0)}
        update = recurrent.GoMathUpdate(
            one_of(self.gradient_map, "gradient_map", recurrent.GRADIENT_MAPS),
            one_of(self.q_scaling, "q_scaling", recurrent.Q_SCALINGS),
            self._shape(),
            _head_specs(defaults, self.heads),
            context.generator,
        )
        return _loaded(self, update, _paper_weights("go_math", context))


@public(_PUBLIC)
class MathL2O(_RecurrentRule):
    """Math-L2O (ICML 2023): a coordinate-wise LSTM sets the preconditioner P and the momentum M of FISTA.

    Parameters
    ----------
    heads : dict, optional
        Replaces any of "P", "M", "B", "b1" and "b2" by a `Head`, or by None to turn it off: P and B
        then are 1, and the others 0. Only P and M are on by default.
    width, depth : int, default=20, 2
    state_scale : float, default=0.0
    pretrained : bool, default=False
        Both as in `GoMathL2O`.
    """

    training_defaults: ClassVar = _PROXIMAL_DEFAULTS

    def __init__(
        self,
        heads: dict[str, Head | None] | None = None,
        width: int = 20,
        depth: int = 2,
        state_scale: float = 0.0,
        pretrained: bool = False,
    ) -> None:
        self.heads = heads
        self.width = width
        self.depth = depth
        self.state_scale = state_scale
        self.pretrained = pretrained

    def build(self, context: Context) -> Update:
        head = Head("softplus") if context.problem == "logistic" else Head(scale=2.0)
        heads = _head_specs({"P": head, "M": head, "B": None, "b1": None, "b2": None}, self.heads)
        update = recurrent.MathUpdate(self._shape(), heads, context.generator)
        return _loaded(self, update, _paper_weights("math", context))


@public(_PUBLIC)
class CoordinateLSTM(_RecurrentRule):
    """A black-box coordinate-wise LSTM that reads a subgradient and x, and returns the move.

    Parameters
    ----------
    width, depth : int, default=20, 2
    state_scale : float, default=0.0
        As in `GoMathL2O`.
    """

    def __init__(self, width: int = 20, depth: int = 2, state_scale: float = 0.0) -> None:
        self.width = width
        self.depth = depth
        self.state_scale = state_scale

    def build(self, context: Context) -> Update:
        return recurrent.LstmUpdate(self._shape(), context.generator)


@public(_PUBLIC)
class RNNprop(_RecurrentRule):
    """A coordinate-wise LSTM that reads Adam's normalised moments, and returns a bounded move.

    Parameters
    ----------
    width, depth : int, default=20, 2
    state_scale : float, default=0.01
        As in `GoMathL2O`.
    """

    training_defaults: ClassVar = _RecurrentRule.training_defaults | {"lr": 3e-3}

    def __init__(self, width: int = 20, depth: int = 2, state_scale: float = 0.01) -> None:
        self.width = width
        self.depth = depth
        self.state_scale = state_scale

    def build(self, context: Context) -> Update:
        return recurrent.RnnPropUpdate(self._shape(), context.generator)


@public(_PUBLIC)
class AdaLISTA(Rule):
    """Ada-LISTA: unrolled soft thresholding, regressed on solutions that `fit` computes for itself.

    It suits the LASSO with signals of the fitted length only. It is trained layer by layer, so of
    `MetaTraining` it ignores `loss`, `n_steps` and `unroll`, and `max_epochs` bounds each stage. The
    published rate is 2e-3; the default here is 1e-2, to suit short stages.

    Parameters
    ----------
    n_layers : int, default=10
        The last one repeats.
    """

    lasso_only = True
    training_defaults: ClassVar = Rule.training_defaults | {"n_batches": 10, "max_epochs": 4, "lr": 1e-2}

    def __init__(self, n_layers: int = 10) -> None:
        self.n_layers = n_layers

    def build(self, context: Context) -> Update:
        return AdaListaUpdate(context.m, count(self.n_layers, "n_layers"))
