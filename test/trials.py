"""Short drives past fires, through the front of the pipeline: intake, detector, map, heartbeat."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
from hazard_cases import value
from recordings import header, image, info, ns, tf
from scipy.spatial.transform import Rotation

from thermal4d_ros.config.load import load_config
from thermal4d_ros.messages.incoming import Intake
from thermal4d_ros.physics.planck import kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.runtime.detector_stage import DetectorStage
from thermal4d_ros.runtime.recording import Recording
from thermal4d_ros.runtime.timing import Stopwatch
from thermal4d_ros.sensing.posing import BODY_FROM_OPTICAL

WIDTH, HEIGHT, FOCAL = 128, 96, 112.0
ROOM_M = np.array([(-11.0, -9.0, 0.0), (11.0, 9.0, 3.5)])
_ROW, _COLUMN = np.indices((HEIGHT, WIDTH))
_RAYS = np.stack([_COLUMN - (WIDTH - 1) / 2, _ROW - (HEIGHT - 1) / 2, FOCAL + 0 * _ROW], -1) / FOCAL


def placed(x=0.0, y=0.0, z=0.0, yaw=0.0, pitch=0.0, roll=0.0):
    """The pose of a body frame. Angles are in degrees, and a positive pitch looks down."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("ZYX", (yaw, pitch, roll), degrees=True).as_matrix()
    pose[:3, 3] = x, y, z
    return pose


MONO = {"front": placed(z=0.5)}
STEREO = {"left": placed(y=0.12, z=0.5), "right": placed(y=-0.12, z=0.5)}
FRONT_AND_REAR = MONO | {"rear": placed(z=0.5, yaw=180)}


@dataclass(frozen=True)
class Flame:
    """A flickering ball of grey gas at 1000 K on the floor or above it."""

    x_m: float = 5.0
    y_m: float = 0.0
    radius_m: float = 0.35
    lit_s: float = 0.0
    out_s: float = math.inf
    raised_m: float = 0.0

    @property
    def centre_m(self):
        return np.array([self.x_m, self.y_m, self.radius_m + self.raised_m])

    def burns(self, t_s):
        return self.lit_s <= t_s < self.out_s

    def is_in_view(self, world_from_camera, share):
        """Whether its centre is within that share of the image, counted from the middle."""
        x, y, z = (self.centre_m - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]
        return z > 0 and max(abs(x) / WIDTH, abs(y) / HEIGHT) * FOCAL / z < share / 2


def expose(world_from_camera, t_s, flames, random, reflectance=0.0, gap=None):
    """[H, W] kelvin and depth of a room whose surfaces are mottled by a few kelvin.

    `gap` is the x of a wall across the room, and the lowest and highest y of an opening in it.
    """
    eye_m, rays = world_from_camera[:3, 3], _RAYS @ world_from_camera[:3, :3].T + 1e-9
    depth_m = ((np.where(rays > 0, ROOM_M[1], ROOM_M[0]) - eye_m) / rays).min(-1)
    if gap:
        wall_m = (gap[0] - eye_m[0]) / rays[..., 0]
        y_m = eye_m[1] + wall_m * rays[..., 1]
        hit = (wall_m > 0) & (wall_m < depth_m) & ((y_m < gap[1]) | (y_m > gap[2]))
        depth_m = np.where(hit, wall_m, depth_m)
    waves, points_m = (
        np.random.default_rng(1).normal(0, 2.5, (3, 8)),
        eye_m + rays * depth_m[..., None],
    )
    mottle_k = np.sin(points_m @ waves + np.arange(8)).sum(-1)
    radiance, length = radiance_from_kelvin(293 + 0.8 * mottle_k), np.linalg.norm(rays, axis=-1)
    for flame in (flame for flame in flames if flame.burns(t_s)):
        for sign in (-1, 1) if reflectance else (1,):
            offset_m = flame.centre_m * (1, 1, sign) - eye_m
            along_m = rays @ offset_m / length
            radius_m = flame.radius_m * (1 + 0.08 * math.sin(19 * t_s + flame.x_m))
            chord = np.sqrt(np.maximum(1 - (offset_m @ offset_m - along_m**2) / radius_m**2, 0))
            share = (
                reflectance * (points_m[..., 2] < 1e-3) if sign < 0 else along_m < depth_m * length
            )
            emissivity = (1 - np.exp(-0.4 * chord)) * (along_m > 0) * share
            radiance = radiance + emissivity * (radiance_from_kelvin(1000.0) - radiance)
    return kelvin_from_radiance(radiance) + random.normal(0, 0.05, depth_m.shape), depth_m


@dataclass
class Shot:
    """What one camera sends at one moment. A fault changes it in place."""

    camera: str
    t_s: float
    kelvin: np.ndarray | None
    """None for no image."""
    depth_m: np.ndarray
    stamp_s: float
    random: np.random.Generator
    kelvin_per_count: float = 0.04
    is_true: bool = True
    """Whether it still shows the scene, at its right stamp."""


