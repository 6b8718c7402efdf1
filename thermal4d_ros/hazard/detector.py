"""The cheap detector that sees every frame, so that safety never waits for the model."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.hazard import ranging
from thermal4d_ros.hazard.blobs import Blob, emitters_of, find_blobs
from thermal4d_ros.hazard.ranging import Interval, Sighting
from thermal4d_ros.hazard.sights import make_sight
from thermal4d_ros.hazard.sources import Emitter, HeatSources, Occluders, Sight
from thermal4d_ros.sensing.frame import Frame

_FLICKER_WINDOW_NS = 1_500_000_000
_FLICKER_SWING = 0.15  # least rise or fall of a blob's signal that counts
_FLICKER_TURNS = 4  # something passing in front makes one dip, or two
_FLICKER_ABOVE_K = 5.0
_PUFF = 1.3  # times its recent strongest: more is growth
_BASELINE_M = 0.15  # between the sightings kept for ranging across time
_LOST_NS = 1_000_000_000  # a track outlasts a shutter freeze


@dataclass(eq=False)
class _Track:
    """One blob followed through one camera's pictures."""

    blob: Blob
    """The newest."""
    flickers: bool = False
    signals: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=128))
    sightings: deque[Sighting] = field(default_factory=lambda: deque(maxlen=16))
    whole: list[Emitter] = field(default_factory=list)
    """What it was at its recent strongest while all of it was in the picture."""
    whole_ns: int = 0
    ends_m: NDArray[np.float64] | None = None
    """[2, 3] its nearest and farthest place when it was last ranged well."""
    ends_ns: int = 0


