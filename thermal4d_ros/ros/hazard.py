"""The `hazard` node: heat sources in, grids and a heartbeat out. It never loads torch."""

import math
import time

from nav_msgs.msg import OccupancyGrid

from thermal4d_ros.errors import InputError
from thermal4d_ros.hazard.costs import LETHAL
from thermal4d_ros.hazard.grid import HazardMap
from thermal4d_ros.messages import heat_sources
from thermal4d_ros.messages.diagnostics import Level, Status
from thermal4d_ros.messages.outgoing import MessageSink
from thermal4d_ros.messages.types import Message
from thermal4d_ros.ros.node import Rate, Thermal4dNode, run
from thermal4d_ros.ros.wire import LATCHED, Publishers, check_topic, message_class

HEARTBEAT_HZ = 10.0
_BACKLOG = 4  # When the node falls behind, it skips old messages so that a new fire need not wait.


class HazardNode(Thermal4dNode):
    """Keeps its map whatever becomes of the senders, and says so only by its heartbeat."""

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
        self._advanced_s = self._refused_s = -math.inf  # on the steady clock
        self._refusal = self._geometry_fault = ""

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
        before_ns = self._map.stamp_ns
        try:
            urgent = self._map.update(heat_sources.from_message(message, self.config.world_frame))
        except InputError as error:
            self._refusal, self._refused_s = f"heat sources refused: {error}", time.monotonic()
            return
        if self._map.stamp_ns != before_ns:
            self._advanced_s = time.monotonic()
        if urgent or self._lethal_cells is None:
            self._publish_maps()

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
        if self._map.stamp_ns is not None:
            hazard, observed = self._map.grids()
            self._sink.maps(hazard, observed)
            self._lethal_cells = int((hazard.cells == LETHAL).sum())

    def _fault(self) -> str:
        """Why the map cannot be trusted now; empty if it can."""
        stale_s, now_s = self.config.hazard.stale_s, time.monotonic()
        if now_s - self._refused_s < stale_s:
            return self._refusal
        if self._map.stamp_ns is None:
            return "no heat sources yet"
        # Both clocks: simulated time stops with its bag, and a late message is not a fresh one.
        if now_s - self._advanced_s > stale_s:
            return "heat sources have stopped; the map is kept"
        if abs(self.now_ns - self._map.stamp_ns) > stale_s * 1e9:
            return "heat sources are late, or stamped by another clock (see use_sim_time)"
        return ""

    def _beat(self) -> None:
        if self._map.stamp_ns is not None and not self._fault():
            self._sink.heartbeat(self._map.stamp_ns)

    def _diagnose(self) -> None:
        fault, stamp_ns = self._fault(), self._map.stamp_ns
        values: dict[str, object] = {"heat_sources_hz": self._rate.read(self._received)}
        if stamp_ns is not None:
            values |= {
                "data_age_s": (self.now_ns - stamp_ns) / 1e9,
                "lethal_cells": self._lethal_cells,
            }
        if fault:
            level = Level.ERROR if self._received else Level.WARN
            status = Status("hazard", level, f"no heartbeat: {fault}", values)
        else:
            level = Level.WARN if self._geometry_fault else Level.OK
            status = Status("hazard", level, self._geometry_fault or "fresh", values)
        self.report([status], self._outputs)


def main() -> None:
    run(HazardNode)
