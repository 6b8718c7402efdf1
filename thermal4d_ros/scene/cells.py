"""Gathering points into cubes."""

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from thermal4d_ros.render.kernels import OPTIONS, Floats, array, fusable


def cells_of(points_m: Tensor, edge_m: float) -> tuple[Tensor, int]:
    """Which occupied cube each of points [N, 3] lies in, [N], and how many there are."""
    if fusable(points_m) and points_m.dtype == torch.float32:
        numbers, count = _number_cells(array(points_m), np.float32(edge_m))
        return torch.from_numpy(numbers), count
    x, y, z = ((points_m / edge_m).floor().long() % 2**20).unbind(1)
    occupied, cells = torch.unique(x << 40 | y << 20 | z, return_inverse=True)
    return cells, len(occupied)


@njit(**OPTIONS)
def _number_cells(points_m: Floats, edge_m: np.float32) -> tuple[NDArray[np.int64], int]:
    """By a hash table, which is several times as fast as sorting. Cubes count as they come."""
    bits = int(np.log2(len(points_m) + 1)) + 2
    slots, keys = np.full(1 << bits, -1, np.int32), np.empty(len(points_m), np.int64)
    numbers, count = np.empty(len(points_m), np.int64), 0
    for i in range(len(points_m)):
        key = np.int64(0)
        for axis in range(3):
            key = key << 20 | np.int64(np.floor(points_m[i, axis] / edge_m)) & 0xFFFFF
        slot = np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], keys[count], count = count, key, count + 1
        numbers[i] = slots[slot]
    return numbers, count


@njit(**OPTIONS)
def _weighted_sums(values: Floats, weights: Floats, cells: NDArray[np.int64], count: int) -> Floats:
    sums = np.zeros((count, values.shape[1]), np.float32)
    for i in range(len(cells)):
        for k in range(values.shape[1]):
            sums[cells[i], k] += weights[i] * values[i, k]
    return sums


def cell_means(values: Tensor, weights: Tensor, cells: Tensor, count: int) -> Tensor:
    """[count, C] weighted means of values [N, C]."""
    if fusable(values, weights) and values.dtype == weights.dtype == torch.float32:
        sums = torch.from_numpy(_weighted_sums(*map(array, (values, weights, cells)), count))
    else:
        sums = values.new_zeros(count, values.shape[1])
        sums.index_add_(0, cells, values * weights[:, None])
    return sums / weights.new_zeros(count).index_add_(0, cells, weights).clamp(min=1e-20)[:, None]
