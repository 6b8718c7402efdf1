"""From ROS messages to sets of frames. The live node and the bag reader share it."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rosbags.image import ImageError, image_to_cvimage
from rosbags.image.image import to_cvtype

from thermal4d_ros.config import CameraConfig, Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.sensing.assembler import Assembler
from thermal4d_ros.sensing.frame import Camera, Frame
from thermal4d_ros.sensing.lens import Lens
from thermal4d_ros.sensing.transforms import TransformTree, pose_from


class Intake:
    """Takes rclpy or rosbags messages. Each method returns the sets that it completed.

    A fault of one message is counted in `stats`. A camera that does not fit its settings raises
    InputError, after which the other cameras still work. One thread at a time may call it.
    """

    def __init__(self, config: Config, cameras: Mapping[str, CameraConfig]) -> None:
        self._cameras = dict(cameras)
        self._assembler = Assembler(config, cameras)
        self.transforms = self._assembler.transforms
        self.stats = self._assembler.stats

    def add_image(self, name: str, msg: Any) -> list[list[Frame]]:
        """Take an Image or a CompressedImage."""
        try:
            pixels = decode_image(msg)
        except InputError as error:
            self.stats.received[name] += 1
            self.stats.drop(name, "undecodable", str(error))
            return []
        self._assembler.add_picture(name, stamp_ns(msg), msg.header.frame_id, pixels)
        return self._assembler.pop()

    def add_camera_info(self, name: str, msg: Any) -> list[list[Frame]]:
        """Take a CameraInfo. It holds until the next."""
        lens = decode_lens(name, msg, self._cameras[name].image_topic or "")
        self._assembler.set_lens(name, lens, msg.header.frame_id)
        return self._assembler.pop()

    def add_tf(self, msg: Any, static: bool) -> list[list[Frame]]:
        """Take a TFMessage."""
        add_transforms(self.transforms, msg, static)
        return self._assembler.pop()

    def flush(self) -> list[list[Frame]]:
        """Stop waiting, at the end of the input."""
        return self._assembler.flush()

    def optical_frame(self, name: str, image_frame_id: str = "") -> str:
        """The TF frame that a camera's poses are looked up for."""
        return self._assembler.optical_frame(name, image_frame_id)


def stamp_ns(msg: Any) -> int:
    """The stamp in a message's header."""
    return int(msg.header.stamp.sec) * 1_000_000_000 + int(msg.header.stamp.nanosec)


def add_transforms(tree: TransformTree, msg: Any, static: bool) -> None:
    """Add a TFMessage to a tree. As in tf2, a transform that is not a pose is ignored."""
    for item in msg.transforms:
        t, q = item.transform.translation, item.transform.rotation
        try:
            pose = pose_from((t.x, t.y, t.z), (q.w, q.x, q.y, q.z))
        except ValueError:
            continue
        tree.add(item.header.frame_id, item.child_frame_id, stamp_ns(item), pose, static)


def decode_image(msg: Any) -> NDArray[Any]:
    """[H, W] values or BGR [H, W, 3] of an Image or a CompressedImage, at their full depth."""
    data = np.frombuffer(msg.data, np.uint8)
    if hasattr(msg, "format"):
        return decode_picture(data, f"a CompressedImage of format {msg.format!r}")
    try:
        bits, _, _, channels = to_cvtype(msg.encoding)
        row_bytes = msg.width * channels * bits // 8
        step = max(msg.step, row_bytes)
        if not row_bytes or not msg.height or data.size < step * msg.height:
            raise InputError(
                f"a {msg.width}x{msg.height} {msg.encoding} image holds {data.size} bytes"
            )
        # rosbags.image takes rows to have no padding.
        packed: Any = SimpleNamespace(
            data=np.ascontiguousarray(data[: step * msg.height].reshape(-1, step)[:, :row_bytes]),
            encoding=msg.encoding,
            width=msg.width,
            height=msg.height,
            is_bigendian=bool(msg.is_bigendian),
        )
        grey = msg.encoding.startswith("mono") or msg.encoding.endswith("C1")
        return image_to_cvimage(packed, None if grey else "bgr8")
    except (ImageError, cv2.error):
        raise InputError(f"the image encoding {msg.encoding!r} is not supported") from None


def decode_picture(data: NDArray[np.uint8], origin: str) -> NDArray[Any]:
    """[H, W] values or BGR [H, W, 3] of the bytes of a PNG, TIFF, JPEG or the like."""
    # rosbags.image would cut a 16-bit PNG to 8 bits.
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(data, flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{origin} cannot be decoded")
    return pixels


def image_encoding(msg: Any) -> str:
    """An Image's encoding, or that of a CompressedImage's content. Empty if that is unreadable."""
    if not hasattr(msg, "format"):
        return str(msg.encoding)
    try:
        pixels = decode_image(msg)
    except InputError:
        return ""
    if pixels.dtype.kind == "f":
        return "32FC1"
    return f"{'bgr' if pixels.ndim == 3 else 'mono'}{8 * pixels.itemsize}"


def decode_lens(name: str, msg: Any, image_topic: str) -> Lens:
    """The lens that a CameraInfo gives to the images of a topic."""
    fx, _, cx, _, fy, cy = map(float, msg.k[:6])
    model, coefficients = msg.distortion_model, tuple(map(float, msg.d))
    if "image_rect" in image_topic and msg.p[0]:
        fx, _, cx, _, _, fy, cy = map(float, msg.p[:7])
        model, coefficients = "plumb_bob", ()
    camera = Camera(name, int(msg.width), int(msg.height), fx, fy, cx, cy)
    if (roi := msg.roi).width and roi.height:
        cx, cy = cx - roi.x_offset, cy - roi.y_offset
        camera = replace(camera, width=int(roi.width), height=int(roi.height), cx=cx, cy=cy)
    return Lens(camera, model, coefficients)
