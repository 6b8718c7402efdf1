"""Products become messages that mean the same, in a bag and without ROS."""

from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.image import message_to_cvimage
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from thermal4d_ros.config import Config
from thermal4d_ros.core.sources import DepthView, Emitter, HeatSources, Occluders
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.output_bag import OutputBag
from thermal4d_ros.messages import heat_sources
from thermal4d_ros.messages.colors import UNKNOWN_RGB, colorize
from thermal4d_ros.messages.markers import ARROW_S, MAX_ARROWS, marker_array
from thermal4d_ros.messages.outgoing import MessageSink
from thermal4d_ros.messages.types import matrix, pose, serialize, typestore, xyz
from thermal4d_ros.outputs.types import FlameVelocity, HotRegion, TemperatureField
from thermal4d_ros.runtime.products import Fields, RenderedView, Stats
from thermal4d_ros.sensing.frame import Camera, Floor
from thermal4d_ros.sensing.stats import RigStatus

STAMP_NS = 1_700_000_000_123_456_789
CAMERA = Camera("left", 4, 3, 5.0, 6.0, 1.5, 1.0)
POSE = np.eye(4)
POSE[:3, :3] = Rotation.from_euler("xyz", [0.3, -1.0, 2.0]).as_matrix()
POSE[:3, 3] = [500_000.25, 2.0, 3.0]
FIRE = HotRegion(
    7, np.array([1.0, 2, 0.5]), np.array([0.4, 0.6, 1]), 1000.0, 25e3,
    np.array([0.0, 0, 2]), np.array([0.1, 0, 0]), saturated=True, flame=True,
)  # fmt: skip
GRID = SimpleNamespace(
    origin_xy_m=(-1.0, 2.0),
    resolution_m=0.5,
    cells=np.array([[-1, 40, 100], [-1, -1, 7]], np.int8),
    stamp_ns=STAMP_NS,
)


def make_fields(count=5, regions=(FIRE,)):
    rng = np.random.default_rng(0)
    points = rng.uniform(-2, 2, (count, 3))
    kelvin = np.full(count, 900, np.float32)
    velocity = np.tile(np.float32([1, 0, 2]), (count, 1))
    flow = FlameVelocity(points, velocity, kelvin, rng.random(count, np.float32))
    return Fields(STAMP_NS, flow, regions)


def make_field():
    flow = make_fields().velocity
    rates_and_ages = np.random.default_rng(1).random((2, 5), np.float32)
    return TemperatureField(flow.points_m, flow.temperature_k, *rates_and_ages)


def make_view():
    image = np.linspace(290, 900, 12, dtype=np.float32).reshape(3, 4)
    image[0, 1] = np.nan
    return RenderedView("chase", STAMP_NS, "chase_optical", CAMERA, POSE, image, image / 100, True)


def make_sources():
    emitter = Emitter(
        np.array([1.0, 2, 3]), np.array([0.1, 0.2, 0.3]), 4e3, 950.0, True,
        velocity_m_s=np.array([0.0, 1, 2]), saturated=True, seen_from_m=np.array([4.0, 5, 6]),
        range_interval_m=(0.5, 9.0), normal=np.array([0.0, 0, -1]), partial=True,
    )  # fmt: skip
    depth_measured = Emitter(np.ones(3), np.ones(3), 10.0, 350.0, False)
    depth = make_view().depth_m
    return HeatSources(
        "detector",
        STAMP_NS,
        (emitter, depth_measured),
        Occluders((np.array([[-3, 0, 2], [2_000_000, -1, 0]]) + 0.5) * 0.25, 0.25),
        (DepthView(CAMERA, POSE, depth, depth < 5),),
    )


def assert_same(a, b):
    if is_dataclass(a):
        for field in dataclass_fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif isinstance(a, np.ndarray):
        np.testing.assert_allclose(a, b, atol=1e-12)
    else:
        assert a == b


def send_everything(sink):
    sink.heat_sources(make_sources())
    sink.fields(make_fields())
    sink.temperature(STAMP_NS, make_field(), True)
    sink.view(make_view())
    sink.rig_status(RigStatus(STAMP_NS, "blind", Floor(3.0, 2.7, 3.0, (1.0, 2.0), (0.1, 0.0))))
    sink.maps(GRID, GRID, GRID)
    sink.heartbeat(STAMP_NS)
    sink.diagnostics(STAMP_NS, Stats(frames_received=4, errors=("training: out of memory",)))


