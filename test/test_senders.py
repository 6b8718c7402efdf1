"""One hazard map, several senders and robots, and clocks that disagree or start again."""

from types import SimpleNamespace

import numpy as np
import pytest
from hazard_cases import CONFIG, configured, depth_view, flame, lethal, mapped, report, stamp, watch
from pydantic import ValidationError

from thermal4d_ros import InputError
from thermal4d_ros.hazard.grid import HazardMap, in_messages
from thermal4d_ros.hazard.senders import MAX_SENDERS
from thermal4d_ros.runtime.recording import Recording
from thermal4d_ros.runtime.timing import Stopwatch

A, B = "detector@a", "detector@b"
FOR_A = configured(robot="a")
FROM_THE_SIDE = depth_view((5, -5, 0.5), 90)


@pytest.mark.parametrize("other", ["model@a", B])
def test_senders_do_not_add_up_and_one_that_misses_a_fire_does_not_remove_it(other):
    hazard_map = mapped(flame(), sender=A)
    watch(hazard_map, 0, 1, flame((5.3, 0, 0.6)), sender=other)
    assert not lethal(hazard_map, 5.15, 1.25)
    watch(hazard_map, 1, 5, flame(power_w=1e3), sender=other, sights=[depth_view(cold=False)])
    assert lethal(hazard_map, 5, 0.9)


def test_more_fires_than_one_message_holds_all_reach_the_map():
    places = [(3.0 * column, 3.0 * row) for column in range(-7, 8) for row in range(1, 9)]
    halves = [flame((x, y, z), 15e3) for z in (0.3, 0.7) for x, y in places]
    hazard_map = HazardMap(CONFIG)
    for message in in_messages(report(0, *halves)):
        hazard_map.update(message)
    assert all(lethal(hazard_map, x, y + 0.9) for x, y in places)
    assert not lethal(hazard_map, 1.5, 4.5)


def test_different_fires_add_up_whichever_robots_see_them():
    fires = [flame((5 + x, y, 3), 42e3, (0.2,) * 3) for x, y in ((-0.6, 0), (0.6, 0), (0, 1.0))]
    hazard_map = HazardMap(CONFIG)
    for i, fire in enumerate(fires[:2]):
        for part in ("detector", "model"):
            hazard_map.update(report(0, fire, sender=f"{part}@{i}"))
    assert not lethal(hazard_map, 5, 0.3)
    hazard_map.update(report(0, fires[2], sender="detector@2"))
    assert hazard_map.grids()[0].cells.max() == mapped(*fires).grids()[0].cells.max() > 60


def test_a_dead_senders_fire_is_cleared_by_anothers_later_cold_images_only():
    hazard_map = mapped(flame(), sender=A)
    watch(hazard_map, -4, 0, sights=[depth_view()], sender=B)  # lagging, from before it was lit
    watch(hazard_map, 0, 2, sights=[depth_view()], sender=B)
    assert lethal(hazard_map, 5, 0)
    watch(hazard_map, 2, 3, sights=[depth_view()], sender=B)
    assert not lethal(hazard_map, 5, 0)


@pytest.mark.parametrize("skew_s", [0, 3600, -3600, -1.6e9])
def test_whatever_its_clock_a_robot_clears_only_what_it_sees_cold(skew_s):
    in_view, hidden, aside = (5, 0), (5, 6), (-4, -4)
    fires = [flame((*xy, 0.5)) for xy in (in_view, hidden, aside)]
    hazard_map = mapped(*fires, sender=A, config=FOR_A)
    seen = [depth_view((5, -5, 0.5), 90, depth_m=8)]
    watch(hazard_map, skew_s, skew_s + 1.5, sights=seen, sender=B)
    assert lethal(hazard_map, *in_view)
    watch(hazard_map, skew_s + 1.5, skew_s + 4, sights=seen, sender=B)
    assert [lethal(hazard_map, *xy) for xy in (in_view, hidden, aside)] == [False, True, True]
    assert hazard_map.stamp_ns == stamp(0)
    assert hazard_map.stamps_ns["b"] == pytest.approx(stamp(skew_s + 4), abs=1e7)


