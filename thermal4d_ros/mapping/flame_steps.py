"""Optimising one dynamic frame of transient Gaussians against the frames that it was born from."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from thermal4d_ros.config.model import FlamesConfig
from thermal4d_ros.core.scale import ValueScale
from thermal4d_ros.frontend.results import CameraMasks
from thermal4d_ros.mapping.adam import STATE_COLUMNS, Rates, adam_step
from thermal4d_ros.mapping.observation import Observation
from thermal4d_ros.mapping.segmentation import uploaded
from thermal4d_ros.scene.dynamic_frame import DynamicFrame
from thermal4d_ros.scene.gaussians import Gaussians

_RATES = Rates(mean=0.05, quat=0.02, log_scale=0.02, logit=0.04, log_radiance=0.04)
_MARGIN_PX = 6  # round a flame, as far as its Gaussians spill


def train_flames(
    dynamic_frame: DynamicFrame,
    observations: Sequence[Observation],
    masks: Sequence[CameraMasks],
    steps: int,
    scale: ValueScale,
    config: FlamesConfig,
) -> DynamicFrame:
    """Each step draws one camera at its own stamp, over that camera's background."""
    table = dynamic_frame.flames
    if not steps:
        return dynamic_frame
    views = []
    for observation, own in zip(observations, masks, strict=True):
        if own.moving.any():
            moving, behind = (uploaded(plane, observation) for plane in (own.moving, own.behind))
            pixels = moving.nonzero()
            top, left = (pixels.amin(0) - _MARGIN_PX).clamp(min=0).tolist()
            bottom, right = (pixels.amax(0) + _MARGIN_PX + 1).tolist()
            window = slice(top, bottom), slice(left, right)
            views.append((observation, window, behind[window], moving[window]))
    if not views or not len(table):
        return dynamic_frame
    params, size_m = table.params, table.scales_m.mean(1)
    state = params.new_zeros(len(params), STATE_COLUMNS)
    # Errors count in the image's own units, against the flame's contrast: the compressed scale
    # would spend the few steps on faint wisps.
    peak = torch.stack([own.values[window].max() for own, window, *_ in views]).max()
    span = (scale.image(peak) - scale.image(peak * 0)).abs().clamp(min=1e-6)
    for step in range(steps):
        observation, window, behind, moving = views[step % len(views)]
        viewpoint = observation.viewpoint.cropped(
            window[1].start, window[0].start, *behind.shape[::-1]
        )
        params = params.detach().requires_grad_()
        raster = Gaussians(dynamic_frame.moved(params, observation.time_s)).draw(viewpoint)
        rendered = raster.colors[0] + (1 - raster.alpha) * behind
        errors = scale.image(rendered) - scale.image(
            torch.where(moving, observation.values[window], behind)
        )
        errors = torch.where(observation.clipped[window], errors.clamp(max=0), errors)
        stray = raster.alpha * ~moving
        loss = (
            ((errors / span) ** 2 + config.mask_weight * stray) * observation.valid[window]
        ).sum()
        (gradient,) = torch.autograd.grad(loss, params)
        pace = 1 - 0.8 * step / steps
        params = adam_step(params.detach(), gradient, state, _RATES.times(pace), size_m)
    return replace(dynamic_frame, flames=replace(table, params=params))
