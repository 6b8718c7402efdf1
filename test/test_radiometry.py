from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thermal4d_ros.config import CameraConfig, Config
from thermal4d_ros.config.sensing import PresetName
from thermal4d_ros.errors import InputError
from thermal4d_ros.sensing.gain import GainSwitchError
from thermal4d_ros.sensing.presets import PRESETS
from thermal4d_ros.sensing.radiometry import Radiometer, rig_radiometers

seeds = st.integers(0, 2**32 - 1)


def meter(top_scale=None, **camera):
    return Radiometer("cam", CameraConfig(**camera), Config(kelvin_per_count=top_scale))


def counts(kelvin, scale, noise_k=0.05, seed=0, ceiling_k=np.inf):
    noisy = kelvin + np.random.default_rng(seed).normal(0, noise_k, kelvin.shape)
    return np.rint(np.minimum(noisy, ceiling_k) / scale).clip(0, 65535).astype(np.uint16)


def flame(peak_k=1000.0, radius_px=7.0):
    y, x = np.mgrid[-30:30, -40:40]
    return 295 + (peak_k - 295) * np.exp(-(x**2 + y**2) / (2 * radius_px**2))


def mottled():
    y, x = np.mgrid[-30:30, -40:40]
    return 295 + 2 * np.sin(x / 3) * np.cos(y / 4)


def cabinet(kelvin):
    image = np.full((60, 80), 295.0)
    image[10:40, 20:50] = kelvin
    return image


@pytest.mark.parametrize(
    ("camera", "value"),
    [
        ({"preset": "boson"}, np.uint16(30015)),
        ({"preset": "gazebo"}, np.uint16(30015)),
        ({"preset": "lepton"}, np.uint16(30015)),
        ({"preset": "infiray"}, np.uint16(19210)),
        ({"preset": "optris"}, np.uint16(1270)),
        ({"preset": "seek"}, np.float32(27)),
        ({"preset": "seek"}, np.uint16(4288)),
        ({"preset": "ax5"}, np.uint16(7504)),
        ({"preset": "ax5", "gain": "Low", "offset_k": 0.15}, np.uint16(750)),
        ({"preset": "a70"}, np.uint16(30015)),
        ({"preset": "a70", "gain": "low", "offset_k": 0.05}, np.uint16(3001)),
        ({"preset": "boson", "gain": "low", "offset_k": 0.01}, np.uint16(15007)),
        ({"preset": "lepton", "gain": "low", "offset_k": 0.05}, np.uint16(3001)),
        ({"preset": "gazebo", "offset_k": 0.15}, np.uint8(100)),
        ({"preset": "celsius"}, np.float64(27)),
        ({"preset": "kelvin"}, np.float32(300.15)),
        ({"preset": "boson", "swap_bytes": True}, np.uint16(30015).byteswap()),
        ({"kelvin_per_count": 1, "offset_k": 273.15}, np.float32(27)),
        ({"kelvin_per_count": 3.0015}, np.uint8(100)),
    ],
)
def test_27_celsius_in_each_drivers_units(camera, value):
    image, clipped = meter(top_scale=0.5, **camera).convert(np.full((4, 4), value))
    np.testing.assert_allclose(image, 300.15, atol=0.011)
    assert clipped is None


@given(st.floats(0.02, 0.5), st.floats(0, 270), seeds)
def test_kelvin_comes_back_within_half_a_count(scale, offset_k, seed):
    kelvin = np.random.default_rng(seed).uniform(280, 1200, (8, 8))
    pixels = counts(kelvin - offset_k, scale, noise_k=0)
    image, _ = meter(kelvin_per_count=scale, offset_k=offset_k).convert(pixels)
    assert abs(image - kelvin).max() <= scale / 2 + 1e-3


@given(st.floats(375, 640), st.sampled_from([0.01, 0.04, 0.1]), st.booleans(), seeds)
def test_any_ceiling_is_found_on_a_flame(ceiling_k, scale, noisy, seed):
    pixels = counts(flame(), scale, 0.05 * noisy, seed, ceiling_k)
    _, clipped = meter(scale).convert(pixels)
    np.testing.assert_array_equal(clipped, pixels == pixels.max())


@given(st.floats(330, 640), st.sampled_from([0.01, 0.04]), seeds)
def test_a_uniformly_hot_cabinet_is_not_a_ceiling(kelvin, scale, seed):
    assert meter(scale).convert(counts(cabinet(kelvin), scale, seed=seed))[1] is None


def test_nor_is_it_when_counts_are_too_coarse_to_show_noise():
    assert meter(0.4).convert(counts(cabinet(432.0), 0.4, noise_k=0.03))[1] is None


def test_a_plate_hotter_than_the_ceiling_is_clipped():
    _, clipped = meter(0.01).convert(counts(cabinet(900), 0.01, ceiling_k=437))
    assert clipped.sum() == 900


def test_a_stuck_pixel_does_not_hide_the_ceiling():
    pixels = counts(flame(), 0.01, ceiling_k=437)
    pixels[0, 0] = 65535
    np.testing.assert_array_equal(meter(0.01).convert(pixels)[1], pixels >= 43700)


