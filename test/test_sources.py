import shutil
import sqlite3
import struct
from contextlib import closing

import cv2
import numpy as np
import pytest
from recordings import drive, image, info, ns, room_counts, summary, write_bag, write_model

from thermal4d_ros.cli.listing import list_source
from thermal4d_ros.config.load import load_config
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.source import open_source


def source(path, topics=(), **settings):
    return open_source(path, load_config(None, {"kelvin_per_count": 0.01, **settings}), topics)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("bags") / "drive", drive())


def test_a_bag_gives_posed_pairs_in_kelvin_on_every_pass(bag):
    recording = source(bag)
    sets = list(recording)
    assert len(sets) == recording.expected_sets == 12
    for left, right in sets:
        x_m = (right.stamp_ns - ns(0)) / 1e9
        np.testing.assert_allclose(right.world_from_camera[:3, 3], [x_m, 0.2, 0], atol=1e-9)
        np.testing.assert_allclose(left.image, room_counts(left.stamp_ns) * 0.01, rtol=1e-6)
    assert summary(recording) == summary(sets)
    assert (recording.stats.frames_received, recording.has_floor) == (24, True)
    assert recording.transforms.lookup("map", "base", 0)[0, 3] == pytest.approx(1.2)


def test_every_container_gives_the_same_sets(bag, tmp_path):
    sqlite = write_bag(tmp_path / "named like ros1.bag", drive(), "sqlite3")
    bare = shutil.copytree(sqlite, tmp_path / "without_definitions")
    with closing(sqlite3.connect(next(bare.glob("*.db3")))) as database, database:
        database.execute("DELETE FROM message_definitions")
        database.execute("UPDATE topics SET name = substr(name, 2), type_description_hash = ''")
    unindexed = shutil.copytree(bag, tmp_path / "no_metadata", ignore=lambda *_: ["metadata.yaml"])
    ros1 = write_bag(tmp_path / "old.bag", drive(), "ros1")
    expected = summary(source(bag))
    for path in (sqlite, bare, unindexed, ros1, next(bare.glob("*.db3")), next(bag.glob("*.mcap"))):
        assert summary(source(path)) == expected, path


@pytest.mark.parametrize("cut_s", [0.5, 0.561, 0.57, 0.61])
def test_cutting_a_bag_changes_no_set(bag, tmp_path, cut_s):
    cut = summary(source(write_bag(tmp_path / "cut", [m for m in drive() if m[0] <= cut_s])))
    assert len(cut) >= 4
    assert cut == summary(source(bag))[: len(cut)]


def test_mounts_and_calibration_may_come_late(bag, tmp_path):
    log = [(9 if "static" in topic or "info" in topic else t, topic, m) for t, topic, m in drive()]
    assert summary(source(write_bag(tmp_path / "late", log))) == summary(source(bag))


def test_one_topic_relative_mode_and_shrinking(bag):
    narrow = source(bag, ["right/image_raw"], kelvin_per_count=None, sensing={"max_width_px": 16})
    (frame,) = next(iter(narrow))
    assert (frame.camera.name, frame.radiometric, frame.image.shape) == ("right", False, (12, 16))
    assert frame.image.mean() == pytest.approx(30000, abs=2)


def test_a_second_stream_comes_from_a_bag_and_is_no_camera(tmp_path):
    extra = [
        (t + 0.06, "/agc/image", image(t - 0.01, "left", room_counts(index)))
        for index, (t, _, _) in enumerate(m for m in drive(3) if m[1] == "/left/image_raw")
    ]
    bag = write_bag(tmp_path / "two", drive(3) + extra)
    sets = list(source(bag, camera={"left": {"encoder_topic": "agc/image"}}))
    for index, (left, right) in zip(range(3), sets, strict=True):
        np.testing.assert_array_equal(left.encoder_image, room_counts(index))
        assert right.encoder_image is None


def test_depth_comes_from_a_bag(tmp_path):
    wall = np.full((24, 32), 2500, np.uint16)
    log = [
        *drive(2),
        (0.01, "/tof/camera_info", info("left")),
        (0.03, "/tof/z", image(0.02, "left", wall)),
    ]
    left, _ = next(
        iter(source(write_bag(tmp_path / "tof", log), sensing={"depth_topic": "/tof/z"}))
    )
    assert np.nanmedian(left.depth_m) == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("without", "message"),
    [("image", "holds no images"), ("tf", "no poses.*no /tf"), ("info", "no CameraInfo on /left/")],
)
def test_what_a_bag_lacks_is_named_when_it_is_opened(tmp_path, without, message):
    with pytest.raises(InputError, match=message):
        source(write_bag(tmp_path / "bag", [m for m in drive(2) if without not in m[1]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"world_frame": "odom"}, "lead up to 'map'.*world_frame"),
        (
            {"topics": ["/left/image_rw"]},
            "no image topic /left/image_rw; did you mean /left/image_raw",
        ),
        ({"topics": ["/tf"]}, "no image topic /tf; it has /left"),
        ({"cameras": ["left", "top"]}, "/top/image_raw for camera top"),
        ({"camera": {"left": {"encoder_topic": "/agc"}}}, "/agc for camera.left.encoder_topic"),
        ({"kelvin_per_count": 0.001}, "median of 30 K"),
        ({"sensing": {"depth_topic": "/points"}}, "no depth images or clouds on /points"),
    ],
)
def test_settings_that_do_not_fit_a_bag_are_named_when_it_is_opened(bag, arguments, message):
    with pytest.raises(InputError, match=message):
        source(bag, **arguments)


