"""Shade cast by the model's occluders, which are noisy and so are believed with caution."""

from functools import cache, cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.sources import Occluders, Vector

LEAK = 0.1
"""Share of the flux that still reaches a shaded place, by reflection and through unseen gaps."""

_REACH = 32  # cubes from a source within which anything shades
_AZIMUTHS, _ELEVATIONS = 64, 32
_BITS = 21  # of each axis in a cube's key
# The cube above, then those beside.
_NEIGHBOURS = np.array([(0, 0, 1), *((x, y, 0) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y)])


class Occlusion:
    """Tells how much of a source's radiation gets to each point."""

    def __init__(self, occluders: Occluders) -> None:
        self._occluders, self._edge_m = occluders, occluders.edge_m

    @cached_property
    def _cubes(self) -> NDArray[np.int64]:
        return _trusted(np.floor(self._occluders.centres_m / self._edge_m).astype(np.int64))

    def between(self, source_m: Vector, points_m: NDArray[np.float64]) -> "Occlusion":
        """Only what may stand between a source and [N, 3] points, which is mostly nothing."""
        centres_m, edge_m = self._occluders.centres_m, self._edge_m
        for axis in range(3):
            at_m, places_m = centres_m[:, axis], points_m[:, axis]
            # With the neighbours that decide whether a cube is trusted.
            low_m = min(places_m.min(), source_m[axis]) - 3 * edge_m
            high_m = max(places_m.max(), source_m[axis]) + 3 * edge_m
            centres_m = centres_m[(at_m > low_m) & (at_m < high_m)]
        return Occlusion(Occluders(centres_m, edge_m))

    def transmission(
        self,
        source_m: Vector,  # [3]
        radius_m: float,
        points_m: NDArray[np.float64],  # [N, 3]
    ) -> NDArray[np.float32] | None:
        """[N], 1 or `LEAK`; None if nothing shades. What touches either end casts no shade."""
        if not len(self._cubes):
            return None
        home = np.floor(source_m / self._edge_m).astype(np.int64)
        cubes = self._cubes - home
        x, y, z = (points_m / self._edge_m - (home + 0.5)).astype(np.float32).T
        level = np.sqrt(x * x + y * y)
        distance = np.sqrt(level * level + z * z)
        reach = min(_REACH, int(distance.max()) // 4 * 4 + 4)
        # The fuel, its pan and the hot surface itself are no screen.
        clearance, squared = radius_m / self._edge_m + 1.5, (cubes**2).sum(1)
        cubes = cubes[(squared > clearance**2) & (squared <= min(reach, distance.max()) ** 2)]
        if not len(cubes):
            return None
        solid = np.zeros((2 * reach + 1,) * 3, bool)
        solid[tuple((cubes + reach).T)] = True
        hit = solid.take(_rays(reach))
        first = (hit.argmax(2) + 1) / 2
        free = np.where((first > 0.5) | hit[..., 0], first, np.inf).astype(np.float32)
        # A flame has width, so only what is also hidden from the neighbouring rays is in shade.
        wrapped = np.concatenate([free[:, -1:], free, free[:, :1]], axis=1)
        free = np.asarray(cv2.dilate(wrapped, np.ones((3, 3), np.uint8)), np.float32)[:, 1:-1]

        column = ((np.arctan2(y, x) / np.pi + 1) * (_AZIMUTHS / 2)).astype(int) % _AZIMUTHS
        row = ((np.arctan2(z, level) / np.pi + 0.5) * _ELEVATIONS).astype(int)
        behind = distance > free[row.clip(0, _ELEVATIONS - 1), column] + 1.5
        return np.where(behind, np.float32(LEAK), np.float32(1))


def _trusted(cubes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The cubes inside an upright surface. Floors, rims and stray cubes are left out."""
    if not len(cubes):
        return cubes
    strides = np.array([1 << 2 * _BITS, 1 << _BITS, 1])
    keys = (cubes - cubes.min(0) + 1) @ strides
    known = np.sort(keys)

    wanted = keys + (_NEIGHBOURS @ strides)[:, None]
    has = known[np.searchsorted(known, wanted).clip(max=len(known) - 1)] == wanted
    return cubes[has[0] & (has[1:].sum(0) >= 2)]


@cache
def _rays(reach: int) -> NDArray[np.intp]:
    """[elevations, azimuths, steps] flat indices of the cubes along rays from the middle one."""
    azimuth = ((np.arange(_AZIMUTHS) + 0.5) / _AZIMUTHS * 2 - 1)[None] * np.pi
    elevation = ((np.arange(_ELEVATIONS) + 0.5) / _ELEVATIONS - 0.5)[:, None] * np.pi
    level = np.cos(elevation)
    axes = np.broadcast_arrays(level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation))
    steps, side = np.arange(1, 2 * reach + 1) / 2, 2 * reach + 1
    x, y, z = (np.rint(axis[..., None] * steps).astype(np.intp) + reach for axis in axes)
    return (x * side + y) * side + z
