"""The movers online: followed, seeded, deformed over a rolling window, and let go."""

import math
import random
from collections import deque
from dataclasses import replace

import torch
from torch import Tensor

from thermal4d_ros.config import Config
from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.gaussians import TONE, halves
from thermal4d_ros.scene.movers import Departed, Movers
from thermal4d_ros.scene.scale import tones_of
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.scene.solids import Solids
from thermal4d_ros.scene.surfaces import Surfaces
from thermal4d_ros.training.adam import STATE_COLUMNS, Rates, adam_step
from thermal4d_ros.training.filters import dilate, erode
from thermal4d_ros.training.losses import VIEWS_PER_STEP, Comparison
from thermal4d_ros.training.movers import ghosts
from thermal4d_ros.training.movers.deforming import Deformer, Moment
from thermal4d_ros.training.movers.seeding import seed_movers
from thermal4d_ros.training.movers.targets import Crop, Target
from thermal4d_ros.training.movers.velocity import Followed, follow
from thermal4d_ros.training.observation import Backdrop
from thermal4d_ros.training.surfaces.trainer import SurfaceTrainer

_RATES = Rates(mean=0.15, quat=0.03, log_scale=0.05, logit=0.2, tone=0.02)
_PAST_EVERY = 4  # steps
_KNEE = 0.03
_LONGEST_GAP_S = 0.6
_NEIGHBOUR_PX = 20.0
_YOUNG_S, _YOUNG_UNCHANGED_S = 1.8, 0.1
_FAINT = 0.1
_LONGEST_PX, _SPLIT_COVER_PX = 1.8, 2.0
_FOREIGN_TONE, _NEEDED_TONE = 0.4, 0.15
_LEAST_COVER_PX = 0.15
_LONGEST_UNSEEN_S = 0.4
_LEAST_GAUSSIANS = 4
_MOST_DEPARTED = 20_000