def test_a_found_ceiling_marks_single_pixels_until_the_camera_reads_past_it():
    camera, spark = meter(0.01), counts(flame(radius_px=0.3), 0.01, ceiling_k=455)
    camera.convert(counts(flame(), 0.01, ceiling_k=455))
    assert camera.convert(spark)[1].sum() == 1
    assert camera.convert(counts(flame(600), 0.01))[1] is None


@pytest.mark.parametrize(
    ("camera", "ceiling_k"),
    [({"preset": "lepton"}, 454.2), ({"ceiling_k": 423.155}, 423.15), ({}, np.inf)],
)
def test_a_known_ceiling_marks_a_single_pixel_at_once(camera, ceiling_k):
    spark = counts(flame(radius_px=0.3), 0.01, ceiling_k=ceiling_k)
    assert meter(0.01, **camera).convert(spark)[1].sum() == 1


def test_holes_are_unknown_but_an_overflow_is_hot():
    pixels = np.array([[300, 0, np.nan, np.inf, 500]], np.float32)
    image, clipped = meter(1.0).convert(pixels)
    np.testing.assert_array_equal(image, [[300, np.nan, np.nan, 500, 500]])
    assert clipped.tolist() == [[False, False, False, True, False]]


def test_ignored_boxes_are_unknown():
    image, clipped = meter(0.01, ignore_px=(20, 10, 50, 40)).convert(counts(cabinet(900), 0.01))
    np.testing.assert_array_equal(np.isnan(image), cabinet(900) == 900)
    assert clipped is None


def test_without_a_scale_colour_is_intensity():
    camera = meter()
    image, clipped = camera.convert(np.array([[[0, 0, 200], [253, 255, 252]]], np.uint8))
    assert not camera.radiometric
    assert image.tolist() == [[60, 254]]
    assert clipped.tolist() == [[False, True]]


@pytest.mark.parametrize(
    ("camera", "pixels", "message"),
    [
        ({"top_scale": 3.0}, np.full((2, 2), 99, np.uint8), "8-bit.*16-bit stream"),
        ({"preset": "boson"}, np.full((2, 2, 3), 99, np.uint8), "colour.*video_mode:=RAW16"),
        ({"preset": "celsius"}, np.full((2, 2), 4000, np.uint16), "32FC1"),
        ({"preset": "lepton"}, np.full((2, 2), 99, np.uint8), "pixel_format: mono16"),
        ({"kelvin_per_count": 3}, np.full((2, 2, 3), (9, 99, 199), np.uint8), "colour.*RAW16"),
        ({"preset": "boson"}, np.full((2, 2), 21500, np.uint16), "215 K.*radiometric model"),
        ({"preset": "ax5"}, np.full((2, 2), 3000, np.uint16), "TemperatureLinearMode to On"),
        ({"preset": "boson"}, np.arange(65536, dtype=np.uint16).reshape(256, -1), "followed the"),
        ({"preset": "a70", "gain": "low"}, np.full((2, 2), 29500, np.uint16), "2950 K.*IRFormat"),
        ({"preset": "infiray", "gain": "low"}, None, "low gain is not known"),
        ({"preset": "boson"}, counts(flame(300), 0.01).byteswap(), "swap_bytes"),
        ({"top_scale": 0.01}, np.full((2, 2), 7400, np.uint16), "median of 74 K"),
        ({"top_scale": 1.0}, np.full((2, 2), 21, np.float32), "Celsius"),
        ({"ceiling_k": 455}, None, "no scale"),
    ],
)
def test_what_cannot_be_kelvin_is_refused(camera, pixels, message):
    with pytest.raises(InputError, match=message):
        meter(**camera).convert(pixels)


def test_a_rig_is_all_kelvin_or_all_relative():
    with pytest.raises(InputError, match=r"camera\.b\.kelvin_per_count"):
        rig_radiometers({"a": CameraConfig(preset="lepton"), "b": CameraConfig()}, Config())


def test_every_preset_can_be_named():
    assert set(get_args(PresetName)) == set(PRESETS)


def test_a_cold_store_is_accepted_once_it_is_declared():
    camera = Radiometer("cam", CameraConfig(preset="boson"), Config(ambient_k=220))
    assert camera.convert(np.full((2, 2), 21500, np.uint16))[0].max() == pytest.approx(215)


@pytest.mark.parametrize(
    ("camera", "value", "doubt"),
    [
        ({"preset": "ax5"}, 7400, "unverified scale"),
        ({"preset": "boson", "gain": "low"}, 15000, "unverified scale"),
        ({"preset": "seek"}, 4000, "unverified mono16 scale"),
        ({"preset": "optris"}, 2500, "over 423 K"),
        ({"preset": "ax5", "kelvin_per_count": 0.04}, 7400, ""),
        ({"preset": "boson"}, 30000, ""),
    ],
)
def test_a_doubtful_scale_says_so(camera, value, doubt):
    camera = meter(**camera)
    camera.convert(np.full((2, 2), value, np.uint16))
    assert doubt in camera.doubt
    assert bool(doubt) == bool(camera.doubt)


