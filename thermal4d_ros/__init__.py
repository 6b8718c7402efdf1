"""Online 4D Gaussian reconstruction from thermal cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thermal4d_ros.config import Config
    from thermal4d_ros.errors import InputError
    from thermal4d_ros.formats.source import open_source
    from thermal4d_ros.runtime.reconstructor import Reconstructor
    from thermal4d_ros.scene.scene import Scene
    from thermal4d_ros.scene.storage import load_scene
    from thermal4d_ros.sensing.frame import Camera, Frame

__all__ = [
    "Camera",
    "Config",
    "Frame",
    "InputError",
    "Reconstructor",
    "Scene",
    "load_scene",
    "open_source",
]

# Exports are lazy so that a consumer of thermal4d_ros.msg, and the hazard node, never load torch.
_HOMES = {
    "Camera": "sensing.frame",
    "Config": "config",
    "Frame": "sensing.frame",
    "InputError": "errors",
    "Reconstructor": "runtime.reconstructor",
    "Scene": "scene.scene",
    "load_scene": "scene.storage",
    "open_source": "formats.source",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
