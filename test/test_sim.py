"""The simulator against physics: the other tests take its truth on trust."""

import numpy as np
import pytest
from scipy.integrate import trapezoid

from thermal4d_ros.formats.source import open_source
from thermal4d_ros.physics.planck import STEFAN_BOLTZMANN_W_M2_K4, radiance_from_kelvin
from thermal4d_ros.sensing.frame import Camera
from thermal4d_ros.sensing.posing import BODY_FROM_OPTICAL
from thermal4d_ros.sim import Fire, Ring, Robot, Simulation, Walker, body_pose, write_bag
from thermal4d_ros.sim.room import AMBIENT_K, CABINET, ROOM

PINHOLE = Camera("probe", 1, 1, 5000.0, 5000.0, 0.0, 0.0)


def looking(x_m, y_m, z_m, yaw_rad=0.0):
    return body_pose(x_m, y_m, yaw_rad, z_m) @ BODY_FROM_OPTICAL


def around(fire, count):
    """Random points in a cube that holds the flame, and the volume that each stands for."""
    centre_m, radius_m = fire.bounds
    points_m = centre_m + np.random.default_rng(0).uniform(-radius_m, radius_m, (count, 3))
    return points_m, (2 * radius_m) ** 3 / count


def thin_emission_w(fire, points_m, volume_m3, t_s):
    gas_k, absorption_per_m = fire.gas(fire.fuel_at(points_m, t_s), AMBIENT_K)
    return 4 * absorption_per_m * STEFAN_BOLTZMANN_W_M2_K4 * (gas_k**4 - AMBIENT_K**4) * volume_m3


def test_depth_is_the_distance_to_walls_boxes_and_cylinders():
    truth, fire = Simulation().truth, Fire()
    x_m, y_m, _ = fire.base_m
    assert truth.depth_m(PINHOLE, looking(0, 0.6, 1))[0, 0] == pytest.approx(ROOM.high_m[0])
    assert truth.depth_m(PINHOLE, looking(0, y_m, 1))[0, 0] == pytest.approx(CABINET.low_m[0])
    chord_m = np.sqrt((fire.radius_m + 0.03) ** 2 - 0.2**2)
    depth_m = truth.depth_m(PINHOLE, looking(0, y_m + 0.2, 0.1))[0, 0]
    assert depth_m == pytest.approx(x_m - chord_m, abs=1e-3)


def test_the_stereo_pair_agrees_at_the_true_disparity():
    simulation = Simulation(fire=None)
    left, right = simulation.frames(3.0)
    depth_m = simulation.truth.depth_m(left.camera, left.world_from_camera)
    columns = np.arange(left.camera.width)

    def disagreement_k(baseline_m):
        shifted = columns - left.camera.fx * baseline_m / depth_m
        warped = [np.interp(x, columns, row) for x, row in zip(shifted, right.image, strict=True)]
        return np.median(np.abs(warped - left.image)[shifted > 0])

    assert disagreement_k(0.25) < 1.2 * simulation.noise_k
    assert min(disagreement_k(0.15), disagreement_k(0.35)) > 2 * disagreement_k(0.25)


def test_a_pixel_obeys_the_equation_of_transfer():
    fire, t_s = Fire(), 1.0
    x_m, y_m, _ = fire.base_m
    pose = looking(x_m, y_m - 1, 0.5, np.pi / 2)
    path_m = np.linspace(0, 2, 2000)
    points_m = pose[:3, 3] + path_m[:, None] * pose[:3, 2]
    gas_k, absorption_per_m = fire.gas(fire.fuel_at(points_m, t_s), AMBIENT_K)
    transmitted = np.exp(-np.cumsum(absorption_per_m) * path_m[1])
    expected = trapezoid(absorption_per_m * radiance_from_kelvin(gas_k) * transmitted, path_m)
    expected += transmitted[-1] * radiance_from_kelvin(AMBIENT_K)

    simulation = Simulation(fire=fire)
    assert 0.2 < transmitted[-1] < 0.9
    assert simulation.truth.band_radiance(PINHOLE, pose, t_s)[0, 0] == pytest.approx(expected, 0.03)
    assert simulation.view(PINHOLE, pose, t_s)[0, 0] < gas_k.max() - 100


