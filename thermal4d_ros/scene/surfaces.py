"""The layer of things that stand still."""

from dataclasses import dataclass

import torch
from torch import Tensor

from thermal4d_ros.scene.gaussians import COLUMNS, Drawable, Gaussians


@dataclass(frozen=True, eq=False)
class Surfaces(Gaussians):
    """Flat, nearly opaque Gaussians, whose third axis points into the solid."""

    pixel_m: Tensor  # [N] size of a pixel where it was seeded: how finely the place was seen
    located: Tensor  # [N] bool: its depth was measured and not guessed

    @classmethod
    def empty(cls, device: torch.device) -> "Surfaces":
        """No surfaces."""
        params = torch.zeros(0, COLUMNS, device=device)
        return cls(params, params.new_zeros(0), params.new_zeros(0, dtype=torch.bool))

    def at(self, time_s: float) -> Drawable:
        """The same at any time."""
        solid = torch.ones_like(self.located)
        return Drawable(self.params, solid, self.located, ~solid)
