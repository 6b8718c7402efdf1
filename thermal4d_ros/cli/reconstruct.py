"""A job's results as a scene folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.cli.job import Job
from thermal4d_ros.cli.sample import EvenSample
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.output_bag import OUTPUTS, OutputBag
from thermal4d_ros.formats.report import write_report
from thermal4d_ros.scene.folder import replacing, write_whole
from thermal4d_ros.scene.storage import load_scene
from thermal4d_ros.sensing.frame import Frame

_MOST_EXAMPLES = 8
_SUMMARY = "summary.json"


def _write_summary(folder: Path, summary: dict[str, Any]) -> None:
    write_whole(folder / _SUMMARY, (json.dumps(summary, indent=2) + "\n").encode())


def read_summary(folder: Path) -> dict[str, Any] | None:
    """What `reconstruct` said of a scene. A scene that a node or Python saved has none."""
    path = folder / _SUMMARY
    if not path.exists():
        return None
    try:
        summary: dict[str, Any] = json.loads(path.read_bytes())
        return summary | {"settings": dict(summary["settings"])}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def reconstruct_into(folder: Path, job: Job) -> dict[str, Any]:
    """Run `job`, and return its summary. A scene in `folder` stands until all has gone well."""
    examples = EvenSample(_MOST_EXAMPLES, 10**8)
    track_m: list[NDArray[np.float64]] = []

    def note(frames: list[Frame]) -> list[Frame]:
        track_m.extend(frame.world_from_camera[:3, 3] for frame in frames)
        examples.add(frames)
        return frames

    with replacing(folder) as (new, scratch):
        with OutputBag(scratch, job.config) as bag:
            scene, grids, summary = job.run(bag, scratch, note)
        scene.save(new)
        (scratch / OUTPUTS).rename(new / OUTPUTS)
        shown = [frames[index % len(frames)] for index, frames in enumerate(examples.sets)]
        write_report(
            new / "report.html", summary, scene, shown, grids, np.array(track_m), job.config
        )
        _write_summary(new, summary)
    return summary


def resume_in(folder: Path, job: Job) -> dict[str, Any]:
    """Go on refining the scene that the same job left in `folder`, and return the new summary."""
    scene, summary = load_scene(folder, job.config.device), read_summary(folder)
    if summary is None:
        raise InputError(f"--resume needs the {_SUMMARY} that `reconstruct` left in {folder}")
    if not summary.get("complete", True):
        raise InputError(f"{folder} was stopped before the last frame: run again without --resume")
    before, now = summary["settings"], job.settings
    if changed := [key for key in {*before, *now} if before.get(key) != now.get(key)]:
        raise InputError(f"--resume needs the first run's settings, but {min(changed)} differs")
    with replacing(folder) as (new, scratch):
        job.resume(scene, scratch, summary)
        scene.save(new)
        _write_summary(new, summary)
    return summary
