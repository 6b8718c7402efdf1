"""The heat balance of a surface, C·dT/dt = -εσ(T⁴ - T_air⁴) - h(T - T_air) + q.

Over a few tens of kelvin it is dT/dt = decay · (equilibrium - T), and those two are all that
images can tell. Every function takes arrays and tensors alike.
"""

from typing import Any

import numpy as np

from thermal4d_ros.physics.planck import STEFAN_BOLTZMANN_W_M2_K4, Values


def loss_w_m2_k(
    emissivity: Values, convection_w_m2_k: Values, surface_k: Values, air_k: Values
) -> Values:
    """The heat that radiation and convection carry off, for each kelvin above the air."""
    radiation = STEFAN_BOLTZMANN_W_M2_K4 * (surface_k**2 + air_k**2) * (surface_k + air_k)
    loss: Values = convection_w_m2_k + emissivity * radiation
    return loss


def effective_s(decay_per_s: Values, elapsed_s: Values) -> Values:
    """The change over a time, in units of the rate at its start. The decay must be positive."""
    x: Any = (-decay_per_s * elapsed_s).clip(max=30)
    seconds: Values = -(x.expm1() if hasattr(x, "expm1") else np.expm1(x)) / decay_per_s
    return seconds
