"""Hot blobs in one picture, and what they radiate."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.sights import rays
from thermal4d_ros.hazard.sources import Emitter, Vector
from thermal4d_ros.physics.flux import flame_exitance, radiated_power, surface_exitance
from thermal4d_ros.physics.planck import radiance_from_kelvin
from thermal4d_ros.sensing.frame import Frame

MAX_BLOBS = 12
"""In one picture. Past it, neighbours are joined; none is dropped."""

_FAINT = 0.1  # of a blob's peak
_MAX_TILES = 4  # emitters along a blob's longer side


@dataclass(frozen=True, eq=False)
class Outline:
    """Where a blob lay in a picture: all that is needed to range it from another."""

    centre_px: Vector
    """[2], weighted by radiance."""
    size_px: Vector
    """[2] width and height of the even box with the same spread."""
    signal_sr: float
    """Radiance above ambient times solid angle: falls with the square of the range."""


@dataclass(frozen=True, eq=False)
class Blob:
    """Connected hot pixels, with the fringe round them."""

    frame: Frame
    pixels: NDArray[np.float64]  # [P, 2] column and row
    radiance: NDArray[np.float64]  # [P], at least ambient; a clipped pixel is opaque flame
    solid_angle_sr: NDArray[np.float64]  # [P]
    core: NDArray[np.bool_]  # [P], not the fringe, nor the ground that the source warms
    ambient_k: float
    peak_k: float
    saturated: bool
    cut: float
    """0 if whole, up to 1 where the picture's edge runs through its full width."""
    outline: Outline

    @property
    def partial(self) -> bool:
        """Whether more than a wisp leaves the picture."""
        return self.cut > 0.2

    @property
    def eye_m(self) -> Vector:
        """[3] camera centre."""
        return self.frame.world_from_camera[:3, 3]

    @cached_property
    def direction(self) -> Vector:
        """[3] unit vector from the camera to the centre."""
        ray = rays(self.frame.camera, self.frame.world_from_camera, self.outline.centre_px)
        return ray / np.linalg.norm(ray)

    @property
    def size_rad(self) -> Vector:
        """[2] apparent width and height."""
        return self.outline.size_px / (self.frame.camera.fx, self.frame.camera.fy)


