"""The files of `render` and `query`."""

import json
import zipfile
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_scene_v1 import SCENE_V1

from thermal4d_ros import load_scene
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats import queries
from thermal4d_ros.formats.queries import nanoseconds, read_points, read_velocities, read_views

POSE = np.array([[0, 0, 1, 1.5], [-1, 0, 0, 2], [0, -1, 0, 3], [0, 0, 0, 1]])
VIEW = {
    "name": "door",
    "stamp": 1700000000.25,
    "width": 8,
    "height": 6,
    "k": [10, 0, 3.5, 0, 11, 2.5, 0, 0, 1],
    "camera_to_world": POSE.ravel().tolist(),
}


@settings(derandomize=True)
@given(st.floats(0, 4e9))
def test_seconds_become_the_nearest_nanosecond(stamp_s):
    assert abs(int(nanoseconds(stamp_s)) - Fraction(stamp_s) * 10**9) <= Fraction(501, 1000)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([VIEW]),
        "\ufeff" + json.dumps([VIEW], indent=1).replace("\n", "\r\n"),
        json.dumps([VIEW | {"width": 8.0, "height": "6", "camera_to_world": POSE.tolist()}]),
    ],
    ids=["plain", "windows", "typed"],
)
def test_views_read_alike_however_they_were_saved(tmp_path, text):
    (tmp_path / "views.json").write_bytes(text.encode())
    ((camera, pose, stamp_ns),) = read_views(tmp_path / "views.json")
    assert (camera.name, camera.width, camera.height) == ("door", 8, 6)
    assert camera.k.ravel().tolist() == VIEW["k"]
    assert pose == pytest.approx(POSE)
    assert stamp_ns == 1_700_000_000_250_000_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"name": name}, "plain file name") for name in ("../up", "a/b", "a\\b", "/a", "..", "")),
        ({"name": "DOOR"}, "another view has this name"),
        ({"stamp": 1.7e18}, "in seconds"),
        ({"stamp": None}, "stamp is null"),
        ({"stmap": 1.0}, "view 2: stmap"),
        ({"width": 100_000}, "view 2: width"),
        ({"k": [10, 0, 0, 0, 11, 0, 3.5, 2.5, 1]}, "row by row"),
        ({"camera_to_world": POSE.T.tolist()}, "row by row"),
        ({"camera_to_world": (POSE * (1, -1, 1, 1)).tolist()}, "a rotation"),
    ],
)
def test_a_bad_view_is_named(tmp_path, change, message):
    (tmp_path / "views.json").write_text(json.dumps([VIEW, VIEW | {"name": "next"} | change]))
    with pytest.raises(InputError, match=message):
        read_views(tmp_path / "views.json")


def test_stamps_may_be_one_for_all_points_or_absent(tmp_path):
    np.savez(tmp_path / "one.npz", points=[[1, 2, 3], [4, 5, 6]], stamps=2.5)
    np.savez(tmp_path / "none.npz", points=[1, 2, 3])
    assert read_points(tmp_path / "one.npz")[1].tolist() == [2_500_000_000] * 2
    points_m, stamps_ns = read_points(tmp_path / "none.npz")
    assert (points_m.tolist(), stamps_ns) == ([[1, 2, 3]], None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"xyz": np.zeros((2, 3))}, "no array 'points', only xyz"),
        ({"points": np.zeros((3, 2))}, "shape"),
        ({"points": [[0, 0, 0], [0, np.nan, 0]]}, "row 1"),
        ({"points": np.array([None] * 3)}, "of numbers"),
        ({"points": np.zeros((2, 3)), "stamp": [1, 2]}, "no array 'stamps'"),
        ({"points": np.zeros((2, 3)), "stamps": [1, 2, 3]}, "2 points but 3 stamps"),
        ({"points": np.zeros((1, 3)), "stamps": np.float32([1.7e9])}, "use float64"),
    ],
)
def test_bad_points_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "points.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_points(tmp_path / "points.npz")


def test_batches_give_each_point_its_own_answer(monkeypatch):
    scene, old = load_scene(SCENE_V1), np.load(SCENE_V1 / "answers.npz")
    points_m, stamps_ns = old["points_m"], np.resize(old["stamps_ns"], 100)
    monkeypatch.setattr(queries, "_POINTS_AT_ONCE", 30)
    whole = scene.query(points_m, stamps_ns)._asdict()
    batched = queries.answer(scene, points_m, stamps_ns)
    assert (set(batched),) == queries.ANSWER_ARRAYS
    for name, values in whole.items():
        np.testing.assert_allclose(batched[name], values, rtol=1e-4)


def test_too_many_points_are_refused_by_the_header_alone(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "p.npz", "w") as archive,
        archive.open("points.npy", "w") as npy,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**10, 3)}
        np.lib.format.write_array_header_1_0(npy, header)
    with pytest.raises(InputError, match="10000000000 points; the limit is 5000000"):
        read_points(tmp_path / "p.npz")


def test_too_many_views_are_refused(tmp_path):
    (tmp_path / "views.json").write_text(json.dumps([VIEW] * 20_001))
    with pytest.raises(InputError, match="20001 views; the limit is 20000"):
        read_views(tmp_path / "views.json")


def test_a_text_file_is_not_points(tmp_path):
    (tmp_path / "points.csv").write_text("1,2,3\n")
    with pytest.raises(InputError, match="not a NumPy"):
        read_points(tmp_path / "points.csv")


def test_only_finite_velocities_are_truth(tmp_path):
    velocity = [[0, 0, 1], [np.nan] * 3, [0, 0, 3]]
    np.savez(tmp_path / "truth.npz", points=np.eye(3), stamps=[1, 2, 3], velocity=velocity)
    _, stamps_ns, velocity_m_s = read_velocities(tmp_path / "truth.npz")
    assert (stamps_ns // 10**9).tolist() == velocity_m_s[:, 2].tolist() == [1, 3]
