"""Time the rasterizer, forward and backward, against its plain PyTorch twin in the same run."""

import os
import platform
import statistics
import time
from collections.abc import Callable

import torch

from thermal4d_ros.render import Raster, rasterize
from thermal4d_ros.render.device import budget_threads
from thermal4d_ros.render.reference import rasterize_reference
from thermal4d_ros.sensing.frame import Camera


def milliseconds(
    function: Callable[..., Raster], count: int, camera: Camera, device: str, repeats: int
) -> float:
    """Median time for splats of 0.8 to 2.5 pixels spread over the picture."""
    torch.manual_seed(0)
    depth_m = 2 + 4 * torch.rand(count, 1)
    slopes = (torch.rand(count, 2) - 0.5) * torch.tensor([camera.width, camera.height]) / camera.fx
    tensors = [
        torch.cat([slopes * depth_m, depth_m], 1),
        torch.randn(count, 4),
        (0.8 + 1.7 * torch.rand(count, 3)) * depth_m / camera.fx,
        0.1 + 0.8 * torch.rand(count),
        torch.rand(count, 1),
        torch.eye(4),
    ]
    leaves = [tensor.to(device).requires_grad_() for tensor in tensors]
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function(*leaves, camera).colors.sum().backward()
        leaves[-1].grad.cpu()  # waits for the GPU
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def main() -> None:
    """Print the table."""
    large = Camera("large", 320, 256, 300.0, 300.0, 159.5, 127.5)
    small = large.resized(80, 64)
    cores = len(os.sched_getaffinity(0))
    print(f"{platform.machine()}, {cores} cores, torch {torch.__version__}")
    rows = [("cpu", 1), ("cpu", cores)] + [("cuda", cores)] * torch.cuda.is_available()
    for device, threads in rows:
        budget_threads(threads)
        name = torch.cuda.get_device_name() if device == "cuda" else f"CPU, {threads} threads"
        full = milliseconds(rasterize, 50_000, large, device, 40)
        ours = milliseconds(rasterize, 3_125, small, device, 40)
        plain = milliseconds(rasterize_reference, 3_125, small, device, 2)
        print(
            f"{name}: 50,000 splats at 320x256 in {full:.1f} ms; "
            f"3,125 at 80x64 {plain / ours:.0f} times as fast as the reference"
        )


if __name__ == "__main__":
    main()