def find_blobs(frame: Frame, config: Config) -> list[Blob]:
    """Every hot or clipped part of a radiometric frame."""
    hot = frame.image >= config.hazard.hot_k
    if frame.clipped is not None:
        hot |= frame.clipped
    if not hot.any():
        return []
    joined = cv2.dilate(hot.astype(np.uint8), np.ones((3, 3), np.uint8))
    own = joined > 0
    reach = max(1, max(hot.shape) // 100)  # joins a flame with the puffs that it sheds
    while True:
        joined = cv2.dilate(joined, np.ones((2 * reach + 1,) * 2, np.uint8))
        count, labels, boxes, _ = cv2.connectedComponentsWithStats(joined)
        if count - 1 <= MAX_BLOBS:
            break
        reach *= 2
    # Pixels beside the border, or beside missing data, may have more fire beyond them.
    missing = np.isnan(frame.image)
    at_edge = cv2.dilate(
        missing.astype(np.uint8),
        np.ones((3, 3), np.uint8),
        borderType=cv2.BORDER_CONSTANT,
        borderValue=(1,),
    )
    own &= ~missing
    ambient_k = config.ambient_k or _ambient_k(frame, config)
    blobs = []
    for label in range(1, count):
        left, top, width, height = boxes[label, :4]
        box = np.s_[top : top + height, left : left + width]
        row, column = np.nonzero((labels[box] == label) & own[box])
        if len(row):
            row, column = row + top, column + left
            blobs.append(_measure(frame, row, column, at_edge[row, column] > 0, ambient_k, config))
    return blobs


def _ambient_k(frame: Frame, config: Config) -> float:
    """The cooler quartile, and never so warm that a picture full of fire looks ordinary."""
    sample = frame.image[::8, ::8]
    sample = sample[(sample > 200) & (sample < config.hazard.hot_k)]
    return min(float(np.quantile(sample, 0.25)), 303.0) if sample.size else 293.0


def _measure(
    frame: Frame,
    row: NDArray[np.intp],  # [P]
    column: NDArray[np.intp],  # [P]
    at_edge: NDArray[np.bool_],  # [P]
    ambient_k: float,
    config: Config,
) -> Blob:
    camera = frame.camera
    kelvin = frame.image[row, column].astype(np.float64).clip(ambient_k, 5000.0)
    peak_k = float(kelvin.max())
    saturated = False
    if frame.clipped is not None:
        clipped = frame.clipped[row, column]
        saturated = bool(clipped.any())
        kelvin[clipped] = kelvin[clipped].clip(min=config.flames.gas_k)
    pixels = np.stack([column, row], 1).astype(np.float64)
    slopes = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    solid_angle_sr = (1 + (slopes**2).sum(1)) ** -1.5 / (camera.fx * camera.fy)
    radiance = radiance_from_kelvin(kelvin, config.wavelength_um)
    excess = radiance - (1 - 1e-10) * radiance_from_kelvin(ambient_k, config.wavelength_um)
    # The outline leaves out what is faint, such as a warm surface that the flame passes before.
    signal = (excess - _FAINT * excess.max()).clip(min=0) * solid_angle_sr
    centre_px, size_px = _spread(pixels, signal)
    cut = min(1.0, signal[at_edge].sum() / signal.sum() * float(np.sqrt(size_px.prod())))
    outline = Outline(centre_px, size_px, float(signal.sum()))
    core = signal > 0
    return Blob(
        frame, pixels, radiance, solid_angle_sr, core, ambient_k, peak_k, saturated, cut, outline
    )


def _spread(values: NDArray[np.float64], weight: NDArray[np.float64]) -> tuple[Vector, Vector]:
    """Centre and size of the even box with the mean and variance of [P, 2] pixels."""
    share = weight / weight.sum()
    centre = share @ values
    return centre, np.sqrt(12 * (share @ (values - centre) ** 2) + 1)


def emitters_of(
    blob: Blob,
    flame: bool,
    interval_m: tuple[float, float],
    velocity_m_s: Vector,
    gain: float,
    config: Config,
) -> list[Emitter]:
    """A blob as a row of emitters, somewhere within `interval_m` of its camera."""
    camera, world_from_camera = blob.frame.camera, blob.frame.world_from_camera
    if flame:
        exitance = flame_exitance(
            blob.radiance, config.flames.gas_k, blob.ambient_k, config.wavelength_um
        )
    else:
        exitance = surface_exitance(blob.radiance, blob.ambient_k, config.wavelength_um)
    power_w_at_1_m = gain * radiated_power(exitance, blob.solid_angle_sr) + 1e-12
    near_m, far_m = interval_m
    range_m = (near_m + far_m) / 2
    located = far_m - near_m <= 2 * config.hazard.margin_m  # the margin covers the doubt

    size_px = blob.outline.size_px
    along = blob.pixels[:, size_px.argmax()] - blob.outline.centre_px[size_px.argmax()]
    count = min(_MAX_TILES, round(size_px.max() / size_px.min()))
    tiles = ((along / size_px.max() + 0.5) * count).astype(int).clip(0, count - 1)
    # What is faint adds to the nearest bright part, unless it is much: a ceiling over a fire.
    shapes = blob.core
    if power_w_at_1_m[~blob.core].sum() > 0.25 * power_w_at_1_m.sum():
        tiles[~blob.core], shapes = count, np.ones_like(blob.core)
    emitters = []
    for tile in np.unique(tiles):
        weight = power_w_at_1_m[tiles == tile]
        shape = weight * np.where(shapes[tiles == tile], 1, 1e-6)
        centre_px, tile_px = _spread(blob.pixels[tiles == tile], shape)
        ray = rays(camera, world_from_camera, centre_px)
        depth_m = range_m / float(np.linalg.norm(ray))
        width_m, height_m = tile_px / (camera.fx, camera.fy) * depth_m
        # One view shows no thickness: take the lesser of the two sides that it shows.
        sides_m = np.array([width_m, height_m, min(width_m, height_m)])
        emitters.append(
            Emitter(
                position_m=blob.eye_m + ray * depth_m,
                extent_m=np.sqrt(world_from_camera[:3, :3] ** 2 @ sides_m**2),
                power_w=float(weight.sum()) * range_m**2,
                temperature_k=max(config.flames.gas_k, blob.peak_k) if flame else blob.peak_k,
                flame=flame,
                velocity_m_s=velocity_m_s,
                saturated=blob.saturated,
                seen_from_m=None if located else blob.eye_m,
                range_interval_m=None if located else (near_m, far_m),
                partial=blob.partial,
            )
        )
    return emitters
