"""The Numba kernels as one differentiable torch function."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from thermal4d_ros.render import blending, projection
from thermal4d_ros.render.projection import GEOMETRY_COLUMNS
from thermal4d_ros.sensing.frame import Camera


def _share_tiles(starts: blending.Indices) -> blending.Indices:
    """Deal tiles to threads, fullest first and back and forth, since a flame crowds a few."""
    threads = numba.get_num_threads()
    fullest_first = np.argsort(starts[:-1] - starts[1:]).astype(np.int32)
    padding = np.full(-len(fullest_first) % threads, -1, np.int32)
    rounds = np.concatenate([fullest_first, padding]).reshape(-1, threads)
    rounds[1::2] = rounds[1::2, ::-1]
    return np.ascontiguousarray(rounds.T)


class CpuRasterizer(torch.autograd.Function):
    """Gives planes [C + 2, H, W] (colours, summed depth, transmittance) and radii [N, 2]."""

    @staticmethod
    def forward(ctx: Any, camera: Camera, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        arrays = [tensor.detach().contiguous().numpy() for tensor in tensors]
        means, quats, scales, _, colors, pose = arrays
        count, channels = colors.shape
        width, height = camera.width, camera.height
        lens = tuple(
            map(float, (camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5, width, height))
        )
        splats = np.empty((count, GEOMETRY_COLUMNS + channels + 1), np.float32)
        radii = np.zeros((count, 2), np.int32)
        projection.project(*arrays, lens, splats, radii)

        # Positive floats sort like their bits. The row breaks ties, as in gsplat's stable sort.
        visible = np.flatnonzero(radii[:, 0])
        keys = splats[visible, -1].view(np.int32).astype(np.int64) << 32 | visible
        order = np.sort(keys) & 0xFFFFFFFF
        starts, members, boxes = blending.bin_splats(splats, radii, order, width, height)
        columns = -(-width // blending.TILE_PX)
        state = np.empty((len(starts) - 1, channels + 3, blending.TILE_PX**2), np.float32)
        tiles = splats.take(order, 0), boxes, starts, members, _share_tiles(starts), columns, state
        blending.blend(*tiles)

        ctx.projected = means, quats, scales, pose, lens, splats, visible
        ctx.tiles, ctx.order = tiles, order
        radii_px = torch.from_numpy(radii)
        ctx.mark_non_differentiable(radii_px)
        return torch.from_numpy(blending.from_tiles(state, width, height)[:-1]), radii_px

    @staticmethod
    def backward(ctx: Any, d_planes: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        means, quats, scales, _, _, splats, _ = ctx.projected
        d_splats = np.zeros_like(splats)
        blending.blend_backward(
            *ctx.tiles, blending.to_tiles(d_planes.numpy()), ctx.order, d_splats
        )
        d_shapes = [np.zeros_like(array) for array in (means, quats, scales)]
        d_pose = projection.project_backward(*ctx.projected, d_splats, *d_shapes)
        d_looks = d_splats[:, GEOMETRY_COLUMNS - 1], d_splats[:, GEOMETRY_COLUMNS:-1]
        return None, *map(torch.from_numpy, (*d_shapes, *d_looks, d_pose.astype(np.float32)))
