"""Lets a source hold its first frame back until the nodes can use it."""

import time

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from thermal4d_ros.ros.wire import STREAM

# DDS matches a publisher and a subscriber in each direction separately.
_SETTLE_S = 1.0


class Readiness:
    """True once `hazard` runs, and `reconstruct` has compiled its kernels and subscribed."""

    def __init__(self, node: Node, wait: bool) -> None:
        self._awaited = {"thermal4d: model", "thermal4d: hazard"} if wait else set()
        self._since_s = time.monotonic()
        if wait:
            node.get_logger().info("waiting until reconstruct and hazard are ready")
            node.create_subscription(DiagnosticArray, "/diagnostics", self._take, STREAM)

    def __bool__(self) -> bool:
        return not self._awaited and time.monotonic() - self._since_s > _SETTLE_S

    def _take(self, message: DiagnosticArray) -> None:
        for status in message.status:
            starting = any((item.key, item.value) == ("ready", "False") for item in status.values)
            if status.name in self._awaited and not starting:
                self._awaited.remove(status.name)
                self._since_s = time.monotonic()
