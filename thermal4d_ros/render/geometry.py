"""Rotations, rays and lookups in torch, on any device."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.sensing.frame import Camera


def rotation_from_quat(quats: Tensor) -> Tensor:
    """[N, 4] wxyz of any length to [N, 3, 3]."""
    w, x, y, z = functional.normalize(quats, dim=-1).unbind(-1)
    entries = (
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )
    return torch.stack(entries, -1).reshape(-1, 3, 3)


def quat_from_rotation(rotations: Tensor) -> Tensor:
    """[N, 3, 3] to [N, 4] wxyz."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (row.unbind(-1) for row in rotations.unbind(1))
    # Each row is the quaternion times one of its own parts; the largest part rounds least.
    entries = (
        *(1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        *(zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        *(xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        *(yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    )
    rows = torch.stack(entries, -1).reshape(-1, 4, 4)
    best = rows.diagonal(dim1=1, dim2=2).argmax(-1)
    return functional.normalize(rows[torch.arange(len(rows)), best], dim=-1)


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """A camera at a place, in the scene's local frame. The first pixel's centre is (0, 0)."""

    camera: Camera
    world_from_camera: Tensor  # [4, 4]

    @property
    def centre_m(self) -> Tensor:
        """[3]."""
        return self.world_from_camera[:3, 3]

    @property
    def rotation(self) -> Tensor:
        """[3, 3], whose columns are the camera's axes."""
        return self.world_from_camera[:3, :3]

    @cached_property
    def camera_from_world(self) -> Tensor:
        """[4, 4]."""
        top = torch.cat([self.rotation.T, -self.rotation.T @ self.centre_m[:, None]], 1)
        return torch.cat([top, self.world_from_camera[3:]])

    def ranges_m(self, points_m: Tensor) -> Tensor:
        """[N] distances to points [N, 3]. A product is far faster than `norm` over so few axes."""
        return ((points_m - self.centre_m).square() @ points_m.new_ones(3)).sqrt()

    def resized(self, width: int, height: int) -> "Viewpoint":
        """The same view on another grid of pixels."""
        return Viewpoint(self.camera.resized(width, height), self.world_from_camera)

    def pixels(self) -> Tensor:
        """[H, W, 2] column and row of every pixel."""
        device = self.world_from_camera.device
        columns = torch.arange(self.camera.width, dtype=torch.float32, device=device)
        rows = torch.arange(self.camera.height, dtype=torch.float32, device=device)
        return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)

    def rays(self, pixels: Tensor | None = None) -> Tensor:
        """[..., 3] world step per metre of depth, through pixels [..., 2] or else all of them."""
        u, v = (self.pixels() if pixels is None else pixels).unbind(-1)
        x, y = (u - self.camera.cx) / self.camera.fx, (v - self.camera.cy) / self.camera.fy
        return torch.stack([x, y, torch.ones_like(x)], -1) @ self.rotation.T

    def unproject(self, depth_m: Tensor, pixels: Tensor | None = None) -> Tensor:
        """[..., 3] world points at depths [...]."""
        return self.centre_m + self.rays(pixels) * depth_m[..., None]

    def project(self, points_m: Tensor) -> tuple[Tensor, Tensor]:
        """Pixels [..., 2] and depths [...]. Points behind the camera land far outside."""
        x, y, z = ((points_m - self.centre_m) @ self.rotation).unbind(-1)
        ahead = z > 1e-3
        u = torch.where(ahead, self.camera.fx * x / z + self.camera.cx, -1e4)
        v = torch.where(ahead, self.camera.fy * y / z + self.camera.cy, -1e4)
        return torch.stack([u, v], -1), z

    def contains(self, pixels: Tensor) -> Tensor:
        """[...] whether pixels [..., 2] lie in the picture."""
        u, v = pixels.unbind(-1)
        return (
            (u > -0.5) & (u < self.camera.width - 0.5) & (v > -0.5) & (v < self.camera.height - 0.5)
        )

    def near_frustum(self, points_m: Tensor) -> Tensor:
        """[N] whether points [N, 3] lie in the picture or within a tenth of it."""
        camera = self.camera
        left, right = (camera.cx + 0.1 * camera.width, 1.1 * camera.width - camera.cx)
        top, bottom = (camera.cy + 0.1 * camera.height, 1.1 * camera.height - camera.cy)
        sides = [
            [camera.fx, 0, left],
            [-camera.fx, 0, right],
            [0, camera.fy, top],
            [0, -camera.fy, bottom],
        ]
        planes = points_m.new_tensor(sides) @ self.camera_from_world[:3]
        return torch.addmm(planes[:, 3:], planes[:, :3], points_m.T).amin(0) > 0

    def cropped(self, left: int, top: int, width: int, height: int) -> "Viewpoint":
        """The same view through a window of its pixels."""
        camera = self.camera
        window = replace(
            camera, width=width, height=height, cx=camera.cx - left, cy=camera.cy - top
        )
        return Viewpoint(window, self.world_from_camera)


def sample(image: Tensor, pixels: Tensor, mode: str = "bilinear") -> Tensor:
    """Read [H, W] or [C, H, W] at pixels [..., 2], repeating its edge: [...] or [C, ...]."""
    height, width = image.shape[-2:]
    grid = (2 * pixels.reshape(1, 1, -1, 2) + 1) / pixels.new_tensor([width, height]) - 1
    planes = image.reshape(1, -1, height, width).float()
    values = functional.grid_sample(planes, grid, mode, "border", align_corners=False)
    return values.reshape((*image.shape[:-2], *pixels.shape[:-1]))