def test_a_thin_flame_radiates_its_volume_integral_and_a_thick_one_less():
    ratios = []
    for fire in (Fire(absorption_per_m=0.02), Fire()):
        emitted_w = thin_emission_w(fire, *around(fire, 1_000_000), 2.0).sum()
        ratios.append(Simulation(fire=fire).truth.power_w(2.0) / emitted_w)
    assert ratios[0] == pytest.approx(1, abs=0.05)
    assert 0.5 < ratios[1] < 0.9


def test_flux_is_the_inverse_square_sum_over_a_thin_flame():
    fire, point_m = Fire(absorption_per_m=0.1), np.array([4.0, 0.4, 0.6])
    points_m, volume_m3 = around(fire, 1_000_000)
    offsets_m = points_m - point_m
    beams = thin_emission_w(fire, points_m, volume_m3, 2.0) / (4 * np.pi)
    expected = np.linalg.norm(beams / np.linalg.norm(offsets_m, axis=1) ** 3 @ offsets_m)
    lit, clear = (
        Simulation(fire=each).truth.flux_w_m2([point_m], 2.0)[0]
        for each in (fire, Fire(absorption_per_m=0))
    )
    assert lit - clear == pytest.approx(expected, 0.08)


def test_flux_beside_a_warm_face_is_that_of_a_black_plane():
    flux = Simulation(fire=None).truth.flux_w_m2([[CABINET.low_m[0] - 0.02, 2.05, 0.85]], 0.0)[0]
    assert flux == pytest.approx(STEFAN_BOLTZMANN_W_M2_K4 * (CABINET.kelvin**4 - AMBIENT_K**4), 0.1)


def test_solids_cast_shade():
    truth = Simulation().truth
    behind_crate, in_the_open = truth.flux_w_m2([[8.3, -0.8, 0.2], [0.9, -0.8, 0.2]], 1.0)
    assert behind_crate < 0.4 * in_the_open


@pytest.mark.parametrize("fire", [Fire(), Fire.jet()], ids=["pool", "jet"])
def test_the_pattern_moves_with_the_true_velocity(fire):
    truth, dt_s = Simulation(fire=fire).truth, 0.03
    points_m, _ = around(fire, 200_000)
    points_m = points_m[fire.fuel_at(points_m, 1.0) > 0.2]
    velocity_m_s = truth.velocity_m_s(points_m, 1.0)
    along_m_s = (velocity_m_s @ fire.axes[0])[:, None] * fire.axes[0]

    def change(velocity):
        return np.std(
            fire.fuel_at(points_m + velocity * dt_s, 1 + dt_s) - fire.fuel_at(points_m, 1)
        )

    assert (velocity_m_s @ fire.axes[0] >= fire.speed_m_s[0] - 1e-3).all()
    assert change(velocity_m_s) < 0.25 * change(0)
    assert change(velocity_m_s) < min(map(change, (0.8 * velocity_m_s, 1.2 * velocity_m_s)))
    assert change(velocity_m_s) < change(along_m_s)
    assert np.isnan(truth.velocity_m_s([[0, 0, 1]], 1.0)).all()


def test_the_fire_puffs_at_the_measured_rate_about_its_centre():
    fire = Fire()
    points_m, volume_m3 = around(fire, 40_000)
    times_s = np.arange(0, 8, 0.1)
    emission_w = np.array([thin_emission_w(fire, points_m, volume_m3, t) for t in times_s])
    power_w = emission_w[:, np.abs(points_m[:, 2] - 0.7) < 0.1].sum(axis=1)
    spectrum = np.abs(np.fft.rfft(power_w - power_w.mean()))
    assert np.fft.rfftfreq(80, 0.1)[spectrum.argmax()] == pytest.approx(1.45 / 0.6**0.5, abs=0.15)
    centre_m = np.average(points_m, axis=0, weights=emission_w.sum(axis=0))
    assert centre_m == pytest.approx(fire.centre_m, abs=0.06)


