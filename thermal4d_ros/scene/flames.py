"""The layer of fire and hot gas: short-lived Gaussians that fly straight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from thermal4d_ros.scene.gaussians import COLUMNS, Gaussians


@dataclass(frozen=True, eq=False)
class Transients(Gaussians):
    """Gaussians as they stand at their birth."""

    velocity_m_s: Tensor  # [N, 3]
    confidence: Tensor  # [N] in the velocity, 0 to 1
    content: Tensor  # [N] value of the gas itself, were it opaque
    located: Tensor  # [N] bool: its depth was measured and not guessed

    @classmethod
    def empty(cls, device: torch.device) -> "Transients":
        """Nothing burns."""
        params = torch.zeros(0, COLUMNS, device=device)
        numbers = params.new_zeros(0)
        return cls(params, params.new_zeros(0, 3), numbers, numbers, numbers > 0)
