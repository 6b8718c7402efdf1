"""Shade cast by the model's occluders, which are noisy and so are believed with caution."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.hazard.sources import Occluders, Vector

LEAK = 0.1
"""Share of the flux that still reaches a shaded place, by reflection and through unseen gaps."""

_REACH = 32  # cubes from a source within which anything shades
_SIDE = 2 * _REACH + 1
_AZIMUTHS, _ELEVATIONS = 64, 32
_STEPS = np.arange(1, 2 * _REACH + 1) / 2  # along a ray, in cubes
_BITS = 21  # of each axis in a cube's key


class Shade:
    """Tells how much of a source's radiation gets to each point."""

    def __init__(self, occluders: Occluders) -> None:
        self._edge_m = occluders.edge_m
        self._cubes = _trusted(np.floor(occluders.centres_m / occluders.edge_m).astype(np.int64))

    def transmission(
        self,
        source_m: Vector,  # [3]
        radius_m: float,
        points_m: NDArray[np.float64],  # [N, 3]
    ) -> NDArray[np.float32] | None:
        """[N], 1 or `LEAK`; None if nothing shades. What touches either end casts no shade."""
        home = np.floor(source_m / self._edge_m).astype(np.int64)
        cubes = self._cubes - home
        # The fuel, its pan and the hot surface itself are no screen.
        clearance = radius_m / self._edge_m + 1.5
        cubes = cubes[(np.abs(cubes).max(1) <= _REACH) & ((cubes**2).sum(1) > clearance**2)]
        if not len(cubes):
            return None
        solid = np.zeros((_SIDE,) * 3, bool)
        solid[tuple((cubes + _REACH).T)] = True
        hit = solid.take(_rays())
        free = np.where(hit.any(2), _STEPS[hit.argmax(2)], np.inf).astype(np.float32)
        # A flame has width, so only what is also hidden from the neighbouring rays is in shade.
        wrapped = np.concatenate([free[:, -1:], free, free[:, :1]], axis=1)
        free = np.asarray(cv2.dilate(wrapped, np.ones((3, 3), np.uint8)), np.float32)[:, 1:-1]

        x, y, z = (points_m / self._edge_m - (home + 0.5)).astype(np.float32).T
        level = np.sqrt(x * x + y * y)
        column = ((np.arctan2(y, x) / np.pi + 1) * (_AZIMUTHS / 2)).astype(int) % _AZIMUTHS
        row = ((np.arctan2(z, level) / np.pi + 0.5) * _ELEVATIONS).astype(int)
        behind = np.hypot(level, z) > free[row.clip(0, _ELEVATIONS - 1), column] + 1.5
        return np.where(behind, np.float32(LEAK), np.float32(1))


def _trusted(cubes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The cubes inside an upright surface. Floors, rims and stray cubes are left out."""
    if not len(cubes):
        return cubes
    strides = np.array([1 << 2 * _BITS, 1 << _BITS, 1])
    keys = (cubes - cubes.min(0) + 1) @ strides
    known = np.sort(keys)

    def has(x: int, y: int, z: int) -> NDArray[np.bool_]:
        wanted = keys + strides @ (x, y, z)
        return known[np.searchsorted(known, wanted).clip(max=len(known) - 1)] == wanted

    beside = np.sum([has(x, y, 0) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y], axis=0)
    return cubes[has(0, 0, 1) & (beside >= 2)]


@cache
def _rays() -> NDArray[np.intp]:
    """[elevations, azimuths, steps] flat indices of the cubes along rays from the middle one."""
    azimuth = ((np.arange(_AZIMUTHS) + 0.5) / _AZIMUTHS * 2 - 1)[None] * np.pi
    elevation = ((np.arange(_ELEVATIONS) + 0.5) / _ELEVATIONS - 0.5)[:, None] * np.pi
    level = np.cos(elevation)
    axes = np.broadcast_arrays(level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation))
    x, y, z = (np.rint(axis[..., None] * _STEPS).astype(np.intp) + _REACH for axis in axes)
    return (x * _SIDE + y) * _SIDE + z
