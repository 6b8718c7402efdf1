"""From comparisons of pairs to a finding for each camera."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from thermal4d_ros.sensing.rig.belief import Array, Belief, Evidence, Pair
from thermal4d_ros.sensing.rig.findings import Finding
from thermal4d_ros.sensing.rig.geometry import MOUNT_DRIFT, MOUNT_SIGMAS
from thermal4d_ros.sensing.rig.levels import LEVEL_DRIFT, LEVEL_SIGMAS
from thermal4d_ros.sensing.transforms import Pose

_RANGE_M = 5.0  # at which a robot must place a fire to go round it
_CHANCE = 0.01  # that a camera which is exact gets a correction
_LEAST_ERROR_RAD = math.radians(0.04)  # the bias of matching, a tenth of a small camera's pixel
_LEAST_LEVEL_ERRORS = np.array([0.05, 0.003])  # kelvin, and share: from the angle of view


class RigEstimate:
    """Holds what is believed of a rig for as long as TF gives the same mounts."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self.mounts: dict[int, Pose] = {}
        """Of the cameras that have been seen, in one frame of the rig."""
        self.geometry = Belief(np.tile(MOUNT_SIGMAS, (len(names), 1)), MOUNT_DRIFT)
        self._levels = Belief(np.tile(LEVEL_SIGMAS, (len(names), 1)), LEVEL_DRIFT)
        self._references: dict[int, int] = {}
        self._turns_rad, self._readings = np.zeros((len(names), 3)), np.zeros((len(names), 2))

    def add(self, pair: Pair, geometry: Evidence, levels: Evidence | None, is_new: bool) -> None:
        """Take a comparison, and move the corrections where that makes it clear."""
        self.geometry.add(pair, geometry, is_new)
        if levels is not None and pair not in self.geometry.disputed:
            # Offsets drift with time, whether or not the view changes.
            self._levels.add(pair, levels, is_new_view=True)
        first, other = sorted(self._references.setdefault(camera, camera) for camera in pair)
        for camera, reference in self._references.items():
            self._references[camera] = reference = first if reference == other else reference
            turn, readings = self._rotation(reference, camera), self._level(reference, camera)
            self._turns_rad[camera] = _followed(self._turns_rad[camera], *turn)
            self._readings[camera] = _followed(self._readings[camera], *readings)

    def doubt_rad(self, pair: Pair, unchecked_rad: float) -> float:
        """By which the corrected frames of two cameras may still be turned against each other."""
        first, second = pair
        mean, covariance = self._rotation(first, second)
        left = mean - self._turns_rad[second] + self._between(*pair) @ self._turns_rad[first]
        most_rad = unchecked_rad + max(math.hypot(*left) - _two_sigma(covariance), 0.0)
        if pair in self.geometry.disputed:
            return most_rad
        doubt_rad = _two_sigma(covariance + np.outer(left, left))
        return min(math.hypot(doubt_rad, self._baseline_doubt_rad(pair)), most_rad)

    def finding(self, camera: int, overlaps: bool, error_rad: float) -> Finding:
        """What is known of a camera, with the doubt that its frames are to carry."""
        if (reference := self._references.get(camera)) is None:
            return Finding(overlaps=overlaps, mount_error_rad=error_rad)
        mean, covariance = self._rotation(reference, camera)
        return Finding(
            self._names[reference],
            overlaps,
            tuple(mean.tolist()),
            _two_sigma(covariance),
            tuple(self._turns_rad[camera].tolist()),
            error_rad,
            *self._readings[camera].tolist(),
        )

    def _baseline_doubt_rad(self, pair: Pair) -> float:
        """Two cameras that are turned alike still disagree about what is near: by as much as that
        turn would have moved one of them round the other."""
        first, second = (self.mounts[camera] for camera in pair)
        lever = np.cross(np.eye(3), (second[:3, 3] - first[:3, 3]) @ first[:3, :3]) / _RANGE_M
        columns = self.geometry.columns(pair[0])[:3]
        left = self.geometry.mean[columns] - self._turns_rad[pair[0]]
        # Two standard deviations, and once what is known of the first camera but not corrected.
        moments = self.geometry.covariance[np.ix_(columns, columns)] + np.outer(left, left) / 4
        return _two_sigma(lever @ moments @ lever.T)

    def _between(self, first: int, second: int) -> Array:
        """[3, 3] second_from_first."""
        return self.mounts[second][:3, :3].T @ self.mounts[first][:3, :3]

    def _rotation(self, first: int, second: int) -> tuple[Array, Array]:
        """The mean and covariance of the second camera's rotation against the first's."""
        mean, covariance = self.geometry.difference(first, second, self._between(first, second))
        return mean, covariance + _LEAST_ERROR_RAD**2 * np.eye(3)

    def _level(self, first: int, second: int) -> tuple[Array, Array]:
        mean, covariance = self._levels.difference(first, second, np.eye(2))
        return mean, covariance + np.diag(_LEAST_LEVEL_ERRORS**2)


def _followed(applied: Array, mean: Array, covariance: Array) -> Array:
    """No correction while none is likely enough, and then one that does not follow noise."""

    def distance(point: Array) -> float:
        return float((mean - point) @ np.linalg.solve(covariance, mean - point))

    if distance(0 * mean) < (1.0 if applied.any() else chdtri(len(mean), _CHANCE)):
        return np.zeros_like(mean)
    return mean if distance(applied) > 0.25 else applied


def _two_sigma(covariance: Array) -> float:
    return 2 * math.sqrt(np.linalg.eigvalsh(covariance)[-1])
