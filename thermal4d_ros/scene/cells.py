"""Gathering points into cubes."""

import torch
from torch import Tensor

from thermal4d_ros.core.cells import number_cells, weighted_sums
from thermal4d_ros.render.kernels import array, fusable


def cells_of(points_m: Tensor, edge_m: float) -> tuple[Tensor, int]:
    """Which occupied cube each of points [N, 3] lies in, [N], and how many there are."""
    if fusable(points_m) and points_m.dtype == torch.float32:
        numbers, count = number_cells(array(points_m), float(edge_m))
        return torch.from_numpy(numbers), count
    x, y, z = ((points_m / edge_m).floor().long() % 2**20).unbind(1)
    occupied, cells = torch.unique(x << 40 | y << 20 | z, return_inverse=True)
    return cells, len(occupied)


def cell_means(values: Tensor, weights: Tensor, cells: Tensor, count: int) -> Tensor:
    """[count, C] weighted means of values [N, C]."""
    if fusable(values, weights) and values.dtype == weights.dtype == torch.float32:
        sums = torch.from_numpy(weighted_sums(*map(array, (values, weights, cells)), count))
    else:
        sums = values.new_zeros(count, values.shape[1])
        sums.index_add_(0, cells, values * weights[:, None])
    return sums / weights.new_zeros(count).index_add_(0, cells, weights).clamp(min=1e-20)[:, None]
