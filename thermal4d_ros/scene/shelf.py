"""Surfaces that are far from the cameras, kept out of every frame's way."""

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import Viewpoint
from thermal4d_ros.scene.surfaces import Surfaces

_REACH = 3.0  # a place matters up to this many times the range that it was seen from
_OUTLINE_GAUSSIANS = 10_000
_MARKS = 32


def within_sight(viewpoint: Viewpoint, points_m: Tensor, pixel_m: Tensor) -> Tensor:
    """[N] whether points [N, 3], once seen with pixels of a size [N], matter to a camera."""
    reach_m = _REACH * pixel_m * viewpoint.camera.fx
    return viewpoint.near_frustum(points_m) & (viewpoint.ranges_m(points_m) < reach_m)


class Shelf:
    """Packs of neighbouring surfaces, in the CPU's memory. A change makes a new shelf."""

    def __init__(self, packs: list[Surfaces], marks: Tensor | None = None) -> None:
        self.packs = packs
        self._marks = torch.zeros(0, _MARKS, 4) if marks is None else marks
        """[packs, _MARKS, 4] the place and pixel size of some Gaussians of each."""
        self._outline: Surfaces | None = None

    def __len__(self) -> int:
        return sum(map(len, self.packs))

    def adding(self, packs: list[Surfaces]) -> "Shelf":
        """With more."""
        packs = [pack.to(self._marks.device) for pack in packs]
        few = (pack[torch.linspace(0, len(pack) - 1, _MARKS).long()] for pack in packs)
        marks = [torch.column_stack([some.means_m, some.pixel_m])[None] for some in few]
        return Shelf(self.packs + packs, torch.cat([self._marks, *marks]))

    def keeping(self, chosen: Tensor) -> "Shelf":
        """With only the packs of a mask."""
        packs = [pack for pack, kept in zip(self.packs, chosen.tolist(), strict=True) if kept]
        return Shelf(packs, self._marks[chosen])

    def in_sight(self, viewpoint: Viewpoint, at_any_range: bool = False) -> Tensor:
        """[packs] which a camera may see."""
        marks = self._marks.flatten(0, 1)
        here = Viewpoint(viewpoint.camera, viewpoint.world_from_camera.to(marks.device))
        pixel_m = marks[:, 3] + (torch.inf if at_any_range else 0)
        return within_sight(here, marks[:, :3], pixel_m).view(-1, _MARKS).any(1)

    def nearest(self, place_m: Tensor, most: int) -> "Shelf":
        """With only the packs nearest to a place [3] that hold up to so many Gaussians."""
        order = (self._marks[:, 0, :3] - place_m.cpu()).norm(dim=1).argsort()
        fits = torch.tensor([len(pack) for pack in self.packs])[order].cumsum(0) <= most
        return self.keeping(torch.zeros_like(fits).index_put((order,), fits))

    def outline(self) -> "Shelf":
        """With a bounded, even sample of the Gaussians."""
        if self._outline is None and self.packs:
            step = len(self) // _OUTLINE_GAUSSIANS + 1
            self._outline = Surfaces.join([pack[::step] for pack in self.packs])
        return Shelf([] if self._outline is None else [self._outline])

    def beside(self, working: Surfaces) -> Surfaces:
        """Other surfaces and all of these."""
        device = working.params.device
        return (
            Surfaces.join([working, *(p.to(device) for p in self.packs)]) if self.packs else working
        )
