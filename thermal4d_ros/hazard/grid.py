"""The hazard map: heat sources in, a keepout mask and a map of what was seen out."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.hazard.costs import HARMLESS, LETHAL, grade, open_way_out
from thermal4d_ros.hazard.footprint import Footprint, group
from thermal4d_ros.hazard.lattice import OUTWARD, Lattice, covering, joined, union
from thermal4d_ros.hazard.memory import Memory
from thermal4d_ros.hazard.observed import Observed
from thermal4d_ros.hazard.peaks import Peak
from thermal4d_ros.hazard.sources import HeatSources, Vector
from thermal4d_ros.hazard.validation import check_sources

MAX_SIDE = 4096
"""Cells along either side of a grid."""
MAX_SENDERS = 16
MAX_SOURCES = 96
"""In one message, counting emitters that touch as one."""

_GROWTH = 32  # cells by which a grid grows, so that its geometry seldom changes
_OBSERVE_EVERY_NS = 250_000_000
_REDRAW_S = 1.0  # least age of a footprint that is redrawn for new occluders
_JUMP_NS = 1_000_000_000  # a smaller step back is a late message


@dataclass(frozen=True, eq=False)
class Grid:
    """The content of an OccupancyGrid in the world frame, with no rotation."""

    origin_xy_m: tuple[float, float]
    """The lowest corner of cell [0, 0]."""
    resolution_m: float
    cells: NDArray[np.int8]
    """[H, W]; rows run along y."""
    stamp_ns: int


@dataclass(eq=False)
class _Sender:
    memory: Memory
    stamp_ns: int
    eye_m: Vector | None = None
    observed_ns: dict[str, int] = field(default_factory=dict)


class HazardMap:
    """Remembers every sender's heat sources until they are seen to be gone."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._matched: Lattice | None = None
        self.reset()

    def reset(self) -> None:
        """Forget every source and all that was seen. A matched geometry stays."""
        self._senders: dict[str, _Sender] = {}
        self._observed = Observed(self._config)
        self._centre_m: Vector = np.zeros(2)
        self.stamp_ns: int | None = None
        """Of the newest radiometric picture; None before the first."""

    def match(
        self, origin_xy_m: tuple[float, float], resolution_m: float, width: int, height: int
    ) -> None:
        """From now on, give the grids this geometry: that of the map which Nav2 plans on."""
        if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
            raise InputError(
                f"cannot copy a map of {width}x{height} cells: a side must have 1 to {MAX_SIDE}"
            )
        if not (0.005 <= resolution_m <= 10 and np.isfinite(origin_xy_m).all()):
            raise InputError(f"cannot copy a map with cells of {resolution_m} m at {origin_xy_m}")
        if resolution_m != self._resolution_m:
            for _, peak in self._peaks():
                peak.footprint = None
        x_m, y_m = map(float, origin_xy_m)
        self._matched = Lattice((x_m, y_m), float(resolution_m), int(width), int(height))

    def update(self, sources: HeatSources) -> bool:
        """Take in one message. True if it makes a cell lethal, which should be published now."""
        check_sources(sources)
        if not sources.radiometric:
            return False
        separate = group(sources.emitters)
        if len(separate) > MAX_SOURCES:
            raise InputError(
                f"heat sources from {sources.sender!r} have {len(separate)} separate sources; "
                f"the limit is {MAX_SOURCES}"
            )
        sender, elapsed_s = self._advance(sources)
        self._observe(sender, sources)
        memory = sender.memory
        news = memory.add(separate, sources, elapsed_s)
        # Walls come and go as the model learns: catch up with one footprint a message.
        held = (peak for fire in memory.fires for peak in fire.peaks if peak not in news)
        stale = [peak for peak in held if peak.drawn_s < memory.shade_s]
        if (
            stale
            and memory.time_s - (oldest := min(stale, key=lambda p: p.drawn_s)).drawn_s >= _REDRAW_S
        ):
            news.append(oldest)
        changed = {peak: self._footprint(memory, peak) for peak in news}

        boxes_m = joined(footprint.bounds_m for footprint in changed.values())
        windows = [
            found[0]
            for box_m in boxes_m
            if (found := (self._matched or self._fitted(boxes_m)).window(box_m))
        ]
        before = [self._danger(window)[2] for window in windows]
        for peak, footprint in changed.items():
            peak.footprint, peak.drawn_s = footprint, memory.time_s
        grown = any(
            (self._danger(window)[2] & ~old).any()
            for window, old in zip(windows, before, strict=True)
        )
        for other in self._senders.values():
            if other is not sender:
                other.memory.watch(sources, elapsed_s, {})
            other.memory.release()
        self._complete()
        return grown

    def grids(self) -> tuple[Grid, Grid]:
        """The hazard map and the observed map, with one geometry."""
        self._complete()
        hazard = self._config.hazard
        boxes_m = [
            union([peak.footprint.bounds_m for peak in fire.peaks if peak.footprint])
            + OUTWARD * (hazard.slope_m + self._resolution_m)
            for sender in self._senders.values()
            for fire in sender.memory.fires
        ]
        lattice = self._matched or self._fitted([*boxes_m, *self._observed.boxes_m()])
        cells = np.full((lattice.height, lattice.width), HARMLESS, np.int8)
        for window, index in filter(None, map(lattice.window, joined(boxes_m))):
            flux_w_m2, _, lethal = self._danger(window)
            costs = grade(flux_w_m2, lethal, lattice.resolution_m, hazard)
            np.maximum(cells[index], costs, out=cells[index])
        self._open_ways_out(lattice, cells)
        origin_m, resolution_m, stamp_ns = lattice.origin_xy_m, lattice.resolution_m, self.stamp_ns
        return (
            Grid(origin_m, resolution_m, cells, stamp_ns or 0),
            Grid(origin_m, resolution_m, self._observed.cells(lattice), stamp_ns or 0),
        )

    @property
    def _resolution_m(self) -> float:
        return self._matched.resolution_m if self._matched else self._config.hazard.resolution_m

    def _advance(self, sources: HeatSources) -> tuple[_Sender, float]:
        """The message's sender, and the time that has passed for it."""
        if sources.sender not in self._senders:
            if len(self._senders) >= MAX_SENDERS:
                raise InputError(f"heat sources from more than {MAX_SENDERS} senders")
            self._senders[sources.sender] = _Sender(Memory(self._config), sources.stamp_ns)
        sender = self._senders[sources.sender]
        elapsed_ns = sources.stamp_ns - sender.stamp_ns
        # After a jump back the fires stay, for a clock that was set does not put them out.
        jumped = elapsed_ns < -_JUMP_NS
        if jumped:
            for _, peak in self._peaks():
                peak.watched_ns = min(peak.watched_ns, sources.stamp_ns)
        if jumped or elapsed_ns > 0:
            sender.stamp_ns = sources.stamp_ns
        if jumped or self.stamp_ns is None or sources.stamp_ns > self.stamp_ns:
            self.stamp_ns = sources.stamp_ns
        return sender, max(0, elapsed_ns) * 1e-9

    def _observe(self, sender: _Sender, sources: HeatSources) -> None:
        for sight in sources.sights:
            last_ns = sender.observed_ns.get(sight.camera.name)
            if last_ns is None or abs(sources.stamp_ns - last_ns) >= _OBSERVE_EVERY_NS:
                sender.observed_ns[sight.camera.name] = sources.stamp_ns
                self._observed.add(sight)
        if sources.sights:
            sender.eye_m = np.mean([s.world_from_camera[:3, 3] for s in sources.sights], axis=0)
            self._centre_m = sender.eye_m[:2]
        elif sources.emitters:
            self._centre_m = sources.emitters[0].position_m[:2]

    def _peaks(self) -> list[tuple[Memory, Peak]]:
        memories = [sender.memory for sender in self._senders.values()]
        return [(m, peak) for m in memories for fire in m.fires for peak in fire.peaks]

    def _footprint(self, memory: Memory, peak: Peak) -> Footprint:
        return Footprint(peak.source, peak.ahead_m, memory.shade, self._resolution_m, self._config)

    def _complete(self) -> None:
        for memory, peak in self._peaks():
            if peak.footprint is None:
                peak.footprint, peak.drawn_s = self._footprint(memory, peak), memory.time_s

    def _danger(
        self, window: Lattice
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_]]:
        """[H, W] each: the flux, where something lethally hot is touched, and what is lethal."""
        shape = (window.height, window.width)
        worst, touched = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
        for sender in self._senders.values():
            flames, surfaces, hottest_w_m2 = np.zeros_like(worst), np.zeros_like(worst), 0.0
            for fire in sender.memory.fires:
                near = [peak.footprint for peak in fire.peaks if peak.footprint]
                if not near or not (found := window.window(union(f.bounds_m for f in near))):
                    continue
                for footprint in near:
                    footprint.mark_touched(window, touched)
                part, index = found
                flux_w_m2 = reduce(np.maximum, (footprint.flux(part) for footprint in near))
                limits_w_m2 = [footprint.surface_w_m2 for footprint in near]
                if None in limits_w_m2:
                    flames[index] += flux_w_m2
                else:
                    surfaces[index] += flux_w_m2
                    hottest_w_m2 = max([hottest_w_m2, *filter(None, limits_w_m2)])
            # Surfaces on every side still give no more than the hottest of them does at contact.
            total = flames + surfaces.clip(max=hottest_w_m2)
            # Senders see the same fires, so their fluxes do not add.
            np.maximum(worst, total, out=worst)
        return worst, touched > 0, (worst >= self._config.hazard.lethal_w_m2) | (touched > 0)

    def _fitted(self, boxes_m: list[NDArray[np.float64]]) -> Lattice:
        """A lattice over the boxes, or over as much of them round the robot as the limit allows."""
        hazard = self._config.hazard
        box_m = union([*boxes_m, self._centre_m + OUTWARD * hazard.min_size_m / 2])
        most_m = (MAX_SIDE - 2 * _GROWTH) * hazard.resolution_m
        low_m = (self._centre_m - most_m / 2).clip(
            box_m[0], np.maximum(box_m[0], box_m[1] - most_m)
        )
        box_m = np.array([low_m, np.minimum(box_m[1], low_m + most_m)])
        return covering(box_m, hazard.resolution_m, _GROWTH)

    def _open_ways_out(self, lattice: Lattice, cells: NDArray[np.int8]) -> None:
        config, hazard = self._config, self._config.hazard
        for sender in self._senders.values():
            eye_m = sender.eye_m
            # A camera above the robot's height is not on it, and a dead sender's has moved on.
            if (
                eye_m is None
                or not hazard.escape_radius_m
                or eye_m[2] > config.floor_z_m + hazard.robot_height_m
                or abs(sender.stamp_ns - (self.stamp_ns or 0)) > hazard.stale_s * 1e9
            ):
                continue
            here = lattice.window(np.array([eye_m[:2] - 1e-6, eye_m[:2] + 1e-6]))
            around = lattice.window(eye_m[:2] + OUTWARD * hazard.max_range_m)
            if here and around and (cells[here[1]] == LETHAL).any():
                window, index = around
                flux_w_m2, touched, _ = self._danger(window)
                radius = hazard.escape_radius_m / lattice.resolution_m
                open_way_out(cells[index], flux_w_m2, touched, window.cell(eye_m[:2]), radius)
