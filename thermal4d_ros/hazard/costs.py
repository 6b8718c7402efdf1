"""From flux to the values of a Nav2 keepout mask."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config.hazard import HazardConfig
from thermal4d_ros.hazard.sources import Vector

LETHAL, HARMLESS = 100, -1
"""Never 0, which would make Nav2 take unexplored space for free."""

_GRADED = 89  # the most outside a lethal zone; the way out runs from 99 down to just above it
_HEADINGS = np.linspace(0, 2 * np.pi, 48, endpoint=False)


def grade(
    flux_w_m2: NDArray[np.float32],  # [H, W]
    lethal: NDArray[np.bool_],  # [H, W]
    resolution_m: float,
    hazard: HazardConfig,
) -> NDArray[np.int8]:
    """[H, W] costs that fall with the flux, and with the distance from any lethal cell."""
    cells = np.full(lethal.shape, HARMLESS, np.int8)
    left, top, width, height = cv2.boundingRect(
        (lethal | (flux_w_m2 > hazard.caution_w_m2)).view(np.uint8)
    )
    if not width:
        return cells
    slope = hazard.slope_m / resolution_m + 1
    pad = int(slope)
    index = np.s_[max(0, top - pad) : top + height + pad, max(0, left - pad) : left + width + pad]
    lethal = lethal[index]
    # Linear in the distance from a point source, so that the slope is even.
    distance = np.sqrt(hazard.caution_w_m2 / np.maximum(flux_w_m2[index], 1e-3))
    share = (1 - distance) / (1 - math.sqrt(hazard.caution_w_m2 / hazard.lethal_w_m2))
    if lethal.any():
        away = cv2.distanceTransform((~lethal).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        share = np.maximum(share, 1 - away / slope)
    graded = np.where(share > 0, np.ceil(np.minimum(share, 1) * _GRADED), HARMLESS)
    graded[lethal] = LETHAL
    cells[index] = graded
    return cells


def open_way_out(
    cells: NDArray[np.int8],  # [H, W], written
    flux_w_m2: NDArray[np.float32],  # [H, W]
    touched: NDArray[np.bool_],  # [H, W]
    robot: Vector,  # [2] column and row
    radius: float,  # in cells
) -> None:
    """Lower the lethal cells between a robot and the nearest safety to 99 down to 90.

    Nav2 will not plan from, or drive through, a lethal cell, so it would leave a robot standing
    where a growing fire has caught it. The way is the straight one of least dose. It is a dead
    end, so it offers no short cut, and the flame itself stays lethal.
    """
    height, width = cells.shape
    steps = np.arange(int(np.hypot(height, width)))
    headings = np.stack([np.cos(_HEADINGS), np.sin(_HEADINGS)], 1)
    column, row = np.rint(robot[:, None, None] + headings.T[..., None] * steps).astype(int)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    row, column = row * inside, column * inside
    in_danger = np.logical_and.accumulate(inside & (cells[row, column] == LETHAL), axis=1)
    dose = ((flux_w_m2[row, column] + 1e6 * touched[row, column]) * in_danger).sum(1)
    best = int(dose.argmin())
    length = int(in_danger[best].sum())

    y, x = np.indices(cells.shape) - robot[::-1, None, None]
    along = x * headings[best, 0] + y * headings[best, 1]
    aside = np.hypot(along - along.clip(0, length), y * headings[best, 0] - x * headings[best, 1])
    way = (aside <= radius) & (cells == LETHAL) & ~touched
    done = (along[way] + radius) / (length + 2 * radius)
    cells[way] = np.rint(LETHAL - 1 - done * (LETHAL - 2 - _GRADED))
