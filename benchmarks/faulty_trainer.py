"""The `reconstruct` node with faults that soak.py sets off by making a file of the fault's name.

The file is removed when the fault strikes. That of a full disk stays until soak.py frees the disk.
"""

import errno
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from thermal4d_ros.training.surfaces.trainer import SurfaceTrainer

FOLDER = Path(sys.argv.pop(1))
real_fsync, real_train = os.fsync, SurfaceTrainer.train


def strikes(fault: str) -> bool:
    armed = (FOLDER / fault).exists()
    if armed:
        (FOLDER / fault).unlink()
    return armed


def fsync(descriptor: int) -> None:
    """Every file of a save passes here, when it is written and not yet in its place."""
    if (FOLDER / "full_disk").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if strikes("kill_in_save"):
        os.kill(os.getpid(), signal.SIGKILL)
    real_fsync(descriptor)


def train(self: SurfaceTrainer, *arguments: int) -> None:
    """Late in a set of frames, when the other layers have changed already."""
    real_train(self, *arguments)
    if strikes("failed_allocation"):
        torch.empty(1 << 60, dtype=torch.uint8)
    if strikes("nan_loss"):
        self._scene.surfaces.params[::2] = torch.nan  # what a step on such a loss leaves


def popen(command: list[str], **options: Any) -> Any:
    """The node may train in a process of its own, which must have the faults too."""
    return subprocess.Popen([sys.executable, __file__, str(FOLDER), *command[1:]], **options)


os.fsync, SurfaceTrainer.train = fsync, train
if sys.argv[1] == "-m":
    module, sys.argv[1:] = sys.argv[2], sys.argv[3:]
    runpy.run_module(module, run_name="__main__")
else:
    from thermal4d_ros.pipeline import trainer_process
    from thermal4d_ros.ros.reconstruct import main

    trainer_process.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": popen})
    main()
