"""The UAV method's diffusion correction and its weight on corners."""

import numpy as np
import pytest
import torch
from walls import CAMERA, LEFT, frame, pose

from thermal4d_ros import Config, Reconstructor, load_scene
from thermal4d_ros.mapping.losses import corner_weights
from thermal4d_ros.scene.diffusion import Diffusion, laplacian


def square():
    image = torch.zeros(40, 40)
    image[10:30, 10:30] = 0.2
    return image


def test_the_correction_starts_as_none_and_at_its_bound_is_a_step_of_the_heat_equation():
    diffusion, spot = Diffusion(), torch.zeros(9, 9)
    spot[4, 4] = 0.01
    assert torch.allclose(diffusion(spot), spot)
    torch.nn.init.constant_(diffusion.out.bias, 100)
    spread = diffusion(spot).detach()
    assert spread.min() >= -1e-9
    assert [spread.sum(), spread[4, 5]] == pytest.approx([0.01, 0.0025], rel=1e-3)


def test_the_correction_learns_to_undo_a_blur():
    torch.manual_seed(0)
    diffusion, blurred = Diffusion(), square() + 0.2 * laplacian(square())
    adam = torch.optim.Adam(diffusion.parameters(), 0.02)
    for _ in range(100):
        adam.zero_grad()
        (diffusion(blurred) - square()).square().sum().backward()
        adam.step()
    assert (diffusion(blurred) - square()).norm() < 0.85 * (blurred - square()).norm()


def test_the_correction_is_saved_and_changes_images_but_no_field(tmp_path):
    reconstructor = Reconstructor(Config(surfaces={"diffusion": True}), has_floor=False)
    for time_s in range(2):
        reconstructor.add_frames([frame(time_s, 320.0, 300.0)], 20)
    reconstructor.scene.save(tmp_path)
    scene = load_scene(tmp_path)
    image, kelvin = scene.render(CAMERA, pose()).image, scene.query([LEFT]).kelvin
    np.testing.assert_array_equal(image, reconstructor.scene.render(CAMERA, pose()).image)
    scene.diffusion = None
    assert np.abs(scene.render(CAMERA, pose()).image - image).max() > 0.05
    assert scene.query([LEFT]).kelvin == kelvin


def test_harris_weighs_corners_and_neither_edges_nor_plains():
    weights = corner_weights(square())
    assert weights[9:13, 9:13].max() == pytest.approx(1, abs=0.01)
    assert weights[8:12, 20].max() == weights[20, 20] == weights[2, 2] == 0
    assert not corner_weights(torch.ones(8, 8)).any()


@pytest.mark.parametrize("refined", [False, True])
def test_the_harris_term_reaches_training(refined):
    frames, params = [frame(0, 320.0, 300.0)], []
    for weight in (0, 5):
        reconstructor = Reconstructor(Config(losses={"harris_weight": weight}), has_floor=False)
        reconstructor.add_frames(frames, 0 if refined else 4)
        reconstructor.refine([frames], 12 * refined)
        params.append(reconstructor.scene.surfaces.params)
    assert not torch.equal(*params)
