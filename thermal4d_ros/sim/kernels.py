"""The ray tracer's inner loops.

They are single-threaded, because live they share the cores with the trainer. Radiance comes from
tables, so that the same rays give a camera's band or the whole spectrum.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[np.float32]
Indices = NDArray[np.int32]

NOISE_SIDE = 64
TABLE_STEP_K = 0.25
PLAIN, SHELL, VENTED, RIBBED, CLOTHED = range(5)
# Columns of the table of solids, after the low and the high corner.
ROUND, KELVIN, MOTTLE_K, FINISH, FACING_X, FACING_Y = range(6, 12)

_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(inline="always", fastmath=True, error_model="numpy")


@_inlined
def _trilinear(grid: Array, x: float, y: float, z: float, wrap: int) -> float:
    """`wrap` masks the indices: one less than the side of a periodic grid, else all ones."""
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    u, v, w = x - i, y - j, z - k
    i0, i1, j0, j1 = i & wrap, (i + 1) & wrap, j & wrap, (j + 1) & wrap
    k0, k1 = k & wrap, (k + 1) & wrap
    a = grid[i0, j0, k0] * (1 - w) + grid[i0, j0, k1] * w
    b = grid[i0, j1, k0] * (1 - w) + grid[i0, j1, k1] * w
    c = grid[i1, j0, k0] * (1 - w) + grid[i1, j0, k1] * w
    d = grid[i1, j1, k0] * (1 - w) + grid[i1, j1, k1] * w
    return (a * (1 - v) + b * v) * (1 - u) + (c * (1 - v) + d * v) * u


@_compiled
def fill_flame(slices: Array, across_m: Array, noise: Array, fuel: Array) -> None:
    """Fill `fuel` [along, across, across], 0 to 1, from the state of each slice of the plume."""
    for i in range(fuel.shape[0]):
        centre_u, centre_v, radius, cos, sin, label, richness, roughness = slices[i]
        for j in range(1, fuel.shape[1] - 1):
            du = (across_m[j] - centre_u) / radius
            for k in range(1, fuel.shape[2] - 1):
                dv = (across_m[k] - centre_v) / radius
                core = richness - 0.8 * (du * du + dv * dv)
                if core > -2.5 * roughness:
                    p, q = 8.5 * (cos * du + sin * dv), 8.5 * (cos * dv - sin * du)
                    eddy = _trilinear(noise, p, q, label, NOISE_SIDE - 1)
                    fuel[i, j, k] = min(max(core + roughness * eddy, 0.0), 1.0)


@_compiled
def intersect(origin: Array, rays: Array, solids: Array, windows: Indices) -> tuple[Array, Indices]:
    """Distance in ray lengths to the first solid, and its index, for `rays` [3, H, W].

    Solid 0 is the room, seen from inside. Each other one is tried only on the rows and columns
    in `windows` [K, 4] that it can cover.
    """
    height, width = rays.shape[1:]
    inverse = np.float32(1) / (rays + np.float32(1e-12))
    distance = np.full((height, width), 1e9, np.float32)
    hit = np.zeros((height, width), np.int32)
    for n in range(solids.shape[0]):
        x0, y0, z0 = solids[n, 0] - origin[0], solids[n, 1] - origin[1], solids[n, 2] - origin[2]
        x1, y1, z1 = solids[n, 3] - origin[0], solids[n, 4] - origin[1], solids[n, 5] - origin[2]
        mid_x, mid_y, radius = (x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) / 2
        is_round = solids[n, ROUND] > 0
        for row in range(windows[n, 0], windows[n, 1]):
            for column in range(windows[n, 2], windows[n, 3]):
                ix, iy, iz = (
                    inverse[0, row, column],
                    inverse[1, row, column],
                    inverse[2, row, column],
                )
                near = max(min(x0 * ix, x1 * ix), min(y0 * iy, y1 * iy), min(z0 * iz, z1 * iz))
                far = min(max(x0 * ix, x1 * ix), max(y0 * iy, y1 * iy), max(z0 * iz, z1 * iz))
                if n == 0:
                    distance[row, column] = far
                    continue
                if is_round and near < far:
                    dx, dy = rays[0, row, column], rays[1, row, column]
                    a, b = dx * dx + dy * dy + 1e-12, dx * mid_x + dy * mid_y
                    reach = b * b - a * (mid_x * mid_x + mid_y * mid_y - radius * radius)
                    if reach < 0:
                        continue
                    near = max(near, np.float32((b - math.sqrt(reach)) / a))
                    far = min(far, np.float32((b + math.sqrt(reach)) / a))
                if 0 < near < min(far, distance[row, column]):
                    distance[row, column] = near
                    hit[row, column] = n
    return distance, hit


@_inlined
def _line(position: float, period: float, width: float) -> float:
    """Soft lines, 1 at each multiple of `period`."""
    offset = abs(position / period - math.floor(position / period + 0.5)) * period / width
    return max(1.0 - offset, 0.0)


@_inlined
def _is_shaded(x: float, y: float, z: float, glow: Array, walls: Array) -> bool:
    """Whether one of the boxes `walls` [K, 6] lies between a point and the fire."""
    shaded = False
    for n in range(walls.shape[0]):
        near, far = 1e-3, 1.0
        for axis in range(3):
            start = x if axis == 0 else y if axis == 1 else z
            inverse = 1.0 / (glow[axis] - start + 1e-12)
            a, b = (walls[n, axis] - start) * inverse, (walls[n, axis + 3] - start) * inverse
            near, far = max(near, min(a, b)), min(far, max(a, b))
        shaded |= near < far
    return shaded


@_inlined
def _surface_k(
    x: float, y: float, z: float, n: int, solids: Array, noise: Array, glow: Array, walls: Array
) -> float:
    finish = solids[n, FINISH]
    u, v, w = 9.0 * x, 9.0 * y, 9.0 * z
    if finish == CLOTHED:  # finer, and in the solid's own frame, so that it goes where that goes
        dx, dy = x - (solids[n, 0] + solids[n, 3]) / 2, y - (solids[n, 1] + solids[n, 4]) / 2
        cos, sin = solids[n, FACING_X], solids[n, FACING_Y]
        u, v, w = 30.0 * (cos * dx + sin * dy), 30.0 * (cos * dy - sin * dx), 30.0 * z
    mottle = _trilinear(noise, u + 17 * n, v, w, NOISE_SIDE - 1)
    kelvin = solids[n, KELVIN] + solids[n, MOTTLE_K] * mottle
    if finish == SHELL:
        kelvin += 1.1 * z - 1.0  # warm air gathers under the ceiling
        if z < 0.01:
            kelvin -= 1.6 * max(_line(x, 1.0, 0.06), _line(y, 1.0, 0.06))
        else:
            kelvin -= 1.5 * max(_line(x + y, 0.8, 0.09), _line(z, 1.2, 0.07))
    elif finish == VENTED:
        share = (z - solids[n, 2]) / (solids[n, 5] - solids[n, 2])
        kelvin += 16.0 * (share - 0.5) - 9.0 * _line(x + y, 0.5, 0.05)
        if 0.62 < share < 0.9:
            kelvin += 12.0 * _line(z, 0.14, 0.06)
    elif finish == RIBBED:
        kelvin += 2.5 * _line(z, 0.3, 0.05)
    if _is_shaded(x, y, z, glow, walls):
        return kelvin
    gap = (x - glow[0]) ** 2 + (y - glow[1]) ** 2 + (z - glow[2]) ** 2
    return kelvin + glow[3] / (gap + 0.3) ** 2


@_inlined
def _look_up(table: Array, kelvin: float) -> float:
    index = int(kelvin / TABLE_STEP_K)
    share = kelvin / TABLE_STEP_K - index
    return table[index] * (1 - share) + table[index + 1] * share


@_compiled
def shade(
    origin: Array,
    rays: Array,
    distance: Array,
    hit: Indices,
    samples: int,
    solids: Array,
    noise: Array,
    glow: Array,
    walls: Array,
    table: Array,
) -> Array:
    """Radiance of the solids, averaged over `samples` x `samples` rays a pixel.

    A pixel that holds one solid is shaded once, so only the edges pay for being smooth.
    """
    radiance = np.empty((hit.shape[0] // samples, hit.shape[1] // samples), np.float32)
    share = 1.0 / (samples * samples)
    for row in range(radiance.shape[0]):
        for column in range(radiance.shape[1]):
            first, edge = hit[row * samples, column * samples], False
            x, y, z = float(origin[0]), float(origin[1]), float(origin[2])
            for r in range(row * samples, (row + 1) * samples):
                for c in range(column * samples, (column + 1) * samples):
                    edge |= hit[r, c] != first
                    x += share * distance[r, c] * rays[0, r, c]
                    y += share * distance[r, c] * rays[1, r, c]
                    z += share * distance[r, c] * rays[2, r, c]
            if not edge:
                kelvin = _surface_k(x, y, z, first, solids, noise, glow, walls)
                radiance[row, column] = _look_up(table, kelvin)
                continue
            total = 0.0
            for r in range(row * samples, (row + 1) * samples):
                for c in range(column * samples, (column + 1) * samples):
                    x = origin[0] + distance[r, c] * rays[0, r, c]
                    y = origin[1] + distance[r, c] * rays[1, r, c]
                    z = origin[2] + distance[r, c] * rays[2, r, c]
                    kelvin = _surface_k(x, y, z, hit[r, c], solids, noise, glow, walls)
                    total += _look_up(table, kelvin)
            radiance[row, column] = total * share
    return radiance


@_compiled
def march(
    origin: Array,
    rays: Array,
    distance: Array,
    fuel: Array,
    lean: Array,
    opacity: Array,
    emission: Array,
    radiance: Array,
) -> None:
    """Put the flame in front of `radiance` [N] by emission and absorption.

    `origin` and `rays` [3, N] are in cells of `fuel`, which are sheared by `lean` [2]. `opacity` of
    one cell's length and `emission` are tables over fuel from 0 to 1.
    """
    levels = opacity.shape[0] - 1
    for n in range(rays.shape[1]):
        near, far = 0.0, float(distance[n])
        for axis in range(3):
            inverse = 1.0 / (rays[axis, n] + 1e-12)
            a, b = -origin[axis] * inverse, (fuel.shape[axis] - 1.01 - origin[axis]) * inverse
            near, far = max(near, min(a, b)), min(far, max(a, b))
        if near >= far:
            continue
        dx, dy, dz = rays[0, n], rays[1, n], rays[2, n]
        du, dv = dy + lean[0] * dx, dz + lean[1] * dx
        step = 1.0 / math.sqrt(dx * dx + du * du + dv * dv)
        emitted, transmitted = 0.0, 1.0
        for i in range(int((far - near) / step + 0.5)):
            t = near + (i + 0.5) * step
            x = max(origin[0] + t * dx, 0.0)
            y = max(origin[1] + t * dy, 0.0)
            z = max(origin[2] + t * dz, 0.0)
            if fuel[int(x + 0.5), int(y + 0.5), int(z + 0.5)] > 0:
                level = int(_trilinear(fuel, x, y, z, -1) * levels + 0.5)
                emitted += transmitted * opacity[level] * emission[level]
                transmitted *= 1 - opacity[level]
        radiance[n] = emitted + transmitted * radiance[n]
