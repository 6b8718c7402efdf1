"""The cheap detector that sees every frame, so that safety never waits for the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thermal4d_ros.config import Config
from thermal4d_ros.core.depth_views import make_depth_view
from thermal4d_ros.core.sources import DepthView, Emitter, HeatSources, Occluders, along, between
from thermal4d_ros.frontend import ranging
from thermal4d_ros.frontend.blobs import Blob, emitters_of, find_blobs
from thermal4d_ros.frontend.ranging import Interval
from thermal4d_ros.frontend.smoke import SmokeFinder
from thermal4d_ros.frontend.surface_splitting import SurfaceSplitter
from thermal4d_ros.frontend.tracks import RangeEstimate, Track, Tracker
from thermal4d_ros.sensing.frame import Frame

_PUFF = 1.3  # times a fire's recent strongest: more is growth
_ALONG = np.linspace(0, 1, 128)


@dataclass(frozen=True)
class _Match:
    """One source as the cameras see it together."""

    views: list[Track]
    """The best first, then those of other cameras that are surely the same."""
    interval: Interval
    cut: bool
    """Whether the interval rests on a blob that the image's edge cuts."""


class Detector:
    """Turns each set of frames into heat sources."""

    def __init__(self, config: Config, sender: str) -> None:
        self._config = config
        self._sender = sender
        self._smoke = SmokeFinder(config)
        self._splitter = SurfaceSplitter(config)
        self._tracker = Tracker(config.hazard.hot_k)

    def screen(self, frames: Sequence[Frame], model: HeatSources | None = None) -> HeatSources:
        """Find what is hot in one matched set. `model` only sharpens ranges and adds to them."""
        stamp_ns = max(frame.stamp_ns for frame in frames)
        frames, smoke = self._smoke.separate(
            [frame for frame in frames if frame.radiometric], model.sights if model else ()
        )
        scans = [(f, s) for f in frames if (s := find_blobs(f, self._config))]
        if not scans:
            return HeatSources(self._sender, stamp_ns, radiometric=False)
        hazard = self._config.hazard
        if model is None or abs(stamp_ns - model.stamp_ns) > hazard.hold_s * 1e9:
            # Walls outlast a slow model; what it knew of fires and of clear views does not.
            model = HeatSources("", 0, occluders=model.occluders if model else Occluders())

        sights = {f.camera.name: make_depth_view(f, cold, model.sights) for f, (_, cold) in scans}
        tracks = [
            track
            for f, (blobs, _) in scans
            for track in self._tracker.follow(f, self._splitter.split_flame_from_surface(f, blobs))
        ]
        # Each source is measured in the image that shows most of it.
        waiting = sorted(tracks, key=lambda t: (t.blob.partial, -t.blob.outline.signal_sr))
        reported: list[tuple[str, Emitter]] = []
        while waiting:
            alike = [track for track in tracks if self._are_alike(track.blob, waiting[0].blob)]
            match = _triangulate(waiting[0], waiting, alike)
            waiting = [track for track in waiting if track not in match.views]
            name = match.views[0].blob.frame.camera.name
            found = self._measure(match, sights[name], model)
            if not _is_explained(found, [e for camera, e in reported if camera != name]):
                reported += [(name, emitter) for emitter in found]
        for track in tracks:
            track.keep_outline()
        emitters = (*(emitter for _, emitter in reported), *smoke)
        seen, layer = tuple(sights.values()), self._smoke.layer
        return HeatSources(self._sender, stamp_ns, emitters, model.occluders, seen, smoke=layer)

    def _are_alike(self, one: Blob, other: Blob) -> bool:
        """A surface that is known to be steady is not another camera's flame."""
        threshold_k = self._config.flames.threshold_k
        return not any(
            a.steady and b.is_flame(threshold_k) for a, b in ((one, other), (other, one))
        )

    def _measure(self, match: _Match, depth_view: DepthView, model: HeatSources) -> list[Emitter]:
        """One source's emitters."""
        config, track, blob = self._config, match.views[0], match.views[0].blob
        flame = any(
            view.blob.is_flame(config.flames.threshold_k) or view.flickers for view in match.views
        )
        modelled = ranging.shown_by(blob, [e for e in model.emitters if e.flame == flame])
        interval = self._range(match, flame, depth_view, modelled)
        velocity_m_s = np.zeros(3)
        if modelled:
            weights = np.array([emitter.power_w + 1e-9 for emitter in modelled])
            velocity_m_s = weights @ np.array([e.velocity_m_s for e in modelled]) / weights.sum()
        gain = _strongest_side(match.views, sum(interval) / 2)
        emitters = emitters_of(blob, flame, interval, velocity_m_s, gain, config)

        if blob.partial:
            if track.whole:
                # Compare at one range, as that of a cut blob is uncertain.
                then_m = math.dist(track.whole[0].centre_m, blob.eye_m)
                power_w = _power_w(emitters) * (2 * then_m / sum(interval)) ** 2
                if (gain := max(1.0, power_w / _power_w(track.whole))) < _PUFF:
                    return [replace(e, power_w=e.power_w * gain, partial=True) for e in track.whole]
            # It has never been seen whole at this size: as much again may lie beyond the edge.
            return [replace(e, power_w=e.power_w * (1 + blob.cut)) for e in emitters]
        old = blob.frame.stamp_ns - track.whole_ns > config.hazard.hold_s * 1e9 / 2
        if old or _power_w(emitters) >= _power_w(track.whole):
            for view in match.views:
                view.whole, view.whole_ns = emitters, blob.frame.stamp_ns
        return emitters

    def _range(
        self, match: _Match, flame: bool, depth_view: DepthView, modelled: list[Emitter]
    ) -> Interval:
        """Narrow the range with each kind of evidence in turn, the surest first."""
        config, track, blob = self._config, match.views[0], match.views[0].blob
        stamp_ns = blob.frame.stamp_ns
        earlier, beside = _carried(track.estimate, blob), _carried(track.borrowed, blob)
        interval = match.interval
        if match.cut and (known := beside or earlier):  # the centre of a cut blob says little
            interval = ranging.narrowed(known, interval)
        interval = ranging.narrowed(interval, ranging.by_depth(blob, flame, config))
        if len(match.views) == 1:
            outlines = list(track.outlines)[::-3]
            interval = ranging.narrowed(interval, ranging.across_time(blob, outlines, flame))
        interval = ranging.narrowed(interval, ranging.above_floor(blob, config))

        # A fix bridges dropped frames. It holds nothing of the past, or an error would stay.
        near_m, far_m = ranging.bounded(interval, blob, config)
        if not match.cut and (earlier is None or far_m - near_m <= earlier[1] - earlier[0]):
            for view in match.views:
                view.estimate = RangeEstimate((blob.at(near_m), blob.at(far_m)), stamp_ns)
        depth_measured = [emitter for emitter in modelled if emitter.range_interval_m is None]
        for evidence in (
            earlier,
            beside,
            ranging.by_emitters(blob, depth_measured),
            None if flame else ranging.by_depth_view(blob, depth_view),
        ):
            interval = ranging.narrowed(interval, evidence)
        return ranging.bounded(interval, blob, config)


