"""Settings of the cameras and of how their images become frames."""

from pydantic import PositiveFloat

from thermal4d_ros.config.section import Section


class CameraConfig(Section):
    """One camera."""

    image_topic: str | None = None
    """Image or CompressedImage topic."""
    kelvin_per_count: PositiveFloat | None = None
    """Scale of this camera's counts; overrides the top-level value."""
    ceiling_k: PositiveFloat | None = None
    """The hottest that the camera can read. Pixels at it mean "at least this hot"."""


class SensingConfig(Section):
    """Matching of images with poses and with each other."""
