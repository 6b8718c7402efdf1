"""Settings of the Gaussian model and its training."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from thermal4d_ros.config.section import Section


class TrainingConfig(Section):
    """The online optimiser."""

    steps_per_frame: NonNegativeInt = 16
    """Optimiser steps for each set of frames of a recording. 0 only seeds."""
    live_steps_per_frame: NonNegativeInt = 4
    """Optimiser steps for each set of frames that is trained live or with `--realtime`."""


class SurfacesConfig(Section):
    """The layer of things that stand still."""

    max_gaussians: int = Field(default=300_000, ge=0)
    """Past this many, the cold Gaussians farthest from the cameras are dropped."""
    max_keyframes: int = Field(default=160, ge=16)
    """Most pictures kept to train on. Past it, the most redundant one goes."""
    emissivity: float = Field(default=0.95, gt=0, le=1)
    """Assumed of every solid for `kinetic_kelvin`: one band cannot measure it."""
    depth_weight: NonNegativeFloat = 0.2
    """Weight in the loss of the depth from stereo and from the robot's depth sensor."""
    depth_model: str = ""
    """Folder or Hugging Face name of a Depth Anything V2 model, such as
    `depth-anything/Depth-Anything-V2-Small-hf`, to fill in where stereo fails. Empty: none."""


class FlamesConfig(Section):
    """The layer of fire, hot gas and other motion."""

    gas_k: PositiveFloat = 1000.0
    """Gas temperature assumed for flame, which is translucent and so reads far cooler."""
    threshold_k: PositiveFloat = 400.0
    """Apparent temperature from which moving content is flame and not, say, a person."""
    lifespan_s: PositiveFloat = 0.15
    """Standard deviation of a transient Gaussian's fade; at least twice the time between frames."""
    gas_per_pattern_speed: PositiveFloat = 1.25
    """Gas flows through a flame's visible shapes, this much faster than they move."""
    mask_weight: NonNegativeFloat = 0.001
    """Weight in the loss of flame drawn where the picture shows no motion."""
    max_gaussians: int = Field(default=16_000, ge=100)
    """Most Gaussians born from one set of frames."""