def test_poses_on_another_clock_are_an_error_and_not_an_empty_run(bag):
    with pytest.raises(InputError, match=r"no image .* could be used: .* s before the stamp"):
        list(source(bag, cameras=["left"], camera={"left": {"time_offset_s": 60}}))


def test_paths_that_are_no_recording(bag, tmp_path):
    whole = next(bag.glob("*.mcap")).read_bytes()
    for suffix in ("mcap", "db3", "bag", "mcap.zstd"):
        (tmp_path / f"cut.{suffix}").write_bytes(whole[:100])
        with pytest.raises(InputError, match="damaged"):
            source(tmp_path / f"cut.{suffix}")
    with pytest.raises(InputError, match="does not exist"):
        source(tmp_path / "absent")
    with pytest.raises(InputError, match=f"did you mean {bag}"):
        source(bag.parent)


def test_inspect_lists_a_bag_even_if_it_cannot_be_used(bag, tmp_path, capsys):
    list_source(bag, None)
    listing = " ".join(capsys.readouterr().out.split())
    assert "/left/image_raw sensor_msgs/msg/Image 12 32x24 mono16" in listing
    assert "right /right/image_raw 32x24 30.0 px 0.05 0.20 0.00" in listing
    list_source(write_bag(tmp_path / "blind", [m for m in drive() if "tf" in m[1]]), None)
    listing = " ".join(capsys.readouterr().out.split())
    assert "/tf tf2_msgs/msg/TFMessage 13" in listing
    assert "holds no images" in listing


NAMES = ["view 10.png", "view 2.png", "view 1.png"]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "images").mkdir()
    for index, name in enumerate(NAMES):
        cv2.imwrite(str(tmp_path / "images" / name), room_counts(index))
    return write_model(tmp_path, NAMES)


def check_folder(folder):
    recording = source(folder)
    assert (recording.expected_sets, recording.has_floor, recording.transforms) == (3, False, None)
    for second, index, (frame,) in zip((1, 2, 3), (2, 1, 0), recording, strict=True):
        assert frame.stamp_ns == second * 10**9
        assert frame.camera.k.tolist() == [[30, 0, 15.5], [0, 31, 11.5], [0, 0, 1]]
        pose = [[0, 1, 0, index], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
        np.testing.assert_allclose(frame.world_from_camera, pose, atol=1e-9)
        np.testing.assert_allclose(frame.image, room_counts(index) * 0.01, rtol=1e-6)


@pytest.mark.parametrize(
    "edit",
    [("", ""), ("\n", "\r\n"), ("1 2 -1", ""), ("1 2 -1\n", ""), ("PINHOLE 32", "pinhole\t32.0")],
)
def test_a_text_model_in_the_forms_that_people_leave_it(model, tmp_path, edit):
    for file in model.iterdir():
        file.write_bytes(file.read_text().replace(*edit).encode("utf-8-sig"))
    check_folder(tmp_path)


def test_a_binary_model(model, tmp_path):
    (model / "cameras.bin").write_bytes(struct.pack("<QIiQQ4d", 1, 1, 1, 32, 24, 30, 31, 16, 12))
    data = struct.pack("<Q", 3)
    for index, name in enumerate(NAMES):
        data += struct.pack("<I7dI", index, 1, 0, 0, 1, 0, -index, 0, 1) + name.encode() + b"\0"
        data += struct.pack("<Qddq", 1, 1, 2, -1)
    (model / "images.bin").write_bytes(data)
    (model / "images.txt").unlink()
    check_folder(tmp_path)
    (model / "images.bin").write_bytes(data[:-40])
    with pytest.raises(InputError, match=r"images\.bin: the file is cut short"):
        source(tmp_path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("PINHOLE", "FOV"), r"cameras\.txt: line 2: camera model FOV"),
        (("30 31", "30"), "takes 4 values, not 3"),
        (("32 24", "32 32"), "calibrated at 32x32"),
        (("view 2", "gone"), r"gone\.png, which is not in"),
        (("0 1 view", "0 7 view"), "camera 7"),
        (("0.7", "0,7"), r"images\.txt: line 2"),
    ],
)
def test_a_bad_model_is_named(model, tmp_path, edit, message):
    for file in model.iterdir():
        file.write_text(file.read_text().replace(*edit))
    with pytest.raises(InputError, match=message):
        source(tmp_path)
