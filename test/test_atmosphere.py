"""The air between a solid and a camera."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from thermal4d_ros import Camera, Config, Frame, Reconstructor, load_scene
from thermal4d_ros.physics.planck import kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.sim import body_pose

AIR_K, WALL_K, EXTINCTION_PER_M = 290.0, 320.0, 0.02
CAMERA = Camera("c", 32, 24, 300.0, 300.0, 15.5, 11.5)


def apparent_k(range_m, extinction_per_m=EXTINCTION_PER_M, wall_k=WALL_K):
    clear = np.exp(-extinction_per_m * range_m)
    wall, air = radiance_from_kelvin(np.array([wall_k, AIR_K]))
    return float(kelvin_from_radiance(clear * wall + (1 - clear) * air))


def wall_frame(index, range_m, kelvin):
    """Looking along z at the same piece of a plain wall at z = 0, from any range."""
    camera = replace(CAMERA, fx=30.0 * range_m, fy=30.0 * range_m)
    image, depth_m = (np.full((24, 32), value, np.float32) for value in (kelvin, range_m))
    return Frame(camera, (index + 1) * 10**9, body_pose(0, 0, z_m=-range_m), image, depth_m=depth_m)


def trained(frames, steps, **atmosphere):
    atmosphere = {"solids": True, "extinction_per_m": EXTINCTION_PER_M} | atmosphere
    calibration = {"poses": False, "shading": False}
    config = Config(ambient_k=AIR_K, atmosphere=atmosphere, calibration=calibration)
    reconstructor = Reconstructor(config, has_floor=False)
    for frame in frames:
        reconstructor.add_frames([frame], steps)
    return reconstructor


def centre_k(scene, pose):
    return np.median(scene.render(replace(CAMERA, name="other"), pose).image[10:14, 14:18])


def test_a_wall_seen_through_air_has_its_own_temperature_and_fades_with_range(tmp_path):
    trained([wall_frame(i, 10, apparent_k(10)) for i in range(2)], 5).scene.save(tmp_path)
    scene = load_scene(tmp_path)
    assert WALL_K - apparent_k(10) > 4
    assert scene.query([[0, 0, 0]]).kelvin == pytest.approx([WALL_K], abs=0.7)
    for range_m in (5, 10, 25):
        seen_k = centre_k(scene, body_pose(0, 0, z_m=-range_m))
        assert seen_k == pytest.approx(apparent_k(range_m), abs=0.7)


def test_air_that_is_thicker_than_its_setting_is_learned():
    frames = [wall_frame(i, r, apparent_k(r, 0.03)) for i, r in enumerate([10, 20] * 3)]
    scene = trained(frames, 50).scene
    near_k, far_k = (
        np.median(scene.render(f.camera, f.world_from_camera).image) for f in frames[:2]
    )
    true_k, set_k = (apparent_k(10, per_m) - apparent_k(20, per_m) for per_m in (0.03, 0.02))
    assert abs(near_k - far_k - true_k) < 0.5 * (true_k - set_k)


def test_emissivity_is_learned_in_the_coarse_stage_and_then_fixed():
    frames = [wall_frame(0, 10, apparent_k(10))]
    reconstructor, emissivities = trained(frames, 0), []
    scene = reconstructor.scene
    reconstructor.refine(
        [frames], 20, lambda: emissivities.append(scene.surfaces.optics[:, 0].clone())
    )
    assert emissivities[1].any()
    assert not torch.equal(emissivities[0], emissivities[1])
    assert torch.equal(emissivities[1], emissivities[-1])
    assert (0.95 * emissivities[-1].exp()).max() <= 1


@pytest.mark.parametrize("view_dependence", [False, True])
def test_a_surface_looks_different_from_another_side_only_if_allowed(view_dependence):
    scene = trained([wall_frame(0, 10, apparent_k(10))], 0).scene
    frames = []
    for index, (tilt_rad, kelvin) in enumerate(
        [(0.4, apparent_k(10) + 1), (-0.4, apparent_k(10) - 1)]
    ):
        frame = wall_frame(index, 10, kelvin)
        pose = body_pose(0, 0, pitch_rad=tilt_rad) @ frame.world_from_camera
        frames.append(replace(frame, world_from_camera=pose, depth_m=None))
    config = Config(atmosphere={"view_dependence": view_dependence}, calibration={"poses": False})
    Reconstructor(config, scene=scene).refine([[frame] for frame in frames], 120)

    def contrast_k():
        return -np.diff([centre_k(scene, frame.world_from_camera) for frame in frames])[0]

    # Tilted Gaussians can hide each other to the same end, so take only the harmonics away.
    whole_k = contrast_k()
    scene.surfaces.optics[:, 1:] = 0
    assert (whole_k - contrast_k() > 0.5) == view_dependence
