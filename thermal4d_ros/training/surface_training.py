"""Growing, pruning and optimising the surfaces from keyframes."""

import math

import torch
from torch import Tensor

from thermal4d_ros.config import Config
from thermal4d_ros.render.geometry import Viewpoint, rotation_from_quat, sample
from thermal4d_ros.scene import shading
from thermal4d_ros.scene.gaussians import LOG_SCALE, LOGIT, MEAN, TONE, Gaussians
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.scene.surfaces import Surfaces
from thermal4d_ros.training.adam import STATE_COLUMNS, Rates, adam_step, pull_on_means, steps_taken
from thermal4d_ros.training.blobs import Blob
from thermal4d_ros.training.filters import blur, dilate, erode
from thermal4d_ros.training.keyframes import Keyframe, Keyframes
from thermal4d_ros.training.losses import robust, tone_errors
from thermal4d_ros.training.monocular import MonocularDepth, fill_depth
from thermal4d_ros.training.motion import Motion
from thermal4d_ros.training.observation import Backdrop, Observation
from thermal4d_ros.training.pruning import WRONG_DEPTH, WRONG_TONE, blinding, contradicted, outdated
from thermal4d_ros.training.shading_fit import fit_shading, shade
from thermal4d_ros.training.stereo import GUESSED_RANGE_M, Depth, estimate_depth
from thermal4d_ros.training.surface_seeding import seed_surfaces
from thermal4d_ros.training.survey import Survey

_RATES = Rates(mean=0.06, quat=0.01, log_scale=0.02, logit=0.05, tone=0.006)
_KNEE = 0.01
_ALPHA_WEIGHT = 0.05
_CHANGED_TONE = 0.6
_COARSE = 1.6  # a surface is seeded again once it is seen this much more finely
_WORTH_SWEEPING = 0.03  # share of the picture
_SWEEP_STEP, _SWEEP_INTERVAL_S = 0.07, 1.0
_FAINT = 0.05
_MOST_SIGMA_PX = 12.0
_SPLIT_SHARE = 0.01
_SETTLED_STEPS = 10
_HALF_LENGTH = 0.64
_RECENT_SHARE = 0.5


