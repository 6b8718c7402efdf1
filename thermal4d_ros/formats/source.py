"""Any recording, as a sequence of sets of frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from thermal4d_ros.config import CameraConfig, Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.bag import bag_parts
from thermal4d_ros.formats.bag_source import BagSource
from thermal4d_ros.formats.colmap import find_model, read_model
from thermal4d_ros.formats.folder_source import ImageFolder
from thermal4d_ros.formats.video_source import VIDEO_SUFFIXES, VideoFolder
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.sensing.stats import SensingStats
from thermal4d_ros.sensing.transforms import TransformTree


class Source(Protocol):
    """Iterating gives sets of 1 to 8 frames in time order, from the start each time."""

    cameras: dict[str, CameraConfig]
    """The cameras in use, by name."""
    expected_sets: int
    """About how many sets there will be."""
    has_floor: bool
    """Whether z is up and the floor is at `floor_z_m`. Not so in a COLMAP model."""
    stats: SensingStats
    """Of the current pass."""

    @property
    def transforms(self) -> TransformTree | None:
        """The transforms that the current pass has read so far. None for a folder."""

    def __iter__(self) -> Iterator[list[Frame]]: ...


def open_source(
    path: Path | str, config: Config | None = None, topics: Sequence[str] = ()
) -> Source:
    """Open a bag, or a folder of images or videos with a COLMAP model.

    Args:
        path: the recording.
        config: the rig. By default cameras are found, and run in relative mode.
        topics: image topics, or a folder's camera names, to use instead of `config.cameras`.

    Raises:
        InputError: if the recording lacks images, calibration or poses.
    """
    path, config = Path(path), config or Config()
    if is_bag(path):
        return BagSource(path, config, topics)
    if topics:
        config = config.model_copy(update={"cameras": tuple(topics)})
    shots = read_model(path)
    if all(shot.file_name.lower().endswith(VIDEO_SUFFIXES) for shot in shots):
        return VideoFolder(path, shots, config)
    return ImageFolder(path, shots, config)


def is_bag(path: Path) -> bool:
    """True for a bag, False for a folder with a COLMAP model, InputError for anything else."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        if bag_parts(path):
            return True
        if find_model(path):
            return False
        inside = sorted(path.glob("*/metadata.yaml")) or sorted(path.parent.glob("metadata.yaml"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    hint = f"; did you mean {inside[0].parent}?" if inside else ""
    raise InputError(
        f"{path} is neither a bag (a rosbag2 folder, .mcap, .db3 or .bag) nor a folder with "
        f"poses in a COLMAP model (sparse/0){hint}"
    )
