"""LPIPS and the DINOv2 distance, on small networks with random weights."""

import sys
from importlib.util import find_spec

import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

from thermal4d_ros import InputError
from thermal4d_ros.mapping.perceptual import DinoDistance, Lpips

CPU = torch.device("cpu")
needs_lpips = pytest.mark.skipif(find_spec("lpips") is None, reason="./run installs lpips")


def write_vgg(folder):
    """VGG16's layers, as thin as LPIPS's own weights allow."""
    torch.manual_seed(0)
    layers, inputs = [], 3
    for block in ((4, 64), (4, 128), (4, 4, 256), (4, 4, 512), (4, 4, 512)):
        for outputs in block:
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
            inputs = outputs
        layers.append(nn.MaxPool2d(2))
    features = nn.Sequential(*layers[:-1])
    save_file(features.state_dict(prefix="features."), folder / "model.safetensors")
    return features


def write_dino(folder):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.Dinov2Model(config).save_pretrained(folder)


def test_lpips_is_the_weighted_distance_of_unit_features(tmp_path, monkeypatch):
    features, state = write_vgg(tmp_path), {}
    rendered, target = torch.rand(2, 3, 20, 35)
    # The paper's scaling of images from -1 to 1.
    shift, scale = torch.tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]])[..., None, None]
    expected = 0
    for index, end in enumerate((4, 9, 16, 23, 30)):
        a, b = (features[:end]((2 * x[:, None] - 1 - shift) / scale) for x in (rendered, target))
        state[f"lin{index}.model.1.weight"] = weights = torch.rand(1, a.shape[1], 1, 1)
        difference = a / a.norm(dim=1, keepdim=True) - b / b.norm(dim=1, keepdim=True)
        expected += (weights * difference**2).sum(1).mean((1, 2))
    (tmp_path / "lpips/weights/v0.1").mkdir(parents=True)
    (tmp_path / "lpips/__init__.py").write_text("raise AssertionError('lpips was imported')")
    torch.save(state, tmp_path / "lpips/weights/v0.1/vgg.pth")
    monkeypatch.syspath_prepend(tmp_path)
    assert torch.allclose(Lpips(str(tmp_path), CPU)(rendered, target), expected, rtol=1e-4)


@pytest.mark.parametrize("size", [(16, 16), (30, 47)])
@pytest.mark.parametrize(
    ("kind", "write"),
    [pytest.param(Lpips, write_vgg, marks=needs_lpips), (DinoDistance, write_dino)],
)
def test_a_distance_grows_with_the_error_and_its_gradient_undoes_it(tmp_path, kind, write, size):
    write(tmp_path)
    distance, truth = kind(str(tmp_path), CPU), torch.rand(size).expand(3, -1, -1)
    assert not distance(truth, truth).requires_grad  # the network is frozen
    errors = torch.tensor([0, 0.02, 0.1])[:, None, None] * torch.randn(size)
    rendered, target = (truth + errors).requires_grad_(), truth.clone().requires_grad_()
    scores = distance(rendered, target)
    assert 0 == scores[0] < scores[1] < scores[2]
    scores.sum().backward()
    assert target.grad is None
    assert rendered.grad.isfinite().all()
    assert (distance(rendered - 0.002 * rendered.grad.sign(), target) < scores)[1:].all()


@pytest.mark.parametrize("kind", [pytest.param(Lpips, marks=needs_lpips), DinoDistance])
def test_a_missing_broken_or_wrong_model_is_a_clear_error(tmp_path, kind):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="give a folder"):
            kind(str(folder), CPU)
    config = transformers.ViTConfig(
        hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4
    )
    transformers.ViTModel(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"needs a (plain VGG16|DINOv2)"):
        kind(str(tmp_path), CPU)
    (tmp_path / "model.safetensors").write_text("cut short")
    with pytest.raises(InputError, match="cannot load"):
        kind(str(tmp_path), CPU)


@pytest.mark.parametrize(("kind", "package"), [(Lpips, "lpips"), (DinoDistance, "transformers")])
def test_a_missing_package_says_how_to_install_it(tmp_path, monkeypatch, kind, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"pip install .*{package}"):
        kind(str(tmp_path), CPU)