def test_a_robots_restart_or_wild_clock_takes_nothing_from_another_nor_stops_it_clearing():
    hazard_map = mapped(flame(power_w=55e3), sender=A, config=FOR_A)
    hazard_map.update(report(0.1, flame(), sender=A))
    for t_s in (0.2, 86400, -86400, 5, -1e9, 1e8):  # each with one cold image
        hazard_map.update(report(t_s, sights=[FROM_THE_SIDE], sender=B))
    assert lethal(hazard_map, 5, 1.35)
    assert hazard_map.stamp_ns == stamp(0.1)
    watch(hazard_map, 0.1, 3, sights=[depth_view()], sender=A)
    assert not lethal(hazard_map, 5, 0)


def test_two_robots_that_see_a_place_cold_clear_it_no_sooner_than_one():
    hazard_map = mapped(flame(), sender=A)
    for t_s in np.arange(0.1, 2, 0.1):
        hazard_map.update(report(t_s, sights=[depth_view()], sender=A))
        hazard_map.update(report(t_s + 0.03, sights=[FROM_THE_SIDE], sender=B))
    assert lethal(hazard_map, 5, 0)


def test_the_way_out_and_the_grid_are_those_of_the_maps_own_robot():
    hazard_map, fire = HazardMap(FOR_A), flame(power_w=300e3)
    hazard_map.update(report(0, fire, sights=[depth_view((6.45, 0.05, 0.5))], sender=B))
    assert hazard_map.stamp_ns is None
    hazard_map.update(report(-500, sights=[depth_view((3.55, 0.05, 0.5))], sender=A))
    assert [lethal(hazard_map, x, 0.05) for x in (3.55, 6.45)] == [False, True]
    hazard_map.update(
        report(1, flame((3000, 0, 0.5)), sights=[depth_view((2995, 0, 0.5))], sender=B)
    )
    assert lethal(hazard_map, 5, 0)


def test_the_models_last_word_from_before_a_jump_back_is_not_the_robots_time():
    hazard_map = mapped(sender="detector")
    for t_s, sender in [(-1, "model"), (-60, "detector"), (-0.5, "model"), (-59.9, "detector")]:
        hazard_map.update(report(t_s, sender=sender))
    assert hazard_map.stamp_ns == stamp(-59.9)
    hazard_map.update(report(-59.95, sender="model"))
    hazard_map.update(report(-59.8, sender="model"))
    assert hazard_map.stamp_ns == stamp(-59.8)


def test_a_model_that_alone_steps_back_does_not_hold_up_the_robots_time():
    hazard_map = mapped(sender="model")
    watch(hazard_map, 0, 1, sender="detector")
    hazard_map.update(report(-30, sender="model"))
    watch(hazard_map, 1, 1.5, sender="detector")
    assert hazard_map.stamp_ns == pytest.approx(stamp(1.5), abs=1e7)


def test_other_robots_cannot_crowd_out_the_maps_own():
    hazard_map = HazardMap(FOR_A)
    for i in range(MAX_SENDERS):
        hazard_map.update(report(0, sender=f"detector@{i}"))
    with pytest.raises(InputError, match="detector@b"):
        hazard_map.update(report(0, sender=B))
    assert hazard_map.update(report(0, flame(), sender=A))
    with pytest.raises(ValidationError, match="robot"):
        configured(robot="a@b")


def test_two_robots_of_one_name_are_noticed_and_a_fast_one_is_not():
    hazard_map = HazardMap(CONFIG)
    for i in range(12):
        hazard_map.update(
            report(i / 10, sights=[depth_view((i / 20, 3 * (i // 2 % 2), 0.5))], sender=A)
        )
        hazard_map.update(report(i / 10, sights=[depth_view((2 * i, 0, 9))], sender=B))
    assert hazard_map.doubled == [A]


def test_a_recording_whose_clock_steps_back_keeps_its_fires_and_goes_on_publishing():
    maps, beats = [], []
    sink = SimpleNamespace(
        heat_sources=lambda _: None, maps=lambda grid, *_: maps.append(grid), heartbeat=beats.append
    )
    recording, old, new = Recording(CONFIG, sink, Stopwatch()), flame(), flame((5, 5, 0.5))
    # The model still has work from before.
    for t_s, fire, sender in [(10, old, "detector"), (0, new, "detector"), (9, old, "model")]:
        recording.heat_sources(report(t_s, fire, sender=sender))
    recording.heat_sources(report(0.6, sender="detector"))
    assert [lethal(recording, 5, y) for y in (0, 5)] == [True, True]
    assert [grid.stamp_ns for grid in maps] == beats == [stamp(t_s) for t_s in (10, 0, 0.6)]
