"""Saves the model now and then, so that a restarted `reconstruct` goes on where it was."""

import hashlib
import json
import shutil
import time
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TYPE_CHECKING

from thermal4d_ros.config import Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.messages.diagnostics import Level, Status
from thermal4d_ros.pipeline.live import LivePipeline
from thermal4d_ros.ros.scene_folders import CHECKPOINT_ENDINGS, node_stem, read_scene, scene_folder
from thermal4d_ros.scene.folder import MANIFEST, write_whole

if TYPE_CHECKING:
    from thermal4d_ros.scene.scene import Scene

_CLAIM = "run.json"


class Checkpoints:
    """One scene in `outputs.scene_dir`, and in it a claim that says who may resume it.

    The claim names the run, the settings and the model's origin. It is withdrawn when the model
    is replaced, so a restart never brings back another world. Use it from one thread.
    """

    def __init__(self, config: Config, pipeline: LivePipeline, node: str, run_id: str) -> None:
        self._latest, self._previous = (node_stem(node) + end for end in CHECKPOINT_ENDINGS)
        self._config, self._pipeline = config, pipeline
        self._period_s = config.outputs.checkpoint_period_s
        self._run_id = run_id
        self._settings = hashlib.sha256(config.model_dump_json().encode()).hexdigest()
        self._due_s = time.monotonic() + self._period_s
        self._resets = 0
        self._work: Future[None] = Future()  # the resumption or the save that was begun last
        self._level, self._message = Level.OK, "none yet" if self._period_s else "off"
        self._saves = 0
        self._saved_ns: int | None = None
        self._resumed = self._is_in_the_way = False
        if self._period_s:
            pipeline.call(self._resume).add_done_callback(self._begin)

    @property
    def status(self) -> Status:
        values = {"saves": self._saves, "resumed": self._resumed}
        return Status("checkpoint", self._level, self._message, values)

    def tick(self) -> None:
        """Call it often, and straight after the model was replaced."""
        if not self._work.done():
            return
        stats, now_s = self._pipeline.stats, time.monotonic()
        if stats.resets != self._resets:
            # A whole period, as after a jump back the old model stands until the next frame.
            self._resets, self._due_s = stats.resets, now_s + self._period_s
            self._saved_ns = None
            self._withdraw()
        elif now_s >= self._due_s and stats.trained_stamp_ns not in (None, self._saved_ns):
            self._due_s = now_s + self._period_s
            self._work = self._pipeline.call(self._save)

    def close(self, timeout_s: float) -> None:
        """Save once more. Call it after the last frame, and before the pipeline closes."""
        if self._period_s and self._pipeline.ready.done():
            wait([self._work], timeout_s)
            self.tick()
            wait([self._pipeline.call(self._save)], timeout_s)

    def _folder(self) -> Path:
        return scene_folder(self._config, self._latest)

    def _claim(self, scene: "Scene") -> list[object]:
        return [self._run_id, self._settings, scene.basis.origin_ns, *scene.basis.origin_m]

    def _withdraw(self) -> None:
        try:
            (self._folder() / _CLAIM).unlink(missing_ok=True)
        except (InputError, OSError) as error:
            self._level, self._message = Level.ERROR, f"cannot be withdrawn: {error}"

    def _resume(self, _: "Scene") -> "Scene | None":
        """This run's checkpoint. Another run's is moved out of the way. On the model's thread."""
        folder = self._folder()
        if not (folder / MANIFEST).exists():
            return None
        try:
            claim = json.loads((folder / _CLAIM).read_bytes())
            if self._run_id and claim[:2] == [self._run_id, self._settings]:
                scene = read_scene(self._config, folder)
                if claim == self._claim(scene):
                    return scene
        except FileNotFoundError:
            pass  # withdrawn
        except (InputError, ValueError) as error:
            self._level, self._message = Level.WARN, f"not resumed: {error}"
        self._is_in_the_way = True
        self._move_aside()
        return None

    def _move_aside(self) -> None:
        """Until this has worked, a save would replace another run's checkpoint."""
        if self._is_in_the_way:
            previous = scene_folder(self._config, self._previous)
            if previous.exists():
                shutil.rmtree(previous)
            self._folder().rename(previous)
            self._is_in_the_way = False

    def _begin(self, resuming: "Future[Scene | None]") -> None:
        if error := resuming.exception():
            self._level, self._message = Level.WARN, f"not resumed: {error}"
        elif scene := resuming.result():
            stamp_ns = scene.stamp_ns
            self._pipeline.load(scene).add_done_callback(lambda done: self._loaded(done, stamp_ns))
            return
        self._work.set_result(None)

    def _loaded(self, loading: Future[None], stamp_ns: int | None) -> None:
        if error := loading.exception():
            self._level, self._message = Level.WARN, f"not resumed: {error}"
        else:
            self._resets += 1  # The pipeline counts a load as one.
            self._saved_ns, self._resumed = stamp_ns, True
            self._message = "resumed from the last checkpoint"
        self._work.set_result(None)

    def _save(self, scene: "Scene") -> None:
        """On the model's thread. A failure leaves the last checkpoint, and is tried again."""
        if scene.stamp_ns in (None, self._saved_ns):
            return
        try:
            self._move_aside()
            folder = self._folder()
            scene.save(folder)
            write_whole(folder / _CLAIM, json.dumps(self._claim(scene)).encode())
        except Exception as error:
            self._level, self._message = Level.ERROR, f"not saved: {error}"
        else:
            self._saves, self._saved_ns = self._saves + 1, scene.stamp_ns
            self._level, self._message = Level.OK, f"saved in {folder}"
