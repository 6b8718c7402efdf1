"""The shelf that keeps a frame's cost flat, and the roll-back that keeps a fault from lasting."""

import numpy as np
import pytest
import torch

from thermal4d_ros import Reconstructor, load_scene
from thermal4d_ros.mapping.surfaces.optimiser import SurfaceOptimiser
from thermal4d_ros.outputs.clouds import temperature_field
from thermal4d_ros.runtime.cpu_profile import for_live
from thermal4d_ros.sim import Robot, Simulation, body_pose

SIMULATION = Simulation(rig=Robot(start_x_m=1.5), width=64, height=48)


def look(scene, frame):
    return scene.render(frame.camera, frame.world_from_camera).image


def test_what_is_out_of_sight_is_shelved_and_still_answers_and_comes_back(tmp_path):
    config = SIMULATION.config(device="cpu", surfaces={"working_gaussians": 1000})
    reconstructor = Reconstructor(config)
    scene, clock = reconstructor.scene, iter(SIMULATION.times_s)

    def face(yaw_rad, sets):
        for _ in range(sets):
            frames = SIMULATION.frames(next(clock), body_pose(1.5, 0, yaw_rad))
            reconstructor.add_frames(frames, 0)
        return frames[0]

    ahead = face(0, 3)
    before, hot = look(scene, ahead), int(scene.is_hot(scene.surfaces).sum())
    face(np.pi, 2)
    evicted = len(scene.inactive)
    assert evicted > 500
    assert scene.is_hot(scene.surfaces).sum() == hot > 0
    assert np.nanmedian(np.abs(look(scene, ahead) - before)) < 0.05
    assert scene.query([SIMULATION.fire.centre_m]).heat_flux[0] > config.hazard.lethal_w_m2
    assert (temperature_field(scene, config).points_m[:, 0] > 6).sum() > 100
    scene.save(tmp_path)
    loaded = load_scene(tmp_path, "cpu")
    assert loaded.gaussian_counts == scene.gaussian_counts
    np.testing.assert_allclose(look(loaded, ahead), look(scene, ahead), atol=0.01)

    since_s = scene.time_s() + 0.01
    face(0, 1)
    assert (scene.surfaces.since_s > since_s).sum() < evicted / 2
    assert ((scene.surfaces.means_m[:, 0] > 3) & (scene.surfaces.since_s < since_s)).sum() > 500


def test_a_hot_surface_left_far_behind_is_shelved_and_never_forgotten():
    surfaces = {"working_gaussians": 1000, "max_gaussians": 4000}
    config = SIMULATION.config(device="cpu", surfaces=surfaces, hazard={"max_range_m": 3.0})
    reconstructor = Reconstructor(config)
    scene, clock = reconstructor.scene, iter(SIMULATION.times_s)

    def face(yaw_rad):
        for _ in range(3):
            reconstructor.add_frames(SIMULATION.frames(next(clock), body_pose(1.5, 0, yaw_rad)), 0)

    face(0)
    hot = scene.surfaces[scene.is_hot(scene.surfaces)]
    count = int((hot.means_m[:, 0] + scene.origin_m[0] > 5).sum())
    face(np.pi)
    assert not (scene.is_hot(scene.surfaces) & (scene.surfaces.means_m[:, 0] > 5)).any()
    evicted = len(scene.inactive)
    scene.inactive = scene.inactive.nearest(torch.zeros(3), 0)
    assert len(scene.inactive) < evicted
    assert scene.is_hot(scene.every_surface()).sum() >= count > 0


def test_splitting_stops_before_it_would_fill_the_shelf(monkeypatch):
    splits = []
    monkeypatch.setattr(SurfaceOptimiser, "split", lambda _: splits.append(most))
    for most in (1000, 100_000):
        config = SIMULATION.config(device="cpu", surfaces={"working_gaussians": most})
        reconstructor = Reconstructor(config)
        for t_s in SIMULATION.times_s[:3]:
            reconstructor.add_frames(SIMULATION.frames(t_s), 0)
    assert set(splits) == {100_000}


def spoil(optimiser):
    optimiser._scene.surfaces.params[::7] = torch.nan


def exhaust(optimiser):
    spoil(optimiser)
    torch.empty(2**60, dtype=torch.uint8)


def interrupt(optimiser):
    spoil(optimiser)
    raise KeyboardInterrupt


@pytest.mark.parametrize("fault", [spoil, exhaust, interrupt])
def test_a_set_that_goes_wrong_is_undone_and_training_goes_on(fault, monkeypatch, caplog):
    reconstructor = Reconstructor(SIMULATION.config(device="cpu"))
    scene, sets = reconstructor.scene, [SIMULATION.frames(t_s) for t_s in SIMULATION.times_s[:4]]
    for frames in sets[:2]:
        reconstructor.add_frames(frames, 1)
    before, learn = look(scene, sets[0][0]), SurfaceOptimiser.learn

    with monkeypatch.context() as patch:
        patch.setattr(SurfaceOptimiser, "learn", lambda s, *a: (learn(s, *a), fault(s))[0])
        if fault is interrupt:
            with pytest.raises(KeyboardInterrupt):
                reconstructor.add_frames(sets[2], 1)
        else:
            reconstructor.add_frames(sets[2], 1)
            assert "undone" in caplog.text
    assert scene.stamp_ns == sets[1][0].stamp_ns
    np.testing.assert_array_equal(look(scene, sets[0][0]), before)

    reconstructor.add_frames(sets[3], 1)
    assert scene.stamp_ns == sets[3][0].stamp_ns
    assert scene.query([SIMULATION.fire.centre_m]).heat_flux[0] > 2500


def test_a_far_flame_stays_flame_while_most_sets_are_skipped():
    simulation = Simulation(rig=Robot(start_x_m=-1.0), rate_hz=60.0, width=96, height=72)
    reconstructor = Reconstructor(for_live(simulation.config(device="cpu", threads=1)))
    for t_s in simulation.times_s[1:200:20]:
        reconstructor.add_frames(simulation.frames(t_s), 0, skipped=simulation.frames(t_s - 1 / 60))
        power_w = sum(fire.power_w for fire in reconstructor.scene.newest.emitters)
        assert power_w > 0.6 * simulation.truth.power_w(t_s), t_s
