"""Small linear systems, solved on the host whatever the device.

On a GPU torch gives them to cuSOLVER, which makes the host wait just the same, and which does not
load with some Jetson wheels.
"""

import torch
from torch import Tensor


def solve(matrices: Tensor, right: Tensor) -> Tensor:
    """As `torch.linalg.solve`."""
    solution: Tensor = torch.linalg.solve(matrices.cpu(), right.cpu())
    return solution.to(matrices.device)


def inverse(matrices: Tensor) -> Tensor:
    """As `torch.linalg.inv`."""
    inverted: Tensor = torch.linalg.inv(matrices.cpu())
    return inverted.to(matrices.device)
