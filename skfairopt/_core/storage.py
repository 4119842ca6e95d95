"""The saved form of a model: a format number, parameters and plain arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from skorch.history import History

FORMAT = 2

T = TypeVar("T")
_TAG = "__skfairopt__"
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def public(module: str) -> Callable[[T], T]:
    """Make pickles name a class or function by its public path, so that its file can move."""

    def rename(target: T) -> T:
        target.__module__ = module
        return target

    return rename


def storable(name: str) -> Callable[[type[T]], type[T]]:
    """Save a private class as plain data under a lasting `name`.

    A dataclass is saved as its init fields. Any other class defines `to_state()`, returning a dict,
    and the class method `from_state(state)`. The name and the keys are part of the saved format.
    """

    def register(cls: type[T]) -> type[T]:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def pack(value: Any) -> Any:
    """Replace tensors, histories and storable objects by plain data; leave the user's objects alone."""
    if type(value) in _NAMES:
        if dataclasses.is_dataclass(value):
            state = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        else:
            state = value.to_state()
        return {_TAG: _NAMES[type(value)], "state": pack(dict(state))}
    if isinstance(value, torch.Tensor):
        return {_TAG: "tensor", "state": value.detach().cpu().numpy()}
    if isinstance(value, History):
        return {_TAG: "history", "state": [pack({**epoch, "batches": []}) for epoch in value]}
    if type(value) is dict:
        return {key: pack(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(pack(item) for item in value)
    return value


def unpack(value: Any) -> Any:
    """Invert `pack`."""
    if type(value) in (list, tuple):
        return type(value)(unpack(item) for item in value)
    if type(value) is not dict:
        return value
    if _TAG not in value:
        return {key: unpack(item) for key, item in value.items()}
    name, state = value[_TAG], unpack(value["state"])
    if name == "tensor":
        return torch.tensor(state)
    if name == "history":
        return History(state)
    cls: Any = _CLASSES[name]
    return cls(**state) if dataclasses.is_dataclass(cls) else cls.from_state(state)  # type: ignore[operator]


def check_format(found: int, owner: str) -> None:
    if found > FORMAT:
        raise ValueError(
            f"This {owner} was saved in format {found} by a newer skfairopt; this release reads formats "
            f"up to {FORMAT}. Upgrade skfairopt to load it."
        )
