"""From the motion that cameras see to the motion of the gas.

Optical flow gives each ray's mean motion across the view. Two laws of any low-speed flame fill in
more, and neither knows which way is up: a sideways jet stays sideways.
"""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.training.filters import blur
from thermal4d_ros.training.flames.voxels import Grid, Hull, Projector

_CORE_EXPONENT = 0.4
_PROJECTIONS = 5
_PADDING = 3  # voxels of air round the flame, for it to draw on and push aside
_GRAVITY_M_S2 = 9.81
_RESOLVED_TURNOVER = 0.35


def gas_velocity(
    hull: Hull, projectors: list[Projector], extinction: Tensor, seen_m_s: Tensor
) -> Tensor:
    """[N, 3] from the fused flow [N, 3], in voxels with an extinction [N]."""
    # Heat and momentum mix alike, so along a ray the dense core is the fast part.
    core = hull.smooth(extinction[None], torch.ones_like(extinction), 1)[0] ** _CORE_EXPONENT
    along_rays = torch.stack(
        [
            p.back(p.forward(core * extinction)) / p.back(p.forward(extinction)).clamp(min=1e-9)
            for p in projectors
        ]
    )
    usual = along_rays.sum(0) / (along_rays > 0).sum(0).clamp(min=1)
    stream_m_s = extinction @ seen_m_s / extinction.sum()
    lead = (core / usual.clamp(min=1e-9) - 1).clamp(-1, 1)
    return _conserve_volume(hull, extinction, seen_m_s + lead[:, None] * stream_m_s)


@lru_cache(maxsize=64)
def _waves(x: int, y: int, z: int, device: torch.device) -> Tensor:
    """[3, X, Y, Z / 2 + 1] the direction of each wave of a volume's spectrum."""
    axes = torch.fft.fftfreq(x), torch.fft.fftfreq(y), torch.fft.rfftfreq(z)
    waves = torch.stack(torch.meshgrid(*axes, indexing="ij")).to(device)
    return waves / waves.square().sum(0).sqrt().clamp(min=1e-12)


def _conserve_volume(hull: Hull, weights: Tensor, velocity_m_s: Tensor) -> Tensor:
    """A nearby flow without divergence, which supplies some of the motion along the rays."""
    sums = functional.pad(
        hull.volume(torch.cat([velocity_m_s.T * weights, weights[None]])), (2 * _PADDING,) * 6
    )
    sums = functional.avg_pool3d(sums, 2, ceil_mode=True)
    # The air beside a flame is dragged along; farther out it rests.
    spread = sums + 0.3 * blur(sums, 2, dims=3)
    measured = spread[:3] / (spread[3] + 1e-3 * sums[3].max())
    hold = 0.5 * sums[3] / (sums[3] + 0.1 * sums[3].max())

    x, y, z = shape = hold.shape
    waves = _waves(x, y, z, hold.device)
    flow = measured
    for _ in range(_PROJECTIONS):
        spectrum = torch.fft.rfftn(flow.lerp(measured, hold), dim=(1, 2, 3))
        flow = torch.fft.irfftn(spectrum - waves * (waves * spectrum).sum(0), shape, dim=(1, 2, 3))
    grid = hull.grid
    coarse = Grid(grid.corner_m - 2 * _PADDING * grid.edge_m, 2 * grid.edge_m, (x, y, z))
    return velocity_m_s + coarse.read(flow - measured, hull.points_m).T


def rate_confidence(interval_s: float, width_m: float) -> float:
    """How well pictures so far apart can follow a flame, whose eddies turn over in √(width / g)."""
    turnover_s = (width_m / _GRAVITY_M_S2) ** 0.5
    return 1 / (1 + (interval_s / (_RESOLVED_TURNOVER * turnover_s)) ** 2)
