"""How the kernels are compiled, and how they avoid Numba's counting of references."""

from typing import Any

import numpy as np
from numba import carray, njit, types
from numba.extending import intrinsic

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
compiled = njit(nogil=True, **_OPTIONS)
# A call counts references to each array that it is given, which costs more than a small step does.
# Python never calls these, and leaving out their wrappers shortens the compilation.
_INNER: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined = njit(**_OPTIONS, **_INNER)


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@inlined
def borrowed(values: np.ndarray) -> np.ndarray:
    """A view whose references are not counted. Pass its owner to `keep` after the view's last use.

    Each count is an atomic operation, and together they take a third of the time of a small problem.
    """
    return carray(_pointer(values.ctypes.data), values.shape, values.dtype)  # type: ignore[call-arg]


@inlined
def keep(owners: Any) -> None:
    """Numba frees an array after its last mention, so this one holds it until here."""
