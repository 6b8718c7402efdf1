"""Count what the CUDA path asks of a GPU, on the tests' stand-in device. It needs no GPU."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))

import stand_in

stand_in.install()

from stand_in_runs import costs  # noqa: E402

from thermal4d_ros.sim import Robot, Simulation  # noqa: E402


def main() -> None:
    """Print the table."""
    spent = costs(Simulation(rig=Robot(start_x_m=1.5), duration_s=0.6, width=96, height=72))
    first, *later = spent["sets"]
    mean = {kind: round(sum(one[kind] for one in later) / len(later)) for kind in first}
    rows = {
        "A step on the surfaces": spent["step"],
        "A view of surfaces and flames": spent["view"],
        "The first stereo set": first,
        f"A set with 4 steps, mean of the next {len(later)}": mean,
    }
    print("| | Launches | Waits |\n|---|---|---|")
    for name, row in rows.items():
        print(f"| {name} | {row['launches']:,} | {row['waits']:,} |")


if __name__ == "__main__":
    main()
