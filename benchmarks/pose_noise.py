"""What noise on the poses costs a benchmark scene, and how much of it refinement wins back.

python benchmarks/pose_noise.py SCENE [--noise rig smooth camera]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from quality import kelvin_per_count, print_table, score
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from thermal4d_ros import Config, Frame, Reconstructor, open_source

METRICS = (
    "background_mae_k",
    "depth_median_rel",
    "moving_psnr_db",
    "velocity_residual_cosine",
    "velocity_rel_l2",
    "hazard_recall",
    "hazard_precision",
    "flux_median_factor",
)
NOISES = ("rig", "smooth", "camera")
SIGMAS = np.repeat([0.02, np.radians(0.5)], 3)  # along and about each axis
TF_HZ = 50
SMOOTH_S = 0.5


def with_noise(sets: list[list[Frame]], noise: str, seed: int) -> list[list[Frame]]:
    """Disturb the whole rig anew with each /tf message, or smoothly, or each frame on its own."""
    random = np.random.default_rng(seed)
    stamps_ns = [frame.stamp_ns for frames in sets for frame in frames]
    start_ns, margin = min(stamps_ns), round(4 * SMOOTH_S * TF_HZ)
    ticks = np.arange(-margin, (max(stamps_ns) - start_ns) / 1e9 * TF_HZ + margin)
    draws = random.standard_normal((len(ticks), 6))
    if noise == "smooth":
        width = SMOOTH_S * TF_HZ
        draws = gaussian_filter1d(draws, width, axis=0) * np.sqrt(2 * np.sqrt(np.pi) * width)

    def disturbed(frame: Frame, rig_m: np.ndarray) -> Frame:
        pose, tick = frame.world_from_camera.copy(), (frame.stamp_ns - start_ns) / 1e9 * TF_HZ
        if noise == "camera":
            error, pivot_m = SIGMAS * random.standard_normal(6), pose[:3, 3]
        else:
            error, pivot_m = SIGMAS * [np.interp(tick, ticks, axis) for axis in draws.T], rig_m
        turn = Rotation.from_rotvec(error[3:]).as_matrix()
        pose[:3, 3] = turn @ (pose[:3, 3] - pivot_m) + pivot_m + error[:3]
        pose[:3, :3] = turn @ pose[:3, :3]
        return replace(frame, world_from_camera=pose)

    centres_m = [np.mean([f.world_from_camera[:3, 3] for f in frames], 0) for frames in sets]
    return [[disturbed(f, c) for f in frames] for frames, c in zip(sets, centres_m, strict=True)]


def run(scene: Path, sets: list[list[Frame]], config: Config) -> dict[str, float]:
    """Reconstruct and score."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, start_s = Path(temporary), time.process_time()
        reconstructor = Reconstructor(config, history_dir=folder / "history")
        for frames in sets:
            reconstructor.add_frames(frames)
        cpu_s = time.process_time() - start_s
        reconstructor.scene.save(folder / "model")
        scores = score(scene, folder / "model")
    return {metric: scores[metric] for metric in METRICS if metric in scores} | {"cpu_s": cpu_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scene", type=Path, metavar="SCENE")
    parser.add_argument("--noise", nargs="+", choices=NOISES, default=NOISES)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    scene = args.scene.resolve()
    rig = {"kelvin_per_count": kelvin_per_count(scene)}
    on, off = (Config.model_validate(rig | {"calibration": {"poses": p}}) for p in (True, False))
    sets = list(open_source(scene / "bag", on))
    columns = {"exact": run(scene, sets, on)}
    for noise in args.noise:
        noisy = with_noise(sets, noise, args.seed)
        columns[f"{noise}, as given"] = run(scene, noisy, off)
        columns[f"{noise}, refined"] = run(scene, noisy, on)
    print_table(columns)


if __name__ == "__main__":
    main()
