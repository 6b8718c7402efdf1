"""Numba kernels that turn 3D Gaussians into splats, and carry gradients back.

A splat is one row of float32: its centre (pixel centres at +0.5), its conic (the inverse
covariance: xx, xy, yy), its opacity, its colours and last its depth.
"""

import math
from typing import Any

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from thermal4d_ros.render.conventions import (
    BLUR_PX2,
    JACOBIAN_MARGIN,
    MAX_SIGMAS,
    MIN_ALPHA,
    NEAR_M,
)

Floats = NDArray[np.float32]
Triple = tuple[Any, Any, Any]
Lens = tuple[float, float, float, float, float, float]  # fx, fy, cx, cy, width, height

GEOMETRY_COLUMNS = 6
OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "arcp", "nsz", "reassoc"},
}
# A fixed number, so that the pose gradient is summed in one order whatever the thread count.
_CHUNKS = 32


@njit(inline="always", **OPTIONS)
def _rotate(pose: Floats, v: Triple) -> Triple:
    return (
        pose[0, 0] * v[0] + pose[0, 1] * v[1] + pose[0, 2] * v[2],
        pose[1, 0] * v[0] + pose[1, 1] * v[1] + pose[1, 2] * v[2],
        pose[2, 0] * v[0] + pose[2, 1] * v[1] + pose[2, 2] * v[2],
    )


@njit(inline="always", **OPTIONS)
def _rotate_back(pose: Floats, v: Triple) -> Triple:
    return (
        pose[0, 0] * v[0] + pose[1, 0] * v[1] + pose[2, 0] * v[2],
        pose[0, 1] * v[0] + pose[1, 1] * v[1] + pose[2, 1] * v[2],
        pose[0, 2] * v[0] + pose[1, 2] * v[1] + pose[2, 2] * v[2],
    )


@njit(inline="always", **OPTIONS)
def _unit(quats: Floats, i: int) -> tuple[Any, Any, Any, Any, Any]:
    w, x, y, z = quats[i, 0], quats[i, 1], quats[i, 2], quats[i, 3]
    inverse = 1.0 / math.sqrt(w * w + x * x + y * y + z * z)
    return w * inverse, x * inverse, y * inverse, z * inverse, inverse


@njit(inline="always", **OPTIONS)
def _axes(w: float, x: float, y: float, z: float) -> tuple[Triple, Triple, Triple]:
    """The columns of a unit quaternion's rotation."""
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )


@njit(inline="always", **OPTIONS)
def _bounded(slope: float, focal: float, centre: float, size: float) -> float:
    margin = JACOBIAN_MARGIN * 0.5 * size
    return min(max(slope, -(centre + margin) / focal), (size - centre + margin) / focal)


@njit(parallel=True, **OPTIONS)
def project(
    means: Floats,  # [N, 3]
    quats: Floats,  # [N, 4]
    scales: Floats,  # [N, 3]
    opacities: Floats,  # [N]
    colors: Floats,  # [N, C]
    pose: Floats,  # [4, 4] camera_from_world
    lens: Lens,
    splats: Floats,  # out [N, 7 + C], written only where visible
    radii: NDArray[np.int32],  # out [N, 2], zeroed; stays 0 where not visible
) -> None:
    """Project every Gaussian."""
    fx, fy, cx, cy, width, height = lens
    count, channels = colors.shape
    for i in prange(count):
        x, y, z = _rotate(pose, (means[i, 0], means[i, 1], means[i, 2]))
        x, y, z = x + pose[0, 3], y + pose[1, 3], z + pose[2, 3]
        if not (z >= NEAR_M and opacities[i] >= MIN_ALPHA):
            continue
        inverse_z = 1.0 / z
        u, v = fx * x * inverse_z + cx, fy * y * inverse_z + cy
        slope_x = _bounded(x * inverse_z, fx, cx, width)
        slope_y = _bounded(y * inverse_z, fy, cy, height)
        qw, qx, qy, qz, _ = _unit(quats, i)
        axes = _axes(qw, qx, qy, qz)
        xx, xy, yy = BLUR_PX2, 0.0, BLUR_PX2
        for k in range(3):
            axis = _rotate(pose, axes[k])
            a = scales[i, k] * fx * inverse_z * (axis[0] - slope_x * axis[2])
            b = scales[i, k] * fy * inverse_z * (axis[1] - slope_y * axis[2])
            xx, xy, yy = xx + a * a, xy + a * b, yy + b * b
        determinant = xx * yy - xy * xy
        sigmas = min(MAX_SIGMAS, math.sqrt(2 * math.log(np.float32(opacities[i] / MIN_ALPHA))))
        radius_x, radius_y = np.ceil(sigmas * math.sqrt(xx)), np.ceil(sigmas * math.sqrt(yy))
        inside = -radius_x < u < width + radius_x and -radius_y < v < height + radius_y
        if not (inside and determinant > 0 and 0 < radius_x < 1e9 and 0 < radius_y < 1e9):
            continue
        radii[i, 0], radii[i, 1] = radius_x, radius_y
        splats[i, 0], splats[i, 1] = u, v
        splats[i, 2] = yy / determinant
        splats[i, 3] = -xy / determinant
        splats[i, 4] = xx / determinant
        splats[i, 5] = opacities[i]
        for channel in range(channels):
            splats[i, GEOMETRY_COLUMNS + channel] = colors[i, channel]
        splats[i, GEOMETRY_COLUMNS + channels] = z


