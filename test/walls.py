"""A mottled wall at z = 0 with two panels, ray traced through air from cameras that face it."""

import cv2
import numpy as np

from thermal4d_ros import Camera, Frame
from thermal4d_ros.physics.planck import kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.sim import body_pose

ROOM_K = 293.0
START_NS = 1_700_000_000 * 10**9
CAMERA = Camera("c", 64, 48, 64.0, 64.0, 31.5, 23.5)
LEFT, RIGHT, BETWEEN = (-0.9, 0.0, 0.0), (0.9, 0.0, 0.0), (0.0, 0.9, 0.0)


def stamp_ns(time_s):
    return START_NS + round(time_s * 1e9)


def newton(start_k, end_k, time_constant_s):
    return lambda time_s: end_k + (start_k - end_k) * np.exp(-time_s / time_constant_s)


def pose(x_m=0.0, range_m=4.0):
    return body_pose(x_m, 0, z_m=-range_m)


def frame(time_s, left_k, right_k, x_m=0.0, range_m=4.0, *, size=1.0, air=(0.0, ROOM_K), out_m=0.0):
    """`size` scales the wall, `air` is extinction and kelvin, and the left panel is `out_m` out."""
    fine = CAMERA.resized(3 * CAMERA.width, 3 * CAMERA.height)
    v, u = np.indices((fine.height, fine.width))
    rays = np.stack([(u - fine.cx) / fine.fx, (v - fine.cy) / fine.fy])

    def hits(depth_m):
        return (x_m + rays[0] * depth_m) / size, rays[1] * depth_m / size

    def on(centre, x, y):
        return (np.abs(x - centre[0]) < 0.55) & (np.abs(y) < 0.55)

    left, (x, y) = on(LEFT, *hits(range_m - out_m)), hits(range_m)
    kelvin = ROOM_K + 0.8 * np.sin(5 * x + 2 * np.sin(3 * y)) * np.sin(4 * y + x)
    kelvin = np.where(left, left_k, np.where(on(RIGHT, x, y), right_k, kelvin))
    depth_m = range_m - out_m * left
    clear = np.exp(-air[0] * depth_m * np.sqrt(1 + (rays**2).sum(0)))
    radiance = clear * radiance_from_kelvin(kelvin) + (1 - clear) * radiance_from_kelvin(air[1])
    image = kelvin_from_radiance(cv2.resize(radiance, (64, 48), interpolation=cv2.INTER_AREA))
    image += np.random.default_rng(round(1000 * time_s)).normal(0, 0.05, image.shape)
    image, depth_m = image.astype(np.float32), depth_m[1::3, 1::3].astype(np.float32)
    return Frame(CAMERA, stamp_ns(time_s), pose(x_m, range_m), image, depth_m=depth_m)
