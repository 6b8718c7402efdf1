"""One fire or hot object, and the ground that it makes dangerous."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.flux import flux_within
from thermal4d_ros.hazard.lattice import OUTWARD, Lattice, covering
from thermal4d_ros.hazard.shade import Shade
from thermal4d_ros.hazard.sources import Emitter, Vector
from thermal4d_ros.physics.flux import black_exitance

_SAMPLES = 56  # along a footprint's longer side, whatever the size of the fire
_FAINTEST = 0.15  # of the caution level: a footprint ends there
_MAX_REACH_M = 200.0
_FREEZING_K = 273.0  # stands in for an unknown ambient
_MAX_PARTS = 12  # emitters in one source; more are pooled
_GAP_M = 0.3  # emitters nearer than this to each other are one source


@dataclass(frozen=True, eq=False)
class Source:
    """Emitters that touch, and that share one range interval if they have any."""

    parts: tuple[Emitter, ...]

    @cached_property
    def whole(self) -> Emitter:
        """All the parts as one emitter."""
        return _pool(self.parts)

    @cached_property
    def ends_m(self) -> NDArray[np.float64]:
        """[2, 3] nearest and farthest place of the centre."""
        return np.array(self.whole.ends_m)

    @cached_property
    def scales(self) -> Vector:
        """[2] its size at those places, over its stated size."""
        return np.array(self.whole.scales)

    @cached_property
    def doubt_m(self) -> float:
        """Length of its range interval."""
        return float(np.linalg.norm(self.ends_m[1] - self.ends_m[0]))

    def between(self, near: float, far: float) -> "Source":
        """The same source, known to lie between these scales."""
        first, last = near / self.scales[0], far / self.scales[1]
        return Source(
            tuple(
                replace(part, range_interval_m=(interval[0] * first, interval[1] * last))
                if (interval := part.range_interval_m)
                else part
                for part in self.parts
            )
        )


def group(emitters: Sequence[Emitter]) -> list[Source]:
    """Sort one message's emitters into sources."""
    kinds: dict[tuple, list[Emitter]] = {}
    for emitter in emitters:
        eye_m = None if emitter.seen_from_m is None else tuple(emitter.seen_from_m)
        kinds.setdefault((emitter.flame, eye_m, emitter.range_interval_m), []).append(emitter)
    sources = []
    for members in kinds.values():
        count, labels = 1, np.zeros(len(members))
        if len(members) > 1:
            centres_m = np.array([member.position_m for member in members])
            halves_m = np.array([member.extent_m for member in members]) / 2
            gaps_m = np.abs(centres_m[:, None] - centres_m) - halves_m[:, None] - halves_m
            if not (touch := gaps_m.max(2) < _GAP_M).all():
                count, labels = connected_components(touch, directed=False)
        for label in range(count):
            sources.append(Source(_fewer([members[i] for i in np.flatnonzero(labels == label)])))
    return sources


def _fewer(emitters: list[Emitter]) -> tuple[Emitter, ...]:
    """Halve the widest cluster again and again, then pool each."""
    if len(emitters) <= _MAX_PARTS:
        return tuple(emitters)
    centres_m = np.array([emitter.position_m for emitter in emitters])
    clusters: list[NDArray[np.intp]] = [np.arange(len(emitters))]
    while len(clusters) < _MAX_PARTS:
        clusters.sort(key=lambda members: (np.ptp(centres_m[members], axis=0).max(), len(members)))
        widest = clusters.pop()
        axis = np.ptp(centres_m[widest], axis=0).argmax()
        clusters += np.array_split(widest[centres_m[widest, axis].argsort()], 2)
    return tuple(_pool([emitters[i] for i in members]) for members in clusters)


def _pool(emitters: Sequence[Emitter]) -> Emitter:
    """One emitter with the same power, centre and spread."""
    if len(emitters) == 1:
        return emitters[0]
    power_w = np.array([emitter.power_w for emitter in emitters])
    share = (power_w + 1e-9) / (power_w + 1e-9).sum()
    centres_m = np.array([emitter.position_m for emitter in emitters])
    extents_m = np.array([emitter.extent_m for emitter in emitters])
    centre_m = share @ centres_m
    normal = share @ np.array([emitter.normal for emitter in emitters])
    flatness = np.linalg.norm(normal)
    return replace(
        emitters[0],
        position_m=centre_m,
        extent_m=np.sqrt(share @ (12 * (centres_m - centre_m) ** 2 + extents_m**2)),
        power_w=float(power_w.sum()),
        temperature_k=max(emitter.temperature_k for emitter in emitters),
        velocity_m_s=share @ np.array([emitter.velocity_m_s for emitter in emitters]),
        normal=normal / flatness if flatness > 0.7 else np.zeros(3),
        partial=any(emitter.partial for emitter in emitters),
    )


