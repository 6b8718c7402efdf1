"""Settings of the detector and the hazard grid."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from thermal4d_ros.config.section import Section


class HazardConfig(Section):
    """What counts as dangerous, and the grid that says where."""

    lethal_w_m2: PositiveFloat = 2500.0
    """Incident radiant flux at which a cell is lethal."""
    caution_w_m2: PositiveFloat = 1000.0
    """Incident radiant flux at which a cell starts to cost."""
    lethal_k: PositiveFloat = 373.0
    """Temperature from which touching gas or a surface is lethal, whatever it radiates."""
    hot_k: PositiveFloat = 333.0
    """Apparent temperature from which anything is a heat source and a hot region."""
    robot_height_m: PositiveFloat = 1.0
    """A cell holds the worst between the floor and this height above it."""
    margin_m: NonNegativeFloat = 0.1
    """Every source counts as this much nearer to every cell. Nav2 adds the robot's radius."""
    slope_m: PositiveFloat = 1.0
    """Least width of the graded band round lethal cells. Keep it over Nav2's inflation radius."""
    escape_radius_m: NonNegativeFloat = 0.5
    """Half the width of the way out that opens for a robot this near to a lethal cell. 0: none
    opens."""
    horizon_s: NonNegativeFloat = 2.0
    """How far ahead the margin anticipates a leaning or spreading fire."""
    hold_s: PositiveFloat = 2.0
    """How long a peak is held, and how long a fire's place must be seen cold to clear it."""
    max_range_m: PositiveFloat = 15.0
    """Farthest that a source of unknown depth is assumed to be, and that space counts as seen."""
    resolution_m: float = Field(default=0.1, ge=0.02, le=1.0)
    """Cell size of the grids, unless they copy `map_topic`."""
    map_topic: str = "/map"
    """Nav2's OccupancyGrid. The grids copy its geometry, as Nav2 needs, and its obstacles help to
    range fires and to find their shade. Empty: none."""
    min_size_m: NonNegativeFloat = 20.0
    """Without `map_topic`, the grids are padded to at least this width and height."""
    max_size_m: float = Field(default=100.0, ge=10)
    """Without `map_topic`, the grids grow to about this size, then follow the robot. Fires outside
    them are kept."""
    rate_hz: PositiveFloat = 2.0
    """Rate of the grids. A new lethal cell is published at once."""
    stale_s: PositiveFloat = 1.0
    """Age of the newest image at which the heartbeat stops. A camera that is frozen, or that
    fails while another works, gets 0.5 s more."""
    nav2: bool = False
    """Nav2 must obey the map: there is no heartbeat while nothing subscribes to `hazard_map`, and
    a mask that has not changed is seldom sent again. The launch argument `nav2:=true` sets it."""
    robot: str = Field(default="", pattern=r"^[\w-]{0,64}$")
    """With several robots, this one's name: letters, digits, `_` and `-`. `reconstruct` signs its
    heat sources with it, and `hazard` gives the heartbeat and the way out for that robot alone."""

    @model_validator(mode="after")
    def _caution_comes_first(self) -> "HazardConfig":
        if self.caution_w_m2 >= self.lethal_w_m2:
            raise ValueError("hazard.caution_w_m2 must be below hazard.lethal_w_m2")
        return self
