"""The `simulate` node: a robot with a thermal stereo pair that drives to and fro past a fire."""

from dataclasses import replace

from pydantic import PositiveFloat

from thermal4d_ros.config.section import Section
from thermal4d_ros.ros.node import Thermal4dNode, run
from thermal4d_ros.ros.readiness import Readiness
from thermal4d_ros.ros.wire import Publishers
from thermal4d_ros.sim import Simulation
from thermal4d_ros.sim.bag import messages, static_message
from thermal4d_ros.sim.rigs import Pose


class SimulateOptions(Section):
    drive_s: PositiveFloat = Simulation.duration_s
    """How long the robot drives before it backs up to its start."""
    wait: bool = False
    """Start only when `reconstruct` and `hazard` are ready."""


class Shuttle(Simulation):
    """The default scenario, without end."""

    def world_from_base(self, t_s: float) -> Pose:
        drive_s = self.duration_s
        return super().world_from_base(drive_s - abs(t_s % (2 * drive_s) - drive_s))


class SimulateNode(Thermal4dNode):
    """Stamps by the ROS clock, as a driver does. The stamp of /tf_static is the scenario's zero."""

    def __init__(self) -> None:
        super().__init__("simulate")
        options = self.take_options(SimulateOptions)
        self.take_config()
        self._simulation = Shuttle(duration_s=options.drive_s)
        # Making the first exposure also compiles the ray tracer.
        first = messages(self._simulation, 0.0, 0)
        topics = {topic: message.__msgtype__ for topic, message in first}
        self._outputs = Publishers(self, topics | {"/tf_static": topics["/tf"]})
        self._ready = Readiness(self, options.wait)
        self._exposed_ns = 0
        self.every(1 / self._simulation.rate_hz, self._expose)

    def _expose(self) -> None:
        stamp_ns = self.now_ns
        # Simulated time is zero until /clock comes, and can stand still.
        if not self._ready or stamp_ns == self._exposed_ns:
            return
        first, self._exposed_ns = not self._exposed_ns, stamp_ns
        if first:
            self._simulation = replace(self._simulation, start_ns=stamp_ns)
            self._outputs.send("/tf_static", stamp_ns, static_message(self._simulation, stamp_ns))
            self.get_logger().info("driving")
        t_s = (stamp_ns - self._simulation.start_ns) / 1e9
        for topic, message in messages(self._simulation, t_s, stamp_ns):
            self._outputs.send(topic, stamp_ns, message)


def main() -> None:
    run(SimulateNode)