def planck_counts(kelvin, r, b, f, o):
    return r / (np.exp(b / kelvin) - f) + o


@given(st.floats(2e5, 4e5), st.floats(1300, 1600), st.floats(0.5, 2), st.floats(-500, 900), seeds)
def test_planck_counts_come_back_within_half_a_count(r, b, f, o, seed):
    exact = planck_counts(np.random.default_rng(seed).uniform(280, 600, (8, 8)), r, b, f, o)
    for pixels in (np.rint(exact).astype(np.uint16), exact.astype(np.float32)):
        image, _ = meter(top_scale=0.5, planck_rbfo=(r, b, f, o)).convert(pixels)
        assert abs(planck_counts(image.astype(float), r, b, f, o) - exact).max() < 0.52


def test_planck_counts_off_the_curve_are_unknown_below_and_clipped_above():
    pixels = np.array([[90, 3000, 3100, 40000, 65000]], np.uint16)
    image, clipped = meter(planck_rbfo=(3e4, 1428, 0.5, 100)).convert(pixels)
    assert np.isnan(image).tolist() == [[True, False, False, False, False]]
    assert clipped.tolist() == [[False, False, False, True, True]]


@given(st.sampled_from(sorted(PRESETS)), st.sampled_from(["u1", "u2", "i2", "f4"]), seeds)
def test_whatever_follows_a_good_image_is_refused_or_keeps_its_order(preset, kind, seed):
    """No value, however odd, may read cooler than a smaller one."""
    camera, mode = meter(preset=preset), PRESETS[preset].modes[0]
    good = np.full((16, 16), (295 - mode.offset_k) / mode.kelvin_per_count)
    camera.convert(good.astype("f4" if mode.kind == "float" else "u2"))
    pixels = np.frombuffer(np.random.default_rng(seed).bytes(256 * int(kind[1])), kind)
    pixels = np.sort(pixels[~np.isnan(pixels)])[None]
    try:
        image, clipped = camera.convert(pixels)
    except InputError:
        return
    known = ~np.isnan(image[0])
    assert (np.diff(known.astype(int)) >= 0).all()
    assert (np.diff(image[0, known]) >= 0).all()
    assert ((image[0, known] >= 100) & (image[0, known] <= 5000)).all()
    assert clipped is None or (np.diff(clipped[0].astype(int)) >= 0).all()


@pytest.mark.parametrize("start", ["high", "low"])
@pytest.mark.parametrize("preset", ["a70", "ax5", "boson", "lepton"])
def test_a_presets_gain_is_followed_there_and_back(preset, start):
    scales = {mode.gain: mode.kelvin_per_count for mode in PRESETS[preset].modes}
    confirmed = {"kelvin_per_count": scales["high"]} if start == "high" else {}
    camera, room = meter(preset=preset, **confirmed), mottled()
    for seed, gain in enumerate([start, "high", "low", "low", "high", "low"]):
        scene = room + (flame(400) - 295) * (gain == "low")
        image, _ = camera.convert(counts(scene, scales[gain], seed=seed))
        np.testing.assert_allclose(image, scene, atol=0.5)


@pytest.mark.parametrize("camera", [{"preset": "boson", "gain": "low"}, {"kelvin_per_count": 0.02}])
@pytest.mark.parametrize("noise_k", [0.05, 30])
def test_a_flashover_to_twice_the_kelvin_is_no_gain_switch(camera, noise_k):
    camera, room = meter(**camera), mottled()
    camera.convert(counts(room, 0.02))
    for seed in range(3):
        image, _ = camera.convert(counts(room + 295, 0.02, noise_k, seed))
        assert image.mean() == pytest.approx(590, abs=2)


@pytest.mark.parametrize("camera", [{"preset": "boson"}, {"kelvin_per_count": 0.01}])
def test_a_turn_to_the_cold_sky_and_slowly_back_loses_no_image(camera):
    camera = meter(**camera)
    for sky in (0, *np.linspace(1, 0, 12)):
        scene = mottled() * (1 - sky) + 170 * sky
        np.testing.assert_allclose(camera.convert(counts(scene, 0.01))[0], scene, atol=0.5)


@pytest.mark.parametrize(("scale", "other"), [(0.01, 0.02), (0.04, 0.4), (0.1, 0.01)])
def test_a_switch_to_an_unknown_scale_is_refused_until_it_is_undone(scale, other):
    camera = meter(scale)
    camera.convert(counts(flame(400), scale))
    for peak_k in (410, 600):
        with pytest.raises(GainSwitchError, match="changes gain"):
            camera.convert(counts(flame(peak_k), other))
    assert camera.convert(counts(flame(400), scale))[0].max() == pytest.approx(400, abs=0.5)


@pytest.mark.parametrize("ceiling_k", [455, 590, 655])
def test_fire_that_fills_the_image_at_once_and_leaves_it_is_no_gain_switch(ceiling_k):
    camera, room, blaze = meter(0.01), counts(flame(296), 0.01), flame(1500, 60)
    camera.convert(room)
    assert camera.convert(counts(blaze, 0.01, ceiling_k=ceiling_k))[1].all()
    assert camera.convert(room)[1] is None
