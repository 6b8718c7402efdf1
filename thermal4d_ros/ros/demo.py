"""`./run demo`: the real nodes on a simulated robot, and an image of what they published."""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import rclpy
from rclpy.signals import SignalHandlerOptions
from rich.live import Live
from rich.table import Table
from rich.text import Text

from thermal4d_ros.config.load import load_config
from thermal4d_ros.messages.diagnostics import Level, Status
from thermal4d_ros.messages.types import nanoseconds
from thermal4d_ros.ros import demo_image, local
from thermal4d_ros.ros.listener import Listener

DRIVE_S = 6.0
"""The robot has the fire in view for this long; then it backs up and drives again."""
_WATCH_S = 2.7 * DRIVE_S  # ends on the second approach
_LEAST_UPDATES = 12  # A slow machine gets more time instead of an empty image.
_GIVE_UP_S = 900.0
_STYLES = {Level.OK: "green", Level.WARN: "yellow", Level.ERROR: "red"}
_SHOWN = (
    "rate_hz",
    "screened_hz",
    "trained_hz",
    "gaussians.surfaces",
    "gaussians.flames",
    "lethal_cells",
    "data_age_s",
)


def main() -> None:
    argparse.ArgumentParser("./run demo", description=__doc__).parse_args()
    out = Path("out")
    out.mkdir(exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    local.isolate()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    listener = Listener(demo_image.TOPICS, keep=1000)
    rig = local.installed("share", "thermal4d_ros", "config", "demo.yaml")
    arguments = {
        "hazard": ["--params-file", str(rig)],
        "reconstruct": ["--params-file", str(rig)],
        "simulate": ["-p", "wait:=true", "-p", f"drive_s:={DRIVE_S}"],
    }
    print("Starting hazard, reconstruct and simulate. The first run compiles kernels for a while.")
    try:
        with ExitStack() as stack:
            log = stack.enter_context((out / "demo.log").open("wb"))
            nodes = {}
            for name, ros_args in arguments.items():
                nodes[name] = local.start(name, ros_args, log)
                stack.callback(local.stop, nodes[name])
            failure = _watch(listener, nodes)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        rclpy.shutdown()
    if failure:
        sys.exit(f"The demo failed: {failure}. See {out / 'demo.log'}.")
    demo_image.draw(listener, load_config(rig)).savefig(out / "demo.png")
    print(f"Wrote {out / 'demo.png'}")


def _watch(listener: Listener, nodes: Mapping[str, subprocess.Popen[bytes]]) -> str | None:
    """Show the status until there is enough for the image. Returns what went wrong, if any."""
    started_s = time.monotonic()
    with Live(auto_refresh=False) as live:
        while time.monotonic() - started_s < _GIVE_UP_S:
            until_s = time.monotonic() + 0.5
            while time.monotonic() < until_s:
                rclpy.spin_once(listener, timeout_sec=0.1)
            live.update(_table(listener.statuses), refresh=True)
            for name, process in nodes.items():
                if process.poll() is not None:
                    return f"{name} ended with status {process.returncode}"
            model = listener.statuses.get("model")
            if model is not None and model.level == Level.ERROR:
                return model.message
            if _enough(listener):
                return None
    return f"too little was published in {_GIVE_UP_S:.0f} s"


def _enough(listener: Listener) -> bool:
    counts = listener.counts
    if not all(map(counts.get, demo_image.TOPICS)) or counts["hot_regions"] < _LEAST_UPDATES:
        return False
    start_ns = nanoseconds(listener.last("/tf_static").transforms[0].header.stamp)
    return nanoseconds(listener.last("hot_regions").header.stamp) - start_ns > _WATCH_S * 1e9


def _table(statuses: Mapping[str, Status]) -> Table:
    table = Table("part", "state", "figures", box=None)
    for name, status in sorted(statuses.items()):
        figures = "  ".join(f"{key} {status.values[key]}" for key in _SHOWN if key in status.values)
        table.add_row(Text(name), Text(status.message, _STYLES[status.level]), Text(figures))
    return table


if __name__ == "__main__":
    main()
