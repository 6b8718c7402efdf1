"""Settings of the Gaussian model and its training."""

from pydantic import NonNegativeInt, PositiveFloat

from thermal4d_ros.config.section import Section


class TrainingConfig(Section):
    """The online optimiser."""

    steps_per_frame: NonNegativeInt = 24
    """Optimiser steps for each set of frames of a recording. 0 only seeds."""
    live_steps_per_frame: NonNegativeInt = 4
    """Optimiser steps for each set of frames that is trained live or with `--realtime`."""


class SurfacesConfig(Section):
    """The layer of things that stand still."""


class FlamesConfig(Section):
    """The layer of fire, hot gas and other motion."""

    gas_k: PositiveFloat = 1000.0
    """Gas temperature assumed for flame, which is translucent and so reads far cooler."""
    threshold_k: PositiveFloat = 400.0
    """Apparent temperature from which moving content is flame and not, say, a person."""
