"""Settings of what is published and how often."""

from pydantic import PositiveFloat, PositiveInt

from thermal4d_ros.config.section import Section


class OutputsConfig(Section):
    """Rates and sizes of the published fields."""

    field_spacing_m: PositiveFloat = 0.05
    """Least spacing of the points of `temperature_field` and `flame_velocity`."""
    max_field_points: PositiveInt = 20_000
    """Most points in one cloud; past it the spacing widens."""


class ViewConfig(Section):
    """A rendered view: a TF frame plus intrinsics."""
