"""Training in a process of its own, which keeps a scene in ours up to date.

On a CPU a set of frames is thousands of short torch calls, and so holds the GIL nearly all the
time. So do decoding and the detector. In one process, they would share one core.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import torch

from thermal4d_ros.config import Config
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.training.reconstructor import Reconstructor
from thermal4d_ros.training.warm_up import warm_up

START_TIMEOUT_S = 1800.0  # a first start compiles every kernel, which is slow on a small computer
TIMEOUT_S = 120.0  # for one set; the slowest, a wide rig's first, takes seconds


class _Link:
    """Carries objects. The `constants` of one message cost nothing in the next."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._sent: dict[int, object] = {}
        self._received: dict[int, object] = {}

    def send(self, message: object, constants: Sequence[object] = ()) -> None:
        known, stream = self._sent, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: object) -> int | None:
                return id(part) if id(part) in known else None

            def reducer_override(self, part: object) -> Any:
                plain = type(part) is torch.Tensor  # torch's own way is far slower
                return (torch.from_numpy, (part.numpy(),)) if plain else NotImplemented  # type: ignore[attr-defined]

        self._sent = {id(part): part for part in constants}
        Pickler(stream, 5).dump((message, self._sent))
        self.connection.send_bytes(stream.getbuffer())

    def receive(self) -> Any:
        known = self._received

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: int) -> object:
                return known[key]

        message, self._received = Unpickler(io.BytesIO(self.connection.recv_bytes())).load()
        return message


class TrainerProcess:
    """It ends with this process. If it dies or hangs, the next set of frames starts another."""

    def __init__(self, config: Config, has_floor: bool) -> None:
        self._settings = config, has_floor
        self._start()

    def _start(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._link = _Link(ours)
        self._scene: Scene | None = None

    def follow(self, scene: Scene) -> None:
        """Go on from a scene, and keep that one up to date."""
        self._ask(START_TIMEOUT_S, "start", *self._settings, scene.present())
        self._scene = scene

    def add_frames(
        self, scene: Scene, frames: Sequence[Frame], steps: int, skipped: Sequence[Frame]
    ) -> None:
        """As `Reconstructor.add_frames` does."""
        if scene is not self._scene:
            self.follow(scene)
        if (present := self._ask(TIMEOUT_S, "add", frames, steps, skipped)) is not None:
            scene.advance_to(present)

    def close(self) -> None:
        """It holds nothing that the scene does not."""
        with self._process, self._link.connection:
            self._process.kill()

    def _ask(self, timeout_s: float, *request: object) -> Any:
        # A kill ends a blocked send as well as a blocked receive.
        watchdog, started_s = threading.Timer(timeout_s, self._process.kill), time.monotonic()
        watchdog.daemon = True
        watchdog.start()
        try:
            self._link.send(request)
            answer = self._link.receive()
        except (EOFError, OSError):
            self.close()
            fate = f"ended with status {self._process.returncode}"
            if time.monotonic() - started_s >= timeout_s:
                fate = f"gave no answer in {timeout_s:g} s"
            self._start()
            raise RuntimeError(f"its process {fate}, and restarts") from None
        finally:
            watchdog.cancel()
        if isinstance(answer, tuple):
            error, trace = answer
            raise error from RuntimeError(f"in the trainer's process:\n{trace}")
        return answer


def _serve(link: _Link) -> None:
    while True:
        (verb, *arguments), present = link.receive(), None
        try:
            if verb == "start":
                config, has_floor, scene = arguments
                warm_up(config)
                reconstructor = Reconstructor(config, scene=scene, has_floor=has_floor)
            else:
                (frames, steps, skipped), before = arguments, scene.history.at(torch.inf)
                reconstructor.add_frames(frames, steps, skipped=skipped)
                if scene.history.at(torch.inf) is not before:
                    present = scene.present()
        except Exception as error:
            link.send((error, traceback.format_exc()))  # pickling drops an error's own
        else:
            constants = [scene.shelf, *scene.shelf.packs, *scene.sightings.items, scene.departed]
            link.send(present, constants if present else ())


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # The parent may still want its last set.
    os.nice(5)  # The detector comes first.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        _serve(_Link(Connection(int(sys.argv[1]))))
    except (EOFError, OSError):
        os._exit(0)
