"""A saved scene from above: its hazard, and where a robot could drive."""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.fields.sources import heat_sources
from thermal4d_ros.hazard.costs import HARMLESS, LETHAL
from thermal4d_ros.hazard.grid import MAX_SIDE, Grid, HazardMap
from thermal4d_ros.hazard.lattice import OUTWARD, Lattice, covering, union
from thermal4d_ros.hazard.observed import SEEN, Observed
from thermal4d_ros.scene.history import STAMP_SLACK_S
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.scene.snapshot import snapshot

_MOST_CELLS = MAX_SIDE - 96  # a hazard map that was cropped to its own limit is wider than this
_WAY_OUT = 90  # costs from here up are lethal cells, opened for a robot that stood in them
_LOWEST_OBSTACLE_M = 0.2  # below this, a measured floor is not told from what lies on it
_FIRM_OPACITY = 0.5
_EYE_SPACING_M = 0.3


def maps(scene: Scene, stamp_ns: int, config: Config, recorded: Grid | None) -> tuple[Grid, Grid]:
    """A keepout mask, and an occupancy map of the same geometry.

    The mask is the worse of the model's hazard and a `recorded` one, since the detector sees frames
    that training skips. The map is 100 on lethal cells and solids, 0 where it was seen and has no
    cost, and -1 elsewhere.
    """
    now, resolution_m = snapshot(scene, stamp_ns), config.hazard.resolution_m
    observed = Observed(config)
    now.sights = [s for s in scene.sightings.items if s.time_s <= now.time_s() + STAMP_SLACK_S]
    sights = heat_sources(now, config).sights
    for sight in sights:
        observed.add(sight)
    boxes_m = [scene.origin_m[:2] + OUTWARD * resolution_m, *observed.boxes_m()]
    if recorded is not None:
        boxes_m.append(_lattice(recorded).bounds_m)
    _covering(boxes_m, resolution_m)  # before the slow part
    model = _model_hazard(scene, stamp_ns, config)
    lattice = _covering([*boxes_m, _lattice(model).bounds_m - 1e-6 * OUTWARD], resolution_m)
    costs = np.maximum.reduce([_costs_on(lattice, grid) for grid in (model, recorded) if grid])
    solid = np.zeros(costs.shape, np.uint8)
    columns, rows = np.rint(lattice.cell(_obstacles_m(now, config))).astype(int).T
    inside = (columns >= 0) & (columns < lattice.width) & (rows >= 0) & (rows < lattice.height)
    solid[rows[inside], columns[inside]] = 1
    eyes_m = np.array([sight.world_from_camera[:2, 3] for sight in sights]).reshape(-1, 2)
    # One wrong depth makes a sight reach through a wall, and that must not open the space behind.
    seen = (observed.cells(lattice) == SEEN) & _unhidden(lattice, solid, eyes_m, config)
    cells = np.select([(solid > 0) | (costs == LETHAL), seen & (costs == 0)], [LETHAL, 0], -1)
    mask = np.where(costs > 0, costs.astype(np.int8), np.int8(HARMLESS))
    keepout = Grid(lattice.origin_xy_m, resolution_m, mask, stamp_ns)
    return keepout, replace(keepout, cells=cells.astype(np.int8))


def _covering(boxes_m: list[NDArray[np.float64]], resolution_m: float) -> Lattice:
    lattice = covering(union(boxes_m), resolution_m)
    if max(lattice.width, lattice.height) > _MOST_CELLS:
        raise InputError(
            f"the map would have {lattice.width}x{lattice.height} cells, and the limit is "
            f"{_MOST_CELLS} a side: raise hazard.resolution_m from {resolution_m:g}"
        )
    return lattice


def _model_hazard(scene: Scene, stamp_ns: int, config: Config) -> Grid:
    """As a live map would hold it: with the peaks of the last puffs."""
    hazard, rate_hz = HazardMap(config), config.outputs.fields_rate_hz
    earlier = range(math.ceil(config.hazard.hold_s * rate_hz), -1, -1)
    for then_ns in (stamp_ns - round(1e9 * index / rate_hz) for index in earlier):
        if scene.time_s(then_ns) >= -STAMP_SLACK_S:
            hazard.update(heat_sources(snapshot(scene, then_ns), config))
    return hazard.grids()[0]


def _lattice(grid: Grid) -> Lattice:
    return Lattice(grid.origin_xy_m, grid.resolution_m, *grid.cells.shape[::-1])


def _costs_on(lattice: Lattice, grid: Grid) -> NDArray[np.uint8]:
    """[H, W] from 0. A wider cell takes the worst that it holds."""
    costs = np.where(grid.cells >= _WAY_OUT, LETHAL, grid.cells.clip(0)).astype(np.uint8)
    reach = math.ceil((lattice.resolution_m / grid.resolution_m - 1) / 2 - 1e-3)
    widened = cv2.dilate(costs, np.ones((2 * max(reach, 0) + 1,) * 2, np.uint8))
    return _lattice(grid).resample(widened, lattice, cv2.INTER_NEAREST)


def _unhidden(
    lattice: Lattice, solid: NDArray[np.uint8], eyes_m: NDArray[np.float64], config: Config
) -> NDArray[np.bool_]:
    """[H, W] the cells that no solid one [H, W] hides from all of some places [N, 2]."""
    walls = cv2.dilate(solid, np.ones((3, 3), np.uint8))  # measured walls have gaps
    unhidden, range_m = np.zeros(solid.shape, bool), config.hazard.max_range_m
    near = math.ceil(_EYE_SPACING_M / lattice.resolution_m)
    for eye_m in eyes_m[np.unique(eyes_m // _EYE_SPACING_M, axis=0, return_index=True)[1]]:
        if found := lattice.window(eye_m + OUTWARD * range_m):
            window, index = found
            centre, flags = window.cell(eye_m).tolist(), cv2.WARP_FILL_OUTLIERS
            reach = min(math.ceil(range_m / lattice.resolution_m), MAX_SIDE)
            rays = cv2.warpPolar(walls[index], (reach, 7 * reach), centre, reach, flags)
            rays[:, :near] = 0  # the camera stood there
            clear = 1 - np.maximum.accumulate(rays, axis=1)
            size, flags = (window.width, window.height), flags | cv2.WARP_INVERSE_MAP
            unhidden[index] |= cv2.warpPolar(clear, size, centre, reach, flags) > 0
    return unhidden


def _obstacles_m(scene: Scene, config: Config) -> NDArray[np.float64]:
    """[N, 2] the measured surfaces that a robot would run into."""
    firm = scene.surfaces.located & (scene.surfaces.opacities > _FIRM_OPACITY)
    points_m = scene.surfaces.means_m[firm].cpu().numpy() + scene.origin_m
    heights_m = points_m[:, 2] - config.floor_z_m
    return points_m[
        (heights_m > _LOWEST_OBSTACLE_M) & (heights_m < config.hazard.robot_height_m), :2
    ]
