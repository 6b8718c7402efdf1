"""The front end's masks, on the mapper's device and at its size."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from thermal4d_ros.frontend.results import CameraMasks, FlameMasks
from thermal4d_ros.frontend.segmentation import Plate
from thermal4d_ros.training.observation import Backdrop, Observation


def uploaded(plane: NDArray, observation: Observation) -> Tensor:
    """[H, W] from [h, w]."""
    size = observation.values.shape[::-1]
    if plane.shape[::-1] != size:
        smooth = cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        plane = smooth > 0 if plane.dtype == bool else smooth
    return torch.tensor(plane, device=observation.values.device)


class Motion(NamedTuple):
    """One picture, split. Every tensor is [H, W]."""

    observation: Observation
    previous: Observation | None
    """The camera's last picture that the mapper had."""
    backdrop: Backdrop
    moving: Tensor
    """Where something stands out that the surfaces must not learn."""
    behind: Tensor
    """The best guess of the values behind it."""
    unsettled: Tensor
    """`moving`, and a margin of pixels that changed lately."""
    plate: Plate | None

    @classmethod
    def of(
        cls,
        observation: Observation,
        previous: Observation | None,
        backdrop: Backdrop,
        masks: CameraMasks,
    ) -> "Motion":
        """Before the surfaces as they are now."""
        moving, unsettled = (uploaded(m, observation) for m in (masks.moving, masks.unsettled))
        behind = torch.where(backdrop.known, backdrop.values, 0)
        return cls(observation, previous, backdrop, moving, behind, unsettled, masks.plate)

    def surfaces(self) -> tuple[Observation, Tensor]:
        """The picture of the surfaces alone, and where [H, W] it shows them."""
        observation = self.observation
        still = observation.valid & ~self.unsettled
        if self.plate is None:
            return observation, still
        least, seen = (uploaded(plane, observation) for plane in self.plate)
        values = torch.where(still, observation.values, least)
        return replace(observation, values=values), still | (seen & observation.valid)


class Blob(NamedTuple):
    """One flame."""

    views: list[tuple[Motion, Tensor]]
    """The cameras that have a say, with the [H, W] pixels that show it."""
    centre_m: Tensor  # [3]
    located: bool

    @classmethod
    def of(cls, flame: FlameMasks, motions: list[Motion]) -> "Blob":
        """Among a set's pictures."""
        views = [(motions[i], uploaded(m, motions[i].observation)) for i, m in flame.masks.items()]
        return cls(views, motions[0].behind.new_tensor(flame.centre_m), flame.located)


def flame_pixels(motion: Motion, blobs: list[Blob]) -> Tensor:
    """[H, W] where one camera shows any of the flames."""
    masks = [mask for blob in blobs for other, mask in blob.views if other is motion]
    return torch.stack([torch.zeros_like(motion.moving), *masks]).any(0)
