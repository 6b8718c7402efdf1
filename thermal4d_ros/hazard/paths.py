"""What a robot would meet along a path."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.errors import InputError
from thermal4d_ros.hazard.grid import HazardMap

MAX_POSES = 100_000
MAX_LENGTH_M = 2000.0
_STEP_M = 0.05  # half a default cell, so that no lethal cell is stepped over
_STEPS_AT_ONCE = 256  # of a path, so that each window of the map stays small


@dataclass(frozen=True)
class PathCheck:
    """The figures of srv/CheckPath.srv."""

    dose_j_m2: float
    peak_w_m2: float
    peak_xy_m: tuple[float, float]
    first_lethal: int
    """The first pose that is lethal, or that is reached over lethal ground. -1 if none is."""
    unseen_share: float


def check_path(hazard_map: HazardMap, poses_m: NDArray[np.float64], speed_m_s: float) -> PathCheck:
    """Follow [N, 2] places in straight lines, at one speed."""
    if not 0 < speed_m_s < math.inf:
        raise InputError(f"the speed must be above 0 m/s, and is {speed_m_s:g}")
    if not len(poses_m) or not (abs(poses_m) < 1e9).all():
        raise InputError("the path needs at least one pose, and every position must be finite")
    poses_along_m = np.r_[0, np.linalg.norm(np.diff(poses_m, axis=0), axis=1).cumsum()]
    if (length_m := poses_along_m[-1]) > MAX_LENGTH_M:
        raise InputError(f"the path is {length_m:.0f} m long; the limit is {MAX_LENGTH_M:.0f} m")
    along_m = np.union1d(np.arange(0, length_m, _STEP_M), poses_along_m)
    points_m = np.column_stack([np.interp(along_m, poses_along_m, axis) for axis in poses_m.T])
    stretches = np.array_split(points_m, math.ceil(len(points_m) / _STEPS_AT_ONCE))
    flux_w_m2, lethal, seen = map(
        np.concatenate, zip(*map(hazard_map.probe, stretches), strict=True)
    )
    # Each point stands for the path halfway to its neighbours.
    shares_m = np.diff(np.r_[0, (along_m[1:] + along_m[:-1]) / 2, length_m])
    x_m, y_m = points_m[flux_w_m2.argmax()].tolist()
    return PathCheck(
        dose_j_m2=float(flux_w_m2 @ shares_m / speed_m_s),
        peak_w_m2=float(flux_w_m2.max()),
        peak_xy_m=(x_m, y_m),
        first_lethal=int(poses_along_m.searchsorted(along_m[lethal][0])) if lethal.any() else -1,
        unseen_share=float(np.average(~seen, weights=shares_m + 1e-12)),
    )
