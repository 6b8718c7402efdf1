"""Taking a camera's drifting offset out of a keyframe, in relative mode."""

from dataclasses import replace

import torch
from torch import Tensor

from thermal4d_ros.scene import shading
from thermal4d_ros.training.keyframes import Keyframe

_OUTLIER_VALUE = 0.3
_DAMPING = 0.002  # keeps the polynomial tame where little of the picture is covered


def shade(keyframe: Keyframe, change: Tensor) -> None:
    """Move an offset from the keyframe's picture to its shading."""
    assert keyframe.shading is not None
    observation, camera = keyframe.observation, keyframe.viewpoint.camera
    offsets = shading.basis(camera.width, camera.height, change.device) @ change
    keyframe.shading += change
    keyframe.observation = replace(observation, values=observation.values - offsets)


def fit_shading(keyframe: Keyframe, rendered: Tensor, covered: Tensor, share: float) -> None:
    """Put a share of the smooth part of the picture's difference from a render into its shading."""
    camera, every = keyframe.viewpoint.camera, (slice(None, None, 4),) * 2
    terms = shading.basis(camera.width, camera.height, rendered.device)[every].flatten(0, 1)
    errors = (keyframe.observation.values - rendered)[every].flatten()
    weights = (covered & keyframe.still)[every].flatten() / (1 + (errors / _OUTLIER_VALUE) ** 2)
    normal = terms.T @ (terms * weights[:, None]) / len(terms)
    damping = _DAMPING * torch.eye(shading.TERMS, device=terms.device)
    shade(
        keyframe,
        share * torch.linalg.solve(normal + damping, terms.T @ (weights * errors) / len(terms)),
    )
