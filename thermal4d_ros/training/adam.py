"""Adam on the rows of a parameter matrix, so that only visible Gaussians cost anything."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from thermal4d_ros.render.projection import OPTIONS, Floats
from thermal4d_ros.scene.gaussians import COLUMNS, MEAN, TONE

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

    def times(self, pace: float) -> "Rates":
        """All rates, scaled."""
        return Rates(*(rate * pace for rate in self))


def adam_direction(gradient: Tensor, state: Tensor) -> Tensor:
    """[N, C] of about unit size, with the state [N, 2C + 1] updated in place."""
    first, second, steps = state.split([gradient.shape[1], gradient.shape[1], 1], 1)
    gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
    steps += 1
    first.lerp_(gradient, 1 - _BETAS[0])
    second.lerp_(gradient * gradient, 1 - _BETAS[1])
    correction = (1 - _BETAS[1] ** steps).sqrt() / (1 - _BETAS[0] ** steps)
    return first / second.sqrt().add_(1e-12) * correction


def adam_step(
    params: Tensor, gradient: Tensor, state: Tensor, rates: Rates, size_m: Tensor
) -> Tensor:
    """New params [N, 12], with the state [N, 25] updated in place. Sizes are [N]."""
    columns = (
        [rates.mean] * 3 + [rates.quat] * 4 + [rates.log_scale] * 3 + [rates.logit, rates.tone]
    )
    step = step_in_torch if params.is_cuda else step_fused
    return step(params.detach(), gradient, state, params.new_tensor(columns), size_m)


def step_in_torch(
    params: Tensor, gradient: Tensor, state: Tensor, rates: Tensor, size_m: Tensor
) -> Tensor:
    """`adam_step` on any device, with a rate [12] for each column."""
    update = adam_direction(gradient, state) * rates
    update[:, MEAN] *= size_m[:, None]
    return params - update


def step_fused(
    params: Tensor, gradient: Tensor, state: Tensor, rates: Tensor, size_m: Tensor
) -> Tensor:
    """The same in one pass over a CPU's memory."""
    stepped = params.clone(memory_format=torch.contiguous_format)
    inputs = (tensor.detach().contiguous().numpy() for tensor in (gradient, rates, size_m))
    _step_rows(stepped.numpy(), state.numpy(), *inputs)
    return stepped


@njit(**OPTIONS)
def _step_rows(
    params: Floats, state: Floats, gradient: Floats, rates: Floats, size_m: Floats
) -> None:
    fast, slow = np.float32(_BETAS[0]), np.float32(_BETAS[1])
    one, least = np.float32(1), np.float32(1e-12)
    for row in range(len(params)):
        steps = state[row, -1] = state[row, -1] + one
        correction = np.sqrt(one - slow**steps) / (one - fast**steps)
        for k in range(COLUMNS):
            slope = gradient[row, k] if np.isfinite(gradient[row, k]) else np.float32(0)
            first = state[row, k] = fast * state[row, k] + (one - fast) * slope
            second = slow * state[row, COLUMNS + k] + (one - slow) * slope * slope
            state[row, COLUMNS + k] = second
            rate = rates[k] * size_m[row] if k < 3 else rates[k]
            params[row, k] -= rate * correction * first / (np.sqrt(second) + least)


def pull_on_means(state: Tensor) -> Tensor:
    """[N] recent root mean square of each mean's gradient."""
    return state[:, COLUMNS:][:, MEAN].sum(1).sqrt()


def pull_on_tones(state: Tensor) -> Tensor:
    """[N] recent root mean square of each tone's gradient."""
    return (state[:, COLUMNS + TONE] / (1 - _BETAS[1] ** steps_taken(state).clamp(min=1))).sqrt()


def steps_taken(state: Tensor) -> Tensor:
    """[N]."""
    return state[:, -1]


class DenseAdam:
    """Adam on whole tensors. torch's own loads its compiler, which delays start-up by seconds."""

    def __init__(self, tensors: Iterable[Tensor], rate: float) -> None:
        self._entries = [(t, torch.zeros_like(t), torch.zeros_like(t)) for t in tensors]
        self._rate = rate
        self._steps = 0

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """Follow the gradients at a share of the rate, and clear them."""
        self._steps += 1
        correction = (1 - _BETAS[1] ** self._steps) ** 0.5 / (1 - _BETAS[0] ** self._steps)
        for tensor, first, second in self._entries:
            if tensor.grad is not None:
                gradient, tensor.grad = tensor.grad.nan_to_num_(0.0, 0.0, 0.0), None
                first.lerp_(gradient, 1 - _BETAS[0])
                second.lerp_(gradient * gradient, 1 - _BETAS[1])
                size = -pace * self._rate * correction
                tensor.addcdiv_(first, second.sqrt().add_(1e-12), value=size)
