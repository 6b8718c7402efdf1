"""Open air: a clear sky over level ground, round which fixed cameras watch a flame."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from thermal4d_ros import Reconstructor, load_scene
from thermal4d_ros.mapping.observation import Observation
from thermal4d_ros.mapping.surfaces.open_air import find_open_air
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.sim import Ring, Simulation

RING = Ring(3, (0.0, 0.0, 1.5), radius_m=8.0, height_m=2.4, arc_deg=150)
RIG = Simulation(RING, fire=None, width=80, height=64, fov_deg=50)
NOVEL = replace(RIG, rig=replace(RING, count=2, arc_deg=100))


def rays_of(camera, pose):
    rows, columns = np.mgrid[: camera.height, : camera.width]
    rays = np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(camera.k).T
    return rays @ pose[:3, :3].T


def outdoors(camera, pose):
    """Kelvin and depth. The sky, and the sunlit ground through more and more air, are in bands."""
    rays = rays_of(camera, pose)
    sine = rays[..., 2] / np.linalg.norm(rays, axis=-1)
    sky_k = 230 + 63 * (1 - np.exp(-0.25 / sine.clip(1e-3)))
    ground_k = 293 + 14 * (1 - np.exp(8 * sine.clip(max=0)))
    depth_m = np.where(sine < 0, -pose[2, 3] / rays[..., 2], np.nan)
    return np.where(sine > 0, sky_k, ground_k).astype("f4"), depth_m


def frames_of(kelvin_of):
    frames = []
    for index, (name, camera) in enumerate(RIG.cameras.items()):
        pose = RIG.world_from_camera(name, 0)
        kelvin = kelvin_of(camera, pose)
        kelvin += np.random.default_rng(index).normal(0, 0.1, kelvin.shape)
        frames.append(Frame(camera, 0, pose, kelvin))
    return frames


@cache
def scene():
    reconstructor = Reconstructor(RIG.config(threads=1))
    reconstructor.add_frames(frames_of(lambda *view: outdoors(*view)[0]), 0)
    return reconstructor.scene


def test_nothing_hangs_in_the_air():
    heights_m = scene().surfaces.means_m[:, 2].numpy() + scene().origin_m[2]
    assert len(heights_m) > 100
    assert (heights_m < 0.3).mean() > 0.99


def test_a_new_view_has_the_sky_without_depth_and_the_ground_with_it(tmp_path):
    scene().save(tmp_path)
    camera, pose = NOVEL.cameras["cam0"], NOVEL.world_from_camera("cam0", 0)
    view, (true_k, true_m) = load_scene(tmp_path).render(camera, pose), outdoors(camera, pose)
    sky = np.isnan(true_m)
    assert np.isnan(view.depth_m[sky]).all()
    assert (abs(view.image - true_k)[sky] < 1).mean() > 0.9
    assert np.median(np.nan_to_num(abs(view.depth_m / true_m - 1)[~sky], nan=1)) < 0.08


def test_the_sky_is_unknown_where_no_camera_looked():
    away = RIG.world_from_camera("cam1", 0) @ np.diag([-1, 1, -1, 1])
    assert np.isnan(scene().render(RIG.cameras["cam1"], away).image[:20]).all()


@pytest.mark.parametrize("window_k", [283.0, 260.0])
def test_a_cold_window_is_no_sky(window_k):
    def room(camera, pose):
        kelvin = np.full((camera.height, camera.width), 293, "f4")
        kelvin[2:20, 5:75] = window_k
        return ndimage.gaussian_filter(kelvin, 0.7)

    observation = Observation.of(frames_of(room)[0], scene())
    assert find_open_air(observation, observation.valid, scene()) is None


def test_a_wall_under_the_sky_is_neither_sky_nor_ground():
    def yard(camera, pose):
        kelvin = outdoors(camera, pose)[0]
        kelvin[16:40] = 300
        return kelvin

    observation = Observation.of(frames_of(yard)[0], scene())
    sky, ground = find_open_air(observation, observation.valid, scene())
    assert sky[:14].all()
    assert not (sky | ground)[18:40].any()
