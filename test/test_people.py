"""A person before a stereo pair: whole, before a fire, head-on, and with one id and velocity."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest

from thermal4d_ros import Config, Reconstructor
from thermal4d_ros.core.sources import Emitter, HeatSources
from thermal4d_ros.mapping.movers.motion import Motion
from thermal4d_ros.outputs.bodies import bodies
from thermal4d_ros.outputs.regions import RegionTracker
from thermal4d_ros.sim import Robot, Simulation, Walker, body_pose


@dataclass(frozen=True)
class Straight(Walker):
    start_m: tuple[float, float] = (0.0, 0.0)
    heading: tuple[float, float] = (1.0, 0.0)

    def position_m(self, t_s):
        return np.array([*self.start_m, 1.15]) + t_s * self.velocity_m_s(t_s)

    def _forward(self, t_s):
        return self.heading


# At 5 Hz, as a live mapper gets its sets. The fire is 3.7 m away, and the person 2.2 m.
CROSSING = Simulation(
    Robot(speed_m_s=0, start_x_m=1.2),
    duration_s=2.6,
    rate_hz=5,
    walker=Straight(start_m=(2.6, 2.4), heading=(0.5, -0.866), speed_m_s=1.0),
)
# Along the optical axis of a robot that drives to meet it, from 5.6 m.
HEAD_ON = Simulation(
    Robot(speed_m_s=0.3, start_x_m=0.5),
    None,
    duration_s=2.6,
    rate_hz=5,
    walker=Straight(start_m=(5.7, 2.2), heading=(-0.92, -0.39), speed_m_s=0.9),
)
BOTH = pytest.mark.parametrize("simulation", [CROSSING, HEAD_ON], ids=["crossing", "head-on"])


@cache
def walked(simulation):
    """The scene, and the moving regions by time."""
    config = simulation.config()
    reconstructor, tracker, regions = Reconstructor(config), RegionTracker(config), {}
    for t_s in simulation.times_s:
        reconstructor.add_frames(simulation.frames(t_s), 2)
        nothing = HeatSources("", simulation.stamp_ns(t_s), ())
        regions[t_s] = tracker.update(nothing, bodies(reconstructor.scene))
    return reconstructor.scene, regions


def within_3k(simulation, t_s):
    """Share of the figure's pixels that are so, from 0.3 m beside the cameras."""
    camera = replace(simulation.cameras["left"], name="aside")
    pose = body_pose(-0.15, 0.26) @ simulation.world_from_camera("left", t_s)
    empty_m = replace(simulation, walker=None).truth.depth_m(camera, pose)
    figure = simulation.truth.depth_m(camera, pose, t_s) < empty_m
    view = walked(simulation)[0].render(camera, pose, simulation.stamp_ns(t_s))
    return (np.abs(view.image - simulation.view(camera, pose, t_s)) < 3)[figure].mean()


@BOTH
def test_a_person_is_whole_from_a_new_place(simulation):
    assert np.mean([within_3k(simulation, t_s) for t_s in simulation.times_s[5:]]) > 0.75


def test_a_person_who_hides_a_fire_is_whole_and_at_their_own_range():
    def hidden_px(t_s):
        views = (s.frames(t_s)[0].image > 400 for s in (CROSSING, replace(CROSSING, walker=None)))
        return -np.subtract(*map(np.sum, views))

    t_s = max(CROSSING.times_s[5:9], key=hidden_px)
    assert hidden_px(t_s) > 50
    assert within_3k(CROSSING, t_s) > 0.65
    (body,) = walked(CROSSING)[1][t_s]
    assert body.extent_m[2] > 1.3
    assert np.linalg.norm((body.centre_m - CROSSING.walker.position_m(t_s))[:2]) < 0.25


@BOTH
def test_a_person_is_one_region_with_one_id_and_their_velocity(simulation):
    found = list(walked(simulation)[1].values())[6:]
    assert [len(regions) for regions in found] == [1] * len(found)
    assert len({body.id for (body,) in found}) == 1
    errors = np.array([b.spread_velocity_m_s for (b,) in found]) - simulation.walker.velocity_m_s(0)
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.25 * simulation.walker.speed_m_s
    assert np.abs(errors[:, 2]).max() < 0.1


def test_a_fire_and_furniture_that_a_robot_drives_past_are_no_bodies():
    simulation = Simulation(Robot(start_x_m=1), duration_s=1.5, rate_hz=8, width=120, height=90)
    assert not any(walked(simulation)[1].values())


def test_a_body_that_was_hidden_keeps_its_id_where_it_was_heading():
    def ids(tracker, t_s, *places_m):
        size_m, velocity_m_s = np.array([0.4, 0.4, 1.7]), np.array([1.4, 0, 0])
        people = [
            Emitter(np.array([x_m, 0, 0.9]), size_m, 50, 305, False, velocity_m_s=velocity_m_s)
            for x_m in places_m
        ]
        return [r.id for r in tracker.update(HeatSources("", round(t_s * 1e9), ()), people)]

    tracker = RegionTracker(Config())
    (first,) = ids(tracker, 0, 0.0)
    ids(tracker, 0.6)
    ahead, behind = ids(tracker, 1.2, 1.7, -0.3)
    assert ahead == first != behind


def test_the_filter_follows_a_turn_from_noisy_places():
    walker, random, error_m2 = Walker(), np.random.default_rng(0), 0.02**2 * np.eye(3)
    motion, errors = Motion(walker.position_m(0), error_m2, True), []
    for t_s in np.arange(1, 90) / 15:
        motion.advance(1 / 15)
        motion.correct(walker.position_m(t_s) + random.normal(0, 0.02, 3), error_m2)
        errors.append(np.linalg.norm(motion.velocity_m_s - walker.velocity_m_s(t_s)))
    assert np.median(errors[15:]) < 0.15 * walker.speed_m_s