class MoverTrainer:
    """Owns the movers of the newest set of frames."""

    def __init__(
        self,
        scene: Scene,
        config: Config,
        surfaces: SurfaceTrainer,
        comparison: Comparison,
    ) -> None:
        self._scene = scene
        self._config = config.movers
        self._surfaces = surfaces
        self._comparison = comparison
        self._deformer = Deformer(scene, config)
        self._window: deque[tuple[Moment, list[Crop]]] = deque(maxlen=config.movers.window_sets)
        self._movers = Followed.of(scene.newest.movers)
        self._random = random.Random(config.seed)

    def update(
        self, targets: list[Target], time_s: float, elapsed_s: float, steps: int
    ) -> tuple[Movers, list[Target]]:
        """The movers in a new set of frames, and its targets before the surfaces that remain."""
        movers = self._movers
        if elapsed_s > _LONGEST_GAP_S or not self._config.persistent:
            movers = movers[:0]
            self._window.clear()
        if len(movers):
            movers = follow(movers, targets, time_s, elapsed_s)
        if self._config.max_gaussians and any(target.zone.any() for target in targets):
            movers, surfaces = self._seed(movers, targets, time_s), self._scene.surfaces
            movers = self._take_over(movers, targets, time_s)
            if self._scene.surfaces is not surfaces:
                targets = [t.over(Backdrop.of(self._scene, t.observation)) for t in targets]
        if len(movers):
            movers = self._split(movers)
            movers = self._train(movers, targets, time_s, steps)
            movers = self._cull(movers, targets, time_s, elapsed_s)
        if len(movers) < _LEAST_GAUSSIANS:
            movers = movers[:0]
            self._window.clear()
        self._movers = movers
        return movers.as_table(Movers), targets

    def _seed(self, movers: Followed, targets: list[Target], time_s: float) -> Followed:
        """From each picture in turn."""
        for target in self._random.sample(targets, len(targets)):
            if target.zone.any() and len(movers) < self._config.max_gaussians:
                seeds = seed_movers(target, targets, movers, time_s, self._scene.local_floor_z_m)
                movers = self._joined(movers, self._numbered(seeds))
        return movers

    def _take_over(self, movers: Followed, targets: list[Target], time_s: float) -> Followed:
        """Take a body out of the surfaces."""
        scene, surfaces = self._scene, self._scene.surfaces
        left, hiding = ghosts.contradicted(surfaces, movers, targets, time_s)
        gone = left | ghosts.part_of_a_body(surfaces, movers, targets)
        # Only keyframes, which wait until a body has passed, may take a heat source away.
        gone, hiding = (rows & ~scene.is_hot(surfaces) for rows in (gone, hiding))
        if (gone | hiding).any():
            leaving = self._numbered(surfaces[gone])
            departed = Departed.join([scene.departed, Departed.of(leaving, time_s)])
            scene.departed = departed[-_MOST_DEPARTED:]
            taken = leaving[~left[gone]]
            located, since_s = (
                torch.ones_like(taken.located),
                torch.full_like(taken.since_s, time_s),
            )
            movers = self._joined(movers, replace(taken, located=located, since_s=since_s))
            ghosts.unlearn(self._surfaces.keyframes.items, leaving)
            self._surfaces.optimiser.edit(~(gone | hiding))
        return movers

    def _split(self, movers: Followed) -> Followed:
        """Halve the long ones: they would blur an outline, and sort wrongly against a neighbour.

        Only those that fill some pixels, so that the pictures bound their number.
        """
        long = movers.scales_m.amax(1) > _LONGEST_PX * movers.pixel_m
        long = (long & (movers.filled_px > _SPLIT_COVER_PX)).nonzero()[:, 0]
        long = long[: self._config.max_gaussians - len(movers)]
        one, other = halves(movers.params[long])
        twins = self._numbered(replace(movers[long].as_table(Solids), params=other))
        movers = replace(movers, params=movers.params.index_copy(0, long, one))
        return Followed.join(
            [movers, replace(movers[long], **twins.as_table(Solids).columns(), ids=twins.ids)]
        )

    def _numbered(self, solids: Solids) -> Movers:
        self._scene.mover_ids += len(solids)
        return Movers.at_rest(solids, self._scene.mover_ids - len(solids))

    def _joined(self, movers: Followed, others: Movers) -> Followed:
        """With new ones, which move as their neighbours do."""
        new = Followed.of(others[: max(0, self._config.max_gaussians - len(movers))])
        known = movers[movers.age_s > 0]
        if len(known) and len(new):
            gap_m, nearest = torch.cdist(new.means_m, known.means_m).min(1)
            near = gap_m < _NEIGHBOUR_PX * new.pixel_m
            for name in ("velocity_m_s", "age_s", "lead_m", "acceleration_m_s2"):
                column = getattr(new, name).clone()
                column[near] = getattr(known, name)[nearest[near]]
                new = replace(new, **{name: column})
        return Followed.join([movers, new])

    def _train(
        self, movers: Followed, targets: list[Target], time_s: float, steps: int
    ) -> Followed:
        """Draw each picture about `steps` / 2 times, and now and then an earlier set's."""
        crops = [crop.among(self._scene, movers) for crop in Crop.all_of(targets, movers, time_s)]
        if not crops or not steps:
            return movers
        deformer, window = self._deformer, self._window
        newest = deformer.moment(time_s, movers, [crop.target.observation for crop in crops])
        window.append((newest, crops))
        moments = [moment for moment, _ in window]
        # The last row stands for every Gaussian of an earlier set that is gone by now.
        shared = movers.params.new_zeros(len(movers) + 1, movers.params.shape[1])
        state = shared.new_zeros(len(shared), STATE_COLUMNS)
        size_m = torch.cat([movers.pixel_m, movers.pixel_m.new_zeros(1)])
        rows = [_rows_of(moment.movers.ids, movers.ids) for moment in moments]
        steps = math.ceil(steps / 2 * max(1, len(crops) / VIEWS_PER_STEP))
        for step in range(steps):
            index = self._random.randrange(len(window)) if step % _PAST_EVERY == 1 else -1
            moment, views = window[index]
            params = deformer.deform(moment, shared.requires_grad_().index_select(0, rows[index]))
            loss = deformer.roughness(moment, [m for m in moments[-3:] if m is not moment])
            for crop in self._random.sample(views, min(len(views), VIEWS_PER_STEP)):
                values, _ = crop.draw(params)
                usable = crop.target.usable
                loss = loss + self._comparison(
                    values, crop.target.observation, usable, _KNEE, crop.window
                )
            loss.backward()
            assert shared.grad is not None
            pace = 1 - 0.8 * step / steps
            deformer.step([moment], pace)
            shared = adam_step(shared.detach(), shared.grad, state, _RATES.times(pace), size_m)
            shared[-1] = 0
        trained = replace(movers, params=deformer.settle(newest, shared[:-1]))
        for moment, own in zip(moments, rows, strict=True):
            moment.movers = replace(moment.movers, params=moment.movers.params + shared[own])
        return replace(trained, lead_m=movers.lead_m + trained.means_m - movers.means_m)

    def _cull(
        self, movers: Followed, targets: list[Target], time_s: float, elapsed_s: float
    ) -> Followed:
        """Drop what the pictures deny or do not need, and give what rests to the surfaces."""
        counts_px, filled_px = movers.params.new_zeros(4, len(movers)), 0 * movers.filled_px
        for crop in Crop.all_of(targets, movers, time_s):
            target, shown = crop.target, movers[crop.rows]
            # The gradient of a sum of pixels by a Gaussian's colour is how many of them it covers.
            marks = torch.ones_like(shown.pixel_m, requires_grad=True)
            marked = crop.draw(movers.params, marks)[1].colors[1]
            (cover_px,) = torch.autograd.grad(marked.sum(), marks)
            tones, tone = target.observation.tones, shown.params[:, TONE]
            differs = dilate((tones - tones_of(target.behind)).abs() > _NEEDED_TONE)
            planes = torch.stack([erode(tones), dilate(tones), target.usable, target.zone, differs])
            pixels, _ = target.viewpoint.project(shown.means_m)
            low, high, usable, changed, needed = sample(planes, pixels, "nearest")
            denied = usable * ((tone < low - _FOREIGN_TONE) | (tone > high + _FOREIGN_TONE))
            shares = torch.stack([torch.ones_like(tone), denied, changed, needed * usable])
            counts_px.index_add_(1, crop.rows, cover_px * shares)
            filled_px.scatter_reduce_(0, crop.rows, cover_px * needed, "amax")
        cover_px, denied_px, changed_px, needed_px = counts_px
        movers = replace(
            movers,
            filled_px=filled_px,
            unchanged_s=(movers.unchanged_s + elapsed_s) * (changed_px < 0.5 * cover_px),
            unseen_s=(movers.unseen_s + elapsed_s) * (needed_px < _LEAST_COVER_PX),
        )
        keep = (movers.opacities > _FAINT) & (movers.unseen_s < _LONGEST_UNSEEN_S)
        keep &= denied_px <= 0.4 * cover_px + _LEAST_COVER_PX
        # What stops changing as soon as it can is a wall that a body has uncovered.
        keep &= (time_s - movers.since_s > _YOUNG_S) | (movers.unchanged_s < _YOUNG_UNCHANGED_S)
        resting = movers.unchanged_s > self._config.settle_s
        if (keep & resting).any():
            rested = movers[keep & resting].as_table(Solids)
            since_s = torch.full_like(rested.since_s, time_s)
            self._surfaces.optimiser.edit(None, Surfaces.of(replace(rested, since_s=since_s)))
        return movers[keep & ~resting]


def _rows_of(ids: Tensor, among: Tensor) -> Tensor:
    """[N] where ids [N] are among rising ids [M]; M for those that are not."""
    rows = torch.searchsorted(among, ids)
    return torch.where(among[rows.clamp(max=len(among) - 1)] == ids, rows, len(among))
