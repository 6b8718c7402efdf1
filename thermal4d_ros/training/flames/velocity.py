"""Fusing the cameras' optical flows into 3D velocity, with a confidence."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.training.flames.flow import Flow

_DAMPING = 0.1


class Fused(NamedTuple):
    """At N points."""

    velocity_m_s: Tensor  # [N, 3]
    confidence: Tensor  # [N]


def fuse_flows(points_m: Tensor, views: Sequence[tuple[Flow, Tensor]]) -> Fused:
    """Least squares over cameras, each with its flow and the [N] points that it sees.

    A camera fixes both components across its ray. The fire paper uses only the one along the
    flow, which throws away half of what is measured.
    """
    normal = points_m.new_zeros(len(points_m), 3, 3)
    measured, trust, count = torch.zeros_like(points_m), *points_m.new_zeros(2, len(points_m))
    identity = torch.eye(3, device=points_m.device)
    for flow, clear in views:
        viewpoint = flow.viewpoint
        pixels, depth_m = viewpoint.project(points_m)
        du, dv, mismatch = sample(torch.cat([flow.pixels_per_s, flow.mismatch[None]]), pixels)
        slopes = torch.stack([du / viewpoint.camera.fx, dv / viewpoint.camera.fy], 1)
        across_m_s = slopes * depth_m[:, None] @ viewpoint.rotation[:, :2].T
        ray = functional.normalize(points_m - viewpoint.centre_m, dim=1)
        normal += (identity - ray[:, :, None] * ray[:, None]) * clear[:, None, None]
        measured += (across_m_s - ray * (ray * across_m_s).sum(1, keepdim=True)) * clear[:, None]
        trust += (1 - mismatch) * clear
        count += clear
    inverse = _inverse(normal + _DAMPING * identity)
    velocity_m_s = (inverse * measured[:, None]).sum(-1)
    # Damping shrinks what is well measured too; one more round gives that back.
    velocity_m_s = (inverse * (measured + _DAMPING * velocity_m_s)[:, None]).sum(-1)
    blind = (_DAMPING * inverse.diagonal(dim1=1, dim2=2).sum(1)).clamp(max=1)
    return Fused(velocity_m_s, trust / count.clamp(min=1) * (1 - 0.5 * blind))


def _inverse(matrices: Tensor) -> Tensor:
    """Of symmetric [N, 3, 3], by cofactors: far faster than a batched factorisation."""
    a, b, c = matrices.unbind(1)
    cofactors = torch.stack([b.cross(c, 1), c.cross(a, 1), a.cross(b, 1)], 1)
    return cofactors / (a * cofactors[:, 0]).sum(1)[:, None, None]
