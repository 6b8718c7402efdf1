"""The footprints of every sender, put together over a piece of ground."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.hazard.footprint import Footprint
from thermal4d_ros.hazard.grouping import EmitterGroup, meet
from thermal4d_ros.hazard.lattice import Index, Lattice, union

_SAME = 2.0  # times their sizes, within which two robots' fires are taken for one


class Report(NamedTuple):
    """What one sender knows of one fire."""

    source: EmitterGroup
    """Its newest state."""
    footprints: list[Footprint]


class _Patch(NamedTuple):
    source: EmitterGroup
    cells: Index
    flux_w_m2: NDArray[np.float32]
    limit_w_m2: float | None
    """For a surface, what it gives at contact."""


def danger(
    window: Lattice, senders: Sequence[tuple[str, list[Report]]]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """[H, W] each: the flux, and where something lethally hot is touched.

    `senders` holds each one's robot and fires. One sender's fires add up. Senders see the same
    fires, so the worst of them counts, with the flames that only other robots know added to it.
    """
    shape = (window.height, window.width)
    worst, touched = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    drawn = [
        (robot, [patch for report in reports if (patch := _draw(window, report, touched))])
        for robot, reports in senders
    ]
    for robot, patches in drawn:
        if not patches:
            continue
        total, counted = _sum(shape, patches), [p.source for p in patches if p.limit_w_m2 is None]
        for other in dict.fromkeys(name for name, _ in drawn if name != robot):
            news = [_unknown(theirs, counted) for name, theirs in drawn if name == other]
            total += np.max([_sum(shape, new) for new in news], axis=0)
            counted += [patch.source for new in news for patch in new]
        np.maximum(worst, total, out=worst)
    return worst, touched.view(bool)


def _draw(window: Lattice, report: Report, touched: NDArray[np.uint8]) -> _Patch | None:
    found = window.window(union([footprint.box for footprint in report.footprints]))
    if found is None:
        return None
    part, index = found
    flux_w_m2 = np.zeros((part.height, part.width), np.float32)
    for footprint in report.footprints:
        footprint.mark_touched(window, touched)
        if own := part.window(footprint.box):
            np.maximum(flux_w_m2[own[1]], footprint.flux(own[0]), out=flux_w_m2[own[1]])
    limits = [f.surface_w_m2 for f in report.footprints if f.surface_w_m2 is not None]
    limit_w_m2 = max(limits) if len(limits) == len(report.footprints) else None
    return _Patch(report.source, index, flux_w_m2, limit_w_m2)


def _sum(shape: tuple[int, int], patches: list[_Patch]) -> NDArray[np.float32]:
    total = np.zeros(shape, np.float32)
    if limits_w_m2 := [patch.limit_w_m2 for patch in patches if patch.limit_w_m2 is not None]:
        for patch in patches:
            if patch.limit_w_m2 is not None:
                total[patch.cells] += patch.flux_w_m2
        # Surfaces on every side still give no more than the hottest of them does at contact.
        np.minimum(total, max(0.0, *limits_w_m2), out=total)
    for patch in patches:
        if patch.limit_w_m2 is None:
            total[patch.cells] += patch.flux_w_m2
    return total


def _unknown(patches: list[_Patch], counted: list[EmitterGroup]) -> list[_Patch]:
    """The flames that are none of those counted."""
    flames = [patch for patch in patches if patch.limit_w_m2 is None]
    return [p for p in flames if all(gap >= _SAME for gap, _ in meet(p.source, counted))]
