"""The mean, maximum or minimum over a box, in images and volumes."""

from typing import Any

import numpy as np
from numba import njit, typeof
from numpy.typing import NDArray

from thermal4d_ros.core.kernels import COUNT, OPTIONS, reads

MAXIMUM, MINIMUM, MEAN = range(3)


@njit(inline="always", **OPTIONS)
def _combine(kind: int, a: Any, b: Any, c: Any, out: Any) -> None:
    if kind == MAXIMUM:
        for i in range(len(out)):
            out[i] = np.maximum(np.maximum(a[i], b[i]), c[i])
    elif kind == MINIMUM:
        for i in range(len(out)):
            out[i] = np.minimum(np.minimum(a[i], b[i]), c[i])
    else:
        for i in range(len(out)):
            out[i] = (a[i] + b[i] + c[i]) * np.float32(1 / 3)


@njit(inline="always", **OPTIONS)
def _end(kind: int, own: Any, other: Any) -> Any:
    if kind == MEAN:
        return (own + own + other) * np.float32(1 / 3)
    return np.maximum(own, other) if kind == MAXIMUM else np.minimum(own, other)


@njit(
    [(reads(kind, 1), typeof((1, 1, 1)), COUNT, COUNT) for kind in ("float32", "uint8")], **OPTIONS
)
def sweep(flat: NDArray[Any], sizes: tuple[int, ...], kind: int, passes: int) -> NDArray[Any]:
    """Combine each entry with its neighbours, along each of the last dimensions in turn."""
    volume = sizes[0] * sizes[1] * sizes[2]
    result, spare = flat.copy(), np.empty(volume, flat.dtype)
    # One image at a time, which stays in the cache.
    for first in range(0, len(flat), volume):
        source, target, swapped = result[first : first + volume], spare, False
        for _ in range(passes):
            stride = volume
            for size in sizes:
                span, stride = stride, stride // size
                if size == 1:
                    continue
                # As one long row, which vectorises; the ends are then put right.
                inner = slice(stride, volume - stride)
                _combine(
                    kind, source[inner], source[: -2 * stride], source[2 * stride :], target[inner]
                )
                for start in range(0, volume, span):
                    for i in range(start, start + stride):
                        j = i + span - stride
                        target[i] = _end(kind, source[i], source[i + stride])
                        target[j] = _end(kind, source[j], source[j - stride])
                source, target, swapped = target, source, not swapped
        if swapped:
            for i in range(volume):
                target[i] = source[i]
    return result
