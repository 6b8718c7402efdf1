"""A camera and one posed picture from it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Camera:
    """A pinhole without distortion. As in ROS, the first pixel's centre is (0, 0)."""

    name: str
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def k(self) -> NDArray[np.float64]:
        """The [3, 3] intrinsic matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another grid of pixels."""
        sx, sy = width / self.width, height / self.height
        return replace(
            self,
            width=width,
            height=height,
            fx=self.fx * sx,
            fy=self.fy * sy,
            cx=(self.cx + 0.5) * sx - 0.5,
            cy=(self.cy + 0.5) * sy - 0.5,
        )


@dataclass(frozen=True, eq=False)
class Frame:
    """One undistorted picture and the pose that it was taken from."""

    camera: Camera
    stamp_ns: int
    world_from_camera: NDArray[np.float64]
    """[4, 4], of the optical frame: x right, y down, z forward."""
    image: NDArray[np.float32]
    """[H, W] apparent kelvin, or plain counts if not `radiometric`. NaN where there is no data."""
    radiometric: bool = True
    clipped: NDArray[np.bool_] | None = None
    """[H, W], true where the camera hit its ceiling, so that `image` is a lower bound."""
    depth_m: NDArray[np.float32] | None = None
    """[H, W] along the optical axis, from another sensor of the robot. NaN where unknown."""
    encoder_image: NDArray[np.float32] | None = None
    """[H, W] plain counts of the camera's `encoder_topic`. NaN where there is no data."""
