"""Hot blobs in one image, and what they radiate."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.core.sources import Emitter, Point, Vector, View, view_of
from thermal4d_ros.frontend import pixels
from thermal4d_ros.physics.flux import flame_exitance, radiated_power, surface_exitance
from thermal4d_ros.physics.planck import radiance_from_kelvin
from thermal4d_ros.sensing.frame import Frame, coarse

MAX_BLOBS = 12
"""In one image. Past it, neighbours are joined; none is dropped."""

_MAX_TILES = 4  # emitters along a blob's longer side
_HOTTEST_K = 5000.0
_UNCLIPPED = np.zeros((0, 0), bool)


class Outline(NamedTuple):
    """Where a blob lay in an image: all that is needed to range it from another."""

    view: View
    centre_px: tuple[float, float]
    """Weighted by radiance."""
    size_px: tuple[float, float]
    """Width and height of the even box with the same spread."""
    signal_sr: float
    """Radiance above ambient times solid angle: falls with the square of the range."""
    cut: float
    """0 if whole, up to 1 where the image's edge runs through its full width."""
    floor_z_m: float
    """Under the camera; 0 if that is not known."""


class _Levels(NamedTuple):
    """What a pixel stands for, at every whole kelvin above ambient."""

    ambient_k: float
    gas_k: float
    radiance: NDArray[np.float64]
    surface_w_m2: NDArray[np.float64]
    flame_w_m2: NDArray[np.float64]


@lru_cache(maxsize=32)
def _levels(ambient_k: float, gas_k: float, wavelength_um: float) -> _Levels:
    radiance = radiance_from_kelvin(ambient_k + np.arange(_HOTTEST_K), wavelength_um)
    return _Levels(
        ambient_k,
        gas_k,
        radiance - radiance[0],
        surface_exitance(radiance, ambient_k, wavelength_um),
        flame_exitance(radiance, gas_k, ambient_k, wavelength_um),
    )


