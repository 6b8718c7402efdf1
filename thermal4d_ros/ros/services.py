"""`query`, `render`, `save`, `load` and `reset`. The work is done on the model's thread."""

import concurrent.futures
from array import array
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from geometry_msgs.msg import Vector3
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from std_srvs.srv import Trigger

from thermal4d_ros.config.outputs import MAX_VIEW_SIDE
from thermal4d_ros.errors import InputError
from thermal4d_ros.messages import known_sources
from thermal4d_ros.messages.colors import colorize
from thermal4d_ros.messages.outgoing import image
from thermal4d_ros.messages.types import header, matrix, nanoseconds
from thermal4d_ros.pipeline.live import LivePipeline
from thermal4d_ros.ros.node import Thermal4dNode
from thermal4d_ros.ros.scene_folders import CHECKPOINT_ENDINGS, read_scene, scene_folder
from thermal4d_ros.ros.wire import LATCHED, STREAM, Answer, message_class, native, responder
from thermal4d_ros.sensing.frame import Camera

if TYPE_CHECKING:
    from thermal4d_ros.scene.scene import Scene

MAX_QUERY_POINTS = 100_000


class Services:
    """Each handler is a coroutine, so the executor goes on while a request waits for the model."""

    def __init__(
        self, node: Thermal4dNode, pipeline: LivePipeline, replaced: Callable[[], None]
    ) -> None:
        """`replaced` is called before the answer to a `load` or a `reset`."""
        self._replaced = replaced
        self._node, self._config, self._pipeline = node, node.config, pipeline
        self._known_sources = b""
        known_type = message_class(known_sources.MSGTYPE)
        node.create_subscription(known_type, "known_sources", self._note, LATCHED, raw=True)
        self._loaded = node.create_publisher(known_type, "loaded_sources", STREAM)
        handlers = {
            "query": self._query,
            "render": self._render,
            "save": self._save,
            "load": self._load,
            "reset": self._reset,
        }
        # In the default group, a waiting request would hold back the subscriptions.
        group = ReentrantCallbackGroup()
        for name, handler in handlers.items():
            srv = Trigger if name == "reset" else message_class(f"thermal4d_ros/srv/{name.title()}")
            node.create_service(srv, name, responder(handler), callback_group=group)

    def _note(self, cdr: bytes) -> None:
        self._known_sources = cdr

    async def _query(self, request: Any) -> Answer:
        if len(request.points) > MAX_QUERY_POINTS:
            raise InputError(f"{len(request.points)} points; the limit is {MAX_QUERY_POINTS}")
        return await self._wait(self._pipeline.call(partial(_probe, request)))

    async def _render(self, request: Any) -> Answer:
        camera, world_from_camera = _camera(request.camera_info), matrix(request.pose)

        def render(scene: "Scene") -> Answer:
            stamp_ns = _stamp_ns(request, scene)
            view = scene.render(camera, world_from_camera, stamp_ns)
            pictures: dict[str, Any] = {
                "color": colorize(view.image, self._node.config.outputs, scene.radiometric),
                "depth": view.depth_m,
            }
            if scene.radiometric:
                pictures["temperature"] = view.image
            head = header(stamp_ns, request.camera_info.header.frame_id)
            return {name: native(image(head, pixels)) for name, pixels in pictures.items()}

        return await self._wait(self._pipeline.call(render))

    async def _save(self, request: Any) -> Answer:
        folder = scene_folder(self._config, request.name)
        if folder.name.endswith(CHECKPOINT_ENDINGS):
            raise InputError(f"{folder.name} is a checkpoint's name: choose one without '@'")

        def save(scene: "Scene") -> None:
            if scene.stamp_ns is None:
                raise InputError("the model is empty")
            scene.known_sources = self._known_sources
            try:
                scene.save(folder)
            finally:
                scene.known_sources = b""  # A later checkpoint must not hold fires that are gone.

        await self._wait(self._pipeline.call(save))
        return {"message": str(folder)}

    async def _load(self, request: Any) -> Answer:
        folder = scene_folder(self._config, request.name)
        scene = await self._wait(self._pipeline.call(lambda _: read_scene(self._config, folder)))
        known, scene.known_sources = scene.known_sources, b""
        await self._wait(self._pipeline.load(scene))
        if known:
            self._loaded.publish(known)
        self._replaced()
        return {"message": str(folder)}

    async def _reset(self, _: Any) -> Answer:
        await self._wait(self._pipeline.reset())
        self._replaced()
        return {"message": "the model is empty; the hazard node keeps its map"}

    async def _wait(self, work: concurrent.futures.Future[Any]) -> Any:
        executor: Any = self._node.executor
        done: Any = Future(executor=executor)

        def resume(_: object) -> None:
            done.set_result(None)
            executor.wake()

        work.add_done_callback(resume)
        await done
        return work.result()


def _stamp_ns(request: Any, scene: "Scene") -> int:
    if scene.stamp_ns is None:
        raise InputError("the model is empty")
    return nanoseconds(request.stamp) or scene.stamp_ns


def _probe(request: Any, scene: "Scene") -> Answer:
    stamp_ns = _stamp_ns(request, scene)
    points_m = np.array([(p.x, p.y, p.z) for p in request.points], float).reshape(-1, 3)
    if not np.isfinite(points_m).all():
        raise InputError("every point must be finite")
    probes = scene.query(points_m, np.full(len(points_m), stamp_ns))
    numbers = {name: array("f", x) for name, x in probes._asdict().items() if x.ndim == 1}
    return numbers | {
        "header": native(header(stamp_ns, scene.world_frame)),
        "velocity": [Vector3(x=x, y=y, z=z) for x, y, z in probes.velocity.tolist()],
    }


def _camera(info: Any) -> Camera:
    fx, _, cx, _, fy, cy = map(float, info.k[:6])
    if not (0 < info.width <= MAX_VIEW_SIDE and 0 < info.height <= MAX_VIEW_SIDE):
        raise InputError(f"camera_info needs a width and a height of 1 to {MAX_VIEW_SIDE}")
    if not (np.isfinite([fx, fy, cx, cy]).all() and min(fx, fy) > 0):
        raise InputError("camera_info.k needs finite values and positive focal lengths")
    return Camera("render", info.width, info.height, fx, fy, cx, cy)
