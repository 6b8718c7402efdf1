"""What one sender has reported and not yet taken back.

A source is remembered as a few peaks: its strongest and outermost recent states. A peak is held
for `hazard.hold_s`, and after that leaves in one of two ways only. A later, whole view shows the
same source with comparable power; or its place has been in plain sight, and cold or accounted
for, for `hazard.hold_s`. Time alone removes nothing.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.footprint import Source, reach_m
from thermal4d_ros.hazard.peaks import Peak, lean_m, make_peak, meet, slack_m, trim
from thermal4d_ros.hazard.shade import Shade
from thermal4d_ros.hazard.sights import look_up
from thermal4d_ros.hazard.sources import HeatSources, Occluders, Sight

MAX_FIRES = 256
"""Separate sources kept for one sender. Past it the weakest is forgotten."""

_MAX_PEAKS = 24
_COMPARABLE = 0.5  # of a source's strongest: less may mean that the rest is hidden
_SPREAD_WINDOW_S = 3.0
_MAX_SPREAD_M_S = 1.0


@dataclass(eq=False)
class Fire:
    """The peaks of one flame or hot object. Its flux is their maximum."""

    peaks: list[Peak] = field(default_factory=list)
    edges: deque[NDArray[np.float64]] = field(default_factory=lambda: deque(maxlen=256))
    """Time, then -x, -y, +x and +y of its outline: each grows as the fire spreads that way."""


class Memory:
    """One sender's fires, on a clock of its own that only runs forward."""

    def __init__(self, config: Config) -> None:
        self._hazard = config.hazard
        self.time_s = 0.0
        self._occluders = Occluders()
        self.shade = Shade(self._occluders)
        self.shade_s = 0.0
        """When the occluders last changed."""
        self.fires: list[Fire] = []

    def add(self, sources: list[Source], message: HeatSources, elapsed_s: float) -> list[Peak]:
        """Take in a message, its emitters grouped. Returns the peaks that are new or have grown."""
        self.time_s += elapsed_s
        occluders = message.occluders
        if occluders.edge_m != self._occluders.edge_m or not np.array_equal(
            occluders.centres_m, self._occluders.centres_m
        ):
            self._occluders, self.shade, self.shade_s = occluders, Shade(occluders), self.time_s

        seen: dict[Fire, Source] = {}
        for source in sorted(sources, key=lambda source: -source.whole.power_w):
            # Two sources of one message add up, so they never share a fire.
            seen[self._fire_at(source, [f for f in self.fires if f not in seen])] = source
        # Fires that merge, or a puff that falls back, live on in the source that now covers them.
        unseen = [peak for fire in self.fires if fire not in seen for peak in fire.peaks]
        news = []
        for fire, source in seen.items():
            if peak := self._new_peak(fire, source, message.stamp_ns, message.sights):
                self._supersede(peak, [*fire.peaks, *unseen])
                fire.peaks.append(peak)
                news += [peak, *self._thin(fire)]
        self.watch(message, elapsed_s, seen)
        return list(dict.fromkeys(news))

    def release(self) -> None:
        """Drop the peaks, and the ends of intervals, that are no longer held."""
        hold_s = self._hazard.hold_s
        for fire in self.fires:
            for peak in list(fire.peaks):
                left = np.flatnonzero(peak.plain_s < hold_s)
                # A peak also stands for the lesser ones of the next quarter of a hold.
                if max(self.time_s - peak.time_s, peak.plain_s.max()) < 1.25 * hold_s:
                    continue
                if peak.superseded or not (left < peak.open_count).any():
                    fire.peaks.remove(peak)
                else:
                    trim(peak, max(0, left[0] - 1), min(len(peak.scales), left[-1] + 2))
        self.fires = [fire for fire in self.fires if fire.peaks]
        if len(self.fires) > MAX_FIRES:
            self.fires.sort(key=lambda f: -max(peak.source.whole.power_w for peak in f.peaks))
            del self.fires[MAX_FIRES:]

    def _fire_at(self, source: Source, fires: list[Fire]) -> Fire:
        if fires:
            gaps, powers = meet(source, [fire.peaks[-1].source for fire in fires])
            if gaps.min() < 1:
                return fires[int(np.where(gaps < 1, gaps + abs(np.log(powers)), np.inf).argmin())]
        self.fires.append(Fire())
        return self.fires[-1]

    def _new_peak(
        self, fire: Fire, source: Source, stamp_ns: int, sights: tuple[Sight, ...]
    ) -> Peak | None:
        """None if a recent peak covers the source, as one mostly does."""
        hazard = self._hazard
        ahead_m = self._spread_m(fire, source) + lean_m(source, hazard.horizon_s)
        for held in reversed(fire.peaks):
            if self.time_s - held.time_s >= hazard.hold_s / 4:
                break
            if self._excess_m(source, ahead_m, held) <= hazard.margin_m / 2 + 1e-6:
                return None
        return make_peak(source, self.time_s, stamp_ns, ahead_m, sights)

    def _supersede(self, peak: Peak, earlier: list[Peak]) -> None:
        """Mark the earlier peaks that are this same source, with nothing of them hidden now."""
        source = peak.source
        if not earlier or source.whole.partial:
            return
        gaps, powers = meet(source, [held.source for held in earlier])
        for held, gap, power in zip(earlier, gaps, powers, strict=True):
            if gap >= 1 or power * held.credit * _COMPARABLE > 1:
                continue
            # A ray that passes through a known fire may end at another one, in front of it.
            if source.doubt_m > 1.5 * held.source.doubt_m + 0.5:
                continue
            # And a far stronger fire, found later on an old ray, need not be what was seen.
            lately = peak.time_s - held.time_s <= self._hazard.hold_s
            if lately or held.source.doubt_m < 1 or power >= _COMPARABLE:
                held.superseded = True
                peak.credit = max(peak.credit, power * held.credit)

    def _thin(self, fire: Fire) -> list[Peak]:
        """With too many peaks, one takes in the one before it. Returns it if it had to grow."""
        if len(fire.peaks) <= _MAX_PEAKS:
            return []
        pairs = list(pairwise(fire.peaks))
        excesses_m = [self._excess_m(old.source, old.ahead_m, new) for old, new in pairs]
        old, new = pairs[int(np.argmin(excesses_m))]
        fire.peaks.remove(old)
        new.ahead_m = new.ahead_m + max(0.0, min(excesses_m))
        new.superseded &= old.superseded
        return [new]

    def _excess_m(self, source: Source, ahead_m: NDArray[np.float64], held: Peak) -> float:
        """How far a source's lethal zone reaches beyond a peak's, at most."""
        lethal_w_m2, other = self._hazard.lethal_w_m2, held.source
        span_m = other.ends_m[1] - other.ends_m[0]
        along = (source.ends_m - other.ends_m[0]) @ span_m / (span_m @ span_m + 1e-9)
        along = along.clip(-0.05, 1.05)  # an interval's ends jitter, and hold slack of their own
        offsets_m = source.ends_m - other.ends_m[0] - along[:, None] * span_m
        scales = other.scales[0] + along * (other.scales[1] - other.scales[0])
        radii_m = source.scales * reach_m(source.whole, lethal_w_m2)
        other_radii_m = scales * reach_m(other.whole, lethal_w_m2)
        # Height matters less than place: the worst height of the robot is taken anyway.
        moved_m = np.linalg.norm(offsets_m * (1, 1, 0.3), axis=1)
        excess_m = (moved_m + radii_m - other_radii_m).max() + (ahead_m - held.ahead_m).max()
        if source.whole.temperature_k >= self._hazard.lethal_k > other.whole.temperature_k:
            return float(max(excess_m, source.whole.extent_m.max(), self._hazard.margin_m))
        return float(excess_m)

    def _spread_m(self, fire: Fire, source: Source) -> NDArray[np.float64]:
        """[2, 2] how far each side of a fire will have moved out by the horizon."""
        whole = source.whole
        if not whole.flame or whole.partial or np.ptp(source.scales) > 0.2:
            return np.zeros((2, 2))
        centre_m, half_m = whole.position_m[:2], whole.extent_m[:2] / 2
        fire.edges.append(np.concatenate([[self.time_s], half_m - centre_m, half_m + centre_m]))
        edges = np.array(fire.edges)
        third = (self.time_s - edges[:, 0]) // (_SPREAD_WINDOW_S / 3)
        if not all((third == k).any() for k in range(3)):
            return np.zeros((2, 2))
        # Puffs and errors of range come and go. Spread is what gains ground twice running.
        means = np.array([edges[third == k].mean(0) for k in (2, 1, 0)])
        gains = np.diff(means, axis=0)
        speed_m_s = (gains[:, 1:] / gains[:, :1]).min(0).clip(0, _MAX_SPREAD_M_S)
        return speed_m_s.reshape(2, 2) * self._hazard.horizon_s

    def watch(self, message: HeatSources, elapsed_s: float, seen: Mapping[Fire, Source]) -> None:
        """Credit the places that a message, from any sender, has in plain sight.

        Plain sight is cold, or hot by one of the fires `seen` in that message.
        """
        peaks = [(fire, peak) for fire in self.fires for peak in fire.peaks]
        sights = tuple(sight for sight in message.sights if not np.isnan(sight.depth_m).all())
        if not peaks or not sights:
            return
        places_m = np.concatenate([peak.places_m for _, peak in peaks]).reshape(-1, 3)
        counts = [2 * len(peak.scales) for _, peak in peaks]
        slacks_m = np.repeat([slack_m(peak.source) for _, peak in peaks], counts)
        reported = np.repeat([f in seen and not seen[f].whole.partial for f, _ in peaks], counts)
        plain = np.zeros(len(places_m), bool)
        for sight in sights:
            depth_m, reached_m, cold = look_up(sight, places_m)
            near = depth_m <= self._hazard.max_range_m
            plain |= near & (reached_m >= depth_m - slacks_m) & (cold | reported)
        for (_, peak), own in zip(peaks, np.split(plain, np.cumsum(counts)), strict=False):
            if own.any() and (since_ns := message.stamp_ns - peak.watched_ns) > 0:
                step_s = min(elapsed_s, since_ns * 1e-9, self._hazard.hold_s / 4)
                peak.plain_s += step_s * own.reshape(-1, 2).all(1)
                peak.watched_ns = message.stamp_ns
