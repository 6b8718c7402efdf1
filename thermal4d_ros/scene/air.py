"""Thermal4D's atmospheric transmission module: from what leaves a solid to what a camera gets.

A value is radiance above ambient, and air and surroundings are at ambient. So the usual
τ[εB(T) + (1 - ε)B(ambient)] + (1 - τ)B(air) is just τ times the value that leaves the surface.
"""

import torch
from torch import Tensor, nn

from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.scene.gaussians import MEAN, TONE
from thermal4d_ros.scene.surfaces import SHEEN

_SPANS = 4.0, 4.0, 4.0, 60.0  # metres and seconds over which the air may change
_WIDTH = 16
_LEAST_TRANSMITTANCE = 0.2  # undoing more would turn noise into heat
_MOST_LOG_EXTINCTION = 1.0
_MOST_PATH_VALUE = 1.0  # about 10 K


class Air(nn.Module):
    """Transmittance and path radiance, learned within bounds round their physical values."""

    extinction_per_m: Tensor

    def __init__(self, extinction_per_m: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("extinction_per_m", torch.tensor(extinction_per_m))
        self.hidden, self.out = nn.Linear(2 * len(_SPANS), _WIDTH), nn.Linear(_WIDTH, 2)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, points_m: Tensor, viewpoint: Viewpoint, time_s: float
    ) -> tuple[Tensor, Tensor]:
        """Transmittance [N] from points [N, 3] to a camera, and the value [N] that the air adds."""
        phases = nn.functional.pad(points_m, (0, 1), value=time_s) / points_m.new_tensor(_SPANS)
        hidden = self.hidden(torch.cat([phases.sin(), phases.cos()], 1)).relu()
        thicker, warmer = self.out(hidden).tanh().T
        extinction_per_m = self.extinction_per_m * (_MOST_LOG_EXTINCTION * thicker).exp()
        transmittance = (-extinction_per_m * (points_m - viewpoint.centre_m).norm(dim=1)).exp()
        return transmittance, (1 - transmittance) * _MOST_PATH_VALUE * warmer

    def seen(self, params: Tensor, optics: Tensor, viewpoint: Viewpoint, time_s: float) -> Tensor:
        """[N, 12] solids with the tones that reach a camera, from their optics [N, 4]."""
        points_m, values = params[:, MEAN].detach(), params[:, TONE].sinh()
        towards = nn.functional.normalize(viewpoint.centre_m - points_m, dim=1)
        # Directional emissivity scales what a surface emits above its reflection of the room.
        values = values * (1 + (optics[:, SHEEN] * towards).sum(1))
        transmittance, path = self(points_m, viewpoint, time_s)
        return torch.column_stack([params[:, :TONE], (transmittance * values + path).asinh()])

    def left(self, tones: Tensor, points_m: Tensor, viewpoint: Viewpoint, time_s: float) -> Tensor:
        """The tones that left points [N, 3], from those [..., N] that reached a camera."""
        transmittance, path = self(points_m, viewpoint, time_s)
        return ((tones.sinh() - path) / transmittance.clamp(min=_LEAST_TRANSMITTANCE)).asinh()
