"""What the hazard grid is made from. Positions are in the world frame."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.sensing.frame import Camera

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Emitter:
    """A piece of flame or of hot surface that radiates."""

    position_m: Vector
    """[3] centre."""
    extent_m: Vector
    """[3] full size along the world axes."""
    power_w: float
    """Radiated above ambient, in all directions together."""
    temperature_k: float
    """The gas temperature of a flame, the apparent temperature of a surface."""
    flame: bool
    velocity_m_s: Vector = field(default_factory=lambda: np.zeros(3))
    """[3] of the gas."""
    saturated: bool = False
    """Measured on clipped pixels."""
    seen_from_m: Vector | None = None
    """[3] camera centre, if the range is uncertain; the emitter is then anywhere on that ray."""
    range_interval_m: tuple[float, float] | None = None
    """Nearest and farthest that it can be from `seen_from_m`. Extent and power hold at
    `position_m`, and grow with range and its square."""
    normal: Vector = field(default_factory=lambda: np.zeros(3))
    """[3] unit vector that a flat surface faces, such as down for a ceiling: all its power goes
    to that side. Zero for whatever radiates all round."""
    partial: bool = False
    """Cut by the edge of the picture, so it cannot show that a fire has become smaller."""

    @property
    def scales(self) -> Vector:
        """[2] nearest and farthest range, each over the range of `position_m`."""
        if self.seen_from_m is None or self.range_interval_m is None:
            return np.ones(2)
        return np.array(self.range_interval_m) / np.linalg.norm(self.position_m - self.seen_from_m)

    @property
    def ends_m(self) -> NDArray[np.float64]:
        """[2, 3] nearest and farthest place of the centre; the same twice if it is located."""
        eye_m = self.position_m if self.seen_from_m is None else self.seen_from_m
        return eye_m + self.scales[:, None] * (self.position_m - eye_m)


@dataclass(frozen=True, eq=False)
class Sight:
    """How far one camera saw at one moment, on a coarse grid of pixels."""

    camera: Camera
    world_from_camera: NDArray[np.float64]
    depth_m: NDArray[np.float32]
    """[h, w] along the optical axis to the first solid; NaN where unknown."""
    cold: NDArray[np.bool_]
    """[h, w], true where every pixel of the cell had data and none was hot."""


@dataclass(frozen=True, eq=False)
class Occluders:
    """Cubes that hold a surface, and so cast shade."""

    centres_m: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 3)))
    """[N, 3], each at (integer + 0.5) * `edge_m`."""
    edge_m: float = 0.2


@dataclass(frozen=True, eq=False)
class HeatSources:
    """All that the hazard grid needs from one sender at one moment."""

    sender: str
    stamp_ns: int
    """Of the newest picture that went into it."""
    emitters: tuple[Emitter, ...] = ()
    occluders: Occluders = field(default_factory=Occluders)
    sights: tuple[Sight, ...] = ()
    radiometric: bool = True
    """False if no camera measured kelvin. Finding no emitter then says nothing about safety."""
