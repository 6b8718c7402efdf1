"""What an operator and a planner ask of the hazard map: clearing, paths, flux, changes, saving."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hazard_cases import (
    CONFIG,
    configured,
    depth_view,
    flame,
    lethal,
    mapped,
    report,
    somewhere,
    value,
    watch,
)

from thermal4d_ros import InputError
from thermal4d_ros.hazard.grid import HazardMap
from thermal4d_ros.hazard.paths import check_path
from thermal4d_ros.messages import known_sources
from thermal4d_ros.messages.types import serialize
from thermal4d_ros.sensing.frame import Floor

# The default flame radiates 30 kW at (5, 0), so the flux is INTENSITY over the distance squared.
INTENSITY_W = 30e3 / (4 * math.pi)
OTHER = flame((5, 6, 0.5))


def test_clear_forgets_the_sources_in_a_circle_and_what_burns_comes_back():
    hazard_map = mapped(flame(), OTHER, sender="detector")
    assert hazard_map.clear((0, 0), 1) == 0
    assert hazard_map.clear((5.3, 0), 0.5) == 1
    assert [lethal(hazard_map, 5, y) for y in (0, 6)] == [False, True]
    assert hazard_map.update(report(0.1, flame(), sender="detector"))
    assert hazard_map.clear((0, 0), math.inf) == 2
    assert (hazard_map.grids()[0].cells == -1).all()


def test_a_source_of_unknown_range_is_cleared_anywhere_along_its_ray():
    assert [mapped(somewhere(1, 10)).clear(xy, 0.5) for xy in ((9, 0), (9, 1), (11, 0))] == [
        1,
        0,
        0,
    ]


def test_the_model_does_not_bring_back_a_cleared_fire_until_a_camera_has_seen_it():
    hazard_map = mapped(flame(), sender="model")
    hazard_map.clear((5, 0), 1)
    watch(hazard_map, 0, 1, flame(power_w=90e3), OTHER, sender="model")
    assert [lethal(hazard_map, 5, y) for y in (0, 6)] == [False, True]
    hazard_map.update(report(1.1, flame(), sender="detector"))
    hazard_map.update(report(1.1, flame(power_w=90e3), sender="model"))
    assert lethal(hazard_map, 5, 1.6)


def test_a_stuck_pixel_that_ends_takes_the_models_copy_with_it_and_no_fire_behind_it():
    pixel = somewhere(0.3, 15, power_w=150, extent=(0.04,) * 3)
    copy, hidden = flame((8, 0, 0.5), 10, (0.1,) * 3, 600, flame=False), flame((12, 0, 0.5))
    hazard_map, cold = HazardMap(CONFIG), depth_view(depth_m=np.nan)
    for t_s in np.arange(0, 6, 0.1):
        shown = [pixel] if t_s < 2 else []
        hazard_map.update(report(t_s, *shown, sights=[cold], sender="detector"))
        hazard_map.update(report(t_s, copy, hidden, sender="model"))
    assert [lethal(hazard_map, x, 0) for x in (3, 8, 12)] == [False, False, True]


def test_the_flux_map_is_the_inverse_square_law_with_no_margin():
    leaning = flame(velocity_m_s=np.array([0, 2.0, 0]))
    hazard_map = mapped(leaning, sights=[depth_view()], config=configured(margin_m=0.5))
    flux = hazard_map.flux_grid(hazard_map.grids()[1])
    for y_m in (0.75, 1.05, -1.55, 2.55):
        assert value(flux, 5.05, y_m) == pytest.approx(INTENSITY_W / y_m**2 / 100, abs=1, rel=0.05)
    assert [value(flux, *xy) for xy in ((5.05, 0.05), (10, 0), (-3, 0))] == [100, 0, -1]


@pytest.mark.parametrize(("past_m", "speed_m_s"), [(1.55, 0.5), (2.05, 2.0)])
def test_a_straight_path_past_a_fire_gets_the_dose_of_the_closed_form(past_m, speed_m_s):
    check = check_path(mapped(flame()), np.array([(2, past_m), (8, past_m)]), speed_m_s)
    dose_j_m2 = INTENSITY_W / past_m * 2 * math.atan(3 / past_m) / speed_m_s
    assert check.dose_j_m2 == pytest.approx(dose_j_m2, rel=0.05)
    assert check.peak_w_m2 == pytest.approx(INTENSITY_W / past_m**2, rel=0.05)
    assert check.peak_xy_m == pytest.approx((5, past_m), abs=0.15)
    assert (check.first_lethal, check.unseen_share) == (-1, 1)


def test_a_path_is_lethal_between_its_poses_in_the_way_out_and_off_the_grid():
    def first_lethal(hazard_map, *poses):
        return check_path(hazard_map, np.array(poses, float), 1).first_lethal

    assert first_lethal(mapped(flame()), (0, 0), (2, 0), (8, 0), (9, 0)) == 2
    caught = mapped(flame(power_w=300e3), sights=[depth_view((3.55, 0.05, 0.5))])
    assert not lethal(caught, 3.55, 0.05)
    assert first_lethal(caught, (3.55, 0.05)) == 0
    caught.match((-50, -50), 0.1, 20, 20)
    assert first_lethal(caught, (0, 0), (5, 0)) == 1


def test_the_unseen_share_is_by_length():
    poses = np.array([(1, 0), (1.1, 0), (1.2, 0), (11, 0)])
    check = check_path(mapped(sights=[depth_view(depth_m=6)]), poses, 1)
    assert (check.dose_j_m2, check.unseen_share) == (0, pytest.approx(0.5, abs=0.03))


@pytest.mark.parametrize(
    ("poses", "speed_m_s", "cause"),
    [
        ([(0, 0)], 0, "speed"),
        ([(0, 0)], math.nan, "speed"),
        ([], 1, "at least one pose"),
        ([(0, math.nan)], 1, "finite"),
        ([(0, 0), (1e8, 0)], 1, "the limit is 2000 m"),
    ],
)
def test_a_bad_path_is_refused(poses, speed_m_s, cause):
    with pytest.raises(InputError, match=cause):
        check_path(mapped(flame()), np.array(poses, float), speed_m_s)


@pytest.mark.parametrize(
    "hazard",
    [{"lethal_w_m2": 400, "caution_w_m2": 100}, {"margin_m": 1.0}, {"slope_m": 0.3}],
    ids=str,
)
def test_a_change_of_settings_gives_the_map_that_they_would_have_given(hazard):
    changed, fresh = mapped(flame()), mapped(flame(), config=configured(**hazard))
    for hazard_map in (changed, fresh):
        hazard_map.match((-10, -15), 0.1, 300, 300)
    before = changed.grids()[0].cells
    changed.reconfigure(configured(**hazard))
    assert (changed.grids()[0].cells != before).any()
    np.testing.assert_array_equal(changed.grids()[0].cells, fresh.grids()[0].cells)


def saved(hazard_map):
    return serialize(known_sources.to_message(hazard_map.known(), 0, "map"))


def test_saved_sources_give_the_same_map_once_or_twice_and_no_fresh_data():
    upstairs = [
        flame((5, -6, 3.5), velocity_m_s=np.array([0, 2.0, 2.0])),
        somewhere(eye=(0, 0, 3.5)),
    ]
    old, new = HazardMap(CONFIG), HazardMap(CONFIG)
    old.set_floor("", Floor.level(3))
    old.update(report(0, *upstairs, sender="detector"))
    old.update(report(0, OTHER, sender="model@b"))
    old.set_floor("", Floor.level(0))
    for _ in range(2):
        new.restore(known_sources.from_bytes(saved(old), "map"))
        for hazard_map in (old, new):
            hazard_map.match((-10, -15), 0.1, 300, 300)
        np.testing.assert_array_equal(new.grids()[0].cells, old.grids()[0].cells)
    assert lethal(new, 5, -6)
    assert new.stamp_ns is None


def test_a_saved_fire_is_cleared_when_its_place_is_seen_cold():
    hazard_map = HazardMap(CONFIG)
    hazard_map.restore(mapped(flame()).known())
    watch(hazard_map, 0, 3, sights=[depth_view(depth_m=np.nan)])
    assert lethal(hazard_map, 5, 0)
    watch(hazard_map, 3, 6, sights=[depth_view()])
    assert not lethal(hazard_map, 5, 0)


def test_damaged_or_misplaced_saved_sources_are_refused():
    good = mapped(flame())
    for cut in (0, 3, 30, -9):
        with pytest.raises(InputError, match="damaged"):
            known_sources.from_bytes(saved(good)[:cut], "map")
    with pytest.raises(InputError, match="not 'odom'"):
        known_sources.from_bytes(saved(good), "odom")
    with pytest.raises(InputError, match="wrong value"):
        good.restore([good.known()[0]._replace(floor_m=(math.nan, 0))])


def test_a_fire_that_leaves_no_trace_is_named_unless_it_was_cleared():
    high = flame((5, 0, 4.5))
    for fire, cause in ((flame(), ""), (high, "the floor is not at z = 0.0 m")):
        hazard_map = mapped(fire)
        found = hazard_map.untraced([fire], hazard_map.grids()[0])
        assert (cause in found, bool(found)) == (True, bool(cause))
    hazard_map.clear((5, 0), 1)
    assert not hazard_map.untraced([high], hazard_map.grids()[0])


def test_the_slope_is_left_out_of_unmapped_space_and_the_lethal_zone_is_not():
    hazard_map, unmapped = mapped(flame()), np.zeros((100, 100), bool)
    unmapped[50:] = True
    hazard_map.match((0, -5), 0.1, 100, 100, unmapped.ravel())
    cells = hazard_map.grids()[0].cells
    assert set(cells[50:].ravel()) == {-1, 100}
    assert len(set(cells[:50].ravel())) > 10


BIG = flame(power_w=300e3)
RIM_X_M = 5 - math.sqrt(300e3 / (4 * math.pi * 2500)) - 0.1
ROBOT_RADIUS_M = 0.22


def clearance_m(grid, x_m):
    row, column = np.nonzero(grid.cells == 100)
    places_m = (np.column_stack([column, row]) + 0.5) * grid.resolution_m + grid.origin_xy_m
    return np.linalg.norm(places_m - (x_m, 0), axis=1).min()


def drive(start_x_m, step_m, fire=lambda _: BIG, ahead_m=0.15, has_base=False, steps=60):
    """Where a robot gets to along x, if like Nav2 it keeps its radius from every lethal cell."""
    hazard_map, x_m = HazardMap(CONFIG), start_x_m
    for t_s in np.arange(steps) / 10:
        if has_base:
            hazard_map.set_floor("", replace(Floor.level(0), base_xy_m=(x_m, 0)))
        eye = depth_view((x_m + math.copysign(ahead_m, step_m), 0, 0.5), cold=False)
        hazard_map.update(report(t_s, fire(t_s), sights=[eye]))
        grid = hazard_map.grids()[0]
        assert clearance_m(grid, x_m) > ROBOT_RADIUS_M
        x_m += step_m * (clearance_m(grid, x_m + step_m) > ROBOT_RADIUS_M)
    return x_m


@pytest.mark.parametrize("inside_m", [1.3, 0.1, -0.1])
@pytest.mark.parametrize("robot", [{}, {"ahead_m": 0.6, "has_base": True}], ids=["camera", "base"])
def test_a_robot_inside_a_zone_or_at_its_rim_drives_clear(inside_m, robot):
    assert drive(RIM_X_M + inside_m, -0.05, **robot) == pytest.approx(RIM_X_M + inside_m - 3)


def test_a_robot_cannot_eat_its_way_into_a_flickering_fire():
    def puffing(t_s):
        return flame(power_w=300e3 * (0.9 + 0.1 * math.cos(7 * t_s)))

    # It pushes for 16 s. A corridor opens round it, so it gets into the margin, and no further.
    end_x_m = drive(RIM_X_M - 1, 0.05, puffing, has_base=True, steps=200)
    assert end_x_m < RIM_X_M + CONFIG.hazard.margin_m


def test_a_robot_that_stands_while_a_fire_grows_over_it_is_never_walled_in():
    drive(RIM_X_M - 0.3, 1e-3, lambda t_s: flame(power_w=300e3 * 1.2**t_s), has_base=True)
