"""A recording run through a pipeline: what `reconstruct` and `evaluate` share."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from thermal4d_ros.config import Config
from thermal4d_ros.config.load import load_config, parse_assignments
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.source import open_source
from thermal4d_ros.pipeline.products import RecordingSink
from thermal4d_ros.pipeline.timing import jumped_back, newest_ns
from thermal4d_ros.sensing.frame import Frame

if TYPE_CHECKING:
    from thermal4d_ros.hazard.grid import Grid
    from thermal4d_ros.scene.scene import Scene


def configure(path: Path | None, assignments: Sequence[str] | None, **flags: Any) -> Config:
    """The file's settings, changed by `--set` and then by the flags that were given."""
    given = {key: value for key, value in flags.items() if value is not None}
    return load_config(path, parse_assignments(assignments or []) | given)


class Outcome(NamedTuple):
    """What a job leaves."""

    scene: "Scene"
    grids: "tuple[Grid, Grid] | None"
    summary: dict[str, Any]


class Job:
    """Opens the source at once, so that bad input fails before torch loads."""

    def __init__(
        self, path: Path, config: Config, topics: Sequence[str], realtime: bool, refine_steps: int
    ) -> None:
        self.config = config
        self._path = path
        self._realtime = realtime
        self._refine_steps = refine_steps
        self._source = open_source(path, config, topics)
        self.cameras = list(self._source.cameras)

    def run(
        self,
        sink: RecordingSink,
        history_dir: Path,
        select: Callable[[list[Frame]], list[Frame]],
    ) -> Outcome:
        """Train on what `select` returns of each set. The scene needs `history_dir` to last."""
        from thermal4d_ros.pipeline.offline import OfflinePipeline
        from thermal4d_ros.pipeline.realtime import RealtimePipeline

        source, console = self._source, Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
            task = progress.add_task("Compiling", total=None)
            pipeline: OfflinePipeline | RealtimePipeline = (
                RealtimePipeline if self._realtime else OfflinePipeline
            )(self.config, sink, history_dir=history_dir, has_floor=source.has_floor)
            progress.update(task, description="Training", total=source.expected_sets)
            start_s, duration_ns, previous_ns = time.perf_counter(), 0, None
            with closing(pipeline):
                for frames in source:
                    stamp_ns = newest_ns(frames)
                    if previous_ns is not None and not jumped_back(previous_ns, stamp_ns):
                        duration_ns += stamp_ns - previous_ns
                    previous_ns = stamp_ns
                    if selected := select(frames):
                        pipeline.submit(selected, source.transforms)
                    progress.advance(task)
                reconstructor = pipeline.finish()
            if not pipeline.stats.frames_trained:
                raise InputError(f"no image of {self._path} is left to train on")
            if self._refine_steps:
                progress.add_task("Refining", total=None)
                with pipeline.stopwatch("refinement"):
                    reconstructor.refine(self._refine_steps)
            wall_s = time.perf_counter() - start_s

        stats, scene = pipeline.stats, reconstructor.scene
        warnings = list(stats.warnings)
        if not scene.radiometric:
            warnings.append("relative mode: no kelvin and no hazard map; see --kelvin-per-count")
        warnings += [f"camera {name}: {why}" for name, why in source.stats.problems.items()]
        if stats.resets:
            warnings.append("time jumped back: the scene holds only what came after that")
        for warning in warnings:
            console.print(f"warning: {warning}", markup=False, highlight=False, soft_wrap=True)
        summary = {
            "source": str(self._path),
            "radiometric": scene.radiometric,
            "realtime": self._realtime,
            "frames_received": stats.frames_received,
            "frames_screened": stats.frames_screened,
            "frames_trained": stats.frames_trained,
            "frames_skipped": stats.frames_skipped,
            "frames_dropped": {name: dict(n) for name, n in source.stats.dropped.items()},
            "clock_offsets_s": source.stats.clock_offsets_s,
            "resets": stats.resets,
            "duration_s": round(duration_ns / 1e9, 3),
            "wall_s": round(wall_s, 3),
            "timings_s": {name: round(s, 3) for name, s in pipeline.stopwatch.seconds.items()},
            "gaussians": dict(scene.gaussian_counts),
        }
        return Outcome(scene, pipeline.recording.grids(), summary)
