"""The ablation of Thermal4D, on a benchmark scene whose cameras also have `image_agc`.

python benchmarks/mover_ablation.py SCENE [--steps 8] [--refine 60] [--jobs 2]

Each run has one thread, so that its seconds of CPU compare with the others'. DINOv2 is downloaded.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from quality import kelvin_per_count, print_table, score

from thermal4d_ros import Config, Reconstructor, open_source
from thermal4d_ros.config.load import load_config

FULL = {
    "movers.therhilo_width": 16,
    "atmosphere.model": "transmission",
    "atmosphere.view_dependence": True,
    "losses.dino_weight": 0.001,
}


def runs(cameras: list[str]) -> dict[str, dict[str, object]]:
    """Settings by name."""
    return {
        "Full": FULL,
        "No TherHiLo": FULL | {"movers.therhilo_width": 0},
        "No ATM": FULL | {"atmosphere.model": "none"},
        "8-bit input": FULL | {f"camera.{c}.encoder_topic": f"/{c}/image_agc" for c in cameras},
        "Transient alone": FULL | {"movers.persistent": False},
        "No DINO": FULL | {"losses.dino_weight": 0},
        "Defaults": {},
        "Defaults, seed 1": {"seed": 1},
    }


def measure(scene: Path, steps: int, refine: int, settings: dict[str, object]) -> dict[str, float]:
    """Scores and CPU time, online and then refined."""
    config = load_config(
        None, settings | {"kelvin_per_count": kelvin_per_count(scene), "threads": 1}
    )
    sets, results = list(open_source(scene / "bag", config)), {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        reconstructor = Reconstructor(config, history_dir=folder / "history")
        for stage in ("online", "refined"):
            start_s = time.process_time()
            if stage == "online":
                for frames in sets:
                    reconstructor.add_frames(frames, steps)
            else:
                reconstructor.refine(sets, refine)
            results[f"{stage} seconds"] = time.process_time() - start_s
            reconstructor.scene.save(folder / stage)
            scores = score(scene, folder / stage)
            results |= {f"{stage} {k}": scores[k] for k in ("moving_psnr_db", "background_mae_k")}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scene", type=Path, metavar="SCENE")
    parser.add_argument("--steps", type=int, default=8, help="for each set of frames")
    parser.add_argument("--refine", type=int, default=60, metavar="STEPS")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    scene = args.scene.resolve()
    named = runs(list(open_source(scene / "bag", Config()).cameras))
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        results = pool.map(partial(measure, scene, args.steps, args.refine), named.values())
        print_table(dict(zip(named, results, strict=True)))


if __name__ == "__main__":
    main()
