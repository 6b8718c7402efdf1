"""From a camera's pixel values to kelvin, and which of them are only lower bounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import CameraConfig, Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.sensing.led_board import board_boxes_px


@dataclass(frozen=True)
class Preset:
    """What a driver's values mean, and how to make it send them."""

    kelvin_per_count: float
    remedy: str
    offset_k: float = 0.0
    ceiling_k: float | None = None
    floating: bool = False


PRESETS = {
    "boson": Preset(0.01, "start the driver with video_mode:=RAW16", ceiling_k=413.15),
    "gazebo": Preset(0.01, "give the sensor the image format L16"),
    "infiray": Preset(1 / 64, "publish the lower half of the camera's frame as mono16"),
    # A Lepton clips near 455 K, not at it.
    "lepton": Preset(0.01, "start usb_cam with pixel_format: mono16", ceiling_k=453.0),
    "optris": Preset(0.1, "use the driver's thermal_image topic", offset_k=173.15),
    "seek": Preset(1.0, "have the driver publish 32FC1", offset_k=273.15, floating=True),
}

_COLDEST_SCENE_K = 150.0
_SATURATED_8_BIT = 250  # lossy video does not hold white at 255
_LOWEST_CEILING_K = 372.0  # the narrowest common range ends at 100 °C
_USUAL_CEILINGS_K = (373.15, 408.15, 413.15, 455.0, 773.15, 823.15)
_MIN_PLATEAU_PX = 6


class Radiometer:
    """Converts one camera's pictures, and learns its ceiling if none is configured."""

    def __init__(self, name: str, camera: CameraConfig, config: Config) -> None:
        self._name, self._camera = name, camera
        self._preset = preset = PRESETS[camera.preset] if camera.preset else None
        fallback = preset.kelvin_per_count if preset else config.kelvin_per_count
        self._scale = camera.kelvin_per_count or fallback
        self._offset_k = preset.offset_k if preset else 0.0
        if camera.offset_k is not None:
            self._offset_k = camera.offset_k
        self._ceiling_k = camera.ceiling_k
        # Another scale means another gain mode, which has another ceiling.
        if preset and not camera.ceiling_k and self._scale == preset.kelvin_per_count:
            self._ceiling_k = preset.ceiling_k
        if self._scale is None and (camera.ceiling_k or camera.offset_k):
            raise InputError(
                f"camera {name} has a ceiling or an offset but no scale: "
                f"set camera.{name}.kelvin_per_count"
            )
        self._flat_top_k: float | None = None
        self._plausible = False
        boxes = list(np.reshape(camera.ignore_px, (-1, 4)))
        boxes += board_boxes_px(camera.led_board) if camera.led_board else []
        self._ignored_px = [np.maximum(box, 0).astype(int) for box in boxes]

    @property
    def radiometric(self) -> bool:
        """Whether `convert` gives kelvin and not plain counts."""
        return self._scale is not None

    def convert(self, pixels: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.bool_] | None]:
        """[H, W] or BGR [H, W, 3] values to an [H, W] image and its clipped pixels, if any."""
        self._check_format(pixels)
        if pixels.ndim == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        if pixels.dtype.kind == "f":
            clipped = np.zeros(pixels.shape, bool)
        elif pixels.dtype == np.uint8 and self._scale is None:
            clipped = pixels >= _SATURATED_8_BIT
        else:
            clipped = pixels == np.iinfo(pixels.dtype).max
        image = pixels.astype(np.float32)
        for left, top, right, bottom in self._ignored_px:
            image[top:bottom, left:right], clipped[top:bottom, left:right] = np.nan, False
        if self._scale is None:
            image[np.isinf(image)] = np.nan
        else:
            image *= np.float32(self._scale)
            if self._offset_k:
                image += np.float32(self._offset_k)
            overflowed = np.isposinf(image)
            image[overflowed | (image <= 0)] = np.nan
            self._check_plausible(image)
            # A pixel that is stuck at full scale must not hide a flat top below it.
            measured = np.where(clipped, np.float32("nan"), image) if clipped.any() else image
            clipped |= self._at_ceiling(measured, 0.0 if pixels.dtype.kind == "f" else self._scale)
            if overflowed.any():  # too hot to measure is not unknown
                image[overflowed] = max(self._ceiling_k or 0.0, np.fmax.reduce(image, None))
                clipped |= overflowed
        return image, clipped if clipped.any() else None

    def _check_format(self, pixels: NDArray[Any]) -> None:
        if self._scale is None or self._camera.kelvin_per_count:
            return
        own_scale = f"camera.{self._name}.kelvin_per_count"
        if pixels.ndim == 3 or pixels.itemsize == 1:
            remedy = self._preset.remedy if self._preset else "use the camera's 16-bit stream"
            raise InputError(
                f"camera {self._name} gives {'colour' if pixels.ndim == 3 else '8-bit'} images, "
                f"whose gain follows the scene, so they are not kelvin: {remedy}; or remove the "
                f"scale to run in relative mode; or, if the gain is fixed, set {own_scale}"
            )
        if self._preset and self._preset.floating != (pixels.dtype.kind == "f"):
            raise InputError(
                f"camera {self._name} gives {pixels.dtype} images, which the preset "
                f"{self._camera.preset} does not describe: {self._preset.remedy}, "
                f"or set {own_scale}"
            )

    def _check_plausible(self, image_k: NDArray[np.float32]) -> None:
        """A scale that is too small would make a fire look cold."""
        if self._plausible or np.isnan(image_k).all():
            return
        median_k = float(np.nanmedian(image_k))
        if median_k < _COLDEST_SCENE_K:
            raise InputError(
                f"camera {self._name} reads a median of {median_k:.0f} K at {self._scale:g} K per "
                f"count: correct kelvin_per_count or, for Celsius, set "
                f"camera.{self._name}.offset_k to 273.15"
            )
        self._plausible = True

    def _at_ceiling(self, image_k: NDArray[np.float32], step_k: float) -> NDArray[np.bool_]:
        if self._camera.ceiling_k is None:
            top_k = float(np.fmax.reduce(image_k, None))
            if self._flat_top_k is not None and top_k > self._flat_top_k:
                self._flat_top_k = None
            if top_k != self._flat_top_k and _has_flat_top(image_k, top_k, step_k):
                self._flat_top_k = top_k
        # The last count under a configured ceiling is at that ceiling.
        configured_k = self._ceiling_k - max(step_k, 1e-3) if self._ceiling_k else np.inf
        return image_k >= min(configured_k, self._flat_top_k or np.inf)


