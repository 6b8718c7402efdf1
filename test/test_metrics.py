"""The scores of `evaluate`, on cases whose answers are known."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from skimage.metrics import structural_similarity

from thermal4d_ros.cli.evaluate import score_images
from thermal4d_ros.cli.holdout import Holdout
from thermal4d_ros.cli.metrics import PictureScore, velocity_score
from thermal4d_ros.config import Config
from thermal4d_ros.scene.scene import FlameGaussians, View
from thermal4d_ros.sim import Ring, Robot, Simulation

GRID_M = np.array(list(itertools.product(np.linspace(-1, 1, 41), repeat=3)))
UP = np.broadcast_to([0.0, 0, 2], GRID_M.shape)


def gaussians(velocities, means=None, scales=0.1, opacities=1.0, quat=(1, 0, 0, 0)):
    count = len(velocities)
    return FlameGaussians(
        np.zeros((count, 3)) if means is None else np.array(means, float),
        np.broadcast_to(quat, (count, 4)),
        np.broadcast_to(scales, (count, 3)),
        np.broadcast_to(opacities, count),
        np.array(velocities, float).reshape(count, 3),
    )


def test_psnr_and_ssim_are_the_usual_ones():
    random = np.random.default_rng(0)
    truth = random.uniform(320, 380, (40, 50))
    guess = truth + random.choice([-10, 10], truth.shape)
    score = PictureScore((300, 400))
    score.add(guess, truth, np.ones(truth.shape, bool))
    _, expected = structural_similarity(
        *((image - 300) / 100 for image in (guess, truth)),
        data_range=1,
        gaussian_weights=True,
        use_sample_covariance=False,
        full=True,
    )
    assert (score.psnr_db, score.mae, score.ssim) == pytest.approx((20, 10, expected.mean()))


def test_a_distance_sees_the_window_and_is_not_thinned_by_missing_pixels():
    truth, where = np.full((20, 20), 350.0), np.arange(400).reshape(20, 20) < 100
    score = PictureScore((300, 400), lambda x, y: np.abs(x - y).mean())
    score.add(truth + 80, np.where(where, truth, np.nan), where)
    assert score.distance == pytest.approx(0.5)
    assert PictureScore((300, 400)).distance is None


@pytest.mark.parametrize(
    ("velocity", "l2", "cosine"),
    [((0, 0, 2), 0, 1), ((0, 0, 0), 1, 0), ((0, 0, -2), 2, -1), ((2, 0, 0), 2**0.5, 0)],
)
def test_dve_in_a_uniform_flow(velocity, l2, cosine):
    score = velocity_score(gaussians([velocity]), GRID_M, UP)
    assert score == pytest.approx((l2, cosine, 1), abs=1e-6)


def test_dve_weighs_by_volume_and_opacity():
    pair = gaussians([(0, 0, 2), (0, 0, -2)], scales=[[0.2], [0.1]], opacities=[0.5, 1])
    assert velocity_score(pair, GRID_M, UP).cosine == pytest.approx((4 - 1) / 5)


def test_dve_takes_the_mean_under_a_turned_gaussian():
    """The mean of y² under a Gaussian is its variance along y."""
    field = GRID_M[:, 1:2] ** 2 * (0, 0, 1)
    quat = np.roll(Rotation.from_euler("z", 60, degrees=True).as_quat(), 1)
    variance = 0.4**2 * 0.75 + 0.1**2 * 0.25
    turned = gaussians([(0, 0, variance)], scales=(0.4, 0.1, 0.1), quat=quat)
    assert velocity_score(turned, GRID_M, field).l2 < 0.03


def test_dve_leaves_out_what_is_far_from_any_sample_and_says_so():
    pair = gaussians([(0, 0, 2), (9, 9, 9)], means=[(0, 0, 0), (5, 0, 0)])
    assert velocity_score(pair, GRID_M, UP) == pytest.approx((0, 1, 0.5), abs=1e-6)
    assert velocity_score(gaussians([]), GRID_M, UP) == (1, 0, 0)


def scores_of(render, rig):
    """What a scene that renders as `render(true kelvin, true depth)` would score."""
    simulation = Simulation(rig=rig, duration_s=0.6, width=80, height=60)
    holdout = Holdout(4, None)
    for t_s in simulation.times_s:
        holdout.select(
            [
                replace(
                    frame, depth_m=simulation.truth.depth_m(frame.camera, frame.world_from_camera)
                )
                for frame in simulation.frames(t_s)
            ]
        )

    def view(camera, pose, stamp_ns):
        (t_s,) = (t_s for t_s in simulation.times_s if simulation.stamp_ns(t_s) == stamp_ns)
        kelvin, depth_m = simulation.view(camera, pose, t_s), simulation.truth.depth_m(camera, pose)
        return View(*render(kelvin, depth_m), np.zeros_like(kelvin))

    scene = SimpleNamespace(render=view, radiometric=True)
    return score_images(scene, holdout, (280, 1000), Config(), None)


@pytest.mark.parametrize("rig", [Robot(), Ring(2)], ids=["moving", "fixed"])
def test_the_truth_scores_its_noise_and_knowing_nothing_scores_badly(rig):
    true = scores_of(lambda kelvin, depth_m: (kelvin, 1.1 * depth_m), rig)
    blind = scores_of(lambda kelvin, depth_m: (kelvin * np.nan, depth_m * np.nan), rig)

    assert true["frames_held_out"] == 6
    assert true["psnr_db"] == pytest.approx(20 * np.log10(720 / 0.05), abs=0.5)
    assert (true["coverage"], true["depth_median_rel"]) == pytest.approx((1, 0.1), abs=1e-5)
    assert (blind["coverage"], blind["depth_median_rel"], blind["depth_rmse_m"]) == (0, 1, None)
    assert blind["flame_psnr_db"] < blind["previous_flame_psnr_db"] < 30 < true["flame_psnr_db"]
    assert blind["flame_psnr_db"] < blind["psnr_db"] < 35
    # The mask is the images' own: the model cannot choose where it is scored.
    assert 0.01 < true["flame_share"] == blind["flame_share"] < 0.2
