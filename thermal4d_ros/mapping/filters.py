"""Small image and volume filters."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.core.box_filter import MAXIMUM, MEAN, MINIMUM, sweep
from thermal4d_ros.render.kernels import array, fusable

_MOST_WHOLE_RADIUS = 2  # entries; reading 25 for each pixel should cost less than a second launch


def neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The entries before and after each one along a dimension, repeating the ends."""
    size = x.shape[dim]
    padded = torch.cat([x.narrow(dim, 0, 1), x, x.narrow(dim, size - 1, 1)], dim)
    return padded.narrow(dim, 0, size), padded.narrow(dim, 2, size)


def _sweep(x: Tensor, kind: int, passes: int, dims: int) -> Tensor:
    if fusable(x) and x.dtype in (torch.float32, torch.bool) and x.numel():
        sizes = (1, 1, *x.shape[-dims:])[-3:]
        given = array(x)
        flat = given.ravel().view(np.uint8 if x.dtype == torch.bool else np.float32)
        return torch.from_numpy(sweep(flat, sizes, kind, passes).view(given.dtype).reshape(x.shape))
    if not passes or not x.numel():
        return x
    # Pooling is slow on a CPU, but takes a GPU one launch where shifted copies take several.
    planes = x.reshape(-1, 1, *(1, *x.shape[-dims:])[-max(dims, 2) :]).float()
    if kind == MEAN:
        planes = _pooled_mean(planes, passes)
    elif kind == MAXIMUM:
        planes = _pooled_maximum(planes, passes, dims)
    else:
        planes = -_pooled_maximum(-planes, passes, dims)
    return planes.reshape(x.shape).to(x.dtype)


def _pooled_mean(planes: Tensor, passes: int) -> Tensor:
    """Of images [N, 1, H, W] or volumes [N, 1, D, H, W]."""
    pool = functional.avg_pool2d if planes.ndim == 4 else functional.avg_pool3d
    for _ in range(passes):
        planes = pool(functional.pad(planes, (1, 1) * (planes.ndim - 2), "replicate"), 3, 1)
    return planes


def _pooled_maximum(planes: Tensor, radius: int, dims: int) -> Tensor:
    """Of the same. A wide window goes along one axis at a time, to read far fewer entries."""
    pool = functional.max_pool2d if planes.ndim == 4 else functional.max_pool3d
    radii = radius * np.eye(planes.ndim - 2, dtype=int)[-dims:]
    for along in radii if radius > _MOST_WHOLE_RADIUS else radii.sum(0, keepdims=True):
        planes = pool(planes, (2 * along + 1).tolist(), 1, along.tolist())
    return planes


def dilate(x: Tensor, radius: int = 1, dims: int = 2) -> Tensor:
    """The maximum over a square, or cube, in the last dimensions. Masks work too."""
    return _sweep(x, MAXIMUM, radius, dims)


def erode(x: Tensor, radius: int = 1, dims: int = 2) -> Tensor:
    """The minimum over a square, or cube."""
    return _sweep(x, MINIMUM, radius, dims)


def blur(x: Tensor, passes: int = 1, dims: int = 2) -> Tensor:
    """Box blurs of width 3; each adds a variance of 2/3 along every axis."""
    return _sweep(x, MEAN, passes, dims)


def blur_weighted(x: Tensor, weights: Tensor, passes: int, dims: int = 2) -> Tensor:
    """A blur that ignores what has no weight, and so spreads values into the gaps."""
    return blur(x * weights, passes, dims) / blur(weights, passes, dims).clamp(min=1e-20)


def resize(x: Tensor, width: int, height: int, mode: str = "area") -> Tensor:
    """[H, W] to [height, width]."""
    if x.shape == (height, width):
        return x.float()
    return functional.interpolate(x[None, None].float(), (height, width), mode=mode)[0, 0]


def components(mask: Tensor) -> tuple[Tensor, int]:
    """[H, W] labels of a mask's connected parts, 0 outside it, and the number of labels."""
    count, labels = cv2.connectedComponents(array(mask.cpu()).view(np.uint8))
    return torch.from_numpy(labels).to(mask.device).long(), count


def covered_parts(labels: Tensor, count: int, mask: Tensor, least_share: float) -> Tensor:
    """[H, W] the components of which more than a share lies in a mask."""
    rows = labels.flatten().nonzero()[:, 0]
    own = labels.take(rows)
    hits = torch.bincount(own, mask.take(rows).float(), count)
    covered = hits > least_share * torch.bincount(own, minlength=count)
    return torch.zeros_like(mask).put_(rows, covered[own])
