"""From the moving pixels of one set of frames to transient Gaussians and fires."""

from collections.abc import Sequence

import torch
from torch import Tensor

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.sources import Emitter
from thermal4d_ros.render.conventions import MIN_ALPHA
from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.gaussians import spheres
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.training.flames.blobs import Blob, find_blobs
from thermal4d_ros.training.flames.fires import measure_fire
from thermal4d_ros.training.flames.flow import FlowEstimator, measure_flow
from thermal4d_ros.training.flames.gas_flow import gas_velocity, rate_confidence
from thermal4d_ros.training.flames.tomography import extinction_per_m, optical_depth
from thermal4d_ros.training.flames.velocity import fuse_flows
from thermal4d_ros.training.flames.voxels import Grid, Projector, carve
from thermal4d_ros.training.motion import Motion

_VOXELS_PER_GAUSSIAN = 6  # of a box; most of them turn out empty
_SIGMA_PER_EDGE = 0.6
_LEAST_ALPHA = 0.01
_NEGLIGIBLE_SHARE = 0.002  # of a flame's emission, in its faintest voxels
_MEMORY_S = 0.25
_FLOW_SIDE_PX, _FINE_GAUSSIANS = 200, 16_000

_Volume = tuple[Grid, Tensor]  # [1, X, Y, Z] extinction of a flame in the last set of frames


def _strongest(emission: Tensor, most: int) -> Tensor:
    """Rows of the voxels that hold all but a negligible share of an emission [N]."""
    order = emission.argsort(descending=True, stable=True)
    shares = emission[order].cumsum(0) / emission.sum()
    return order[: min(most, int((shares < 1 - _NEGLIGIBLE_SHARE).sum()) + 1)]


class FlameSeeder:
    """Remembers the last set's flames, which tell much about this one's."""

    def __init__(self, scene: Scene, config: Config, flow: FlowEstimator) -> None:
        self._scene = scene
        self._config = config
        self._flow = flow
        self._volumes: list[_Volume] = []

    def find(self, motions: Sequence[Motion], time_s: float) -> list[Blob]:
        """The flames, strongest first."""
        scale, last, flames = self._scene.basis.scale, self._scene.newest, self._config.flames
        if not scale.radiometric and self._config.movers.solid_without_kelvin:
            return []
        recent = last.transients.located & (time_s - last.birth_s < 4 * _MEMORY_S)
        gas_value = scale.value(flames.threshold_k) if scale.radiometric else -torch.inf
        known_m = last.transients.means_m[recent][::16]
        return find_blobs(motions, known_m, self._scene.local_floor_z_m, gas_value)

    def seed(self, blobs: Sequence[Blob], time_s: float) -> tuple[Transients, list[Emitter]]:
        """The Gaussians born at a time, and the fires among them."""
        scene = self._scene
        elapsed_s = time_s - scene.newest.birth_s
        earlier, self._volumes = self._volumes if elapsed_s < _MEMORY_S else [], []
        tables, fires = [Transients.empty(scene.device)], []
        for index, blob in enumerate(blobs):
            # Each blob leaves a little for every weaker one.
            left = self._config.flames.max_gaussians - sum(map(len, tables))
            most = left - left // 16 * (len(blobs) - 1 - index)
            if flame := self._flame(blob, most, earlier, elapsed_s):
                tables.append(flame[0])
                if scene.radiometric:
                    fires.append(measure_fire(blob, *flame, scene, self._config))
        return Transients.join(tables), fires

    def _flame(
        self, blob: Blob, most: int, earlier: Sequence[_Volume], elapsed_s: float
    ) -> tuple[Transients, Tensor] | None:
        """Gas, and [N] how much each of its Gaussians emits."""
        hull = carve(blob, _VOXELS_PER_GAUSSIAN * most)
        if hull is None:
            return None
        scale, flames, edge_m = self._scene.basis.scale, self._config.flames, hull.grid.edge_m
        gas_value = scale.value(flames.gas_k) if scale.radiometric else blob.peak
        source_value = max(gas_value, 1.2 * blob.peak)
        views = [(Projector(motion, hull), mask) for motion, mask in blob.views]
        views = [(projector, mask) for projector, mask in views if projector.clear.any()]
        projectors = [projector for projector, _ in views]
        # Flow need be no finer than the voxels that it is read at.
        side_px = _FLOW_SIDE_PX * min(1, flames.max_gaussians / _FINE_GAUSSIANS) ** (1 / 3)
        flows = [
            (flow, projector.clear)
            for projector, mask in views
            if (
                flow := measure_flow(projector.motion, mask, projector.range_m, side_px, self._flow)
            )
        ]
        seen_m_s, confidence = fuse_flows(hull.points_m, flows)

        origins_m = hull.points_m - elapsed_s * seen_m_s
        expected = torch.zeros_like(confidence)
        for grid, volume in earlier:
            expected += grid.read(volume, origins_m)[0]
        depths = [optical_depth(projector, mask, source_value) for projector, mask in views]
        extinction = extinction_per_m(hull, projectors, depths, expected)
        if not extinction.sum() > 0:
            return None
        self._volumes.append((hull.grid, hull.volume(extinction[None])))
        seen_m_s = hull.smooth(seen_m_s.T, extinction, 1).T
        velocity_m_s = flames.gas_per_pattern_speed * gas_velocity(
            hull, projectors, extinction, seen_m_s
        )

        kept = _strongest(extinction, most)
        extinction, means_m = extinction[kept], hull.points_m[kept]
        weights = extinction / extinction.sum()
        width_m = max(
            edge_m, float(12 * (weights @ (means_m - weights @ means_m) ** 2).min()) ** 0.5
        )
        interval_s = max((flow.interval_s for flow, _ in flows), default=0.0)
        confidence = confidence[kept] * rate_confidence(interval_s, width_m)
        # Gas is flame where a layer as thick as the flame would read above the threshold.
        reads = source_value * extinction * width_m
        flame_value = scale.value(flames.threshold_k) if scale.radiometric else gas_value
        content = gas_value * (reads / flame_value).clamp(max=1)

        alpha = extinction * edge_m / (2 * torch.pi * _SIGMA_PER_EDGE**2)
        # The rasterizer drops alpha below 1/255, which takes just that much off a splat's sum.
        # Fainter gas becomes a cooler, less transparent splat of the same emission.
        drawn = alpha.clamp(_LEAST_ALPHA, 0.9)
        params = spheres(
            means_m, _SIGMA_PER_EDGE * edge_m, drawn + MIN_ALPHA, source_value * alpha / drawn
        )
        located = torch.full_like(kept, blob.located, dtype=torch.bool)
        return Transients(params, velocity_m_s[kept], confidence, content, located), extinction
