"""Grids of square cells, aligned with the world's axes."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.hazard.sources import Vector

OUTWARD = np.array([[-1.0], [1.0]])
"""Times a margin, what widens a [2, 2] box of lowest and highest corner."""


@dataclass(frozen=True)
class Lattice:
    """Where a grid's cells lie. Cell [row, column] has its corner at origin + (column, row)."""

    origin_xy_m: tuple[float, float]
    resolution_m: float
    width: int
    height: int

    @property
    def bounds_m(self) -> NDArray[np.float64]:
        """[2, 2] lowest and highest corner."""
        size_m = np.array([[0, 0], [self.width, self.height]]) * self.resolution_m
        return size_m + self.origin_xy_m

    def cell(self, xy_m: Vector) -> NDArray[np.float64]:
        """[..., 2] fractional column and row, whole at a cell's centre."""
        return (xy_m - self.origin_xy_m) / self.resolution_m - 0.5

    def centres_m(self, z_m: float) -> NDArray[np.float64]:
        """[height * width, 3] cell centres at a height, row by row."""
        points_m = np.full((self.height, self.width, 3), z_m)
        points_m[..., 0] = self.origin_xy_m[0] + (np.arange(self.width) + 0.5) * self.resolution_m
        y_m = self.origin_xy_m[1] + (np.arange(self.height) + 0.5) * self.resolution_m
        points_m[..., 1] = y_m[:, None]
        return points_m.reshape(-1, 3)

    def window(self, bounds_m: NDArray[np.float64]) -> "tuple[Lattice, tuple[slice, slice]] | None":
        """The cells that a [2, 2] box touches, and their index here; None if there are none."""
        low, high = (self.cell(bounds_m) + 0.5).clip(0, (self.width, self.height))
        left, top = int(low[0]), int(low[1])
        right, bottom = int(np.ceil(high[0])), int(np.ceil(high[1]))
        if right <= left or bottom <= top:
            return None
        x_m, y_m = self.origin_xy_m
        origin_m = (x_m + left * self.resolution_m, y_m + top * self.resolution_m)
        part = Lattice(origin_m, self.resolution_m, right - left, bottom - top)
        return part, (slice(top, bottom), slice(left, right))

    def resample(self, values: NDArray, onto: "Lattice", interpolation: int) -> NDArray:
        """Values of these cells at the centres of another lattice's; zero outside."""
        scale = onto.resolution_m / self.resolution_m
        column, row = self.cell(np.add(onto.origin_xy_m, onto.resolution_m / 2))
        here_from_there = np.array([[scale, 0, column], [0, scale, row]])
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(values, here_from_there, (onto.width, onto.height), flags=flags)


def union(boxes_m: Iterable[NDArray[np.float64]]) -> NDArray[np.float64]:
    """The least [2, 2] box round some others."""
    corners_m = np.concatenate(list(boxes_m))
    return np.array([corners_m.min(0), corners_m.max(0)])


def joined(boxes_m: Iterable[NDArray[np.float64]]) -> list[NDArray[np.float64]]:
    """[2, 2] boxes that cover the given ones and do not overlap."""
    apart_m: NDArray[np.float64] = np.zeros((0, 2, 2))
    for box_m in boxes_m:
        while (met := ((apart_m[:, 0] < box_m[1]) & (apart_m[:, 1] > box_m[0])).all(1)).any():
            box_m, apart_m = union([box_m, *apart_m[met]]), apart_m[~met]
        apart_m = np.concatenate([apart_m, box_m[None]])
    return list(apart_m)


def covering(bounds_m: NDArray[np.float64], resolution_m: float, multiple: int = 1) -> Lattice:
    """The least lattice over a [2, 2] box whose edges lie at multiples of `multiple` cells."""
    low = np.floor(bounds_m[0] / (resolution_m * multiple)).astype(int) * multiple
    high = (np.floor(bounds_m[1] / (resolution_m * multiple)).astype(int) + 1) * multiple
    x_m, y_m = (low * resolution_m).tolist()
    width, height = (high - low).tolist()
    return Lattice((x_m, y_m), resolution_m, width, height)