class SurfaceTrainer:
    """Owns `scene.surfaces`, the keyframes and the optimiser's state."""

    def __init__(
        self,
        scene: Scene,
        config: Config,
        floor_z_m: float | None,
        monocular: MonocularDepth | None,
    ) -> None:
        self.keyframes = Keyframes(config.surfaces.max_keyframes, config.seed)
        self._scene = scene
        self._config = config
        self._floor_z_m = floor_z_m
        self._monocular = monocular
        self._state = scene.surfaces.params.new_zeros(len(scene.surfaces), STATE_COLUMNS)
        self._unswept: list[Keyframe] = []
        self._swept: dict[str, Keyframe] = {}
        self._first: dict[str, Keyframe] = {}
        self._survey = Survey(floor_z_m)

    def backdrop(self, observation: Observation) -> Backdrop:
        """The surfaces as a camera should see them now, with its latest shading."""
        backdrop = Backdrop.of(self._scene.surfaces, observation.viewpoint)
        coefficients = self._scene.shading.at(observation.name, observation.time_s)
        if coefficients is None:
            return backdrop
        terms = shading.basis(*observation.values.shape[::-1], self._scene.device)
        return backdrop._replace(values=backdrop.values + terms @ coefficients)

    def retract(self, motion: Motion) -> None:
        """Unlearn what a camera's first picture took for a surface, now that it has moved off."""
        first = self._first.get(motion.observation.name)
        if (
            first is None
            or first not in self.keyframes.items
            or not first.observation.shares_pose(motion.observation)
        ):
            return
        gone = motion.unsettled & (first.observation.tones > motion.observation.tones + WRONG_TONE)
        gone = dilate(gone & first.still, 3) & first.still
        if gone.any():
            first.still = first.still & ~gone
            pixels, _ = first.viewpoint.project(self._scene.surfaces.means_m)
            self._edit(~(first.viewpoint.contains(pixels) & (sample(gone, pixels, "nearest") > 0)))

    def add_keyframes(self, views: list[tuple[Observation, Tensor, Backdrop]]) -> None:
        """Keep pictures with their masks of still pixels, and seed what they show anew."""
        newest = [self._keyframe(*view) for view in views]
        for keyframe in newest:
            self.keyframes.add(keyframe)
            self._first.setdefault(keyframe.observation.name, keyframe)
        waiting, self._unswept = self._unswept, []
        if self._survey.covers(newest):
            self._grow_together(newest)
        else:
            for keyframe in newest + [k for k in waiting if k in self.keyframes.items]:
                self._grow(keyframe, newest)
        self._split()
        self._prune(newest[0].viewpoint)

    def _keyframe(self, observation: Observation, still: Tensor, backdrop: Backdrop) -> Keyframe:
        depth_m = observation.sensor_depth_m
        range_m = (backdrop.measured_depth_m if depth_m is None else depth_m).nanmedian()
        last_m = self.keyframes.items[-1].range_m if self.keyframes.items else GUESSED_RANGE_M
        keyframe = Keyframe(observation, still, float(range_m.nan_to_num(last_m)))
        if not self._scene.radiometric:
            before = self._scene.shading.at(observation.name, observation.time_s)
            keyframe.shading = observation.values.new_zeros(shading.TERMS)
            self._scene.shading.add(observation.name, observation.time_s, keyframe.shading)
            if before is not None:
                fit_shading(
                    keyframe, backdrop.values, backdrop.located & (backdrop.alpha > 0.9), 1.0
                )
                shade(keyframe, before)
        return keyframe

    def _grow(self, keyframe: Keyframe, newest: list[Keyframe]) -> None:
        """Seed where the render is missing, wrong, guessed or coarse, replacing what was there."""
        viewpoint, still = keyframe.viewpoint, keyframe.still
        backdrop = Backdrop.of(self._scene.surfaces, viewpoint)
        observation = keyframe.observation
        errors = tone_errors(backdrop.values, observation.tones, observation.clipped)
        differs = blur(errors.abs() * still) > WRONG_TONE
        # What has heated or cooled by much would take hundreds of steps to follow.
        changed = dilate(erode(errors.abs() * still > _CHANGED_TONE, 2), 2)
        missing = backdrop.alpha < 0.7
        coarse = backdrop.pixel_m > _COARSE * backdrop.depth_m / viewpoint.camera.fx
        swept = self._swept.get(observation.name)
        due = swept is None or swept.is_left_by(observation, _SWEEP_STEP, _SWEEP_INTERVAL_S)
        wanted = missing | differs | coarse | ~backdrop.located if due else missing
        if (still & wanted).float().mean() < _WORTH_SWEEPING and not (
            changed & ((errors < 0) | due)
        ).any():
            return
        depth = self._measure_depth(keyframe, newest)
        misplaced = (depth.depth_m / backdrop.depth_m).log().abs() > WRONG_DEPTH
        wrong = (differs & misplaced & depth.trusted) | (
            changed & (depth.located | ~backdrop.located)
        )
        again = still & (wrong | (coarse & depth.trusted) | (depth.located & ~backdrop.located))
        self._edit(~outdated(self._scene.surfaces, keyframe, depth, again))
        uncovered = Backdrop.of(self._scene.surfaces, viewpoint).alpha < 0.7
        self._edit(None, seed_surfaces(keyframe, depth, again | (still & uncovered)))

    def _grow_together(self, newest: list[Keyframe]) -> None:
        """Seed a wide rig's set, each surface once, from the surest and finest view of it."""
        matched = self._survey.update(newest)
        views = []
        for keyframe in newest:
            depth, usable, finest = self._survey.depth(keyframe)
            observation = keyframe.observation
            backdrop = Backdrop.of(self._scene.surfaces, keyframe.viewpoint)
            errors = tone_errors(backdrop.values, observation.tones, observation.clipped)
            changed = dilate(erode(errors.abs() * usable > _CHANGED_TONE, 2), 2)
            if not (matched or erode(changed | (usable & (backdrop.alpha < 0.7))).any()):
                keyframe.depth_m = torch.where(
                    depth.trusted & keyframe.still, depth.depth_m, torch.nan
                )
                continue
            depth = self._hold_to(keyframe, depth)
            again = usable & (changed | erode(depth.trusted & ~backdrop.located))
            self._edit(~outdated(self._scene.surfaces, keyframe, depth, again))
            sure = usable & depth.trusted
            views.append((keyframe, depth, (sure & finest, sure, usable)))
        for turn in range(3):
            for keyframe, depth, offered in views:
                backdrop = Backdrop.of(self._scene.surfaces, keyframe.viewpoint)
                tones, drawn = keyframe.observation.tones, backdrop.values.asinh()
                differs = (drawn < erode(tones) - WRONG_TONE) | (drawn > dilate(tones) + WRONG_TONE)
                before = depth.depth_m < backdrop.depth_m * (1 - WRONG_DEPTH / 2)
                wanted = (backdrop.alpha < 0.7) | (before & (differs | depth.trusted))
                seeds = seed_surfaces(keyframe, depth, wanted & offered[turn])
                veils = torch.stack([blinding(seeds, k.viewpoint) for k in newest]).any(0)
                self._edit(None, seeds[~veils])

    def _measure_depth(self, keyframe: Keyframe, newest: list[Keyframe]) -> Depth:
        """Sweep a keyframe against its partners."""
        observation = keyframe.observation
        partners = self.keyframes.partners(keyframe, newest)
        depth = estimate_depth(keyframe, partners, self._floor_z_m)
        if partners or observation.sensor_depth_m is not None:
            self._swept[observation.name] = keyframe
        else:
            self._unswept.append(keyframe)
        if keyframe.range_m == GUESSED_RANGE_M and partners and depth.trusted.any():
            # The first sweep only finds the scene's scale.
            keyframe.range_m = float(depth.depth_m[depth.trusted].median())
            partners = self.keyframes.partners(keyframe, newest) or partners
            depth = estimate_depth(keyframe, partners, self._floor_z_m)
        return self._hold_to(keyframe, depth)

    def _hold_to(self, keyframe: Keyframe, depth: Depth) -> Depth:
        """Give a keyframe the depth that training holds the surfaces to."""
        held = depth.trusted & keyframe.still
        if self._monocular is not None:
            depth = fill_depth(depth, self._monocular(keyframe.observation.tones), held)
        if depth.predicted is not None:
            held = keyframe.still
        keyframe.depth_m = torch.where(held, depth.depth_m, torch.nan)
        return depth

    def make_way(self, fire: Blob) -> None:
        """Drop the surfaces that a flame shows to be false."""
        false = contradicted(self._scene.surfaces, fire)
        if false.any():
            self._edit(~false)

    def _edit(self, keep: Tensor | None, new: Surfaces | None = None) -> None:
        surfaces, state = self._scene.surfaces, self._state
        if keep is not None:
            surfaces, state = surfaces[keep], state[keep]
        if new is not None:
            surfaces = Surfaces.join([surfaces, new])
            state = torch.cat([state, state.new_zeros(len(new), STATE_COLUMNS)])
        self._scene.surfaces, self._state = surfaces, state

    def _split(self) -> None:
        """Halve the Gaussians that are pulled hardest, this way and that, along their length."""
        surfaces = self._scene.surfaces
        length_m, axis = surfaces.scales_m.max(1)
        pull = pull_on_means(self._state) * length_m
        pull = (
            pull
            * (length_m > 1.2 * surfaces.pixel_m)
            * (steps_taken(self._state) >= _SETTLED_STEPS)
        )
        strongest = pull.topk(int(_SPLIT_SHARE * len(surfaces)))
        rows = strongest.indices[strongest.values > 4 * pull.mean()]
        halves, index = surfaces[rows], torch.arange(len(rows), device=rows.device)
        offsets_m = (
            0.6 * length_m[rows, None] * rotation_from_quat(halves.quats)[index, :, axis[rows]]
        )
        halves.params[index, LOG_SCALE.start + axis[rows]] += math.log(_HALF_LENGTH)
        halves = Surfaces.join([halves, halves])
        halves.params[:, MEAN] += torch.cat([offsets_m, -offsets_m])
        self._edit(torch.ones_like(surfaces.located).index_fill_(0, rows, False), halves)

    def _prune(self, viewpoint: Viewpoint) -> None:
        """Drop what is transparent, and past the cap what is cold and farthest away."""
        surfaces = self._scene.surfaces
        keep = surfaces.opacities > _FAINT
        excess = int(keep.sum()) - self._config.surfaces.max_gaussians
        if excess > 0:
            hot = surfaces.values >= self._scene.basis.scale.value(self._config.hazard.hot_k)
            distance_m = (surfaces.means_m - viewpoint.centre_m).norm(dim=1)
            distance_m = torch.where(hot & self._scene.radiometric, distance_m / 1000, distance_m)
            keep[torch.where(keep, distance_m, -1).topk(excess).indices] = False
        self._edit(keep)

    def train(self, steps: int, recent_share: float = _RECENT_SHARE, pace: float = 1.0) -> None:
        """Take steps on keyframes, at a share of the usual learning rates."""
        rates = Rates(*(rate * pace for rate in _RATES))
        for _ in range(steps if self.keyframes.items else 0):
            self._step(self.keyframes.draw(recent_share), rates)

    def _step(self, keyframe: Keyframe, rates: Rates) -> None:
        surfaces, observation = self._scene.surfaces, keyframe.observation
        rows = keyframe.viewpoint.near_frustum(surfaces.means_m).nonzero()[:, 0]
        params = surfaces.params.index_select(0, rows).requires_grad_()
        raster = Gaussians(params).draw(keyframe.viewpoint)
        errors = tone_errors(raster.colors[0], observation.tones, observation.clipped)
        loss = robust(errors, _KNEE) + _ALPHA_WEIGHT * (1 - raster.alpha)
        if keyframe.depth_m is not None:
            ratio = raster.depth_m / raster.alpha.clamp(min=0.1) / keyframe.depth_m.nan_to_num(1.0)
            weight = self._config.surfaces.depth_weight * keyframe.depth_m.isfinite()
            loss = loss + weight * ((ratio - 1).abs() / WRONG_DEPTH).log1p() * WRONG_DEPTH
        (gradient,) = torch.autograd.grad((loss * keyframe.still).sum(), params)

        state, pixel_m = self._state.index_select(0, rows), surfaces.pixel_m.index_select(0, rows)
        before = params.detach()
        params = adam_step(before, gradient, state, rates, pixel_m)
        # A faint Gaussian far hotter than anything seen can paint the same pixels, but the hazard
        # would take it at its word.
        pixels, _ = keyframe.viewpoint.project(before[:, MEAN])
        low, high = sample(
            torch.stack([erode(observation.tones, 2), dilate(observation.tones, 2)]),
            pixels,
            "nearest",
        )
        params[:, TONE].clamp_(low.minimum(before[:, TONE]), high.maximum(before[:, TONE]))
        params[:, LOG_SCALE].clamp_(
            (0.05 * pixel_m).log()[:, None], (_MOST_SIGMA_PX * pixel_m).log()[:, None]
        )
        params[:, LOGIT].clamp_(max=6)
        surfaces.params.index_copy_(0, rows, params)
        self._state.index_copy_(0, rows, state)
        if keyframe.shading is not None:
            fit_shading(keyframe, raster.colors[0].detach(), raster.alpha > 0.9, 0.5)
