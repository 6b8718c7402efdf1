"""One self-contained page that shows what a reconstruction made of its input."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.colors import FuncNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from thermal4d_ros.config.outputs import OutputsConfig
from thermal4d_ros.hazard.grid import Grid
from thermal4d_ros.messages.colors import UNKNOWN_RGB, colorize
from thermal4d_ros.sensing.frame import Frame

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere }
.pairs { display: grid; grid-template-columns: repeat(auto-fit, minmax(20rem, 1fr)); gap: 1rem }
figure { margin: 0 } figure img { width: 100% } img { max-width: 100% }
figcaption { color: #555 } table { border-collapse: collapse }
th, td { padding: .15rem 1.5rem .15rem 0; border-bottom: 1px solid #ddd; text-align: left }
th { font-weight: normal } td { text-align: right; font-variant-numeric: tabular-nums }
"""
_LEGEND = {"not seen": "#c9ced4", "seen, no cost": "white", "cost": "#f5a623", "lethal": "#b3001b"}
_MAX_PICTURE_WIDTH = 1280


def _side_by_side(frame: Frame, rendered: NDArray[np.float32], outputs: OutputsConfig) -> bytes:
    """A PNG of a picture and its render, on one colour scale."""
    rgb = colorize(np.hstack([frame.image, rendered]), outputs, frame.radiometric)
    if (scale := _MAX_PICTURE_WIDTH / rgb.shape[1]) < 1:
        rgb = np.asarray(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    return cv2.imencode(".png", rgb[..., ::-1])[1].tobytes()


def write_comparison(path: Path, frame: Frame, rendered: NDArray[np.float32]) -> None:
    """A labelled PNG of a held-out picture, its render and the error, on scales that fit them."""
    error, unit = rendered - frame.image, "K" if frame.radiometric else "counts"
    low, usual, high = np.nan_to_num(np.nanpercentile(frame.image, [0.5, 90, 100])).tolist()
    # Linear over most of the picture and logarithmic beyond, so that a fire leaves walls visible.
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
    pictures, bars = figure.subplots(2, 3, height_ratios=(24, 1), gridspec_kw=layout)
    for axes, bar, (title, values) in zip(pictures, bars, panels, strict=True):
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
    figure.savefig(path, format="png")


def write_report(
    path: Path,
    summary: Mapping[str, Any],
    pairs: Sequence[tuple[Frame, NDArray[np.float32]]],
    grids: tuple[Grid, Grid] | None,
    track_m: NDArray[np.float64],
    outputs: OutputsConfig,
) -> None:
    """`pairs` are inputs with their renders; `track_m` [N, 3] is where the cameras were."""
    first_ns = pairs[0][0].stamp_ns
    figures = "".join(
        f"<figure>{_img(_side_by_side(frame, rendered, outputs), 'input and render')}<figcaption>"
        f"{escape(frame.camera.name)} at {(frame.stamp_ns - first_ns) / 1e9:.2f} s"
        "</figcaption></figure>"
        for frame, rendered in pairs
    )
    scale = (
        f"Apparent temperature from {outputs.color_min_k:g} K (black) "
        f"to {outputs.color_max_k:g} K (yellow)."
        if summary["radiometric"]
        else "Counts, stretched to fit each pair."
    )
    hazard = (
        "<p>None: the cameras have no scale in kelvin. That does not mean that it is safe.</p>"
        if grids is None
        else _img(_hazard_png(*grids, track_m), "the hazard map at the end")
    )
    title = escape(f"thermal4d: {summary['source']}")
    timings = {"all (wall_s)": summary["wall_s"], **summary["timings_s"]}
    rest = {key: value for key, value in summary.items() if key not in ("wall_s", "timings_s")}
    path.write_text(
        f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style></head><body>
<h1>{title}</h1>
<h2>Input (left) and render (right)</h2>
<p>{scale} Grey is unknown. The model was given these pictures;
<code>thermal4d evaluate</code> scores it on pictures that it was not.</p>
<div class="pairs">{figures}</div>
<h2>Hazard map at the end</h2>{hazard}
<h2>Timings, in seconds</h2><table>{_rows(timings)}</table>
<h2>Summary</h2><table>{_rows(rest)}</table>
</body></html>
""",
        encoding="utf-8",
        errors="replace",
    )


def _img(png: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _rows(values: Mapping[str, Any], prefix: str = "") -> str:
    return "".join(
        _rows(value, f"{prefix}{key}: ")
        if isinstance(value, Mapping)
        else f"<tr><th>{escape(prefix + key)}</th><td>{escape(str(value))}</td></tr>"
        for key, value in values.items()
    )


def _hazard_png(hazard: Grid, observed: Grid, track_m: NDArray[np.float64]) -> bytes:
    unseen, seen, cost, lethal = (np.array(to_rgb(color)) for color in _LEGEND.values())
    rgb = np.where(observed.cells[..., None] >= 0, seen, unseen)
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
    stream = io.BytesIO()
    figure.savefig(stream, format="png", bbox_inches="tight")
    return stream.getvalue()
