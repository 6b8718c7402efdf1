"""How Numba kernels are declared.

Each is serial, so any thread may call it. A `kernel` has one signature, so it is compiled or loaded
on import: a fire then never waits for the compiler.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]
Mask = NDArray[np.bool_]

OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "arcp", "nsz"},
}
"""NaN and infinity keep their meaning."""
NUMBER, COUNT, FLAG = types.float64, types.intp, types.boolean


def reads(dtype: str, dimensions: int) -> Any:
    """The type of a C-contiguous array argument."""
    return types.Array(getattr(types, dtype), dimensions, "C", readonly=True)


def writes(dtype: str, dimensions: int) -> Any:
    """The type of a C-contiguous array argument that the kernel changes."""
    return types.Array(getattr(types, dtype), dimensions, "C")


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile for these types of argument."""
    return njit([arguments], **OPTIONS | {"fastmath": OPTIONS["fastmath"] | {"reassoc"}})
