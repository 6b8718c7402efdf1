"""Depth from a network, aligned to what stereo trusts."""

import numpy as np
import pytest
import torch
import transformers

from thermal4d_ros import InputError, Reconstructor
from thermal4d_ros.mapping import mapper
from thermal4d_ros.mapping.surfaces.monocular import MonocularDepth, fill_depth
from thermal4d_ros.mapping.surfaces.stereo import Depth
from thermal4d_ros.sim.rigs import Ring
from thermal4d_ros.sim.simulation import Simulation

SIMULATION = Simulation(Ring(), fire=None, width=96, height=72)


def test_the_affine_fit_survives_wrong_anchors():
    generator = torch.Generator().manual_seed(0)
    truth_m = 2 + 4 * torch.rand(40, 40, generator=generator)
    anchors = torch.rand(40, 40, generator=generator) < 0.3
    wrong = ~anchors | (torch.rand(40, 40, generator=generator) < 0.15)
    depth = Depth(torch.where(wrong, 9.0, truth_m), torch.ones_like(anchors), anchors)
    filled = fill_depth(depth, 7 / truth_m + 3, anchors)
    assert (filled.depth_m / truth_m - 1)[~anchors].abs().max() < 0.05
    assert not filled.depth_measured[~anchors].any()
    assert fill_depth(depth, truth_m, anchors) is depth  # near and far the wrong way round


def test_a_good_prediction_improves_a_wide_rig(monkeypatch):
    frames = SIMULATION.frames(0)
    truths_m = [SIMULATION.truth.depth_m(f.camera, f.world_from_camera) for f in frames]
    predictions = iter(truths_m)
    monkeypatch.setattr(
        mapper,
        "MonocularDepth",
        lambda *_: lambda log_radiances: log_radiances.new_tensor(3 / next(predictions) + 1),
    )
    errors = []
    for model in ("", "oracle"):
        reconstructor = Reconstructor(SIMULATION.config(surfaces={"depth_model": model}))
        reconstructor.add_frames(frames, 0)
        scene = reconstructor.scene
        raster = scene.surfaces.draw(scene.viewpoint(frames[0].camera, frames[0].world_from_camera))
        depth_m = (raster.depth_m / raster.alpha).cpu().numpy()
        errors.append(np.nanmean(np.abs(depth_m / truths_m[0] - 1)))
    assert errors[1] < 0.6 * errors[0]


def test_a_model_of_the_real_architecture_loads_and_runs(tmp_path):
    backbone = transformers.Dinov2Config(
        hidden_size=8,
        num_hidden_layers=4,
        num_attention_heads=1,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=8,
        neck_hidden_sizes=[4, 4, 4, 4],
        fusion_hidden_size=4,
        head_hidden_size=4,
    )
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(tmp_path)
    relative = MonocularDepth(str(tmp_path), torch.device("cpu"))(torch.rand(30, 50))
    assert relative.shape == (30, 50)
    assert relative.isfinite().all()


def test_a_folder_without_a_model_is_a_clear_error(tmp_path):
    with pytest.raises(InputError, match="depth_model"):
        Reconstructor(SIMULATION.config(surfaces={"depth_model": str(tmp_path)}))
