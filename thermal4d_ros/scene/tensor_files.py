"""Safetensors files named after their content, so that writing one never harms another."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from thermal4d_ros.errors import InputError

SUFFIX = ".safetensors"


def write_whole(path: Path, content: bytes) -> None:
    """Leave at `path` either what was there or all of the content."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_tensors(folder: Path, tensors: Mapping[str, Tensor], notes: Any) -> Path:
    """Write tensors, with JSON notes in the header, and return the file."""
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    content = safetensors.torch.save(copies, {"notes": json.dumps(notes)})
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (hashlib.sha256(content).hexdigest()[:20] + SUFFIX)
    write_whole(path, content)
    return path


def read_tensors(path: Path, device: torch.device) -> tuple[dict[str, Tensor], Any]:
    """The tensors and notes of a file."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).to(device, copy=True) for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads(file.metadata()["notes"])
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"the scene file {path} is missing or damaged: {error}") from error
