"""Each flame's radiant power, and the memory of fires that are out of view."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.sources import Emitter
from thermal4d_ros.physics.flux import black_exitance, flame_exitance, radiated_power
from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.training.blobs import Blob
from thermal4d_ros.training.filters import dilate
from thermal4d_ros.training.motion import Motion

_CUT_SHARE = 0.01  # of a flame's emission at the edge of the picture
_NEAREST_M = 0.3
_MOST_REMEMBERED = 64


def measure_fire(
    blob: Blob, table: Transients, emission: Tensor, scene: Scene, config: Config
) -> Emitter:
    """One emitter for a flame's Gaussians, which emit in proportion to `emission` [N]."""
    weights, gas_k = emission / emission.sum(), config.flames.gas_k
    centre_m = weights @ table.means_m
    spread_m2 = weights @ ((table.means_m - centre_m) ** 2 + table.scales_m**2)
    whole_w, cut_w, saturated = [], [], False
    for motion, mask in blob.views:
        if not mask.any():
            continue
        observation, camera = motion.observation, motion.observation.viewpoint.camera
        radiance = scene.basis.scale.radiance(observation.values - motion.behind)
        exitance = flame_exitance(radiance, gas_k, scene.ambient_k)
        # A clipped pixel says only "at least this hot", so it counts as the thickest flame.
        black = exitance.clamp(min=black_exitance(gas_k, scene.ambient_k))
        exitance = torch.where(observation.clipped, black, exitance) * mask
        saturated |= bool((observation.clipped & mask).any())
        depth_m = observation.viewpoint.project(centre_m)[1]
        power_w = float(radiated_power(exitance.sum(), depth_m**2 / (camera.fx * camera.fy)))
        edge = dilate(~observation.valid)
        edge[[0, -1]], edge[:, [0, -1]] = True, True
        cut = exitance[edge].sum() > _CUT_SHARE * exitance.sum() / mask.sum() ** 0.5 * 10
        (cut_w if cut else whole_w).append(power_w)
    # A camera that sees far less than the others has something in its way.
    clear_w = [power_w for power_w in whole_w if power_w > 0.6 * max(whole_w + cut_w)]
    camera_m = blob.views[0][0].observation.viewpoint.centre_m
    return Emitter(
        position_m=centre_m.double().cpu().numpy() + scene.origin_m,
        extent_m=(12 * spread_m2).sqrt().double().cpu().numpy(),
        power_w=float(np.mean(clear_w)) if clear_w else max(cut_w),
        temperature_k=gas_k,
        flame=True,
        velocity_m_s=(weights @ table.velocity_m_s).double().cpu().numpy(),
        saturated=saturated,
        seen_from_m=None if blob.located else camera_m.double().cpu().numpy() + scene.origin_m,
        range_interval_m=None
        if blob.located
        else (_NEAREST_M, max(config.hazard.max_range_m, 2 * blob.depth_m)),
        partial=not clear_w,
    )


def _same_fire(a: Emitter, b: Emitter) -> bool:
    return bool((np.abs(a.position_m - b.position_m) < 0.75 * (a.extent_m + b.extent_m)).all())


def _seen_out(fire: Emitter, motion: Motion, scene: Scene, hot_value: float) -> bool:
    """Whether a camera has the whole of a fire's place in clear view, and mostly cold."""
    observation = motion.observation
    offsets = np.indices((3, 3, 3)).reshape(3, -1).T / 2 - 0.5
    points_m = observation.values.new_tensor(
        fire.position_m + offsets * fire.extent_m - scene.origin_m
    )
    pixels, depth_m = observation.viewpoint.project(points_m)
    if not (
        observation.viewpoint.contains(pixels) & (sample(observation.valid, pixels) > 0.5)
    ).all():
        return False
    hidden = sample(motion.backdrop.measured_depth_m, pixels, "nearest") < depth_m - float(
        fire.extent_m.max()
    )
    warm = (observation.values >= hot_value) | motion.moving | observation.clipped
    return bool((hidden | (sample(warm, pixels, "nearest") > 0)).float().mean() < 0.4)


def track_fires(
    found: Sequence[Emitter], motions: Sequence[Motion], scene: Scene, config: Config
) -> tuple[tuple[Emitter, ...], tuple[Emitter, ...]]:
    """The fires in view, and those remembered. Looking away neither shrinks nor clears one."""
    fires, remembered = list(found), []
    hot_value = scene.basis.scale.value(config.flames.threshold_k)
    for old in scene.newest.emitters + scene.newest.remembered:
        same = [index for index, fire in enumerate(found) if _same_fire(old, fire)]
        if not same and not any(_seen_out(old, motion, scene, hot_value) for motion in motions):
            remembered.append(old)
        for index in same[:1]:
            better_placed = (
                old.range_interval_m is None and fires[index].range_interval_m is not None
            )
            if (found[index].partial and fires[index].power_w < old.power_w) or (
                found[index].partial and better_placed
            ):
                fires[index] = old
    remembered.sort(key=lambda fire: -fire.power_w)
    return tuple(fires), tuple(remembered[:_MOST_REMEMBERED])
