"""Where views are put, and when they are due."""

from dataclasses import replace

import numpy as np
import pytest

from thermal4d_ros.config import Config
from thermal4d_ros.runtime.timing import Pace
from thermal4d_ros.runtime.views import ViewPlacer
from thermal4d_ros.sensing.posing import BODY_FROM_OPTICAL
from thermal4d_ros.sensing.transforms import TransformTree
from thermal4d_ros.sim import Ring, Robot, Simulation, body_pose

UPSIDE_DOWN = np.diag([-1.0, -1, 1, 1])


def frames_of(rig, t_s=0.0):
    return Simulation(rig=rig, fire=None, width=16, height=12).frames(t_s)


def chase(frames, has_floor=True):
    ((camera, pose),) = ViewPlacer(Config(), has_floor).place(frames, None).posed
    return camera, pose


@pytest.mark.parametrize("has_floor", [True, False])
@pytest.mark.parametrize("pitch_deg", [0, 40, 90, -90])
@pytest.mark.parametrize("roll", [np.eye(4), UPSIDE_DOWN], ids=["upright", "upside down"])
def test_chase_sees_what_any_camera_looks_at(has_floor, pitch_deg, roll):
    own = body_pose(1, 2, 0.7, 3, np.radians(pitch_deg)) @ BODY_FROM_OPTICAL @ roll
    camera, pose = chase([replace(frames_of(Robot())[0], world_from_camera=own)], has_floor)
    assert pose[:3, :3] @ pose[:3, :3].T == pytest.approx(np.eye(3))
    assert np.linalg.det(pose) == pytest.approx(1)
    for range_m in (1, 4, 50):
        x, y, z = camera.k @ (np.linalg.inv(pose) @ own @ (0, 0, range_m, 1))[:3]
        assert 0 < x < z * camera.width
        assert 0 < y < z * camera.height


@pytest.mark.parametrize("rig", [Robot(), Ring(4, arc_deg=360)], ids=["robot", "ring"])
def test_chase_is_level_behind_and_above(rig):
    frames = frames_of(rig)
    own, pose = frames[0].world_from_camera, chase(frames)[1]
    offset_m = pose[:3, 3] - own[:3, 3]
    assert offset_m @ own[:3, 2] < -0.5
    assert offset_m[2] > 0.5
    assert pose[2, 0] == pytest.approx(0)
    assert pose[2, 1] < -0.9


def test_chase_does_not_jump_when_its_camera_drops_out():
    placer, later = ViewPlacer(Config(), True), frames_of(Robot(), 2.0)
    placer.place(frames_of(Robot()), None)
    assert placer.place(later[1:], None).posed[0][1] == pytest.approx(chase(later)[1])


def test_a_view_rides_on_its_tf_frame_or_says_why_not():
    views = {"a": {"frame": "mast"}, "b": {"frame": "mast", "optical": False}, "c": {"frame": "x"}}
    transforms, mast = TransformTree(), body_pose(1, 2, 0.0, 3)
    transforms.add("map", "mast", 0, mast, static=True)
    placer = ViewPlacer(Config(views=list(views), view=views), True)
    ((_, optical), (_, body)), (warning,) = placer.place(frames_of(Robot()), transforms)
    assert optical == pytest.approx(mast)
    assert body[:3, 2] == pytest.approx([1, 0, 0])
    assert warning.startswith("view c")


@pytest.mark.parametrize(("rate_hz", "count"), [(0, 0), (4, 40), (5, 50), (100, 150)])
def test_outputs_keep_their_rate_in_data_time(rate_hz, count):
    pace, jitter_s = Pace(rate_hz), np.random.default_rng(0).uniform(0, 0.002, 150)
    stamps_ns = 1_700_000_000 * 10**9 + ((np.arange(150) / 15 + jitter_s) * 1e9).astype(np.int64)
    assert sum(pace.due(int(stamp_ns)) for stamp_ns in stamps_ns) == count


def test_a_late_output_is_made_up_for_but_a_pause_is_not():
    pace = Pace(5)
    stamps_ms = [0, 190, 410, 500, 590, 5000, 5050, 5100, 5150]
    assert [ms for ms in stamps_ms if pace.due(ms * 10**6)] == [0, 410, 500, 5000, 5050]
