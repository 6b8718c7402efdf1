"""gsplat's compiled module for the stand-in device, made of the CPU's rasterizer.

gsplat's own Python runs above it, so a wrong call fails as it would on a GPU. The launches are
estimates from gsplat 1.5.3's source, with its sort and the zeroing of its gradients.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from stand_in import OnDevice, count, refuse

from thermal4d_ros.render.blending import CLEAR, COLOR_SUM
from thermal4d_ros.render.cpu import Splatting
from thermal4d_ros.sensing.frame import Camera


@dataclass
class _Projection:
    """What the later kernels need of the first. It travels on the conics, which they all get."""

    shapes: np.ndarray  # [N, 11]
    pose: np.ndarray
    camera: Camera
    radii: torch.Tensor
    drawings: dict = field(default_factory=dict)  # by the address of their colours
    d_shapes: torch.Tensor | float = 0.0
    d_pose: torch.Tensor | float = 0.0


def _launch(launches, *tensors):
    count(launches)
    for tensor in tensors:
        if not (isinstance(tensor, OnDevice) and tensor.is_contiguous()):
            refuse("gsplat takes only contiguous tensors on the device")
        if tensor.dtype != torch.float32:
            refuse(f"gsplat takes float32, not {tensor.dtype}")
    return [tensor.host.detach() for tensor in tensors]


def _results(*tensors):
    return [None if tensor is None else OnDevice(tensor.contiguous()) for tensor in tensors]


def _integers(*shape):
    return torch.zeros(shape, dtype=torch.int32)


class Kernels:
    """For one pinhole camera."""

    CameraModelType = PINHOLE = 0  # gsplat looks up each part of a dotted name on the module

    def projection_ewa_3dgs_fused_fwd(
        self, means, _covars, quats, scales, opacities, poses, ks, width, height, *_
    ):
        tensors = means, quats, scales, opacities, poses, ks
        means, quats, scales, opacities, (pose,), (k,) = _launch(1, *tensors)
        if not (rows := len(means)):
            refuse("gsplat divides by the number of Gaussians")
        (fx, _, cx), (_, fy, cy), _ = k.tolist()
        camera = Camera("gsplat", width, height, fx, fy, cx - 0.5, cy - 0.5)
        shapes = torch.column_stack([means, quats, scales, opacities]).numpy()
        radii, conics = _integers(1, rows, 2), torch.zeros(1, rows, 3)
        conics.untyped_storage().projection = _Projection(shapes, pose.numpy(), camera, radii)
        depths_m = means @ pose[2, :3] + pose[2, 3]
        return _results(radii, torch.zeros(1, rows, 2), depths_m[None], conics, None)

    def intersect_tile(self, means2d, _radii, depths, *_):
        _launch(10, means2d, depths)
        count(waits=1)  # for the number of intersections
        return _results(_integers(0), _integers(0), _integers(0))

    def intersect_offset(self, _ids, images, columns, rows):
        _launch(1)
        return OnDevice(_integers(images, rows, columns))

    def rasterize_to_pixels_3dgs_fwd(self, means2d, conics, colors, opacities, *_):
        _, conics, (colors,), _ = _launch(1, means2d, conics, colors, opacities)
        projection = conics.untyped_storage().projection
        camera = projection.camera
        drawing = Splatting(projection.shapes, False, colors.numpy(), projection.pose, camera)
        projection.drawings[colors.data_ptr()] = drawing
        projection.radii[0, drawing.boxes[:, 0] >= 0] = 1
        planes = torch.from_numpy(drawing.planes[:, : camera.height, : camera.width])
        pixels = planes.permute(1, 2, 0)[None]
        return _results(pixels[..., COLOR_SUM:], 1 - pixels[..., CLEAR, None], _integers(0))

    def rasterize_to_pixels_3dgs_bwd(self, means2d, conics, colors, *rest):
        tensors = means2d, conics, colors, *rest[-3:-1]
        means2d, conics, (colors,), (d_pixels,), (d_alphas,) = _launch(5, *tensors)
        projection, (height, width, _) = conics.untyped_storage().projection, d_pixels.shape
        drawing = projection.drawings[colors.data_ptr()]
        d_planes = np.zeros_like(drawing.planes)
        d_planes[COLOR_SUM:, :height, :width] = d_pixels.permute(2, 0, 1).numpy()
        d_planes[CLEAR, :height, :width] = -d_alphas[..., 0].numpy()
        d_shapes, d_colors, d_pose = map(torch.from_numpy, drawing.backward(d_planes, True))
        projection.d_shapes += d_shapes
        projection.d_pose += d_pose.float()
        return _results(None, 0 * means2d, 0 * conics, d_colors[None], d_shapes[None, :, 10])

    def projection_ewa_3dgs_fused_bwd(self, means, _covars, _quats, _scales, poses, *rest):
        means, (pose,), conics, (d_depths,) = _launch(5, means, poses, rest[6], rest[9])
        projection = conics.untyped_storage().projection
        d_means, d_quats, d_scales, _ = projection.d_shapes.split([3, 4, 3, 1], 1)
        d_pose, projection.d_shapes, projection.d_pose = projection.d_pose, 0.0, 0.0
        d_pose[2] += torch.cat([d_depths @ means, d_depths.sum()[None]])
        d_means = d_means + d_depths[:, None] * pose[2, :3]
        return _results(d_means, None, d_quats, d_scales, d_pose[None])
