"""Fires that leave the picture. Looking away neither shrinks nor clears one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from thermal4d_ros.hazard.sources import LASTING_S, Emitter
from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.training.motion import Motion

_MOST = 256
_PUFFS_S = 1.0
_FLARE = 1.8  # more than a puff: such a rise is taken at once, not averaged in


def _same_fire(a: Emitter, b: Emitter) -> bool:
    return bool((np.abs(a.position_m - b.position_m) < 0.75 * (a.extent_m + b.extent_m)).all())


class _Shown(NamedTuple):
    """When a fire was in view, in the scene's time."""

    first_s: float
    last_s: float


def _seen_out(fire: Emitter, lasted: bool, motion: Motion, scene: Scene, hot_value: float) -> bool:
    """Whether a camera has a fire's place in clear view, and mostly cold.

    It takes the whole place for a fire that has lasted, and the centre for one that has not.
    """
    observation = motion.observation
    offsets = lasted * (np.indices((3, 3, 3)).reshape(3, -1).T / 2 - 0.5)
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


def _averaged(old: Emitter, new: Emitter, share: float) -> Emitter:
    return replace(
        new,
        position_m=old.position_m + share * (new.position_m - old.position_m),
        extent_m=old.extent_m + share * (new.extent_m - old.extent_m),
        power_w=old.power_w + share * (new.power_w - old.power_w),
    )


class FireMemory:
    """Keeps each fire as it was over its last puffs: one instant would soon be out of date."""

    def __init__(self, scene: Scene, flame_value: float) -> None:
        self._scene = scene
        self._flame_value = flame_value
        newest = scene.newest
        ages_s = dict.fromkeys(newest.emitters, 0.0) | newest.remembered_ages_s
        self._known = {fire: _Shown(-math.inf, newest.birth_s - s) for fire, s in ages_s.items()}

    def _in_view(self, motions: Sequence[Motion]) -> list[bool]:
        """Which known fires have their centre in a picture, all in one go."""
        centres_m = np.reshape([fire.position_m for fire in self._known], (-1, 3))
        points_m = motions[0].behind.new_tensor(centres_m - self._scene.origin_m)
        views = [motion.observation.viewpoint for motion in motions]
        return torch.stack([v.contains(v.project(points_m)[0]) for v in views]).any(0).tolist()

    def update(
        self, found: Sequence[Emitter], motions: Sequence[Motion], time_s: float, elapsed_s: float
    ) -> tuple[tuple[Emitter, ...], dict[Emitter, float]]:
        """The fires in view, and those out of it with the time when each was last seen."""
        fires, known, away = list(found), list(found), []
        shown = [_Shown(time_s, time_s)] * len(found)
        unmatched = list(range(len(found)))
        in_view = self._in_view(motions)
        for (old, (first_s, last_s)), visible in zip(self._known.items(), in_view, strict=True):
            index = next((i for i in unmatched if _same_fire(old, found[i])), None)
            if index is None:
                merged = any(_same_fire(old, fire) and fire.power_w > old.power_w for fire in found)
                lasted = not last_s - first_s < LASTING_S
                if not merged and not (
                    visible
                    and any(
                        _seen_out(old, lasted, m, self._scene, self._flame_value) for m in motions
                    )
                ):
                    away.append(old)
                continue
            unmatched.remove(index)
            new, shown[index] = found[index], _Shown(first_s, time_s)
            if new.partial:
                lost = old.range_interval_m is None and new.range_interval_m is not None
                if lost or new.power_w < old.power_w:
                    fires[index] = old
                if lost or new.power_w < (1 if old.partial else _FLARE) * old.power_w:
                    known[index] = old
            elif (
                not old.partial
                and (old.range_interval_m is None) == (new.range_interval_m is None)
                and new.power_w < _FLARE * old.power_w
            ):
                known[index] = _averaged(old, new, 1 - math.exp(-elapsed_s / _PUFFS_S))
        away = sorted(away, key=lambda fire: -fire.power_w)[:_MOST]
        every = dict(zip(known, shown, strict=True)) | {fire: self._known[fire] for fire in away}
        self._known = dict(sorted(every.items(), key=lambda item: -item[0].power_w))
        return tuple(fires), {fire: every[fire].last_s for fire in away}