class Detector:
    """Turns each set of frames into heat sources."""

    def __init__(self, config: Config, sender: str) -> None:
        self._config = config
        self._sender = sender
        self._tracks: dict[str, list[_Track]] = {}

    def screen(self, frames: Sequence[Frame], model: HeatSources | None = None) -> HeatSources:
        """Find what is hot in one matched set. `model` only sharpens ranges and adds to them."""
        stamp_ns = max(frame.stamp_ns for frame in frames)
        frames = [f for f in frames if f.radiometric and not np.isnan(f.image).all()]
        if not frames:
            return HeatSources(self._sender, stamp_ns, radiometric=False)
        hazard = self._config.hazard
        if model is None or abs(stamp_ns - model.stamp_ns) > hazard.hold_s * 1e9:
            # Walls outlast a slow model; what it knew of fires and of clear views does not.
            model = HeatSources("", 0, occluders=model.occluders if model else Occluders())

        sights = {f.camera.name: make_sight(f, hazard.hot_k, model.sights) for f in frames}
        tracks: dict[Blob, _Track] = {}
        for frame in frames:
            tracks.update(self._follow(frame, find_blobs(frame, self._config)))
        # Each source is measured in the picture that shows most of it.
        waiting = sorted(tracks, key=lambda blob: (blob.partial, -blob.outline.signal_sr))
        emitters: list[Emitter] = []
        while waiting:
            blob = waiting.pop(0)
            interval, twins = _triangulate(blob, waiting, list(tracks))
            waiting = [other for other in waiting if other not in twins]
            sight = sights[blob.frame.camera.name]
            found = self._measure([blob, *twins], tracks, interval, sight, model)
            if not (blob.partial and _counted(found, emitters)):
                emitters += found
        for blob, track in tracks.items():
            _keep_sighting(blob, track)
        return HeatSources(
            self._sender, stamp_ns, tuple(emitters), model.occluders, tuple(sights.values())
        )

    def _follow(self, frame: Frame, blobs: list[Blob]) -> dict[Blob, _Track]:
        """Give each blob the track that pointed its way in this camera's last pictures."""
        free = [
            track
            for track in self._tracks.get(frame.camera.name, [])
            if 0 <= frame.stamp_ns - track.blob.frame.stamp_ns <= _LOST_NS
        ]
        followed = {}
        for blob in sorted(blobs, key=lambda blob: -blob.outline.signal_sr):
            direction = blob.direction
            turns = [
                float(np.linalg.norm(track.blob.direction - direction))
                # A shed puff must not take over its fire's history, nor a fire a puff's.
                + 0.02 * abs(np.log(blob.outline.signal_sr / track.blob.outline.signal_sr))
                for track in free
            ]
            if turns and min(turns) < blob.size_rad.max() / 2 + 0.04:
                track = free.pop(int(np.argmin(turns)))
            else:
                track = _Track(blob)
                if blob.partial and (parent := self._known_beside(blob)):
                    track.ends_m, track.ends_ns = parent.ends_m, parent.ends_ns
            if self._is_comparable(blob, track.blob):
                track.signals.append((frame.stamp_ns, blob.outline.signal_sr))
                track.flickers = _flickers(track.signals)
            track.blob = blob
            followed[blob] = track
        self._tracks[frame.camera.name] = [*followed.values(), *free][:32]
        return followed

    def _is_comparable(self, blob: Blob, last: Blob) -> bool:
        """Whether a change in this blob's signal would be a change in the source itself.

        It is not for a surface that noise carries over `hot_k` and back, nor for one that the
        edge of a moving picture sweeps across.
        """
        if blob.peak_k < self._config.hazard.hot_k + _FLICKER_ABOVE_K:
            return False
        poses = blob.frame.world_from_camera, last.frame.world_from_camera
        return blob.cut < 0.05 or bool(np.abs(poses[0] - poses[1]).max() < 1e-3)

    def _known_beside(self, blob: Blob) -> _Track | None:
        """The fire that a new blob at the picture's edge is probably a tongue of."""
        for track in (track for tracks in self._tracks.values() for track in tracks):
            if track.whole and 0 <= blob.frame.stamp_ns - track.blob.frame.stamp_ns <= _LOST_NS:
                offsets_m = np.array([e.position_m for e in track.whole]) - blob.eye_m
                along_m = (offsets_m @ blob.direction).clip(min=0)
                misses_m = np.linalg.norm(offsets_m - np.outer(along_m, blob.direction), axis=1)
                if misses_m.min() < sum(e.extent_m.max() for e in track.whole):
                    return track
        return None

    def _measure(
        self,
        views: list[Blob],
        tracks: dict[Blob, _Track],
        interval: Interval,
        sight: Sight,
        model: HeatSources,
    ) -> list[Emitter]:
        """One source's emitters, from its blobs in one or more cameras, the best first."""
        config, blob, track = self._config, views[0], tracks[views[0]]
        flame = any(
            view.saturated or view.peak_k >= config.flames.threshold_k or tracks[view].flickers
            for view in views
        )
        modelled = ranging.shown_by(blob, [e for e in model.emitters if e.flame == flame])
        interval = self._range(views, tracks, flame, interval, sight, modelled)

        velocity_m_s = np.zeros(3)
        if modelled:
            weights = [emitter.power_w + 1e-9 for emitter in modelled]
            velocity_m_s = np.average([e.velocity_m_s for e in modelled], axis=0, weights=weights)
        gain = _strongest_side(views, sum(interval) / 2)
        emitters = emitters_of(blob, flame, interval, velocity_m_s, gain, config)

        if blob.partial:
            if track.whole:
                # Compare at one range, as that of a cut blob is uncertain.
                then_m = np.linalg.norm(track.whole[0].position_m - blob.eye_m)
                growth = _power_w(emitters) * (2 * then_m / sum(interval)) ** 2
                growth /= _power_w(track.whole)
                if growth < _PUFF:
                    gain = max(1.0, float(growth))
                    return [replace(e, power_w=e.power_w * gain, partial=True) for e in track.whole]
            # It has never been seen whole at this size: as much again may lie beyond the edge.
            return [replace(e, power_w=e.power_w * (1 + blob.cut)) for e in emitters]
        if (
            _power_w(emitters) >= _power_w(track.whole)
            or blob.frame.stamp_ns - track.whole_ns > config.hazard.hold_s * 1e9 / 2
        ):
            for view in views:
                tracks[view].whole, tracks[view].whole_ns = emitters, blob.frame.stamp_ns
        return emitters

    def _range(
        self,
        views: list[Blob],
        tracks: dict[Blob, _Track],
        flame: bool,
        stereo: Interval,
        sight: Sight,
        modelled: list[Emitter],
    ) -> Interval:
        """Narrow the range with each kind of evidence in turn, the surest first."""
        config, blob, track = self._config, views[0], tracks[views[0]]
        stamp_ns, earlier = blob.frame.stamp_ns, None
        if track.ends_m is not None:
            earlier = ranging.carried(blob, track.ends_m, (stamp_ns - track.ends_ns) * 1e-9)
        # The centre of a blob that is cut says little.
        interval = ranging.narrowed(earlier, stereo) if earlier and blob.partial else stereo
        interval = ranging.narrowed(interval, ranging.by_depth(blob, flame, config))
        if len(views) == 1:
            sightings = list(track.sightings)[::-3]
            interval = ranging.narrowed(interval, ranging.across_time(blob, sightings, flame))
        interval = ranging.narrowed(interval, ranging.above_floor(blob, config))
        own = ranging.bounded(interval, blob, config)
        # What bridges a dropped frame is never itself narrowed by the past, or errors would stay.
        if not blob.partial and (earlier is None or own[1] - own[0] <= earlier[1] - earlier[0]):
            for view in views:
                tracks[view].ends_m = blob.eye_m + np.outer(own, blob.direction)
                tracks[view].ends_ns = stamp_ns
        located = [emitter for emitter in modelled if emitter.range_interval_m is None]
        for evidence in (
            earlier,
            ranging.by_emitters(blob, located),
            None if flame else ranging.by_sight(blob, sight),
        ):
            interval = ranging.narrowed(interval, evidence)
        return ranging.bounded(interval, blob, config)


