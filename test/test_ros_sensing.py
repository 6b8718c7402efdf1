"""Sensing and its settings against the real rclpy."""

from pathlib import Path

import numpy as np
import rclpy
from geometry_msgs.msg import TransformStamped
from rclpy.serialization import deserialize_message
from recordings import STORE, image, info, ns, room_counts, tf
from sensor_msgs.msg import CameraInfo, Image

from thermal4d_ros.config import CameraConfig, Config
from thermal4d_ros.config.load import config_from_parameters, load_config
from thermal4d_ros.messages.incoming import Intake

RIG = Path(__file__).parents[1] / "config" / "rig.yaml"


def test_rcl_reads_the_shipped_rig_as_we_do():

    context = rclpy.Context()
    rclpy.init(args=["--ros-args", "--params-file", str(RIG)], context=context)
    try:
        node = rclpy.create_node(
            "reconstruct", context=context, automatically_declare_parameters_from_overrides=True
        )
        flat = {name: p.value for name, p in node.get_parameters_by_prefix("").items()}
        node.destroy_node()
    finally:
        context.shutdown()
    assert config_from_parameters(flat) == load_config(RIG)
    assert load_config(RIG).camera["right"].kelvin_per_count == 0.04


def test_rclpy_messages_give_the_same_frame():

    def native(msg, kind):
        return deserialize_message(bytes(STORE.serialize_cdr(msg, msg.__msgtype__)), kind)

    intake = Intake(Config(kelvin_per_count=0.01), {"a": CameraConfig()})
    mount = tf(0, "map", "a", (1.0, 2.0, 3.0))
    mount.transforms = [native(mount.transforms[0], TransformStamped)]
    intake.add_tf(mount, static=True)
    intake.add_camera_info("a", native(info("a", focal=40.0), CameraInfo))
    ((frame,),) = intake.add_image("a", native(image(1, "a", room_counts(1)), Image))
    np.testing.assert_allclose(frame.image, room_counts(1) * 0.01, rtol=1e-6)
    assert (frame.camera.fx, frame.world_from_camera[2, 3], frame.stamp_ns) == (40, 3, ns(1))
