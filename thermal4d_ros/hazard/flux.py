"""Radiant flux that emitters send to points in space."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.hazard.shade import Shade
from thermal4d_ros.hazard.sources import Emitter, Occluders

_MAX_PIECES = 128  # emitters are split no further than this in all
_MAX_PAIRS = 1 << 19  # of points and pieces in memory at once
_AXES = np.concatenate([np.eye(3), -np.eye(3)]).astype(np.float32)


def incident_flux(
    points_m: NDArray[np.float64],  # [N, 3]
    emitters: Sequence[Emitter],
    occluders: Occluders,
) -> NDArray[np.float64]:
    """[N] W/m² above ambient on the worst-facing small plane at each point, with no margin.

    An emitter of uncertain range is put, for each point, wherever it would be worst.
    """
    return flux_within(points_m, emitters, Shade(occluders), 0.0)


def flux_within(
    points_m: NDArray[np.float64],  # [N, 3]
    emitters: Sequence[Emitter],
    shade: Shade,
    margin_m: float,
) -> NDArray[np.float64]:
    """[N] `incident_flux` with every emitter `margin_m` nearer to every point."""
    points_m = np.asarray(points_m, np.float64).reshape(-1, 3)
    flux = np.full(len(points_m), np.nan)
    finite = np.flatnonzero(np.isfinite(points_m).all(1))
    flux[finite] = 0.0
    if not emitters:
        return flux
    pieces = [_split(emitter, max(1, _MAX_PIECES // len(emitters))) for emitter in emitters]
    batch = max(1, _MAX_PAIRS // sum(len(offsets_m) for offsets_m, _ in pieces))
    for start in range(0, len(finite), batch):
        chosen = finite[start : start + batch]
        parts = [
            _arrivals(points_m[chosen], emitter, offsets_m, radius_m, shade, margin_m)
            for emitter, (offsets_m, radius_m) in zip(emitters, pieces, strict=True)
        ]
        flux[chosen] = _worst_plane(
            np.concatenate([strength for strength, _ in parts]),
            np.concatenate([direction for _, direction in parts], axis=1),
        )
    return flux


def _split(emitter: Emitter, most: int) -> tuple[NDArray[np.float64], float]:
    """[M, 3] offsets of roughly round pieces that fill the emitter's box, and their radius."""
    extent_m = np.maximum(emitter.extent_m, 0.01)
    edge_m = max(extent_m.min(), extent_m.max() / 6)
    while (counts := np.maximum(np.rint(extent_m / edge_m), 1).astype(int)).prod() > most:
        edge_m *= 1.3
    offsets_m = ((np.indices(tuple(counts)).reshape(3, -1).T + 0.5) / counts - 0.5) * extent_m
    a, b, c = extent_m / counts
    # The disc with a flat piece's area, or the ball with about a solid piece's outline.
    area_m2 = max(a * b, b * c, a * c) if emitter.normal.any() else (a * b + b * c + a * c) / 4
    return offsets_m, float(np.sqrt(area_m2 / np.pi))


def _arrivals(
    points_m: NDArray[np.float64],  # [N, 3]
    emitter: Emitter,
    offsets_m: NDArray[np.float64],  # [M, 3]
    radius_m: float,
    shade: Shade,
    margin_m: float,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """[M, N] flux from each piece on a plane that faces it, and [3, M, N] unit directions."""
    if emitter.seen_from_m is None or emitter.range_interval_m is None:
        points = (points_m - emitter.position_m).T.astype(np.float32, order="C")[:, None]
        away = points - offsets_m.T.astype(np.float32)[..., None]
        shrink: NDArray[np.float32] | float = 1.0
        passed = shade.transmission(
            emitter.position_m, float(np.linalg.norm(emitter.extent_m)) / 2, points_m
        )
    else:
        # Moving a source out along its ray, as its power grows, is the same as shrinking the
        # rest of the world towards the camera. The worst factor has a closed form.
        ray_m = emitter.position_m - emitter.seen_from_m
        pieces = (ray_m + offsets_m).T.astype(np.float32)[..., None]
        points = (points_m - emitter.seen_from_m).T.astype(np.float32, order="C")[:, None]
        most, least = (float(np.linalg.norm(ray_m)) / r for r in emitter.range_interval_m)
        shrink = ((points * pieces).sum(0) / ((points**2).sum(0) + 1e-9)).clip(least, most)
        away = points * shrink - pieces
        passed = None  # it may be on either side of any wall
    distance = np.sqrt((away**2).sum(0)) + np.float32(1e-9)
    direction = away / distance
    nearest = np.maximum(distance - margin_m * shrink, radius_m)
    strength = emitter.power_w / len(offsets_m) / (4 * np.pi) / nearest**2
    if emitter.normal.any():
        facing = (direction * emitter.normal.astype(np.float32)[:, None, None]).sum(0)
        strength *= 4 * facing.clip(min=0)
    if passed is not None:
        strength *= passed
    return strength.astype(np.float32), direction


def _worst_plane(
    strength: NDArray[np.float32],  # [M, N]
    direction: NDArray[np.float32],  # [3, M, N]
) -> NDArray[np.float32]:
    """[N] most flux on any plane, which gets nothing from behind."""
    vectors = direction * strength
    net = vectors.sum(1)
    worst = np.sqrt((net**2).sum(0))
    # With everything on one side the net vector is the answer. Between sources it cancels:
    # there, start from several planes and turn each towards what is in front of it.
    aside = np.einsum("kmn,kn->mn", vectors, net) < 0.5 * strength * worst
    between = np.flatnonzero(aside.any(0) | (worst < strength.max(0)))
    if not len(between):
        return worst
    vectors, net = vectors[:, :, between], net[:, between]
    strongest = vectors[:, strength[:, between].argmax(0), np.arange(len(between))]
    axes = np.broadcast_to(_AXES[..., None], (len(_AXES), *net.shape))
    for normal in (net, strongest, *axes):
        for _ in range(2):
            normal = (vectors * (np.einsum("kmn,kn->mn", vectors, normal) > 0)).sum(1)
        worst[between] = np.maximum(worst[between], np.sqrt((normal**2).sum(0)))
    return np.maximum(worst, strength.max(0))  # at a piece's very centre there is no direction
