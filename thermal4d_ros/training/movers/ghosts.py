"""Surfaces that turn out to be a body: one that stood still at first, or entered the picture."""

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.gaussians import MEAN, TONE
from thermal4d_ros.scene.movers import Movers
from thermal4d_ros.scene.scale import tones_of
from thermal4d_ros.scene.solids import Solids
from thermal4d_ros.training.filters import blur, dilate, erode
from thermal4d_ros.training.movers.targets import HIDDEN_DEPTH, Crop, Target
from thermal4d_ros.training.surfaces.keyframes import Keyframe

_ALIKE_TONE = 0.3
_TOUCHING_PX = 5.0
_ROUNDS = 4
_SAMPLES = 1000
_KEYFRAMES = 32


def part_of_a_body(surfaces: Solids, movers: Movers, targets: list[Target]) -> Tensor:
    """[N] those that touch a mover as warm as they are, where the cameras see change."""
    found = torch.zeros_like(surfaces.located)
    # One as warm as the room would take the floor along.
    movers = movers[movers.located & (movers.params[:, TONE].abs() > 2 * _ALIKE_TONE)]
    if len(movers) == 0:
        return found
    reach_m = _TOUCHING_PX * movers.pixel_m.median()
    low_m, high_m = (
        movers.means_m.amin(0) - _ROUNDS * reach_m,
        movers.means_m.amax(0) + _ROUNDS * reach_m,
    )
    rows = ((surfaces.means_m > low_m) & (surfaces.means_m < high_m)).all(1).nonzero()[:, 0]
    near, votes, voters = surfaces[rows], *movers.params.new_zeros(2, len(rows))
    for target in targets:
        shown = target.shows(near)
        votes += shown * sample(target.zone, target.viewpoint.project(near.means_m)[0], "nearest")
        voters += shown
    rows = rows[(votes > 0) & (votes >= 0.7 * voters)]

    def looks(params: Tensor) -> Tensor:
        return torch.column_stack([params[:, MEAN] / reach_m, params[:, TONE] / _ALIKE_TONE])

    touched = movers.params
    for _ in range(_ROUNDS):
        if len(touched):
            apart = torch.cdist(
                looks(surfaces.params[rows]), looks(touched[:: len(touched) // _SAMPLES + 1])
            )
            found[rows] = apart.amin(1) < 1
            touched, rows = surfaces.params[rows[found[rows]]], rows[~found[rows]]
            touched = touched[touched[:, TONE].abs() > 2 * _ALIKE_TONE]
    return found


def contradicted(
    surfaces: Solids, movers: Movers, targets: list[Target], time_s: float
) -> tuple[Tensor, Tensor]:
    """[N] those that a body has left behind, and [N] those that would hide one in plain sight."""
    denied, confirmed, changed = surfaces.params.new_zeros(3, len(surfaces))
    tone, hiding = surfaces.params[:, TONE], torch.zeros_like(surfaces.located)
    for target in targets:
        tones, backdrop = target.observation.tones, target.motion.backdrop
        body, body_m = torch.zeros_like(target.zone), torch.zeros_like(tones)
        for crop in Crop.all_of([target], movers, time_s):
            raster = crop.draw(movers.params, movers.located[crop.rows].float())[1]
            # Beside the movers, a pixel as warm as they are may be a limb that has no seeds yet.
            own, alpha = blur(torch.stack([raster.colors[0], raster.alpha]), 4)
            alike = (tones_of(own / alpha) - tones[crop.window]).abs() < _ALIKE_TONE
            body = dilate(crop.whole((raster.alpha > 0.3) | alike))
            body_m = crop.whole(
                torch.where(raster.colors[1] > 0.8, raster.depth_m / raster.alpha, 0)
            )
        reach_m = HIDDEN_DEPTH * backdrop.depth_m.nan_to_num(1e9) * ~body
        pixels, depth_m = target.viewpoint.project(surfaces.means_m)
        planes = [
            reach_m * target.usable,
            body_m * target.usable,
            target.zone,
            erode(tones),
            dilate(tones),
        ]
        reach_m, body_m, zone, low, high = sample(torch.stack(planes), pixels, "nearest")
        inside, absent = target.viewpoint.contains(pixels), tone > high + _ALIKE_TONE
        shown = inside & (depth_m < reach_m)
        denied += shown & absent
        confirmed += shown & ~absent
        changed += shown * absent * zone
        hiding |= inside & (depth_m < body_m) & (tone < low - _ALIKE_TONE)
    # One camera may see something as warm behind it.
    left = (changed > 0) & ((denied > 1) | (confirmed == 0))
    return left | (denied > confirmed + 2), hiding


def unlearn(keyframes: list[Keyframe], ghosts: Solids) -> None:
    """Mask ghosts in the latest keyframes that show them, which would else paint them again."""
    for keyframe in keyframes[-_KEYFRAMES:]:
        pixels, _ = keyframe.viewpoint.project(ghosts.means_m)
        seen = sample(keyframe.observation.tones, pixels, "nearest")
        shown = (seen - ghosts.params[:, TONE]).abs() < _ALIKE_TONE
        column, row = pixels[keyframe.viewpoint.contains(pixels) & shown].round().long().T
        marks = torch.zeros_like(keyframe.still).index_put_((row, column), shown.new_ones(()))
        keyframe.still = keyframe.still & ~dilate(marks, 2)
