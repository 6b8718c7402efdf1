"""Blobs followed from image to image: what flickers, and where it was."""

import math
from collections import deque
from dataclasses import dataclass, field

from thermal4d_ros.config import Config
from thermal4d_ros.core.sources import Emitter, Point, along
from thermal4d_ros.frontend.blobs import Blob, Mirror
from thermal4d_ros.frontend.outlines import read_outlines
from thermal4d_ros.sensing.frame import Frame

_FLICKER_WINDOW_NS = 1_500_000_000  # a few puffs
_FLICKER_SWING = 0.15  # least rise or fall of a blob's signal that counts
_FLICKER_TURNS = 4  # something passing in front makes one dip, or two
_FLICKER_ABOVE_K = 5.0  # over `hot_k`, where noise no longer moves a blob's outline
_STEADY = 0.03  # of a solid's peak above ambient, by which that varies; a flame's does by 20%
_STEADY_NS = 300_000_000  # about a puff: what stays so even for so long is a solid
_BASELINE_M = 0.15  # between the images kept for ranging across time
_LEVEL_M = 0.04  # twice the noise in a pose's height
_LOST_NS = 1_000_000_000  # a track outlasts a shutter freeze
_PUFF_NS = 600_000_000  # what lasts longer beside a fire is not a puff of it
_MIRRORS, _MIRROR_PX = 3, 6.0  # images that must put a mirror's line within so many pixels
_MAX_TRACKS = 32  # of one camera: its blobs, and those lately lost


@dataclass(frozen=True, eq=False)
class RangeEstimate:
    """Where a source was when it was last ranged well."""

    ends_m: tuple[Point, Point]
    """Nearest and farthest place."""
    stamp_ns: int


