"""A scene turned back to a past stamp, for all that reads only a scene's present."""

import copy
from dataclasses import replace

from thermal4d_ros.errors import InputError
from thermal4d_ros.scene.gaussians import Drawable
from thermal4d_ros.scene.history import STAMP_SLACK_S, History
from thermal4d_ros.scene.scene import Scene


def snapshot(scene: Scene, stamp_ns: int | None) -> Scene:
    """With the flames and movers of the last set of frames by a stamp. It shares the scene's
    tensors, so it is only for reading."""
    time_s = scene.time_s(stamp_ns)
    generation = scene.history.at(time_s)
    if generation is None or time_s < -STAMP_SLACK_S:
        raise InputError(f"the scene starts later, at {scene.basis.origin_ns / 1e9:.6f} s")
    past = copy.copy(scene)
    past.stamp_ns = scene.stamp_ns if stamp_ns is None else stamp_ns
    past.history, past.sights = History(scene.device), []
    past.history.append(replace(generation, movers=scene.movers_at(generation, generation.birth_s)))
    return past


def content(scene: Scene) -> Drawable:
    """Every Gaussian of a scene's present, as it radiates: with no air before it."""
    now = scene.newest
    surfaces = scene.surfaces.at(scene.time_s(), scene.basis.scale)
    return Drawable.join([surfaces.drawable(), now.movers.drawable(), now.flames_at(now.birth_s)])
