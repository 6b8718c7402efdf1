"""The rasterizer against its plain twin, gsplat's projection and known answers."""

import math

import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl as gsplat_torch

from thermal4d_ros.render import cpu, rasterize, rasterize_rows
from thermal4d_ros.render.cpu import Splatting
from thermal4d_ros.render.device import budget_threads
from thermal4d_ros.render.geometry import Viewpoint, quat_from_rotation, rotation_from_quat
from thermal4d_ros.render.projection import DEPTH
from thermal4d_ros.render.reference import rasterize_reference
from thermal4d_ros.sensing.frame import Camera

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
CAMERA = Camera("test", 70, 45, 60.0, 55.0, 33.2, 23.9)
NAMES = ("means", "quats", "scales", "opacities", "colors", "pose")


def cloud(seed, count=150, channels=2, size=0.12):
    """Gaussians in front of, beside and behind a turned camera; some opaque, some too faint."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return torch.rand(*shape, generator=generator)

    pose = torch.eye(4)
    pose[:3, :3] = rotation_from_quat(uniform(1, 4) - 0.5)[0]
    pose[:3, 3] = uniform(3)
    local = (uniform(count, 3) - 0.5) * torch.tensor([4.0, 3.0, 2.0]) + torch.tensor([0, 0, 2.0])
    local[:5, 2] *= -1
    return [
        (local - pose[:3, 3]) @ pose[:3, :3],
        uniform(count, 4) - 0.5,
        size * (0.1 + 2 * uniform(count, 3)),
        (uniform(count) * 1.3).clamp(max=1),
        uniform(count, channels) * 2 - 0.5,
        pose,
    ]


def values_and_gradients(function, tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    raster = function(*leaves, CAMERA)
    planes = torch.cat([raster.colors, raster.depth_m[None], raster.alpha[None]])
    weights = torch.randn(planes.shape, generator=torch.Generator().manual_seed(0))
    (planes * weights.to(planes)).sum().backward()
    return planes.detach().cpu().double(), [leaf.grad.cpu().double() for leaf in leaves], raster


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("seed", "count", "channels", "size"),
    [(0, 150, 1, 0.12), (1, 150, 3, 0.02), (2, 400, 2, 0.4), (3, 60, 7, 0.2)],
    ids=["plain", "subpixel", "opaque", "wide"],
)
def test_values_and_gradients_match_the_reference(device, seed, count, channels, size):
    tensors = cloud(seed, count, channels, size)
    planes, gradients, raster = values_and_gradients(rasterize, [t.to(device) for t in tensors])
    expected, expected_gradients, reference = values_and_gradients(
        rasterize_reference, [t.double() for t in tensors]
    )
    # A pixel that lies on the 1/255 cut-off may round either way.
    assert ((planes - expected).abs() > 1e-4).float().mean() < 1e-3
    assert (planes - expected).abs().max() < 0.02
    for name, found, wanted in zip(NAMES, gradients, expected_gradients, strict=True):
        assert (found - wanted).norm() < 2e-3 * wanted.norm(), name
    assert raster.visible.cpu()[reference.visible].all()
    assert not raster.visible[:5].any()


@pytest.mark.parametrize("device", DEVICES)
def test_rows_of_logarithms_give_the_same(device):
    def packed(means, quats, scales, opacities, *rest):
        return rasterize_rows(
            torch.column_stack([means, quats, scales.log(), opacities.logit()]), *rest
        )

    tensors = [t.to(device) for t in cloud(5)]
    tensors[3].clamp_(0.001, 0.99)
    ours, theirs = (values_and_gradients(f, tensors) for f in (packed, rasterize))
    assert ((ours[0] - theirs[0]).abs() > 1e-4).float().mean() < 1e-3
    for name, found, wanted in zip(NAMES, ours[1], theirs[1], strict=True):
        assert (found - wanted).norm() < 2e-3 * wanted.norm(), name


def test_two_threads_give_what_one_does(monkeypatch):
    monkeypatch.setattr(cpu, "_WORTH_THREADS", 0)
    results = []
    for threads in (2, 1):
        budget_threads(threads)
        results.append(values_and_gradients(rasterize, cloud(2, 400, 2, 0.4))[:2])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_projection_matches_gsplat():
    means, quats, scales, opacities, colors, pose = cloud(4, count=500)
    opacities = torch.ones_like(opacities)
    k = torch.tensor(CAMERA.k, dtype=torch.float32)
    k[:2, 2] += 0.5
    covariances, _ = gsplat_torch._quat_scale_to_covar_preci(quats, scales, True, False)
    radii, centres, depths, conics, _ = gsplat_torch._fully_fused_projection(
        means, covariances, pose[None], k[None], CAMERA.width, CAMERA.height
    )
    shapes = torch.column_stack([means, quats, scales, opacities])
    drawing = Splatting(shapes.numpy(), False, colors.numpy(), pose.numpy(), CAMERA)

    # gsplat rounds its boxes up, and so keeps a few that reach no pixel's centre.
    theirs, seen = (radii[0] > 0).all(-1).numpy(), drawing.boxes[:, 0] >= 0
    assert 100 < seen.sum() < 450
    assert theirs[seen].all()
    assert seen.sum() > 0.95 * theirs.sum()
    splats = drawing.splats[seen]
    np.testing.assert_allclose(splats[:, :2] + 0.5, centres[0][seen], atol=1e-3)
    np.testing.assert_allclose(splats[:, 2:5], conics[0][seen], rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(splats[:, DEPTH], depths[0][seen], rtol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_one_splat_lands_on_its_ros_pixel_with_its_width(device):
    pose = torch.eye(4, device=device)
    mean = Viewpoint(CAMERA, pose).unproject(pose.new_tensor([2.0]), pose.new_tensor([[33, 24]]))
    one = pose.new_ones(1)
    raster = rasterize(mean, pose[:1], one.expand(1, 3) / 10, one / 2, one[None] * 8, pose, CAMERA)
    assert raster.colors[0, 24, 33].item() == pytest.approx(4, rel=1e-4)
    assert (raster.depth_m / raster.alpha)[24, 33].item() == pytest.approx(2, rel=1e-4)
    variance_px2 = (CAMERA.fx * 0.1 / 2) ** 2 + 0.3
    for column in (30, 36):
        expected = 0.5 * math.exp(-4.5 / variance_px2)
        assert raster.alpha[24, column].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [0, 5], ids=["none", "all behind"])
def test_nothing_to_draw_is_an_empty_image_with_zero_gradients(device, count):
    *gaussians, pose = cloud(0)
    tensors = [t[:count].to(device) for t in gaussians] + [pose.to(device)]
    planes, gradients, _ = values_and_gradients(rasterize, tensors)
    assert planes.shape == (4, 45, 70)
    assert not planes.any()
    assert not any(gradient.any() for gradient in gradients)


def test_gaussians_that_are_not_finite_are_left_out():
    tensors = cloud(0)
    expected = rasterize(*(t[9:] for t in tensors[:5]), tensors[5], CAMERA)
    tensors[0][5], tensors[1][6], tensors[2][7], tensors[3][8] = math.nan, 0, math.inf, math.nan
    torch.testing.assert_close(rasterize(*tensors, CAMERA).colors, expected.colors)


def test_quaternions_survive_the_round_trip():
    rotations = rotation_from_quat(torch.cat([cloud(0)[1], torch.eye(4)]))
    torch.testing.assert_close(rotation_from_quat(quat_from_rotation(rotations)), rotations)
