"""Each flame's place, size and radiant power."""

import math

import torch
from torch import Tensor

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.sources import Emitter
from thermal4d_ros.physics.flux import black_exitance, radiated_power
from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.training.filters import dilate
from thermal4d_ros.training.flames.blobs import Blob

_MIXED_SHARE = 0.72  # of an opaque flame's radiance, from its dimmest pixels
_MIXING_EXPONENT = 2.3  # band emission against the share of unmixed gas: 1 for soot, 1.3 for heat
_CUT_SHARE = 0.1  # of a mean row's emission, lying on the edge of the picture
_NEAREST_M = 0.3


def _exitance(excess: Tensor, scene: Scene, gas_k: float) -> Tensor:
    """[H, W] W/m² of a flame that adds values [H, W] to its background.

    A dim pixel is either thin gas at `gas_k` or gas that has mixed with air, which thins the soot
    and cools it together. In a flame that is thin throughout, all are taken for the first, which
    radiates more. The more opaque its core, the more of its fringe is taken for the second.
    """
    scale, ambient_k = scene.basis.scale, scene.ambient_k
    ranked = excess[excess > 0].sort().values
    if len(ranked) == 0:
        return excess
    mixed_share = _MIXED_SHARE * (ranked[-1] / scale.value(gas_k)).clamp(max=1) ** 2
    middle = ranked[(ranked.cumsum(0) < mixed_share * ranked.sum()).sum()]
    unmixed = ((excess / middle) ** (1 / _MIXING_EXPONENT)).clamp(0.1, 1)
    mixed_k = ambient_k + unmixed * (gas_k - ambient_k)
    grey = (excess / scale.values(mixed_k)).clamp(max=1) * black_exitance(mixed_k, ambient_k)
    return grey.maximum(scale.exitance_w_m2(excess))


def measure_fire(
    blob: Blob, table: Transients, emission: Tensor, scene: Scene, config: Config
) -> Emitter:
    """One emitter for a flame's Gaussians, which emit in proportion to `emission` [N]."""
    weights, gas_k = emission / emission.sum(), config.flames.gas_k
    centre_m = weights @ table.means_m
    spread_m2 = weights @ ((table.means_m - centre_m) ** 2 + table.scales_m**2)
    powers_w, whole_w, saturated = [], [], False
    for motion, mask in blob.views:
        if not mask.any():
            continue
        observation, camera = motion.observation, motion.observation.viewpoint.camera
        exitance = _exitance((observation.values - motion.behind).clamp(min=0) * mask, scene, gas_k)
        # A clipped pixel says only "at least this hot", so it counts as the thickest flame.
        black = exitance.clamp(min=black_exitance(gas_k, scene.ambient_k))
        exitance = torch.where(observation.clipped, black, exitance) * mask
        saturated |= bool((observation.clipped & mask).any())
        depth_m = observation.viewpoint.project(centre_m)[1]
        power_w = float(radiated_power(exitance.sum(), depth_m**2 / (camera.fx * camera.fy)))
        power_w *= math.exp(config.atmosphere.extinction_per_m * float(depth_m))
        edge = dilate(~observation.valid)
        edge[[0, -1]], edge[:, [0, -1]] = True, True
        cut = exitance[edge].sum() > _CUT_SHARE * exitance.sum() / mask.sum() ** 0.5
        powers_w.append(power_w)
        if not cut:
            whole_w.append(power_w)
    # A thick flame shades itself, so it is brighter from some sides. The brightest one counts.
    power_w = max(powers_w)
    camera_m = blob.views[0][0].observation.viewpoint.centre_m
    return Emitter(
        position_m=centre_m.double().cpu().numpy() + scene.origin_m,
        extent_m=(12 * spread_m2).sqrt().double().cpu().numpy(),
        power_w=power_w,
        temperature_k=gas_k,
        flame=True,
        velocity_m_s=(weights @ table.velocity_m_s).double().cpu().numpy(),
        saturated=saturated,
        seen_from_m=None if blob.located else camera_m.double().cpu().numpy() + scene.origin_m,
        range_interval_m=None
        if blob.located
        else (_NEAREST_M, max(config.hazard.max_range_m, 2 * blob.depth_m)),
        partial=max(whole_w, default=0.0) < 0.6 * power_w,
    )
