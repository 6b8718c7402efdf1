"""Safetensors files named after their content: writing one harms no other, and damage shows."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from thermal4d_ros.errors import InputError
from thermal4d_ros.scene.folder import write_whole


def write_tensors(folder: Path, tensors: Mapping[str, Tensor], notes: Any) -> Path:
    """Write tensors, with JSON notes in the header, unless they are there. Returns the file."""
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    content = safetensors.torch.save(copies, {"notes": json.dumps(notes)})
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / _name(content)
    if not (path.exists() and path.read_bytes() == content):
        write_whole(path, content)
    return path


def copy_tensors(path: Path, folder: Path) -> None:
    """Copy a file, unless it is there. Sizes are compared, so that a long history costs little."""
    copy = folder / path.name
    with _naming_damage(path):
        if copy.exists() and copy.stat().st_size == path.stat().st_size:
            return
        content = path.read_bytes()
    folder.mkdir(exist_ok=True)
    write_whole(copy, content)


def check_length(path: Path) -> None:
    """Refuse a file that is missing or cut short, by its header alone."""
    with _naming_damage(path), safetensors.safe_open(path, "pt"):
        pass


def read_tensors(path: Path, device: torch.device) -> tuple[dict[str, Tensor], Any]:
    """The tensors and notes of a file."""
    with _naming_damage(path):
        if _name(path.read_bytes()) != path.name:
            raise InputError(f"the scene file {path} is damaged: it is not as it was saved")
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).to(device, copy=True) for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads(file.metadata()["notes"])


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20] + ".safetensors"


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"the scene file {path} is missing or damaged: {error}") from error
