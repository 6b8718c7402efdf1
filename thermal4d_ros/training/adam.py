"""Adam on the rows of a parameter matrix, so that only visible Gaussians cost anything."""

from typing import NamedTuple

from torch import Tensor

from thermal4d_ros.scene.gaussians import COLUMNS, MEAN

_BETAS = 0.8, 0.99  # short memories: a Gaussian gets tens of steps here, not thousands
STATE_COLUMNS = 2 * COLUMNS + 1
"""Both moments and the number of steps."""


class Rates(NamedTuple):
    """Learning rates. That of the mean is in units of the Gaussian's own size."""

    mean: float
    quat: float
    log_scale: float
    logit: float
    tone: float


def adam_step(
    params: Tensor, gradient: Tensor, state: Tensor, rates: Rates, size_m: Tensor
) -> Tensor:
    """New params [N, 12], with the state [N, 25] updated in place. Sizes are [N]."""
    first, second, steps = state.split([COLUMNS, COLUMNS, 1], 1)
    gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
    steps += 1
    first.lerp_(gradient, 1 - _BETAS[0])
    second.lerp_(gradient * gradient, 1 - _BETAS[1])
    correction = (1 - _BETAS[1] ** steps).sqrt() / (1 - _BETAS[0] ** steps)
    columns = (
        [rates.mean] * 3 + [rates.quat] * 4 + [rates.log_scale] * 3 + [rates.logit, rates.tone]
    )
    update = first / second.sqrt().add_(1e-12) * correction * params.new_tensor(columns)
    update[:, MEAN] *= size_m[:, None]
    return params - update


def pull_on_means(state: Tensor) -> Tensor:
    """[N] recent root mean square of each mean's gradient."""
    return state[:, COLUMNS:][:, MEAN].sum(1).sqrt()


def steps_taken(state: Tensor) -> Tensor:
    """[N]."""
    return state[:, -1]
