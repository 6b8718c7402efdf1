"""Known errors of pose, gain and offset are put into simulated frames, and must come out again."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from thermal4d_ros import Reconstructor, load_scene
from thermal4d_ros.mapping.calibration import alignment
from thermal4d_ros.mapping.calibration.calibrator import corrected, refit
from thermal4d_ros.mapping.observation import Observation
from thermal4d_ros.scene import calibration
from thermal4d_ros.sim.rigs import Robot
from thermal4d_ros.sim.simulation import Simulation

DRIVE = Simulation(Robot(speed_m_s=0.8), duration_s=1.2, rate_hz=10, width=128, height=96)
STAND = Simulation(Robot(speed_m_s=0.0), fire=None, width=64, height=48)
SIGMAS = np.repeat([0.02, np.radians(0.5)], 3)


@cache
def drive():
    return [DRIVE.frames(t_s) for t_s in DRIVE.times_s]


@cache
def stand():
    return STAND.frames(0.0)


def standing(t_s, image=lambda frame: frame.image, **changes):
    return [replace(f, stamp_ns=STAND.stamp_ns(t_s), image=image(f), **changes) for f in stand()]


def disturbed(frame, error):
    pose = frame.world_from_camera.copy()
    pose[:3, 3] += error[:3]
    pose[:3, :3] = Rotation.from_rotvec(error[3:]).as_matrix() @ pose[:3, :3]
    return replace(frame, world_from_camera=pose)


def noisy_drive():
    """The errors have no mean, which no image could reveal."""
    errors = SIGMAS * np.random.default_rng(0).standard_normal((len(drive()), 2, 6))
    errors -= errors.mean((0, 1))
    return [list(map(disturbed, *pair)) for pair in zip(drive(), errors, strict=True)]


def reconstruct(sets, steps=0, **settings):
    reconstructor = Reconstructor(DRIVE.config(threads=1, calibration=settings))
    for frames in sets:
        reconstructor.add_frames(frames, steps)
    return reconstructor.scene


def seen(frame, scene):
    return corrected(Observation.of(frame, scene), scene)


def read(frame, scene):
    return scene.basis.scale.image(seen(frame, scene).values).numpy()


def pose_errors(scene, given, true):
    """Root mean square of position and of orientation, as shares of the noise."""
    errors = []
    for frame, truth in zip(given, true, strict=True):
        ours, right = seen(frame, scene).viewpoint, Observation.of(truth, scene).viewpoint
        turn = Rotation.from_matrix((ours.rotation @ right.rotation.T).numpy()).as_rotvec()
        errors.append([*(ours.centre_m - right.centre_m).tolist(), *turn])
    return np.sqrt(((errors / SIGMAS) ** 2).reshape(-1, 2, 3).mean((0, 2)))


def flat(sets):
    return [frame for frames in sets for frame in frames]


def test_noisy_poses_are_corrected_the_first_included_and_saved(tmp_path):
    sets = noisy_drive()
    scene = reconstruct(sets, 2)
    scene.save(tmp_path)
    loaded = load_scene(tmp_path, "cpu")
    assert (pose_errors(loaded, flat(sets), flat(drive())) < [0.5, 0.15]).all()
    assert (pose_errors(loaded, sets[0], drive()[0]) < [0.7, 0.15]).all()
    frame = drive()[6][0]
    true_m = DRIVE.truth.depth_m(frame.camera, frame.world_from_camera)
    depth_m = scene.render(frame.camera, frame.world_from_camera).depth_m
    assert np.median(np.nan_to_num(np.abs(depth_m / true_m - 1), nan=1)) < 0.06


def test_poses_stay_corrected_as_the_window_slides(monkeypatch):
    monkeypatch.setattr(alignment, "_MOST_ANCHORS", 10)
    monkeypatch.setattr(alignment, "_MOST_REVISED", 8)
    sets = noisy_drive()
    assert pose_errors(reconstruct(sets), flat(sets), flat(drive())).max() < 0.5


def test_exact_frames_are_left_exactly_as_they_are():
    scene = reconstruct(drive()[:8])
    for frame in flat(drive()[:8]):
        raw, ours = Observation.of(frame, scene), seen(frame, scene)
        assert torch.equal(ours.viewpoint.world_from_camera, raw.viewpoint.world_from_camera)
        assert torch.equal(ours.values, raw.values)


def test_a_camera_that_stops_keeps_its_corrected_pose():
    sets = noisy_drive()[:4]
    stopped = [[replace(f, stamp_ns=f.stamp_ns + n * 10**8) for f in sets[-1]] for n in (1, 2)]
    scene = reconstruct(sets + stopped)
    arrived = seen(sets[-1][0], scene)
    assert not arrived.shares_pose(Observation.of(sets[-1][0], scene))
    assert all(seen(frames[0], scene).shares_pose(arrived) for frames in stopped)


def test_switched_off_nothing_is_corrected():
    sets = [
        [replace(f, image=f.image * (1 + 0.1 * n), radiometric=False) for f in frames]
        for n, frames in enumerate(noisy_drive()[:3])
    ]
    assert not reconstruct(sets, 1, poses=False, shading=False).calibration.tensors()


def test_gain_control_is_taken_out_and_put_back_in_a_render():
    def controlled(t_s, gain, offset):
        return standing(t_s, lambda f: (f.image - 293) * 8 * gain + offset, radiometric=False)

    sets = [controlled(n / 10, 1.0, 100) for n in range(4)]
    sets += [controlled(0.4, 0.7, 130), controlled(0.5, 1.3, 60)]
    scene = reconstruct(sets, 6)
    first = read(sets[0][0], scene)
    for frames in sets[-2:]:
        frame = frames[0]
        spread = np.abs(first - np.median(first)).mean()
        assert np.abs(read(frame, scene) - first).mean() < 0.1 * spread
        view = scene.render(frame.camera, frame.world_from_camera, frame.stamp_ns)
        assert np.nanmedian(np.abs(view.image - frame.image)) < 0.15 * spread


def test_cameras_in_kelvin_meet_halfway_while_the_room_heats_up():
    def image(t_s):
        return lambda f: f.image + np.float32(0.2 * t_s + (f.camera.name == "left") * 1.0)

    sets = [standing(t_s, image(t_s)) for t_s in range(14)]
    scene = reconstruct(sets)
    left, right = (np.median(read(frame, scene) - frame.image) for frame in sets[-1])
    assert left == pytest.approx(-0.5, abs=0.1)
    assert right == pytest.approx(0.5, abs=0.1)


def test_no_reading_in_kelvin_changes_by_more_than_the_bound():
    sets = [standing(t_s, lambda f: f.image + (f.camera.name == "left")) for t_s in range(8)]
    scene, frame = reconstruct(sets, max_offset_k=0.2), sets[-1][0]
    room, fire = (
        replace(frame, image=np.full_like(frame.image, k)) for k in (scene.ambient_k, 900)
    )
    assert np.mean(room.image - read(room, scene)) == pytest.approx(0.2, abs=0.01)
    assert 0 < np.mean(fire.image - read(fire, scene)) < 0.06


def test_refit_finds_pose_gain_and_offset_from_a_render():
    truth = replace(drive()[0][0], radiometric=False)
    scene, config = reconstruct([[truth]]), DRIVE.config().calibration
    given = disturbed(replace(truth, image=1.2 * truth.image - 50), SIGMAS * [1, -1, 1, 1, 1, -1])
    raw = Observation.of(given, scene)
    for _ in range(2):
        pose = seen(given, scene).viewpoint.world_from_camera.double().numpy()
        pose[:3, 3] += scene.origin_m
        kelvin = DRIVE.view(truth.camera, pose, 0.0)
        values = scene.basis.scale.values(torch.tensor(kelvin))
        depth_m = torch.tensor(DRIVE.truth.depth_m(truth.camera, pose), dtype=torch.float32)
        refit(raw, scene, config, values, depth_m, torch.tensor(kelvin < 330))
    assert pose_errors(scene, [given], [truth]).max() < 0.25
    gain = scene.calibration.shading.at(raw.name, raw.time_s)[0].exp()
    assert float(gain) == pytest.approx(1.2, abs=0.03)
    assert np.median(np.abs(read(given, scene) - truth.image)) < 0.1


def test_tracks_are_bounded_and_follow_a_clock_that_goes_back(monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_PER_CAMERA", 4)
    tracks = calibration.Tracks(1, torch.device("cpu"))
    for time_s in range(10):
        tracks.add("a", time_s, torch.tensor([10.0 * time_s]))
    assert [float(tracks.latest("a", t_s)) for t_s in (5.9, 6, 7.5, 99)] == [0, 60, 70, 90]
    assert [float(tracks.at("a", t_s)) for t_s in (0, 7, 7.5, 99)] == [60, 70, 75, 90]
    tracks.add("a", 6.5, torch.tensor([1.0]))
    assert float(tracks.latest("a", 99)) == 1
    assert float(tracks.at("b", 7)) == 0
