"""The pose of each picture, and the two ways in which TF can be there and still mislead."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from thermal4d_ros.config import CameraConfig, Config
from thermal4d_ros.sensing.stats import SensingStats
from thermal4d_ros.sensing.transforms import Pose, TransformError, TransformTree, invert

BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
_SKYWARD_FRAMES = 8
_LEVER_M = 3.0
"""A turn counts for as much as it moves what is this far from the camera."""
_FASTEST_M_S, _LEAST_LEAP_M = 40.0, 1.0


class MapJumpError(TransformError):
    """The stamp lies between the two transforms of a jump, so neither holds for sure."""


class Poser:
    """Looks poses up, corrects or reports a body frame, and notices jumps of the world frame."""

    def __init__(
        self,
        config: Config,
        cameras: Mapping[str, CameraConfig],
        transforms: TransformTree,
        stats: SensingStats,
    ) -> None:
        self._config, self._cameras = config, cameras
        self._transforms, self._stats = transforms, stats
        self._skyward: Counter[str] = Counter()
        self._anchors: dict[str, tuple[int, Pose]] = {}
        self._jump_ns = (0, 0)

    def restart(self) -> None:
        """Forget the past, after a jump back in time."""
        self._anchors.clear()
        self._jump_ns = (0, 0)

    def world_from_camera(self, name: str, frame_id: str, stamp_ns: int) -> Pose:
        """The pose of a camera's optical axes. TransformError if there is none to trust."""
        if not frame_id:
            raise TransformError(f"its messages name no frame: set camera.{name}.frame_id")
        pose = self._transforms.lookup(self._config.world_frame, frame_id, stamp_ns)
        self._watch_world(frame_id, stamp_ns, pose)
        if self._cameras[name].optical is None and "optical" not in frame_id.lower():
            self._watch_axes(name, frame_id, pose)
        return pose @ self.frame_from_optical(name)

    def frame_from_optical(self, name: str) -> Pose:
        """The turn from a camera's optical axes to those of its TF frame."""
        return BODY_FROM_OPTICAL if self._cameras[name].optical is False else np.eye(4)

    def _watch_axes(self, name: str, frame_id: str, pose: Pose) -> None:
        """A level body frame, read as an optical one, lies on its side and looks up."""
        if pose[2, 2] > 0.5 and abs(pose[2, 1]) < 0.25:
            self._skyward[name] += 1
        else:
            self._skyward[name] = 0
            self._stats.problems.pop(f"{name} frame", None)
        if self._skyward[name] == _SKYWARD_FRAMES:
            self._stats.problems[f"{name} frame"] = (
                f"{frame_id!r} has z up, so the camera seems to look at the sky and fires would be "
                f"misplaced: if x is forward, set camera.{name}.optical to false; if it does look "
                "up, to true"
            )

    def _watch_world(self, frame_id: str, stamp_ns: int, world_from_frame: Pose) -> None:
        world = self._config.world_frame
        if (anchor := self._transforms.anchor(world, frame_id, stamp_ns)) is None:
            return
        child, (start_ns, end_ns), pose = anchor
        last_ns, last = self._anchors.get(child, (end_ns, pose))
        if end_ns >= last_ns:
            self._anchors[child] = end_ns, pose
        if end_ns >= last_ns and pose is not last:
            new_from_old = pose @ invert(last)
            position_m = world_from_frame[:, 3]
            moved_m = math.dist(new_from_old @ position_m, position_m)
            moved_m += _LEVER_M * math.sqrt(max(3 - np.trace(new_from_old[:3, :3]), 0))
            # By REP 105 only localisation moves an odometry frame. Any other may be the robot.
            if "odom" in child.lower():
                is_jump = moved_m > self._config.sensing.map_jump_m
            else:
                most_m = _LEAST_LEAP_M + _FASTEST_M_S * (end_ns - last_ns) / 1e9
                is_jump = end_ns > last_ns and moved_m > most_m
            if is_jump:
                self._jump_ns = start_ns, end_ns
                self._transforms.note_jump(max(stamp_ns, end_ns), new_from_old)
                self._stats.map_jumps += 1
                self._stats.problems["map"] = (
                    f"{world!r} has jumped {self._stats.map_jumps} times, last by {moved_m:.1f} m, "
                    "which misplaces what was seen before: if that recurs, set world_frame to the "
                    "odometry frame"
                )
        if self._jump_ns[0] < stamp_ns < self._jump_ns[1]:
            raise MapJumpError(f"{world!r} is jumping", expired=True)