def _carried(estimate: RangeEstimate | None, blob: Blob) -> Interval | None:
    if estimate is None:
        return None
    return ranging.carried(
        blob, estimate.ends_m, abs(blob.frame.stamp_ns - estimate.stamp_ns) * 1e-9
    )


def _triangulate(track: Track, waiting: list[Track], alike: list[Track]) -> _Match:
    """Range a blob by the other cameras, and find the waiting blobs that are surely the same."""
    blob = track.blob
    partners: dict[str, list[tuple[Track, Interval]]] = {}
    for other in alike:
        frame = other.blob.frame
        if frame is not blob.frame and (found := ranging.across_cameras(blob, other.blob)):
            partners.setdefault(frame.camera.name, []).append((other, found))
    # A whole view outranks any cut one.
    whole = {
        name: kept
        for name, candidates in partners.items()
        if (kept := [candidate for candidate in candidates if not candidate[0].blob.partial])
    }
    interval, views = ranging.ANYWHERE, [track]
    for candidates in (whole or partners).values():
        # With several likely partners, every range that any of them gives stays possible.
        near_m = min(found[0] for _, found in candidates)
        far_m = max(found[1] for _, found in candidates)
        if near_m > interval[1] or far_m < interval[0]:
            interval = min(near_m, interval[0]), max(far_m, interval[1])
        else:
            interval = ranging.narrowed(interval, (near_m, far_m))
        if len(candidates) == 1 and candidates[0][0] in waiting:
            views.append(candidates[0][0])
    return _Match(views, interval, blob.partial or bool(partners and not whole))


def _strongest_side(views: list[Track], range_m: float) -> float:
    """How many times the first view's power the brightest view shows."""
    blobs = [view.blob for view in views]
    centre_m = blobs[0].at(range_m)
    powers = [blob.outline.signal_sr * math.dist(centre_m, blob.eye_m) ** 2 for blob in blobs]
    return min(2.5, max(powers) / powers[0])


def _is_explained(found: list[Emitter], others: list[Emitter]) -> bool:
    """Whether what other cameras have placed lies on a blob's ray and is strong enough to be it.

    Cameras cut a flame into different pieces, so its blobs do not always pair up.
    """
    main = max(found, key=lambda emitter: emitter.power_w)
    others = [e for e in others if e.flame >= main.flame and e.scales[1] < 2 * e.scales[0]]
    if not others:
        return False
    near_m, far_m = main.ends_m
    halves = [
        [0.75 * size + abs(a - b) / 2 + 0.1 for size, a, b in zip(e.size_m, *e.ends_m, strict=True)]
        for e in others
    ]
    for other, half_m in zip(others, halves, strict=True):
        closest_m = between(near_m, far_m, min(max(along(other.centre_m, near_m, far_m), 0), 1))
        if math.dist(other.centre_m, closest_m) <= math.hypot(*half_m):
            break
    else:
        return False  # as mostly, and cheaply: the ray passes them all by
    places_m = near_m + _ALONG[:, None] * np.subtract(far_m, near_m)
    scales = main.scales[0] + _ALONG * (main.scales[1] - main.scales[0])
    offsets_m = np.abs(places_m[:, None] - np.array([e.position_m for e in others]))
    inside = (offsets_m <= halves).all(2)
    about = offsets_m.max(2) < sum(max(emitter.size_m) for emitter in found) * scales[:, None]
    there_w = (about | inside) @ [e.power_w for e in others]
    return bool((inside.any(1) & (there_w * _PUFF >= _power_w(found) * scales**2)).any())


def _power_w(emitters: Sequence[Emitter]) -> float:
    return sum(emitter.power_w for emitter in emitters)
