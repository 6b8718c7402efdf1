"""One remembered state of a source, and how sources compare in space."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.hazard.footprint import Footprint, Source
from thermal4d_ros.hazard.sights import look_up
from thermal4d_ros.hazard.sources import Sight

_RANGES = 24  # tried along an interval
_DEPTH_SLACK_M = 0.2


@dataclass(eq=False)
class Peak:
    """One state of a source."""

    source: Source
    time_s: float
    ahead_m: NDArray[np.float64]
    """[2, 2] extra margin towards (-x, -y) and (+x, +y)."""
    scales: NDArray[np.float64]
    """[K] of the ranges that it may be at, nearest first."""
    places_m: NDArray[np.float64]
    """[K, 2, 3] its lowest and its strongest part at each."""
    plain_s: NDArray[np.float64]
    """[K] time for which each has been in plain sight since."""
    open_count: int
    """How many of them were not behind a known solid even then."""
    watched_ns: int
    """Stamp up to which it is accounted for: earlier pictures say nothing of it."""
    credit: float = 1.0
    """The strongest that the source has been without a plain view since, over this."""
    superseded: bool = False
    footprint: Footprint | None = None
    drawn_s: float = 0.0
    """When the footprint was made."""


def make_peak(
    source: Source,
    time_s: float,
    stamp_ns: int,
    ahead_m: NDArray[np.float64],
    sights: tuple[Sight, ...],
) -> Peak:
    """A new peak, with the places that must be seen cold to clear it."""
    eye_m = source.whole.seen_from_m
    lowest = min(source.parts, key=lambda part: part.position_m[2])
    strongest = max(source.parts, key=lambda part: part.power_w)
    places_m = np.array([[lowest.position_m, strongest.position_m]])
    scales: NDArray[np.float64] = np.ones(1)
    open_count = 1
    if eye_m is not None:
        scales, open_count = np.geomspace(source.scales[0], source.scales[1], _RANGES), _RANGES
        places_m = eye_m + scales[:, None, None] * (places_m - eye_m)
        # What lay behind a solid even as the source was seen can never be seen cold from there.
        for sight in sights:
            if np.linalg.norm(sight.world_from_camera[:3, 3] - eye_m) < 0.01:
                depth_m, reached_m, _ = look_up(sight, places_m.reshape(-1, 3))
                hidden = (reached_m < depth_m).reshape(-1, 2).any(1)
                open_count = int((~hidden).sum()) or _RANGES
    # A partial view's power may have been doubled for what it missed.
    credit = 0.5 if source.whole.partial else 1.0
    return Peak(
        source,
        time_s,
        ahead_m,
        scales,
        places_m,
        np.zeros(len(scales)),
        open_count,
        stamp_ns,
        credit,
    )


def trim(peak: Peak, first: int, stop: int) -> None:
    """Keep these of the ranges that a peak may be at."""
    if stop - first < len(peak.scales):
        kept = slice(first, stop)
        peak.source = peak.source.between(peak.scales[first], peak.scales[stop - 1])
        peak.scales, peak.places_m = peak.scales[kept], peak.places_m[kept]
        peak.plain_s, peak.open_count = peak.plain_s[kept], peak.open_count - first
        peak.footprint = None


def slack_m(source: Source) -> float:
    """A solid this near in front of a source is its own surface or its fuel."""
    return float(source.whole.extent_m[:2].max()) / 2 + _DEPTH_SLACK_M


def lean_m(source: Source, horizon_s: float) -> NDArray[np.float64]:
    """[2, 2] how far the gas is carried sideways before it has risen clear or cooled."""
    whole = source.whole
    length_m = float(whole.extent_m.max())
    lasts_s = min(horizon_s, length_m / (float(np.linalg.norm(whole.velocity_m_s)) + 1e-6))
    drift_m = whole.velocity_m_s[:2] * lasts_s
    return np.array([-drift_m, drift_m]).clip(min=0)


def meet(source: Source, others: list[Source]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """[N] each, where two sources come closest: the gap over their sizes (under 1 they touch),
    and the other's power over this one's."""
    ends_m = np.array([other.ends_m for other in others])
    scales = np.array([other.scales for other in others])
    along = np.linspace(0, 1, 1 if source.whole.seen_from_m is None else 64)[:, None]
    here_m = source.ends_m[0] + along * (source.ends_m[1] - source.ends_m[0])  # [K, 3]
    scale = source.scales[0] + along * (source.scales[1] - source.scales[0])  # [K, 1]
    span_m = ends_m[:, 1] - ends_m[:, 0]
    offsets_m = here_m[:, None] - ends_m[:, 0]  # [K, N, 3]
    there = ((offsets_m * span_m).sum(2) / ((span_m**2).sum(1) + 1e-9)).clip(0, 1)
    other_scale = scales[:, 0] + there * (scales[:, 1] - scales[:, 0])  # [K, N]
    extents_m = np.array([other.whole.extent_m for other in others])
    sizes_m = (scale[..., None] * source.whole.extent_m + other_scale[..., None] * extents_m) / 2
    gaps = (np.abs(offsets_m - there[..., None] * span_m) / (sizes_m + 0.2)).max(2)
    powers_w = np.array([other.whole.power_w for other in others]) * other_scale**2
    ratios = (powers_w + 1e-9) / (source.whole.power_w * scale**2 + 1e-9)
    # Rays from nearby viewpoints touch near the camera whatever they point at: compare where
    # both are largest, among the places where they touch at all.
    touching = gaps < 1
    last = len(along) - 1 - touching[::-1].argmax(0)
    best = np.where(touching.any(0), last, gaps.argmin(0)), np.arange(len(others))
    return gaps[best], ratios[best]
