"""The `hazard` node: heat sources in, grids and a heartbeat out. It never loads torch."""

import math
import time

import numpy as np
from nav_msgs.msg import OccupancyGrid

from thermal4d_ros.errors import InputError
from thermal4d_ros.hazard.costs import LETHAL
from thermal4d_ros.hazard.grid import HazardMap
from thermal4d_ros.hazard.sources import robot_of
from thermal4d_ros.messages import heat_sources
from thermal4d_ros.messages.diagnostics import Level, Status
from thermal4d_ros.messages.outgoing import MessageSink
from thermal4d_ros.messages.types import Message, nanoseconds
from thermal4d_ros.pipeline.timing import jumped_back
from thermal4d_ros.ros.node import Rate, Thermal4dNode, run
from thermal4d_ros.ros.wire import LATCHED, Publishers, check_topic, message_class

HEARTBEAT_HZ = 10.0
# When the node falls behind, it skips old messages so that a new fire need not wait. All robots
# share this queue, so it holds a few from each.
_BACKLOG = 16


class HazardNode(Thermal4dNode):
    """Keeps its map whatever becomes of the senders, and says so only by its heartbeat.

    The heartbeat speaks for the robot that `hazard.robot` names. Other robots only add to the map.
    """

    def __init__(self) -> None:
        super().__init__("hazard")
        self.take_config()
        self._map = HazardMap(self.config)
        self._outputs = Publishers(
            self,
            {
                "hazard_map": "nav_msgs/msg/OccupancyGrid",
                "observed_map": "nav_msgs/msg/OccupancyGrid",
                "heartbeat": "sensor_msgs/msg/PointCloud2",
                "/diagnostics": "diagnostic_msgs/msg/DiagnosticArray",
            },
        )
        self._sink = MessageSink(self.config, self._outputs.send)
        self._received, self._rate = 0, Rate()
        self._lethal_cells: int | None = None  # in the last map published
        self._robot = self.config.hazard.robot
        self._advanced_s: dict[str, float] = {}  # for each robot, on the steady clock
        self._refusals: dict[bool, tuple[float, str]] = {}  # of its own robot, and of any other
        self._geometry_fault = ""
        self._clock_ns = 0
        self._looped_ns: int | None = None

        sources_type = message_class("thermal4d_ros/msg/HeatSources")
        self.create_subscription(sources_type, "heat_sources", self._on_sources, _BACKLOG)
        hazard = self.config.hazard
        if hazard.map_topic:
            check_topic(hazard.map_topic)
            self.create_subscription(OccupancyGrid, hazard.map_topic, self._on_map, LATCHED)
        self.every(1 / hazard.rate_hz, self._publish_maps)
        self.every(1 / HEARTBEAT_HZ, self._beat)
        self.every(1.0, self._diagnose)

    def _on_sources(self, message: Message) -> None:
        self._received += 1
        if self._is_before_loop(nanoseconds(message.header.stamp)):
            return
        robot = robot_of(message.sender)
        before_ns = self._map.stamps_ns.get(robot)
        try:
            urgent = self._map.update(heat_sources.from_message(message, self.config.world_frame))
        except InputError as error:
            refusal = f"heat sources{_of(robot)} refused: {error}"
            self._refusals[robot == self._robot] = time.monotonic(), refusal
            return
        if self._map.stamps_ns.get(robot) != before_ns:
            self._advanced_s[robot] = time.monotonic()
        if urgent or self._lethal_cells is None:
            self._publish_maps()

    def _is_before_loop(self, stamp_ns: int) -> bool:
        """Start afresh when simulated time does. True for a stamp from the pass that has ended."""
        if not self.get_parameter("use_sim_time").value:
            return False  # a robot's clock that is set back puts no fire out
        now_ns = self.now_ns
        if jumped_back(self._clock_ns, now_ns):
            self._map.reset()
            self._advanced_s.clear()
            self._looped_ns, self._lethal_cells = self._clock_ns, None
        self._clock_ns = now_ns
        if self._looped_ns is None or jumped_back(stamp_ns, self._looped_ns):
            return False
        return jumped_back(stamp_ns, now_ns)

    def _on_map(self, message: OccupancyGrid) -> None:
        info, world_frame = message.info, self.config.world_frame
        origin_m = (info.origin.position.x, info.origin.position.y)
        try:
            if message.header.frame_id != world_frame:
                raise InputError(f"its frame is {message.header.frame_id!r}, not {world_frame!r}")
            self._map.match(origin_m, info.resolution, info.width, info.height)
        except InputError as error:
            self._geometry_fault = (
                f"the grids do not follow {self.config.hazard.map_topic}: {error}"
            )
        else:
            self._geometry_fault = ""
            self._publish_maps()

    def _publish_maps(self) -> None:
        # Before any kelvin has been measured, an empty mask would look like a safe one.
        if self._map.stamps_ns:
            hazard, observed = self._map.grids()
            self._sink.maps(hazard, observed)
            self._lethal_cells = np.count_nonzero(hazard.cells == LETHAL)

    def _refusal(self, own: bool) -> str:
        at_s, refusal = self._refusals.get(own, (-math.inf, ""))
        return refusal if time.monotonic() - at_s < self.config.hazard.stale_s else ""

    def _staleness(self, robot: str) -> str:
        """Why the heat sources of a robot that has been heard are not fresh; empty if they are."""
        stale_s = self.config.hazard.stale_s
        # Both clocks: simulated time stops with its bag, and a late message is not a fresh one.
        if time.monotonic() - self._advanced_s[robot] > stale_s:
            return f"heat sources{_of(robot)} have stopped; the map is kept"
        if abs(self.now_ns - self._map.stamps_ns[robot]) > stale_s * 1e9:
            return (
                f"heat sources{_of(robot)} are late, or stamped by another clock (see use_sim_time)"
            )
        return ""

    def _fault(self) -> str:
        """Why the map cannot be trusted now; empty if it can."""
        if refusal := self._refusal(own=True):
            return refusal
        if self._map.stamp_ns is None:
            heard = ", ".join(map(repr, self._map.stamps_ns))
            hint = f"; hazard.robot is {self._robot!r}, and only {heard} can be heard"
            return f"no heat sources{_of(self._robot)} yet{hint if heard else ''}"
        return self._staleness(self._robot)

    def _warnings(self) -> list[str]:
        """What is wrong, yet does not stop the heartbeat."""
        robots = self._map.stamps_ns
        warnings = [self._geometry_fault, self._refusal(own=False)]
        warnings += [self._staleness(robot) for robot in robots if robot != self._robot]
        warnings += [
            f"{sender!r} is in two places at once: give each robot its own hazard.robot"
            for sender in self._map.doubled
        ]
        return list(filter(None, warnings))

    def _beat(self) -> None:
        if self._map.stamp_ns is not None and not self._fault():
            self._sink.heartbeat(self._map.stamp_ns)

    def _diagnose(self) -> None:
        fault, stamp_ns = self._fault(), self._map.stamp_ns
        values: dict[str, object] = {"heat_sources_hz": self._rate.read(self._received)}
        if stamp_ns is not None:
            values["data_age_s"] = (self.now_ns - stamp_ns) / 1e9
        if self._lethal_cells is not None:
            values["lethal_cells"] = self._lethal_cells
        for robot, newest_ns in self._map.stamps_ns.items():
            if robot != self._robot:
                values[f"data_age_s.{robot}"] = (self.now_ns - newest_ns) / 1e9
        notes = self._warnings()
        level = Level.WARN if notes else Level.OK
        if fault:
            level = Level.ERROR if self._received else Level.WARN
            notes.insert(0, f"no heartbeat: {fault}")
        self.report([Status("hazard", level, ". ".join(notes) or "fresh", values)], self._outputs)


def _of(robot: str) -> str:
    return f" of {robot!r}" if robot else ""


def main() -> None:
    run(HazardNode)