@dataclass(eq=False)
class Track:
    """One blob followed through one camera's images."""

    blob: Blob
    """The newest."""
    born_ns: int
    is_flame: bool = False
    is_solid: bool = False
    """Known not to be flame. What is neither counts as a surface, unless another camera differs."""
    flickers: bool = False
    even_since: tuple[int, float] | None = None
    """The stamp since which it has been even and steady, and its peak kelvin then."""
    signals: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=128))
    frames: deque[Frame] = field(default_factory=lambda: deque(maxlen=16))
    whole: list[Emitter] = field(default_factory=list)
    """What it was at its recent strongest while all of it was in the image."""
    whole_ns: int = 0
    mirrors: deque[tuple[int, Mirror]] = field(default_factory=lambda: deque(maxlen=_MIRRORS))
    """The last few, with their stamps."""
    estimate: RangeEstimate | None = None
    borrowed: RangeEstimate | None = None
    """That of the fire which it appeared beside, while it may be a puff or a tongue of it."""

    def keep_mirror(self) -> None:
        """A puff may look like a mirror for a moment, and a mirror may not show in one image."""
        blob, stamp_ns = self.blob, self.blob.frame.stamp_ns
        if self.mirrors and abs(stamp_ns - self.mirrors[-1][0]) > _LOST_NS:
            self.mirrors.clear()
        if blob.mirror and blob.mirror.is_sure:
            self.mirrors.append((stamp_ns, blob.mirror))
        if self.mirrors:
            slopes = [mirror.slope for _, mirror in self.mirrors]
            stays = (max(slopes) - min(slopes)) * blob.frame.camera.fy < _MIRROR_PX
            blob.mirror = self.mirrors[-1][1]._replace(is_sure=stays and len(slopes) == _MIRRORS)

    def keep_frame(self) -> None:
        """Remember the newest image if it shows the blob from somewhere new."""
        last_m = self.frames[-1].world_from_camera[:3, 3].tolist() if self.frames else None
        if last_m is None or math.dist(self.blob.eye_m, last_m) >= _BASELINE_M:
            self.frames.append(self.blob.frame)

    def earlier_frames(self) -> list[Frame]:
        """At most two that show it from elsewhere: the oldest, and one from half as long ago."""
        floor, eye_m = self.blob.frame.floor, self.blob.eye_m
        frames = [
            frame
            for frame in self.frames
            if math.dist(eye_m, frame.world_from_camera[:3, 3].tolist()) >= _BASELINE_M
            # A change of the floor's height may be drift, which would pass for parallax.
            if not (floor and frame.floor and abs(floor.z_m - frame.floor.z_m) > _LEVEL_M)
        ]
        return frames[:: (len(frames) + 1) // 2] if frames else []


class Tracker:
    """The tracks of every camera."""

    def __init__(self, config: Config) -> None:
        self._hot_k, self._flame_k = config.hazard.hot_k, config.flames.threshold_k
        self._tracks: dict[str, list[Track]] = {}

    def follow(self, frame: Frame, blobs: list[Blob]) -> list[Track]:
        """Give each blob the track that pointed its way in this camera's last images."""
        free = [t for t in self._tracks.get(frame.camera.name, []) if _is_live(t, frame.stamp_ns)]
        followed = []
        for blob in sorted(blobs, key=lambda blob: -blob.signal_sr):
            turns = [
                math.dist(track.blob.direction, blob.direction)
                # A shed puff must not take over its fire's history, nor a fire a puff's.
                + 0.02 * abs(math.log(blob.signal_sr / track.blob.signal_sr))
                for track in free
            ]
            if turns and min(turns) < max(blob.size_rad) / 2 + 0.04:
                track = free.pop(turns.index(min(turns)))
            else:
                track = Track(blob, frame.stamp_ns)
            if self._is_comparable(blob, track.blob):
                track.signals.append((frame.stamp_ns, blob.signal_sr))
                track.flickers = _flickers(track.signals)
            if blob.steady and not track.blob.steady:  # what it was with its flame is not its own
                track.signals.clear()
                track.flickers = False
            track.blob = blob
            self._classify(track)
            followed.append(track)
        read_outlines([track.blob for track in followed if track.is_flame], blobs)
        for track in followed:
            track.keep_mirror()
            young = frame.stamp_ns - track.born_ns < _PUFF_NS
            track.borrowed = self._fix_beside(track) if young or track.blob.partial else None
        self._tracks[frame.camera.name] = [*followed, *free][:_MAX_TRACKS]
        return followed

    def _classify(self, track: Track) -> None:
        """A solid may be as hot as a flame, but it is even and does not change."""
        blob, stamp_ns = track.blob, track.blob.frame.stamp_ns
        since_ns, then_k = track.even_since or (stamp_ns, blob.peak_k)
        if abs(blob.peak_k - then_k) > _STEADY * (then_k - blob.levels.ambient_k):
            since_ns, then_k = stamp_ns, blob.peak_k
        is_even = blob.is_even and not blob.saturated
        track.even_since = (since_ns, then_k) if is_even else None
        is_steady = is_even and abs(stamp_ns - since_ns) >= _STEADY_NS and not track.flickers
        track.is_solid = blob.steady or is_steady
        track.is_flame = not track.is_solid and (track.flickers or blob.is_flame(self._flame_k))

    def _is_comparable(self, blob: Blob, last: Blob) -> bool:
        """Whether a change in this blob's signal would be a change in the source itself.

        It is not for a surface that noise carries over `hot_k` and back, nor for one that the
        edge of a moving image, or a flame, sweeps across.
        """
        if blob.steady or blob.peak_k < self._hot_k + _FLICKER_ABOVE_K:
            return False
        return blob.cut < 0.05 or bool(abs(blob.view - last.view).max() < 1e-3)

    def _fix_beside(self, own: Track) -> RangeEstimate | None:
        """That of the strongest older flame close beside this blob's ray."""
        blob, best, best_w = own.blob, None, 0.0
        for track in (track for tracks in self._tracks.values() for track in tracks):
            older = track.born_ns < own.born_ns and _is_live(track, blob.frame.stamp_ns)
            if not (older and track.estimate):
                continue
            power_w = sum(emitter.power_w for emitter in track.whole if emitter.flame)
            if power_w > best_w:
                miss_m = min(
                    math.dist(
                        e.centre_m, blob.at(max(0, along(e.centre_m, blob.eye_m, blob.at(1))))
                    )
                    for e in track.whole
                )
                if miss_m < 1.5 * sum(max(emitter.size_m) for emitter in track.whole):
                    best, best_w = track.estimate, power_w
        return best


def _is_live(track: Track, stamp_ns: int) -> bool:
    """A jump back in time ends a track too."""
    return abs(stamp_ns - track.blob.frame.stamp_ns) <= _LOST_NS


def _flickers(signals: deque[tuple[int, float]]) -> bool:
    """Whether the signal has lately swung up and down again and again."""
    since_ns = signals[-1][0] - _FLICKER_WINDOW_NS
    while signals[0][0] < since_ns:
        signals.popleft()
    low = high = signals[0][1]
    turns, heading = 0, 0
    for _, signal in signals:
        if signal < low:
            low = signal
        elif signal > high:
            high = signal
        if heading <= 0 and signal > low * (1 + _FLICKER_SWING):
            turns, heading, high = turns + 1, 1, signal
        elif heading >= 0 and signal < high / (1 + _FLICKER_SWING):
            turns, heading, low = turns + 1, -1, signal
    return turns > _FLICKER_TURNS
