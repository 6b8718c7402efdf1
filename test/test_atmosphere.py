"""The air between a solid and a camera."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import walls

from thermal4d_ros import Camera, Config, Frame, Reconstructor, load_scene
from thermal4d_ros.outputs.warming import warming
from thermal4d_ros.physics.planck import kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.scene.air import Attenuation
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
    atmosphere = {"model": "transmission", "extinction_per_m": EXTINCTION_PER_M} | atmosphere
    calibration = {"poses": False, "shading": False}
    config = Config(ambient_k=AIR_K, atmosphere=atmosphere, calibration=calibration)
    reconstructor = Reconstructor(config, has_floor=False)
    for frame in frames:
        reconstructor.add_frames([frame], steps)
    return reconstructor


def centre_k(scene, pose):
    return np.median(scene.render(replace(CAMERA, name="other"), pose).image[10:14, 14:18])


MODELS = [
    {"model": "transmission"},
    {"model": "attenuation"},
    {"model": "attenuation", "layers": 3},
]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_wall_seen_through_air_has_its_own_temperature_and_fades_with_range(tmp_path, model):
    trained([wall_frame(i, 10, apparent_k(10)) for i in range(2)], 5, **model).scene.save(tmp_path)
    scene = load_scene(tmp_path)
    assert WALL_K - apparent_k(10) > 4
    assert scene.query([[0, 0, 0]]).kelvin == pytest.approx([WALL_K], abs=0.7)
    for range_m in (5, 10, 25):
        seen_k = centre_k(scene, body_pose(0, 0, z_m=-range_m))
        assert seen_k == pytest.approx(apparent_k(range_m), abs=0.7)


@pytest.mark.parametrize(
    ("model", "extinction_per_m", "air_k"),
    [
        (MODELS[0], 0.02, 293.0),
        (MODELS[1], 0.012, 285.0),
        (MODELS[1], 0.006, 298.0),
        (MODELS[1], 0.0, 293.0),
        (MODELS[2], 0.008, 290.0),
    ],
    ids=str,
)
def test_unknown_air_is_measured_on_an_approach(model, extinction_per_m, air_k):
    config = Config(atmosphere=model, calibration={"poses": False})
    reconstructor = Reconstructor(config, has_floor=False)
    for index, range_m in enumerate(range(60, 28, -3)):
        air = extinction_per_m, air_k
        frame = walls.frame(2 * index, 325.0, 305.0, range_m=range_m, size=10, air=air)
        reconstructor.add_frames([frame], 8)
    scene = reconstructor.scene
    tolerance = 0.15 * extinction_per_m or 1e-3
    assert float(scene.air.extinction_per_m) == pytest.approx(extinction_per_m, abs=tolerance)
    panels_m = 10 * np.array([walls.LEFT, walls.RIGHT])
    assert scene.query(panels_m).kelvin == pytest.approx(
        [325, 305], abs=1.5 if model is MODELS[1] else 3
    )
    assert not warming(scene, config)


def test_without_a_model_solids_hold_what_the_camera_read():
    scene = trained([wall_frame(i, 10, apparent_k(10)) for i in range(2)], 2, model="none").scene
    assert scene.query([[0, 0, 0]]).kelvin == pytest.approx([apparent_k(10)], abs=0.5)


def test_the_attenuation_network_never_amplifies_and_depends_on_the_viewpoint():
    torch.manual_seed(0)
    air, points_m = Attenuation(0.01, 4, 16), 20 * torch.randn(200, 3)
    for parameter in air.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    extinctions_per_m = []
    for x_m in (-50.0, 50.0):
        viewpoint = Viewpoint(CAMERA, torch.tensor(body_pose(x_m, 0), dtype=torch.float32))
        transmittance, _ = air(points_m, viewpoint, 0.0)
        assert ((transmittance > 0) & (transmittance < 1)).all()
        extinctions_per_m.append(-transmittance.log() / (points_m - viewpoint.centre_m).norm(dim=1))
    assert not torch.allclose(*extinctions_per_m, rtol=0.01)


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
