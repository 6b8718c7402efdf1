"""Reading Gaussians at points in space."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from thermal4d_ros.core.scale import ValueScale
from thermal4d_ros.scene.dynamic_frame import DynamicFrame
from thermal4d_ros.scene.gaussians import Gaussians
from thermal4d_ros.scene.movers import Movers
from thermal4d_ros.scene.solids import EMISSIVITY, Solids
from thermal4d_ros.scene.surfaces import DECAY, RATE, SETTLES, Surfaces

_NEIGHBOURS = 12  # Gaussians that answer for a point: those that overlap it, in a layer or two
_POINTS_AT_ONCE = 16384  # each takes a copy of its neighbours' readings, so this bounds the memory
_SURFACE_REACH_PX = 5.0  # about the error of stereo depth, in pixels at that range
_GAS_REACH_SIGMAS = 3.0  # where a Gaussian has faded to 1%
_FLOW_REACH_SIGMAS = 8.0  # farther, since a flame carries the clear air round it along
_FLOW_REACH_M = 0.3  # at least, however fine the Gaussians: a narrow rig ranges them no better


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
    rate: NDArray[np.float32]
    """[N] K/s at which a surface warms. NaN elsewhere."""
    time_constant: NDArray[np.float32]
    """[N] seconds, of a surface's heat balance. NaN unless its readings fix it."""
    equilibrium_kelvin: NDArray[np.float32]
    """[N] the apparent temperature at which that settles. NaN likewise."""


def _neighbours(gaussians: Gaussians, points_m: Tensor) -> tuple[Tensor, Tensor]:
    """Distances and rows [N, K] of the nearest Gaussians."""
    ranks = list(range(1, min(_NEIGHBOURS, len(gaussians)) + 1))
    distances_m, rows = KDTree(gaussians.means_m.cpu().numpy()).query(points_m.cpu().numpy(), ranks)
    return points_m.new_tensor(distances_m), torch.tensor(rows, device=points_m.device)


def _nearby(solids: Solids, points_m: Tensor) -> tuple[Tensor, Tensor]:
    """Rows and weights [N, K] of the solids at points [N, 3]. The weights are NaN off them."""
    firm = (solids.depth_measured & (solids.opacities > 0.1)).nonzero()[:, 0]
    if len(firm) == 0:
        return firm.new_zeros(len(points_m), 0), points_m.new_zeros(len(points_m), 0)
    distances_m, rows = _neighbours(Gaussians(solids.params[firm]), points_m)
    rows = firm[rows]
    size_m = solids.scales_m.amax(1)[rows]
    reach_m = torch.maximum(_SURFACE_REACH_PX * solids.pixel_m[rows], 1.5 * size_m)
    weights = torch.softmax(solids.opacities[rows].log() - 2 * distances_m / size_m, 1)
    return rows, torch.where((distances_m <= reach_m).any(1, keepdim=True), weights, torch.nan)


def _mean(weights: Tensor, columns: Tensor) -> Tensor:
    """[N, C] from weights [N, K] and columns [N · K, C]; NaN if K is 0."""
    sums = (weights[..., None] * columns.view(*weights.shape, columns.shape[1])).sum(1)
    return sums / weights.sum(1, keepdim=True)


def _median(weights: Tensor, columns: Tensor) -> Tensor:
    """The same for the weighted median."""
    if weights.shape[1] == 0:
        return _mean(weights, columns)
    ranked, order = columns.view(*weights.shape, columns.shape[1]).sort(1)
    below = weights[..., None].expand_as(order).gather(1, order).cumsum(1)
    middle = (below < below[:, -1:] / 2).sum(1, keepdim=True)
    return torch.where(below[:, -1] > 0, ranked.gather(1, middle)[:, 0], torch.nan)


def _matter(values: Tensor, solids: Solids, velocity_m_s: Tensor) -> Tensor:
    return torch.column_stack([values, values / solids.optics[:, EMISSIVITY].exp(), velocity_m_s])


def probe_movers(movers: Movers, points_m: Tensor) -> Tensor:
    """[N, 5] at points [N, 3]: value, value at the assumed emissivity, and velocity; else NaN."""
    rows, weights = _nearby(movers, points_m)
    return _mean(weights, _matter(movers.values, movers, movers.velocity_m_s)[rows.flatten()])


def probe_surfaces(
    surfaces: Surfaces, scale: ValueScale, points_m: Tensor, times_s: Tensor
) -> Tensor:
    """[N, 8] the same at times [N], then the rate, the time constant and the equilibrium."""
    every_row, every_weight = _nearby(surfaces, points_m)
    found = []
    for rows, weights, own_s in zip(
        *(column.split(_POINTS_AT_ONCE) for column in (every_row, every_weight, times_s)),
        strict=True,
    ):
        near = surfaces[rows.flatten()]
        change_k, rate_k_s = near.course(own_s.repeat_interleave(rows.shape[1]))
        values = scale.warmed(near.values, change_k) if scale.radiometric else near.values
        rate_k_s = rate_k_s if scale.radiometric else torch.nan * rate_k_s
        matter = torch.column_stack([_matter(values, near, 0 * near.means_m), rate_k_s])
        decay_per_s, settles = near.trend[:, DECAY], near.trend[:, SETTLES].view_as(weights)
        equilibrium_k = scale.image(near.values) + near.trend[:, RATE] / decay_per_s
        # Broad Gaussians span edges and lag behind a change, and a misread one can have any time
        # constant. So where there is a past, the answer is a median that favours the fine ones.
        fine = weights / near.scales_m.amax(1).view_as(weights)
        balance = _median(fine * settles, torch.stack([1 / decay_per_s, equilibrium_k], 1))
        balance[(weights * settles).sum(1) < 0.5] = torch.nan
        has_past = near.reread.view_as(weights).any(1, keepdim=True)
        matter = torch.where(has_past, _median(fine, matter), _mean(weights, matter))
        found.append(torch.cat([matter, balance], 1))
    return torch.cat(found)


def probe_flames(dynamic_frame: DynamicFrame, points_m: Tensor, time_s: float) -> Tensor:
    """[N, 5] the gas's value twice, and the velocity of it and the air it carries; else NaN."""
    table = dynamic_frame.flames
    if len(table) == 0 or not dynamic_frame.alive(time_s):
        return points_m.new_full((len(points_m), 5), torch.nan)
    distances_m, rows = _neighbours(dynamic_frame.flames_at(time_s), points_m)
    sigmas = distances_m / table.scales_m.mean(1)[rows]
    weights = torch.softmax(-sigmas, 1)
    nearest = sigmas.amin(1)
    values = (weights * table.content[rows]).sum(1)
    velocity_m_s = (weights[..., None] * table.velocity_m_s[rows]).sum(1)
    values = torch.where(nearest <= _GAS_REACH_SIGMAS, values, torch.nan)
    carried = (nearest <= _FLOW_REACH_SIGMAS) | (distances_m[:, 0] <= _FLOW_REACH_M)
    velocity_m_s = torch.where(carried[:, None], velocity_m_s, torch.nan)
    return torch.column_stack([values, values, velocity_m_s])
