"""From a real lens's picture to an ideal pinhole's."""

import logging
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.errors import InputError
from thermal4d_ros.physics.planck import LONG_WAVE_UM, kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.sensing.frame import Camera, Frame

MAX_SIDE_PX = 8192
_MAX_GROWTH = 3
"""A pinhole cannot hold 180 degrees: the picture grows at most this many times in each axis."""
_MOST_COEFFICIENTS = {"plumb_bob": 14, "rational_polynomial": 14, "equidistant": 4}
_MODEL_ALIASES = {"": "plumb_bob", "radtan": "plumb_bob", "fisheye": "equidistant"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lens:
    """A pinhole and its distortion, with OpenCV's coefficients."""

    camera: Camera
    model: str = "plumb_bob"
    coefficients: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        camera = self.camera
        model = _MODEL_ALIASES.get(self.model.lower(), self.model.lower())
        if model != "equidistant" and not any(self.coefficients):
            model = "plumb_bob"
        object.__setattr__(self, "model", model)
        values = [camera.fx, camera.fy, camera.cx, camera.cy, *self.coefficients]
        if not (np.isfinite(values).all() and camera.fx > 0 and camera.fy > 0):
            raise InputError(
                f"camera {camera.name} is not calibrated: its focal length is {camera.fx:g}"
            )
        if model not in _MOST_COEFFICIENTS or any(self.coefficients[_MOST_COEFFICIENTS[model] :]):
            raise InputError(
                f"camera {camera.name} has the distortion model {self.model!r} with "
                f"{len(self.coefficients)} coefficients; supported are "
                f"{', '.join(_MOST_COEFFICIENTS)} (4 coefficients)"
            )

    @property
    def distorts(self) -> bool:
        """False for an ideal pinhole."""
        return self.model == "equidistant" or any(self.coefficients)

    @property
    def opencv_coefficients(self) -> NDArray[np.float64]:
        """The coefficients, padded to a length that OpenCV takes."""
        count = _MOST_COEFFICIENTS[self.model]
        return np.array((*self.coefficients, *[0.0] * count)[:count])

    def fitted(self, width: int, height: int) -> "Lens":
        """The lens for pictures that were scaled after calibration."""
        camera = self.camera
        if max(width, height) > MAX_SIDE_PX:
            raise InputError(
                f"camera {camera.name} gives {width}x{height} images; "
                f"the limit is {MAX_SIDE_PX} pixels a side"
            )
        if (width, height) == (camera.width, camera.height):
            return self
        if not (camera.width and camera.height):
            return replace(self, camera=replace(camera, width=width, height=height))
        if abs(camera.height * width / camera.width - height) > 1:
            raise InputError(
                f"camera {camera.name} gives {width}x{height} images but was calibrated at "
                f"{camera.width}x{camera.height}, another shape: are there telemetry rows?"
            )
        return replace(self, camera=camera.resized(width, height))


@dataclass(frozen=True, eq=False)
class _Maps:
    camera: Camera
    source_xy: NDArray[np.float32]  # [H, W, 2]
    corner_xy: NDArray[np.float32]  # [H, W, 2], the upper left of the four nearest pixels
    outside: NDArray[np.bool_]  # [H, W]


def undistort(
    lens: Lens, image: NDArray[np.float32], clipped: NDArray[np.bool_] | None = None
) -> tuple[Camera, NDArray[np.float32], NDArray[np.bool_] | None]:
    """The whole field of view on a pinhole of the same focal length, NaN outside the picture."""
    lens = lens.fitted(image.shape[1], image.shape[0])
    if not lens.distorts:
        return lens.camera, image, clipped
    maps = _maps(lens)
    # Cubic interpolation keeps fine texture, but would ring by tens of kelvin beside a flame.
    # Holding it between the four nearest pixels removes that.
    square = np.ones((2, 2), np.uint8)
    low, high = (
        _remap(extreme(image, square, anchor=(0, 0)), maps.corner_xy, cv2.INTER_NEAREST)
        for extreme in (cv2.erode, cv2.dilate)
    )
    result = np.clip(_remap(image, maps.source_xy, cv2.INTER_CUBIC), low, high)
    holes = np.isnan(result)
    if holes.any():  # a dead pixel must not take the 15 around it with it
        result[holes] = _remap(image, maps.source_xy, cv2.INTER_NEAREST)[holes]
    result[maps.outside] = np.nan
    if clipped is not None:
        # Every source pixel has a share of a quarter or more in some pixel of the result.
        share = _remap(clipped.astype(np.float32), maps.source_xy, cv2.INTER_LINEAR)
        clipped = (share >= 0.25) & ~np.isnan(result)
    return maps.camera, result, clipped


def shrink(frame: Frame, max_width_px: int | None, wavelength_um: float = LONG_WAVE_UM) -> Frame:
    """The frame as a camera with fewer, larger pixels would have seen it."""
    camera = frame.camera
    if max_width_px is None or camera.width <= max_width_px:
        return frame
    size = (max_width_px, max(1, round(camera.height * max_width_px / camera.width)))

    def average(values: NDArray[np.generic]) -> NDArray[np.float32]:
        resized = cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        return np.asarray(resized, np.float32)

    def average_known(values: NDArray[np.float32]) -> NDArray[np.float32]:
        known = ~np.isnan(values)
        coverage = average(known)
        return average(np.where(known, values, 0)) / np.where(coverage >= 0.5, coverage, np.nan)

    # Averaging radiance, not kelvin, keeps the power of a hot spot smaller than a new pixel.
    if frame.radiometric:
        radiance = average_known(radiance_from_kelvin(frame.image, wavelength_um))
        image = kelvin_from_radiance(radiance, wavelength_um)
    else:
        image = average_known(frame.image)
    clipped = None if frame.clipped is None else (average(frame.clipped) > 0) & ~np.isnan(image)
    return replace(
        frame,
        camera=camera.resized(*size),
        image=image.astype(np.float32),
        clipped=clipped,
        encoder_image=None if frame.encoder_image is None else average_known(frame.encoder_image),
    )


def _remap(
    image: NDArray[np.generic], xy: NDArray[np.float32], interpolation: int
) -> NDArray[np.float32]:
    source = np.asarray(image, np.float32)
    result = cv2.remap(source, xy, np.empty(0), interpolation, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(result, np.float32)


@lru_cache(maxsize=16)
def _maps(lens: Lens) -> _Maps:
    camera = lens.camera
    # The canvas is found on a coarse grid, so that a mild lens never pays for the widest one.
    step = max(1, camera.width // 160)
    reach = (_MAX_GROWTH - 1) / 2
    xs, ys = (
        np.arange(-round(reach * side), round((1 + reach) * side), step)
        for side in (camera.width, camera.height)
    )
    _, inside = _distort(lens, xs, ys)
    if not inside.any():
        raise InputError(f"the calibration of camera {camera.name} maps no ray into its image")
    if inside[[0, -1]].any() or inside[:, [0, -1]].any():
        _log.warning("camera %s sees too wide for a pinhole; its rim is not used", camera.name)
    # A barrel's corners are spikes, whose tips may fall between the coarse grid's points.
    xs, ys = (
        np.arange(max(used[0] - 8 * step, axis[0]), min(used[-1] + 8 * step, axis[-1]) + 1)
        for axis, used in ((xs, xs[inside.any(0)]), (ys, ys[inside.any(1)]))
    )
    source_xy, inside = _distort(lens, xs, ys)
    columns, rows = np.flatnonzero(inside.any(0)), np.flatnonzero(inside.any(1))
    crop = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    source_xy = np.ascontiguousarray(source_xy[crop])
    pinhole = replace(
        camera,
        width=source_xy.shape[1],
        height=source_xy.shape[0],
        cx=camera.cx - float(xs[columns[0]]),
        cy=camera.cy - float(ys[rows[0]]),
    )
    return _Maps(pinhole, source_xy, np.floor(source_xy), ~inside[crop])


def _distort(
    lens: Lens, xs: NDArray[np.int_], ys: NDArray[np.int_]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Where a regular grid of pinhole pixels lands in the picture, [H, W, 2], and if it does."""
    camera = lens.camera
    x, y = (xs - camera.cx) / camera.fx, (ys - camera.cy) / camera.fy
    step = xs[1] - xs[0]
    grid = np.array(
        [[camera.fx, 0, camera.cx - xs[0]], [0, camera.fy, camera.cy - ys[0]], [0, 0, step]]
    )
    d = lens.opencv_coefficients
    fisheye = lens.model == "equidistant"
    make = cv2.fisheye.initUndistortRectifyMap if fisheye else cv2.initUndistortRectifyMap
    u, v = make(camera.k, d, np.eye(3), grid / step, (len(xs), len(ys)), cv2.CV_32FC1)

    # A polynomial turns back beyond the field that it was fitted on, and would show it again.
    radii = np.hypot(x[None], y[:, None])
    r = np.linspace(0, radii.max(), 4096)
    if fisheye:
        distorted = np.arctan(r) * np.polyval([*d[::-1], 1], np.arctan(r) ** 2)
    else:
        distorted = r * np.polyval([*d[[4, 1, 0]], 1], r**2) / np.polyval([*d[7:4:-1], 1], r**2)
    turned = np.flatnonzero(np.diff(distorted) <= 0)
    inside = radii <= r[turned[0] if turned.size else -1]
    inside &= (u >= -0.5) & (u <= camera.width - 0.5) & (v >= -0.5) & (v <= camera.height - 0.5)
    source_xy = np.where(inside[..., None], np.stack([u, v], -1), 0)
    return source_xy.astype(np.float32), inside
