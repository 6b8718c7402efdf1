"""Calls for a live pipeline. They run in the mapper's process, so they must pickle."""

import os
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

PATIENCE_S = 600  # only ever reached by a deadlock, or kernels compiling on a very slow machine


def until(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)


def _hold(flag, scene):
    flag.touch()
    until(lambda: not flag.exists())


@contextmanager
def busy(pipeline):
    """Holds the mapper, as a long training step would."""
    with TemporaryDirectory() as folder:
        flag = Path(folder, "held")
        pipeline.call(partial(_hold, flag))
        until(flag.exists)
        yield


def process_id(scene):
    return os.getpid()


def stamp_ns(scene):
    return scene.stamp_ns


def surfaces(scene):
    return len(scene.surfaces)


def fail(scene=None):
    raise RuntimeError("disk on fire")


def save(folder, scene):
    scene.save(folder)
    return True


def device_and_faults(scene):
    import stand_in

    return scene.device.type, stand_in.faults
