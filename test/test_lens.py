import cv2
import numpy as np
import pytest

from thermal4d_ros.config.load import load_config
from thermal4d_ros.errors import InputError
from thermal4d_ros.frontend.detector import Detector
from thermal4d_ros.physics.planck import radiance_from_kelvin
from thermal4d_ros.sensing.frame import Camera, Frame
from thermal4d_ros.sensing.lens import Lens, shrink, to_pinhole
from thermal4d_ros.sensing.lens_maps import PHASES, lens_map

CAMERA = Camera("cam", 160, 128, 150.0, 148.0, 81.3, 60.2)
LENSES = {
    "barrel": Lens(CAMERA, "plumb_bob", (-0.3, 0.12, 0.003, -0.001, 0.0)),
    "pincushion": Lens(CAMERA, "plumb_bob", (0.15,)),
    "rational": Lens(CAMERA, "rational_polynomial", (0.2, 0.05, 0, 0, 0, 0.45, 0.05, 0)),
    "fisheye": Lens(CAMERA, "equidistant", (-0.12, -0.016, 0.005, 0.002)),
}
every_lens = pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)


def undistort(lens, image, clipped=None, max_width_px=None):
    config = load_config(None, {"sensing.max_width_px": max_width_px})
    frame = to_pinhole(lens, Frame(lens.camera, 1, np.eye(4), image, clipped=clipped), config)
    return frame.camera, frame.image, frame.clipped


def rays(lens):
    """Each raw pixel's (x, y) at z = 1, by OpenCV's inverse model, which we do not use."""
    pixels = np.mgrid[:128, :160][::-1].reshape(2, -1).T[:, None].astype(float)
    k, d = CAMERA.k, lens.opencv_coefficients
    if lens.model == "equidistant":
        xy = cv2.fisheye.undistortPoints(pixels, k, d)
    else:
        xy = cv2.undistortPointsIter(pixels, k, d, None, None, (cv2.TERM_CRITERIA_COUNT, 50, 0))
    return xy.reshape(128, 160, 2).transpose(2, 0, 1)


def wall_k(x, y):
    return (300 + 5 * np.sin(40 * x) + 5 * np.cos(30 * y)).astype(np.float32)


