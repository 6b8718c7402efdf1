"""A ray-traced robot and fire with known truth, for the demo and the tests."""

from thermal4d_ros.sim.bag import write_bag
from thermal4d_ros.sim.fire import Fire
from thermal4d_ros.sim.rigs import Ring, Robot, body_pose
from thermal4d_ros.sim.room import Wall
from thermal4d_ros.sim.simulation import Simulation
from thermal4d_ros.sim.smoke import Smoke
from thermal4d_ros.sim.walker import Walker

__all__ = [
    "Fire",
    "Ring",
    "Robot",
    "Simulation",
    "Smoke",
    "Walker",
    "Wall",
    "body_pose",
    "write_bag",
]
