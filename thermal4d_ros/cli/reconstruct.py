"""A job's results as a scene folder."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.cli.job import Job
from thermal4d_ros.formats.output_bag import OutputBag
from thermal4d_ros.formats.report import write_report
from thermal4d_ros.scene.storage import check_destination
from thermal4d_ros.sensing.frame import Frame

_MAX_EXAMPLES = 8


class _Examples:
    """A few frames from all over a recording of unknown length, and where the cameras went."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.track_m: list[NDArray[np.float64]] = []
        self._sets = 0
        self._stride = 1

    def note(self, frames: list[Frame]) -> list[Frame]:
        self.track_m += [frame.world_from_camera[:3, 3] for frame in frames]
        if self._sets % self._stride == 0:
            if len(self.frames) == _MAX_EXAMPLES:
                self.frames, self._stride = self.frames[::2], 2 * self._stride
            self.frames.append(frames[len(self.frames) % len(frames)])
        self._sets += 1
        return frames


def reconstruct_into(folder: Path, job: Job) -> dict[str, Any]:
    """Run `job`, and return its summary. `folder` is not touched until all has gone well."""
    check_destination(folder)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Beside the scene, so that moving the results in is a rename.
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as name:
        work, examples = Path(name), _Examples()
        with OutputBag(work, job.config) as bag:
            scene, grids, summary = job.run(bag, work, examples.note)
        pairs = [
            (frame, scene.render(frame.camera, frame.world_from_camera, frame.stamp_ns).image)
            for frame in examples.frames
        ]
        track_m = np.array(examples.track_m)
        write_report(work / "report.html", summary, pairs, grids, track_m, job.config.outputs)
        (work / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
        scene.save(folder)
        for part in ("outputs", "report.html", "summary.json"):
            if (folder / part).exists():
                shutil.move(folder / part, work / f"previous-{part}")
            shutil.move(work / part, folder / part)
    return summary
