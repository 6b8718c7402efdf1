"""The layer of fire, hot gas and any other motion: short-lived Gaussians that fly straight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from thermal4d_ros.hazard.sources import Emitter
from thermal4d_ros.scene.gaussians import COLUMNS, LOGIT, MEAN, Drawable, Gaussians

_FADED_LIFESPANS = 3.0


@dataclass(frozen=True, eq=False)
class Transients(Gaussians):
    """Gaussians as they stand at their birth."""

    velocity_m_s: Tensor  # [N, 3]
    confidence: Tensor  # [N] in the velocity, 0 to 1
    content: Tensor  # [N] value of the gas or solid itself, were it opaque
    gas: Tensor  # [N] bool; the others are moving solids
    located: Tensor  # [N] bool: its depth was measured and not guessed

    @classmethod
    def empty(cls, device: torch.device) -> "Transients":
        """Nothing moves."""
        params = torch.zeros(0, COLUMNS, device=device)
        numbers, flags = params.new_zeros(0), params.new_zeros(0, dtype=torch.bool)
        return cls(params, params.new_zeros(0, 3), numbers, numbers, flags, flags)


@dataclass(frozen=True, eq=False)
class Generation:
    """All that moves, as seen in one set of frames. It stands until the next one is born."""

    birth_s: float
    lifespan_s: float
    """Standard deviation of the fade in time."""
    transients: Transients
    emitters: tuple[Emitter, ...] = ()
    """The fires in this set of frames."""
    remembered: tuple[Emitter, ...] = ()
    """Fires that are out of view, as they were last seen."""

    def alive(self, time_s: float) -> bool:
        """Whether anything is left to see at a time."""
        return abs(time_s - self.birth_s) < _FADED_LIFESPANS * self.lifespan_s

    def moved(self, params: Tensor, time_s: float) -> Tensor:
        """Parameters [N, 12] at birth, carried and faded to a time."""
        age_s = time_s - self.birth_s
        if age_s == 0:
            return params
        moved = params.clone()
        moved[:, MEAN] += age_s * self.transients.velocity_m_s
        fade = params.new_tensor(-0.5 * (age_s / self.lifespan_s) ** 2).exp()
        moved[:, LOGIT] = (params[:, LOGIT].sigmoid() * fade).logit(eps=1e-7)
        return moved

    def at(self, time_s: float) -> Drawable:
        """The Gaussians at a time."""
        table = self.transients
        params = self.moved(table.params, time_s)
        return Drawable(params, ~table.gas, table.located, torch.ones_like(table.gas))
