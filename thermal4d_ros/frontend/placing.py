"""A blob in space: the evidence on its range put together, and its parts where they differ."""

import math
from itertools import groupby

import numpy as np

from thermal4d_ros.config import Config
from thermal4d_ros.core.sources import DepthView, Emitter
from thermal4d_ros.frontend import ranging
from thermal4d_ros.frontend.blobs import Blob
from thermal4d_ros.frontend.parallax import Match, match
from thermal4d_ros.frontend.pixels import RAY, SLOPE
from thermal4d_ros.frontend.ranging import (
    CAMERA,
    HINT,
    PAST,
    SOLID,
    Evidence,
    Interval,
    RangeEstimate,
    weigh,
)
from thermal4d_ros.frontend.tracks import Track

_RECEDING = 1.5  # times the range of a fire's nearest foot, from which another is not the same


def place(
    twins: list[Track],
    flame: bool,
    matches: list[Match],
    depth_view: DepthView,
    modelled: list[Emitter],
    config: Config,
) -> list[tuple[Blob, Interval]]:
    """The parts of the first twin's blob, the main one first, and the ranges that each may have."""
    track, blob = twins[0], twins[0].blob
    mirror = blob.mirror
    descent = -mirror.slope / math.hypot(1, mirror.slope) if mirror else blob.descent
    descent = descent if mirror and mirror.is_sure else min(descent, blob.descent)
    floor = ranging.above_floor(blob, descent, config)

    def seen(weight: float, found: Match, sides: int) -> Evidence:
        # The edges that match are then the wall's, and the fire is anywhere behind it.
        return weight, ranging.behind(found.allowed) if sides else found.allowed

    sides = max(twin.blob.hidden_sides for twin in twins)
    evidence = [seen(CAMERA if m.is_sure else HINT, m, sides * m.is_pair) for m in matches]
    evidence += (SOLID, floor), (SOLID, ranging.by_depth(blob, flame, floor))
    evidence += [(PAST, ranging.by_mirror(blob, descent, config))]
    near_m, far_m = weigh(evidence)
    if far_m > ranging.LOCATED * near_m:
        earlier = (match(blob, frame, flame) for frame in track.earlier_frames())
        evidence += [seen(PAST, found, sides // 2) for found in earlier if found and found.is_sure]

    # An estimate bridges dropped frames. It holds nothing of the last one, or an error would stay.
    near_m, far_m = ranging.bounded(weigh(evidence), blob, config)
    last = ranging.carried(blob, track.estimate) if track.estimate else None
    if last is None or far_m * last[0] <= near_m * last[1] or near_m > last[1] or far_m < last[0]:
        size_m = max(blob.size_rad) * near_m
        for twin in twins:
            twin.estimate = RangeEstimate(
                blob.at(near_m), blob.at(far_m), size_m, blob.frame.stamp_ns
            )
    if track.known:
        evidence += [
            (PAST, ranging.either([ranging.carried(blob, known) for known in track.known]))
        ]
    if not any(
        m.is_sure for m in matches
    ):  # or the model would only repeat their best guess, without its doubt
        evidence += [(PAST, ranging.by_emitters(blob, modelled))]
    evidence += [] if flame else [(PAST, ranging.by_depth_view(blob, depth_view))]
    whole = ranging.bounded(weigh(evidence), blob, config)

    apart = _apart(blob, matches, whole, config) if flame and not sides else {}
    return _parts(blob, whole, apart, config)


def _parts(
    blob: Blob, whole: Interval, apart: dict[int, Interval], config: Config
) -> list[tuple[Blob, Interval]]:
    kept = np.ones(len(blob.table), bool)
    if blob.mirror and blob.mirror.is_sure:
        # What would lie under the floor is a reflection.
        below_m = blob.frame.floor_or(config).z_m - blob.eye_m[2]
        kept &= blob.table[:, SLOPE] >= blob.mirror.slope
        kept |= blob.table[:, RAY + 2] * whole[1] > below_m
    parts = []
    for is_apart, run in groupby(range(len(blob.strips.weights)), apart.__contains__):
        if is_apart:
            strips = list(run)
            ends_m = [end_m for strip in strips for end_m in apart[strip]]
            own = np.isin(blob.strip_of_pixel, strips)
            parts.append((own, ranging.bounded((min(ends_m), max(ends_m)), blob, config)))
            kept &= ~own
    return [(blob.part(own), interval) for own, interval in [(kept, whole), *parts] if own.any()]


def _apart(
    blob: Blob, matches: list[Match], whole: Interval, config: Config
) -> dict[int, Interval]:
    """By strip, the ranges of those that are not where the rest is.

    Flame is translucent, so such a strip may also hold fire at any range in between.
    """
    apart = {}
    for strip, (own, shared) in enumerate(blob.strip_descents()):
        if cameras := [
            (CAMERA, found.apart[strip])
            for found in matches
            if strip in found.apart and found.is_sure
        ]:
            near_m, far_m = weigh([*cameras, (SOLID, ranging.above_floor(blob, own, config))])
            apart[strip] = min(near_m, whole[1]), max(far_m, whole[0])
        elif shared < blob.descent / _RECEDING and blob.descent > 0:
            cameras = [(CAMERA, found.allowed) for found in matches]
            far_m = weigh([*cameras, (SOLID, ranging.above_floor(blob, shared, config))])[1]
            if far_m > ranging.LOCATED * whole[1]:
                apart[strip] = whole[0], far_m
    return apart
