"""A flame's images in a floor or a door. They are drawn, but hold no gas and are no fire."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.gas import Gas, Reflections
from thermal4d_ros.frontend.flame_ranging import Context
from thermal4d_ros.frontend.volumes import Volume

_LEAST_SHARE = 0.03  # of a flame's glow: less is the lit floor or its pan, ranged too far
_UNDER_M = 0.1  # the floor, from which gas is not just a flame's foot that is ranged too far


def split_reflections(
    volumes: Sequence[Volume], context: Context
) -> tuple[list[Volume], Reflections | None]:
    """The volumes with their real gas alone, and the rest with the mirror that each part is in."""
    real, images, mirrors = [], [], []
    for volume in volumes:
        gas, door = volume.gas, volume.flame.mirror
        floor_z_m = -np.inf if context.floor_z_m is None else context.floor_z_m
        is_image = (gas.means_m[:, 2] < floor_z_m - _UNDER_M) | (door is not None)
        glow = gas.opacities * gas.values
        if glow[is_image].sum() <= _LEAST_SHARE * glow.sum():
            real.append(volume)
            continue
        if not is_image.all():
            real.append(volume._replace(gas=gas.where(~is_image)))
        images.append(image := gas.where(is_image))
        planes = [(0, 0, 1, -floor_z_m)] * (context.floor_z_m is not None)
        planes += [] if door is None else [tuple(door)]
        eye_m = volume.flame.views[0].segmentation.image.view[:3, 3]
        mirrors.append(_first_met(np.array(planes), eye_m, image.means_m))
    return real, Reflections(Gas.join(images), np.concatenate(mirrors)) if images else None


def _first_met(planes: NDArray, eye_m: NDArray, points_m: NDArray) -> NDArray[np.float32]:
    """[N, 4] which of some planes [P, 4] the way to each point [N, 3] crosses first."""
    with np.errstate(all="ignore"):
        shares = (planes[:, :3] @ eye_m + planes[:, 3]) / ((eye_m - points_m) @ planes[:, :3].T)
    return np.asarray(planes[np.where(shares > 0, shares, np.inf).argmin(1)], np.float32)
