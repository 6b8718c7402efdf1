"""A scene as a folder: `manifest.json`, which names the safetensors files in `model/`.

The manifest is replaced last and in one step, so a save that fails leaves the old scene whole.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from thermal4d_ros.errors import InputError
from thermal4d_ros.render.device import choose_device
from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.scene.air import KINDS
from thermal4d_ros.scene.calibration import Calibration
from thermal4d_ros.scene.diffusion import Diffusion
from thermal4d_ros.scene.history import Chunk, History
from thermal4d_ros.scene.movers import Departed
from thermal4d_ros.scene.scale import ValueScale
from thermal4d_ros.scene.scene import Basis, Scene
from thermal4d_ros.scene.sightings import Sighting, Sightings
from thermal4d_ros.scene.surfaces import Surfaces
from thermal4d_ros.scene.tensor_files import SUFFIX, read_tensors, write_tensors, write_whole
from thermal4d_ros.sensing.frame import Camera

FORMAT = "thermal4d scene"
VERSION = 1
MANIFEST = "manifest.json"
MODEL = "model"


def _manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise InputError(f"{folder} does not exist")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a scene: it has no readable {MANIFEST}") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{folder} is not a scene: its {MANIFEST} is of something else")
    return manifest


def check_destination(folder: str | Path) -> None:
    """Refuse a folder that a save would harm."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        try:
            _manifest(folder)
        except InputError as error:
            raise InputError(f"{error}, so it is left alone; name a new folder") from error


def save_scene(scene: Scene, folder: Path) -> None:
    """Write a scene, leaving the folder's other files alone."""
    check_destination(folder)
    if scene.stamp_ns is None:
        raise InputError("the scene is empty: no frame has been trained on yet")
    model = folder / MODEL
    chunks = scene.history.chunks(model)
    for chunk in chunks:
        if not (model / chunk.path.name).exists():
            model.mkdir(parents=True, exist_ok=True)
            write_whole(model / chunk.path.name, chunk.path.read_bytes())
    sightings = scene.sightings.items
    views = {}
    for index, sighting in enumerate(sightings):
        views[f"{index}.pose"] = sighting.viewpoint.world_from_camera
        views[f"{index}.depth_m"] = sighting.depth_m
    view_notes = [(s.time_s, asdict(s.viewpoint.camera)) for s in sightings]
    files = {
        "surfaces": write_tensors(model, scene.surfaces.columns(), None).name,
        "sightings": write_tensors(model, views, view_notes).name,
        "calibration": write_tensors(model, scene.calibration.tensors(), None).name,
        "departed": write_tensors(model, scene.departed.columns(), None).name,
        "encoder": write_tensors(model, scene.encoder, None).name,
    }
    if air := scene.air:
        files["air"] = write_tensors(model, air.state_dict(), [type(air).__name__, *air.sizes]).name
    if scene.diffusion:
        files["diffusion"] = write_tensors(model, scene.diffusion.state_dict(), None).name
    history = [(chunk.start_s, chunk.path.name) for chunk in chunks]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "stamp_ns": scene.stamp_ns,
        "refined_steps": scene.refined_steps,
        "mover_ids": scene.mover_ids,
        "basis": asdict(scene.basis),
        "files": files,
        "history": history,
    }
    write_whole(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
    wanted = {*files.values(), *(name for _, name in history)}
    for path in model.glob(f"*{SUFFIX}*"):
        if path.name not in wanted:
            path.unlink()


def load_scene(folder: str | Path, device: str = "auto") -> Scene:
    """Open a saved scene. Past flames are read from the folder when they are asked for."""
    folder = Path(folder).absolute()
    manifest, chosen = _manifest(folder), choose_device(device)
    if manifest.get("version") != VERSION:
        raise InputError(
            f"{folder} has scene format {manifest.get('version')}, and this release reads "
            f"{VERSION}: upgrade thermal4d_ros"
        )
    try:
        return _load(manifest, folder / MODEL, chosen)
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged: {error}") from error


def _load(manifest: dict[str, Any], model: Path, device: torch.device) -> Scene:
    notes = manifest["basis"]
    typed = {"scale": ValueScale(**notes["scale"]), "origin_m": tuple(notes["origin_m"])}
    scene = Scene(Basis(**notes | typed), device)
    scene.stamp_ns, scene.mover_ids = manifest["stamp_ns"], manifest["mover_ids"]
    files = {part: read_tensors(model / name, device) for part, name in manifest["files"].items()}
    scene.surfaces = Surfaces(**files["surfaces"][0])
    scene.refined_steps = manifest["refined_steps"]
    scene.departed = Departed(**files["departed"][0])
    if "air" in files:
        weights, (kind, *sizes) = files["air"]
        scene.air = KINDS[kind](0.0, *sizes).to(device)
        scene.air.load_state_dict(weights)
    if "diffusion" in files:
        scene.diffusion = Diffusion().to(device)
        scene.diffusion.load_state_dict(files["diffusion"][0])
    scene.encoder = files["encoder"][0]
    views, view_notes = files["sightings"]
    scene.sightings = Sightings(
        [
            Sighting(time_s, Viewpoint(Camera(**camera), views[f"{i}.pose"]), views[f"{i}.depth_m"])
            for i, (time_s, camera) in enumerate(view_notes)
        ]
    )
    scene.calibration = Calibration(device, files["calibration"][0])
    chunks = [Chunk(start_s, model / name) for start_s, name in manifest["history"]]
    scene.history = History(device, chunks)
    return scene
