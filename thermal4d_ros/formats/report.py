"""One self-contained page that shows what a reconstruction made of its input."""

import base64
import math
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.formats.color_scale import ColorScale
from thermal4d_ros.formats.figures import hazard_png
from thermal4d_ros.formats.turntable import SCRIPT, turntable
from thermal4d_ros.hazard.grid import Grid
from thermal4d_ros.messages.colors import colorize
from thermal4d_ros.outputs.arrows import ARROW_S, flame_arrows
from thermal4d_ros.outputs.clouds import temperature_field
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.scene.snapshot import scene_at
from thermal4d_ros.sensing.frame import Frame

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere } .warning { background: #fff3cd; padding: .3rem .6rem }
.pairs { display: grid; grid-template-columns: repeat(auto-fit, minmax(26rem, 1fr)); gap: 1rem;
  margin-top: .5rem }
figure { margin: 0 } figure img { width: 100% } img { max-width: 100% }
canvas { width: 100%; background: #3a444e; cursor: grab; touch-action: pan-y }
figcaption { color: #555 } table { border-collapse: collapse }
th, td { padding: .15rem 1.5rem .15rem 0; border-bottom: 1px solid #ddd; text-align: left }
th { font-weight: normal } td { text-align: right; font-variant-numeric: tabular-nums }
td { overflow-wrap: anywhere } .bar { height: .8em; background: #1558b0 }
"""
_MAX_IMAGE_WIDTH = 1280


def write_report(
    path: Path,
    summary: Mapping[str, Any],
    scene: Scene,
    examples: Sequence[Frame],
    grids: tuple[Grid, Grid] | None,
    track_m: NDArray[np.float64],
    config: Config,
) -> None:
    """`examples` are some inputs, in order; `track_m` [N, 3] is where the cameras were."""
    colors, title = ColorScale.of(scene, config.outputs), escape(f"thermal4d: {summary['source']}")
    warnings = "".join(f'<p class="warning">{escape(text)}</p>' for text in summary["warnings"])
    pairs = "".join(_pair(frame, scene, config) for frame in examples)
    scale = "Apparent temperature." if scene.radiometric else "Counts, stretched to fit each pair."
    hazard = (
        "<p>None: the cameras have no scale in kelvin. That does not mean that it is safe.</p>"
        if grids is None
        else _img(hazard_png(*grids, track_m), "the hazard map at the end")
    )
    # The fire may be out of view at the end, so take the last example that shows much of it.
    sizes = [len(scene.flame_gaussians(frame.stamp_ns).means_m) for frame in examples]
    shown = [f for f, size in zip(examples, sizes, strict=True) if 2 * size >= max(sizes)][-1]
    then = scene_at(scene, max(shown.stamp_ns, scene.basis.origin_ns))
    yaw_rad = math.atan2(*shown.world_from_camera[1::-1, 2])
    rest = {k: v for k, v in summary.items() if k not in ("wall_s", "timings_s", "warnings")}
    path.write_text(
        f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style></head><body>
<h1>{title}</h1>{warnings}
<h2>Input (left) and render (right)</h2>
<p>{scale} Grey is unknown. The model was given these images;
<code>thermal4d evaluate</code> scores it on images that it was not.</p>
{colors.html() if scene.radiometric else ""}<div class="pairs">{pairs}</div>
<h2>{"Temperature" if scene.radiometric else "Intensity"} field at {then.time_s():.2f} s</h2>
{_field(then, config, colors, yaw_rad)}
<h2>Flame velocity at {then.time_s():.2f} s</h2>{_velocity(then, config, colors, yaw_rad)}
<h2>Hazard map at the end</h2>{hazard}
<h2>Timings</h2><table>{_timings(summary)}</table>
<h2>Summary</h2><table>{_rows(rest)}</table>
<script>{SCRIPT}</script></body></html>
""",
        encoding="utf-8",
        errors="replace",
    )


def _pair(frame: Frame, scene: Scene, config: Config) -> str:
    """An image and its render, on one colour scale."""
    rendered = scene.render(frame.camera, frame.world_from_camera, frame.stamp_ns).image
    rgb = colorize(np.hstack([frame.image, rendered]), config.outputs, frame.radiometric)
    if (scale := _MAX_IMAGE_WIDTH / rgb.shape[1]) < 1:
        rgb = np.asarray(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    image = _img(cv2.imencode(".png", rgb[..., ::-1])[1].tobytes(), "input and render")
    caption = f"{escape(frame.camera.name)} at {scene.time_s(frame.stamp_ns):.2f} s"
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _field(scene: Scene, config: Config, colors: ColorScale, yaw_rad: float) -> str:
    field = temperature_field(scene, config)
    if not len(field.points_m):
        return "<p>None: no depth was measured. That needs two cameras, or one that moves.</p>"
    readings, size_m = field.temperature_k, config.outputs.field_spacing_m
    return (
        f"<p>Surfaces and gas of measured depth, from {readings.min():.0f} to {readings.max():.0f} "
        f"{colors.unit}. The hot half of the scale shows through what hides it. "
        "Drag to turn; Ctrl and the wheel zoom.</p>"
        + turntable(
            "the field", field.points_m[:, None], colors.rgb(readings), size_m, yaw_rad, 0.5
        )
        + colors.html()
    )


def _velocity(scene: Scene, config: Config, colors: ColorScale, yaw_rad: float) -> str:
    arrows_m, readings = flame_arrows(scene, config)
    if not len(arrows_m):
        return "<p>None: no flame was in view, or its depth or motion could not be measured.</p>"
    speeds_m_s = np.linalg.norm(arrows_m[:, 1] - arrows_m[:, 0], axis=1) / ARROW_S
    rgb = colors.rgb(readings)
    return (
        f"<p>Each arrow is {ARROW_S:g} s of the gas's motion. Their median speed is "
        f"{np.median(speeds_m_s):.2f} m/s, and the highest {speeds_m_s.max():.2f} m/s.</p>"
        + turntable("the velocity", arrows_m, rgb, config.outputs.field_spacing_m, yaw_rad, 0.2)
        + colors.html()
    )


def _timings(summary: Mapping[str, Any]) -> str:
    seconds = {"the recording": summary["duration_s"], "the run": summary["wall_s"]}
    seconds |= summary["timings_s"]
    longest_s = max(*seconds.values(), 1e-3)
    return "".join(
        f"<tr><th>{escape(name)}</th><td>{taken_s:.2f} s</td>"
        f'<td><div class="bar" style="width:{20 * taken_s / longest_s:.2f}rem"></div></td></tr>'
        for name, taken_s in seconds.items()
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