def test_the_fire_burns_only_between_its_times():
    simulation = Simulation(fire=Fire(on_s=1, off_s=2))
    peaks_k = [simulation.frames(t_s)[0].image.max() for t_s in (0.9, 1.0, 2.0)]
    assert peaks_k[1] > 600
    assert max(peaks_k[0], peaks_k[2]) < 360
    assert simulation.truth.power_w(2.0) == 0
    assert simulation.truth.gas_k([simulation.fire.centre_m], 2.0) == AMBIENT_K


def test_the_sensor_adds_its_stated_noise_and_clips():
    simulation = Simulation(ceiling_k=455.0)
    frame = simulation.frames(1.0)[0]
    clean_k = simulation.view(frame.camera, frame.world_from_camera, 1.0)
    assert np.std((frame.image - clean_k)[~frame.clipped]) == pytest.approx(0.05, abs=0.005)
    assert frame.image.max() == pytest.approx(455.0)
    assert frame.clipped[clean_k > 456].all()
    assert np.array_equal(frame.image, simulation.frames(1.0)[0].image)


def test_the_robot_can_be_put_anywhere():
    simulation = Simulation()
    towards, away = (simulation.frames(0, body_pose(4.6, 4, yaw))[0] for yaw in (-2.0, 1.0))
    assert towards.image.max() > 600
    assert away.image.max() < 330


@pytest.mark.parametrize("options", [{}, {"rig": Ring(4, arc_deg=360)}], ids=["robot", "ring"])
def test_a_bag_reads_back_as_the_same_frames(tmp_path, options):
    simulation = Simulation(duration_s=0.3, rate_hz=10, width=64, height=48, **options)
    sets = list(open_source(write_bag(tmp_path / "bag", simulation), simulation.config()))
    assert len(sets) == 3
    for frames, t_s in zip(sets, simulation.times_s, strict=True):
        for read, made in zip(frames, simulation.frames(t_s), strict=True):
            assert (read.camera, read.stamp_ns) == (made.camera, made.stamp_ns)
            assert read.world_from_camera == pytest.approx(made.world_from_camera, abs=1e-9)
            assert read.image == pytest.approx(made.image, abs=1e-3)
            assert read.image.max() > 500


@pytest.mark.parametrize("rig", [Robot(speed_m_s=0), Ring()], ids=["robot", "ring"])
def test_the_walker_is_whole_in_view_and_where_its_truth_says(rig):
    walker = Walker()
    simulation = Simulation(rig, fire=None, walker=walker)
    for t_s in (0.0, 1.7, 3.3, 4.9, 60.0):
        for frame in simulation.frames(t_s):
            camera, pose = frame.camera, frame.world_from_camera
            depth_m = simulation.truth.depth_m(camera, pose, t_s)
            body = depth_m < simulation.truth.depth_m(camera, pose)
            assert body.sum() == body[1:-1, 1:-1].sum() > 150
            assert 301 < np.median(frame.image[body]) < 305
            x, y, z = (walker.position_m(t_s) - pose[:3, 3]) @ pose[:3, :3]
            pixel = round(camera.fy * y / z + camera.cy), round(camera.fx * x / z + camera.cx)
            assert 0.05 < z - depth_m[pixel] < 0.32


def test_the_walkers_pattern_moves_with_its_true_velocity():
    walker = Walker(speed_m_s=1.1)
    simulation = Simulation(fire=None, walker=walker)
    moved_m = walker.position_m(2.001) - walker.position_m(1.999)
    assert moved_m / 0.002 == pytest.approx(walker.velocity_m_s(2.0), abs=1e-5)
    assert np.linalg.norm(walker.velocity_m_s(2.0)) == pytest.approx(1.1)

    def chest_k(t_s):
        ahead = walker.velocity_m_s(t_s) / walker.speed_m_s
        pose = looking(*walker.position_m(t_s) + ahead, np.arctan2(-ahead[1], -ahead[0]))
        return simulation.view(Camera("chest", 16, 16, 70.0, 70.0, 7.5, 7.5), pose, t_s)

    assert chest_k(0.0).std() > 0.3
    assert chest_k(2.0) == pytest.approx(chest_k(0.0), abs=0.02)
