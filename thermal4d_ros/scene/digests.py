"""What is kept of flames and movers if nothing records them: the fires, and where things moved."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from thermal4d_ros.core.sources import Emitter
from thermal4d_ros.scene.cells import cell_means, cells_of
from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.gaussians import spheres
from thermal4d_ros.scene.generation import Generation

# Digests, and the marks and fires of each: they bound the memory of a run of any length.
_MOST_DIGESTS, _MOST_MARKS, _MOST_FIRES = 64, 512, 32
_LEAST_EDGE_M = 0.2  # of a mark's cube, which need only tell a flame or a body from its background
_SIGMA_PER_EDGE = 0.5  # so that the marks of neighbouring cubes leave no gap


def digest(generations: Sequence[Generation]) -> Generation:
    """One that stands for several, with each fire at its worst."""
    fires: list[Emitter] = []
    every = (fire for g in generations for fire in g.emitters + g.remembered)
    for fire in sorted(every, key=lambda fire: -fire.power_w):
        if len(fires) < _MOST_FIRES and not any(
            (np.abs(fire.position_m - f.position_m) <= f.extent_m / 2).all() for f in fires
        ):
            fires.append(fire)
    points_m = torch.cat([t.means_m for g in generations for t in (g.transients, g.movers)])
    marks_m = [g.transients.scales_m.amax() for g in generations if g.forgotten and g.transients]
    edge_m = max([_LEAST_EDGE_M, *(float(sigma_m) / _SIGMA_PER_EDGE for sigma_m in marks_m)])
    while (cells := cells_of(points_m, edge_m))[1] > _MOST_MARKS:
        edge_m *= 2
    centres_m = cell_means(points_m, torch.ones_like(points_m[:, 0]), *cells)
    zeros = torch.zeros_like(centres_m[:, 0])
    params = spheres(centres_m, _SIGMA_PER_EDGE * edge_m, zeros + 0.5, zeros)
    return replace(
        Generation.empty(points_m.device),
        birth_s=generations[0].birth_s,
        transients=Transients(params, 0 * centres_m, zeros, zeros, zeros > 0),
        remembered=tuple(fires),
        forgotten=True,
    )


def thinned(digests: list[Generation]) -> list[Generation]:
    """Few enough, by merging the two that span least for their age."""
    if len(digests) <= _MOST_DIGESTS:
        return digests
    births_s = np.array([g.birth_s for g in digests])
    first = int(np.argmin((births_s[2:] - births_s[:-2]) / (births_s[-1] - births_s[:-2] + 1)))
    return [*digests[:first], digest(digests[first : first + 2]), *digests[first + 2 :]]
