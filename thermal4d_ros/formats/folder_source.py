"""A folder of images with a COLMAP model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from thermal4d_ros.config import CameraConfig, Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.colmap import Shot
from thermal4d_ros.messages.incoming import decode_picture
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.sensing.lens import shrink, undistort
from thermal4d_ros.sensing.radiometry import rig_radiometers
from thermal4d_ros.sensing.stats import SensingStats

SECOND_NS = 1_000_000_000


class ImageFolder:
    """One frame a set, in the order of the names, stamped 1 s, 2 s and so on."""

    has_floor = False
    transforms = None

    def __init__(self, folder: Path, shots: Sequence[Shot], config: Config) -> None:
        self._config = config
        self.cameras = folder_cameras(folder, [shot.lens.camera.name for shot in shots], config)
        self._shots = [
            (shot, locate(folder, shot)) for shot in shots if shot.lens.camera.name in self.cameras
        ]
        self.expected_sets = len(self._shots)
        next(iter(self))  # settings that do not fit the images are refused before any work
        self.stats = SensingStats()

    def __iter__(self) -> Iterator[list[Frame]]:
        self.stats = stats = SensingStats()
        radiometers = rig_radiometers(self.cameras, self._config)
        for index, (shot, file) in enumerate(self._shots):
            try:
                pixels = decode_picture(np.fromfile(file, np.uint8), str(file))
            except OSError as error:
                raise InputError(f"cannot read {file}: {error.strerror}") from None
            name = shot.lens.camera.name
            camera, image, clipped = undistort(shot.lens, *radiometers[name].convert(pixels))
            stamp_ns, radiometric = (index + 1) * SECOND_NS, radiometers[name].radiometric
            frame = Frame(camera, stamp_ns, shot.world_from_camera, image, radiometric, clipped)
            stats.received[name] += 1
            stats.sets += 1
            yield [shrink(frame, self._config.sensing.max_width_px)]


def folder_cameras(folder: Path, names: Sequence[str], config: Config) -> dict[str, CameraConfig]:
    """The settings of a folder's cameras, or of those among them that `cameras` lists."""
    names = list(dict.fromkeys(names))
    for name in (*config.cameras, *config.camera):
        if name not in names:
            listed = ", ".join(names[:8]) + (", ..." if names[8:] else "")
            raise InputError(f"{folder} has no camera {name!r}; it has {listed}")
    return {name: config.camera.get(name, CameraConfig()) for name in config.cameras or names}


def locate(folder: Path, shot: Shot) -> Path:
    """A registered file, in images/ or in the folder itself."""
    for file in (folder / "images" / shot.file_name, folder / shot.file_name):
        if file.is_file():
            return file
    raise InputError(f"the COLMAP model lists {shot.file_name}, which is not in {folder}/images")
