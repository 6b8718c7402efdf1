"""A job's results as a scene folder."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.cli.job import Job
from thermal4d_ros.cli.sample import EvenSample
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.output_bag import OutputBag
from thermal4d_ros.formats.report import write_report
from thermal4d_ros.scene.storage import check_destination, load_scene
from thermal4d_ros.scene.tensor_files import write_whole
from thermal4d_ros.sensing.frame import Frame

_MOST_EXAMPLES = 8
_SUMMARY = "summary.json"


def _work_folder(folder: Path) -> TemporaryDirectory[str]:
    """Beside the scene, so that moving the results in is a rename."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    return TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent)


def _write_summary(folder: Path, summary: dict[str, Any]) -> None:
    write_whole(folder / _SUMMARY, (json.dumps(summary, indent=2) + "\n").encode())


def reconstruct_into(folder: Path, job: Job) -> dict[str, Any]:
    """Run `job`, and return its summary. `folder` is not touched until all has gone well."""
    check_destination(folder)
    folder, examples = folder.resolve(), EvenSample(_MOST_EXAMPLES, 10**8)
    track_m: list[NDArray[np.float64]] = []

    def note(frames: list[Frame]) -> list[Frame]:
        track_m.extend(frame.world_from_camera[:3, 3] for frame in frames)
        examples.add(frames)
        return frames

    with _work_folder(folder) as name:
        work = Path(name)
        with OutputBag(work, job.config) as bag:
            scene, grids, summary = job.run(bag, work, note)
        shown = [frames[index % len(frames)] for index, frames in enumerate(examples.sets)]
        pairs = [(f, scene.render(f.camera, f.world_from_camera, f.stamp_ns).image) for f in shown]
        write_report(
            work / "report.html", summary, pairs, grids, np.array(track_m), job.config.outputs
        )
        _write_summary(work, summary)
        scene.save(folder)
        for part in ("outputs", "report.html", _SUMMARY):
            if (folder / part).exists():
                shutil.move(folder / part, work / f"previous-{part}")
            shutil.move(work / part, folder / part)
    return summary


def resume_in(folder: Path, job: Job) -> dict[str, Any]:
    """Go on refining the scene that the same job left in `folder`, and return the new summary."""
    scene = load_scene(folder, job.config.device)
    try:
        summary: dict[str, Any] = json.loads((folder / _SUMMARY).read_bytes())
        before, now = summary["settings"], job.settings
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"--resume needs the {_SUMMARY} that `reconstruct` left in {folder}"
        ) from error
    if changed := [key for key in {*before, *now} if before.get(key) != now.get(key)]:
        raise InputError(f"--resume needs the first run's settings, but {min(changed)} differs")
    with _work_folder(folder.resolve()) as name:
        job.resume(scene, Path(name), summary)
        scene.save(folder)
    _write_summary(folder, summary)
    return summary
