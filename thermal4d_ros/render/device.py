"""Where the model runs, and on how many threads."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import cv2
import numba
import torch

from thermal4d_ros.errors import InputError

_MOST_THREADS_UNASKED = 8


def choose_device(name: str) -> torch.device:
    """The device that a `device` setting names."""
    name = name.lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"device '{name}' is not auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda":
        found = torch.cuda.device_count()
        if (device.index or 0) >= found:
            raise InputError(f"device '{name}' is not there: torch finds {found} CUDA devices")
        if find_spec("gsplat") is None:
            raise InputError("CUDA needs gsplat: run `pip install gsplat`, or set device to cpu")
    return device


def budget_threads(threads: int | None) -> None:
    """Limit Numba, torch and OpenCV. Numba's limit holds for the calling thread only."""
    threads = threads or min(len(os.sched_getaffinity(0)), _MOST_THREADS_UNASKED)
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make the networks built inside repeat, and leave the caller's random numbers alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