def collect(action):
    sent = {}
    action(MessageSink(Config(), lambda topic, _, message: sent.update({topic: message})))
    return sent


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Read back with the definitions in the bag alone, as another program would."""
    folder = tmp_path_factory.mktemp("scene")
    with OutputBag(folder, Config()) as bag:
        send_everything(bag)
    with AnyReader([folder / "outputs"]) as reader:
        rows = list(reader.messages())
        assert {stamp for _, stamp, _ in rows} == {STAMP_NS}
        return {
            c.topic.removeprefix("/thermal4d/"): reader.deserialize(data, c.msgtype)
            for c, _, data in rows
        }


def test_heat_sources_survive_a_bag(recorded):
    assert_same(make_sources(), heat_sources.from_message(recorded["heat_sources"], "map"))


def test_heat_sources_that_do_not_fit_are_refused():
    message = heat_sources.to_message(make_sources(), "odom")
    with pytest.raises(InputError, match="world_frame is 'map'"):
        heat_sources.from_message(message, "map")
    message.sights[0].width = 5
    with pytest.raises(InputError, match="5x3"):
        heat_sources.from_message(message, "odom")


def test_clouds_and_regions_hold_the_fields(recorded):
    cloud, flow = recorded["flame_velocity"], make_fields().velocity
    names = ["x", "y", "z", "vx", "vy", "vz", "temperature", "confidence"]
    assert [field.name for field in cloud.fields] == names
    np.testing.assert_allclose(
        cloud.data.view("<f4").reshape(cloud.width, cloud.point_step // 4),
        np.column_stack([flow.points_m, flow.velocity_m_s, flow.temperature_k, flow.confidence]),
        rtol=1e-6,
    )
    (region,) = recorded["hot_regions"].regions
    assert (region.id, region.peak_kelvin, region.radiant_power) == (7, 1000, 25e3)
    assert region.spread_velocity.x == 0.1


def test_the_temperature_field_has_rates_and_ages(recorded):
    cloud, field = recorded["temperature_field"], make_field()
    assert [f.name for f in cloud.fields] == ["x", "y", "z", "temperature", "rate", "age"]
    np.testing.assert_array_equal(
        cloud.data.view("<f4").reshape(cloud.width, -1)[:, 4:].T, [field.rate_k_s, field.age_s]
    )


def test_a_heating_surface_says_how_fast_and_how_long():
    door = replace(FIRE, flame=False, heating=True, rate_k_s=0.05, time_to_limit_s=240.0)
    sent = collect(lambda sink: sink.fields(make_fields(regions=(door,))))
    (region,) = sent["hot_regions"].regions
    assert (region.heating, region.rate, region.time_to_limit) == (True, 0.05, 240)
    assert sent["markers"].markers[2].text.split()[-2:] == ["+3.0K/min", "limit:240s"]


def test_a_view_comes_with_its_intrinsics_and_its_transform(recorded):
    image = recorded["views/chase/temperature"]
    np.testing.assert_array_equal(message_to_cvimage(image), make_view().image)
    assert tuple(message_to_cvimage(recorded["views/chase/color"])[0, 1]) == UNKNOWN_RGB
    assert list(recorded["views/chase/camera_info"].p) == [5, 0, 1.5, 0, 0, 6, 1, 0, 0, 0, 1, 0]
    (placement,) = recorded["/tf"].transforms
    assert (placement.header.frame_id, placement.child_frame_id) == ("map", image.header.frame_id)
    q = placement.transform.rotation
    np.testing.assert_allclose(Rotation.from_quat([q.x, q.y, q.z, q.w]).as_matrix(), POSE[:3, :3])


def test_grids_are_indexed_as_nav2_reads_them(recorded):
    grid = recorded["hazard_map"]
    assert (grid.info.width, grid.info.height, grid.info.origin.orientation.w) == (3, 2, 1)
    assert (grid.data[0 * 3 + 2], grid.data[1 * 3 + 2]) == (100, 7)
    assert list(xyz(grid.info.origin.position)) == [-1, 2, 0]


def test_a_failed_stage_is_an_error_in_diagnostics(recorded):
    (status,) = recorded["/diagnostics"].status
    assert status.level == 2
    assert "out of memory" in status.message


def test_an_existing_bag_is_kept(tmp_path):
    (tmp_path / "outputs").mkdir()
    with pytest.raises(InputError, match="exists"):
        OutputBag(tmp_path, Config())


def test_counts_are_never_called_temperature():
    def send(sink):
        sink.fields(replace(make_fields(regions=()), radiometric=False))
        sink.temperature(STAMP_NS, make_field(), False)
        sink.view(replace(make_view(), radiometric=False))

    sent = collect(send)
    assert "views/chase/intensity" in sent
    assert not {"views/chase/temperature", "hot_regions"} & set(sent)
    assert sent["temperature_field"].fields[3].name == "intensity"


def test_a_temperature_has_one_colour_in_every_image():
    outputs = Config().outputs
    room = colorize(np.float32([292, 294, 300]), outputs, True)
    fire = colorize(np.float32([300, 700, 900]), outputs, True)
    assert tuple(room[2]) == tuple(fire[0])
    assert len({tuple(rgb) for rgb in [*room, *fire]}) == 5


def test_any_rotation_keeps_its_quaternion():
    half_turns = Rotation.from_rotvec(np.pi * np.array([*np.eye(3), (0.6, -0.8, 0)]))
    for rotation in [*half_turns, Rotation.identity(), *Rotation.random(50, 0)]:
        placed = POSE.copy()
        placed[:3, :3] = rotation.as_matrix()
        turn = pose(placed).orientation
        assert abs(rotation.as_quat() @ [*xyz(turn), turn.w]) == pytest.approx(1, abs=1e-12)
        np.testing.assert_allclose(matrix(pose(placed)), placed, atol=1e-12)


def test_fields_are_built_only_for_those_who_listen():
    sent = []
    sink = MessageSink(Config(), lambda topic, *_: sent.append(topic), "hot_regions".__eq__)
    sink.fields(make_fields(3))
    sink.temperature(STAMP_NS, make_field(), True)
    assert sent == ["hot_regions"]


@pytest.mark.parametrize("count", [0, 3, 5000])
def test_markers_follow_the_rules_of_rviz(count):
    fields = make_fields(count, regions=(FIRE,) * (count // 3 % 20))
    fields.velocity.velocity_m_s[:1] = np.nan
    markers = marker_array(fields, Config()).markers
    empty = marker_array(make_fields(0, ()), Config()).markers
    keys = [(marker.ns, marker.id) for marker in markers]
    assert len(set(keys)) == len(keys)
    assert keys == [(marker.ns, marker.id) for marker in empty if marker.action == marker.DELETE]
    for marker in markers:
        if marker.action == marker.ADD and marker.type == marker.LINE_LIST:
            assert 0 < len(marker.points) == len(marker.colors) <= 10 * MAX_ARROWS
            assert len(marker.points) % 2 == 0
            assert np.isfinite([xyz(end) for end in marker.points]).all()


def test_markers_show_the_flow_and_the_region():
    arrows, outlines, label, *_ = marker_array(make_fields(), Config()).markers
    shaft = xyz(arrows.points[1]) - xyz(arrows.points[0])
    np.testing.assert_allclose(shaft / ARROW_S, [1, 0, 2], atol=1e-6)
    corners = np.array([xyz(end) for end in outlines.points])
    np.testing.assert_allclose([corners.min(0), corners.max(0)], [[0.8, 1.7, 0], [1.2, 2.3, 1]])
    assert label.text.split() == ["fire#7", ">1000K", ">25.0kW"]


@pytest.mark.parametrize("distribution", [Stores.ROS2_HUMBLE, Stores.ROS2_KILTED])
def test_the_same_bytes_serve_every_supported_distribution(distribution):
    theirs = get_typestore(distribution)
    msgtypes = {message.__msgtype__ for message in collect(send_everything).values()}
    for msgtype in msgtypes - {name for name in msgtypes if name.startswith("thermal4d_ros")}:
        assert theirs.hash_rihs01(msgtype) == typestore().hash_rihs01(msgtype), msgtype


def test_rclpy_reads_every_message_as_rosbags_does():
    pytest.importorskip("thermal4d_ros.msg", reason="needs the built package: ./run test")
    from rclpy.serialization import deserialize_message, serialize_message

    from thermal4d_ros.ros.wire import message_class

    for topic, message in collect(send_everything).items():
        native = deserialize_message(serialize(message), message_class(message.__msgtype__))
        back = typestore().deserialize_cdr(serialize_message(native), message.__msgtype__)
        assert serialize(back) == serialize(message), topic
        if topic == "heat_sources":
            assert_same(make_sources(), heat_sources.from_message(native, "map"))
