"""A rig finds the rotation, gain and offset between its cameras, and knows how well."""

import json
import math
import re
import shlex
from functools import cache

import numpy as np
import pytest
from recordings import image, info, tf, write_bag
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from thermal4d_ros import InputError
from thermal4d_ros.cli.main import app
from thermal4d_ros.config.load import load_config
from thermal4d_ros.messages.incoming import Intake
from thermal4d_ros.sensing.posing import BODY_FROM_OPTICAL
from thermal4d_ros.sim import Robot, Simulation, Smoke, Walker, body_pose

SIMULATION = Simulation(rig=Robot(speed_m_s=0.7), walker=Walker(), smoke=Smoke(), rate_hz=5)
MOUNTS = SIMULATION.rig.mounts()
CAMERA = SIMULATION.cameras["left"]
SETS = 12


@cache
def exposed(t_s, at_s):
    """Kelvin by camera at one time, with the robot where it is at another."""
    frames = SIMULATION.frames(t_s, SIMULATION.world_from_base(at_s))
    return {frame.camera.name: frame.image for frame in frames}


def link(t_s, parent, child, pose):
    return tf(t_s, parent, child, pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat())


def mount(name, error_deg=(0, 0, 0)):
    """The message of a camera's body frame, which is off by a turn about its optical axes."""
    error = np.eye(4)
    error[:3, :3] = Rotation.from_rotvec(error_deg, degrees=True).inv().as_matrix()
    error = BODY_FROM_OPTICAL @ error @ BODY_FROM_OPTICAL.T
    return link(0, "base_link", f"{name}_link", MOUNTS[name] @ error)


def recording(errors_deg=None, speed=1.0, told_speed=None, fault=lambda name, t_s, kelvin: kelvin):
    """(time, topic, message). Speeds are shares of the robot's own: the true one, and TF's."""
    log = []
    for name in MOUNTS:
        log.append((0, "/tf_static", mount(name, (errors_deg or {}).get(name, (0, 0, 0)))))
        log.append((0, "/tf_static", link(0, f"{name}_link", f"{name}_optical", BODY_FROM_OPTICAL)))
        lens = info(f"{name}_optical", CAMERA.width, CAMERA.height, CAMERA.fx)
        log.append((0, f"/{name}/camera_info", lens))
    for t_s in SIMULATION.times_s[:SETS]:
        told = SIMULATION.world_from_base(t_s * (speed if told_speed is None else told_speed))
        log.append((t_s, "/tf", link(t_s, "map", "base_link", told)))
        for name, kelvin in exposed(t_s, t_s * speed).items():
            counts = np.rint(fault(name, t_s, kelvin) / SIMULATION.kelvin_per_count)
            message = image(t_s, f"{name}_optical", counts.astype(np.uint16))
            log.append((t_s + 0.001, f"/{name}/image_raw", message))
    return log


def play(log, **sensing):
    """The sets of both cameras, and the stats at the end."""
    config = SIMULATION.config(sensing=sensing)
    intake, sets = Intake(config, config.camera), []
    for _, topic, message in sorted(log, key=lambda entry: entry[0]):
        if topic.startswith("/tf"):
            sets += intake.add_tf(message, static=topic == "/tf_static")
        else:
            add = intake.add_image if topic.endswith("image_raw") else intake.add_camera_info
            sets += add(topic.split("/")[1], message)
    return [frames for frames in sets if len(frames) == 2], intake.stats


def error_deg(frames):
    """Of one camera against the other, which are truly parallel."""
    left, right = (frame.world_from_camera[:3, :3] for frame in frames)
    return math.degrees(Rotation.from_matrix(left.T @ right).magnitude())


def doubt_deg(frames):
    return math.degrees(math.hypot(*(frame.mount_error_rad for frame in frames)))


def is_honest(sets):
    return all(error_deg(frames) <= doubt_deg(frames) + 1e-6 for frames in sets)


@pytest.mark.parametrize("name", MOUNTS)
@pytest.mark.parametrize("axis", range(3))
def test_a_mount_that_is_off_is_corrected_and_named(name, axis):
    sets, stats = play(recording({name: 1.5 * np.eye(3)[axis]}))
    assert (error_deg(sets[0]), doubt_deg(sets[0])) == pytest.approx((1.5, 1.5))
    assert is_honest(sets)
    assert error_deg(sets[-1]) < 0.15
    assert doubt_deg(sets[-1]) < 0.25
    (warning,) = stats.warnings
    assert re.match(r"camera right mount: its mount is 1\.[456]° off against left", warning)


def test_an_exact_rig_stays_exact_and_loses_its_doubt():
    (checked, stats), (given, _) = play(recording()), play(recording(), rig_check=False)
    for frames, originals in zip(checked, given, strict=True):
        assert doubt_deg(originals) == pytest.approx(1.5)
        for frame, original in zip(frames, originals, strict=True):
            assert np.array_equal(frame.world_from_camera, original.world_from_camera)
            assert np.array_equal(frame.image, original.image)
    assert doubt_deg(checked[-1]) < 0.25
    assert stats.warnings == []


@pytest.mark.parametrize("told_speed", [0.0, 1.0], ids=["standing", "spinning its wheels"])
@pytest.mark.parametrize("yaw_deg", [-1, 0, 1])
def test_a_pair_that_stays_put_keeps_the_doubt_in_its_yaw(yaw_deg, told_speed):
    sets, _ = play(recording({"right": (0, yaw_deg, 0)}, speed=0.0, told_speed=told_speed))
    assert is_honest(sets)
    assert doubt_deg(sets[-1]) > 0.4


