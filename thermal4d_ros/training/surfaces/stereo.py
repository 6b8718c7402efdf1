"""Depth of a keyframe by a plane sweep against other keyframes, with semi-global smoothing."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.training.filters import blur, blur_weighted, dilate, erode, neighbours, resize
from thermal4d_ros.training.observation import floor_depth_m
from thermal4d_ros.training.surfaces.keyframes import Keyframe

_MOST_PIXELS = 50_000  # larger pictures are swept at a lower resolution
_PLANES = 48
_FAR_OVER_NEAR = 64.0
_NOISE = 0.008  # tones; 80 mK
_UNSEEN_COST = 0.5
_SLOPE_COST, _JUMP_COST = 0.08, 1.2
_FLOOR_BONUS, _BELOW_FLOOR_COST = 0.06, 0.3
_TRUSTED_MARGIN, _TRUSTED_COST = 0.15, 0.42
_WIDE_RAD, _WIDE_FAR_BASELINES, _WIDE_NEARNESS_COST = 0.35, 4.0, 0.4
GUESSED_RANGE_M = 4.0


class Depth(NamedTuple):
    """Every tensor is [H, W]."""

    depth_m: Tensor
    located: Tensor
    """Another view or a sensor saw the place. Elsewhere the depth continues its surroundings."""
    trusted: Tensor
    """The match was good and had no rival."""
    predicted: Tensor | None = None
    """Filled in by a network, and aligned to what is trusted."""


def _features(keyframe: Keyframe, viewpoint: Viewpoint) -> Tensor:
    """[2, h, w] tones and their fine detail, which survives an offset between cameras."""
    size = viewpoint.camera.width, viewpoint.camera.height
    tones = resize(keyframe.observation.tones, *size)
    still = resize(keyframe.still, *size) > 0.99
    detail = tones - blur_weighted(tones, still.float(), 2)
    return torch.where(still, torch.stack([tones, detail]), torch.nan)


def _warp(features: Tensor, source: Viewpoint, target: Viewpoint, inverse_depth: Tensor) -> Tensor:
    """[C, D, h, w] the source as the target would see it at inverse depths [D, h or 1, w or 1]."""
    camera = source.camera
    # Straight to grid_sample's coordinates, for a picture with a border of NaN.
    width, height = camera.width + 2, camera.height + 2
    to_grid = (
        features.new_tensor(
            [
                [2 * camera.fx / width, 0, (2 * camera.cx + 3) / width - 1],
                [0, 2 * camera.fy / height, (2 * camera.cy + 3) / height - 1],
                [0, 0, 1],
            ]
        )
        @ source.rotation.T
    )
    x, y, z = (target.rays() @ to_grid.T).movedim(-1, 0).contiguous()
    dx, dy, dz = to_grid @ (target.centre_m - source.centre_m)
    scale = (z + inverse_depth * dz).clamp_(min=1e-6).reciprocal_()
    grid = torch.stack([(x + inverse_depth * dx) * scale, (y + inverse_depth * dy) * scale], -1)
    padded = functional.pad(features, (1, 1, 1, 1), value=torch.nan).expand(len(grid), -1, -1, -1)
    return functional.grid_sample(padded, grid, padding_mode="border", align_corners=False).movedim(
        1, 0
    )


class _Matcher:
    """Costs of depths for one keyframe."""

    def __init__(self, keyframe: Keyframe, partners: Sequence[Keyframe]) -> None:
        self.viewpoint = keyframe.coarse(_MOST_PIXELS)
        self.features = _features(keyframe, self.viewpoint)
        views = [partner.coarse(_MOST_PIXELS) for partner in partners]
        self._sources = [
            (_features(k, view), view) for k, view in zip(partners, views, strict=True)
        ]
        # A small shift changes a pixel in proportion to the contrast round it.
        tones = self.features[0].nan_to_num(0.0)
        contrast = (dilate(tones) - erode(tones)).nan_to_num(0.0)
        self._tolerance = torch.stack([3 * _NOISE + 0.2 * contrast, _NOISE + 0.1 * contrast])

    def costs(self, inverse_depth: Tensor) -> tuple[Tensor, Tensor]:
        """[D, h, w] from 0 to 1, and where any partner had a pixel to compare."""
        # A few planes at a time stay in a CPU's cache.
        parts = inverse_depth.split(_PLANES if inverse_depth.is_cuda else 4)
        costs, compared = zip(*map(self._costs, parts), strict=True)
        return torch.cat(costs), torch.cat(compared)

    def _costs(self, inverse_depth: Tensor) -> tuple[Tensor, Tensor]:
        total = self.features.new_zeros(len(inverse_depth), *self.features.shape[1:])
        count = torch.zeros_like(total)
        for features, source in self._sources:
            errors = _warp(features, source, self.viewpoint, inverse_depth)
            errors = errors.sub_(self.features[:, None]).abs_()
            errors = errors.div_(errors + self._tolerance[:, None])
            cost = torch.lerp(errors[0], errors[1], 0.6)
            count += cost == cost
            total += cost.nan_to_num_(0.0)
        return (total + 0.01 * _UNSEEN_COST) / (count + 0.01), count > 0


def _nearest_m(keyframe: Keyframe, partners: Sequence[Keyframe]) -> float:
    """The least depth worth trying: nearer than this, little of the picture is shared."""
    coarse = keyframe.viewpoint.resized(12, 10)
    baseline_m = min(float((k.viewpoint.centre_m - coarse.centre_m).norm()) for k in partners)
    depths_m = baseline_m * torch.logspace(-0.5, 2, 40, device=coarse.centre_m.device)
    points_m = coarse.unproject(depths_m[:, None, None])
    shared = torch.stack([k.viewpoint.contains(k.viewpoint.project(points_m)[0]) for k in partners])
    shares = shared.any(0).float().mean((1, 2))
    return float(depths_m[(shares >= 0.5 * shares.max()).int().argmax()])


def _smooth_along(costs: Tensor, jump_costs: Tensor) -> Tensor:
    """Sum of the best paths down and up the first axis of costs [A, B, D]."""
    both = torch.stack([costs, costs.flip(0)], 1)
    jumps = torch.stack([jump_costs, jump_costs.roll(-1, 0).flip(0)], 1)[..., None]
    for row in range(1, len(both)):
        before = both[row - 1] - both[row - 1].amin(-1, keepdim=True)
        best = torch.minimum(*neighbours(before, -1)).add_(_SLOPE_COST)
        both[row] += best.minimum(before).minimum(jumps[row])
    return both[:, 0] + both[:, 1].flip(0)


def _smooth(costs: Tensor, tones: Tensor) -> Tensor:
    """[h, w, D] from costs [D, h, w]. Depth jumps more cheaply where the picture has an edge."""
    costs = costs.movedim(0, -1)

    def jump_costs(dim: int) -> Tensor:
        step = (tones - tones.roll(1, dim)).abs().nan_to_num(0.0)
        return _SLOPE_COST + _JUMP_COST / (1 + step / (8 * _NOISE))

    across = _smooth_along(costs.transpose(0, 1), jump_costs(1).T).transpose(0, 1)
    return (_smooth_along(costs, jump_costs(0)) + across) / 4


def _least(costs: Tensor) -> tuple[Tensor, Tensor]:
    """Index [...] of the least of costs [..., D], and the same between entries by a parabola."""
    index = costs.argmin(-1)
    around = (index[..., None] + torch.arange(-1, 2, device=index.device)).clamp(
        0, costs.shape[-1] - 1
    )
    before, least, after = costs.gather(-1, around).unbind(-1)
    return index, index + 0.5 * (before - after) / (before + after - 2 * least).clamp(min=1e-6)


def _relax(planes: Tensor, weights: Tensor, passes: int) -> Tensor:
    """Smooth plane numbers [h, w] without blurring across jumps."""
    for _ in range(passes):
        for dim in (0, 1):
            before, after = neighbours(planes, dim)
            # Both neighbours or neither, so that a slope is not bent at its end.
            shared = torch.minimum(*neighbours(weights, dim)) * ((before - after).abs() < 2.5)
            shared = shared * ((before + after - 2 * planes).abs() < 2)
            planes = (weights * planes + shared * (before + after)) / (weights + 2 * shared)
    return planes


def estimate_depth(
    keyframe: Keyframe, partners: Sequence[Keyframe], floor_z_m: float | None
) -> Depth:
    """Depth at every pixel, from the partners, the robot's own depth sensor and the floor."""
    sensed_m, camera = keyframe.observation.sensor_depth_m, keyframe.viewpoint.camera
    if not partners and sensed_m is None:
        guess_m = floor_depth_m(keyframe.viewpoint, floor_z_m).clamp(max=5 * keyframe.range_m)
        return Depth(guess_m, torch.zeros_like(keyframe.still), torch.zeros_like(keyframe.still))

    # Planes are even in the root of inverse depth: even in disparity wastes them on what is near.
    near_m = keyframe.range_m / 5
    if partners:
        near_m = max(near_m, _nearest_m(keyframe, partners))
    baseline_m = min(
        (float((k.viewpoint.centre_m - keyframe.viewpoint.centre_m).norm()) for k in partners),
        default=0.0,
    )
    wide = baseline_m > _WIDE_RAD * keyframe.range_m
    far_m = max(_WIDE_FAR_BASELINES * baseline_m, 4 * near_m) if wide else near_m * _FAR_OVER_NEAR
    first = far_m**-0.5
    step = (near_m**-0.5 - first) / (_PLANES - 1)
    numbers = torch.arange(_PLANES, device=keyframe.still.device)[:, None, None]

    def inverse_depth(planes: Tensor) -> Tensor:
        return (first + step * planes) ** 2

    def plane_of(depth_m: Tensor) -> Tensor:
        return (depth_m**-0.5 - first) / step

    matcher = _Matcher(keyframe, partners)
    size = matcher.viewpoint.camera.width, matcher.viewpoint.camera.height
    matches, compared = matcher.costs(inverse_depth(numbers))
    matches = blur(matches)
    floor = plane_of(floor_depth_m(matcher.viewpoint, floor_z_m))
    above = numbers - floor
    costs = matches + _BELOW_FLOOR_COST * (-above - 0.5).clamp(0, 1)
    costs -= _FLOOR_BONUS * (3 if wide else 1) * (1.25 - above.abs()).clamp(0, 1)
    if wide:
        # Wide-apart cameras share little, and plain walls match anywhere. A chance match close
        # by would hang a phantom in mid-air before the fire, so nearness must be earned.
        costs += _WIDE_NEARNESS_COST * numbers / _PLANES
    else:
        # The same holds for the nearest planes of a camera that has moved far between pictures.
        parallax = baseline_m * inverse_depth(numbers) / _WIDE_RAD
        costs += _WIDE_NEARNESS_COST * (2 * parallax - 1).clamp(0, 1)
    if sensed_m is not None:
        hits = resize(sensed_m.isfinite(), *size)
        sensed = resize(plane_of(sensed_m).nan_to_num(0.0), *size) / hits
        costs += ((numbers - sensed).abs().clamp(max=3) / 2).nan_to_num(0.0)
    smoothed = _smooth(costs, matcher.features[0])
    index, planes = _least(smoothed)

    rivals = smoothed.masked_fill((numbers.flatten() - index[..., None]).abs() <= 3, torch.inf)
    margin = rivals.amin(-1) - smoothed.amin(-1)
    match = matches.gather(0, index[None])[0]
    located = compared.gather(0, index[None])[0]
    trusted = located & (margin > _TRUSTED_MARGIN) & (match < _TRUSTED_COST)

    # A second, finer sweep follows the surface just found, so slopes match as well as walls.
    weights = trusted + 0.1
    planes = _relax(planes, weights, 4)
    offsets = torch.linspace(-1, 1, 9, device=planes.device)[:, None, None]
    fine = blur(matcher.costs(inverse_depth(planes + offsets))[0], 3) + 0.01 * offsets**2
    planes = _relax(planes + (_least(fine.movedim(0, -1))[1] - 4) / 4, weights, 2)
    on_floor = ((planes - floor).abs() < 0.5) & (floor > 0)
    planes = torch.where(on_floor, floor, planes.clamp(min=0))

    def enlarged(x: Tensor, mode: str = "nearest-exact") -> Tensor:
        return resize(x, camera.width, camera.height, mode)

    smooth = enlarged(dilate(planes) - erode(planes)) < 3
    depth_m = 1 / inverse_depth(torch.where(smooth, enlarged(planes, "bilinear"), enlarged(planes)))
    located, trusted = enlarged(located | on_floor) > 0, enlarged(trusted) > 0
    if sensed_m is None:
        return Depth(depth_m, located, trusted)
    hit = sensed_m.isfinite()
    return Depth(torch.where(hit, sensed_m, depth_m), located | dilate(hit, 4), trusted | hit)
