"""How much each voxel of a flame absorbs and emits, by multiplicative tomography."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.training.flames.voxels import Hull, Projector

_ROUNDS = 6
_MOST_EMISSIVITY = 0.9
_TRUST_IN_LAST = 0.8
_SMOOTHED_ROUNDS = (1,)
_SHARPENED_ROUNDS = (2, 3)
_SHARPENING = 0.26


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
    centre_m = hull.points_m.mean(0)
    rays = functional.normalize(
        torch.stack([p.motion.observation.viewpoint.centre_m for p in projectors]) - centre_m, dim=1
    )
    # Only crossing rays can tell where a sheet is; a narrow rig would flatten the flame instead.
    sharpening = _SHARPENING * (1 - (rays @ rays.T).square().min())
    for done in range(_ROUNDS):
        if done == 1 and expected.sum() > 0:
            extinction = extinction.lerp(
                expected * (extinction.sum() / expected.sum()), _TRUST_IN_LAST
            )
        if done in _SMOOTHED_ROUNDS:
            extinction = hull.smooth(extinction[None], torch.ones_like(extinction), 1)[0]
        if done in _SHARPENED_ROUNDS:
            # Flame burns in sheets, and the updates alone would settle for an even haze.
            extinction = extinction * (extinction / extinction.mean()) ** sharpening
        for projector, wanted in zip(projectors, depths, strict=True):
            ratio = projector.back(wanted) / projector.back(projector.forward(extinction)).clamp(
                min=1e-9
            )
            extinction = extinction * torch.where(projector.clear, ratio.clamp(1e-3, 1e3), 1)
    return extinction
