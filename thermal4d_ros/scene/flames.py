"""The layer of fire and hot gas: short-lived Gaussians that fly straight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from thermal4d_ros.core.gas import Gas
from thermal4d_ros.scene.gaussians import COLUMNS, Gaussians, spheres


@dataclass(frozen=True, eq=False)
class Flames(Gaussians):
    """Gaussians as they stand at their birth."""

    velocity_m_s: Tensor  # [N, 3]
    confidence: Tensor  # [N] in the velocity, 0 to 1
    content: Tensor  # [N] value of the gas itself, were it opaque
    depth_measured: Tensor  # [N] bool: its depth was measured and not guessed

    @classmethod
    def of(cls, gas: Gas, device: torch.device) -> "Flames":
        """In one copy to the device."""
        means_m, sigmas_m, opacities, values, *rest = map(torch.from_numpy, gas)
        params = spheres(means_m, sigmas_m[:, None], opacities, values)
        if device.type == "cpu":
            return cls(params, *rest)
        table = torch.column_stack([params, *rest]).to(device)
        params, velocity_m_s, numbers = table.split([COLUMNS, 3, 3], 1)
        return cls(params, velocity_m_s, numbers[:, 0], numbers[:, 1], numbers[:, 2] > 0)

    @classmethod
    def empty(cls, device: torch.device) -> "Flames":
        """Nothing burns."""
        params = torch.zeros(0, COLUMNS, device=device)
        numbers = params.new_zeros(0)
        return cls(params, params.new_zeros(0, 3), numbers, numbers, numbers > 0)

    def gas(self) -> Gas:
        """On the host, and round."""
        shape = self.means_m, self.scales_m.mean(1), self.opacities, self.values
        rest = self.velocity_m_s, self.confidence, self.content, self.depth_measured
        return Gas(*(column.cpu().numpy() for column in (*shape, *rest)))