class Blob:
    """Connected hot pixels, with the fringe round them."""

    def __init__(
        self, frame: Frame, table: pixels.Table, levels: _Levels, steady: bool = False
    ) -> None:
        self.frame, self.table, self.levels = frame, table, levels
        self.steady = steady
        """Whether it is a surface that was parted from a flame."""
        self.view = view = view_of(frame.camera, frame.world_from_camera)
        peak_k, clips, signal_sr, edge_sr, x, y, xx, yy, descent, *box = pixels.outline(
            table, view, levels.radiance, levels.ambient_k, levels.gas_k
        )
        self.peak_k: float = peak_k
        self.saturated: bool = clips > 0
        self.descent: float = descent
        """Sine of the angle by which the lowest of its core lies below the horizon."""
        self.box_px: list[float] = box
        """Left, top, right and bottom pixel."""
        width, height = _side(xx), _side(yy)
        self.cut: float = min(1.0, edge_sr / signal_sr * math.sqrt(width * height))
        self.partial = self.cut > 0.2
        """Whether more than a wisp leaves the image."""
        floor_z_m = frame.floor.z_m if frame.floor else 0.0
        self.outline = Outline(view, (x, y), (width, height), signal_sr, self.cut, floor_z_m)
        self.size_rad = (width / frame.camera.fx, height / frame.camera.fy)
        self.axes: list[list[float]] = view[:3].tolist()
        self.eye_m: Point = (self.axes[0][3], self.axes[1][3], self.axes[2][3])
        self.direction = self.ray(x, y)[0]
        """Unit vector from the camera to the centre."""

    def is_flame(self, threshold_k: float) -> bool:
        """Whether this image alone shows that it is."""
        return self.saturated or self.peak_k >= threshold_k

    def ray(self, column: float, row: float) -> tuple[Point, float]:
        """The unit vector through a pixel, and the depth of a point one metre along it."""
        camera = self.frame.camera
        u, v = (column - camera.cx) / camera.fx, (row - camera.cy) / camera.fy
        depth = 1 / math.sqrt(1 + u * u + v * v)
        x, y, z = [(a * u + b * v + c) * depth for a, b, c, _ in self.axes]
        return (x, y, z), depth

    def at(self, range_m: float) -> Point:
        """The centre, if it is this far away."""
        (x, y, z), (dx, dy, dz) = self.eye_m, self.direction
        return x + range_m * dx, y + range_m * dy, z + range_m * dz

    def core_px(self, most: int) -> NDArray[np.float64]:
        """[P, 2] about `most` of the pixels that are not fringe, nor ground that it warms."""
        core = np.flatnonzero(self.table[:, pixels.SIGNAL])
        return self.table[core[:: max(1, len(core) // most)], :2]


def _side(variance: float) -> float:
    """Of the even box with this variance of pixel centres."""
    return math.sqrt(12 * variance + 1)


def joining_px(frame: Frame) -> int:
    """Half the gap across which a flame is joined with the puffs that it sheds."""
    return max(1, max(frame.image.shape) // 100)


def find_blobs(frame: Frame, config: Config) -> tuple[list[Blob], NDArray[np.bool_]] | None:
    """Every hot or clipped part of a radiometric frame, and the cold cells of its sight.

    None if it has no data at all.
    """
    image = np.ascontiguousarray(frame.image, np.float32)
    clipped: NDArray[np.bool_] = _UNCLIPPED
    if frame.clipped is not None:
        clipped = np.ascontiguousarray(frame.clipped, bool).reshape(image.shape)
    cells = coarse(frame.camera)
    hot, cold = np.zeros(image.shape, np.uint8), np.ones((cells.height, cells.width), bool)
    if pixels.scan(image, clipped, config.hazard.hot_k, hot, cold) == image.size:
        return None
    left, top, width, height = cv2.boundingRect(hot)
    if not width:
        return [], cold
    box = np.s_[max(0, top - 1) : top + height + 1, max(0, left - 1) : left + width + 1]
    own = joined = cv2.dilate(hot[box], np.ones((3, 3), np.uint8))
    reach = joining_px(frame)
    while True:
        joined = cv2.dilate(joined, np.ones((2 * reach + 1,) * 2, np.uint8))
        count, labels = cv2.connectedComponents(joined)
        if count - 1 <= MAX_BLOBS:
            break
        reach *= 2
    ends, table = np.zeros(count + 1, np.intp), np.empty((cv2.countNonZero(own), 8))
    pixels.gather(image, clipped, own, labels, box[1].start, box[0].start, ends, table)
    ambient_k = config.ambient_k or _ambient_k(image, config)
    levels = _levels(ambient_k, config.flames.gas_k, config.wavelength_um)
    return [Blob(frame, table[a:b], levels) for a, b in pairwise(ends.tolist()) if a < b], cold


def _ambient_k(image: NDArray[np.float32], config: Config) -> float:
    """The cooler quartile, and never so warm that an image full of fire looks ordinary."""
    step = max(8, len(image) // 24)
    some = image[::step, ::step].ravel()
    sample = some[(some > 200) & (some < config.hazard.hot_k)]
    if not sample.size:
        return 293.0
    sample.partition(sample.size // 4)
    return min(round(2 * float(sample[sample.size // 4])) / 2, 303.0)  # rounded, for `_levels`


def emitters_of(
    blob: Blob,
    flame: bool,
    interval_m: tuple[float, float],
    velocity_m_s: Vector,
    gain: float,
    config: Config,
) -> list[Emitter]:
    """A blob as a row of emitters, somewhere within `interval_m` of its camera."""
    camera, eye_m = blob.frame.camera, np.array(blob.eye_m)
    near_m, far_m = interval_m
    range_m = (near_m + far_m) / 2
    depth_measured = far_m - near_m <= 2 * config.hazard.margin_m  # the margin covers the doubt
    emitters = []
    for flux_w_m2, (weight, x, y, xx, yy) in _tiles(blob, flame):
        x, y = x / weight, y / weight
        direction, depth = blob.ray(x, y)
        width_m = _side(xx / weight - x * x) / camera.fx * depth * range_m
        height_m = _side(yy / weight - y * y) / camera.fy * depth * range_m
        # One view shows no thickness: take the lesser of the two sides that it shows.
        thickness_m = min(width_m, height_m)
        extent_m = [
            math.hypot(a * width_m, b * height_m, c * thickness_m) for a, b, c, _ in blob.axes
        ]
        place_m = [at + range_m * step for at, step in zip(blob.eye_m, direction, strict=True)]
        emitters.append(
            Emitter(
                position_m=np.array(place_m),
                extent_m=np.array(extent_m),
                power_w=gain * radiated_power(flux_w_m2, range_m**2),
                temperature_k=max(config.flames.gas_k, blob.peak_k) if flame else blob.peak_k,
                flame=flame,
                velocity_m_s=velocity_m_s,
                saturated=blob.saturated,
                seen_from_m=None if depth_measured else eye_m,
                range_interval_m=None if depth_measured else (near_m, far_m),
                partial=blob.partial,
            )
        )
    return emitters


def _tiles(blob: Blob, flame: bool) -> list[tuple[float, list[float]]]:
    """Roughly square parts: each one's exitance times solid angle, and the sums of its shape."""
    size_px = blob.outline.size_px
    axis = int(size_px[1] > size_px[0])
    count = min(_MAX_TILES, round(max(size_px) / min(size_px)))
    sums = np.zeros((count, 2, 5))
    start_px = blob.outline.centre_px[axis] - size_px[axis] / 2
    exitances = blob.levels.flame_w_m2 if flame else blob.levels.surface_w_m2
    pixels.slice_up(blob.table, exitances, axis, start_px, size_px[axis] / count, sums)
    slices = sums.tolist()
    # What is faint adds to the nearest bright part, unless it is much: a ceiling over a fire.
    if sum(3 * faint[0] - core[0] for core, faint in slices) > 0:
        shapes = [*(core for core, _ in slices), sums[:, 1].sum(0).tolist()]
        return [(shape[0], shape) for shape in shapes if shape[0]]
    return [
        (core[0] + faint[0], core if core[0] else faint)
        for core, faint in slices
        if core[0] or faint[0]
    ]
