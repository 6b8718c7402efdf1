#!/usr/bin/env python3
"""A consumer: says where each fire is, how it moves, and whether the hazard map can be trusted.

With the nodes running:

    ./run python examples/fire_watch.py
"""

import contextlib
import math
import time

import numpy as np
import rclpy
from nav_msgs.msg import OccupancyGrid
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2
from thermal4d_ros.msg import HotRegionArray


class FireWatch(Node):
    def __init__(self):
        super().__init__("fire_watch")
        self.fires = []
        self.lethal_m2 = 0.0
        self.fastest_m_s = 0.0
        self.heartbeat_s = -math.inf
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(OccupancyGrid, "/thermal4d/hazard_map", self.on_map, latched)
        self.create_subscription(HotRegionArray, "/thermal4d/hot_regions", self.on_regions, 1)
        self.create_subscription(PointCloud2, "/thermal4d/flame_velocity", self.on_velocity, 1)
        self.create_subscription(PointCloud2, "/thermal4d/heartbeat", self.on_heartbeat, 1)
        self.create_timer(1.0, self.report)

    def on_map(self, grid):
        self.lethal_m2 = grid.data.count(100) * grid.info.resolution**2

    def on_regions(self, message):
        self.fires = [region for region in message.regions if region.flame]

    def on_velocity(self, cloud):
        # Every field is a float32. With sensor_msgs_py, this line is read_points(cloud).
        points = np.frombuffer(cloud.data, [(field.name, "<f4") for field in cloud.fields])
        sure = points[points["confidence"] > 0.3]
        speeds_m_s = np.linalg.norm([sure["vx"], sure["vy"], sure["vz"]], axis=0)
        self.fastest_m_s = speeds_m_s.max(initial=0.0)

    def on_heartbeat(self, _cloud):
        self.heartbeat_s = time.monotonic()

    def report(self):
        log = self.get_logger()
        # The map outlives its data, so only the heartbeat says that it is current.
        if time.monotonic() - self.heartbeat_s > 1.0:
            log.warning("no heartbeat: a robot should stop")
            return
        log.info(f"{self.lethal_m2:.1f} m2 lethal, fastest gas {self.fastest_m_s:.1f} m/s")
        for fire in self.fires:
            log.info(
                f"fire {fire.id} at ({fire.centre.x:.1f}, {fire.centre.y:.1f}) m: "
                f"{fire.radiant_power / 1000:.0f} kW, rising at {fire.gas_velocity.z:.1f} m/s"
            )


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(FireWatch())
