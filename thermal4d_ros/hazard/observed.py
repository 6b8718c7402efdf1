"""Which ground the cameras have looked at."""

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.lattice import OUTWARD, Lattice, covering
from thermal4d_ros.hazard.sights import look_up
from thermal4d_ros.hazard.sources import Sight

UNSEEN, SEEN, IN_VIEW = -1, 0, 50
"""`IN_VIEW`: a camera saw nothing hot that way, but not how far it saw."""

_VALUES = np.array([UNSEEN, IN_VIEW, SEEN], np.int8)  # by rank
_RESOLUTION_M = 0.2
_TILE = 64
_MAX_TILES = 4096  # the least recently seen goes first
_MAX_RADIUS_M = 40.0


class Observed:
    """Coarse tiles, wherever a camera has been."""

    def __init__(self, config: Config) -> None:
        self._z_m = config.floor_z_m + config.hazard.robot_height_m / 2
        self._radius_m = min(config.hazard.max_range_m, _MAX_RADIUS_M)
        self._tiles: dict[tuple[int, int], tuple[Lattice, NDArray[np.uint8]]] = {}

    def add(self, sight: Sight) -> None:
        """Mark what a sight shows at half the robot's height."""
        eye_m = sight.world_from_camera[:2, 3]
        box_m = np.array([eye_m - self._radius_m, eye_m + self._radius_m])
        lattice = covering(box_m, _RESOLUTION_M)
        depth_m, reached_m, cold = look_up(sight, lattice.centres_m(self._z_m))
        ranks = np.where(np.isnan(reached_m), cold, 2 * (depth_m <= reached_m + _RESOLUTION_M / 2))
        ranks = ranks.reshape(lattice.height, lattice.width).astype(np.uint8)
        edge_m = _TILE * _RESOLUTION_M
        (left, top), (right, bottom) = np.floor(box_m / edge_m).astype(int).tolist()
        for key in ((x, y) for x in range(left, right + 1) for y in range(top, bottom + 1)):
            tile = Lattice((key[0] * edge_m, key[1] * edge_m), _RESOLUTION_M, _TILE, _TILE)
            new = lattice.resample(ranks, tile, cv2.INTER_NEAREST)
            if new.any():
                self._tiles[key] = tile, np.maximum(new, self._tiles.pop(key, (tile, new))[1])
        while len(self._tiles) > _MAX_TILES:
            del self._tiles[next(iter(self._tiles))]

    def boxes_m(self) -> list[NDArray[np.float64]]:
        """[2, 2] boxes that hold all that was seen."""
        return [tile.bounds_m - 1e-3 * OUTWARD for tile, _ in self._tiles.values()]

    def cells(self, lattice: Lattice) -> NDArray[np.int8]:
        """[height, width] of `UNSEEN`, `IN_VIEW` and `SEEN`."""
        ranks = np.zeros((lattice.height, lattice.width), np.uint8)
        for tile, values in self._tiles.values():
            if found := lattice.window(tile.bounds_m):
                window, index = found
                new = tile.resample(values, window, cv2.INTER_NEAREST)
                np.maximum(ranks[index], new, out=ranks[index])
        return _VALUES[ranks]
