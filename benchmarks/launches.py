"""Count what the CUDA path asks of a GPU, on the tests' stand-in device. It needs no GPU."""

import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))

import stand_in

stand_in.install()

from stand_in_runs import costs  # noqa: E402

from thermal4d_ros.sim import Robot, Simulation, Walker  # noqa: E402


def main() -> None:
    """Print the table."""
    drive = Simulation(rig=Robot(start_x_m=1.5), duration_s=0.6, width=96, height=72)
    spent, busy = costs(drive), costs(replace(drive, walker=Walker((3.4, 0.9), 0.5, speed_m_s=1.2)))
    if not busy["gaussians"]["movers"]:
        sys.exit("error: the walker was not found")
    first, *later = spent["sets"]
    mean = {kind: round(sum(one[kind] for one in later) / len(later)) for kind in first}
    rows = {
        "A step on the surfaces": spent["step"],
        "The same step by autograd": spent["autograd"],
        "A view of surfaces and flames": spent["view"],
        "The same with someone walking": busy["view"],
        "The first stereo set": first,
        f"A set with 4 steps, mean of the next {len(later)}": mean,
    }
    print("| | Launches | Waits |\n|---|---|---|")
    for name, row in rows.items():
        print(f"| {name} | {row['launches']:,} | {row['waits']:,} |")


if __name__ == "__main__":
    main()
