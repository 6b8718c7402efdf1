"""The room and its fire as rays find them: images, depth, flux and power."""

import itertools
import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thermal4d_ros.physics.planck import (
    LONG_WAVE_UM,
    STEFAN_BOLTZMANN_W_M2_K4,
    radiance_from_kelvin,
)
from thermal4d_ros.sensing.frame import Camera
from thermal4d_ros.sim import kernels, room
from thermal4d_ros.sim.fire import Fire
from thermal4d_ros.sim.noise import turbulence
from thermal4d_ros.sim.walker import Walker

Array = NDArray[np.float64]
Single = NDArray[np.float32]

_TABLE_K = np.maximum(np.arange(0, 2500, kernels.TABLE_STEP_K), 50)
_ABOVE_AMBIENT = np.asarray(
    STEFAN_BOLTZMANN_W_M2_K4 / math.pi * (_TABLE_K**4 - room.AMBIENT_K**4), np.float32
)
_FUEL_LEVELS: Array = np.linspace(0, 1, 1024, dtype=np.float64)
_CORNERS = np.array(list(itertools.product((0, 3), (1, 4), (2, 5))))
_GLOW_K_M4 = 22.0


class World:
    """The truth that the simulated cameras sample. It shares no code with the hazard map."""

    def __init__(
        self, fire: Fire | None, walker: Walker | None = None, wavelength_um: float = LONG_WAVE_UM
    ) -> None:
        self.fire = fire
        self.walker = walker
        self._band = radiance_from_kelvin(_TABLE_K, wavelength_um).astype(np.float32)
        self._still = {burning: room.table(room.solids(fire, burning)) for burning in (False, True)}

    def band_radiance(self, camera: Camera, world_from_camera: Array, t_s: float) -> Single:
        """[H, W] what an ideal camera's pixels receive, in W/(m² sr µm)."""
        origin_m = world_from_camera[:3, 3].astype(np.float32)
        fine = camera.resized(2 * camera.width, 2 * camera.height)
        rays, distance, hit = self._cast(fine, world_from_camera, t_s)
        radiance = self._shade(origin_m, rays, distance, hit, 2, self._band, t_s)
        centres = _rays(camera, world_from_camera).reshape(3, -1)
        self._burn(origin_m, centres, distance[::2, ::2].ravel(), radiance.ravel(), self._band, t_s)
        return radiance

    def depth_m(self, camera: Camera, world_from_camera: Array, t_s: float | None = None) -> Single:
        """[H, W] along the optical axis to the first solid. With no time, the walker is absent."""
        return self._cast(camera, world_from_camera, t_s)[1]

    def gas_k(self, points_m: ArrayLike, t_s: float) -> Array:
        """[N] temperature of the gas at points [N, 3]; ambient outside the flame."""
        if self.fire is None:
            return np.full(len(np.asarray(points_m)), room.AMBIENT_K)
        return self.fire.gas(self.fire.fuel_at(points_m, t_s), room.AMBIENT_K)[0]

    def velocity_m_s(self, points_m: ArrayLike, t_s: float) -> Array:
        """[N, 3] velocity of the gas at points [N, 3]; NaN outside the flame."""
        if self.fire is None:
            return np.full(np.shape(points_m), np.nan)
        inside = self.fire.fuel_at(points_m, t_s) > 0
        return np.where(inside[:, None], self.fire.velocity_m_s(points_m, t_s), np.nan)

    def flux_w_m2(self, points_m: ArrayLike, t_s: float) -> Array:
        """[N] radiant flux above ambient on the worst-facing plane at points [N, 3]."""
        return np.array([self._flux_w_m2(point, t_s) for point in np.asarray(points_m, float)])

    def power_w(self, t_s: float) -> float:
        """What the flame radiates above ambient: its flux through a large sphere around it."""
        if self.fire is None:
            return 0.0
        centre_m, radius_m = self.fire.bounds
        range_m, intensities = 30 * radius_m, []
        for outward in _cap(np.array([0.0, 0, 1]), -1, 1, 32)[0]:
            rays, solid_angle = _cap(-outward, math.sqrt(1 - (radius_m / range_m) ** 2), 1, 2048)
            radiance = np.zeros(len(rays), np.float32)
            origin_m, distance = centre_m + range_m * outward, np.full_like(radiance, 2 * range_m)
            self._burn(origin_m, rays.T, distance, radiance, _ABOVE_AMBIENT, t_s)
            intensities.append(radiance.sum() * solid_angle * range_m**2)
        return 4 * math.pi * float(np.mean(intensities))

    def _flux_w_m2(self, point_m: Array, t_s: float) -> float:
        # The flame is small and bright, so the cone that holds it gets most of the rays.
        centre_m, radius_m = self.fire.bounds if self.fire else (point_m, 1.0)
        range_m = float(np.linalg.norm(centre_m - point_m))
        axis = (centre_m - point_m) / range_m if range_m > 1e-6 else np.array([0.0, 0, 1])
        edge = math.sqrt(1 - (radius_m / range_m) ** 2) if range_m > radius_m else 0.0
        (cone, cone_sr), (rest, rest_sr) = _cap(axis, edge, 1, 1536), _cap(axis, -1, edge, 768)
        directions = np.concatenate([cone, rest])
        rays = np.ascontiguousarray(directions.T[:, None], np.float32)
        origin_m, solids = point_m.astype(np.float32), self._solids(t_s)
        windows = np.tile(np.array([0, 1, 0, len(directions)], np.int32), (len(solids), 1))
        distance, hit = kernels.intersect(origin_m, rays, solids, windows)
        radiance = self._shade(origin_m, rays, distance, hit, 1, _ABOVE_AMBIENT, t_s)[0]
        self._burn(origin_m, rays[:, 0], distance[0], radiance, _ABOVE_AMBIENT, t_s)
        beams = radiance * np.repeat([cone_sr, rest_sr], [len(cone), len(rest)])
        normals = _cap(beams @ directions + 1e-9 * axis, -1, 1, 96)[0]
        return float((np.maximum(normals @ directions.T, 0) @ beams).max())

    def _solids(self, t_s: float | None) -> Single:
        if t_s is None:
            return self._still[False]
        still = self._still[self.fire is not None and self.fire.burning(t_s)]
        if self.walker is None:
            return still
        return np.concatenate([still, room.table(self.walker.solids(t_s))])

    def _cast(
        self, camera: Camera, world_from_camera: Array, t_s: float | None
    ) -> tuple[Single, Single, NDArray[np.int32]]:
        rays, solids = _rays(camera, world_from_camera), self._solids(t_s)
        origin_m = world_from_camera[:3, 3].astype(np.float32)
        windows = _windows(solids, camera, world_from_camera)
        return rays, *kernels.intersect(origin_m, rays, solids, windows)

    def _shade(
        self,
        origin_m: Single,
        rays: Single,
        distance: Single,
        hit: NDArray[np.int32],
        samples: int,
        table: Single,
        t_s: float,
    ) -> Single:
        glow = np.zeros(4, np.float32)
        if self.fire is not None and self.fire.burning(t_s):
            glow[:] = (*self.fire.centre_m, _GLOW_K_M4)
        solids = self._solids(t_s)
        return kernels.shade(
            origin_m, rays, distance, hit, samples, solids, turbulence(), glow, table
        )

    def _burn(
        self,
        origin_m: Array | Single,
        rays: Array | Single,  # [3, N]
        distance: Single,  # [N]
        radiance: Single,  # [N], changed in place
        table: Single,
        t_s: float,
    ) -> None:
        fire = self.fire
        if fire is None or not fire.burning(t_s):
            return
        gas_k, absorption_per_m = fire.gas(_FUEL_LEVELS, room.AMBIENT_K)
        kernels.march(
            fire.cells(origin_m).astype(np.float32),
            np.ascontiguousarray((fire.axes / fire.cell_m).astype(np.float32) @ rays, np.float32),
            distance,
            fire.fuel(t_s),
            -np.expm1(-absorption_per_m * fire.cell_m).astype(np.float32),
            table[np.rint(gas_k / kernels.TABLE_STEP_K).astype(int)],
            radiance,
        )


