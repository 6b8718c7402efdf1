"""How far each camera saw."""

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.generation import Generation
from thermal4d_ros.scene.movers import Movers
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.scene.sightings import Sighting
from thermal4d_ros.training.filters import dilate, erode
from thermal4d_ros.training.motion import Motion

_WIDTH_PX = 64


def _next(picture: Tensor, chosen: Tensor, dim: int) -> Tensor:
    """[H, W] a picture at the first chosen pixel from each one on, or else at the last pixel."""
    places = torch.ones_like(chosen, dtype=torch.long).cumsum(dim) - 1
    places = torch.where(chosen, places, chosen.shape[dim] - 1)
    return picture.gather(dim, places.flip(dim).cummin(dim).values.flip(dim))


def note_sights(scene: Scene, motions: list[Motion], generation: Generation) -> None:
    """Keep how far a set's cameras saw."""
    sights = [_sightings_of(motion, generation) for motion in motions]
    scene.sights = [nearest for nearest, _ in sights]
    for _, farthest in sights:
        scene.sightings.add(farthest)


def _sightings_of(motion: Motion, generation: Generation) -> tuple[Sighting, Sighting]:
    """How far all of each cell's pixels saw, which may clear a fire, and how far any did.

    A camera sees as far as the surfaces, or else as far as what moves before them.
    """
    viewpoint, camera = motion.observation.viewpoint, motion.observation.viewpoint.camera
    width = min(_WIDTH_PX, camera.width)
    coarse = viewpoint.resized(width, max(1, round(width * camera.height / camera.width)))
    size = coarse.camera.height, width
    depth_m = torch.where(motion.observation.valid, motion.backdrop.measured_depth_m, torch.nan)
    nearest_m = -functional.adaptive_max_pool2d(-depth_m[None].nan_to_num(0.0), size).flatten()
    # Things stand on something: air before a guessed surface is seen up to what is measured below,
    # or on both sides of a narrow thing that stands in the way.
    below_m, reach = _next(depth_m, depth_m.isfinite(), 0).nan_to_num(0.0), camera.width // 16
    below_m = erode(dilate(below_m, reach, dims=1), reach, dims=1)
    depth_m = torch.where(depth_m.isfinite(), depth_m, below_m.minimum(motion.backdrop.depth_m))
    # Surfaces are not learned behind a flame, but it hides nothing: they go on from its sides.
    if len(generation.transients):
        clear = ~motion.unsettled
        sides_m = _next(depth_m, clear, 1).minimum(_next(depth_m.flip(1), clear.flip(1), 1).flip(1))
        depth_m = torch.where(motion.observation.clipped, depth_m, depth_m.fmax(sides_m))
    depth_m = torch.where(motion.observation.valid, depth_m, torch.nan)
    # Splats fatten the foreground by about a pixel.
    farthest_m = functional.adaptive_max_pool2d(
        dilate(depth_m.nan_to_num(0.0))[None], size
    ).flatten()

    def reach_m(table: Transients | Movers, which: str) -> Tensor:
        there, ranges_m = coarse.project(table.means_m)
        inside = coarse.contains(there) & table.located
        column, row = there[inside].round().long().T
        return torch.full_like(nearest_m, torch.nan).scatter_reduce(
            0, row * width + column, ranges_m[inside], which, include_self=False
        )

    through_gas_m = reach_m(generation.transients, "amax")
    to_solid_m = reach_m(generation.movers, "amin")
    nearest, farthest = (
        Sighting(
            generation.birth_s,
            coarse,
            torch.where(m > 0, m, torch.nan).fmax(through_gas_m).fmin(to_solid_m).view(size),
        )
        for m in (nearest_m, farthest_m)
    )
    return nearest, farthest
