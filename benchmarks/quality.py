"""Reconstruct benchmark scenes with the `thermal4d` command, and score the answers.

    python benchmarks/quality.py SCENE... [--out DIR] [-- OPTIONS OF RECONSTRUCT]

A SCENE holds bag/, scene.yaml and truth/, with the scorer score.py in the folder above it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import hardware
from ruamel.yaml import YAML


def kelvin_per_count(scene: Path) -> float:
    """The scale of a scene's counts."""
    return YAML(typ="safe").load(scene / "scene.yaml")["kelvin_per_count"]


def score(scene: Path, model: Path) -> dict[str, float]:
    """Have a saved model answer a scene's views and queries, and score them."""
    answers, truth = model / "answers", scene / "truth"
    for arguments in (
        ["render", model, "--views", truth / "views.json", "--out", answers / "views"],
        ["query", model, "--points", truth / "queries.npz", "--out", answers / "probes.npz"],
    ):
        subprocess.run(["thermal4d", *arguments], check=True, stdout=sys.stderr)
    scorer = [sys.executable, "-B", scene.parent / "score.py", scene, answers, "--json"]
    return json.loads(subprocess.run(scorer, check=True, stdout=subprocess.PIPE).stdout)


def print_table(columns: dict[str, dict[str, float]]) -> None:
    """Markdown, with a column for each run."""
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for metric in dict.fromkeys(name for scores in columns.values() for name in scores):
        cells = (f"{s[metric]:.4g}" if metric in s else "" for s in columns.values())
        print(f"| `{metric}` | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scenes", type=Path, nargs="+", metavar="SCENE")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the models here")
    split = [*sys.argv, "--"].index("--")
    args, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    columns = {}
    with tempfile.TemporaryDirectory() as temporary:
        for scene in map(Path.resolve, args.scenes):
            model, start_s = (args.out or Path(temporary)) / scene.name, time.monotonic()
            command = ["thermal4d", "reconstruct", scene / "bag", "--out", model, *options]
            scale = f"--kelvin-per-count={kelvin_per_count(scene)}"
            subprocess.run([*command, scale], check=True, stdout=sys.stderr)
            columns[scene.name] = score(scene, model) | {"seconds": time.monotonic() - start_s}
    print(f"{hardware()}\n")
    print_table(columns)


if __name__ == "__main__":
    main()
