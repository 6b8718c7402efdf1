"""TherHiLo's layers against plain versions of them, and the encoder as a whole."""

import itertools

import pytest
import torch
from torch.nn import functional

from thermal4d_ros import Camera, InputError
from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.scene.therhilo import TherHiLo
from thermal4d_ros.scene.therhilo_layers import ConvFfn, HiLoAttention, TokenMerging, blur_pool

AHEAD = Viewpoint(Camera("a", 80, 60, 60.0, 60.0, 39.5, 29.5), torch.eye(4))
BEHIND = Viewpoint(AHEAD.camera, torch.diag(torch.tensor([-1.0, 1, -1, 1])))
POINTS_M = torch.tensor([[0.3, 0.2, 2], [-0.9, -0.5, 2], [0.1, 0, -2], [9, 0, 1], [0, 0, 0]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def counts(height=60, width=80):
    return torch.randint(7000, 7100, (height, width)).float()


@pytest.mark.parametrize("shifted", [False, True])
def test_a_high_head_sees_its_own_window_and_never_wraps_round(shifted):
    layer, tokens = HiLoAttention(12, 4, shifted), torch.randn(1, 4, 5, 12, requires_grad=True)
    rows = [(0,), (1, 2), (3,)] if shifted else [(0, 1), (2, 3)]
    columns = [(0,), (1, 2), (3, 4)] if shifted else [(0, 1), (2, 3), (4,)]
    for window in itertools.starmap(itertools.product, itertools.product(rows, columns)):
        places = list(window)
        high, low = (
            torch.autograd.grad(branch[0][places[0]].sum(), tokens, retain_graph=True)[0]
            for branch in layer.branches(tokens)
        )
        assert list(map(tuple, high[0].any(-1).nonzero().tolist())) == places
        assert low[0].any(-1).all()


def test_blur_pooling_is_a_gaussian_then_every_second_token():
    tokens, line = torch.randn(2, 8, 9, 1), torch.exp(-(torch.tensor([-1.0, 0, 1]) ** 2) / 2)
    kernel = torch.outer(line, line)[None, None] / line.sum() ** 2
    expected = functional.conv2d(tokens.permute(0, 3, 1, 2), kernel)[:, 0, 1::2, 1::2]
    assert torch.allclose(blur_pool(tokens)[:, 1:, 1:-1, 0], expected, atol=1e-6)
    assert torch.allclose(blur_pool(torch.ones(1, 4, 5, 3)), torch.ones(1, 2, 3, 3))


def test_merging_moves_each_tap_by_its_own_offset():
    layer, tokens = TokenMerging(3), torch.randn(1, 4, 6, 3)
    with torch.no_grad():
        layer.offsets.bias[0] = 0.25  # the top left tap, to the right
        layer.offsets.bias[7] = -1.0  # the bottom right tap, up
    moved = tokens.clone()
    moved[:, ::2, ::2] = tokens[:, ::2, ::2].lerp(tokens[:, ::2, 1::2], 0.25)
    moved[:, 1::2, 1::2] = tokens[:, ::2, 1::2]
    expected = functional.gelu(layer.norm(layer.merge(moved.permute(0, 3, 1, 2))))
    assert torch.allclose(layer(tokens), expected.permute(0, 2, 3, 1), atol=1e-5)


def test_the_split_learns_its_way_across_several_heads():
    teacher, student = HiLoAttention(24, 12, False), HiLoAttention(24, 12, False)
    student.load_state_dict(teacher.state_dict())
    with torch.no_grad():
        teacher.low_logit.copy_(torch.tensor(1 - 7.5 / 12).logit())
        tokens = torch.randn(2, 4, 4, 24)
        wanted = teacher(tokens)
    optimiser = torch.optim.Adam([student.low_logit], 0.1)
    for _ in range(150):
        optimiser.zero_grad()
        (student(tokens) - wanted).square().sum().backward()
        optimiser.step()
    assert student.high_heads.item() == pytest.approx(7.5, abs=0.05)


@pytest.mark.parametrize("width", [8, 16])
def test_it_has_the_papers_depth_and_every_weight_gets_a_gradient(width):
    encoder = TherHiLo(width).eval()
    for kind, number in ((ConvFfn, [2, 2, 4, 2]), (HiLoAttention, [0, 0, 4, 2])):
        assert [sum(isinstance(m, kind) for m in s.modules()) for s in encoder.stages] == number
    points_m = POINTS_M.clone().requires_grad_()
    encoder([counts()], [AHEAD], points_m).square().sum().backward()
    assert points_m.grad is None
    for name, weight in encoder.named_parameters():
        assert weight.grad.isfinite().all(), name
        assert weight.grad.any(), name


def test_a_point_gets_the_mean_of_the_cameras_that_see_it():
    encoder, images = TherHiLo(8).eval(), [counts(), counts(17, 31), counts(700, 900)]
    views = [AHEAD, AHEAD, BEHIND]
    alone = [encoder([p], [v], POINTS_M) for p, v in zip(images, views, strict=True)]
    together = encoder(images, views, POINTS_M)
    assert together.shape == (5, encoder.channels)
    assert together.any(1).tolist() == [True, True, True, False, False]
    assert torch.allclose(together, (alone[0] + alone[1]) / 2 + alone[2], atol=1e-4)
    assert not encoder([], [], POINTS_M).any()
    assert encoder(images, views, POINTS_M[:0]).shape == (0, encoder.channels)


def test_a_feature_comes_from_where_its_point_projects():
    encoder, image = TherHiLo(8).eval(), counts()
    changed = image.clone()
    changed[34:38, 47:51] += 500  # around the first point's pixel
    before, after = (encoder([p], [AHEAD], POINTS_M)[:2, :8] for p in (image, changed))
    here, elsewhere = (after - before).norm(dim=1)
    assert here > 10 * elsewhere


def test_gain_and_offset_do_not_matter_and_one_count_shows_beside_a_fire():
    encoder, image = TherHiLo(8).eval(), torch.randint(7000, 7004, (60, 80)).float()
    image[:15, 60:] = 60000
    features = encoder([image], [AHEAD], POINTS_M)
    assert torch.allclose(encoder([image / 32 - 100], [AHEAD], POINTS_M), features, atol=1e-4)
    image[34:38, 47:51] += 1
    assert (encoder([image], [AHEAD], POINTS_M) - features)[0].abs().max() > 0.1


def test_images_with_little_or_no_data_give_finite_features():
    encoder, holed = TherHiLo(8), counts()
    holed[:, :30], holed[35, 48], holed[0, 70] = torch.nan, torch.nan, torch.inf
    cases = {
        holed: [True, False],
        torch.full((60, 80), torch.nan): [False, False],
        torch.full((1, 1), 300.0): [True, True],
        counts().to(torch.int32): [True, True],
    }
    for image, seen in cases.items():
        features = encoder([image], [AHEAD], POINTS_M[:2])
        assert features.isfinite().all()
        assert features.any(1).tolist() == seen


def test_a_seed_or_a_saved_state_repeats_the_features():
    image, runs = counts(), []
    for _ in range(2):
        torch.manual_seed(1)
        encoder = TherHiLo(10)
        runs.append(encoder([image], [AHEAD], POINTS_M))
    assert torch.equal(*runs)
    loaded = TherHiLo.from_state(encoder.state_dict())
    assert torch.equal(*(e([image], [AHEAD], POINTS_M) for e in (loaded, encoder.eval())))
    assert all(weight.requires_grad for weight in loaded.parameters())
    for state in ({}, {"embed.weight": encoder.embed.weight}):
        with pytest.raises(InputError, match="TherHiLo"):
            TherHiLo.from_state(state)