def test_gain_and_offset_follow_the_first_camera():
    def fault(name, _, kelvin):
        return kelvin if name == "left" else 295 + 1.02 * (kelvin - 293)

    (_, right), truth = play(recording(fault=fault))[0][-1], play(recording())[0][-1][1].image
    assert np.median(abs(right.image - truth)) < 0.1
    assert abs(right.image.max() - truth.max()) < 0.01 * (truth.max() - 293)


def test_a_first_camera_that_reads_low_cannot_talk_the_other_down():
    def fault(name, _, kelvin):
        return 285 + (kelvin - 293) if name == "left" else kelvin

    (sets, stats), truth = play(recording(fault=fault)), play(recording())[0][-1][1].image
    assert np.median(truth - sets[-1][1].image) == pytest.approx(5, abs=0.1)
    assert "+8.0 K" in stats.problems["right level"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda t_s, kelvin: exposed(0.4, 0.4)["right"],
        lambda t_s, kelvin: np.random.default_rng(int(t_s * 5)).normal(293, 0.05, kelvin.shape),
        lambda t_s, kelvin: np.roll(kelvin, 4, 0) if 0.7 < t_s < 0.9 else kelvin,
        lambda t_s, kelvin: np.minimum(kelvin, 373.0),
    ],
    ids=["frozen", "covered", "one image slips", "clipped"],
)
def test_bad_images_spoil_nothing(spoil):
    def fault(name, t_s, kelvin):
        return spoil(t_s, kelvin) if name == "right" and 0.3 < t_s < 1.5 else kelvin

    sets, stats = play(recording(fault=fault), drop_frozen=False)
    assert max(map(error_deg, sets)) < 1e-6
    assert (stats.findings["right"].offset_k, stats.findings["right"].gain_share) == (0, 0)
    assert doubt_deg(sets[-1]) < 0.7


def test_a_camera_that_is_knocked_is_found_again():
    def fault(name, t_s, kelvin):  # near the axis, a turn is a shift
        return np.roll(kelvin, 2, 0) if name == "right" and t_s > 0.5 else kelvin

    sets, stats = play(recording(fault=fault))
    pitch_deg = math.degrees(stats.findings["right"].applied_rad[0])
    assert pitch_deg == pytest.approx(math.degrees(2 / CAMERA.fy), abs=0.15)
    assert max(map(doubt_deg, sets[3:7])) >= 1.5
    assert doubt_deg(sets[-1]) < 0.7


def test_a_transform_that_is_mended_is_not_corrected_twice():
    sets, stats = play([*recording({"right": (1.5, 0, 0)}), (1.1, "/tf_static", mount("right"))])
    assert max(map(error_deg, sets[1:])) < 0.5
    assert error_deg(sets[-1]) < 1e-6
    assert stats.warnings == []


def test_one_camera_has_no_other_to_be_turned_against():
    config = load_config(None, {"kelvin_per_count": 0.04, "camera.left.optical": True})
    intake = Intake(config, config.camera)
    intake.add_tf(tf(0, "map", "left"), static=True)
    intake.add_camera_info("left", info("left"))
    sets = intake.add_image("left", image(0, "left", exposed(0.0, 0.0)["left"][:24, :32] / 0.04))
    assert [frame.mount_error_rad for (frame,) in sets] == [0]


def thermal4d(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_calibrate_prints_the_true_mount_and_inspect_names_the_false_one(tmp_path):
    bag = write_bag(tmp_path / "bag", recording({"right": (0.6, -1.2, 0.67)}))
    assert "Warning: camera right mount: its mount is 1." in thermal4d("inspect", bag)
    found = json.loads(thermal4d("calibrate", bag, "--kelvin-per-count=0.04", "--json"))
    assert found["left"]["rotation_error_deg"] == 0
    assert found["right"]["rotation_error_deg"] == pytest.approx(1.5, abs=0.15)
    line = next(line for line in thermal4d("calibrate", bag).split("\n") if "ros2 run" in line)
    words = shlex.split(line)[4:]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    assert (flags["--frame-id"], flags["--child-frame-id"]) == ("base_link", "right_link")
    assert [float(flags[f"--{k}"]) for k in "xyz"] == pytest.approx(
        MOUNTS["right"][:3, 3], abs=1e-4
    )
    printed = Rotation.from_quat([float(flags[f"--q{k}"]) for k in "xyzw"])
    left = printed.inv() * Rotation.from_matrix(MOUNTS["right"][:3, :3])
    assert math.degrees(left.magnitude()) < 0.15


def test_calibrate_leaves_an_exact_rig_alone(tmp_path):
    bag = write_bag(tmp_path / "bag", recording())
    assert "Its transform can stay as it is." in thermal4d("calibrate", bag)
    assert "Camera right is mounted within 0." in thermal4d("inspect", bag)


def test_calibrate_says_why_it_cannot(tmp_path):
    def blank(name, t_s, kelvin):
        return np.random.default_rng([len(name), int(t_s * 5)]).normal(293, 0.05, kelvin.shape)

    backwards = link(0, "base_link", "right_link", body_pose(-0.2, 0, math.pi, 0.8))
    logs = {
        "has only one: left": [entry for entry in recording() if "right" not in entry[1]],
        "no two cameras see the same space": [*recording(), (1e-4, "/tf_static", backwards)],
        "too little evidence": recording(fault=blank),
    }
    for index, (reason, log) in enumerate(logs.items()):
        with pytest.raises(InputError, match=reason):
            thermal4d("calibrate", write_bag(tmp_path / str(index), log))
