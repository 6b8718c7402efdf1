"""Depth for a rig of fixed cameras that stand far apart, kept until their pictures change."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.training.filters import dilate, erode, resize
from thermal4d_ros.training.keyframes import Keyframe
from thermal4d_ros.training.observation import floor_depth_m
from thermal4d_ros.training.patches import Picture, cut
from thermal4d_ros.training.plane_search import PlaneSearch, inverse_depth
from thermal4d_ros.training.stereo import GUESSED_RANGE_M, Depth

_WIDE = 0.25  # least baseline, in ranges
_ROUNDS, _LATER_ROUNDS = 14, 4
_STALE_TONE = 0.2
_LEAST_STALE = 0.002  # share of all pixels
_WHOLE_INTERVAL_S = 10.0  # a share of the pixels is matched again after that share of this time
_SAME_DEPTH, _SAME_TONE = 0.04, 0.04


def _range_m(keyframes: Sequence[Keyframe]) -> float:
    """How far off the cameras' axes meet, if they do."""
    centres_m = torch.stack([k.viewpoint.centre_m for k in keyframes])
    gazes = torch.stack([k.viewpoint.rotation[:, 2] for k in keyframes])
    across = torch.eye(3, device=gazes.device) - gazes[:, :, None] * gazes[:, None]
    if torch.linalg.eigvalsh(across.mean(0))[0] < 0.01:
        return GUESSED_RANGE_M
    focus_m = torch.linalg.solve(across.sum(0), (across @ centres_m[..., None]).sum(0))[:, 0]
    ranges_m = ((focus_m - centres_m) * gazes).sum(1)
    return float(ranges_m.median()) if ranges_m.min() > 0 else GUESSED_RANGE_M


def stand_wide(keyframes: Sequence[Keyframe]) -> bool:
    """Whether no two cameras of a set are near enough for a plain sweep, and none senses depth."""
    if len(keyframes) < 2 or any(k.observation.sensor_depth_m is not None for k in keyframes):
        return False
    centres_m = torch.stack([k.viewpoint.centre_m for k in keyframes])
    nearest_m = torch.cdist(centres_m, centres_m).fill_diagonal_(torch.inf).amin(1)
    return float(nearest_m.median()) > _WIDE * _range_m(keyframes)


@dataclass
class _Chart:
    """What is known of each pixel of one camera, at the size that it is matched at."""

    keyframe: Keyframe
    tones: Tensor  # [h, w] when the pixel was matched; NaN if it never was
    planes: Tensor  # [h, w, 3]
    trust: Tensor  # [h, w]

    def stale(self, picture: Picture) -> Tensor:
        """[h, w] where a picture shows something that has not been matched."""
        fresh = (picture.tones - self.tones).abs() < _STALE_TONE
        return picture.tones.isfinite() & ~fresh


