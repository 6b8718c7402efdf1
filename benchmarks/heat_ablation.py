"""The ablation of the two-stage UAV method.

    python benchmarks/heat_ablation.py SCENE
    python benchmarks/heat_ablation.py FOOTAGE --window LOW HIGH [--width PIXELS]

A SCENE is scored against its truth. Of FOOTAGE, every 8th image is held out.
Each run has one thread.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from quality import kelvin_per_count, print_table, score

FULL = {"atmosphere.layers": 2, "surfaces.diffusion": True, "losses.harris_weight": 0.33}
RUNS = {
    "Full": FULL,
    "No attenuation": FULL | {"atmosphere.model": "none"},
    "No diffusion": FULL | {"surfaces.diffusion": False},
    "No Harris": FULL | {"losses.harris_weight": 0},
    "No stage 2": FULL | {"heat.balance": False},
    "Defaults": {},
    "Defaults, no network": {"heat.network_steps": 0},
}
SCORES = "background_mae_k", "forecast_mae_k", "surface_median_abs_k", "depth_median_rel"


def measure(source: Path, window: list[str] | None, settings: dict) -> dict[str, float]:
    """The scores of one run."""
    options = [f"--set={key}={value}" for key, value in (settings | {"threads": 1}).items()]
    if window:
        command = ["thermal4d", "evaluate", source, "--json", "--window", *window, *options]
        scores = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return {name: scores[name] for name in ("psnr_db", "ssim")}
    with tempfile.TemporaryDirectory() as temporary:
        model, scale = Path(temporary) / "scene", f"--kelvin-per-count={kelvin_per_count(source)}"
        command = ["thermal4d", "reconstruct", source / "bag", "--out", model, scale, *options]
        subprocess.run(command, check=True, stdout=sys.stderr)
        scores = score(source, model)
    return {name: scores[name] for name in SCORES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", type=Path, metavar="SCENE|FOOTAGE")
    parser.add_argument("--window", nargs=2, metavar=("LOW", "HIGH"))
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--width", type=int, metavar="PIXELS", help="shrink the images")
    args = parser.parse_args()
    size = {"sensing.max_width_px": args.width} if args.width else {}
    columns = {}
    for name in args.runs:
        start_s = time.monotonic()
        scores = measure(args.source.resolve(), args.window, RUNS[name] | size)
        columns[name] = scores | {"seconds": time.monotonic() - start_s}
    print_table(columns)


if __name__ == "__main__":
    main()
