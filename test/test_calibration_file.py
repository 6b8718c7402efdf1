import cv2
import numpy as np
import pytest
from recordings import drive, write_bag

from thermal4d_ros.config.load import load_config
from thermal4d_ros.errors import InputError
from thermal4d_ros.formats.source import open_source
from thermal4d_ros.sensing.calibration_file import read_calibration
from thermal4d_ros.sensing.frame import Camera
from thermal4d_ros.sensing.lens import Lens

CAMERA = Camera("a", 64, 48, 70, 71, 31, 22)
ROS = """image_width: 64
image_height: 48
camera_matrix: {rows: 3, cols: 3, data: [70, 0, 31, 0, 7.1e+001, 22., 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 4, data: [-0.2, 0.1, 1e-3, 0]}
projection_matrix: {rows: 3, cols: 4, data: [60, 0, 30, 0, 0, 61, 21, 0, 0, 0, 1, 0]}
"""
KALIBR = """cam{0}:
  camera_model: pinhole
  intrinsics: [70, 71, 31, 22]
  distortion_model: {1}
  distortion_coeffs: [-0.2, 0.1, 0.001, 0]
  resolution: [64, 48]
  rostopic: /cam{0}/image_raw
"""
CHAIN = KALIBR.format(0, "radtan") + KALIBR.format(1, "equidistant")


def lens(model):
    return Lens(CAMERA, model, (-0.2, 0.1, 0.001, 0))


def read(tmp_path, text, suffix="", topic="", encoding="utf-8"):
    (tmp_path / "lens.yaml").write_bytes(text.encode(encoding))
    return read_calibration("a", f"file://{tmp_path}/lens.yaml{suffix}", topic)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("model", ["plumb_bob", "Equidistant"])
def test_a_ros_file(tmp_path, model, encoding):
    text = ROS.replace("plumb_bob", model).replace("\n", "\r\n")
    assert read(tmp_path, text, encoding=encoding) == lens(model)


def test_rectified_images_take_the_projection(tmp_path):
    assert read(tmp_path, ROS, topic="/a/image_rect") == Lens(Camera("a", 64, 48, 60, 61, 30, 21))


def test_a_file_that_opencv_wrote(tmp_path):
    rational = (0.2, 0.05, 0, 0, 0, 0.45, 0.05, 0.01)
    storage = cv2.FileStorage(str(tmp_path / "lens.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("imageSize", np.array([[64, 48]], np.uint16))
    storage.write("cameraMatrix", CAMERA.k)
    storage.write("distCoeffs", np.array([rational]))
    storage.release()
    assert read_calibration("a", str(tmp_path / "lens.yml")) == Lens(CAMERA, "plumb_bob", rational)


def test_a_kalibr_camera_is_chosen_by_topic_or_name_and_never_guessed(tmp_path):
    assert read(tmp_path, KALIBR.format(0, "radtan")) == lens("plumb_bob")
    assert read(tmp_path, CHAIN, topic="/cam1/image_raw") == lens("equidistant")
    assert read(tmp_path, CHAIN, "#cam0", topic="/cam1/image_raw") == lens("plumb_bob")
    with pytest.raises(InputError, match=r"#cam0 \(/cam0/image_raw\), #cam1"):
        read(tmp_path, CHAIN, topic="/thermal/image_raw")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no 'key: value' lines"),
        (ROS.replace("image_height", "rows"), "no 'image_height'"),
        (ROS.replace("-0.2", "x"), "could not convert"),
        (ROS.replace("70, 0", "70"), "8 numbers, not 9"),
        (ROS.replace("70, 0", "0, 0"), "not calibrated"),
        (KALIBR.format(0, "radtan").replace("pinhole", "omni"), "omni"),
        (KALIBR.format(0, "radtan").replace("pinhole", ""), "no 'camera_model'"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_file_overrides_a_bags_camera_info_or_stands_in_for_it(tmp_path):
    (tmp_path / "lens.yaml").write_text(ROS.replace("-0.2, 0.1, 1e-3", "0, 0, 0"))
    bag = write_bag(tmp_path / "bag", [m for m in drive(2) if m[1] != "/left/camera_info"])
    files = {f"camera.{n}.calibration_file": str(tmp_path / "lens.yaml") for n in ("left", "right")}
    assert [f.camera.fx for f in next(iter(open_source(bag, load_config(None, files))))] == [35, 35]
