"""Finding each flame in every camera, and how far away it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.scale import tones_of
from thermal4d_ros.training.filters import blur, components, dilate
from thermal4d_ros.training.motion import Motion
from thermal4d_ros.training.observation import floor_depth_m
from thermal4d_ros.training.surfaces.keyframes import LEAST_PARALLAX_RAD
from thermal4d_ros.training.surfaces.stereo import GUESSED_RANGE_M

_MOST_BLOBS = 6
_LEAST_PIXELS = 6
_SAMPLES = 400
_LEAST_LIKENESS = 0.45
_DEPTHS_M = 0.3, 200.0


@dataclass(frozen=True, eq=False)
class Blob:
    """One flame. Without radiometry, whatever moves is taken for one."""

    views: list[tuple[Motion, Tensor]]
    """Every camera, with the [H, W] pixels that show the thing. The first shows it best."""
    depth_m: float
    """From the first camera."""
    located: bool
    peak: float
    """The greatest value."""

    @cached_property
    def pixels(self) -> Tensor:
        """[N, 2] in the first camera."""
        return self.views[0][1].nonzero().flip(1).float()

    @cached_property
    def centre_m(self) -> Tensor:
        """[3]."""
        pixel = self.pixels.mean(0)
        return self.views[0][0].observation.viewpoint.unproject(
            pixel.new_tensor(self.depth_m), pixel
        )


def _contrast(motion: Motion) -> Tensor:
    return blur(tones_of((motion.observation.values - motion.behind).clamp(min=0)) * motion.moving)


def _triangulate(motion: Motion, pixels: Tensor, others: Sequence[Motion]) -> float | None:
    """The depth at which the other cameras show the same thing, if there is one."""
    viewpoint = motion.observation.viewpoint
    own = sample(_contrast(motion), pixels)
    pictures = [(other.observation, _contrast(other)) for other in others]
    low_m, high_m = _DEPTHS_M
    for count in (96, 17):
        depths_m = low_m * (high_m / low_m) ** torch.linspace(0, 1, count, device=own.device)
        points_m = viewpoint.unproject(depths_m[:, None], pixels)
        shared, union = own.new_zeros(2, count)
        for observation, contrast in pictures:
            there, _ = observation.viewpoint.project(points_m)
            inside = observation.viewpoint.contains(there) & (
                sample(observation.valid, there) > 0.5
            )
            theirs = sample(contrast, there)
            shared += (theirs.minimum(own) * inside).sum(1)
            union += (theirs.maximum(own) * inside).sum(1)
        # The extra term keeps a sliver that happens to agree from beating a whole view.
        likeness = shared / (union + 0.2 * own.sum())
        best = int(likeness.argmax())
        low_m, high_m = float(depths_m[max(best - 1, 0)]), float(depths_m[min(best + 1, count - 1)])
    baseline_m = max(float((o.viewpoint.centre_m - viewpoint.centre_m).norm()) for o, _ in pictures)
    depth_m = float(depths_m[best])
    found = likeness[best] >= _LEAST_LIKENESS and baseline_m / depth_m >= LEAST_PARALLAX_RAD
    return depth_m if found else None


def place(
    motion: Motion, mask: Tensor, others: Sequence[Motion], known_m: Tensor, floor_z_m: float | None
) -> tuple[float, bool]:
    """Depth of what a mask shows, and whether that is measured."""
    viewpoint = motion.observation.viewpoint
    pixels = mask.nonzero().flip(1).float()
    if others and (depth_m := _triangulate(motion, pixels[:: len(pixels) // _SAMPLES + 1], others)):
        return depth_m, True
    there, depths_m = viewpoint.project(known_m)
    again = viewpoint.contains(there) & (sample(dilate(mask, 3), there) > 0)
    if again.any():
        return float(depths_m[again].median()), True
    # Flame gives a depth sensor no echo, but it stands on something that does.
    foot = dilate(mask, 2)
    foot[: int(pixels[:, 1].max())] = False
    sensed_m, backdrop = motion.observation.sensor_depth_m, motion.backdrop
    for depth_map_m in (sensed_m, backdrop.measured_depth_m):
        if depth_map_m is not None and depth_map_m[foot].isfinite().any():
            front_m = float(depth_map_m[foot].nanmedian())
            half_width = float(pixels[:, 0].max() - pixels[:, 0].min()) / viewpoint.camera.fx / 2
            return front_m * (1 + min(half_width, 0.25)), depth_map_m is sensed_m
    floor_m = floor_depth_m(viewpoint, floor_z_m)[foot].min()
    return float(floor_m if floor_m < 4 * GUESSED_RANGE_M else GUESSED_RANGE_M), False


def find_blobs(
    motions: Sequence[Motion], known_m: Tensor, floor_z_m: float | None, gas_value: float
) -> list[Blob]:
    """The strongest flames. `known_m` [N, 3] holds points where some were just before."""
    labels, strengths = [], []
    for motion in motions:
        gap = max(1, motion.moving.shape[1] // 80)
        numbered, count = components(dilate(motion.moving, gap))
        numbered = numbered * motion.moving
        excess = (motion.observation.values - motion.behind)[motion.moving]
        strength = excess.new_zeros(count).index_add_(0, numbered[motion.moving], excess)
        labels.append(numbered)
        hot = (motion.observation.values >= gas_value) | motion.observation.clipped
        large = torch.bincount(numbered.flatten(), minlength=count) >= _LEAST_PIXELS
        strengths.append(strength * large * (torch.bincount(numbered[hot], minlength=count) > 0))

    claims = [torch.zeros_like(strength, dtype=torch.bool) for strength in strengths]
    blobs: list[Blob] = []
    while len(blobs) < _MOST_BLOBS:
        first = max(range(len(motions)), key=lambda index: float(strengths[index].max()))
        label = strengths[first].argmax()
        if strengths[first][label] <= 0:
            break
        strengths[first][label], claims[first][label] = 0, True
        motion, mask = motions[first], labels[first] == label
        depth_m, located = place(
            motion, mask, [m for m in motions if m is not motion], known_m, floor_z_m
        )
        pixels = mask.nonzero().flip(1).float()
        points_m = motion.observation.viewpoint.unproject(pixels.new_tensor(depth_m), pixels)
        views = [(motion, mask)]
        for other, numbered, strength, taken in zip(
            motions, labels, strengths, claims, strict=True
        ):
            if other is not motion:
                there, _ = other.observation.viewpoint.project(points_m)
                hit = sample(
                    numbered, there[other.observation.viewpoint.contains(there)], "nearest"
                ).long()
                hit = hit[hit > 0].unique()
                # A camera that sees this and a stronger thing as one can say nothing about it.
                if not taken[hit].any():
                    views.append((other, torch.isin(numbered, hit)))
                strength[hit], taken[hit] = 0, True
        peak = max(float((m.observation.values * shown).max()) for m, shown in views)
        blobs.append(Blob(views, depth_m, located, peak))
    return blobs


def flame_pixels(motion: Motion, blobs: Sequence[Blob]) -> Tensor:
    """[H, W] where one camera shows any of the flames."""
    masks = [mask for blob in blobs for other, mask in blob.views if other is motion]
    return torch.stack([torch.zeros_like(motion.moving), *masks]).any(0)
