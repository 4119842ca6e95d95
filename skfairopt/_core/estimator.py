"""What every estimator shares: nested parameters, all-or-nothing fitting, and saving."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from sklearn.base import BaseEstimator

from .description import default_params
from .modules import module_params, with_module_params
from .storage import FORMAT, check_format, pack, unpack

F = TypeVar("F", bound=Callable[..., Any])


def _fitted_names(estimator: Any) -> list[str]:
    return [name for name in vars(estimator) if name.endswith("_") and not name.startswith("__")]


def all_or_nothing(fit: F) -> F:
    """Start `fit` from an unfitted estimator, and leave one behind if it fails.

    Every fitted attribute, private ones too, must end in an underscore.
    """

    def forget(estimator: Any) -> None:
        for name in _fitted_names(estimator):
            delattr(estimator, name)

    @functools.wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        forget(self)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            forget(self)
            raise

    return cast(F, guarded)


class Estimator(BaseEstimator):
    """Adds `constraints__1__bound` and `module__name` to the parameters, and the saved format."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with those of listed constraints and of the module if `deep`."""
        params = super().get_params(deep)
        if deep:
            for position, constraint in enumerate(self._constraint_list()):
                params[f"constraints__{position}"] = constraint
                for name, value in constraint.get_params().items():
                    params[f"constraints__{position}__{name}"] = value
            for name, value in module_params(params.get("module")).items():
                params[f"module__{name}"] = value
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including `constraints__1__bound` and `module__name`."""
        nested: dict[str, dict[str, Any]] = {"module": {}, "constraints": {}}
        if hasattr(params.get("module", getattr(self, "module", None)), "set_params"):
            del nested["module"]  # options of our own network, which scikit-learn reaches unaided
        for key in list(params):
            owner, _, name = key.partition("__")
            if name and owner in nested and hasattr(self, owner):
                nested[owner][name] = params.pop(key)
        super().set_params(**params)
        if nested.get("module"):
            self.module: Any = with_module_params(self.module, nested["module"])
        for name, value in sorted(nested["constraints"].items()):
            self._set_constraint_param(name, value)
        return self

    def _constraint_list(self) -> list[Any]:
        constraints = getattr(self, "constraints", None)
        if isinstance(constraints, list | tuple) and all(hasattr(c, "get_params") for c in constraints):
            return list(constraints)
        return []

    def _set_constraint_param(self, key: str, value: Any) -> None:
        items = self._constraint_list()
        position, _, name = key.partition("__")
        if not items and hasattr(self.constraints, "set_params"):
            self.constraints.set_params(**{key: value})
        elif position.isdigit() and int(position) < len(items):
            if name:
                items[int(position)].set_params(**{name: value})
            else:
                items[int(position)] = value
                self.constraints: Any = items
        else:
            owners = [item for item in items if key in item.get_params()]
            if len(owners) != 1:
                raise ValueError(
                    f"Invalid parameter 'constraints__{key}' for constraints={self.constraints!r}. "
                    "In a list, name the constraint by its position, as in 'constraints__0__max_gap'."
                )
            owners[0].set_params(**{key: value})

    def __getstate__(self) -> dict[str, Any]:
        params = dict(vars(self))
        fitted = {name: pack(params.pop(name)) for name in _fitted_names(self)}
        return {"format": FORMAT, "params": params, "fitted": fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"], type(self).__name__)
        self.__dict__.update(default_params(type(self)) | state["params"], **unpack(state["fitted"]))
