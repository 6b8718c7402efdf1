"""How much each voxel of a flame absorbs and emits, by multiplicative tomography."""

from collections.abc import Sequence

import torch
from torch import Tensor

from thermal4d_ros.training.voxels import Hull, Projector

_ROUNDS = 6
_MOST_EMISSIVITY = 0.9
_TRUST_IN_LAST = 0.8
_SMOOTHED_ROUNDS = (1,)
_SHARPENED_ROUNDS = (2, 3)
_SHARPENING = 0.22


def optical_depth(projector: Projector, mask: Tensor, source_value: float) -> Tensor:
    """[P] of gas that glows at `source_value`, along each ray. Unlike radiance, it adds up."""
    motion = projector.motion
    excess = (motion.observation.values - motion.behind) * mask
    emissivity = excess / (source_value - motion.behind).clamp(min=0.1 * source_value)
    return projector.shrink(-(-emissivity.clamp(0, _MOST_EMISSIVITY)).log1p())


def extinction_per_m(
    hull: Hull, projectors: Sequence[Projector], depths: Sequence[Tensor], expected: Tensor
) -> Tensor:
    """[N] that gives each camera its optical depths [P].

    A few cameras leave most of a volume open. Multiplicative updates end at the solution nearest
    to where they start, so they start from the last frame's flame, carried here by the flow:
    what turned past the cameras earlier then still counts.
    """
    extinction = hull.plausible
    for done in range(_ROUNDS):
        if done == 1 and expected.sum() > 0:
            extinction = extinction.lerp(
                expected * (extinction.sum() / expected.sum()), _TRUST_IN_LAST
            )
        if done in _SMOOTHED_ROUNDS:
            extinction = hull.smooth(extinction[None], torch.ones_like(extinction), 1)[0]
        if done in _SHARPENED_ROUNDS:
            # Flame burns in sheets, and the updates alone would settle for an even haze.
            extinction = extinction * (extinction / extinction.mean()) ** _SHARPENING
        for projector, wanted in zip(projectors, depths, strict=True):
            ratio = projector.back(wanted) / projector.back(projector.forward(extinction)).clamp(
                min=1e-9
            )
            extinction = extinction * torch.where(projector.clear, ratio.clamp(1e-3, 1e3), 1)
    return extinction
