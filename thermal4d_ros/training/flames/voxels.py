"""A box of voxels round one flame, and how each camera sees it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.scale import tones_of
from thermal4d_ros.training.filters import blur, dilate
from thermal4d_ros.training.flames.blobs import Blob
from thermal4d_ros.training.motion import Motion

_COARSE_VOXELS = 20_000
_LEAST_EDGE_PX = 1.3
_DEPTH_PER_WIDTH = 1.0  # prior: a flame is about as deep as it is wide
_DEPTH_SIGMAS = 4.0


@dataclass(frozen=True, eq=False)
class Grid:
    """Volumes on it are [..., X, Y, Z]."""

    corner_m: Tensor  # [3]
    edge_m: float
    shape: tuple[int, int, int]

    @classmethod
    def round(cls, points_m: Tensor, margin_m: float, most: int, least_edge_m: float) -> "Grid":
        """The finest grid of about `most` voxels that holds points [N, 3]."""
        corner_m = points_m.amin(0) - margin_m
        size_m = points_m.amax(0) + margin_m - corner_m
        edge_m = max(float(size_m.prod() / most) ** (1 / 3), least_edge_m)
        x, y, z = (size_m / edge_m).ceil().clamp(min=2).int().tolist()
        return cls(corner_m, edge_m, (x, y, z))

    @cached_property
    def centres_m(self) -> Tensor:
        """[X, Y, Z, 3]."""
        steps = [torch.arange(count, device=self.corner_m.device) + 0.5 for count in self.shape]
        return self.corner_m + self.edge_m * torch.stack(torch.meshgrid(*steps, indexing="ij"), -1)

    def read(self, volume: Tensor, points_m: Tensor) -> Tensor:
        """[C, N] from a volume [C, X, Y, Z] at points [N, 3]; zero outside the box."""
        places = (
            2 * (points_m - self.corner_m) / (self.edge_m * points_m.new_tensor(self.shape)) - 1
        )
        found = functional.grid_sample(
            volume[None], places.flip(1)[None, None, None], align_corners=False
        )
        return found[0, :, 0, 0]


@dataclass(frozen=True, eq=False)
class Hull:
    """The voxels that every camera allows to hold flame."""

    grid: Grid
    rows: Tensor  # [N] flat indices into the grid
    plausible: Tensor  # [N] prior weight, from how far the voxel lies off the flame's depth

    @cached_property
    def points_m(self) -> Tensor:
        """[N, 3]."""
        return self.grid.centres_m.flatten(0, 2)[self.rows]

    def volume(self, values: Tensor) -> Tensor:
        """[C, X, Y, Z] from [C, N], with zeros round the hull."""
        x, y, z = self.grid.shape
        return (
            values.new_zeros(len(values), x * y * z)
            .index_copy_(1, self.rows, values)
            .view(-1, x, y, z)
        )

    def smooth(self, values: Tensor, weights: Tensor, passes: int) -> Tensor:
        """[C, N] weighted local means of values [C, N]."""
        sums = blur(self.volume(torch.cat([values * weights, weights[None]])), passes, dims=3)
        sums = sums.flatten(1)[:, self.rows]
        return sums[:-1] / sums[-1].clamp(min=1e-20)


def sight_of(motion: Motion, points_m: Tensor, slack_m: float) -> tuple[Tensor, Tensor]:
    """Pixels [N, 2] of points [N, 3], and whether the camera has a clear view of them [N]."""
    observation = motion.observation
    pixels, depth_m = observation.viewpoint.project(points_m)
    reach_m = (1.15 * motion.backdrop.measured_depth_m + slack_m).nan_to_num(torch.inf)
    # Flame in front of a surface is proof that the surface hides nothing.
    reach_m = torch.where(motion.moving, torch.inf, reach_m) * observation.valid
    return pixels, observation.viewpoint.contains(pixels) & (
        depth_m < sample(reach_m, pixels, "nearest")
    )


def carve(blob: Blob, most_voxels: int) -> Hull | None:
    """Carve a rough box, then a fine one round what is left. None if the cameras disagree."""
    first, mask = blob.views[0]
    viewpoint, pixels = first.observation.viewpoint, blob.pixels
    pixel_m = blob.depth_m / viewpoint.camera.fx
    weights = tones_of((first.observation.values - first.behind)[mask])
    offsets = pixels - weights @ pixels / weights.sum()
    narrowest_px2 = torch.linalg.eigvalsh((offsets.T * weights @ offsets / weights.sum()).cpu())[0]
    sigma_m = _DEPTH_PER_WIDTH * pixel_m * max(float(narrowest_px2), 1.0) ** 0.5
    half_m = min(_DEPTH_SIGMAS * sigma_m, 0.7 * blob.depth_m)

    def carved(grid: Grid) -> Hull:
        points_m = grid.centres_m.flatten(0, 2)
        off_m = viewpoint.project(points_m)[1] - blob.depth_m
        rows = (off_m.abs() <= half_m).nonzero()[:, 0]
        for motion, allowed in blob.views:
            there, clear = sight_of(motion, points_m[rows], half_m)
            allowed = dilate(allowed, round(0.5 * grid.edge_m / pixel_m))
            inside = sample(allowed, there, "nearest") > 0
            rows = rows[inside & clear if motion is first else inside | ~clear]
        return Hull(grid, rows, (1 + (off_m[rows] / sigma_m) ** 2 / 5) ** -3)

    ends_m = viewpoint.unproject(
        pixels.new_tensor([[blob.depth_m - half_m], [blob.depth_m + half_m]]), pixels
    )
    least_m = _LEAST_EDGE_PX * pixel_m
    rough = carved(
        Grid.round(ends_m.flatten(0, 1), least_m, min(_COARSE_VOXELS, most_voxels // 4), least_m)
    )
    if len(rough.rows) == 0:
        return None
    fine = carved(Grid.round(rough.points_m, rough.grid.edge_m, most_voxels, least_m))
    return fine if len(fine.rows) else None


class Projector:
    """Sums a hull's voxels along one camera's rays, in a picture with about a voxel to a pixel."""

    def __init__(self, motion: Motion, hull: Hull) -> None:
        self.motion = motion
        viewpoint, edge_m = motion.observation.viewpoint, hull.grid.edge_m
        self.pixels, self.clear = sight_of(motion, hull.points_m, 4 * edge_m)
        """[N, 2] in the camera's own picture, and [N] whether it sees them."""
        self.depth_m = viewpoint.project(hull.points_m)[1].clamp(min=edge_m)
        self.range_m = float(self.depth_m.mean())
        self._step_px = max(1.0, edge_m * viewpoint.camera.fx / self.range_m)
        self.pixel_m = self._step_px * self.range_m / viewpoint.camera.fx
        seen = self.pixels[self.clear] if self.clear.any() else self.pixels.new_zeros(1, 2)
        self._corner = seen.amin(0) - 2 * self._step_px
        self._width, self._height = (
            ((seen.amax(0) - self._corner) / self._step_px + 4).int().tolist()
        )
        places = (self.pixels - self._corner) / self._step_px * self.clear[:, None]
        (u, v), (du, dv) = places.floor().long().T, places.frac().T
        self._taps = (
            v * self._width + u + u.new_tensor([[0], [1], [self._width], [self._width + 1]])
        )
        self._shares = (
            torch.stack([(1 - du) * (1 - dv), du * (1 - dv), (1 - du) * dv, du * dv]) * self.clear
        )
        # The path through a voxel, averaged over a pixel.
        self._paths_m = edge_m**3 / (self.pixel_m * self.depth_m / self.range_m) ** 2

    def shrink(self, image: Tensor) -> Tensor:
        """A picture [..., H, W] of the camera on this projector's pixels, flattened."""
        steps = (torch.arange(count, device=image.device) for count in (self._width, self._height))
        pixels = self._corner + self._step_px * torch.stack(
            torch.meshgrid(*steps, indexing="xy"), -1
        )
        return sample(blur(image, round(self._step_px**2 / 6)), pixels).flatten(-2)

    def forward(self, per_metre: Tensor) -> Tensor:
        """[P] integrals along the rays of a quantity [N] in the voxels."""
        sums = per_metre.new_zeros(self._width * self._height)
        return sums.index_add_(
            0, self._taps.flatten(), (self._shares * (per_metre * self._paths_m)).flatten()
        )

    def back(self, picture: Tensor) -> Tensor:
        """[N] a picture [P] at each voxel; zero where the camera does not see it."""
        return (picture.take(self._taps) * self._shares).sum(0)
