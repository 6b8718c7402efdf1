"""Settings of the cameras and of how their images become frames."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt, field_validator

from thermal4d_ros.config.section import Section

MAX_CAMERAS = 8


class CameraConfig(Section):
    """One camera."""

    image_topic: str | None = None
    """Image or CompressedImage topic. Unset: the best stream in a namespace of this name."""
    camera_info_topic: str | None = None
    """CameraInfo topic. Unset: `camera_info` beside the image topic."""
    frame_id: str | None = None
    """The optical TF frame (x right, y down, z forward). Unset: the one that CameraInfo names."""
    preset: Literal["boson", "gazebo", "infiray", "lepton", "optris", "seek"] | None = None
    """Scale, offset and ceiling of a known camera. The three settings below override it."""
    kelvin_per_count: PositiveFloat | None = None
    """Scale of this camera's counts; overrides the top-level value."""
    offset_k: float | None = None
    """Kelvin at a count of zero: 273.15 for images in Celsius. Unset: the preset's, or 0."""
    ceiling_k: PositiveFloat | None = None
    """The hottest that the camera can read. Pixels at it mean "at least this hot". Unset: found
    from the flat top that it leaves in the images."""
    time_offset_s: float = 0.0
    """Added to this camera's stamps: negative for a driver that stamps on arrival."""

    @field_validator("preset", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value


class SensingConfig(Section):
    """Matching of images with poses and with each other."""

    match_tolerance_s: PositiveFloat = 0.06
    """Widest spread of stamps in one set of frames. It is also held to half a frame period."""
    camera_wait_s: PositiveFloat = 0.25
    """How far a camera may lag behind the others before sets go on without it."""
    pose_wait_s: PositiveFloat = 1.0
    """How long an image waits for its transform and its CameraInfo."""
    drop_frozen: bool = True
    """Drop an image that repeats the one before, as during a shutter calibration. Turn it off
    for a simulator without noise."""
    max_width_px: PositiveInt | None = None
    """Wider frames are shrunk to this width by area averaging. Unset: full size."""
