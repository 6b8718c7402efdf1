"""A smoke layer as it looks. It is no surface: it sinks and thickens, and has no depth to match."""

from dataclasses import dataclass

from torch import Tensor

from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.scene.sky import Sky

_BEFORE = 0.5  # share of the underside's depth, from which a wall may show the fringe under it


@dataclass(frozen=True, eq=False)
class SmokePicture:
    """A picture of it from one place, which other places see on its level underside."""

    picture: Sky
    """NaN where there is no smoke."""
    overhead_m: Tensor
    """[4] the point of the underside over that place, and how far over it that is."""

    def at(self, points_m: Tensor) -> tuple[Tensor, Tensor]:
        """[...] its values over or under points [..., 3], and from 0 to 1 whether it is there."""
        from_eye_m = points_m - self.overhead_m[:3]
        from_eye_m[..., 2] = self.overhead_m[3]
        return self.picture.towards(from_eye_m)

    def seen_from(
        self, viewpoint: Viewpoint, solid_m: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """[H, W] its values and its share of each pixel, among surfaces whose depth [H, W] is NaN
        where unknown. From above, it is not drawn."""
        rays = viewpoint.rays()
        depth_m = (self.overhead_m[2] - viewpoint.centre_m[2]) / rays[..., 2].clamp(min=1e-6)
        smoke, shares = self.at(viewpoint.unproject(depth_m))
        shown = (rays[..., 2] > 0) & (depth_m > 0)
        if solid_m is not None:
            shown &= ~(solid_m < _BEFORE * depth_m)
        return smoke, shares * shown
