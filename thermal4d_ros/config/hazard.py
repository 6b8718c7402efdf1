"""Settings of the detector and the hazard grid."""

from pydantic import PositiveFloat

from thermal4d_ros.config.section import Section


class HazardConfig(Section):
    """What counts as dangerous, and the grid that says where."""

    lethal_w_m2: PositiveFloat = 2500.0
    """Incident radiant flux at which a cell is lethal."""
    caution_w_m2: PositiveFloat = 1000.0
    """Incident radiant flux at which a cell starts to cost."""
    hot_k: PositiveFloat = 333.0
    """Apparent temperature from which anything is a heat source and a hot region."""
