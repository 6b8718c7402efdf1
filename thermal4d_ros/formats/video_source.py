"""A folder of videos from fixed cameras with known poses."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.config.sensing import MAX_CAMERAS
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.folder_source import folder_cameras, locate
from thermal4d_ros.formats.shots import Shot
from thermal4d_ros.sensing.assembler import Assembler
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.sensing.led_board import WRAP_S, BoardClock, LedBoard, nearest_wrap
from thermal4d_ros.sensing.stats import SensingStats

_FIRST_READINGS = 15


class VideoFolder:
    """Videos that start together at a stamp of 1 s, or that an LED board times."""

    has_floor = False
    transforms = None

    def __init__(self, folder: Path, shots: Sequence[Shot], config: Config) -> None:
        self._config = config
        names = [video_camera(shot.file_name) for shot in shots]
        if len(set(names)) < len(names):
            raise InputError(f"two videos in {folder} differ only in their extension")
        self.cameras = folder_cameras(folder, names, config)
        if len(self.cameras) > MAX_CAMERAS:
            raise InputError(
                f"{folder} has {len(self.cameras)} videos and the limit is {MAX_CAMERAS}: "
                "choose some with --camera or the setting `cameras`"
            )
        untimed = [name for name, camera in self.cameras.items() if camera.led_board is None]
        if 0 < len(untimed) < len(self.cameras):
            raise InputError(
                f"the LED board must time every video: set camera.{untimed[0]}.led_board"
            )
        self._shots = {n: s for n, s in zip(names, shots, strict=True) if n in self.cameras}
        self._files = {name: locate(folder, shot.file_name) for name, shot in self._shots.items()}
        self._rates_hz, self.expected_sets = {}, 0
        for name, file in self._files.items():
            video = _open(file)
            self._rates_hz[name] = config.sensing.video_rate_hz or video.get(cv2.CAP_PROP_FPS)
            self.expected_sets = max(self.expected_sets, int(video.get(cv2.CAP_PROP_FRAME_COUNT)))
            video.release()
            if not self._rates_hz[name] > 0:
                raise InputError(f"{file} gives no frame rate: set sensing.video_rate_hz")
        # Settings that do not fit the videos are refused before any work.
        if next(iter(self), None) is None:
            raise InputError(f"no frame of the videos in {folder} could be used")
        self.stats = SensingStats()

    def __iter__(self) -> Iterator[list[Frame]]:
        assembler = Assembler(self._config, self.cameras, self.has_floor)
        self.stats = assembler.stats
        for name, shot in self._shots.items():
            lens = replace(shot.lens, camera=replace(shot.lens.camera, name=name))
            assembler.set_lens(name, lens, f"{name}_optical_frame")
            optical_frame, pose = assembler.optical_frame(name, ""), shot.world_from_camera
            assembler.transforms.add(self._config.world_frame, optical_frame, 0, pose, static=True)
        starts_s: list[float] = []
        streams = [self._stamped(name, starts_s) for name in self.cameras]
        for stamp_ns, name, pixels in heapq.merge(*streams, key=lambda image: image[0]):
            assembler.add_image(name, stamp_ns, "", pixels)
            yield from assembler.pop()
        yield from assembler.flush()

    def _stamped(self, name: str, starts_s: list[float]) -> Iterator[tuple[int, str, NDArray[Any]]]:
        """A video's frames. `starts_s` gathers the boards' first times, to agree on the wrap."""
        file, frame_s = self._files[name], 1 / self._rates_hz[name]
        settings = self.cameras[name].led_board
        if settings is None:
            for index, pixels in zip(count(), _images(file)):
                yield round((1 + index * frame_s) * 1e9), name, pixels
            return
        height, width = next(_images(file)).shape[:2]
        board = LedBoard(settings, width, height)
        try:
            readings_s = [board.read_s(p) for p in islice(_images(file), _FIRST_READINGS)]
            clock = BoardClock(readings_s, frame_s)
        except ValueError as error:
            raise InputError(
                f"the LED board in {file} cannot be read: {error}. "
                f"Check camera.{name}.led_board and sensing.video_rate_hz"
            ) from None
        wraps_s = None
        for pixels in _images(file):
            time_s = clock.tick(board.read_s(pixels))
            if wraps_s is None:
                starts_s.append(time_s)
                wraps_s = WRAP_S + nearest_wrap(time_s, starts_s[0]) - time_s
            yield round((time_s + wraps_s) * 1e9), name, pixels


def video_camera(file_name: str) -> str:
    """The name of a video's camera."""
    return Path(file_name).with_suffix("").as_posix().replace("/", "_").replace(".", "_")


def _open(file: Path) -> cv2.VideoCapture:
    video = cv2.VideoCapture(str(file.resolve()), cv2.CAP_FFMPEG)
    if not video.isOpened():
        raise InputError(f"{file} cannot be decoded as a video")
    return video


def _images(file: Path) -> Iterator[NDArray[Any]]:
    video = _open(file)
    try:
        more, pixels = video.read()
        if not more:
            raise InputError(f"{file} holds no frame that can be decoded")
        while more:
            yield pixels
            more, pixels = video.read()
    finally:
        video.release()
