"""How well the other cameras of a rig bear out a plane for a patch.

A plane is the vector whose dot product with a ray of the patch's camera is inverse depth.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.training.filters import dilate, erode
from thermal4d_ros.training.patches import Patches, Picture

_NOISE, _SLACK_PX = 0.008, 0.25
_OFFSET_TONE = 0.015
_RARITY_WEIGHT, _TEXTURE_WEIGHT = 0.3, 1.0
_CHANCE = 0.2
_SEEN_THROUGH = 1.0
_AGREED = 0.5
_SAME_DEPTH = 0.03
_ROWS = 4096  # at a time, which stay in a CPU's cache


class PlaneMatcher:
    """Scores are like log likelihood ratios: 0 where no other camera has anything to say."""

    def __init__(self, pictures: Sequence[Picture], patches: Patches) -> None:
        self._pictures, self._patches = pictures, patches
        self._known = patches.tones.isfinite().float()
        self._tones = tones = patches.tones.nan_to_num(0.0)
        self._precision = 1 / (_NOISE**2 + (_SLACK_PX * patches.slopes) ** 2)
        self._loose = 1 / (_OFFSET_TONE**2 + (0.02 * tones) ** 2 + 1 / self._precision)
        self._weights = functional.normalize(self._precision * self._known, 1, 1)
        self._level = (tones * self._weights).sum(1)
        self._texture = ((tones - self._level[:, None]) ** 2 * self._precision).log1p()
        # A match in temperature says more, the fewer pixels have that temperature.
        bins = ((tones - tones.min()) / 0.05).long()
        density = torch.bincount(bins.flatten()) / bins.numel() / 0.05
        self._rarity = (self._loose.sqrt() / 2.5 / density[bins]).log().clamp(0, 4)

    def scores(
        self, rows: Tensor, planes: Tensor, beliefs: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Scores [R, C] of planes [R, C, 3] for patches [R], and the part from agreed depths.

        Args:
            beliefs: for each picture [2, h, w], the inverse depth found so far and the trust in
                it. Without them a mismatch costs nothing, since the place may be hidden.
        """
        patches = self._patches
        rays, centres_m = patches.rays[rows], patches.centres_m[rows]
        inverse = (planes * rays[:, None]).sum(-1)
        points_m = centres_m[:, None] + rays[:, None] / inverse[..., None]
        totals = planes.new_zeros(2, inverse.numel())
        for index, picture in enumerate(self._pictures):
            viewpoint, camera = picture.viewpoint, picture.viewpoint.camera
            pixels, _ = viewpoint.project(points_m)
            others = (patches.owners[rows] != index) & (patches.areas[rows] > 0)
            tried = viewpoint.contains(pixels) & others[:, None] & (inverse > 0)
            row, column = tried.nonzero().unbind(1)
            baselines_m = centres_m - viewpoint.centre_m
            # The other camera's height over the plane, as a share of this one's.
            facing = 1 + (planes[row, column] * baselines_m[row]).sum(1)
            maps = picture.tones[None]
            if beliefs is None:
                u, v = pixels[row, column].round().long().unbind(1)
                level = self._level[rows[row]]
                like = (facing > 0.1) & (level > erode(picture.tones)[v, u] - 2 * _OFFSET_TONE)
                like &= level < dilate(picture.tones)[v, u] + 2 * _OFFSET_TONE
                row, column, facing = row[like], column[like], facing[like]
            else:
                maps = torch.cat([maps, beliefs[index]])
            width, height = camera.width, camera.height
            to_grid = [
                [2 * camera.fx / width, 0, (2 * camera.cx + 1) / width - 1],
                [0, 2 * camera.fy / height, (2 * camera.cy + 1) / height - 1],
                [0, 0, 1],
            ]
            projection = planes.new_tensor(to_grid) @ viewpoint.rotation.T
            shifts = baselines_m @ projection.T
            for r, c, f in zip(*(x.split(_ROWS) for x in (row, column, facing)), strict=True):
                own, plane = rows[r], planes[r, c][:, None]
                warp = torch.cat([projection + shifts[r, :, None] * plane, plane], 1)
                warped = warp @ patches.sample_rays.index_select(0, own)
                totals.index_add_(1, r * planes.shape[1] + c, self._compare(own, warped, f, maps))
        scores, agreed = totals.view(2, *inverse.shape)
        return scores, agreed

    def _compare(self, rows: Tensor, warped: Tensor, facing: Tensor, maps: Tensor) -> Tensor:
        """[2, R] from samples [R, 4, K]: their homogeneous grid place, and own inverse depth."""

        def of(table: Tensor) -> Tensor:
            return table.index_select(0, rows)

        x, y, z, inverse = warped.unbind(1)
        scale = z.clamp(min=1e-3).reciprocal_()
        x, y = x * scale, y * scale
        grid = torch.stack([x, y], -1)[None]
        seen = functional.grid_sample(maps[None], grid, "bilinear", "border", False)[0]
        known = of(self._known) * ((x.abs().maximum(y.abs()) < 1) & (seen[0] == seen[0]))
        errors = (seen[0] - of(self._tones)).nan_to_num_(0.0)
        unlike = errors * errors * of(self._loose)
        like = 1 / (1 + unlike / 4)
        weights = of(self._weights) * like * known
        offset = (errors * weights).sum(1, True) / weights.sum(1, True).clamp(min=1e-9)
        texture = of(self._texture) - ((errors - offset) ** 2 * of(self._precision) + 1).log_()
        match = _TEXTURE_WEIGHT * texture + _RARITY_WEIGHT * (
            of(self._rarity) - (1 + unlike).log_()
        )
        match = (match - _CHANCE).clamp_(min=-1.5) * known
        front = (5 * facing - 0.5).clamp(0, 1)
        if len(maps) == 1:
            return (match.mean(1).clamp(min=0) * front).expand(2, -1)
        # Positive before the surface that the other camera is thought to see, negative behind.
        ahead = ((inverse * scale).clamp(min=1e-6) / seen[1]).log_() / _SAME_DEPTH
        visible = (ahead + 2).clamp(0, 1)
        same = (2 - ahead.abs()).clamp(0, 1)
        trust = seen[2]
        # A pixel that is well explained at another depth is less likely to show this place too.
        free = 1 - 0.7 * trust * (1 - same)
        hidden = (match * free).mean(1).clamp(min=0)
        gain = (match * free * visible).mean(1).maximum(hidden).clamp(min=0) * front
        agreed = gain * same.mean(1)
        clash = ((1 - like) * visible * known * (0.4 + 0.6 * trust)).mean(1)
        return torch.stack([gain + _AGREED * agreed - _SEEN_THROUGH * clash, agreed])
