"""Refine one online scene with one process and with several, and compare time and quality.

    python benchmarks/shared_refinement.py SCENE [--steps N] [--processes N] [-- OPTIONS]

SCENE is as for quality.py, and OPTIONS are those of `reconstruct`. Each process gets one thread.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from quality import kelvin_per_count, print_table, score


def cpu_s() -> float:
    """Of all child processes so far."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scene", type=Path, metavar="SCENE")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--processes", type=int, default=2)
    split = [*sys.argv, "--"].index("--")
    args, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    scene = args.scene.resolve()
    command = ["thermal4d", "reconstruct", scene / "bag", "--set=threads=1", *options]
    command.append(f"--kelvin-per-count={kelvin_per_count(scene)}")
    torchrun = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--no-python"]
    torchrun.append(f"--nproc-per-node={args.processes}")
    with tempfile.TemporaryDirectory() as temporary:
        online = Path(temporary, "online")
        subprocess.run([*command, "--out", online], check=True, stdout=sys.stderr)
        columns = {"online": score(scene, online)}
        for count, launcher in ((1, []), (args.processes, torchrun)):
            model, before_s = shutil.copytree(online, Path(temporary, str(count))), cpu_s()
            refine = ["--out", model, f"--refine={args.steps}", "--resume"]
            subprocess.run([*launcher, *command, *refine], check=True, stdout=sys.stderr)
            costs = {
                "refinement_s": json.loads((model / "summary.json").read_text())["timings_s"][
                    "refinement"
                ],
                "cpu_s_each": (cpu_s() - before_s) / count,
            }
            columns[f"refined by {count}"] = score(scene, model) | costs
    print_table(columns)


if __name__ == "__main__":
    main()
