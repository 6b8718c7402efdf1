"""Reading Gaussians at points in space."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from thermal4d_ros.scene.gaussians import Gaussians
from thermal4d_ros.scene.generation import Generation
from thermal4d_ros.scene.movers import Movers
from thermal4d_ros.scene.surfaces import EMISSIVITY, Surfaces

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


def probe_solids(solids: Surfaces, points_m: Tensor) -> Tensor:
    """[N, 5] at points [N, 3]: value, value at the assumed emissivity, and velocity; else NaN."""
    solids = solids[solids.located & (solids.opacities > 0.1)]
    if len(solids) == 0:
        return points_m.new_full((len(points_m), 5), torch.nan)
    assumed = solids.values / solids.optics[:, EMISSIVITY].exp()
    velocity_m_s = solids.velocity_m_s if isinstance(solids, Movers) else 0 * solids.means_m
    columns = torch.column_stack([solids.values, assumed, velocity_m_s])
    distances_m, rows = _neighbours(solids, points_m)
    size_m = solids.scales_m.amax(1)[rows]
    reach_m = torch.maximum(_SURFACE_REACH_PX * solids.pixel_m[rows], 1.5 * size_m)
    weights = torch.softmax(solids.opacities[rows].log() - 2 * distances_m / size_m, 1)
    found = (weights[..., None] * columns[rows]).sum(1)
    return torch.where((distances_m <= reach_m).any(1, keepdim=True), found, torch.nan)


def probe_flames(generation: Generation, points_m: Tensor, time_s: float) -> Tensor:
    """[N, 5] the gas's value twice, and the velocity of it and the air it carries; else NaN."""
    table = generation.transients
    if len(table) == 0 or not generation.alive(time_s):
        return points_m.new_full((len(points_m), 5), torch.nan)
    distances_m, rows = _neighbours(generation.flames_at(time_s), points_m)
    sigmas = distances_m / table.scales_m.mean(1)[rows]
    weights = torch.softmax(-sigmas, 1)
    nearest = sigmas.amin(1)
    values = (weights * table.content[rows]).sum(1)
    velocity_m_s = (weights[..., None] * table.velocity_m_s[rows]).sum(1)
    values = torch.where(nearest <= _GAS_REACH_SIGMAS, values, torch.nan)
    velocity_m_s = torch.where(nearest[:, None] <= _FLOW_REACH_SIGMAS, velocity_m_s, torch.nan)
    return torch.column_stack([values, values, velocity_m_s])
