"""Plant errors in the mounts of recordings, and see what the rig's check of itself makes of them.

    python benchmarks/rig_check.py SCENES [NAME ...]

SCENES holds a folder for each recording, with a bag/ and a scene.yaml. Its mounts must be exact.
"""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import Writer
from ruamel.yaml import YAML
from scipy.spatial.transform import Rotation

from thermal4d_ros import open_source
from thermal4d_ros.config.load import load_config
from thermal4d_ros.process import tune_process
from thermal4d_ros.sensing.rig.pair import CameraPair

# Which camera is turned, and by what rotation vector in its optical frame, in degrees.
PLANTED = {
    "none": (1, (0, 0, 0)),
    "1.5° of pitch": (1, (1.5, 0, 0)),
    "1.5° of yaw": (1, (0, 1.5, 0)),
    "1.5° of roll": (1, (0, 0, 1.5)),
    "1.5° of yaw, in the first camera": (0, (0, 1.5, 0)),
}


def plant(bag: Path, copy: Path, frame: str, rotvec_deg: tuple[float, ...]) -> None:
    """Copy a bag, with a frame of /tf_static turned away from the truth."""
    with AnyReader([bag]) as reader, Writer(copy, version=8) as writer:
        store = reader.typestore
        topics = {
            c.id: writer.add_connection(c.topic, c.msgtype, typestore=store)
            for c in reader.connections
        }
        for connection, log_ns, data in reader.messages():
            if connection.topic == "/tf_static":
                msg = reader.deserialize(data, connection.msgtype)
                for q in (
                    t.transform.rotation for t in msg.transforms if t.child_frame_id == frame
                ):
                    error = Rotation.from_rotvec(rotvec_deg, degrees=True).inv()
                    q.x, q.y, q.z, q.w = (
                        Rotation.from_quat([q.x, q.y, q.z, q.w]) * error
                    ).as_quat()
                data = store.serialize_cdr(msg, connection.msgtype)
            writer.write(topics[connection.id], log_ns, data)


def turns(scene: Path, bag: Path, check: bool) -> dict[float, tuple[Rotation, float]]:
    """By time: the second camera's turn against the first, and the pair's doubt in degrees."""
    scale = YAML(typ="safe").load(scene / "scene.yaml")["kelvin_per_count"]
    settings = {"kelvin_per_count": scale, "sensing.rig_check": check}
    source = open_source(bag, load_config(None, settings | {"sensing.flicker_sync": False}))
    found, start_ns = {}, None
    for frames in source:
        if len(frames) == len(source.cameras):
            first, second = frames[:2]
            start_ns = start_ns or first.stamp_ns
            turn = first.world_from_camera[:3, :3].T @ second.world_from_camera[:3, :3]
            doubt_deg = math.degrees(math.hypot(first.mount_error_rad, second.mount_error_rad))
            found[(first.stamp_ns - start_ns) / 1e9] = Rotation.from_matrix(turn), doubt_deg
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the rig's check of itself.")
    parser.add_argument("scenes", type=Path)
    parser.add_argument("names", nargs="*", default=["patrol", "workshop", "burner", "gale"])
    arguments = parser.parse_args()
    tune_process()
    compare, costs_ms = CameraPair.compare, []

    def timed(*given):
        start_s = time.thread_time()
        result = compare(*given)
        costs_ms.append(1e3 * (time.thread_time() - start_s))
        return result

    print("Each cell is the error that is left and the pair's doubt, in degrees.\n")
    print("| Scene | Planted | At 0.3 s | At 2 s | At the end | CPU time of a comparison |")
    print("|---|---|---|---|---|---|")
    for name in arguments.names:
        scene = arguments.scenes / name
        truth = turns(scene, scene / "bag", check=False)
        frames = list(open_source(scene / "bag").optical_frames.values())
        for label, (camera, rotvec_deg) in PLANTED.items():
            costs_ms.clear()
            with (
                tempfile.TemporaryDirectory() as folder,
                patch.object(CameraPair, "compare", timed),
            ):
                plant(scene / "bag", Path(folder, "bag"), frames[camera], rotvec_deg)
                found = turns(scene, Path(folder, "bag"), check=True)
            cells = []
            for wanted_s in (0.3, 2, max(found)):
                t_s = min(found, key=lambda t_s, wanted_s=wanted_s: abs(t_s - wanted_s))
                error_deg = np.degrees((truth[t_s][0].inv() * found[t_s][0]).magnitude())
                cells.append(f"{error_deg:.2f}, {found[t_s][1]:.2f}")
            cost = f"{statistics.median(costs_ms):.1f} ms, {len(costs_ms)} times"
            print(f"| `{name}` | {label} | {' | '.join(cells)} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
