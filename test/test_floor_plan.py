import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from recordings import drive, header, new, write_bag

from thermal4d_ros.config import Config
from thermal4d_ros.formats.source import open_source
from thermal4d_ros.sensing.floor_plan import FREE, OCCUPIED, UNMAPPED, FloorPlan


def percent():
    """8 m by 4 m in cells of 0.1 m: a wall from x = 5 m with a door, and unmapped from 7 m."""
    cells = np.zeros((40, 80), np.int8)
    cells[:, 50:52], cells[15:25, 50:52], cells[:, 70:] = 100, 0, -1
    return cells


def message(frame_id="map", cells=None):
    cells = percent() if cells is None else cells
    corner = new("geometry_msgs/Point", -1.0, -2.0, 0.0)
    origin = new("geometry_msgs/Pose", corner, new("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0))
    info = new("nav_msgs/MapMetaData", header(0, "").stamp, 0.1, *cells.shape[::-1], origin)
    return new("nav_msgs/OccupancyGrid", header(0, frame_id), info, cells.ravel())


@pytest.mark.parametrize("yaw_rad", [0.0, 2.0])
def test_rays_end_at_the_wall_and_pass_the_door(yaw_rad):
    plan = FloorPlan.from_occupancy(percent(), (10.0, 20.0), 0.1, yaw_rad)
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    turn = np.array([[cos, sin], [-sin, cos]])

    def place(points_m):
        return np.array(points_m) @ turn + (10, 20)

    rises = np.linspace(-0.45, 0.45, 20)
    found = plan.cast(place((1, 2)), np.stack([np.ones(20), rises], 1) @ turn)
    hits, passes = abs(rises) * 4 > 0.5, abs(rises) * 4.2 < 0.5
    assert found[hits] == pytest.approx(4)
    assert np.isinf(found[passes]).all()
    # From outside the plan, from behind the wall, from within it, and straight up.
    starts, ways = [(-3, 1), (6, 1), (5.1, 1), (1, 1)], [(2, 0), (-1, 0), (-1, 0), (0, 0)]
    assert plan.cast(place(starts), ways @ turn) == pytest.approx([4, 0.8, np.inf, np.inf])
    assert np.isinf(plan.cast(place((1, 1)), turn[0], most=3.9))
    points_m = place([(1, 1), (5.1, 1), (7.5, 1), (-1, 1), (np.nan, 1)])
    assert plan.at(points_m).tolist() == [FREE, OCCUPIED, UNMAPPED, UNMAPPED, UNMAPPED]


def test_a_large_plan_crosses_to_the_mapper_small_and_is_unpacked_once():
    plan = FloorPlan.from_occupancy(np.tile(percent(), (25, 25)), (0.0, 0.0), 0.1)
    sent = pickle.dumps(plan)
    assert len(sent) < plan.cells.size / 50
    assert pickle.loads(sent) is pickle.loads(pickle.dumps(plan))
    np.testing.assert_array_equal(pickle.loads(sent).cells, plan.cells)


def test_frames_carry_the_newest_map_of_a_bag(tmp_path):
    maps = [(0.2, "/map", message()), (0.7, "/map", message(cells=np.zeros((40, 80), np.int8)))]
    bag = write_bag(tmp_path / "bag", drive() + maps)
    sets = list(open_source(bag, Config(kelvin_per_count=0.01), ()))
    assert sets[0][0].plan.cast((0, 1), (1, 0)) == pytest.approx(4)
    assert np.isinf(sets[-1][1].plan.cast((0, 1), (1, 0)))
    unwanted = Config(kelvin_per_count=0.01, hazard={"map_topic": ""})
    assert next(iter(open_source(bag, unwanted, ())))[0].plan is None


@pytest.mark.parametrize(
    ("faulty", "reason"),
    [
        (message("odom"), "its frame is 'odom'"),
        (replace(message(), data=np.zeros(7, np.int8)), "holds 7 values"),
        (replace(message(), info=replace(message().info, resolution=0.0)), "are not a map"),
    ],
)
def test_a_map_that_cannot_be_used_is_named(tmp_path, faulty, reason):
    bag = write_bag(tmp_path / "bag", [*drive(2), (0, "/map", faulty)])
    source = open_source(bag, Config(kelvin_per_count=0.01), ())
    assert [frame.plan for frames in source for frame in frames] == [None] * 4
    assert reason in source.stats.problems["plan"]