def _triangulate(
    blob: Blob, waiting: list[Blob], everything: list[Blob]
) -> tuple[Interval, list[Blob]]:
    """The blob's range by the other cameras, and the waiting blobs that are surely the same."""
    matches: dict[str, list[tuple[Blob, Interval]]] = {}
    for other in everything:
        if other.frame is not blob.frame and (found := ranging.across_cameras(blob, other)):
            matches.setdefault(other.frame.camera.name, []).append((other, found))
    interval, twins = ranging.ANYWHERE, []
    for candidates in matches.values():
        # With several likely partners, every range that any of them gives stays possible.
        near_m = min(found[0] for _, found in candidates)
        far_m = max(found[1] for _, found in candidates)
        if near_m > interval[1] or far_m < interval[0]:
            interval = min(near_m, interval[0]), max(far_m, interval[1])
        else:
            interval = ranging.narrowed(interval, (near_m, far_m))
        if len(candidates) == 1 and candidates[0][0] in waiting:
            twins.append(candidates[0][0])
    return interval, twins


def _strongest_side(views: list[Blob], range_m: float) -> float:
    """How many times the first view's power the brightest view shows."""
    centre_m = views[0].eye_m + range_m * views[0].direction
    powers = [view.outline.signal_sr * ((centre_m - view.eye_m) ** 2).sum() for view in views]
    return min(2.5, float(max(powers) / powers[0]))


def _counted(found: list[Emitter], others: list[Emitter]) -> bool:
    """Whether a cut view, which could not be matched, is of a source that is already reported."""
    centre_m = max(found, key=lambda emitter: emitter.power_w).position_m
    size_m = sum(emitter.extent_m.max() for emitter in found)
    there = [e for e in others if np.linalg.norm(e.position_m - centre_m) < size_m]
    return _power_w(there) * _PUFF >= _power_w(found)


def _keep_sighting(blob: Blob, track: _Track) -> None:
    last = track.sightings[-1] if track.sightings else None
    if not blob.partial and (
        last is None or np.linalg.norm(last.world_from_camera[:3, 3] - blob.eye_m) >= _BASELINE_M
    ):
        track.sightings.append(Sighting.of(blob))


def _flickers(signals: deque[tuple[int, float]]) -> bool:
    """Whether the signal has lately swung up and down again and again."""
    recent = [signal for at_ns, signal in signals if signals[-1][0] - at_ns <= _FLICKER_WINDOW_NS]
    low = high = recent[0]
    turns, heading = 0, 0
    for signal in recent:
        low, high = min(low, signal), max(high, signal)
        if heading <= 0 and signal > low * (1 + _FLICKER_SWING):
            turns, heading, high = turns + 1, 1, signal
        elif heading >= 0 and signal < high / (1 + _FLICKER_SWING):
            turns, heading, low = turns + 1, -1, signal
    return turns > _FLICKER_TURNS


def _power_w(emitters: Sequence[Emitter]) -> float:
    return sum(emitter.power_w for emitter in emitters)
