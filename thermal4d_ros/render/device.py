"""Where the model runs, and on how many threads."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import cv2
import torch

from thermal4d_ros.errors import InputError
from thermal4d_ros.render import kernels

_MOST_THREADS_UNASKED = 8
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # of glibc's mallopt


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
        check_gsplat()
    return device


def check_gsplat() -> None:
    """Load gsplat's kernels, which builds them the first time, or say how to mend it."""
    try:
        # Without a CUDA toolkit it only prints a line, and fails at the first render.
        cause = None if import_module("gsplat.cuda._backend")._C else "it finds no CUDA toolkit"
    except (ImportError, OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())[-300:]
    if cause:
        raise InputError(
            f"CUDA needs gsplat's kernels, which do not load: {cause}. Install gsplat==1.5.3, put "
            f"the nvcc of CUDA {torch.version.cuda} on PATH, and build them once with `MAX_JOBS=4 "
            "python -c 'import gsplat.cuda._backend'`; or set device to cpu"
        )


def budget_threads(threads: int | None) -> None:
    """Limit our kernels, torch and OpenCV. The kernels' limit holds for the calling thread only."""
    threads = threads or min(len(os.sched_getaffinity(0)), _MOST_THREADS_UNASKED)
    kernels.budget.threads = threads
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)


def keep_freed_memory() -> None:
    """Stop malloc from returning each large tensor to the kernel, only to fault it in again.

    In a virtual machine, those faults take ten times as long as the arithmetic.
    """
    for option, megabytes in ((_M_TRIM_THRESHOLD, 256), (_M_TOP_PAD, 64), (_M_MMAP_THRESHOLD, 32)):
        ctypes.CDLL(None).mallopt(option, megabytes << 20)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make the networks built inside repeat, and leave the caller's random numbers alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
