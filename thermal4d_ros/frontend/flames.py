"""Each flame's pixels in every camera."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.depth_views import project
from thermal4d_ros.core.kernels import Indices, Mask
from thermal4d_ros.core.sources import Vector
from thermal4d_ros.frontend.masks import box_of, components, dilate
from thermal4d_ros.frontend.segmentation import Segmentation
from thermal4d_ros.frontend.warping import warp_between

_MOST_FLAMES = 6  # get a volume. The detector reports any number
_SAMPLES = 1000  # of a flame's pixels, that are looked up in the other cameras
# Times a clipped pixel's value, for each pixel inside the rim and at most.
_RISE_PER_PX, _MOST_RISE = 0.7, 2.0
_LEAST_PIXELS = 6  # fewer have no shape to measure


@dataclass(frozen=True, eq=False)
class Silhouette:
    """One flame in one image."""

    segmentation: Segmentation
    mask: Mask  # [H, W]

    @cached_property
    def _where(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        box = box_of(self.mask)
        rows, columns = self.mask[box].nonzero()
        return rows + box[0].start, columns + box[1].start

    @cached_property
    def pixels(self) -> NDArray[np.float64]:
        """[N, 2] columns and rows."""
        return np.column_stack(self._where[::-1]).astype(float)

    def read(self, plane: NDArray) -> NDArray:
        """[N] an image [H, W] at its pixels."""
        return np.asarray(plane[self._where])

    @cached_property
    def excess(self) -> NDArray[np.float32]:
        """[N] the values that it adds to the surfaces."""
        split = self.segmentation
        values, clipped = self.read(split.image.values), split.image.clipped
        if self.read(clipped).any():
            # A clipped pixel is a lower bound, and a flame goes on brightening inward from its rim.
            inside_px = cv2.distanceTransform(
                (clipped | ~split.image.valid).view("u1"), cv2.DIST_L2, 3
            )
            values *= np.clip(self.read(inside_px) * _RISE_PER_PX, 1, _MOST_RISE)
        return np.maximum(values - self.read(split.behind), 0)

    @cached_property
    def rays(self) -> NDArray[np.float64]:
        """[3, N] through its pixels, to a depth of one metre."""
        view, (rows, columns) = self.segmentation.image.view, self._where
        slopes = (columns - view[3, 2]) / view[3, 0], (rows - view[3, 3]) / view[3, 1]
        return np.asarray(view[:3, :2] @ slopes + view[:3, 2:3])

    def at(self, depth_m: float) -> NDArray[np.float64]:
        """[N, 3] its pixels' points at a depth."""
        return np.asarray((self.segmentation.image.view[:3, 3:] + depth_m * self.rays).T)

    def holds(self, points_m: NDArray[np.float64], margin_px: int) -> NDArray[np.bool_]:
        """[M] whether points [M, 3] lie in it."""
        found = project(self.segmentation.image.view, points_m)
        return np.asarray(read_at(dilate(self.mask, margin_px), found))


class Placed(NamedTuple):
    """A silhouette with a range."""

    silhouette: Silhouette
    depth_m: float
    depth_measured: bool
    mirror: Vector | None = None


@dataclass(frozen=True, eq=False)
class Flame:
    """One flame. Without radiometry, whatever moves is taken for one."""

    views: list[Silhouette]
    """In every camera that has a say, even if empty. The first shows it best."""
    depth_m: float
    """From the first camera."""
    depth_measured: bool
    """Whether that is measured."""
    mirror: Vector | None = None
    """[4] the plane of a wall or a door, if it is only an image in that."""

    @cached_property
    def centre_m(self) -> Vector:
        """[3]."""
        return np.asarray(self.views[0].at(self.depth_m).mean(0))


def read_at(plane: NDArray, pixels: NDArray[np.float64]) -> NDArray:
    """[N] an image [H, W] at pixels [N, 2 or more]; zero outside it."""
    column, row = np.rint(pixels[:, :2].T).astype(np.intp)
    within = (column >= 0) & (column < plane.shape[1]) & (row >= 0) & (row < plane.shape[0])
    return np.asarray(plane[row * within, column * within] * within)


def _candidates(split: Segmentation, gas_value: float) -> tuple[Indices, NDArray]:
    """[H, W] labels of what moves, and by label its strength; 0 if it is no flame."""
    image, moving = split.image, split.moving
    labels, count = components(dilate(moving, max(1, image.camera.width // 80)))
    labels *= moving
    own, values = labels[moving], image.values[moving]
    hot = np.bincount(own, (values >= gas_value) | image.clipped[moving], count) > 0
    large = np.bincount(own, minlength=count) >= _LEAST_PIXELS
    return labels, np.bincount(own, values - split.behind[moving], count) * (hot & large)


def find_flames(
    splits: Sequence[Segmentation],
    gas_value: float,
    place: Callable[[Silhouette, list[Segmentation]], list[Placed]],
) -> list[Flame]:
    """The strongest first. `place` ranges a silhouette, given the other cameras."""
    labels, strengths = zip(*(_candidates(split, gas_value) for split in splits), strict=True)
    claims = [np.zeros(len(strength), bool) for strength in strengths]
    flames: list[Flame] = []
    while len(flames) < _MOST_FLAMES:
        first = int(np.argmax([strength.max() for strength in strengths]))
        label = int(strengths[first].argmax())
        if strengths[first][label] <= 0:
            break
        strengths[first][label], claims[first][label] = 0, True
        others = [index for index in range(len(splits)) if index != first]
        whole = Silhouette(splits[first], labels[first] == label)
        parts, taken = place(whole, [splits[i] for i in others]), [own.copy() for own in claims]
        for part in parts[: _MOST_FLAMES - len(flames)]:
            views, points_m = [part.silhouette], part.silhouette.at(part.depth_m)
            for index in others:
                split, hit = splits[index], np.zeros(len(claims[index]), bool)
                some_m = points_m[:: len(points_m) // _SAMPLES + 1]
                hit[read_at(labels[index], project(split.image.view, some_m))] = True
                hit[0] = False
                # A camera that sees this and a stronger thing as one can say nothing about it.
                if not taken[index][hit].any():
                    mask = hit.take(labels[index])
                    views.append(
                        Silhouette(split, mask & _near(part, split) if parts[1:] else mask)
                    )
                strengths[index][hit], claims[index][hit] = 0, True
            flames.append(Flame(views, *part[1:]))
    return flames


def _near(part: Placed, split: Segmentation) -> Mask:
    """[H, W] where another camera of a narrow rig shows one part of a silhouette."""
    warp = warp_between(part.silhouette.segmentation.image.view, split.image.view)
    warp[:, 2] += warp[:, 3] / part.depth_m
    mask, size = part.silhouette.mask.view(np.uint8), split.moving.shape[::-1]
    return dilate(cv2.warpPerspective(mask, warp[:, :3], size) > 0)
