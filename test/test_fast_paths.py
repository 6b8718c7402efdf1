"""What is rewritten for a CPU's sake gives what plain torch gives."""

import torch

from thermal4d_ros.scene.scale import tones_of, values_of
from thermal4d_ros.training.adam import STATE_COLUMNS, step_fused, step_in_torch


def test_tones_are_asinh_in_value_and_gradient():
    values = torch.tensor([-3e3, -6, -1e-3, -0.0, 0, 1e-4, 0.5, 40, 1e6], requires_grad=True)
    ours, theirs = tones_of(values), values.asinh()
    torch.testing.assert_close(ours, theirs, atol=2e-7, rtol=1e-6)
    torch.testing.assert_close(*(torch.autograd.grad(t.sum(), values) for t in (ours, theirs)))
    torch.testing.assert_close(values_of(ours), values)


def test_the_fused_adam_step_follows_its_torch_twin():
    torch.manual_seed(0)
    ours = theirs = torch.randn(50, 12)
    states, rates, size_m = torch.zeros(2, 50, STATE_COLUMNS), torch.rand(12), torch.rand(50)
    for step in range(20):
        gradient = torch.randn(50, 12) * torch.logspace(-6, 3, 50)[:, None]
        gradient[step, :3] = torch.tensor([torch.nan, torch.inf, 0])
        ours = step_fused(ours, gradient, states[0], rates, size_m)
        theirs = step_in_torch(theirs, gradient, states[1], rates, size_m)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)
