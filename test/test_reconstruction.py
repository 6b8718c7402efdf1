"""The online model against the simulator's truth."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from thermal4d_ros import InputError, Reconstructor
from thermal4d_ros.outputs.clouds import temperature_field
from thermal4d_ros.outputs.flame_velocity import flame_velocity
from thermal4d_ros.outputs.sources import heat_sources
from thermal4d_ros.sim.fire import Fire
from thermal4d_ros.sim.rigs import Ring, Robot, body_pose
from thermal4d_ros.sim.room import AMBIENT_K, CABINET
from thermal4d_ros.sim.simulation import Simulation

DRIVE = Simulation(Robot(start_x_m=1.0), duration_s=1.6)
RING = Simulation(Ring(), duration_s=0.4, rate_hz=30)


@cache
def trained(simulation, steps=0):
    reconstructor = Reconstructor(simulation.config())
    for t_s in simulation.times_s:
        reconstructor.add_frames(simulation.frames(t_s), steps)
    return reconstructor.scene


def aside(simulation, scene):
    """A view from 0.3 m beside and above the last pose, with its true image and depth."""
    t_s, camera = simulation.times_s[-1], replace(simulation.cameras["left"], name="aside")
    pose = body_pose(0, -0.3, z_m=0.2) @ simulation.world_from_camera("left", t_s)
    truth_k, depth_m = simulation.view(camera, pose, t_s), simulation.truth.depth_m(camera, pose)
    return scene.render(camera, pose), truth_k, depth_m


def velocities(simulation):
    """Estimated and true velocity, and confidence, where there truly is flame."""
    flames, t_s = trained(simulation).newest_flames(), simulation.times_s[-1]
    field = flame_velocity(flames.gas, flames.basis, simulation.config())
    burning = simulation.truth.gas_k(field.points_m, t_s) > 600
    assert burning.sum() > 100
    truth = simulation.truth.velocity_m_s(field.points_m[burning], t_s)
    return field.velocity_m_s[burning], truth, field.confidence[burning]


def test_a_novel_view_has_the_true_depth_and_temperature():
    view, truth_k, depth_m = aside(DRIVE, trained(DRIVE, 8))
    assert np.isfinite(view.image).mean() > 0.85
    assert np.nanmedian(np.abs(view.depth_m / depth_m - 1)) < 0.04
    assert np.nanmedian(np.abs(view.image - truth_k)) < 0.2
    flame = truth_k > 500
    assert np.median(np.abs(view.image - truth_k)[flame]) < 60
    assert view.moving[flame].min() > 0


def test_training_improves_on_seeding():
    errors_k = []
    for steps in (0, 8):
        view, truth_k, _ = aside(DRIVE, trained(DRIVE, steps))
        errors_k.append(np.nanmean(np.abs(view.image - truth_k)[truth_k < 340].clip(max=5)))
    assert errors_k[1] < 0.9 * errors_k[0]


def test_flame_stays_out_of_the_surfaces():
    scene = trained(DRIVE, 8)
    surfaces_k = scene.basis.scale.image(scene.surfaces.values)
    heights_m = scene.surfaces.means_m[:, 2] + scene.origin_m[2]
    assert surfaces_k[heights_m > 0.4].max() < 400


@pytest.mark.parametrize("simulation", [DRIVE, RING], ids=["stereo", "ring"])
def test_the_fire_has_its_true_place_power_and_flux(simulation):
    scene, t_s = trained(simulation), simulation.times_s[-1]
    fire = max(heat_sources(scene, simulation.config()).emitters, key=lambda e: e.power_w)
    assert fire.flame
    assert np.linalg.norm(fire.position_m - simulation.fire.centre_m) < 0.2
    assert 0.85 < fire.power_w / simulation.truth.power_w(t_s) < 1.4
    points_m = simulation.fire.centre_m + np.array([[-0.9, 0, 0], [0, -0.9, 0], [-1.2, -0.6, 0]])
    ratio = scene.query(points_m).heat_flux / simulation.truth.flux_w_m2(points_m, t_s)
    assert ((ratio > 0.75) & (ratio < 1.4)).all()


def test_queries_tell_flame_from_solid_from_air():
    front_m = [CABINET.low_m[0], 2.05, 0.85]  # at half height, below its vents
    probes = trained(DRIVE, 8).query([DRIVE.fire.centre_m, front_m, [3.0, 1.0, 1.0]])
    assert probes.kelvin == pytest.approx([1000, CABINET.kelvin, AMBIENT_K], rel=0.015)
    assert probes.kinetic_kelvin[0] == probes.kelvin[0]
    assert 1 < probes.kinetic_kelvin[1] - probes.kelvin[1] < 3
    assert probes.velocity[0, 2] > 0.8
    assert not probes.velocity[1:].any()


def test_space_never_observed_is_nan():
    scene = trained(DRIVE, 8)
    behind, past_the_wall, underground = [-1.0, -1.5, 1.0], [11.0, 4.0, 1.0], [3.0, 1.0, -3.0]
    probes = scene.query([behind, past_the_wall, underground, [1e7, 0, 0], [np.nan, 0, 0]])
    assert all(np.isnan(answers).all() for answers in probes)
    before = scene.query([[3.0, 1.0, 1.0]], [DRIVE.start_ns - 10**9])
    assert all(np.isnan(answers).all() for answers in before)
    backwards = body_pose(0, 0, np.pi) @ DRIVE.world_from_camera("left", 0)
    view = scene.render(DRIVE.cameras["left"], backwards)
    assert np.isnan(view.image).all()
    assert np.isnan(view.depth_m).all()


def test_a_first_depth_that_was_too_long_does_not_show_what_is_behind_a_wall(monkeypatch):
    scene = trained(DRIVE, 8)
    too_long = [replace(s, depth_m=3 * s.depth_m) for s in scene.observed_space.items]
    monkeypatch.setattr(scene.observed_space, "items", too_long)
    points_m = [[3.0, 0.0, 1.0], [11.0, 0.0, 1.0], [5.0, 0.0, -1.0]]
    local_m = torch.tensor(points_m - scene.origin_m, dtype=torch.float32)
    assert torch.stack([s.covers(local_m) for s in too_long]).any(0).all()
    assert np.isnan(scene.query(points_m).kelvin).tolist() == [False, True, True]


def test_an_empty_scene_knows_nothing():
    scene, config = Reconstructor().scene, DRIVE.config()
    assert np.isnan(scene.render(DRIVE.cameras["left"], np.eye(4)).image).all()
    assert all(np.isnan(answers).all() for answers in scene.query([[0, 0, 1]]))
    assert len(temperature_field(scene, config).points_m) == 0


@pytest.mark.parametrize(
    "simulation",
    [RING, replace(RING, fire=Fire.jet(), rig=Ring(target_m=(4.2, 2.2, 0.7), arc_deg=150))],
    ids=["pool", "sideways jet"],
)
def test_velocity_comes_from_the_images(simulation):
    found, truth, _ = velocities(simulation)
    mean, true_mean = found.mean(0), truth.mean(0)
    assert mean @ simulation.fire.axes[0] > 0.85 * np.linalg.norm(mean)
    assert 0.65 < np.linalg.norm(mean) / np.linalg.norm(true_mean) < 1.4


def test_a_stereo_pair_reads_a_sideways_jet_as_sideways():
    simulation = replace(DRIVE, fire=Fire.jet(), duration_s=0.4, rate_hz=30)
    found, truth, _ = velocities(simulation)
    rightwards = simulation.world_from_camera("left", 0.4)[:3, 0]
    assert found.mean(0) @ rightwards == pytest.approx(truth.mean(0) @ rightwards, rel=0.4)
    assert abs(found[:, 2].mean()) < 0.2


def test_confidence_predicts_the_error():
    towards = replace(Fire.jet(), base_m=(4.8, 2.4, 0.7), direction=(-0.8, -0.5, 0.3))
    narrow = replace(DRIVE, fire=towards, duration_s=0.4, rate_hz=30)
    slow = replace(RING, duration_s=0.8, rate_hz=9)
    errors, confidences = [], []
    for simulation in (RING, narrow, slow):
        found, truth, confidence = velocities(simulation)
        errors.append(np.linalg.norm(found - truth, axis=1) / np.linalg.norm(truth, axis=1))
        confidences.append(confidence)
    for hard in (1, 2):
        assert confidences[hard].mean() < 0.7 * confidences[0].mean()
        assert errors[hard].mean() > errors[0].mean()
    assert confidences[2].mean() < 0.3
    error, confidence = np.concatenate(errors), np.concatenate(confidences)
    sure, unsure = confidence > np.quantile(confidence, 0.75), confidence < np.median(confidence)
    assert error[sure].mean() < 0.7 * error[unsure].mean()


def test_another_flow_estimator_can_be_used():
    def leftwards(first, second):
        return np.full((*first.shape, 2), (6.0, 0.0), np.float32)

    simulation = replace(DRIVE, duration_s=0.2)
    reconstructor = Reconstructor(simulation.config(), flow=leftwards)
    for t_s in simulation.times_s:
        reconstructor.add_frames(simulation.frames(t_s), 0)
    mean = reconstructor.scene.flame_gaussians().velocities_m_s.mean(0)
    assert mean @ simulation.world_from_camera("left", 0)[:3, 0] < -0.8 * np.linalg.norm(mean)


def test_a_fire_keeps_its_power_out_of_view_and_clears_when_seen_out():
    simulation = Simulation(fire=Fire(off_s=1.2))
    reconstructor, near_m = Reconstructor(simulation.config()), [[4.05, 1.65, 0.6]]

    def look(start_s, yaws_rad):
        for index, yaw_rad in enumerate(yaws_rad):
            frames = simulation.frames(start_s + index / 15, body_pose(1.5, 0, yaw_rad))
            reconstructor.add_frames(frames, 0)
        return reconstructor.scene.query(near_m).heat_flux[0]

    watched = look(0, [0] * 6)
    assert watched > 2500
    assert look(0.4, np.linspace(0, -1.5, 12)) == pytest.approx(watched, rel=0.4)
    assert reconstructor.scene.query([simulation.fire.centre_m]).kelvin[0] == 1000
    assert look(1.2, [-1.5] * 3) > 2500
    assert look(1.4, [0] * 4) < 500


def one_camera(with_depth):
    simulation = Simulation(Robot(speed_m_s=0, start_x_m=1.5), duration_s=0.3)
    reconstructor = Reconstructor(simulation.config())
    for t_s in simulation.times_s:
        frame = simulation.frames(t_s)[0]
        depth_m = simulation.truth.depth_m(frame.camera, frame.world_from_camera)
        reconstructor.add_frames([replace(frame, depth_m=depth_m) if with_depth else frame], 2)
    scene = reconstructor.scene
    fire = max(heat_sources(scene, simulation.config()).emitters, key=lambda e: e.power_w)
    return scene.render(frame.camera, frame.world_from_camera), depth_m, fire


def test_one_fixed_camera_admits_that_it_has_no_depth():
    view, _, fire = one_camera(with_depth=False)
    assert np.isfinite(view.image).mean() > 0.9
    assert np.isnan(view.depth_m).all()
    near_m, far_m = fire.range_interval_m
    assert near_m < np.linalg.norm(Fire().centre_m - fire.seen_from_m) < far_m


def test_a_depth_sensor_gives_one_camera_its_depth():
    view, depth_m, fire = one_camera(with_depth=True)
    assert np.isfinite(view.depth_m).mean() > 0.85
    assert np.nanmedian(np.abs(view.depth_m / depth_m - 1)) < 0.03
    assert np.linalg.norm(fire.position_m - Fire().centre_m) < 0.6


def test_the_caps_hold():
    config = DRIVE.config(
        surfaces={"max_gaussians": 1500, "max_keyframes": 16},
        flames={"max_gaussians": 200},
        outputs={"max_field_points": 300},
    )
    small = replace(DRIVE, width=64, height=48, rate_hz=3, duration_s=4)
    reconstructor = Reconstructor(config)
    for t_s in small.times_s:
        reconstructor.add_frames(small.frames(t_s), 1)
        counts = reconstructor.scene.gaussian_counts
        assert counts["surfaces"] <= 1500
        assert counts["flames"] <= 200
    assert counts["surfaces"] > 1000
    assert len(reconstructor._mapper._surfaces.keyframes.items) == 16
    assert 50 < len(temperature_field(reconstructor.scene, config).points_m) <= 300


def test_far_from_the_world_origin_nothing_changes():
    simulation, offset = replace(DRIVE, duration_s=0.2), body_pose(500_000, 6_000_000)
    reconstructor = Reconstructor(simulation.config())
    for t_s in simulation.times_s:
        frames = simulation.frames(t_s)
        moved = [replace(f, world_from_camera=offset @ f.world_from_camera) for f in frames]
        reconstructor.add_frames(moved, 0)
    point_m = np.array([[3.8, 1.5, 0.6]])
    flux = reconstructor.scene.query(point_m + offset[:3, 3]).heat_flux
    assert flux == pytest.approx(trained(simulation).query(point_m).heat_flux, rel=0.02)


def test_plain_counts_give_views_but_never_kelvin():
    simulation = replace(DRIVE, fire=None, duration_s=0.7)
    reconstructor = Reconstructor(simulation.config())
    for t_s in simulation.times_s:
        drift = 40 * t_s * np.linspace(-1, 1, simulation.width, dtype=np.float32)
        frames = [
            replace(f, image=f.image * 25 + drift, radiometric=False)
            for f in simulation.frames(t_s)
        ]
        reconstructor.add_frames(frames, 6)
    frame, scene = frames[0], reconstructor.scene
    view = scene.render(frame.camera, frame.world_from_camera)
    assert np.nanmedian(np.abs(view.image - frame.image)) < 6  # the drift reaches 24
    probes = scene.query([[3.0, 1.0, 0.0]])
    assert np.isnan([probes.kelvin, probes.kinetic_kelvin, probes.heat_flux]).all()
    with pytest.raises(InputError, match="cannot mix"):
        reconstructor.add_frames(simulation.frames(1.0))


def test_images_with_no_data_or_no_texture_do_no_harm():
    simulation = replace(DRIVE, width=40, height=30)
    reconstructor = Reconstructor(simulation.config())
    for index, fill in enumerate([np.nan, 293.0, 293.0, 900.0, np.nan, 0.0, 293.0]):
        frames = simulation.frames(index / 3)
        reconstructor.add_frames([replace(f, image=np.full_like(f.image, fill)) for f in frames], 2)
    assert torch.isfinite(reconstructor.scene.surfaces.params).all()
    view = reconstructor.scene.render(frames[0].camera, frames[0].world_from_camera)
    assert np.nanmedian(view.image) == pytest.approx(293, abs=2)
