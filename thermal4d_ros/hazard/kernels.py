"""How this folder's Numba kernels are declared.

Each is serial, so any thread may call it, and has one signature, so it is compiled or loaded on
import. A fire then never waits for the compiler, whose one lock the trainer can hold for a minute.
"""

from collections.abc import Callable
from typing import Any

from numba import njit, types

NUMBER, COUNT, FLAG = types.float64, types.intp, types.boolean


def reads(dtype: str, dimensions: int) -> Any:
    """The type of a C-contiguous array argument."""
    return types.Array(getattr(types, dtype), dimensions, "C", readonly=True)


def writes(dtype: str, dimensions: int) -> Any:
    """The type of a C-contiguous array argument that the kernel changes."""
    return types.Array(getattr(types, dtype), dimensions, "C")


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile for these types of argument. NaN and infinity keep their meaning."""
    fast = {"contract", "arcp", "nsz", "reassoc"}
    return njit([arguments], cache=True, nogil=True, error_model="numpy", fastmath=fast)
