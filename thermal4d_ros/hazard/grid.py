"""The hazard map: heat sources in, a keepout mask and a map of what was seen out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.hazard.costs import HARMLESS, LETHAL, grade, open_way_out
from thermal4d_ros.hazard.danger import Report, danger
from thermal4d_ros.hazard.footprint import Footprint, margin_m
from thermal4d_ros.hazard.grouping import group
from thermal4d_ros.hazard.lattice import Box, Canvas, Lattice, around, covering, joined, union
from thermal4d_ros.hazard.observed import Observed
from thermal4d_ros.hazard.peaks import Peak
from thermal4d_ros.hazard.senders import REDRAW_S, Sender, Senders
from thermal4d_ros.hazard.sources import JUMP, Emitter, HeatSources, sender_name
from thermal4d_ros.hazard.validation import check_sources

MAX_SIDE = 4096
"""Cells along either side of a grid."""
MAX_SOURCES = 96
"""In one message, counting emitters that touch as one."""

_GROWTH = 32  # cells by which a grid grows, so that its geometry seldom changes
# Every message is searched for new heat. What only takes danger away runs at these periods.
_WATCH_S = 0.09
_OBSERVE_S = 0.25
_MAX_UNDRAWN = 64


@dataclass(frozen=True, eq=False)
class Grid:
    """The content of an OccupancyGrid in the world frame, with no rotation."""

    origin_xy_m: tuple[float, float]
    """The lowest corner of cell [0, 0]."""
    resolution_m: float
    cells: NDArray[np.int8]
    """[H, W]; rows run along y."""
    stamp_ns: int


def in_messages(sources: HeatSources) -> list[HeatSources]:
    """The same, shared out if one message would be refused. A map adds them up again."""
    if len(sources.emitters) <= MAX_SOURCES:
        return [sources]
    batches: list[list[Emitter]] = [[]]
    for source in group(sources.emitters):
        if len(batches[-1]) + len(source.parts) > MAX_SOURCES:
            batches.append([])
        batches[-1] += source.parts
    return [replace(sources, emitters=tuple(batch)) for batch in batches]


class HazardMap:
    """Remembers every sender's heat sources until they are seen to be gone.

    It serves the robot that `hazard.robot` names, and takes in what any other robot sees.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._matched: Lattice | None = None
        self.reset()

    def reset(self) -> None:
        """Forget every source and all that was seen. A matched geometry stays."""
        self._senders = Senders(self._config)
        self._observed = Observed(self._config)
        self._canvas = Canvas(HARMLESS)
        self._undrawn: list[Box] = []
        self._known: list[Box] = []  # at most one: round all that was ever seen or warmed

    @property
    def stamps_ns(self) -> Mapping[str, int]:
        """Of each robot's newest radiometric picture, by that robot's clock."""
        return self._senders.stamps_ns

    @property
    def stamp_ns(self) -> int | None:
        """That of the map's own robot; None before the first."""
        return self.stamps_ns.get(self._config.hazard.robot)

    @property
    def doubled(self) -> list[str]:
        """The senders that speak from two places at once."""
        return [name for name, sender in self._senders.by_name.items() if sender.is_doubled]

    def match(
        self, origin_xy_m: tuple[float, float], resolution_m: float, width: int, height: int
    ) -> None:
        """From now on, give the grids this geometry: that of the map which Nav2 plans on."""
        if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
            raise InputError(
                f"cannot copy a map of {width}x{height} cells: a side must have 1 to {MAX_SIDE}"
            )
        if not (0.005 <= resolution_m <= 10 and sum(map(abs, origin_xy_m)) < 1e12):
            raise InputError(f"cannot copy a map with cells of {resolution_m} m at {origin_xy_m}")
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
        sender, now_ns = self._senders.advance(sources)
        if sources.sender == sender_name(JUMP, sender.robot):
            self._observed = Observed(self._config)  # What was seen lies elsewhere now.
        sender.take_surroundings(sources)
        memory = sender.memory
        seen, news = memory.add(separate, sources.sights, now_ns)
        if sources.sights and memory.time_s - sender.observed_s >= _OBSERVE_S:
            sender.observed_s = memory.time_s
            for sight in sources.sights:
                if new := self._observed.add(sight):
                    self._known = [union([*self._known, *new])]
        if sender.unwatched_s >= _WATCH_S:
            sights = [sight for sight in sources.sights if sight.has_depth]
            for other in self._senders.by_name.values():
                if sights:
                    other.memory.watch(sights, now_ns, sender.unwatched_s, seen)
                other.memory.release()
            sender.unwatched_s = 0.0
            news += self._reshade(sender)
        self._take_changes()
        return bool(news) and self._mark_lethal(sender, news)

    def grids(self) -> tuple[Grid, Grid]:
        """The hazard map and the observed map, with one geometry."""
        lattice, hazard = self._place(), self._config.hazard
        pad = math.ceil(hazard.slope_m / lattice.resolution_m) + 1
        boxes = [box.grown(self._margin_m + pad * lattice.resolution_m) for box in self._undrawn]
        self._undrawn = []
        for window, index in filter(None, map(lattice.window, joined(boxes))):
            # A cell's cost depends on the lethal cells round it.
            padded = window.part(-pad, -pad, window.width + 2 * pad, window.height + 2 * pad)
            flux_w_m2, _, lethal = self._danger(padded)
            costs = grade(flux_w_m2, lethal, lattice.resolution_m, hazard)
            self._canvas.cells[index] = costs[pad:-pad, pad:-pad]
        cells = self._canvas.cells.copy()
        self._open_way_out(lattice, cells)
        stamp_ns = self.stamp_ns or max(self.stamps_ns.values(), default=0)
        return (
            Grid(lattice.origin_xy_m, lattice.resolution_m, cells, stamp_ns),
            Grid(
                lattice.origin_xy_m, lattice.resolution_m, self._observed.cells(lattice), stamp_ns
            ),
        )

    @property
    def _margin_m(self) -> float:
        return margin_m(self._canvas.lattice.resolution_m, self._config.hazard)

    def _reshade(self, sender: Sender) -> list[Peak]:
        """Walls come and go as the model learns: catch up with one footprint nearby."""
        memory, place_m = sender.memory, sender.place_m
        if place_m is None or sender.shade_s < 0:
            return []
        before_s = min(sender.shade_s, memory.time_s - REDRAW_S + 1e-6)
        stale = [
            peak
            for fire in memory.within(around(*place_m[:2], 2 * self._config.hazard.max_range_m))
            for peak in fire.peaks
            if peak.drawn_s < before_s and not peak.superseded
            if peak.footprint and peak.footprint.can_be_shaded
        ]
        if not stale:
            return []
        oldest = min(stale, key=lambda peak: peak.drawn_s)
        oldest.footprint = None
        memory.changed.append(oldest.box)
        return [oldest]

    def _take_changes(self) -> None:
        for sender in self._senders.by_name.values():
            if changed := sender.memory.changed:
                self._undrawn += changed
                self._known = [union([*self._known, union(changed).grown(self._reach_m)])]
                changed.clear()
        if len(self._undrawn) > _MAX_UNDRAWN:
            near = self._canvas.lattice.box.grown(self._reach_m)
            self._undrawn = joined(box for box in self._undrawn if box.meets(near))

    @property
    def _reach_m(self) -> float:
        """How far costs extend beyond the ground that a source warms."""
        hazard = self._config.hazard
        resolution_m = self._matched.resolution_m if self._matched else hazard.resolution_m
        return hazard.slope_m + hazard.margin_m + 2 * resolution_m

    def _mark_lethal(self, sender: Sender, news: list[Peak]) -> bool:
        """Draw only the lethal cells of new peaks, which is quick. True if any was not yet."""
        lattice, grown = self._place(), False
        near = lattice.box.grown(self._margin_m)
        cores = [self._footprint(sender, peak).core for peak in news if peak.box.meets(near)]
        for window, index in filter(None, map(lattice.window, joined(filter(None, cores)))):
            cells = self._canvas.cells[index]
            new = self._danger(window, sender, news)[2] & (cells != LETHAL)
            if new.any():
                cells[new], grown = LETHAL, True
                self._undrawn.append(window.box)
        return grown

    def _place(self) -> Lattice:
        """Give the canvas the geometry that is due, and note the fires that it has yet to show."""
        lattice, old = self._matched or self._fitted(), self._canvas.lattice
        if lattice != old:
            blanks = [blank.grown(self._reach_m) for blank in self._canvas.move(lattice)]
            near, rescaled = (
                lattice.box.grown(self._reach_m),
                lattice.resolution_m != old.resolution_m,
            )
            for sender in self._senders.by_name.values():
                memory = sender.memory
                for fire in set(memory.within(old.box)) - set(memory.within(near)):
                    for peak in fire.peaks:
                        peak.footprint = None  # out of the working set, until the robot is back
                for fire in memory.fires if rescaled else ():
                    for peak in fire.peaks:
                        peak.footprint = None
                fires = dict.fromkeys(fire for blank in blanks for fire in memory.within(blank))
                self._undrawn += [union([peak.box for peak in fire.peaks]) for fire in fires]
        return lattice

    def _fitted(self) -> Lattice:
        """A lattice over all that is known, or as much of it round the robot as is allowed."""
        hazard, senders = self._config.hazard, self._senders
        followed = next(filter(None, map(senders.newest_of, [hazard.robot, *self.stamps_ns])), None)
        x_m, y_m, _ = (followed and followed.place_m) or (0.0, 0.0, 0.0)
        box = union([*self._known, around(x_m, y_m, hazard.min_size_m / 2)])
        most_m = min(
            max(hazard.max_size_m, hazard.min_size_m),
            (MAX_SIDE - 2 * _GROWTH) * hazard.resolution_m,
        )
        left = max(box.left, min(x_m - most_m / 2, box.right - most_m))
        bottom = max(box.bottom, min(y_m - most_m / 2, box.top - most_m))
        box = Box(left, bottom, min(box.right, left + most_m), min(box.top, bottom + most_m))
        return covering(box, hazard.resolution_m, _GROWTH)

    def _footprint(self, sender: Sender, peak: Peak) -> Footprint:
        if peak.footprint is None:
            resolution_m, peak.drawn_s = self._canvas.lattice.resolution_m, sender.memory.time_s
            peak.footprint = Footprint(
                peak.source, peak.ahead_m, sender.shade, resolution_m, self._config
            )
        return peak.footprint

    def _danger(
        self, window: Lattice, speaker: Sender | None = None, news: Sequence[Peak] = ()
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_]]:
        """[H, W] each: the flux, where something lethally hot is touched, and what is lethal.

        Given a `speaker` and its `news`, leaves out what those cannot add to.
        """
        box, reports = window.box.grown(self._margin_m), []
        for sender in self._senders.by_name.values():
            if speaker is None or sender is speaker or sender.robot != speaker.robot:
                own = []
                for fire in sender.memory.within(box):
                    peaks = [peak for peak in fire.peaks if peak in news] or fire.peaks
                    footprints = [self._footprint(sender, peak) for peak in peaks]
                    own.append(Report(fire.peaks[-1].source, footprints))
                reports.append((sender.robot, own))
        flux_w_m2, touched = danger(window, reports)
        return flux_w_m2, touched, (flux_w_m2 >= self._config.hazard.lethal_w_m2) | touched

    def _open_way_out(self, lattice: Lattice, cells: NDArray[np.int8]) -> None:
        """For the map's own robot only: another's way out would be a way in."""
        config, hazard = self._config, self._config.hazard
        sender = self._senders.newest_of(hazard.robot)
        if sender is None or sender.eye_m is None or not hazard.escape_radius_m:
            return
        x_m, y_m, z_m = sender.eye_m
        # A camera above the robot's height is not on it, and a dead sender's has moved on.
        age_ns = abs(sender.stamp_ns - (self.stamp_ns or 0))
        if z_m > config.floor_z_m + hazard.robot_height_m or age_ns > hazard.stale_s * 1e9:
            return
        here = lattice.window(around(x_m, y_m, 1e-6))
        near = lattice.window(around(x_m, y_m, hazard.max_range_m))
        if here and near and (cells[here[1]] == LETHAL).any():
            lethal = near[0].part(*cv2.boundingRect((cells[near[1]] == LETHAL).view(np.uint8)))
            window, index = lattice.window(lethal.box) or near
            flux_w_m2, touched, _ = self._danger(window)
            robot, radius = (
                np.array(window.cell(x_m, y_m)),
                hazard.escape_radius_m / lattice.resolution_m,
            )
            open_way_out(cells[index], flux_w_m2, touched, robot, radius)
