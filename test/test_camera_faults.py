"""What real cameras and real TF do wrong, and the frames that must come of it."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from recordings import HEIGHT, WIDTH, header, image, info, new, ns, room_counts, tf
from scipy.spatial.transform import Rotation

from thermal4d_ros.config.load import load_config
from thermal4d_ros.errors import InputError
from thermal4d_ros.messages.incoming import Intake
from thermal4d_ros.sensing.transforms import pose_from

FORWARD = (-0.5, 0.5, -0.5, 0.5)  # an optical frame that looks along x


def rig(lens=None, mount=FORWARD, parent="map", **camera):
    config = load_config(
        None, {"kelvin_per_count": 0.01, "camera.a.time_offset_s": 0, "camera.a": camera}
    )
    intake = Intake(config, config.camera)
    intake.add_tf(tf(0, parent, "a", xyzw=mount), static=True)
    if lens is not False:
        intake.add_camera_info("a", lens or info("a"))
    return intake


def send(intake, t_s, pixels=None, **options):
    """The frame that an image gives, if it gives one."""
    sets = intake.add_image("a", image(t_s, "a", pixels, **options))
    return sets[-1][0] if sets else None


def yaw(degrees):
    return tuple(Rotation.from_euler("z", degrees, degrees=True).as_quat())


def lepton(seed, counter, header_rows):
    image = np.random.default_rng(seed).normal(30000, 5, (120, 160)).astype(np.uint16)
    telemetry = np.zeros((2, 160), np.uint16)
    telemetry[0, :4] = counter, 65535, 50000, 14
    return image, np.vstack([telemetry, image] if header_rows else [image, telemetry])


@pytest.mark.parametrize("calibrated_rows", [120, 122])
@pytest.mark.parametrize("header_rows", [False, True])
def test_telemetry_is_no_hot_spot_and_does_not_hide_a_freeze(header_rows, calibrated_rows):
    intake = rig(info("a", 160, calibrated_rows), ignore_px=(5, 10, 6, 11))
    image, pixels = lepton(0, 1, header_rows)
    frame, top = send(intake, 0, pixels), 2 * header_rows
    expected_k = image * 0.01
    expected_k[10 - top, 5] = np.nan
    np.testing.assert_allclose(frame.image, expected_k, rtol=1e-6)
    assert frame.clipped is None
    assert frame.camera.cy == (59.5 if calibrated_rows == 120 else 60.5 - top)
    assert send(intake, 0.1, lepton(0, 2, header_rows)[1]) is None
    assert intake.stats.dropped == {"a": {"frozen": 1}}


def test_an_image_of_a_telemetry_size_keeps_its_rows():
    pixels = np.random.default_rng(0).normal(30000, 5, (122, 160)).astype(np.uint16)
    assert send(rig(info("a", 160, 122)), 0, pixels).image.shape == (122, 160)


def test_a_crop_moves_the_centre_and_must_fit():
    frame = send(rig(crop_px=(2, 4, 30, 24)), 0, room_counts(0))
    np.testing.assert_allclose(frame.image, room_counts(0)[4:, 2:30] * 0.01, rtol=1e-6)
    assert (frame.camera.cx, frame.camera.cy) == (13.5, 7.5)
    with pytest.raises(InputError, match="crop_px reaches outside its 32x24"):
        send(rig(crop_px=(0, 0, 32, 25)), 0)


def test_an_infirays_counts_are_taken_from_under_its_preview():
    counts = np.random.default_rng(0).normal(300 * 64, 3, (192, 256)).astype("<u2")
    both = np.vstack([np.full_like(counts, 0x80FF), counts])
    frame = send(rig(info("a", 256, 192), preset="infiray"), 0, both, encoding="yuv422_yuy2")
    np.testing.assert_array_equal(frame.image, counts / 64)


def test_a_gain_switch_is_followed_with_a_preset_and_refused_without():
    known, unknown = rig(preset="boson"), rig()
    for intake in (known, unknown):
        assert send(intake, 0) is not None
    assert send(known, 0.1, room_counts(1) // 2).image.mean() == pytest.approx(300, abs=0.1)
    assert "in low gain" in known.stats.problems["a scale"]
    assert send(unknown, 0.1, room_counts(1) // 2) is None
    assert "changes gain" in unknown.stats.problems["a"]
    for intake in (known, unknown):
        assert send(intake, 0.2).image.mean() == pytest.approx(300, abs=0.1)
        assert intake.stats.problems == {}
    assert (known.stats.dropped, unknown.stats.dropped) == ({}, {"a": {"gain_switch": 1}})


def test_the_clipped_share_is_reported_and_dead_pixels_are_unknown():
    intake, pixels = rig(preset="lepton"), room_counts(0)
    pixels[:6, :8], pixels[9, 9], pixels[12, 12] = 45500, 0, 3
    assert np.argwhere(np.isnan(send(intake, 0, pixels).image)).tolist() == [[9, 9], [12, 12]]
    assert intake.stats.clipped_share == {"a": 1 / 16}


def watch(paint, turn_deg, count=50, **camera):
    """The last of some frames from a camera that turns by so much between them."""
    intake = rig(parent="base", **camera)
    for index in range(count):
        intake.add_tf(tf(index / 10, "map", "base", xyzw=yaw(index * turn_deg)), static=False)
        pixels = room_counts(index)
        paint(pixels, index)
        frame = send(intake, index / 10, pixels)
    return frame, intake


def constant(value, where=np.s_[10, 20]):
    return lambda pixels, _: pixels.__setitem__(where, value)


@pytest.mark.parametrize(
    ("value", "turn_deg", "where"),
    [(65535, 1, np.s_[10, 20]), (40000, 1, np.s_[0, 3:5]), (25000, 0, np.s_[23, 31])],
)
def test_a_stuck_pixel_becomes_unknown_until_it_changes(value, turn_deg, where):
    frame, intake = watch(constant(value, where), turn_deg)
    assert np.isnan(frame.image[where]).all()
    assert np.isnan(frame.image).sum() == frame.image[where].size == intake.stats.stuck_pixels["a"]
    assert frame.clipped is None or not frame.clipped.any()
    intake.add_tf(tf(5, "map", "base"), static=False)
    pixels = room_counts(99)
    pixels[where] = 39000
    assert send(intake, 5, pixels).image[where] == pytest.approx(390)


def test_a_clipped_spark_before_a_still_camera_is_kept_and_reported():
    frame, intake = watch(constant(65535), 0)
    assert np.argwhere(frame.clipped).tolist() == [[10, 20]]
    assert "20, 10, 21, 11 to camera.a.ignore_px" in intake.stats.problems["a pixels"]


@pytest.mark.parametrize(
    "paint",
    [
        constant(65535, np.s_[10, :]),  # a hot pipe that the camera pans along
        constant(65535, np.s_[10:12, 20:22]),
        lambda pixels, _: pixels.__setitem__((10, 20), pixels[10, 20] + 10000),  # has noise
        lambda pixels, index: pixels.__setitem__((10, index // 2), 65535),  # stays in the world
    ],
)
def test_nothing_real_is_erased_while_the_camera_turns(paint):
    frame, _ = watch(paint, 1)
    assert not np.isnan(frame.image).any()
    assert frame.image.max() > 399


def test_a_body_frame_is_reported_and_can_be_turned():
    level = {"mount": yaw(90)}
    for camera, warned in ((level, True), ({}, False), (level | {"optical": True}, False)):
        intake = rig(**camera)
        for index in range(10):
            send(intake, index / 10)
        assert ("camera.a.optical" in intake.stats.problems.get("a frame", "")) == warned
    right, down, forward, _ = send(rig(**level, optical=False), 0).world_from_camera[:3].T
    np.testing.assert_allclose(
        [right, down, forward], [[1, 0, 0], [0, 0, -1], [0, 1, 0]], atol=1e-9
    )


def starve(intake, frame_id="a"):
    """The problem after more images than are waited with."""
    for index in range(3):
        assert intake.add_image("a", image(index, frame_id)) == []
    return intake.stats.problems["a"]


def test_a_camera_that_names_no_frame_needs_one_set():
    assert "set camera.a.frame_id" in starve(rig(info("")), "")
    assert rig(info(""), frame_id="/a").add_image("a", image(0, ""))


def test_missing_and_zero_camera_info_name_the_overrides():
    assert "camera.a.calibration_file" in starve(rig(False))
    intake = rig(False)
    with pytest.raises(InputError, match=r"not calibrated.*camera.a.calibration_file"):
        intake.add_camera_info("a", info("a", 0, 0, 0.0))
    assert "not calibrated" in starve(intake)
    for lens in (False, info("a", 0, 0, 0.0), info("a")):
        camera = send(rig(lens, fov_deg=90), 0).camera
        assert (camera.fx, camera.fy, camera.cx, camera.cy) == pytest.approx((16, 16, 15.5, 11.5))


def test_tf_that_comes_too_late_names_the_setting():
    intake = rig(parent="base")
    intake.add_tf(tf(-1, "map", "base"), static=False)
    assert "sensing.pose_wait_s" in starve(intake)


def test_utm_coordinates_keep_their_millimetres():
    intake, utm_m = rig(parent="base"), np.array([691_234.567, 5_334_567.891, 512.3])
    for t_s in (0, 0.1):
        intake.add_tf(tf(t_s, "map", "base", utm_m + t_s, yaw(10 * t_s)), static=False)
    assert send(intake, 0).world_from_camera[:3, 3] == pytest.approx(utm_m, abs=1e-6)
    assert send(intake, 0.01).world_from_camera[:3, 3] == pytest.approx(utm_m + 0.01, abs=1e-6)
    assert intake.stats.problems == {}


def localised(child, corrections, above=False):
    """Frames at 20 Hz, 50 m from the odometry's origin, under corrections at 10 Hz."""
    intake, frames = rig(parent="base"), []
    if above:
        intake.add_tf(tf(0, "map", "site", xyzw=yaw(90)), static=True)
    for index, (xyz, degrees) in enumerate(corrections):
        parent = "site" if above else "map"
        intake.add_tf(tf(index / 10, parent, child, xyz, yaw(degrees)), static=False)
        intake.add_tf(tf(index / 10, child, "base", (50.0, 0.0, 0.0)), static=False)
    for index in range(2 * len(corrections) - 1):
        frames.append(send(intake, index / 20))
    return frames, intake


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize(
    ("child", "after"),
    [("odom", ((0, 0.5, 0), 0)), ("odom", ((0, 0, 0), 1)), ("gps", ((9, 0, 0), 0))],
)
def test_a_jump_of_the_map_is_measured_and_never_interpolated(child, after, above):
    frames, intake = localised(child, [((0, 0, 0), 0)] * 2 + [after] * 2, above)
    assert [frame is None for frame in frames] == [i == 3 for i in range(7)]
    assert (intake.stats.map_jumps, intake.stats.dropped) == (1, {"a": {"map_jump": 1}})
    assert "world_frame" in intake.stats.problems["map"]
    jump = intake.transforms.jump_between(frames[2].stamp_ns, frames[4].stamp_ns)
    np.testing.assert_allclose(
        jump @ frames[2].world_from_camera, frames[4].world_from_camera, atol=1e-9
    )
    assert intake.transforms.jump_between(ns(0.2), ns(9)) is None


