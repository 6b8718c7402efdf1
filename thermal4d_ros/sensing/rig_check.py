"""How the cameras of a rig differ from what TF and their scales say."""

import math
from collections.abc import Sequence
from dataclasses import replace

from thermal4d_ros.sensing.frame import Frame

UNCHECKED_RAD = math.radians(1.5)
"""By which a pair of cameras may be turned against each other, as mounted from a drawing."""


class RigCheck:
    """Gives each frame of a rig the doubt in its mount."""

    def __init__(self, names: Sequence[str]) -> None:
        # The two cameras of a pair add in quadrature.
        self._error_rad = UNCHECKED_RAD / math.sqrt(2) if len(names) > 1 else 0.0

    def corrected(self, frame: Frame) -> Frame:
        """The frame with what is known of its camera."""
        return replace(frame, mount_error_rad=self._error_rad)
