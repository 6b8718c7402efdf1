"""The noise model, and gathering pixels onto Gaussians."""

import pytest
import torch

from thermal4d_ros.mapping.noise import BODY, SENSOR_LOG_RADIANCE, SIGNIFICANT, SURFACE, Noise
from thermal4d_ros.render.gather import gather
from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.scene.gaussians import Gaussians, spheres
from thermal4d_ros.sensing.frame import Camera

VIEWPOINT = Viewpoint(Camera("eye", 40, 30, 40.0, 40.0, 19.5, 14.5), torch.eye(4))
EDGE = (torch.arange(20) >= 10).float().expand(20, 20) * 3


def cloud(count):
    torch.manual_seed(0)
    means_m = torch.rand(count, 3) - torch.tensor([0.5, 0.5, -1])
    return Gaussians(spheres(means_m, 0.05, torch.full((count,), 0.8), torch.ones(count)))


def test_gathering_gives_each_gaussian_the_pixels_that_it_alone_would_light():
    table, planes = cloud(30), torch.randn(3, 30, 40)
    shares = table.draw(VIEWPOINT, *torch.eye(30)).colors[1:]
    with torch.no_grad():
        gathered = gather(table.params, VIEWPOINT, planes)
    expected = torch.einsum("chw,nhw->cn", planes, shares)
    assert expected.abs().max() > 1
    torch.testing.assert_close(gathered, expected, atol=1e-3, rtol=1e-3)


def test_gathering_onto_nothing_gives_nothing():
    assert gather(cloud(0).params, VIEWPOINT, torch.ones(2, 30, 40)).shape == (2, 0)


def test_on_a_plain_image_sigma_is_that_of_the_sensor_and_the_model():
    torch.manual_seed(0)
    plain = torch.ones(100, 100)
    log_radiances = (
        plain + SENSOR_LOG_RADIANCE * torch.randn(100, 100) + 0.01 * torch.randn(100, 100)
    )
    assert float(Noise(1.0, 0.01).sigmas(log_radiances, plain).std()) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("noise", "allowed_px"), [(BODY, 1), (SURFACE, 2)])
def test_an_edge_may_be_a_little_out_of_place(noise, allowed_px):
    def differs(shift_px):
        sigmas = noise.sigmas(EDGE.roll(shift_px, 1), EDGE)[:, 5:15]
        return bool((sigmas.abs() > SIGNIFICANT).any())

    assert not differs(allowed_px)
    assert not differs(-allowed_px)
    assert differs(allowed_px + 1)


def test_an_edge_excuses_nothing_hotter_or_colder_than_both_its_sides():
    beside = torch.tensor([[10.0, 5], [9, 5]])
    hotter, colder = BODY.sigmas(torch.tensor([3.5, -0.5]), EDGE, beside)
    assert hotter > SIGNIFICANT
    assert colder < -SIGNIFICANT
