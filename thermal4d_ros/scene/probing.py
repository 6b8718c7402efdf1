"""Reading Gaussians at points in space."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from thermal4d_ros.scene.flames import Generation
from thermal4d_ros.scene.gaussians import Gaussians
from thermal4d_ros.scene.surfaces import Surfaces

_NEIGHBOURS = 12
_SURFACE_REACH_PX = 5.0  # about the error of stereo depth, in pixels at that range
_GAS_REACH_SIGMAS = 3.0
_FLOW_REACH_SIGMAS = 8.0


class Probes(NamedTuple):
    """Answers at N points. NaN means never observed."""

    kelvin: NDArray[np.float32]
    """[N] apparent temperature on a solid, gas temperature in flame, ambient in clear air."""
    kinetic_kelvin: NDArray[np.float32]
    """[N] the same, with solids corrected for emissivity."""
    velocity: NDArray[np.float32]
    """[N, 3] m/s."""
    heat_flux: NDArray[np.float32]
    """[N] W/m² above ambient on the worst-facing plane, with no margin."""


def _neighbours(gaussians: Gaussians, points_m: Tensor) -> tuple[Tensor, Tensor]:
    """Distances and rows [N, K] of the nearest Gaussians."""
    ranks = list(range(1, min(_NEIGHBOURS, len(gaussians)) + 1))
    distances_m, rows = KDTree(gaussians.means_m.cpu().numpy()).query(points_m.cpu().numpy(), ranks)
    return points_m.new_tensor(distances_m), torch.tensor(rows, device=points_m.device)


def probe_surfaces(surfaces: Surfaces, points_m: Tensor) -> Tensor:
    """[N] value of the surface at points [N, 3]; NaN where there is none."""
    surfaces = surfaces[surfaces.located & (surfaces.opacities > 0.1)]
    if len(surfaces) == 0:
        return points_m.new_full((len(points_m),), torch.nan)
    distances_m, rows = _neighbours(surfaces, points_m)
    size_m = surfaces.scales_m.amax(1)[rows]
    reach_m = torch.maximum(_SURFACE_REACH_PX * surfaces.pixel_m[rows], 1.5 * size_m)
    weights = torch.softmax(surfaces.opacities[rows].log() - 2 * distances_m / size_m, 1)
    values = (weights * surfaces.values[rows]).sum(1)
    return torch.where((distances_m <= reach_m).any(1), values, torch.nan)


def probe_transients(
    generation: Generation, points_m: Tensor, time_s: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Value [N], whether it is gas [N] and velocity [N, 3]; NaN where nothing moves."""
    table = generation.transients
    if len(table) == 0 or not generation.alive(time_s):
        nothing = torch.full_like(points_m, torch.nan)
        return nothing[:, 0], nothing[:, 0] > 0, nothing
    distances_m, rows = _neighbours(generation.at(time_s), points_m)
    sigmas = distances_m / table.scales_m.mean(1)[rows]
    weights = torch.softmax(-sigmas, 1)
    nearest = sigmas.amin(1)
    values = (weights * table.content[rows]).sum(1)
    velocity_m_s = (weights[..., None] * table.velocity_m_s[rows]).sum(1)
    gas = table.gas[rows[:, 0]]
    # The air round a flame goes with it, but the air round a person does not.
    carried = nearest <= torch.where(gas, _FLOW_REACH_SIGMAS, _GAS_REACH_SIGMAS)
    return (
        torch.where(nearest <= _GAS_REACH_SIGMAS, values, torch.nan),
        gas,
        torch.where(carried[:, None], velocity_m_s, torch.nan),
    )
