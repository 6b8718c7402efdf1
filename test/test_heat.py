"""Surfaces that heat and cool: their past, their heat balance, forecasts and warnings."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from walls import BETWEEN, CAMERA, LEFT, RIGHT, ROOM_K, frame, newton, pose, stamp_ns

from thermal4d_ros import Config, Reconstructor, load_scene
from thermal4d_ros.mapping.heat.network import HeatNetwork
from thermal4d_ros.outputs.clouds import temperature_field
from thermal4d_ros.outputs.regions import RegionTracker
from thermal4d_ros.outputs.sources import heat_sources
from thermal4d_ros.outputs.warming import warming
from thermal4d_ros.physics.heat_balance import effective_s, loss_w_m2_k

DOOR = newton(ROOM_K, 353.0, 240.0)
HEATING, COOLING = newton(296.0, 345.0, 1500.0), newton(390.0, 300.0, 2000.0)


def settings(**sections):
    return Config(atmosphere={"extinction_per_m": 0}, calibration={"poses": False}, **sections)


def trained(frames, steps=4, **sections):
    reconstructor = Reconstructor(settings(**sections), has_floor=False)
    for one in frames:
        reconstructor.add_frames([one], steps)
    return reconstructor


def regions(scene, tracker=None):
    tracker = tracker or RegionTracker(settings())
    return tracker.update(heat_sources(scene, settings()), (), warming(scene, settings()))


def at(found, point):
    (region,) = (r for r in found if np.linalg.norm(r.centre_m - point) < 0.5)
    return region


def visits(starts_s, left, right):
    """Each is a pass along the wall, at video rate."""
    return [
        frame(t, left(t), right(t), x_m=0.05 * i - 0.15)
        for start_s in starts_s
        for i, t in enumerate(start_s + 0.1 * np.arange(6))
    ]


@pytest.fixture(scope="module")
def revisited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("revisited") / "scene"
    trained(visits([0, 600, 1200, 1800], HEATING, COOLING), 8).scene.save(folder)
    return load_scene(folder)


def test_the_stable_step_follows_the_full_heat_balance():
    air_k, capacity_j_m2_k = 293.0, 2e4

    def slope_k_s(_, kelvin):
        return (
            -(0.9 * 5.670374e-8 * (kelvin**4 - air_k**4) + 8 * (kelvin - air_k)) / capacity_j_m2_k
        )

    kelvin = np.array(400.0)
    for _ in range(100):
        decay_per_s = loss_w_m2_k(0.9, 8.0, kelvin, air_k) / capacity_j_m2_k
        kelvin = kelvin + decay_per_s * (air_k - kelvin) * effective_s(decay_per_s, 10.0)
    assert kelvin == pytest.approx(solve_ivp(slope_k_s, (0, 1000), [400.0]).y[0, -1], abs=0.1)


def test_a_watched_door_is_flagged_before_it_is_hot_and_a_steady_hot_wall_is_not():
    reconstructor, tracker = trained([]), RegionTracker(settings(hazard={"hold_s": 10}))
    scene, door, counts = reconstructor.scene, {}, []
    for time_s in range(0, 330, 3):
        reconstructor.add_frames([frame(time_s, DOOR(time_s), 350.0)], 4)
        found = regions(scene, tracker)
        assert not at(found, RIGHT).heating
        assert at(found, RIGHT).time_to_limit_s == 0
        if time_s >= 21:
            door[time_s] = at(found, LEFT)
            assert door[time_s].heating
            counts.append(len(found))
    assert counts.count(2) > 0.9 * len(counts)  # A patch may come apart from the door for a moment.
    assert door[21].peak_k < 300
    assert len({region.id for region in door.values()}) == 1
    limit_s = 240 * np.log(60 / 20)
    # With little seen it assumes that the rate holds, which errs early.
    assert door[30].rate_k_s == pytest.approx((353 - DOOR(30)) / 240, rel=0.1)
    assert 0.5 * (limit_s - 30) < door[30].time_to_limit_s < limit_s - 30
    assert 0.7 * (limit_s - 180) < door[180].time_to_limit_s < 1.05 * (limit_s - 180)
    assert door[180].rate_k_s == pytest.approx((353 - DOOR(180)) / 240, rel=0.1)
    assert door[327].time_to_limit_s == 0
    probes = scene.query([LEFT, RIGHT])
    assert probes.time_constant[0] == pytest.approx(240, rel=0.1)
    assert probes.equilibrium_kelvin[0] == pytest.approx(353, abs=2)
    assert np.isnan(probes.time_constant[1])
    assert probes.rate[1] == pytest.approx(0, abs=0.002)
    for time_s in (50, 200, 500):
        assert scene.query([LEFT], [stamp_ns(time_s)]).kelvin == pytest.approx(
            DOOR(time_s), abs=1.5
        )


def test_a_fire_that_starts_behind_a_long_steady_wall_is_flagged_and_its_end_is_too():
    def door_k(time_s):
        return ROOM_K + 0.2 * np.clip(time_s - 900, 0, 60)

    def heating(times_s):
        for time_s in times_s:
            reconstructor.add_frames([frame(time_s, door_k(time_s), ROOM_K)], 2)
        return [region for region in regions(reconstructor.scene) if region.heating]

    reconstructor = trained([])
    assert not heating(range(0, 900, 30))
    door = at(heating(range(900, 960, 2)), LEFT)
    assert door.time_to_limit_s == pytest.approx((333 - door_k(958)) / 0.2, rel=0.25)
    assert not heating(range(960, 1100, 4))


def test_a_moving_camera_flags_the_door_and_gives_the_wall_no_past():
    frames = (frame(t, DOOR(t), 320.0, x_m=0.3 * np.sin(t / 5)) for t in range(0, 70, 2))
    scene = trained(frames).scene
    assert [region.centre_m[0] < 0 for region in regions(scene) if region.heating] == [True]
    # Round each place, since one point rests on a few Gaussians, and so on rounding.
    offsets_m = 0.1 * np.mgrid[-1:2, -1:2, :1].reshape(3, -1).T
    kelvin = [
        np.median(scene.query(place + offsets_m, stamp_ns(4)).kelvin)
        for place in (LEFT, RIGHT, BETWEEN)
    ]
    assert kelvin[1:] == pytest.approx([320, ROOM_K], abs=1.5)
    assert kelvin[0] == pytest.approx(DOOR(4), abs=2)  # It has since warmed by 14 K.


def test_a_jump_of_the_whole_image_is_not_heating():
    reconstructor = trained([frame(t, 300.0, 300.0) for t in range(0, 20, 2)])
    for time_s in range(20, 100, 4):
        shuttered = frame(time_s, 300.0, 300.0)
        shuttered.image[:] += 3
        reconstructor.add_frames([shuttered], 2)
        assert not regions(reconstructor.scene)


@pytest.mark.parametrize("time_s", [1, 300, 900, 1800, 2400])
def test_revisited_surfaces_answer_for_any_time(revisited, time_s):
    probes = revisited.query([LEFT, RIGHT, BETWEEN], stamp_ns(time_s))
    image = revisited.render(CAMERA, pose(), stamp_ns(time_s)).image
    true = frame(time_s, HEATING(time_s), COOLING(time_s)).image
    assert probes.kelvin[:2] == pytest.approx([HEATING(time_s), COOLING(time_s)], abs=1.5)
    assert image[24, [17, 46]] == pytest.approx(true[24, [17, 46]], abs=1.5)
    assert np.median(np.abs(image - true)) < 0.2
    assert probes.rate[2] == pytest.approx(0, abs=5e-4)


@pytest.mark.parametrize("time_s", [1, 900, 1800])
def test_the_wall_behind_a_panel_does_not_answer_for_it(revisited, time_s):
    offsets_m = 0.1 * np.mgrid[-3:4, -3:4, :1].reshape(3, -1).T
    for place, true_k in ((LEFT, HEATING(time_s)), (RIGHT, COOLING(time_s))):
        kelvin = revisited.query(place + offsets_m, stamp_ns(time_s)).kelvin
        assert np.sqrt(np.mean((kelvin - true_k) ** 2)) < 0.5


def test_time_constants_are_recovered_from_four_visits(revisited):
    probes = revisited.query([LEFT, RIGHT])
    assert probes.time_constant == pytest.approx([1500, 2000], rel=0.1)
    assert probes.equilibrium_kelvin == pytest.approx([345, 300], abs=5)


def test_a_revisit_changes_temperature_and_not_geometry(revisited):
    assert (revisited.surfaces.since_s < 600).float().mean() > 0.85
    assert revisited.gaussian_counts["movers"] == revisited.gaussian_counts["flames"] == 0
    assert np.nanmedian(np.abs(revisited.render(CAMERA, pose()).depth_m - 4)) < 0.02


def test_what_was_put_there_between_visits_gets_its_own_geometry():
    later = [frame(600 + i, 310.0, ROOM_K, x_m=0.1 * i, out_m=1.0) for i in range(3)]
    scene = trained([*visits([0], lambda _: ROOM_K, lambda _: ROOM_K), *later]).scene
    view = scene.render(CAMERA, pose())
    assert (view.depth_m[24, 13], view.image[24, 13]) == pytest.approx((3, 310), abs=0.3)


def test_a_forecast_raises_the_hazard_and_never_clears_it(revisited):
    def flux_w_m2(centre, time_s):
        return revisited.query([np.add(centre, (0, 0, -0.3))], stamp_ns(time_s)).heat_flux[0]

    assert COOLING(1800) > 333 > max(COOLING(4000), HEATING(1800))
    assert revisited.query([RIGHT], stamp_ns(4000)).kelvin < 333
    assert flux_w_m2(RIGHT, 1) > 2 * flux_w_m2(RIGHT, 1801) > 200
    assert flux_w_m2(RIGHT, 4000) >= 0.99 * flux_w_m2(RIGHT, 1801)
    assert flux_w_m2(LEFT, 4000) > flux_w_m2(LEFT, 1801) + 100


def test_out_of_sight_the_fields_age_and_the_sources_only_grow(revisited, tmp_path):
    revisited.save(tmp_path)
    reconstructor = Reconstructor(settings(), scene=load_scene(tmp_path), has_floor=False)
    reconstructor.add_frames([frame(4000, 0, 0, x_m=20)], 0)
    scene = reconstructor.scene
    field = temperature_field(scene, settings())
    left, right, here = (
        np.linalg.norm(field.points_m - p, axis=1).argmin() for p in (LEFT, RIGHT, (20, 0, 0))
    )
    assert field.age_s[[left, right, here]] == pytest.approx([2200, 2200, 0], abs=1)
    assert field.temperature_k[[left, right]] == pytest.approx(
        [HEATING(4000), COOLING(4000)], abs=3
    )
    assert field.rate_k_s[left] == pytest.approx((345 - HEATING(4000)) / 1500, rel=0.5)
    assert field.rate_k_s[right] < 0
    found = regions(scene)
    assert at(found, LEFT).heating
    assert at(found, LEFT).time_to_limit_s == 0
    assert not at(found, RIGHT).heating
    assert COOLING(1800) - 1 < at(found, RIGHT).peak_k < COOLING(1200)


def test_without_the_balance_the_last_temperature_holds():
    scene = trained(visits([0, 600], HEATING, HEATING), heat={"balance": False}).scene
    kelvin = scene.query([LEFT] * 3, [stamp_ns(t) for t in (300, 600, 1200)]).kelvin
    middle_k = (HEATING(0) + HEATING(600)) / 2
    assert kelvin == pytest.approx([middle_k, HEATING(600), HEATING(600)], abs=0.5)
    assert not regions(scene)


def test_the_network_alone_learns_both_time_constants(revisited):
    surfaces = revisited.surfaces
    x_m, y_m, _ = (surfaces.means_m + torch.tensor(revisited.origin_m)).T
    panels = [surfaces[((x_m - x).abs() < 0.4) & (y_m.abs() < 0.4)] for x in (LEFT[0], RIGHT[0])]
    torch.manual_seed(0)
    network = HeatNetwork(revisited.basis.scale)
    adam = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(400):
        adam.zero_grad()
        sum(network.loss(panel) for panel in panels).backward()
        adam.step()
    found_s = [1 / network.decay_per_s(panel).median().item() for panel in panels]
    assert found_s == pytest.approx([1500, 2000], rel=0.2)


def test_refinement_draws_each_image_at_its_own_time():
    frames = visits([0, 600, 1200], HEATING, COOLING)
    reconstructor = trained(frames)
    reconstructor.refine([[one] for one in frames], 20)
    for time_s in (1, 900, 1500):
        kelvin = reconstructor.scene.query([LEFT, RIGHT], stamp_ns(time_s)).kelvin
        assert kelvin == pytest.approx([HEATING(time_s), COOLING(time_s)], abs=1.5)
