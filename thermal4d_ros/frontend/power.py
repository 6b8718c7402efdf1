"""Each flame's place, size and radiant power."""

import math

import numpy as np

from thermal4d_ros.config import Config
from thermal4d_ros.core.depth_views import project
from thermal4d_ros.core.kernels import Floats
from thermal4d_ros.core.scale import Basis, ValueScale
from thermal4d_ros.core.sources import Emitter
from thermal4d_ros.frontend.masks import erode
from thermal4d_ros.frontend.ranging import NEAREST_M
from thermal4d_ros.frontend.volumes import Volume
from thermal4d_ros.physics.flux import black_exitance, flame_exitance, radiated_power

_MIXED_SHARE = 0.72  # of an opaque flame's radiance, from its dimmest pixels
_MIXING_EXPONENT = 2.3  # band emission against the share of unmixed gas: 1 for soot, 1.3 for heat
_CUT_SHARE = 0.1  # of a mean row's emission, lying on the edge of the image
_WHOLE_SHARE = 0.6  # of the brightest view's power, that a view which is not cut must show


def _mixed_gas_k(excess: Floats, scale: ValueScale, gas_k: float) -> Floats:
    """[N] the gas temperature behind pixels that add values [N] to their background.

    A dim pixel is either thin gas at `gas_k` or gas that has mixed with air, which thins the soot
    and cools it together. In a flame that is thin throughout, all are taken for the first, which
    radiates more. The more opaque its core, the more of its fringe is taken for the second.
    """
    ranked = np.sort(excess)
    mixed_share = _MIXED_SHARE * min(ranked[-1] / scale.value(gas_k), 1) ** 2
    middle = ranked[np.searchsorted(ranked.cumsum(), mixed_share * ranked.sum())]
    unmixed = np.clip((excess / middle) ** (1 / _MIXING_EXPONENT), 0.1, 1)
    return np.asarray(scale.ambient_k + unmixed * (gas_k - scale.ambient_k))


def measure_fire(volume: Volume, basis: Basis, config: Config) -> Emitter:
    """One emitter for a flame."""
    flame, gas, scale, gas_k = volume.flame, volume.gas, basis.scale, config.flames.gas_k
    weights = (gas.opacities * gas.values).astype(float)
    weights /= weights.sum()
    centre_m, ambient_k = weights @ gas.means_m, scale.ambient_k
    spread_m2 = weights @ (gas.means_m - centre_m) ** 2 + weights @ gas.sigmas_m**2
    power_w, whole_w, saturated = 0.0, 0.0, False
    for view in flame.views:
        if not view.excess.any():
            continue
        image, mixed_k = view.segmentation.image, _mixed_gas_k(view.excess, scale, gas_k)
        exitance = flame_exitance(
            scale.radiance(view.excess), mixed_k, ambient_k, scale.wavelength_um
        )
        # A clipped pixel says only "at least this hot", so it counts as the thickest flame.
        clipped = view.read(image.clipped)
        exitance[clipped] = np.maximum(exitance[clipped], black_exitance(gas_k, ambient_k))
        saturated |= bool(clipped.any())
        depth_m = float(project(image.view, centre_m[None])[0, 2])
        pixel_m2 = depth_m**2 / (image.camera.fx * image.camera.fy)
        shown_w = radiated_power(float(exitance.sum()), pixel_m2)
        shown_w *= math.exp(config.atmosphere.extinction_per_m * depth_m)
        # A thick flame shades itself, so it is brighter from some sides. The brightest one counts.
        power_w = max(power_w, shown_w)
        inner = erode(image.valid)
        inner[[0, -1]] = inner[:, [0, -1]] = False
        if exitance[~view.read(inner)].sum() <= _CUT_SHARE * exitance.sum() / len(exitance) ** 0.5:
            whole_w = max(whole_w, shown_w)
    camera_m = flame.views[0].segmentation.image.view[:3, 3] + basis.origin_m
    farthest_m = max(config.hazard.max_range_m, 2 * flame.depth_m)
    return Emitter(
        position_m=centre_m + basis.origin_m,
        extent_m=np.sqrt(12 * spread_m2),
        power_w=power_w,
        temperature_k=gas_k,
        flame=True,
        velocity_m_s=weights @ gas.velocity_m_s,
        saturated=saturated,
        seen_from_m=None if flame.depth_measured else camera_m,
        range_interval_m=None if flame.depth_measured else (NEAREST_M, farthest_m),
        partial=whole_w < _WHOLE_SHARE * power_w,
    )
