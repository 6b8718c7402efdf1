"""Telling what moves from what stands still, whether or not the camera itself moves."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.scale import tones_of
from thermal4d_ros.training.filters import components, covered_parts, dilate, erode
from thermal4d_ros.training.observation import Backdrop, Observation

_LONGEST_GAP_S = 0.6  # across a longer one, a change says nothing about motion
_CHANGE_TONE = 0.12
_FLICKER_MEMORY_S = 0.3
_LEAST_FLICKERING = 0.05  # share of a hot area
_CORE_SHARE = 0.25  # of a fire's peak
_WARMER_TONE = 0.25
_NEAREST_M, _GUESS_M = 1.0, 4.0
_LONGEST_SKIP_S = 0.05
_PLATE_FRAMES, _PLATE_S, _PLATE_EVERY = 16, 1.0, 4


class Motion(NamedTuple):
    """One picture, split. Every tensor is [H, W]."""

    observation: Observation
    previous: Observation | None
    backdrop: Backdrop
    moving: Tensor
    """Where something stands out that the surfaces must not learn."""
    behind: Tensor
    """The best guess of the values behind it."""
    unsettled: Tensor
    """`moving`, and a margin of pixels that changed lately."""


@dataclass
class _Track:
    last: Observation
    flicker_s: Tensor  # [H, W] for how much longer each pixel counts as changing
    same_pose: deque[Observation] = field(default_factory=lambda: deque(maxlen=_PLATE_FRAMES))
    since_kept: int = 0
    skipped: bool = False


def _bounds(observation: Observation, slack_px: float) -> Tensor:
    """[2, H, W] least and greatest tone within a fraction of a pixel."""
    tones, values = observation.tones, observation.values
    # At a hot edge the compressed scale reaches lower, and the linear one higher.
    return torch.stack(
        [tones.lerp(erode(tones), slack_px), tones_of(values.lerp(dilate(values), slack_px))]
    )


def _moved_from(
    last: Observation, observation: Observation, pixels: Tensor, fiery: Tensor
) -> tuple[Tensor, Tensor]:
    """[H, W] where no depth explains a picture by the last one, and where that can be told.

    At the surfaces' own depth the pixels lie at `pixels` [H, W, 2] in the last picture. Other
    depths are tried only where that fails, and where the picture is `fiery` [H, W].
    """
    viewpoint, tones, bounds = observation.viewpoint, observation.tones, _bounds(last, 0.5)
    low, high = sample(bounds, pixels)
    doubted = fiery | (tones > high + _CHANGE_TONE) | (tones < low - _CHANGE_TONE)
    rows = doubted.flatten().nonzero()[:, 0]
    tried_m = tones.new_tensor([[1.0], [2], [100]]) * _NEAREST_M
    points_m = viewpoint.unproject(tried_m, viewpoint.pixels().flatten(0, 1)[rows])
    pixels = torch.cat([pixels.flatten(0, 1)[rows][None], last.viewpoint.project(points_m)[0]])
    (low, high), tones = sample(bounds, pixels), tones.flatten()[rows]
    changed, compared = torch.zeros_like(fiery), torch.ones_like(fiery)
    changed.view(-1)[rows] = (tones > high.amax(0) + _CHANGE_TONE) | (
        tones < low.amin(0) - _CHANGE_TONE
    )
    shown = last.viewpoint.contains(pixels) & (sample(last.valid, pixels) > 0.99)
    compared.view(-1)[rows] = shown.all(0)
    return changed, compared


def _fill(mask: Tensor, radius: int) -> Tensor:
    """Close gaps up to twice the radius wide, and fill holes of any size."""
    closed = erode(dilate(mask, radius), radius)
    labels, count = components(~closed)
    enclosed = mask.new_ones(count)
    enclosed[torch.cat([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return closed | enclosed.take(labels)


class MotionFinder:
    """Keeps each camera's recent past."""

    def __init__(self, flame_value: float) -> None:
        self._flame_value = flame_value
        self._tracks: dict[str, _Track] = {}

    def glimpse(self, observation: Observation, backdrop: Backdrop) -> None:
        """Note a picture that is not trained on, for the next one to be compared with.

        The backdrop is that next one's, which is near enough.
        """
        track = self._tracks.get(observation.name)
        if track and track.last.viewpoint.camera == observation.viewpoint.camera:
            if not observation.shares_pose(track.last):
                track.same_pose.clear()
                track.flicker_s = self._across_gap(track, observation, backdrop)
            # What was skipped is no sign that a flame has stopped flickering.
            elapsed_s = min(abs(observation.time_s - track.last.time_s), _LONGEST_SKIP_S)
            track.last, track.flicker_s = observation, (track.flicker_s - elapsed_s).clamp(min=0)
            track.skipped = True
        else:
            self._tracks[observation.name] = _Track(
                observation, torch.zeros_like(observation.values)
            )

    def _across_gap(self, track: _Track, observation: Observation, backdrop: Backdrop) -> Tensor:
        """[H, W] a moving camera's flicker, carried over skipped pictures.

        A far flame changes too little between two fast frames, but plainly over the gap.
        """
        depth_m = backdrop.measured_depth_m.nan_to_num(_GUESS_M)
        pixels, _ = track.last.viewpoint.project(observation.viewpoint.unproject(depth_m))
        fiery = observation.values >= self._flame_value
        changed, compared = _moved_from(track.last, observation, pixels, fiery)
        flicker_s = sample(track.flicker_s, pixels, "nearest")
        return flicker_s.masked_fill(changed & compared & dilate(fiery), 2 * _FLICKER_MEMORY_S)

    def split(self, observation: Observation, backdrop: Backdrop) -> Motion:
        """Find what moves in a camera's next picture."""
        track = self._tracks.get(observation.name)
        if track and not (
            0 < observation.time_s - track.last.time_s <= _LONGEST_GAP_S
            and track.last.viewpoint.camera == observation.viewpoint.camera
        ):
            track = None
        tones, values = observation.tones, observation.values
        reach = max(2, round(observation.viewpoint.camera.width / 80))
        fiery = observation.valid & (
            (values >= self._flame_value)
            | (observation.clipped & (self._flame_value < float("inf")))
        )
        warmer = backdrop.known & (tones > tones_of(dilate(backdrop.values)) + _WARMER_TONE)
        if track is None:
            # With no past to compare with, whatever is hot enough to be flame is taken for one.
            flicker_s = 1e-3 * dilate(fiery & (warmer | ~backdrop.known), 2 * reach)
            track, previous = _Track(observation, flicker_s), None
        else:
            flicker_s, previous = self._flicker_s(observation, backdrop, track), track.last
        # A flame's core is too thick to flicker. The dim part of a fire, such as its pan, stays.
        labels, count = components(fiery | observation.clipped)
        rows = labels.flatten().nonzero()[:, 0]
        peaks = values.new_zeros(count).scatter_reduce_(
            0, labels.take(rows), values.take(rows), "amax"
        )
        burning = covered_parts(labels, count, dilate(flicker_s > 0), _LEAST_FLICKERING)
        core = burning & (values > _CORE_SHARE * peaks.take(labels))
        if track.skipped:
            # With so few pictures compared, a far flame may show no flicker in several running.
            proven = core & covered_parts(
                labels, count, dilate(flicker_s == _FLICKER_MEMORY_S), _LEAST_FLICKERING
            )
            flicker_s, track.skipped = flicker_s.masked_fill(proven, 2 * _FLICKER_MEMORY_S), False
        flickering = _fill((flicker_s > 0) | dilate(core), reach)

        # The inside of a warm body does not change as it moves; its outline does.
        body = dilate(erode(warmer & ~dilate(fiery, 2 * reach)))
        labels, count = components(body)
        body &= covered_parts(labels, count, flickering, 0.2)
        zone = dilate(flickering | body) & observation.valid

        if not observation.shares_pose(track.last):
            track.same_pose.clear()
        track.since_kept += 1
        if (
            not track.same_pose
            or track.since_kept >= _PLATE_EVERY
            or observation.time_s - track.same_pose[-1].time_s >= _PLATE_S / _PLATE_FRAMES
        ):
            track.same_pose.append(observation)
            track.since_kept = 0
        track.last, track.flicker_s = observation, flicker_s
        self._tracks[observation.name] = track

        behind = torch.where(backdrop.known, backdrop.values, 0)
        moving = zone & (
            tones > tones_of(behind) + torch.where(backdrop.known, _CHANGE_TONE, 2 * _WARMER_TONE)
        )
        return Motion(observation, previous, backdrop, moving, behind, dilate(zone))

    def _flicker_s(self, observation: Observation, backdrop: Backdrop, track: _Track) -> Tensor:
        """Mark the pixels that no still surface, at any depth, could have changed so much."""
        last, viewpoint, tones = track.last, observation.viewpoint, observation.tones
        fiery = observation.values >= self._flame_value
        if observation.shares_pose(last):
            (low, high), carried_s, compared = _bounds(last, 0.1), track.flicker_s, last.valid
            changed = (tones > high + _CHANGE_TONE) | (tones < low - _CHANGE_TONE)
            if track.same_pose:
                # At a high frame rate little changes from one picture to the next.
                least = torch.stack([earlier.tones for earlier in track.same_pose]).amin(0)
                changed |= tones > least + _WARMER_TONE
        else:
            known_m = backdrop.measured_depth_m.nan_to_num(_GUESS_M)
            pixels, _ = last.viewpoint.project(viewpoint.unproject(known_m))
            carried_s = sample(track.flicker_s, pixels, "nearest")
            changed, compared = _moved_from(last, observation, pixels, fiery)
        # What enters the picture hot enough to be flame has no past to prove it still.
        changed = ((compared & changed) | (~compared & fiery)) & observation.valid
        # Lone pixels are noise, or the aliased edge of something hot.
        labels, count = components(dilate(changed))
        changed &= torch.bincount(labels[changed], minlength=count).ge(4).take(labels)
        remaining_s = (carried_s - (observation.time_s - last.time_s)).clamp(min=0)
        return torch.where(changed, _FLICKER_MEMORY_S, remaining_s)

    def surfaces_in(self, motion: Motion) -> tuple[Observation, Tensor]:
        """The picture of the surfaces alone, and where [H, W] it shows them.

        Hot things only add radiance, so a fixed camera sees past them in its temporal minimum,
        wherever that minimum came up often enough not to be a lull in the flame.
        """
        observation = motion.observation
        still = observation.valid & ~motion.unsettled
        past = self._tracks[observation.name].same_pose
        if len(past) < 4:
            return observation, still
        values = torch.stack([earlier.values for earlier in past])
        least = values.amin(0)
        lowest = tones_of(values) < tones_of(least) + _CHANGE_TONE / 2
        often = lowest.sum(0) >= max(3, len(past) // 4)
        plate = replace(observation, values=torch.where(still, observation.values, least))
        lull = dilate((least >= self._flame_value / 4) | observation.clipped)
        return plate, still | (often & observation.valid & ~lull)
