"""The launch file, run by `ros2 launch`. The ROS wheels have no launch_ros."""

import subprocess

import pytest
from ros_graph import PATIENCE_S, cells_at

from thermal4d_ros.ros import local
from thermal4d_ros.sim import Simulation, write_bag

pytest.importorskip("launch_ros")


def launch(graph, *arguments):
    command = ["ros2", "launch", "--noninteractive", "thermal4d_ros", "reconstruct.launch.py"]
    with (graph.folder / "launch.log").open("wb") as log:
        graph.processes["launch"] = subprocess.Popen([*command, *arguments], stdout=log, stderr=log)
    return graph.processes["launch"]


@pytest.mark.parametrize("source", ["demo", "bag"])
def test_the_fire_becomes_lethal_and_ctrl_c_ends_every_node(graph, source):
    simulation = Simulation(duration_s=2.0)
    if source == "demo":
        process = launch(graph, "demo:=true")
    else:
        bag = write_bag(graph.folder / "a bag", simulation)
        process = launch(graph, f"bag:={bag}", "kelvin_per_count:=0.04", "rate:=0.5")
    graph.more("hot_regions")
    graph.until(lambda: graph.figure("model", "frames_screened") >= 2 * len(simulation.times_s))
    graph.until(lambda: graph.heard.counts["heartbeat"])
    assert cells_at(graph.more("hazard_map"), [simulation.fire.base_m]) == 100
    assert local.stop(process) == 0
    assert graph.log("launch").count("process has finished cleanly") == 3


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("config:={}/absent.yaml", "no such file"),
        ("config:={}/rig.yaml", "unknown setting 'camras'"),
        ("bag:={}/rig.yaml", "is not a bag"),
    ],
)
def test_bad_input_ends_the_launch(graph, argument, cause):
    (graph.folder / "rig.yaml").write_text("/**:\n  ros__parameters:\n    camras: [left]\n")
    assert launch(graph, argument.format(graph.folder)).wait(PATIENCE_S) != 0
    assert cause in graph.log("launch")
