"""Images for people: a render beside its image, and the hazard map."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import FuncNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from thermal4d_ros.formats.overwriting import MARK, write_output
from thermal4d_ros.hazard.grid import Grid
from thermal4d_ros.hazard.observed import IN_VIEW, SEEN
from thermal4d_ros.messages.colors import UNKNOWN_RGB
from thermal4d_ros.sensing.frame import Frame

_LEGEND = {
    "not seen": "#c9ced4",
    "in view, range unknown": "#e0ecf8",
    "seen, no cost": "white",
    "cost": "#f5a623",
    "lethal": "#b3001b",
}


def png(figure: Figure, **options: Any) -> bytes:
    """Marked as the command's own."""
    stream = io.BytesIO()
    figure.savefig(stream, format="png", metadata={"Software": MARK}, **options)
    return stream.getvalue()


def write_comparison(path: Path, frame: Frame, rendered: NDArray[np.float32]) -> None:
    """A labelled PNG of a held-out image, its render and the error, on scales that fit them."""
    error, unit = rendered - frame.image, "K" if frame.radiometric else "counts"
    low, usual, high = np.nan_to_num(np.nanpercentile(frame.image, [0.5, 90, 100])).tolist()
    # Linear over most of the image and logarithmic beyond, so that a fire leaves walls visible.
    knee = usual - low or 1.0
    curve = (lambda x: np.arcsinh((x - low) / knee)), (lambda y: low + knee * np.sinh(y))
    shared = FuncNorm(curve, low, max(high, low + knee))
    sizes = np.abs(error[np.isfinite(error)])
    limit = max(float(np.percentile(sizes, 99)) if sizes.size else 0.0, 0.01 * knee)
    panels = (
        (f"Held out: {frame.camera.name} at {frame.stamp_ns / 1e9:.3f} s", frame.image),
        ("Render (grey is unknown)", rendered),
        ("Render less held-out image", error),
    )
    aspect = frame.camera.height / frame.camera.width
    figure = Figure(figsize=(13.5, 4.2 * min(aspect, 2) + 1.2))
    layout = {
        "left": 0.02,
        "right": 0.98,
        "top": 0.92,
        "bottom": 0.13,
        "wspace": 0.08,
        "hspace": 0.05,
    }
    images, bars = figure.subplots(2, 3, height_ratios=(24, 1), gridspec_kw=layout)
    for axes, bar, (title, values) in zip(images, bars, panels, strict=True):
        if values is error:
            drawn = axes.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
            ticks = np.linspace(-limit, limit, 5).round(2)
        else:
            drawn = axes.imshow(values, "inferno", shared, interpolation="nearest")
            ticks = shared.inverse(np.linspace(0, 1, 5)).round(1)
        axes.set(xticks=[], yticks=[], facecolor=np.divide(UNKNOWN_RGB, 255))
        axes.set_title(title, parse_math=False)
        figure.colorbar(
            drawn, bar, orientation="horizontal", ticks=ticks[1:-1], format="%.5g", label=unit
        )
    write_output(path, png(figure))


def hazard_png(hazard: Grid, observed: Grid, track_m: NDArray[np.float64]) -> bytes:
    """The map from above, with the places [N, 3] of the cameras."""
    unseen, in_view, seen, cost, lethal = (np.array(to_rgb(color)) for color in _LEGEND.values())
    rgb = np.select(
        [observed.cells[..., None] == v for v in (SEEN, IN_VIEW)], [seen, in_view], unseen
    )
    share = np.where(hazard.cells > 0, 0.25 + 0.75 * hazard.cells / 100, 0)[..., None]
    rgb = rgb * (1 - share) + cost * share
    rgb[hazard.cells == 100] = lethal
    low_m = np.asarray(hazard.origin_xy_m)
    high_m = low_m + np.array(hazard.cells.shape[::-1]) * hazard.resolution_m
    figure = Figure(figsize=(8, 5.5), layout="compressed")
    axes = figure.subplots()
    extent_m = (low_m[0], high_m[0], low_m[1], high_m[1])
    axes.imshow(rgb.clip(0, 1), origin="lower", extent=extent_m, interpolation="nearest")
    (cameras,) = axes.plot(*track_m[:, :2].T, ".", color="#1558b0", markersize=4, label="cameras")
    # The grids are padded far beyond what they know.
    cells = np.argwhere((observed.cells >= 0) | (hazard.cells > 0))[:, ::-1]
    known_m = np.vstack([low_m + cells * hazard.resolution_m, track_m[:, :2]])
    (x0, y0), (x1, y1) = known_m.min(axis=0) - 1, known_m.max(axis=0) + 1
    axes.set(xlim=(x0, x1), ylim=(y0, y1), xlabel="x (m)", ylabel="y (m)", facecolor=unseen)
    patches = [Patch(fc=color, ec="grey", label=label) for label, color in _LEGEND.items()]
    axes.legend(handles=[*patches, cameras], loc="upper left", bbox_to_anchor=(1.02, 1))
    return png(figure, bbox_inches="tight")
