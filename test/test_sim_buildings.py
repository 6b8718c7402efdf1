"""The simulator's smoke, mirror floor, walls and wind against known answers."""

from dataclasses import replace

import numpy as np
import pytest
from test_sim import PINHOLE, around, looking, thin_emission_w

from thermal4d_ros.formats.source import open_source
from thermal4d_ros.physics.flux import black_exitance
from thermal4d_ros.physics.planck import radiance_from_kelvin
from thermal4d_ros.sensing.posing import BODY_FROM_OPTICAL
from thermal4d_ros.sim import Fire, Simulation, Smoke, Wall, body_pose, write_bag
from thermal4d_ros.sim.room import AMBIENT_K, ROOM

WALL = Wall((3.0, 3.1), (0.5, 3.5), 2.0)


def radiance(simulation, pose, t_s=1.0):
    return simulation.truth.band_radiance(PINHOLE, pose, t_s)[0, 0]


def pitched(x_m, y_m, z_m, down_rad, yaw_rad=0.0):
    return body_pose(x_m, y_m, yaw_rad, z_m, down_rad) @ BODY_FROM_OPTICAL


@pytest.mark.parametrize("up_rad", [-0.2, 0.5, 1.4])
def test_smoke_obeys_beers_law(up_rad):
    smoke, pose = Smoke(450.0, 2.0, 0.8, waves_m=0.0, sinking_m_s=0.1), pitched(0, 0, 0.8, -up_rad)
    clear = radiance(Simulation(fire=None), pose)
    path_m = (ROOM.high_m[2] - 1.9) / np.sin(up_rad) if up_rad > 0 else 0.0
    expected = clear - np.expm1(-0.8 * path_m) * (radiance_from_kelvin(450.0) - clear)
    assert radiance(Simulation(fire=None, smoke=smoke), pose) == pytest.approx(expected, 1e-3)


def test_smoke_dims_a_flame_that_burns_in_it():
    fire, pose = Fire(), looking(3.1, 1.9, 0.4)
    smoke = Smoke(AMBIENT_K, -5.0, 0.6)
    clear, dimmed = (
        radiance(Simulation(fire=fire, smoke=each), pose) - radiance_from_kelvin(AMBIENT_K)
        for each in (None, smoke)
    )
    assert dimmed / clear == pytest.approx(np.exp(-0.6 * 1.5), 0.02)


def test_the_flux_under_black_smoke_is_that_of_a_rectangle():
    truth = Simulation(fire=None, smoke=Smoke(600.0, 2.4, 500.0, 0.002, 0.0)).truth
    a, b = 5 / np.hypot(5, 1.9), 4 / np.hypot(4, 1.9)  # under the middle of 10 by 8 m
    view_factor = 2 / np.pi * (a * np.arctan(4 / 5 * a) + b * np.arctan(5 / 4 * b))
    expected = view_factor * black_exitance(600.0, AMBIENT_K)
    assert truth.flux_w_m2([(3.5, 1.5, 0.5)], 0.0)[0] == pytest.approx(expected, 0.02)
    assert truth.gas_k([(0, 0, 2.3), (0, 0, 2.5)], 0.0).tolist() == [AMBIENT_K, 600.0]


@pytest.mark.parametrize(
    ("down_deg", "reflectance"), [(89.9, 0.04), (30.0, 0.0892), (10.0, 0.3877)]
)
def test_the_floor_reflects_as_glass_does(down_deg, reflectance):
    down_rad, matte = np.radians(down_deg), Simulation()
    x_m, y_m, _ = matte.fire.base_m
    bounce_m = x_m - 0.5 / np.tan(down_rad) if down_deg < 80 else 0.0
    if down_deg > 80:  # straight down it shows the ceiling, so that is made hot
        matte = replace(matte, smoke=Smoke(700.0, waves_m=0.0))
    pose = pitched(bounce_m - 0.3 / np.tan(down_rad), y_m, 0.3, down_rad)
    floor, above = radiance(matte, pose), radiance(matte, pitched(bounce_m, y_m, 0, -down_rad))
    assert above > 5 * floor
    seen = radiance(replace(matte, floor_reflectance=0.04), pose)
    assert (seen - floor) / (above - floor) == pytest.approx(reflectance, 0.03)


def test_a_floor_cannot_reflect_more_than_it_gets():
    with pytest.raises(ValueError, match="floor_reflectance"):
        Simulation(floor_reflectance=1.5).frames(0.0)


def test_a_wall_hides_the_fire_and_shades_what_is_behind_it():
    walled, pose = Simulation(walls=(WALL,)), looking(2, 1.9, 0.5)
    assert walled.truth.depth_m(PINHOLE, pose)[0, 0] == pytest.approx(1.0)
    assert radiance(walled, pose) == radiance(replace(walled, fire=None), pose)
    places_m = [(2.8, 1.9, 0.5), (4.6, 0.1, 0.5)]
    shaded, beside = walled.truth.flux_w_m2(places_m, 1.0) / Simulation().truth.flux_w_m2(
        places_m, 1.0
    )
    assert shaded < 0.03
    assert beside == pytest.approx(1, abs=0.03)


def test_a_bags_floor_plan_holds_the_walls(tmp_path):
    simulation = Simulation(duration_s=0.2, width=32, height=24, walls=(WALL,), mapped=True)
    *_, frames = open_source(write_bag(tmp_path / "bag", simulation), simulation.config())
    ranges_m = frames[0].plan.cast([(0, 1.9), (0, 0.3), (4.6, 0)], [(1, 0), (1, 0), (0, 1)])
    assert ranges_m == pytest.approx([3.0, ROOM.high_m[0], ROOM.high_m[1]], abs=0.051)


def test_wind_leans_the_flame_and_carries_its_gas():
    calm, windy = Fire(absorption_per_m=0.02), Fire(absorption_per_m=0.02, wind_m_s=(0.0, -1.8))
    points_m, volume_m3 = around(windy, 300_000)
    emission_w = thin_emission_w(windy, points_m, volume_m3, 1.0)
    _, y_m, z_m = np.average(points_m, axis=0, weights=emission_w) - windy.base_m
    assert -y_m / z_m == pytest.approx(1, abs=0.12)  # the gas rises at 1.8 m/s too
    power_w = Simulation(fire=windy).truth.power_w(1.0)
    assert power_w == pytest.approx(Simulation(fire=calm).truth.power_w(1.0), 0.05)

    points_m = points_m[windy.fuel_at(points_m, 1.0) > 0.2]
    velocity_m_s = windy.velocity_m_s(points_m, 1.0)
    assert velocity_m_s[:, 1].mean() == pytest.approx(-1.8, abs=0.3)

    def change(velocity):
        return np.std(windy.fuel_at(points_m + velocity * 0.03, 1.03) - windy.fuel_at(points_m, 1))

    assert change(velocity_m_s) < 0.3 * change(velocity_m_s * (1, 0, 1))