def rig_radiometers(cameras: Mapping[str, CameraConfig], config: Config) -> dict[str, Radiometer]:
    """A Radiometer for each camera. One model cannot hold both kelvin and plain counts."""
    meters = {name: Radiometer(name, camera, config) for name, camera in cameras.items()}
    relative = [name for name, meter in meters.items() if not meter.radiometric]
    if 0 < len(relative) < len(meters):
        raise InputError(
            f"some cameras have a kelvin scale and {', '.join(relative)} has none: set "
            f"camera.{relative[0]}.kelvin_per_count or a preset, or leave that camera out"
        )
    return meters


def _has_flat_top(image_k: NDArray[np.float32], top_k: float, step_k: float) -> bool:
    """Whether the hottest value is the camera's limit and not a uniformly hot surface.

    Noise spreads a real surface over many values, of which the highest is rare. A ceiling piles
    pixels on one value, with few just under it.
    """
    if not top_k >= _LOWEST_CEILING_K:
        return False
    plateau = image_k == top_k
    size = np.count_nonzero(plateau)
    if size < _MIN_PLATEAU_PX:
        return False
    just_under = np.count_nonzero(image_k >= top_k - max(1.0, 2.5 * step_k)) - size
    if 4 * just_under > size:
        return False
    if any(abs(top_k - ceiling_k) < 2.0 for ceiling_k in _USUAL_CEILINGS_K) or plateau.all():
        return True
    repeats = (image_k[:, 1:] == image_k[:, :-1]) & ~plateau[:, 1:]
    if np.count_nonzero(repeats) < 0.4 * (plateau.size - size):
        return True
    # Counts too coarse to show noise make any even surface flat. A surface ends at a sharp edge,
    # though, where a flame fades out.
    near, far = (cv2.dilate(plateau.astype(np.uint8), np.ones((n, n), np.uint8)) for n in (3, 5))
    ring = far > near
    background_k = np.nanmedian(image_k[~plateau])
    warm = image_k[ring] > background_k + 0.1 * (top_k - background_k)
    return bool(2 * np.count_nonzero(warm) > warm.size)