@dataclass(frozen=True)
class Trial:
    """The truth, and what TF and the cameras make of it."""

    mounts: dict = field(default_factory=lambda: MONO)
    flames: tuple = ()
    seconds: float = 4.0
    rate_hz: float = 5.0
    base: Callable = lambda _: placed()
    """The robot's true pose in the room, at a time."""
    world: Callable = lambda _: np.eye(4)
    """From the room to the world frame, at a time."""
    mount_error: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Of the whole rig."""
    twist: np.ndarray = field(default_factory=lambda: np.eye(4))
    """The error in the last camera's mount, besides."""
    reflectance: float = 0.0
    """Of the floor."""
    gap: tuple | None = None
    base_height_m: float = 0.0
    """Of `base_link` above the floor."""
    base_name: str = "base_link"
    frame_is_body: bool = False
    clock: Callable = lambda t_s: t_s
    faults: tuple = ()
    has_depth: bool = False
    settings: dict = field(default_factory=dict)
    seed: int = 0

    def camera_pose(self, name, t_s):
        return self.base(t_s) @ self.mounts[name] @ BODY_FROM_OPTICAL


@dataclass
class Outcome:
    stats: object = None
    grid: object = None
    """The last hazard map."""
    beats: list = field(default_factory=list)
    """The true time of each heartbeat, and the map that stood then."""
    first_seen_s: dict = field(default_factory=dict)
    """For each flame, when a true image of it first reached the detector."""
    warnings: list = field(default_factory=list)

    @property
    def lethal_m2(self):
        return np.count_nonzero(self.grid.cells >= 90) * self.grid.resolution_m**2

    def beats_after(self, t_s):
        return any(beat_s > t_s for beat_s, _ in self.beats)


def is_lethal(grid, x_m, y_m):
    """Counting the way out, which is lethal too."""
    inside = grid is not None and grid.lattice.at(grid.cells * 0 + 1, np.array([[x_m, y_m]]), 0)[0]
    return bool(inside) and value(grid, x_m, y_m) >= 90


def _link(t_s, parent, child, pose):
    return tf(t_s, parent, child, pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat())


def run(trial):
    """Play a trial as `thermal4d reconstruct` would, but with no Gaussian model."""
    settings = {"kelvin_per_count": 0.04} | {f"camera.{n}.time_offset_s": 0 for n in trial.mounts}
    settings |= {"sensing.depth_topic": "/depth"} if trial.has_depth else {}
    config, outcome = load_config(None, settings | trial.settings), Outcome()
    intake, random, t_s = Intake(config, config.camera), np.random.default_rng(trial.seed), 0.0
    sink = SimpleNamespace(
        heat_sources=lambda _: None,
        rig_status=lambda _: None,
        maps=lambda hazard, *_: setattr(outcome, "grid", hazard),
        heartbeat=lambda _: outcome.beats.append((t_s, outcome.grid)),
    )
    recording = Recording(config, sink, Stopwatch())
    detector_stage, shown = DetectorStage(config, recording, Stopwatch()), {}

    def screen(sets):
        for frames in sets:
            for frame in frames:
                for flame in shown.get((frame.camera.name, frame.stamp_ns), ()):
                    outcome.first_seen_s.setdefault(flame, t_s)
            recording.rig_status(intake.stats.rig)
            detector_stage.screen(frames, ())

    frames = {n: f"{n}_link" if trial.frame_is_body else f"{n}_optical" for n in trial.mounts}
    raised, axes = (
        placed(z=trial.base_height_m),
        np.eye(4) if trial.frame_is_body else BODY_FROM_OPTICAL,
    )
    for name, mount in trial.mounts.items():
        twist = trial.twist if name == [*trial.mounts][-1] else np.eye(4)
        told = np.linalg.inv(raised) @ trial.mount_error @ mount @ twist @ axes
        intake.add_tf(_link(0, trial.base_name, frames[name], told), static=True)
        intake.add_camera_info(name, info(frames[name], WIDTH, HEIGHT, FOCAL))
    intake.add_depth_info(info("depth", WIDTH, HEIGHT, FOCAL))
    for t_s in np.arange(round(trial.seconds * trial.rate_hz)) / trial.rate_hz:
        intake.arrival_ns, stamp_s = ns(t_s + 0.01), trial.clock(t_s)
        told = trial.world(t_s) @ trial.base(t_s) @ raised
        screen(intake.add_tf(_link(stamp_s, config.world_frame, trial.base_name, told), False))
        for index, name in enumerate(trial.mounts):
            pose = trial.camera_pose(name, t_s)
            seen = expose(pose, t_s, trial.flames, random, trial.reflectance, trial.gap)
            shot = Shot(name, t_s, *seen, stamp_s, random)
            for fault in trial.faults:
                if shot.kelvin is not None:
                    fault(shot)
            if trial.has_depth and index == 0:
                intake.add_depth(image(stamp_s, frames[name], shot.depth_m.astype(np.float32)))
            if shot.kelvin is None:
                continue
            in_view = [f for f in trial.flames if f.burns(t_s) and f.is_in_view(pose, 0.9)]
            shown[name, ns(shot.stamp_s)] = in_view if shot.is_true else []
            counts = np.rint(shot.kelvin / shot.kelvin_per_count).clip(0, 65535).astype(np.uint16)
            message = replace(image(0, "", counts), header=header(shot.stamp_s, frames[name]))
            screen(intake.add_image(name, message))
    screen(intake.flush())
    outcome.stats, outcome.warnings = intake.stats, intake.stats.warnings + recording.warnings
    outcome.grid = (recording.grids() or [None])[0]
    return outcome