def _rays(camera: Camera, world_from_camera: Array) -> Single:
    """[3, H, W] through the pixels, each advancing one metre along the optical axis."""
    right, down, forward = world_from_camera[:3, :3].T[:, :, None, None]
    x = (np.arange(camera.width) - camera.cx) / camera.fx
    y = (np.arange(camera.height)[:, None] - camera.cy) / camera.fy
    return np.add(
        (right * x).astype(np.float32), (down * y + forward).astype(np.float32), order="C"
    )


def _windows(solids: Single, camera: Camera, world_from_camera: Array) -> NDArray[np.int32]:
    """[K, 4] first and last-plus-one row and column that each solid can cover."""
    corners = (solids[:, _CORNERS] - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]
    ahead = corners[..., 2] > 1e-3
    pixels = corners[..., :2] / np.maximum(corners[..., 2:], 1e-3) * (camera.fx, camera.fy)
    pixels += (camera.cx, camera.cy)
    size = (camera.width, camera.height)
    whole = ahead.all(axis=1, keepdims=True)
    low = np.where(whole, pixels.min(axis=1).clip(0, size), 0)
    high = np.where(whole, (pixels.max(axis=1) + 1).clip(0, size), size)
    high *= ahead.any(axis=1, keepdims=True)
    return np.stack([low[:, 1], high[:, 1], low[:, 0], high[:, 0]], axis=1).astype(np.int32)


@lru_cache
def _spiral(count: int) -> tuple[Array, Array, Array]:
    index = np.arange(count)
    angle = index * math.pi * (3 - math.sqrt(5))
    return index / (count - 1), np.cos(angle), np.sin(angle)


def _cap(axis: Array, low: float, high: float, count: int) -> tuple[Array, float]:
    """[count, 3] even directions whose cosine to `axis` runs from `high` down to `low`, and the
    solid angle of each."""
    axis = axis / np.linalg.norm(axis)
    share, cos, sin = _spiral(count)
    along = high - (high - low) * share
    across = np.sqrt(np.maximum(1 - along**2, 0))
    basis = np.linalg.svd(axis[None])[2]
    basis[0] = axis
    directions = np.stack([along, across * cos, across * sin], axis=1) @ basis
    return directions, 2 * math.pi * (high - low) / count
