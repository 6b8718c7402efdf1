"""The images of TherHiLo's attention."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from thermal4d_ros import InputError
from thermal4d_ros.cli.attention import draw_attention, spectrum_db
from thermal4d_ros.scene.therhilo import TherHiLo
from thermal4d_ros.sim import Simulation

FRAME, LATER = (Simulation(width=80, height=60).frames(t_s)[0] for t_s in (0, 3))


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    return TherHiLo(8).eval()


def test_a_wave_puts_its_power_at_its_frequency():
    wave = torch.cos(2 * torch.pi * 0.2 * torch.arange(10)).expand(3, 8, 10).permute(1, 2, 0)
    expected = np.zeros((8, 10))
    expected[4, [3, 7]] = 0.5
    assert 10 ** (spectrum_db(wave) / 10) == pytest.approx(expected, abs=1e-5)


def test_high_heads_hold_more_of_their_power_in_detail_than_low_heads(encoder):
    stages = encoder.attention(torch.tensor(FRAME.image))
    assert [(s.stage, round(s.high_heads, 3)) for s in stages] == [(3, 1.2), (4, 2.4)]
    for stage in stages:
        high, low = (1 - 10 ** (spectrum_db(x).max() / 10) for x in (stage.high, stage.low))
        assert high > 3 * low


def test_it_draws_the_encoders_own_stream_where_there_is_one(encoder, tmp_path):
    images = []
    for frame in (FRAME, LATER, replace(FRAME, encoder_image=LATER.image)):
        draw_attention(encoder.state_dict(), [[FRAME], [frame]], 1, tmp_path / "new/a.png")
        images.append((tmp_path / "new/a.png").read_bytes())
    assert images[0] != images[1] == images[2]


def test_no_encoder_and_no_such_frame_are_clear_errors(encoder, tmp_path):
    with pytest.raises(InputError, match="therhilo_width 0"):
        draw_attention({}, [[FRAME]], 0, tmp_path / "a.png")
    with pytest.raises(InputError, match="past the end"):
        draw_attention(encoder.state_dict(), [[FRAME]], 1, tmp_path / "a.png")
