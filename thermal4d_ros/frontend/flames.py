"""Each flame's pixels in every camera."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.depth_views import project
from thermal4d_ros.core.kernels import Indices, Mask
from thermal4d_ros.core.sources import Vector
from thermal4d_ros.frontend.masks import box_of, components, dilate
from thermal4d_ros.frontend.segmentation import Segmentation

_MOST_FLAMES = 6  # get a volume. The detector reports any number
_SAMPLES = 1000  # of a flame's pixels, that are looked up in the other cameras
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
        return np.maximum(self.read(split.image.values) - self.read(split.behind), 0)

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


@dataclass(frozen=True, eq=False)
class Flame:
    """One flame. Without radiometry, whatever moves is taken for one."""

    views: list[Silhouette]
    """In every camera that has a say, even if empty. The first shows it best."""
    depth_m: float
    """From the first camera."""
    depth_measured: bool
    """Whether that is measured."""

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
    depth_of: Callable[[Silhouette, list[Segmentation]], tuple[float, bool]],
) -> list[Flame]:
    """The strongest first. `depth_of` ranges a silhouette, given the other cameras."""
    labels, strengths = zip(*(_candidates(split, gas_value) for split in splits), strict=True)
    claims = [np.zeros(len(strength), bool) for strength in strengths]
    flames: list[Flame] = []
    while len(flames) < _MOST_FLAMES:
        first = int(np.argmax([strength.max() for strength in strengths]))
        label = int(strengths[first].argmax())
        if strengths[first][label] <= 0:
            break
        strengths[first][label], claims[first][label] = 0, True
        views = [Silhouette(splits[first], labels[first] == label)]
        others = [index for index in range(len(splits)) if index != first]
        depth_m, depth_measured = depth_of(views[0], [splits[index] for index in others])
        points_m = views[0].at(depth_m)
        for index in others:
            hit = np.zeros(len(claims[index]), bool)
            hit[
                read_at(
                    labels[index],
                    project(splits[index].image.view, points_m[:: len(points_m) // _SAMPLES + 1]),
                )
            ] = True
            hit[0] = False
            # A camera that sees this and a stronger thing as one can say nothing about it.
            if not claims[index][hit].any():
                views.append(Silhouette(splits[index], hit.take(labels[index])))
            strengths[index][hit], claims[index][hit] = 0, True
        flames.append(Flame(views, depth_m, depth_measured))
    return flames