@every_lens
def test_a_pinhole_of_the_same_scale_sees_the_whole_wall(lens):
    x, y = rays(lens)
    camera, image, _ = undistort(lens, wall_k(x, y))
    assert (camera.fx, camera.fy) == (CAMERA.fx, CAMERA.fy)
    v, u = np.mgrid[: camera.height, : camera.width]
    error_k = abs(image - wall_k((u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy))
    assert np.nanmean(error_k) < 0.08
    u, v = np.rint(x * camera.fx + camera.cx), np.rint(y * camera.fy + camera.cy)
    assert np.isfinite(image[v.astype(int), u.astype(int)][1:-1, 1:-1]).all()
    assert 0 < np.isnan(image).mean() < 0.3


@every_lens
def test_a_flame_leaves_no_ring(lens):
    raw = np.full((128, 160), 295, np.float32)
    raw[20:50, 20:40] = raw[90, 120] = 900
    _, image, clipped = undistort(lens, raw, raw == 900)
    assert (np.nanmin(image), np.nanmax(image)) == (295, 900)
    assert clipped[image > 600].all()
    assert not clipped[image == 295].any()
    assert cv2.connectedComponents(clipped.astype(np.uint8))[0] == 3


def test_a_polynomial_that_turns_back_shows_nothing_twice():
    raw = np.full((128, 160), 295, np.float32)
    raw[58:62, 130:134] = 900
    _, image, _ = undistort(Lens(CAMERA, "plumb_bob", (-0.45,)), raw)
    assert cv2.connectedComponents((image > 400).astype(np.uint8))[0] == 2


def test_a_dead_pixel_stays_small():
    raw = np.full((128, 160), 295, np.float32)
    before = np.isnan(undistort(LENSES["barrel"], raw)[1]).sum()
    raw[60, 80] = np.nan
    assert np.isnan(undistort(LENSES["barrel"], raw)[1]).sum() - before == 1


def test_binned_images_scale_the_calibration_and_other_shapes_are_refused():
    camera, _, _ = undistort(Lens(CAMERA), np.zeros((64, 80), np.float32))
    assert (camera.fx, camera.cx) == pytest.approx((75, 40.4))
    with pytest.raises(InputError, match=r"telemetry.*crop_px"):
        undistort(Lens(CAMERA), np.zeros((130, 160), np.float32))


def test_shrinking_keeps_a_hot_pixels_power_and_its_flag():
    image = np.full((128, 160), 295, np.float32)
    image[50, 50], image[:4, :4] = 1000, np.nan
    small = shrink(Frame(CAMERA, 1, np.eye(4), image, clipped=image == 1000), 40)
    power = [np.nanmean(radiance_from_kelvin(kelvin)) for kelvin in (image, small.image)]
    assert power[0] == pytest.approx(power[1], rel=1e-4)
    assert np.argwhere(small.clipped).tolist() == [[12, 12]]
    assert np.argwhere(np.isnan(small.image)).tolist() == [[0, 0]]
    assert small.camera == CAMERA.resized(40, 32)


@every_lens
def test_the_kernel_gives_what_opencv_gives(lens):
    raw = np.random.default_rng(0).uniform(280, 320, (128, 160)).astype(np.float32)
    table = lens_map(lens, None)
    corner = np.stack(np.divmod(table.starts, 164)[::-1], -1).astype(np.float32) - 1
    padded, square = np.pad(raw, 1, "edge"), np.ones((2, 2), np.uint8)
    low, high = (
        cv2.remap(extreme(padded, square, anchor=(0, 0)), corner + 1, None, cv2.INTER_NEAREST)
        for extreme in (cv2.erode, cv2.dilate)
    )
    xy = corner + table.phases.astype(np.float32) / PHASES
    cubic = cv2.remap(raw, xy, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    expected = np.where(table.starts < 0, np.nan, cubic.clip(low, high))
    np.testing.assert_allclose(undistort(lens, raw)[1], expected, atol=1e-3)


@pytest.mark.parametrize("width_px", [150, 110, 80, 50])
def test_a_shrunk_pinhole_sees_the_wall_where_it_is(width_px):
    x, y = rays(LENSES["barrel"])
    camera, image, _ = undistort(LENSES["barrel"], wall_k(x / 5, y / 5), None, width_px)
    v, u = np.mgrid[: camera.height, : camera.width]
    expected_k = wall_k((u - camera.cx) / camera.fx / 5, (v - camera.cy) / camera.fy / 5)
    assert camera.width == width_px
    assert np.nanmedian(abs(image - expected_k)) < 0.05


@pytest.mark.parametrize("width_px", [None, 150, 80, 37])
@pytest.mark.parametrize("name", ["pinhole", *LENSES])
def test_no_lens_and_no_width_hides_one_hot_pixel_from_the_detector(name, width_px):
    lens, rng = LENSES.get(name, Lens(CAMERA)), np.random.default_rng(1)
    config = load_config(None, {"sensing.max_width_px": width_px})
    spots = [(0, 0), (127, 159), *rng.integers(0, (128, 160), (10, 2))]
    for index, (row, column) in enumerate(spots):
        spot_k, level_k = [(334, 333), (380, 373), (410, 400)][index % 3]
        raw = np.full((128, 160), 280, np.float32)
        raw[row, column] = spot_k
        clipped = raw > 400 if spot_k > 400 else None
        frame = to_pinhole(lens, Frame(CAMERA, 1, np.eye(4), raw, clipped=clipped), config)
        emitters = Detector(config, "test").screen([frame]).emitters
        assert level_k <= np.nanmax(frame.image) <= spot_k + 1e-3
        assert {emitter.saturated for emitter in emitters} == {spot_k > 400}


def test_shrinking_keeps_a_sparse_depth():
    depth_m = np.full((128, 160), np.nan, np.float32)
    depth_m[9, 5] = 2.5
    image = np.full((128, 160), 295, np.float32)
    small = shrink(Frame(CAMERA, 1, np.eye(4), image, depth_m=depth_m), 40)
    assert np.argwhere(np.isfinite(small.depth_m)).tolist() == [[2, 1]]
    assert small.depth_m[2, 1] == pytest.approx(2.5)


@pytest.mark.parametrize("size", [(80, 64), (113, 90), (37, 30)])
def test_averaging_gives_what_opencv_gives_round_holes_too(size):
    values = np.random.default_rng(0).uniform(280, 320, (128, 160)).astype(np.float32)
    values[5:60:3, 20:70], values[100:, 131:] = np.nan, np.nan
    total, coverage = (
        cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for plane in (np.nan_to_num(values), ~np.isnan(values))
    )
    found = shrink(Frame(CAMERA, 1, np.eye(4), values, radiometric=False), size[0]).image
    np.testing.assert_allclose(
        found[coverage > 0.51], (total / coverage.clip(0.5))[coverage > 0.51], 1e-4
    )
    assert np.isnan(found[coverage < 0.49]).all()
