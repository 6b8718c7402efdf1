"""How far a render is from a picture."""

import torch
from torch import Tensor


def tone_errors(rendered: Tensor, tones: Tensor, clipped: Tensor) -> Tensor:
    """[H, W] rendered values less observed tones, in tones. A clipped pixel is a lower bound."""
    errors = rendered.asinh() - tones
    return torch.where(clipped, errors.clamp(max=0), errors)


def robust(errors: Tensor, knee: float) -> Tensor:
    """Quadratic within the knee, so that noise averages out, and linear past it."""
    return (errors * errors + knee * knee).sqrt()
