"""Whether values can be kelvin. A scale that is too small would make a fire look cold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.errors import InputError

COLDEST_PIXEL_K = 100.0
"""Colder than any sky: the pixel is dead."""
_COLDEST_SCENE_K, _HOTTEST_SCENE_K = 235.0, 900.0
_SAMPLES_ACROSS = 24
_GAIN_RATIOS = (2.0, 10.0)


class GainSwitchError(InputError):
    """The camera's counts have another scale than they had."""


def sample(values: NDArray[Any]) -> NDArray[Any]:
    """[N] of [H, W] values, on an even grid."""
    down, across = (max(1, side // _SAMPLES_ACROSS) for side in values.shape)
    return values[down // 2 :: down, across // 2 :: across].ravel()


def looks_swapped(counts: NDArray[Any]) -> bool:
    """Whether [H, W] 16-bit values are far smoother with their bytes exchanged."""
    given, swapped = (abs(np.diff(v.astype(np.int32))).sum() for v in (counts, counts.byteswap()))
    # Counts with an empty low byte are 8-bit ones, scaled up.
    return bool(given > 8 * (swapped + counts.size) and (counts & 255).any())


def implausible(samples_k: NDArray[np.float32], ambient_k: float | None) -> str | None:
    """Why [N] values are not those of a scene, if they are not."""
    low_k, median_k, high_k = np.quantile(samples_k, (0.05, 0.5, 0.9))
    if median_k < 150 or high_k < min(_COLDEST_SCENE_K, (ambient_k or np.inf) - 30):
        return f"reads a median of {median_k:.0f} K"
    if low_k > _HOTTEST_SCENE_K:
        return f"reads over {low_k:.0f} K nearly everywhere"
    if low_k < COLDEST_PIXEL_K and len(np.unique(samples_k[samples_k <= low_k])) > 2:
        return f"reads from {low_k:.0f} to {high_k:.0f} K, as if its gain followed the scene,"
    return None


class GainWatch:
    """Notices when the whole picture jumps by one factor, and when it jumps back.

    Fire can also fill a picture at once, or leave it. So a jump down counts only if it ends colder
    than a scene is, and a jump up only if it is by the ratio of two known scales.
    """

    def __init__(self, least_ratio: float) -> None:
        self._least_ratio = least_ratio
        self._previous_k: NDArray[np.float32] = np.empty(0, np.float32)
        self._factor = 1.0

    def __call__(self, samples_k: NDArray[np.float32]) -> float:
        """By how much [N] values, NaN where unknown, are off: 1 if they are not."""
        known = ~np.isnan(samples_k)
        if 4 * np.count_nonzero(known) < known.size:
            return self._factor
        previous_k, self._previous_k = self._previous_k, samples_k
        if previous_k.shape != samples_k.shape:
            return self._factor
        ratios = np.sort(samples_k / previous_k)
        if not (count := np.count_nonzero(~np.isnan(ratios))):
            return self._factor
        low, ratio, high = ratios[[count // 4, count // 2, 3 * count // 4]].tolist()
        if 1 / self._least_ratio < ratio < self._least_ratio:
            return self._factor
        if self._factor != 1:
            if 1 / self._least_ratio < ratio * self._factor < self._least_ratio:
                self._factor = 1.0
        elif ratio < 1:
            if np.median(samples_k[known]) < _COLDEST_SCENE_K + 20:
                self._factor = ratio
        elif high < 1.1 * low and any(abs(ratio / usual - 1) < 0.04 for usual in _GAIN_RATIOS):
            # A flat picture is a flame at the camera's ceiling, which may be at any ratio.
            is_flat = 2 * np.count_nonzero(samples_k == np.nanmax(samples_k)) > count
            self._factor = 1.0 if is_flat else ratio
        return self._factor