def reach_m(emitter: Emitter, flux_w_m2: float) -> float:
    """Distance beyond which an emitter, at its stated place, gives less than this flux."""
    steradians = np.pi if emitter.normal.any() else 4 * np.pi
    return float(np.sqrt(emitter.power_w / (steradians * flux_w_m2)))


class Footprint:
    """A source's flux over the ground round it, and where touching it is lethal."""

    def __init__(
        self,
        source: Source,
        ahead_m: NDArray[np.float64],  # [2, 2] extra margin towards (-x, -y) and (+x, +y)
        shade: Shade,
        resolution_m: float,
        config: Config,
    ) -> None:
        hazard, whole = config.hazard, source.whole
        # A cell is lethal if any part of it is.
        margin_m = max(hazard.margin_m, resolution_m / np.sqrt(2))
        top_m = config.floor_z_m + hazard.robot_height_m
        outward_m = ahead_m * OUTWARD

        faint_m = min(reach_m(whole, _FAINTEST * hazard.caution_w_m2), _MAX_REACH_M)
        radii_m = source.scales[:, None] * (whole.extent_m[:2] / 2 + faint_m) + margin_m
        radii_m = radii_m.clip(max=_MAX_REACH_M)
        ends_m = source.ends_m[:, :2]
        box_m = np.array([(ends_m - radii_m).min(0), (ends_m + radii_m).max(0)]) + outward_m
        step_m = max(resolution_m / 2, float((box_m[1] - box_m[0]).max()) / _SAMPLES)
        self._lattice = lattice = covering(box_m, step_m)
        self.bounds_m = lattice.bounds_m

        near_m, far_m = source.ends_m[:, 2].clip(config.floor_z_m, top_m)
        heights_m = {near_m, (near_m + far_m) / 2, far_m, top_m}
        points_m = np.concatenate([lattice.centres_m(z_m) for z_m in heights_m])
        # Coarse samples must not step over a narrow peak.
        slack_m = margin_m + max(0.0, step_m - resolution_m) / 2
        flux = flux_within(points_m, source.parts, shade, slack_m)
        flux = flux.reshape(-1, lattice.height, lattice.width).max(0).astype(np.float32)
        self._flux = _sweep(flux, ahead_m / step_m)
        self.surface_w_m2: float | None = None
        """What a surface gives at contact, and so at most. None for a flame."""
        if not whole.flame:
            self.surface_w_m2 = black_exitance(whole.temperature_k, config.ambient_k or _FREEZING_K)

        self._outlines_m = [
            outline_m
            for part in source.parts
            if part.temperature_k >= hazard.lethal_k
            and len(outline_m := _touched(part, top_m, outward_m + margin_m * OUTWARD))
        ]
        for outline_m in self._outlines_m:
            corners_m = np.concatenate([self.bounds_m, outline_m])
            self.bounds_m = np.array([corners_m.min(0), corners_m.max(0)])

    def flux(self, lattice: Lattice) -> NDArray[np.float32]:
        """[height, width] W/m² at the cells of a lattice."""
        return self._lattice.resample(self._flux, lattice, cv2.INTER_LINEAR)

    def mark_touched(self, lattice: Lattice, touched: NDArray[np.uint8]) -> None:
        """Set the cells where a robot would touch something at a lethal temperature."""
        for outline_m in self._outlines_m:
            corners = np.rint(lattice.cell(outline_m)).clip(-30_000, 30_000).astype(np.int32)
            cv2.fillConvexPoly(touched, cv2.convexHull(corners), (1,))


def _touched(part: Emitter, top_m: float, outward_m: NDArray[np.float64]) -> NDArray[np.float64]:
    """[N, 2] corners of the emitter's box at every range at which it reaches below `top_m`."""
    along = np.linspace(0, 1, 1 if part.range_interval_m is None else 33)[:, None]
    (near_m, far_m), (near, far) = np.array(part.ends_m), part.scales
    centres_m = near_m + along * (far_m - near_m)
    halves_m = (near + along * (far - near)) * part.extent_m / 2
    low = centres_m[:, 2] - halves_m[:, 2] <= top_m
    x0, y0 = ((centres_m - halves_m)[low, :2] + outward_m[0]).T
    x1, y1 = ((centres_m + halves_m)[low, :2] + outward_m[1]).T
    return np.stack([np.concatenate([x0, x0, x1, x1]), np.concatenate([y0, y1, y0, y1])], 1)


def _sweep(flux: NDArray[np.float32], ahead: NDArray[np.float64]) -> NDArray[np.float32]:
    """The most flux as the source moves by up to `ahead` [2, 2] cells each way."""
    (left, down), (right, up) = np.rint(ahead).astype(int).tolist()
    kernel = np.ones((down + up + 1, left + right + 1), np.uint8)
    return np.asarray(cv2.dilate(flux, kernel, anchor=(right, up)), np.float32)