@njit(parallel=True, **OPTIONS)
def project_backward(
    means: Floats,
    quats: Floats,
    scales: Floats,
    pose: Floats,
    lens: Lens,
    splats: Floats,
    visible: NDArray[np.int64],  # [V] rows that were drawn
    d_splats: Floats,  # [N, 7 + C]
    d_means: Floats,  # out, zeroed
    d_quats: Floats,  # out, zeroed
    d_scales: Floats,  # out, zeroed
) -> NDArray[np.float64]:
    """Fill the gradients of the Gaussians, and return that of the pose, [4, 4]."""
    fx, fy, cx, cy, width, height = lens
    d_poses = np.zeros((_CHUNKS, 4, 4))
    for chunk in prange(_CHUNKS):
        d_pose, d_axes = np.zeros((4, 4)), np.empty((3, 3))
        first = np.int64(chunk)
        for n in range(len(visible) * first // _CHUNKS, len(visible) * (first + 1) // _CHUNKS):
            i = visible[n]
            mean = (means[i, 0], means[i, 1], means[i, 2])
            x, y, z = _rotate(pose, mean)
            inverse_z = 1.0 / (z + pose[2, 3])
            free_x, free_y = (x + pose[0, 3]) * inverse_z, (y + pose[1, 3]) * inverse_z
            slope_x, slope_y = _bounded(free_x, fx, cx, width), _bounded(free_y, fy, cy, height)

            # The conic Q is the inverse of the covariance, whose gradient is therefore -Q G Q.
            qa, qb, qc = splats[i, 2], splats[i, 3], splats[i, 4]
            ga, gb, gc = d_splats[i, 2], 0.5 * d_splats[i, 3], d_splats[i, 4]
            d_xx = -(qa * qa * ga + 2 * qa * qb * gb + qb * qb * gc)
            d_xy = -(qa * qb * ga + (qa * qc + qb * qb) * gb + qb * qc * gc)
            d_yy = -(qb * qb * ga + 2 * qb * qc * gb + qc * qc * gc)

            qw, qx, qy, qz, inverse_norm = _unit(quats, i)
            axes = _axes(qw, qx, qy, qz)
            d_slope_x, d_slope_y, d_z = 0.0, 0.0, np.float64(d_splats[i, -1])
            for k in range(3):
                axis, scale = _rotate(pose, axes[k]), scales[i, k]
                a = fx * inverse_z * (axis[0] - slope_x * axis[2])
                b = fy * inverse_z * (axis[1] - slope_y * axis[2])
                d_a = 2 * scale * (d_xx * a + d_xy * b)
                d_b = 2 * scale * (d_xy * a + d_yy * b)
                d_scales[i, k] = d_a * a + d_b * b
                d_z -= scale * (d_a * a + d_b * b) * inverse_z
                d_x, d_y = d_a * scale * fx * inverse_z, d_b * scale * fy * inverse_z
                d_slope_x -= d_x * axis[2]
                d_slope_y -= d_y * axis[2]
                d_axis = (d_x, d_y, -d_x * slope_x - d_y * slope_y)
                d_world = _rotate_back(pose, d_axis)
                for row in range(3):
                    d_axes[k, row] = d_world[row]
                    for column in range(3):
                        d_pose[row, column] += d_axis[row] * axes[k][column]

            d_free_x = fx * d_splats[i, 0] + (d_slope_x if slope_x == free_x else 0.0)
            d_free_y = fy * d_splats[i, 1] + (d_slope_y if slope_y == free_y else 0.0)
            d_z -= (d_free_x * free_x + d_free_y * free_y) * inverse_z
            d_centre = (d_free_x * inverse_z, d_free_y * inverse_z, d_z)
            d_mean = _rotate_back(pose, d_centre)
            for row in range(3):
                d_means[i, row] = d_mean[row]
                d_pose[row, 3] += d_centre[row]
                for column in range(3):
                    d_pose[row, column] += d_centre[row] * mean[column]
            _quat_backward((qw, qx, qy, qz), inverse_norm, d_axes, d_quats, i)
        for row in range(3):
            for column in range(4):
                d_poses[chunk, row, column] = d_pose[row, column]
    return d_poses.sum(axis=0)


@njit(inline="always", **OPTIONS)
def _quat_backward(
    unit: tuple[float, float, float, float],
    inverse_norm: float,
    g: NDArray[np.float64],  # [3, 3] gradient of the rotation, one column a row
    d_quats: Floats,
    i: int,
) -> None:
    w, x, y, z = unit
    yz, zx, xy = g[1, 2] - g[2, 1], g[2, 0] - g[0, 2], g[0, 1] - g[1, 0]
    sum_yz, sum_zx, sum_xy = g[1, 2] + g[2, 1], g[2, 0] + g[0, 2], g[0, 1] + g[1, 0]
    d_unit = (
        x * yz + y * zx + z * xy,
        w * yz + y * sum_xy + z * sum_zx - 2 * x * (g[1, 1] + g[2, 2]),
        w * zx + x * sum_xy + z * sum_yz - 2 * y * (g[0, 0] + g[2, 2]),
        w * xy + x * sum_zx + y * sum_yz - 2 * z * (g[0, 0] + g[1, 1]),
    )
    along = w * d_unit[0] + x * d_unit[1] + y * d_unit[2] + z * d_unit[3]
    for k in range(4):
        d_quats[i, k] = 2 * (d_unit[k] - along * unit[k]) * inverse_norm
