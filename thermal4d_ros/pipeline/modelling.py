"""The stage that owns the Gaussian model. One thread only may touch it."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from thermal4d_ros.config import Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.pipeline.timing import Stopwatch, jumped_back, newest_ns
from thermal4d_ros.pipeline.trainer_process import TrainerProcess
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.training.reconstructor import Reconstructor
from thermal4d_ros.training.warm_up import warm_up


class Modelling:
    """Trains on frames, and starts afresh when it must. `apart`: in a process of its own."""

    def __init__(
        self,
        config: Config,
        stopwatch: Stopwatch,
        history_dir: Path | None,
        has_floor: bool,
        apart: bool = False,
    ) -> None:
        self._config = config
        self._stopwatch = stopwatch
        self._history_dir = history_dir
        self._has_floor = has_floor
        self._process = TrainerProcess(config, has_floor) if apart else None
        warm_up(config)
        self.restart()
        if self._process:
            self._process.follow(self.reconstructor.scene)

    def close(self) -> None:
        """Train no more."""
        if self._process:
            self._process.close()

    def restart(self, scene: Scene | None = None) -> None:
        """Forget everything, and go on from `scene` if there is one."""
        config = self._config
        if scene is not None and scene.world_frame != config.world_frame:
            raise InputError(
                f"the scene is in the frame {scene.world_frame}, "
                f"but world_frame is {config.world_frame}"
            )
        # A folder of its own, so that a new model never finds the old one's flames.
        history_dir = Path(mkdtemp(dir=self._history_dir)) if self._history_dir else None
        self.reconstructor = Reconstructor(
            config, scene=scene, history_dir=history_dir, has_floor=self._has_floor
        )

    def train(self, frames: Sequence[Frame], steps: int, skipped: Sequence[Frame] = ()) -> bool:
        """Add one set of frames, and say whether the model took it in and did not undo it.

        `skipped` is the set just before, if that was passed over.
        """
        # A loaded scene can be from the frames' future, of which no output may know.
        if jumped_back(self.reconstructor.scene.stamp_ns, newest_ns(frames)):
            self.restart()
        before = self.reconstructor.scene.history.at(float("inf"))
        with self._stopwatch("training"):
            if self._process:
                self._process.add_frames(self.reconstructor.scene, frames, steps, skipped)
            else:
                self.reconstructor.add_frames(frames, steps, skipped=skipped)
        return self.reconstructor.scene.history.at(float("inf")) is not before