class Survey:
    """Matches all cameras at once, and later only the pixels that show something new."""

    def __init__(self, keyframes: Sequence[Keyframe], floor_z_m: float | None) -> None:
        self.range_m = _range_m(keyframes)
        self._floor_z_m = floor_z_m
        self._charts: dict[str, _Chart] = {}
        self._matched_s = -torch.inf
        self._cameras = {k.observation.name: k.observation for k in keyframes}

    def covers(self, keyframes: Sequence[Keyframe]) -> bool:
        """Whether every camera that it knows is still in its place."""
        return all(
            self._cameras.setdefault(k.observation.name, k.observation).shares_pose(k.observation)
            for k in keyframes
        )

    def update(self, keyframes: Sequence[Keyframe]) -> None:
        """Match what is new in a set, if there is enough of it and the time has come."""
        joined = False
        for keyframe in keyframes:
            name = keyframe.observation.name
            joined |= name not in self._charts
            if name not in self._charts:
                blank = torch.zeros_like(Picture.of(keyframe).tones)
                gaze = keyframe.viewpoint.rotation[:, 2] / (2 * self.range_m)
                self._charts[name] = _Chart(keyframe, blank / 0, gaze + blank[..., None], blank)
            self._charts[name].keyframe = keyframe
        charts = list(self._charts.values())
        pictures = [Picture.of(chart.keyframe) for chart in charts]
        stale = [c.stale(p) | joined for c, p in zip(charts, pictures, strict=True)]
        share = sum(float(erode(mask).float().mean()) for mask in stale) / len(stale)
        time_s = keyframes[0].observation.time_s
        waited_s = abs(time_s - self._matched_s)
        if not joined and (share < _LEAST_STALE or waited_s < share * _WHOLE_INTERVAL_S):
            return
        self._matched_s = time_s

        patches, labels = cut(pictures)
        search = PlaneSearch(pictures, patches, labels, self.range_m, self._floor_z_m)
        wanted = torch.zeros_like(patches.areas, dtype=torch.bool)
        for chart, own, mask in zip(charts, labels, stale, strict=True):
            search.start_from(own, chart.planes, chart.trust * ~mask)
            wanted[own[mask]] = True
        search.solve(wanted.nonzero()[:, 0], _ROUNDS if joined else _LATER_ROUNDS)
        for chart, picture, own, mask in zip(charts, pictures, labels, stale, strict=True):
            chart.tones = torch.where(mask, picture.tones, chart.tones)
            chart.planes = torch.where(mask[..., None], search.planes[own], chart.planes)
            chart.trust = torch.where(mask, search.trust[own], chart.trust)

    def depth(self, keyframe: Keyframe) -> tuple[Depth, Tensor]:
        """The depth of a keyframe of the last set, and where [H, W] it can be seeded.

        That leaves out what is yet to be matched, and what another camera sees through.
        """
        chart, picture = self._charts[keyframe.observation.name], Picture.of(keyframe)
        depth_m = self._depth_m(chart.planes, picture.viewpoint.rays())
        points_m = picture.viewpoint.unproject(depth_m)
        confirmed, refuted = torch.zeros(2, *depth_m.shape, dtype=torch.bool, device=depth_m.device)
        for other in self._charts.values():
            if other is chart:
                continue
            viewpoint = other.keyframe.viewpoint.resized(*other.tones.shape[::-1])
            pixels, distance_m = viewpoint.project(points_m)
            seen_m = self._depth_m(other.planes, viewpoint.rays())
            planes = torch.stack([seen_m, other.tones])
            (near_m, low), (far_m, high) = (
                sample(bound(planes), pixels, "nearest") for bound in (erode, dilate)
            )
            inside = viewpoint.contains(pixels)
            unlike = (low - chart.tones).maximum(chart.tones - high)
            before = distance_m < near_m * (1 - _SAME_DEPTH)
            behind = distance_m > far_m * (1 + _SAME_DEPTH)
            confirmed |= inside & ~before & ~behind & (unlike < _SAME_TONE)
            refuted |= inside & before & (unlike > _STALE_TONE)
        on_floor = (depth_m / floor_depth_m(picture.viewpoint, self._floor_z_m) - 1).abs() < 0.01
        usable = ~dilate(erode(chart.stale(picture))) & (confirmed | ~refuted)

        def enlarged(x: Tensor) -> Tensor:
            return resize(x, *keyframe.still.shape[::-1], "nearest-exact")

        planes = torch.stack([enlarged(part) for part in chart.planes.unbind(-1)], -1)
        located, trusted = (
            enlarged(x) > 0 for x in (confirmed | on_floor, confirmed & (chart.trust > 0.5))
        )
        depth = Depth(self._depth_m(planes, keyframe.viewpoint.rays()), located, trusted)
        return depth, keyframe.still & (enlarged(usable) > 0)

    def _depth_m(self, planes: Tensor, rays: Tensor) -> Tensor:
        return 1 / inverse_depth(planes, rays, self.range_m)
