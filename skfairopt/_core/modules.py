"""The user's own PyTorch module: given as a class, a partial of one or an instance, and never changed."""

import copy
import inspect
from functools import partial
from typing import Any

import torch

_INPUT_WIDTH = ("n_features", "in_features")
_OUTPUT_WIDTH = ("n_outputs", "out_features")


def _named_arguments(factory: Any) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(factory).parameters.items()
    return {name: p for name, p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def module_params(module: Any) -> dict[str, Any]:
    """The constructor arguments that a search can reach as `module__name`."""
    if isinstance(module, torch.nn.Module):
        return {name: vars(module)[name] for name in _named_arguments(type(module)) if name in vars(module)}
    if isinstance(module, partial) or (isinstance(module, type) and issubclass(module, torch.nn.Module)):
        return {name: p.default for name, p in _named_arguments(module).items() if p.default is not p.empty}
    return {}


def with_module_params(module: Any, params: dict[str, Any]) -> Any:
    """A recipe for `module` with some constructor arguments replaced."""
    if not callable(module):
        raise ValueError(f"Cannot set module__{next(iter(params))}, as module={module!r} has no parameters.")
    current = module_params(module)
    if all(name in current and current[name] is value for name, value in params.items()):
        return module
    if isinstance(module, torch.nn.Module):
        lost = set(_named_arguments(type(module))) - set(current) - set(params)
        if lost:
            raise ValueError(
                f"Cannot rebuild this {type(module).__name__}: it does not keep {sorted(lost)} as "
                "attributes. Pass the class, or a functools.partial of it, as `module`."
            )
        module = partial(type(module), **current)
    try:
        inspect.signature(module).bind_partial(**params)
    except TypeError as error:
        raise ValueError(f"Invalid parameter for module {module!r}: {error}.") from None
    return partial(module, **params)


def build_module(module: Any, sample: torch.Tensor, n_outputs: int) -> torch.nn.Module:
    """A private, fully built copy of the user's module, on the CPU. Call it inside `seeded_globals`.

    A constructor that asks for `n_features` or `in_features`, and `n_outputs` or `out_features`, gets them.
    """
    if isinstance(module, torch.nn.Module):
        built = copy.deepcopy(module)
    elif callable(module):
        sizes = dict.fromkeys(_INPUT_WIDTH, sample.shape[1]) | dict.fromkeys(_OUTPUT_WIDTH, n_outputs)
        wanted = _named_arguments(module).keys() - getattr(module, "keywords", {}).keys()
        built = copy.deepcopy(module(**{name: sizes[name] for name in wanted & sizes.keys()}))
    else:
        raise TypeError(f"module must be a torch.nn.Module class or instance; got {module!r}.")
    built = built.cpu().float().eval()
    try:
        with torch.no_grad():
            built(sample.cpu())  # Lazy layers take their sizes here.
    except RuntimeError as error:
        raise ValueError(
            f"The module cannot read preprocessed rows of shape {tuple(sample.shape[1:])}: {error}. Give "
            "its constructor an `n_features` argument, start it with torch.nn.LazyLinear, or set "
            "preprocessor='passthrough'."
        ) from error
    return built
