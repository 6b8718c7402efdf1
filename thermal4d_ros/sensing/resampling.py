"""Resampling in single passes that do not hold the GIL. They are serial, so any thread may call.

OpenCV needs several passes for each result, and test_lens.py holds these kernels to them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numpy.typing import NDArray

from thermal4d_ros.sensing.lens_maps import PHASES

# An intrinsic is called without its first argument, which type checkers cannot follow.
intrinsic: Callable[..., Any] = extending.intrinsic

_kernel = njit(cache=True, nogil=True, error_model="numpy")
_FOUR = ir.VectorType(ir.FloatType(), 4)


def _cubic_weights() -> NDArray[np.float32]:
    """[PHASES * 4] of Keys's kernel with a = -0.75, as in OpenCV."""
    d = abs(np.arange(PHASES)[:, None] / PHASES - np.arange(-1, 3))
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3)
    return weights.astype(np.float32).ravel()


_WEIGHTS = _cubic_weights()


@intrinsic
def _weigh(_: Any, *kinds: Any) -> Any:
    """(pixels, start, stride, weights, x, y): the weighted sum of 4x4 pixels, a row to a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pixels, start, stride, weights, x, y = (
            builder.extract_value(values[0], index) for index in range(6)
        )

        def load(array: Any, offset: Any) -> Any:
            data = context.make_array(signature.args[0][0])(context, builder, array).data
            address = builder.gep(data, [offset])
            return builder.load(builder.bitcast(address, _FOUR.as_pointer()), align=4)

        def pick(vector: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), 4)(lanes))

        down, total = load(weights, y), _FOUR([-0.0] * 4)
        for row in range(4):
            term = builder.fmul(load(pixels, start), pick(down, [row] * 4), flags=("contract",))
            total = builder.fadd(total, term, flags=("contract",))
            start = builder.add(start, stride)
        total = builder.fmul(total, load(weights, x))
        for lanes in ([2, 3, 0, 1], [1, 0, 3, 2]):
            total = builder.fadd(total, pick(total, lanes))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(types.StarArgTuple(kinds)), generate


def resample(
    padded: NDArray[np.float32], starts: NDArray[np.int32], phases: NDArray[np.uint8]
) -> NDArray[np.float32]:
    """[H, W] values of an image with a border of 2, at the places of a `LensMap`."""
    result = np.empty(starts.shape, np.float32)
    flat = padded.ravel(), starts.ravel(), phases.ravel(), result.ravel()
    _resample(*flat, padded.shape[1], _WEIGHTS)
    return result


@_kernel
def _resample(
    pixels: Any, starts: Any, phases: Any, result: Any, stride: int, weights: Any
) -> None:
    unsigned = np.uint64  # spares Numba's test for a negative index
    for index in range(len(starts)):
        start = np.int64(starts[index])
        if start < 0:
            result[index] = np.nan
            continue
        x, y = np.int64(phases[unsigned(2 * index)]), np.int64(phases[unsigned(2 * index + 1)])
        value = _weigh(pixels, start, stride, weights, 4 * x, 4 * y)
        upper, lower = start + stride + 1, start + 2 * stride + 1
        if np.isnan(value):  # a dead pixel must not take the 15 around it with it
            nearest = (lower if 2 * y >= PHASES else upper) + (2 * x >= PHASES)
            result[index] = pixels[unsigned(nearest)]
            continue
        # Cubic interpolation keeps fine texture, but would ring by tens of kelvin beside a flame.
        # Holding it between the four nearest pixels removes that.
        a, b = pixels[unsigned(upper)], pixels[unsigned(upper + 1)]
        c, d = pixels[unsigned(lower)], pixels[unsigned(lower + 1)]
        result[index] = min(max(value, min(min(a, b), min(c, d))), max(max(a, b), max(c, d)))


@_kernel
def area_mean(values: Any, result: Any, least_known: float) -> None:
    """Fill a smaller [h, w] result with the means of the [H, W] values that are not NaN.

    A pixel of which less than a share `least_known` is covered by those becomes NaN.
    """
    (height, width), (rows, columns) = values.shape, result.shape
    down, across = height / rows, width / columns
    sums, areas = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(rows):
        sums[:], areas[:] = 0, 0
        top, bottom = row * down, (row + 1) * down
        for y in range(int(top), min(math.ceil(bottom), height)):
            share, line = np.float32(min(bottom, y + 1) - max(top, y)), values[y]
            for x in range(width):
                known = not np.isnan(line[x])
                sums[x] += share * line[x] if known else np.float32(0)
                areas[x] += share if known else np.float32(0)
        for column in range(columns):
            left, right = column * across, (column + 1) * across
            first, last = int(left), min(int(right), width - 1)
            cut_first, cut_last = left - first, last + 1 - right
            total = -cut_first * sums[first] - cut_last * sums[last]
            area = -cut_first * areas[first] - cut_last * areas[last]
            for x in range(first, last + 1):
                total, area = total + sums[np.uint64(x)], area + areas[np.uint64(x)]
            result[row, column] = total / area if area >= least_known * down * across else np.nan


@_kernel
def restore_levels(image_k: Any, targets: Any, hot_k: Any, levels_k: Any) -> None:
    """Raise pixels of an [H, W] image to the highest of some rising levels that they have lost.

    Each of [N] temperatures belongs at a flat index, or at -1 nowhere. Its level is not lost while
    that pixel or a neighbour reaches it.
    """
    height, width = image_k.shape
    for index in range(len(targets)):
        level_k = np.float32(0)
        for candidate_k in levels_k:
            level_k = candidate_k if hot_k[index] >= candidate_k else level_k
        row, column = divmod(targets[index], width)
        lost = row >= 0 and not image_k[row, column] >= level_k
        for y in range(max(row - 1, 0), min(row + 2, height) if lost else 0):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                lost &= not image_k[y, x] >= level_k
        if lost:  # one step up, so that a level that was rounded to float32 is still reached
            image_k[row, column] = np.nextafter(level_k, np.float32(np.inf))
