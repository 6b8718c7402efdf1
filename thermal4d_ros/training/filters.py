"""Small image and volume filters in torch, written with shifts, which beat pooling on a CPU."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The entries before and after each one along a dimension, repeating the ends."""
    size = x.shape[dim]
    padded = torch.cat([x.narrow(dim, 0, 1), x, x.narrow(dim, size - 1, 1)], dim)
    return padded.narrow(dim, 0, size), padded.narrow(dim, 2, size)


def _sweep(x: Tensor, combine: Callable[..., Tensor], passes: int, dims: int) -> Tensor:
    for _ in range(passes):
        for dim in range(-dims, 0):
            x = combine(x, *neighbours(x, dim))
    return x


def dilate(x: Tensor, radius: int = 1, dims: int = 2) -> Tensor:
    """The maximum over a square, or cube, in the last dimensions. Masks work too."""
    return _sweep(x, lambda a, b, c: a.maximum(b).maximum(c), radius, dims)


def erode(x: Tensor, radius: int = 1, dims: int = 2) -> Tensor:
    """The minimum over a square, or cube."""
    return _sweep(x, lambda a, b, c: a.minimum(b).minimum(c), radius, dims)


def blur(x: Tensor, passes: int = 1, dims: int = 2) -> Tensor:
    """Box blurs of width 3; each adds a variance of 2/3 along every axis."""
    return _sweep(x, lambda a, b, c: (a + b).add_(c).mul_(1 / 3), passes, dims)


def blur_weighted(x: Tensor, weights: Tensor, passes: int, dims: int = 2) -> Tensor:
    """A blur that ignores what has no weight, and so spreads values into the gaps."""
    return blur(x * weights, passes, dims) / blur(weights, passes, dims).clamp(min=1e-20)


def resize(x: Tensor, width: int, height: int, mode: str = "area") -> Tensor:
    """[H, W] to [height, width]."""
    return functional.interpolate(x[None, None].float(), (height, width), mode=mode)[0, 0]


def components(mask: Tensor) -> tuple[Tensor, int]:
    """[H, W] labels of a mask's connected parts, 0 outside it, and the number of labels."""
    count, labels = cv2.connectedComponents(mask.cpu().numpy().astype(np.uint8))
    return torch.tensor(labels, dtype=torch.long, device=mask.device), count


def share_by_label(labels: Tensor, count: int, mask: Tensor) -> Tensor:
    """[H, W] the share of each pixel's component that lies in a mask."""
    hits = torch.bincount(labels[mask], minlength=count)
    return (hits / torch.bincount(labels.flatten(), minlength=count).clamp(min=1))[labels]
