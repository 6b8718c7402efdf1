"""Folders of videos, and the LED board rendered row by row."""

import cv2
import numpy as np
import pytest
from recordings import write_model

from thermal4d_ros.config.load import load_config
from thermal4d_ros.config.sensing import LedBoardConfig
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.source import open_source
from thermal4d_ros.sensing.led_board import WRAP_S, BoardClock, LedBoard

WIDTH, HEIGHT, ROW_S = 160, 400, 3e-6
LEDS = [(20 + 14 * (i % 2), 100 + 24 * (i // 2)) for i in range(16)]
STRIPS = [((70 + 8 * i, 30), (70 + 8 * i, 370)) for i in range(5)]


def board(exposure_s=3e-4, turn=lambda x, y: (x, y), **settings):
    return {
        "leds_px": [v for point in LEDS for v in turn(*point)],
        "strips_px": [v for strip in STRIPS for point in strip for v in turn(*point)],
        "row_time_s": ROW_S,
        "exposure_s": exposure_s,
        **settings,
    }


def render(t_s, exposure_s=3e-4, gain=1.5):
    """Each row gathers light for its own exposure. Then gamma, blur and noise."""
    moments_s = t_s + ROW_S * np.arange(HEIGHT)[:, None] + np.linspace(0, exposure_s, 100)
    count, slot = np.divmod((moments_s // 8e-4).astype(int), 5)
    code = count % 2**15 ^ count % 2**15 >> 1
    light = np.full((HEIGHT, WIDTH), 0.01)
    for bit, (x, y) in enumerate(LEDS):
        lit = (code >> bit) % 2 if bit < 15 else count % 2 == 0
        light[y - 3 : y + 4, x - 3 : x + 4] += gain * lit[y - 3 : y + 4].mean(1, keepdims=True)
    for index, ((x, top), (_, bottom)) in enumerate(STRIPS):
        lit = (slot == index)[top:bottom].mean(1, keepdims=True) * max(1, exposure_s / 8e-4)
        light[top:bottom, x - 2 : x + 3] += gain * lit
    values = 255 * cv2.GaussianBlur(light, (0, 0), 0.7) ** (1 / 2.2)
    values += np.random.default_rng(round(t_s * 1e6)).normal(0, 3, values.shape)
    return values.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("exposure_s", [5e-5, 3e-4, 1e-3])
def test_the_board_is_read_at_every_phase(exposure_s):
    reader = LedBoard(LedBoardConfig(**board(exposure_s)), WIDTH, HEIGHT)
    rng = np.random.default_rng(0)
    times_s = 0.004 * rng.integers(1, 2**15 - 1, 60) + np.linspace(0, 0.004, 60)
    errors_s = abs(np.array([reader.read_s(render(t_s, exposure_s)) - t_s for t_s in times_s]))
    assert np.median(errors_s) < 15e-6
    assert errors_s.max() < 60e-6


def test_a_camera_on_its_side_and_a_dark_board():
    turned = board(turn=lambda x, y: (HEIGHT - 1 - y, x), readout="left")
    reader = LedBoard(LedBoardConfig(**turned), HEIGHT, WIDTH)
    assert reader.read_s(np.rot90(render(7.0013), -1)) == pytest.approx(7.0013, abs=5e-5)
    assert reader.read_s(np.rot90(render(7.0013, gain=0), -1)) is None


def test_the_clock_rides_out_misreadings_and_follows_a_dropped_frame():
    times_s = [5 + 0.0025 * index for index in (*range(10), *range(11, 16))]
    readings_s = [77.0, *times_s[1:4], None, times_s[5] + 0.004, *times_s[6:]]
    clock = BoardClock(readings_s[:9], 0.0025)
    wrong = ~np.isclose([clock.tick(reading_s) for reading_s in readings_s], times_s, 0, 1e-9)
    assert np.flatnonzero(wrong).tolist() == [10]


def write_videos(folder, starts_s, count=12):
    write_model(
        folder, [f"{name}.avi" for name in starts_s], f"PINHOLE {WIDTH} {HEIGHT} 300 300 80 200"
    )
    for name, start_s in starts_s.items():
        codec = cv2.VideoWriter.fourcc(*"MJPG")
        writer = cv2.VideoWriter(str(folder / f"{name}.avi"), codec, 30, (WIDTH, HEIGHT))
        for index in range(count):
            writer.write(cv2.cvtColor(render(start_s + index / 400), cv2.COLOR_GRAY2BGR))
        writer.release()


def test_videos_are_sets_of_intensity_at_the_capture_rate(tmp_path):
    write_videos(tmp_path, {"a": 1.0, "b": 1.0}, count=4)
    assert [s[0].stamp_ns for s in open_source(tmp_path)][3] == 1_100_000_000
    source = open_source(tmp_path, load_config(None, {"sensing.video_rate_hz": 400}))
    sets = list(source)
    assert [[f.stamp_ns for f in s] for s in sets] == [
        [10**9 + i * 2_500_000] * 2 for i in range(4)
    ]
    frame = sets[1][1]
    assert (frame.camera.name, frame.radiometric, source.expected_sets) == ("b", False, 4)
    assert frame.world_from_camera[0, 3] == pytest.approx(1)
    assert abs(frame.image - render(1.0025)).mean() < 3
    assert frame.clipped[render(1.0025) == 255].mean() > 0.5
    assert [len(frames) for frames in open_source(tmp_path, topics=["b"])] == [1] * 4


@pytest.mark.parametrize("start_s", [20.0003, WRAP_S - 0.002])
def test_the_board_lines_up_videos_that_began_apart_and_is_masked(tmp_path, start_s):
    write_videos(tmp_path, {"a": start_s, "b": start_s + 0.0057})
    settings = {"sensing.video_rate_hz": 400, "camera": {n: {"led_board": board()} for n in "ab"}}
    sets = list(open_source(tmp_path, load_config(None, settings)))
    pairs = [frames for frames in sets if len(frames) == 2]
    assert len(pairs) == 10
    for a, b in pairs:
        assert (b.stamp_ns - a.stamp_ns) / 1e9 == pytest.approx(0.0007, abs=6e-5)
        assert np.nanmax(a.image) < 60
        assert np.isnan(a.image).mean() < 0.45
    with pytest.raises(InputError, match=r"LED board.*video_rate_hz"):
        open_source(tmp_path, load_config(None, {"camera": settings["camera"]}))


def test_a_file_that_is_no_video_is_named(tmp_path):
    write_model(tmp_path, ["a.mp4"])
    (tmp_path / "a.mp4").write_text("a link to the real file")
    with pytest.raises(InputError, match=r"a\.mp4 cannot be decoded"):
        open_source(tmp_path)
