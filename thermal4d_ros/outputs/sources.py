"""The scene as heat sources."""

import numpy as np
from scipy.spatial import KDTree

from thermal4d_ros.config import Config
from thermal4d_ros.core.sources import MODEL, DepthView, HeatSources, sender_name
from thermal4d_ros.outputs.bodies import bodies
from thermal4d_ros.outputs.types import SolidSources, TemperatureField
from thermal4d_ros.outputs.warming import warming
from thermal4d_ros.scene.radiators import SENT_EMITTERS
from thermal4d_ros.scene.scene import Scene


def heat_sources(scene: Scene, config: Config) -> HeatSources:
    """What radiates, what shades, and how far the cameras see, in a radiometric scene."""
    soon_s = scene.time_s() + config.hazard.horizon_s
    hot_surfaces, occluders = scene.radiators(scene.surfaces, soon_s, SENT_EMITTERS)
    sights = []
    for depth_view in scene.sights:
        world_from_camera = depth_view.viewpoint.world_from_camera.double().cpu().numpy()
        world_from_camera[:3, 3] += scene.origin_m
        depth_m = depth_view.depth_m.cpu().numpy()
        # Only the detector, which sees every pixel of every frame, may call anything cold.
        cold = np.zeros(depth_m.shape, bool)
        sights.append(DepthView(depth_view.viewpoint.camera, world_from_camera, depth_m, cold))
    emitters = scene.newest.emitters + scene.newest.remembered + hot_surfaces
    sender = sender_name(MODEL, config.hazard.robot)
    return HeatSources(sender, scene.stamp_ns or 0, emitters, occluders, tuple(sights))


def solid_sources(
    scene: Scene, config: Config, sources: HeatSources, field: TemperatureField
) -> SolidSources:
    """The solids among a scene's sources, each as old as the nearest point of its field."""
    hot, heating = [e for e in sources.emitters if not e.flame], warming(scene, config)
    ages_s = {}
    if (parts := [*hot, *heating]) and len(field.points_m):
        tree = KDTree(field.points_m, balanced_tree=False, compact_nodes=False)
        _, rows = tree.query([part.position_m for part in parts])
        ages_s = dict(zip(parts, field.age_s[rows].tolist(), strict=True))
    return SolidSources(sources.stamp_ns, hot, bodies(scene), heating, ages_s)
