"""One colour scale for a whole scene, and its legend in HTML."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config.outputs import OutputsConfig
from thermal4d_ros.messages.colors import PALETTE, position_on_scale
from thermal4d_ros.scene.scene import Scene

_TICKS = 5


@dataclass(frozen=True)
class ColorScale:
    """That of the topics for kelvin, and a linear one for counts."""

    low: float
    high: float
    radiometric: bool

    @classmethod
    def of(cls, scene: Scene, outputs: OutputsConfig) -> "ColorScale":
        """The configured kelvin, or the range of the surfaces' counts."""
        if scene.radiometric:
            return cls(outputs.color_min_k, outputs.color_max_k, True)
        counts = np.append(
            scene.basis.scale.image(scene.surfaces.values).cpu(), scene.basis.scale.zero
        )
        low, high = np.percentile(counts, [0.5, 99.5]).tolist()
        return cls(low, max(high, low + 1), False)

    @property
    def unit(self) -> str:
        """Of its ends."""
        return "K" if self.radiometric else "counts"

    def rgb(self, readings: NDArray) -> NDArray[np.uint8]:
        """[..., 3] of finite kelvin or counts."""
        return PALETTE[np.rint(255 * self._position(readings)).astype(np.uint8)]

    def html(self) -> str:
        """A bar with readings under it."""
        readings = np.linspace(self.low, self.high, 4096)
        ticks = np.interp(np.linspace(0, 1, _TICKS), self._position(readings), readings)
        stops = ",".join(f"rgb({r},{g},{b})" for r, g, b in PALETTE[::15].tolist())
        # Each label is centred on its place, so the bar is inset by half a label.
        labels = "".join(f'<span style="flex:1">{tick:.0f} {self.unit}</span>' for tick in ticks)
        return (
            f'<div style="height:.9em;margin:0 {50 / _TICKS:g}%;'
            f'background:linear-gradient(to right,{stops})"></div>'
            f'<div style="display:flex;text-align:center;font-size:.8em">{labels}</div>'
        )

    def _position(self, readings: NDArray) -> NDArray:
        if not self.radiometric:
            return np.clip((readings - self.low) / (self.high - self.low), 0, 1)
        ends = OutputsConfig(color_min_k=self.low, color_max_k=self.high)
        return position_on_scale(readings, ends)