@pytest.mark.parametrize(("child", "step_m"), [("odom", 0.1), ("drone", 2.5)])
def test_small_corrections_and_fast_flight_are_no_jump(child, step_m):
    frames, intake = localised(child, [((step_m * i, 0, 0), 0) for i in range(6)])
    assert all(frames)
    assert intake.stats.problems == {}


def test_a_static_odometry_frame_that_is_set_anew_is_a_jump():
    intake = rig(parent="odom")
    for t_s, x_m in ((0, 0.0), (1, 0.0), (2, 4.0), (3, 4.0)):
        intake.add_tf(tf(0, "map", "odom", (x_m, 0.0, 0.0)), static=True)
        assert send(intake, t_s).world_from_camera[0, 3] == x_m
    jump = intake.transforms.jump_between(ns(1), ns(2))
    np.testing.assert_array_equal(jump, pose_from((4, 0, 0), (1, 0, 0, 0)))
    assert intake.stats.map_jumps == 1


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    about = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 0, 0, 0, 0)
    data = np.frombuffer(b"\x89PNG\r\n\x1a\n" + chunk(about) + chunk(b"IDAT"), np.uint8)
    return new("sensor_msgs/CompressedImage", header(0, "a"), "png", data)


def test_images_past_the_limit_are_refused_by_their_headers_and_the_next_one_works():
    intake = rig()
    for msg in (replace(image(0, "a"), width=8193), png_header(9000, 9), png_header(30000, 30000)):
        assert intake.add_image("a", msg) == []
        assert "8192 pixels a side" in intake.stats.problems["a"]
    assert send(intake, 1).image.shape == (HEIGHT, WIDTH)
    assert intake.stats.dropped == {"a": {"too_large": 3}}
