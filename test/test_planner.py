"""The simulated robot drives by its own hazard map, and the simulator says what it met."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from hazard_cases import value
from ruamel.yaml import YAML

from thermal4d_ros import Config
from thermal4d_ros.frontend.detector import Detector
from thermal4d_ros.hazard.grid import HazardMap
from thermal4d_ros.sim.fire import Fire
from thermal4d_ros.sim.rigs import Robot, body_pose
from thermal4d_ros.sim.simulation import Simulation

START, GOAL = np.array([0.0, 1.5]), np.array([7.0, 0.7])
FIRE = Fire(base_m=(3.8, 1.3, 0.15))
STEP_M, STEP_S = 0.15, 0.2
plan = runpy.run_path(str(Path(__file__).parents[1] / "examples/grid_planner.py"))["plan"]


def felt_w_m2(simulation, xy_m, t_s):
    return simulation.truth.flux_w_m2([(*xy_m, 0.3), (*xy_m, 0.8)], t_s).max()


@pytest.mark.parametrize(
    ("cameras", "ceiling_k"), [(2, math.inf), (2, 455.0), (1, math.inf)], ids=str
)
def test_the_robot_reaches_its_goal_unburnt_where_the_straight_path_burns(cameras, ceiling_k):
    simulation = Simulation(Robot(pan_deg=0), FIRE, ceiling_k=ceiling_k)
    straight = [felt_w_m2(simulation, xy, 5.0) for xy in np.linspace(START, GOAL, 8)]
    assert max(straight) > 2500

    config = simulation.config()
    detector, hazard_map = Detector(config, "robot"), HazardMap(config)
    hazard_map.match((-1.2, -2.2), 0.1, 84, 66)  # the room's free floor
    here, yaw, felt = START, 0.0, []
    for t_s in np.arange(0, 30, STEP_S):
        frames = simulation.frames(t_s, body_pose(*here, yaw))[:cameras]
        hazard_map.update(detector.screen(frames))
        felt.append(felt_w_m2(simulation, here, t_s))
        if np.linalg.norm(here - GOAL) < STEP_M:
            break
        grid, _ = hazard_map.grids()
        path = plan(grid.cells, grid.origin_xy_m, grid.resolution_m, here, GOAL)
        assert path is not None
        ahead = path[min(3, len(path) - 1)] - here
        here = here + STEP_M * ahead / np.linalg.norm(ahead)
        yaw += np.clip(math.remainder(math.atan2(ahead[1], ahead[0]) - yaw, math.tau), -0.2, 0.2)
    assert np.linalg.norm(here - GOAL) < STEP_M
    assert max(felt) < 2500


def test_driving_past_the_map_holds_every_burning_place_and_little_else():
    simulation = Simulation()
    config = simulation.config()
    detector, hazard_map = Detector(config, "robot"), HazardMap(config)
    points_m = np.random.default_rng(0).uniform((3, 0.3, 0.5), (6.2, 3.5, 0.5), (80, 3))
    for index, t_s in enumerate(simulation.times_s):
        hazard_map.update(detector.screen(simulation.frames(t_s)))
        if index % 37 == 0:  # the last time, the fire has left the images
            grid, _ = hazard_map.grids()
            burning_m = points_m[simulation.truth.flux_w_m2(points_m, t_s) >= 2500]
            assert len(burning_m) > 5
            assert all(value(grid, x_m, y_m) == 100 for x_m, y_m, _ in burning_m)
            assert (grid.cells == 100).sum() * grid.resolution_m**2 < 9


def test_the_nav2_parameters_fit_each_other_and_the_default_settings():
    document = YAML(typ="safe").load(Path(__file__).parents[1] / "config/nav2_params.yaml")
    server = document["/**/costmap_filter_info_server"]["ros__parameters"]
    assert server["mask_topic"] == "/thermal4d/hazard_map"
    for name in ("global_costmap", "local_costmap"):
        costmap = document[name][name]["ros__parameters"]
        assert costmap["plugins"][-3:] == ["fire_keepout", "fire_watchdog", "inflation_layer"]
        assert costmap["fire_keepout"]["filter_info_topic"] == server["filter_info_topic"]
        watched = costmap["fire_watchdog"]["heartbeat"]
        assert (watched["topic"], watched["marking"]) == ("/thermal4d/heartbeat", True)
        # In a recording the heartbeat comes only with the maps.
        assert watched["expected_update_rate"] > 1 / Config().hazard.rate_hz
