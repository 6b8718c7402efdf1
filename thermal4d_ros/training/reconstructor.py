"""The online algorithm: frames in, a scene that is always ready to answer."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from thermal4d_ros.config import Config
from thermal4d_ros.config.model import AtmosphereConfig
from thermal4d_ros.errors import InputError
from thermal4d_ros.render.device import budget_threads, choose_device, keep_freed_memory, seeded
from thermal4d_ros.scene.air import Air, Attenuation, Transmission
from thermal4d_ros.scene.diffusion import Diffusion
from thermal4d_ros.scene.generation import Generation
from thermal4d_ros.scene.movers import Movers
from thermal4d_ros.scene.scale import ValueScale
from thermal4d_ros.scene.scene import Basis, Scene
from thermal4d_ros.scene.shelf import Shelf
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.sensing.lens import shrink
from thermal4d_ros.training.calibration.calibrator import Calibrator, corrected
from thermal4d_ros.training.flames.blobs import flame_pixels
from thermal4d_ros.training.flames.fire_memory import FireMemory
from thermal4d_ros.training.flames.flow import FlowEstimator, dis_flow
from thermal4d_ros.training.flames.seeding import FlameSeeder
from thermal4d_ros.training.flames.trainer import train_generation
from thermal4d_ros.training.losses import Comparison
from thermal4d_ros.training.motion import Motion, MotionFinder
from thermal4d_ros.training.movers.targets import Target, covered
from thermal4d_ros.training.movers.trainer import MoverTrainer
from thermal4d_ros.training.observation import Backdrop, Observation
from thermal4d_ros.training.refinement import Refinement
from thermal4d_ros.training.rollback import Rollback, check_finite
from thermal4d_ros.training.sights import note_sights
from thermal4d_ros.training.surfaces.monocular import MonocularDepth
from thermal4d_ros.training.surfaces.trainer import SurfaceTrainer

_FLAME_SHARE = 1 / 3  # of the steps, while anything moves
_LONGEST_LIFESPAN_S = 1.0
_LATEST_S = 1.0


class Reconstructor:
    """Trains a scene as frames arrive. One thread at a time may use it.

    Args:
        config: the settings.
        scene: a loaded scene to go on with.
        history_dir: where past flames and movers go. With none, only the last 32 to 64 sets are
            kept whole.
        has_floor: whether z is up with a floor, at a frame's own height or else at `floor_z_m`.
        flow: the dense optical flow, which a learned estimator can replace.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        scene: Scene | None = None,
        history_dir: str | Path | None = None,
        has_floor: bool = True,
        flow: FlowEstimator = dis_flow,
    ) -> None:
        self._config = config = config or Config()
        keep_freed_memory()
        self._has_floor = has_floor
        self._flow = flow
        self.scene = scene or Scene(Basis(config.world_frame), choose_device(config.device))
        model = config.surfaces.depth_model
        self._monocular = MonocularDepth(model, self.scene.device) if model else None
        if self.scene.stamp_ns is None:
            with seeded(config.seed):
                self.scene.air = _air(config.atmosphere, self.scene.device)
        if config.surfaces.diffusion and self.scene.diffusion is None:
            with seeded(config.seed):
                self.scene.diffusion = Diffusion().to(self.scene.device)
        self._comparison = Comparison(config.losses, self.scene.device)
        self.scene.history.folder = Path(history_dir) if history_dir else None
        self._rollback = Rollback(self.scene)
        self._start_stages()

    def add_frames(
        self, frames: Sequence[Frame], steps: int | None = None, *, skipped: Sequence[Frame] = ()
    ) -> None:
        """Learn from one set of frames, taken at about the same time and later than the last.

        Args:
            frames: one for each camera that took part.
            steps: of the optimiser; by default `training.steps_per_frame`.
            skipped: the set just before, if it was not added. Flame changes too fast for its
                motion to be followed over a gap.

        If the set makes the model NaN or memory runs out, it is undone and a warning is logged.
        """
        steps = self._config.training.steps_per_frame if steps is None else steps
        if raws := self._observe(frames):
            self.scene.floor_z_m = frames[0].floor_or(self._config).z_m if self._has_floor else None
            glimpses = self._observe(skipped) if self.scene.stamp_ns is not None else []
            with self._rollback.net(self._start_stages):
                self._learn(self._split(raws, glimpses), steps)
                self.scene.stamp_ns = max(frame.stamp_ns for frame in frames)

    def _learn(self, motions: list[Motion], steps: int) -> None:
        """The whole algorithm, for one set."""
        scene, config = self.scene, self._config
        observations = [motion.observation for motion in motions]
        birth_s, interval_s = self._birth_s(observations)

        blobs = self._flames.find(motions, birth_s)
        targets = [Target.of(motion, flame_pixels(motion, blobs)) for motion in motions]
        movers, targets = self._movers.update(targets, birth_s, interval_s, steps)

        for motion, target in zip(motions, targets, strict=True):
            self._surfaces.retract(motion.observation, motion.unsettled & ~target.usable)
        if self._surfaces.keyframes.due(observations):
            self._surfaces.add_keyframes([self._surfaces_in(t, movers, birth_s) for t in targets])
        self._surfaces.make_way(blobs, birth_s)

        transients, fires = self._flames.seed(blobs, birth_s)
        # Over sets that were skipped, a flame as it was is a better guess than one carried away.
        frame_s = min(
            m.observation.time_s - m.previous.time_s if m.previous else interval_s for m in motions
        )
        lifespan_s = max(config.flames.lifespan_s, min(2 * frame_s, _LONGEST_LIFESPAN_S))
        in_view, away = self._fires.update(fires, motions, birth_s, interval_s)
        generation = Generation(
            birth_s,
            lifespan_s,
            transients,
            movers,
            in_view,
            (*away,),
            last_seen_s=(*away.values(),),
        )
        flame_steps = round(_FLAME_SHARE * steps) if len(transients) else 0
        trained = train_generation(
            generation, motions, flame_steps, scene.basis.scale, config.flames
        )
        self._surfaces.train(steps - flame_steps)

        check_finite(scene, trained)
        note_sights(scene, motions, generation, config.surfaces.keyframe_gap_s / 2)
        scene.history.append(trained)
        scene.refined_steps = 0

    def refine(
        self,
        frame_sets: Iterable[Sequence[Frame]],
        steps: int,
        on_step: Callable[[], object] = lambda: None,
    ) -> None:
        """Train surfaces and movers offline, on sets of frames that were added before.

        It goes on until `scene.refined_steps` is `steps`. After a KeyboardInterrupt the scene is
        whole, and the same call resumes, on a saved copy too.
        """
        sets = [observations for frames in frame_sets if (observations := self._observe(frames))]
        scene = self.scene
        scene.surfaces, scene.shelf = scene.every_surface(), Shelf()
        refinement = Refinement(self.scene, sets, self._config, self._comparison)
        try:
            for _ in refinement.steps(steps):
                on_step()
        finally:
            refinement.finish(self.scene.history.folder)
            self._start_stages()

    def _split(self, raws: list[Observation], glimpses: list[Observation]) -> list[Motion]:
        """Correct each picture's pose, gain and offset, and find what moves in it."""
        self._surfaces.recall(raws)
        for seen in (glimpses, raws):
            self._surfaces.doubt(self._calibrator.align(seen, self._surfaces.keyframes.items))
        views = self._calibrator.correct(raws)
        backdrops = {observation.viewpoint.camera: backdrop for observation, backdrop in views}
        for raw in glimpses:
            if backdrop := backdrops.get(raw.viewpoint.camera):
                self._motion.glimpse(corrected(raw, self.scene), backdrop)
        return [self._motion.split(*view) for view in views]

    def _observe(self, frames: Sequence[Frame]) -> list[Observation]:
        """Check frames and move them to the device. The first one fixes the scene's basis."""
        scene, config = self.scene, self._config
        budget_threads(config.threads)
        for frame in frames:
            if frame.image.shape != (frame.camera.height, frame.camera.width):
                raise InputError(f"the image of {frame.camera.name} is not of its camera's size")
        frames = [frame for frame in frames if np.isfinite(frame.image).any() and not frame.blind]
        if frames and scene.stamp_ns is None:
            x, y, z = np.round(frames[0].world_from_camera[:3, 3]).tolist()
            scene.basis = Basis(
                config.world_frame,
                int(min(frame.stamp_ns for frame in frames)),
                (x, y, z),
                ValueScale.fit(frames[0], config.ambient_k, config.wavelength_um),
                config.surfaces.emissivity,
                config.hazard.hot_k,
                config.hazard.caution_w_m2,
            )
            self._start_stages()
        if any(frame.radiometric != scene.radiometric for frame in frames):
            raise InputError("a scene cannot mix frames in kelvin with frames in plain counts")
        return [Observation.of(self._shrunk(frame), scene) for frame in frames]

    def _shrunk(self, frame: Frame) -> Frame:
        """By a whole factor, which blurs every pixel alike."""
        most = self._config.training.max_pixels or frame.image.size
        factor = math.ceil(math.sqrt(frame.image.size / most))
        return shrink(frame, frame.camera.width // factor, self._config.wavelength_um)

    def _surfaces_in(
        self, target: Target, movers: Movers, time_s: float
    ) -> tuple[Observation, torch.Tensor, Backdrop]:
        """A picture of the surfaces, where it shows them, and how the model does."""
        observation, still = self._motion.surfaces_in(target.motion)
        # A slow body lingers long enough to pass for the background.
        still = still & ~target.zone & ~covered(target, movers, time_s)
        return observation, still, target.motion.backdrop

    def _birth_s(self, observations: Sequence[Observation]) -> tuple[float, float]:
        """When a set's flames are born, and how long after the last ones."""
        birth_s, last_s = min(o.time_s for o in observations), self.scene.newest.birth_s
        # A late camera or a corrected clock steps back a little, which is no new recording.
        if last_s - _LATEST_S < birth_s < last_s:
            birth_s = last_s
        return birth_s, max(0.0, birth_s - last_s)

    def _start_stages(self) -> None:
        scene, config = self.scene, self._config
        self._rollback.mark()
        flame_value = scene.basis.scale.value(config.flames.threshold_k)
        fiery_value = flame_value if scene.radiometric else float("inf")
        self._calibrator = Calibrator(scene, config.calibration, fiery_value)
        self._motion = MotionFinder(fiery_value)
        self._fires = FireMemory(scene, flame_value)
        self._surfaces = SurfaceTrainer(scene, config, self._monocular)
        self._movers = MoverTrainer(scene, config, self._surfaces, self._comparison)
        self._flames = FlameSeeder(scene, config, self._flow)


def _air(config: AtmosphereConfig, device: torch.device) -> Air | None:
    if config.model == "none":
        return None
    if config.model == "transmission":
        return Transmission(config.extinction_per_m).to(device)
    if config.layers:
        return Attenuation(config.extinction_per_m, config.layers, config.width).to(device)
    return Air(config.extinction_per_m).to(device)
