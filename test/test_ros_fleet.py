"""Two robots that share their heat sources over DDS, each with its own hazard node."""

from hazard_cases import flame, report, stamp
from ros_graph import cells_at

from thermal4d_ros.messages import heat_sources
from thermal4d_ros.messages.types import build, nanoseconds, time
from thermal4d_ros.ros import local
from thermal4d_ros.ros.wire import LATCHED, STREAM
from thermal4d_ros.sim import Fire, Robot, Simulation
from thermal4d_ros.sim.bag import messages, static_message

# Each robot has one of the room's two fires in view.
SMALL = {"width": 64, "height": 48}
ROBOTS = {
    "a": Simulation(Robot(start_x_m=1.5, pan_deg=40), Fire(), **SMALL),
    "b": Simulation(Robot(pan_deg=-35), Fire(base_m=(2.6, -1.6, 0.15)), **SMALL),
}
FIRES_M = [simulation.fire.base_m for simulation in ROBOTS.values()]


def start(graph, node, robot, *settings):
    """As docs/hazard.md has it."""
    remaps = [f"__ns:=/{robot}/thermal4d", "heat_sources:=/fleet/heat_sources"]
    remaps += [f"{topic}:=/{robot}{topic}" for topic in ("/tf", "/tf_static")]
    if (node, robot) != ("hazard", "b"):
        remaps.append(f"/diagnostics:=/{robot}/diagnostics")
    arguments = [word for remap in remaps for word in ("-r", remap)]
    for setting in (f"hazard.robot:={robot}", "hazard.stale_s:=3.0", *settings):
        arguments += ["-p", setting]
    with (graph.folder / f"{node}_{robot}.log").open("wb") as log:
        graph.processes[f"{node}_{robot}"] = local.start(node, arguments, log)


def test_two_robots_share_their_fires_and_one_dies(graph):
    exposures, publishers = {}, {}
    for robot, simulation in ROBOTS.items():
        cameras = [f"camera.{c}.image_topic:=/{robot}/{c}/image_raw" for c in simulation.cameras]
        cheap = ["threads:=1", "training.live_steps_per_frame:=0", "outputs.views_rate_hz:=0.0"]
        cheap += ["sensing.drop_frozen:=false"]  # each camera repeats one image
        folder = f"outputs.scene_dir:={graph.folder / robot}"
        start(graph, "reconstruct", robot, "kelvin_per_count:=0.04", *cameras, *cheap, folder)
        start(graph, "hazard", robot, folder)
        publish = graph.publisher(f"/{robot}/tf_static", "tf2_msgs/msg/TFMessage", LATCHED)
        publish(static_message(simulation, 0))
        exposures |= {f"/{robot}{topic}": message for topic, message in messages(simulation, 0, 0)}
    for topic, message in exposures.items():
        publishers[topic] = graph.publisher(topic, message.__msgtype__, STREAM)
    types = {"hazard_map": "nav_msgs/msg/OccupancyGrid", "heartbeat": "sensor_msgs/msg/PointCloud2"}
    heard = graph.listen({f"/{r}/thermal4d/{t}": kind for r in ROBOTS for t, kind in types.items()})

    due_ns = 0

    def expose():
        nonlocal due_ns
        if (now_ns := graph.heard.get_clock().now().nanoseconds) < due_ns:
            return
        now, due_ns = time(now_ns), now_ns + 500_000_000
        for topic, message in exposures.items():
            for stamped in getattr(message, "transforms", [message]):
                stamped.header.stamp = now
            publishers[topic](message)

    def beats(robot):
        return heard.counts[f"/{robot}/thermal4d/heartbeat"]

    def has_both_fires(robot):
        grid = heard.last(f"/{robot}/thermal4d/hazard_map")
        return grid is not None and (cells_at(grid, FIRES_M) == 100).all()

    graph.until(lambda: all(has_both_fires(r) and beats(r) for r in ROBOTS), expose)
    graph.until(lambda: graph.state("hazard") == "fresh", expose)

    graph.may_end.add("reconstruct_a")
    graph.processes["reconstruct_a"].kill()
    graph.until(
        lambda: graph.state("hazard").startswith("heat sources of 'a' have stopped"), expose
    )
    settled = beats("b") + 10
    graph.until(lambda: beats("b") > settled, expose)
    dead, maps = beats("a"), dict(heard.counts)
    topics = [f"/{robot}/thermal4d/hazard_map" for robot in ROBOTS]
    graph.until(
        lambda: beats("b") > settled + 10 and all(heard.counts[t] > maps[t] for t in topics), expose
    )
    assert beats("a") == dead  # though its hazard node still hears the other robot
    assert all(has_both_fires(robot) for robot in ROBOTS)
    graph.processes["reconstruct_b"].kill()  # spares the wait for its last checkpoint


def test_when_simulated_time_steps_back_the_hazard_node_keeps_its_fires(graph):
    graph.start("hazard", use_sim_time=True)
    tick = graph.publisher("/clock", "rosgraph_msgs/msg/Clock", STREAM)
    publish = graph.publisher("heat_sources", "thermal4d_ros/msg/HeatSources", STREAM)
    old, new = flame(), flame((5, 5, 0.5))

    def play(t_s, *reports):
        def send():
            tick(build("rosgraph_msgs/msg/Clock", clock=time(stamp(t_s))))
            for sources in reports:
                publish(heat_sources.to_message(sources, "map"))

        def shown():
            grid = graph.heard.last("hazard_map")
            return grid and nanoseconds(grid.header.stamp) == stamp(t_s)

        graph.until(
            lambda: (
                shown() and graph.state("hazard") and abs(graph.figure("hazard", "data_age_s")) < 1
            ),
            send,
        )
        grid = graph.more("hazard_map", 2, meanwhile=send)
        return cells_at(grid, [old.position_m, new.position_m]).tolist()

    assert play(9, report(9, old, sender="detector")) == [100, -1]
    assert play(0, report(0, new, sender="detector"), report(8.5, old, sender="model")) == [
        100,
        100,
    ]
