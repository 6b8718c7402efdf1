"""Shade cast by occluders, which are noisy and so are believed with caution."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.kernels import NUMBER, kernel, reads, writes
from thermal4d_ros.core.sources import RIM, Emitter, Occluders

LEAK = 0.1
"""Share of the flux that still reaches a shaded place, by reflection and through unseen gaps."""

_REACH = np.array([96, 96, 32])  # cubes from a source within which anything shades
_BITS = 21  # of each axis in a cube's key
# The cube above, then those beside.
_NEIGHBOURS = np.array([(0, 0, 1), *((x, y, 0) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y)])
_STEP = 0.5  # cubes along a ray: a wall that runs diagonally is 0.7 thick at its thinnest
_TOUCHING = 1.5  # cubes from either end of a ray: the fuel, its pan or a lit wall is no screen
_MOST_RANGES = 12  # stretches of a range interval, each at least two cubes long


class Occlusion:
    """Tells how much of a source's radiation gets to each point."""

    def __init__(self, occluders: Occluders) -> None:
        self._occluders, self._edge_m = occluders, occluders.edge_m

    @cached_property
    def _cubes(self) -> NDArray[np.int64]:
        return _trusted(np.floor(self._occluders.centres_m / self._edge_m).astype(np.int64))

    def transmission(
        self, emitter: Emitter, points_m: NDArray[np.float64], margin_m: float
    ) -> NDArray[np.float32] | None:
        """[N] from `LEAK` to 1 at [N, 3] points; None if nothing shades.

        An emitter of uncertain range is shaded at each range. This is then the worst flux that is
        left, over the worst without shade.
        """
        # A smoke layer is overhead on both sides of a wall.
        if emitter.normal[2] == -1 or not len(cubes := self._cubes):
            return None
        points, ends = points_m / self._edge_m, np.array(emitter.ends_m) / self._edge_m
        size, home = emitter.extent_m / self._edge_m, emitter.position_m / self._edge_m
        half = emitter.scales[1] * size / 2
        axes = np.ascontiguousarray(points.T)  # NumPy is ten times slower down three columns
        low = np.maximum(np.minimum(axes.min(1), ends.min(0) - half), home - _REACH)
        high = np.minimum(np.maximum(axes.max(1), ends.max(0) + half), home + _REACH)
        if not len(cubes := cubes[((cubes > low - 1) & (cubes < high)).all(1)]):
            return None
        corner = cubes.min(0)
        solid = np.zeros(np.ptp(cubes, axis=0) + 1, bool)
        solid[tuple((cubes - corner).T)] = True
        eye = home if emitter.seen_from_m is None else emitter.seen_from_m / self._edge_m
        stretches = min(_MOST_RANGES, 1 + int(math.dist(*ends) / 2))
        scales = np.geomspace(*emitter.scales, stretches + 1)
        shares = np.empty(len(points), np.float32)
        source, margin = np.array([home - eye, size]), margin_m / self._edge_m
        _transmit(solid, eye - corner, source, scales, points - eye, margin, shares)
        return shares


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


@kernel(reads("boolean", 3), reads("float64", 2), reads("float64", 1))
def _is_blocked(
    solid: NDArray[np.bool_], ray: NDArray[np.float64], size: NDArray[np.float64]
) -> bool:
    """Whether a [3, 3] ray meets a cube: its start, its end, and the centre of its emitter."""
    length = 1e-9
    for k in range(3):
        length += (ray[1, k] - ray[0, k]) ** 2
    length = math.sqrt(length)
    first, last, left = 0.0, 1 - _TOUCHING / length, 1.0
    for k in range(3):
        span = ray[1, k] - ray[0, k] + 1e-9
        enters, leaves = -ray[0, k] / span, (solid.shape[k] - ray[0, k]) / span
        first, last = max(first, min(enters, leaves)), min(last, max(enters, leaves))
        side = ray[2, k] + math.copysign(size[k] / 2 + _TOUCHING, span)
        left = min(left, (side - ray[0, k]) / span)
    share = max(first, left) + 1e-6
    while share < last - 1e-6:
        x = int(ray[0, 0] + share * (ray[1, 0] - ray[0, 0]))
        y = int(ray[0, 1] + share * (ray[1, 1] - ray[0, 1]))
        z = int(ray[0, 2] + share * (ray[1, 2] - ray[0, 2]))
        if solid[
            min(x, solid.shape[0] - 1), min(y, solid.shape[1] - 1), min(z, solid.shape[2] - 1)
        ]:
            return True
        share += _STEP / length
    return False


@kernel(
    reads("boolean", 3),
    reads("float64", 1),
    reads("float64", 2),
    reads("float64", 1),
    reads("float64", 2),
    NUMBER,
    writes("float32", 1),
)
def _transmit(
    solid: NDArray[np.bool_],  # [X, Y, Z]; all lengths are in cubes
    eye: NDArray[np.float64],  # [3] from the corner of those
    source: NDArray[np.float64],  # [2, 3] its centre from the eye, and its size
    scales: NDArray[np.float64],  # [K + 1] the ends of the stretches of its range
    points: NDArray[np.float64],  # [N, 3] from the eye
    margin: float,
    shares: NDArray[np.float32],  # [N]
) -> None:
    """A flame has width, so three rays go from across its top to each point."""
    ray, size = np.empty((3, 3)), np.empty(3)
    (a, b, c), last = source[0], len(scales) - 1
    radius = max(source[1].min() / 2, 1e-3)
    for n in range(len(points)):
        x, y, z = points[n]
        worst_scale = (x * x + y * y + z * z) / max(x * a + y * b + z * c, 1e-9)
        bare = shaded = 0.0
        # The worst scale comes first, since mostly it is not shaded. Then each end of a stretch
        # stands for the worst flux of the stretches on both sides of it.
        for end in range(-1, last + 1 if scales[last] > scales[0] else 0):
            near, far = scales[max(end - 1, 0)], scales[min(end + 1, last) if end >= 0 else last]
            scale = min(max(worst_scale, near), far)
            dx, dy, dz = x - scale * a, y - scale * b, z - scale * c
            distance = math.sqrt(dx * dx + dy * dy + dz * dz)
            flux = (scale / max(distance - margin, scale * radius)) ** 2
            bare = max(bare, flux)
            if flux <= shaded:
                continue
            scale = scales[end] if end >= 0 else scale
            dx, dy = x - scale * a, y - scale * b
            for k in range(3):
                size[k] = scale * source[1, k]
                ray[1, k], ray[2, k] = eye[k] + points[n, k], eye[k] + scale * source[0, k]
            level = math.sqrt(dx * dx + dy * dy) + 1e-9
            aside_x, aside_y, clear = -dy / level, dx / level, 0
            half = RIM * (abs(aside_x) * size[0] + abs(aside_y) * size[1])
            ray[0, 2] = ray[2, 2] + RIM * size[2]
            for side in (-1, 0, 1):
                ray[0, 0] = ray[2, 0] + side * half * aside_x
                ray[0, 1] = ray[2, 1] + side * half * aside_y
                # The margin moves the edges of the shade too.
                for shift in (0.0, -margin, margin):
                    ray[1, 0] = eye[0] + x + shift * aside_x
                    ray[1, 1] = eye[1] + y + shift * aside_y
                    if not _is_blocked(solid, ray, size):
                        clear += 1
                        break
            shaded = max(shaded, flux * (LEAK + (1 - LEAK) * clear / 3))
        shares[n] = shaded / bare
